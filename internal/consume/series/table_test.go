package series

import (
	"fmt"
	"io"
	"log/slog"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/tailrace/tailrace/api"
	"github.com/tailrace/tailrace/internal/otlp"
	"github.com/tailrace/tailrace/internal/testbed"
	"github.com/tailrace/tailrace/internal/window/memory"
	"github.com/tailrace/tailrace/internal/window/spancache"
)

const poolBytes = 1 << 20

func newTable(limit int) *Table { return newLoggingTable(limit, io.Discard) }

func newLoggingTable(limit int, log io.Writer) *Table {
	return NewTable(Schema{
		Counters: []Counter{{Metric: Metric{Name: "jobs_total"}}}, Histograms: []Metric{{Name: "job"}},
		Bounds: []api.Duration{api.Duration(time.Second)}, Unit: time.Second, Labels: []string{"name"}, Limit: limit,
		ClassLabels: func(c Class) prometheus.Labels { return prometheus.Labels{"class": fmt.Sprint(c)} },
	}, memory.NewPool(poolBytes, spancache.NewArena(nil, nil)), slog.New(slog.NewTextHandler(log, nil)))
}

func keyOf(class Class, name string) Key { return Key{class, Values{}.With([]byte(name))} }

func count(t *Table, class Class, names ...string) {
	b := t.NewBatch()
	for _, name := range names {
		b.Count(keyOf(class, name), 1, 0)
	}
	b.Flush()
}

func numbered(n int) (names []string) {
	for i := range n {
		names = append(names, fmt.Sprint(i))
	}
	return names
}

func TestValuesAreShortAndValid(t *testing.T) {
	table, long := newTable(10), "x"+strings.Repeat("é", 500)
	count(table, 0, long, long+"y", "a\xff\xffb", "a\xfeb", "")
	testbed.WantSamples(t, table, "total", "jobs_total{class=0,name="+long[:119]+"} 2.0", "jobs_total{class=0,name=a?b} 2.0", "jobs_total{class=0} 1.0")
}

func TestASeriesSaysWhenItBegan(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		table := newTable(10)
		time.Sleep(time.Minute)
		began := time.Now()
		for range 2 {
			count(table, 0, "a")
			time.Sleep(time.Minute)
		}
		families, err := table.Gather()
		testbed.Check(t, err)
		counter, histogram := families[0].GetMetric()[0].GetCounter(), families[1].GetMetric()[0].GetHistogram()
		if a, b := counter.GetCreatedTimestamp().AsTime(), histogram.GetCreatedTimestamp().AsTime(); !a.Equal(began) || !b.Equal(began) {
			t.Errorf("the counter began at %v and the histogram at %v, want %v", a, b, began)
		}
	})
}

func TestALimitThatMemoryLowersIsLogged(t *testing.T) {
	var log strings.Builder
	if newLoggingTable(10, &log); log.Len() > 0 {
		t.Errorf("a limit that fits logged %s", &log)
	}
	table := newLoggingTable(1e6, &log)
	if want := fmt.Sprintf("configured=1000000 limit=%d\n", table.Limit); strings.Count(log.String(), want) != 1 {
		t.Errorf("got %q, want %q once", &log, want)
	}
}

func TestOverflowKeepsTheTotalOfEachClassAndIdleSeriesMakeRoom(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		table := newTable(3)
		count(table, 0, numbered(2000)...)
		count(table, 1, "0")
		testbed.WantSamples(t, table, "total",
			"jobs_total{class=0,name=0} 1.0", "jobs_total{class=0,name=1} 1.0", "jobs_total{class=0,name=2} 1.0",
			"jobs_total{class=0,otel_metric_overflow=true} 1997.0", "jobs_total{class=1,otel_metric_overflow=true} 1.0")

		time.Sleep(staleAfter + time.Second)
		count(table, 0, "1")
		testbed.Samples(t, table, "")
		count(table, 0, "new")
		testbed.WantSamples(t, table, "total", "jobs_total{class=0,name=1} 2.0", "jobs_total{class=0,name=new} 1.0")
	})
}

func TestSeriesAreCountedInThePoolAndLeaveMostOfIt(t *testing.T) {
	table := newTable(1_000_000)
	count(table, 0, numbered(20_000)...)
	if held := table.pool.Needed(); held < poolBytes/5 || held > poolBytes/3 {
		t.Errorf("the table holds %d bytes of the pool's 1 MiB", held)
	}
}

func TestAnExemplarNeedsACountInItsBucketAndExpires(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		table := newTable(10)
		b := table.NewBatch()
		b.Count(keyOf(0, "a"), 1, time.Minute)
		for i := range 2 * batchSize {
			b.Exemplify(keyOf(0, "a"), 0, Exemplar{Trace: otlp.TraceID{byte(i)}, Duration: 2 * time.Second})
		}
		b.Exemplify(keyOf(0, "a"), 0, Exemplar{Trace: otlp.TraceID{1}, Duration: time.Second})
		b.Exemplify(keyOf(0, "b"), 0, Exemplar{Trace: otlp.TraceID{2}, Duration: time.Minute})
		b.Flush()
		const last = " # {trace_id=ff000000000000000000000000000000} 2.0"
		testbed.WantSamples(t, table, "#|name=b", "jobs_total{class=0,name=a} 1.0"+last, "job_seconds_bucket{class=0,name=a,le=+Inf} 1"+last)

		time.Sleep(exemplarLife + time.Second)
		testbed.WantSamples(t, table, "#")
	})
}

func TestConcurrentBatchesAndScrapesLoseNothing(t *testing.T) {
	table := newTable(10)
	var all sync.WaitGroup
	for range 8 {
		all.Go(func() {
			for range 100 {
				count(table, 0, "a")
				testbed.Samples(t, table, "")
			}
		})
	}
	all.Wait()
	testbed.WantSamples(t, table, "total", "jobs_total{class=0,name=a} 800.0")
}
