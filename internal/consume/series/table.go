// Package series holds the metrics that are made from spans: a bounded table of
// series, each of which counts events and has histograms of their durations.
//
// A goroutine counts in a Batch of its own, with no lock, and then flushes that into the shared Table.
package series

import (
	"log/slog"
	"maps"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/tailrace/tailrace/api"
	"github.com/tailrace/tailrace/internal/otlp"
	"github.com/tailrace/tailrace/internal/window/memory"
)

// staleAfter is how long a series must be idle to lose its place, once places have run out.
const staleAfter = time.Hour

// Schema says which metrics a table has, and what their labels are.
type Schema struct {
	Counters []Counter
	// Histograms each get one duration of every event. Their names lack the unit, which is Unit.
	Histograms []Metric
	Bounds     []api.Duration
	Unit       time.Duration // a second or a millisecond

	// Labels names the values of a key. If two have one name, the later value is used.
	// No two classes may have the same ClassLabels.
	Labels      []string
	ClassLabels func(Class) prometheus.Labels
	// Limit is the most series, beside those of overflow.
	Limit int
}

// Metric describes a metric.
type Metric struct{ Name, Help string }

// Counter counts events. If Only is not nil, it has just the series of the classes that Only accepts.
type Counter struct {
	Metric
	Only func(Class) bool
}

// Exemplar names a trace that a backend has, and if Span is not zero, one of its spans.
type Exemplar struct {
	Trace    otlp.TraceID
	Span     otlp.SpanID
	Duration time.Duration
}

// Duration is Span.Elapsed, and zero for a time too long for the type.
func Duration(span *otlp.Span) time.Duration { return max(0, time.Duration(span.Elapsed())) }

// Table is safe for concurrent use.
type Table struct {
	Schema
	pool *memory.Pool
	cost int // of one series

	mu     sync.Mutex
	series map[name]*series
	usage  memory.Usage
}

// name is a Key that a map can hold. An overflow series has no values.
type name struct {
	class  Class
	values string
}

type series struct {
	counts
	created, updated time.Time
	// exemplars is nil until there is one, and then has a place for each bucket.
	exemplars []datedExemplar
}

type datedExemplar struct {
	Exemplar
	at time.Time
}

// counts describes some events.
type counts struct {
	events      uint64
	nanoseconds []float64 // for each histogram
	buckets     []uint64  // for each histogram, one for each bound and one beyond; not cumulative
}

func (c *counts) add(other *counts) {
	c.events += other.events
	for i, sum := range other.nanoseconds {
		c.nanoseconds[i] += sum
	}
	for i, n := range other.buckets {
		c.buckets[i] += n
	}
}

// NewTable returns a table whose memory is counted in a pool. Whatever its limit, it takes at most a quarter of that.
func NewTable(schema Schema, pool *memory.Pool, log *slog.Logger) *Table {
	// Most of these bytes are needed only during a scrape.
	const perLabel, perBucket = 300, 350
	t := &Table{Schema: schema, pool: pool, series: map[name]*series{}}
	t.cost = perLabel*len(t.Labels) + perBucket*t.width()*len(t.Histograms)
	if fit := pool.Limit() / 4 / t.cost; fit < t.Limit {
		log.Warn("memory allows fewer series than aggregation_cardinality_limit; for more, raise the memory limit or use fewer buckets", "configured", t.Limit, "limit", fit)
		t.Limit = fit
	}
	return t
}

// width is the number of buckets in a histogram.
func (t *Table) width() int { return len(t.Bounds) + 1 }

func (t *Table) newCounts() counts {
	return counts{nanoseconds: make([]float64, len(t.Histograms)), buckets: make([]uint64, t.width()*len(t.Histograms))}
}

// bucketOf returns an index in counts.buckets.
func (t *Table) bucketOf(histogram int, d time.Duration) int {
	bucket := histogram * t.width()
	for _, bound := range t.Bounds {
		bucket += int(uint64(bound.Std()-d) >> 63) // one if d is greater; a branch here would often be mispredicted
	}
	return bucket
}

// merge adds a batch's counts to their series, and then gives those the batch's exemplars.
func (t *Table) merge(entries []entry, examples []example) {
	now := time.Now()
	t.mu.Lock()
	defer t.mu.Unlock()
	for i := range entries {
		e := &entries[i]
		values := e.key.Values.mended()
		e.series = t.series[name{e.key.Class, string(values)}]
		if e.events == 0 {
			continue
		}
		if e.series == nil {
			e.series = t.start(e.key.Class, values, now)
		}
		e.series.add(&e.counts)
		e.series.updated = now
	}
	for _, x := range examples {
		// Another replica may have counted the span, and this one nothing like it.
		s := entries[x.entry].series
		if s == nil || s.buckets[x.bucket] == 0 {
			continue
		}
		if s.exemplars == nil {
			s.exemplars = make([]datedExemplar, len(s.buckets))
		}
		s.exemplars[x.bucket] = datedExemplar{x.Exemplar, now}
	}
}

// start makes a series, or if the table is full, returns that of the class's overflow. The caller holds mu.
func (t *Table) start(class Class, values Values, now time.Time) *series {
	n := name{class: class}
	if len(t.series) < t.Limit {
		n.values = string(values)
	} else if overflow := t.series[n]; overflow != nil {
		return overflow
	}
	t.series[n] = &series{counts: t.newCounts(), created: now}
	t.report()
	return t.series[n]
}

// list returns all series. If places have run out, it then frees those of idle
// ones, or one burst of odd names would keep every later one out until a restart.
func (t *Table) list() map[name]*series {
	t.mu.Lock()
	defer t.mu.Unlock()
	all := maps.Clone(t.series)
	if len(t.series) >= t.Limit {
		stale := time.Now().Add(-staleAfter)
		maps.DeleteFunc(t.series, func(_ name, s *series) bool { return s.updated.Before(stale) })
		t.report()
	}
	return all
}

func (t *Table) report() { t.pool.Report(&t.usage, memory.Usage{memory.Fixed: len(t.series) * t.cost}) }
