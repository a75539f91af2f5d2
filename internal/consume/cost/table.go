package cost

import (
	"hash/maphash"
	"strings"
	"sync"
	"sync/atomic"
	"time"
	"unique"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/tailrace/tailrace/api"
	"github.com/tailrace/tailrace/internal/tenant"
)

const (
	// overflow is the value of a label for which there is no more room.
	overflow = "(overflow)"
	// staleAfter is how long a series must be idle to lose its place, once places run short.
	staleAfter = time.Hour
)

// key is a series' labels.
type key struct {
	service, tenant string
	route
}

// label makes a name fit to be a label's value: no longer than a tenant's name may be, and
// valid UTF-8, without which the whole scrape would fail.
func label(name string) string {
	if len(name) > api.MaxTenantBytes {
		name = strings.Clone(name[:api.MaxTenantBytes])
	}
	return strings.ToValidUTF8(name, "?")
}

type series struct {
	spans, bytes atomic.Uint64
	created      time.Time

	// These are as of the last scrape, and guarded by table.mu.
	scraped uint64 // bytes
	changed time.Time
}

// table is a bounded number of series, each of which counts spans and bytes.
type table struct {
	spans, bytes *prometheus.Desc
	labels       int // how many of a key's are shown
	tenants      tenant.Resolver
	limit        int
	batches      sync.Pool
	generation   atomic.Uint64 // rises when series are removed, which batches may point to

	mu     sync.Mutex
	series map[key]*series
}

// newTable takes the names of the labels to show, in the order of a key's fields.
func newTable(name, help string, tenants tenant.Resolver, limit int, labels ...string) *table {
	t := &table{
		spans:  prometheus.NewDesc("tailrace_cost_"+name+"_spans_total", "Spans "+help+".", labels, nil),
		bytes:  prometheus.NewDesc("tailrace_cost_"+name+"_bytes_total", "Bytes "+help+", as OTLP with resources, before compression.", labels, nil),
		labels: len(labels), tenants: tenants, limit: limit, series: map[key]*series{},
	}
	t.batches.New = func() any { return &Batch{table: t, seed: maphash.MakeSeed(), route: unique.Make(route{})} }
	return t
}

func (t *table) borrow() *Batch {
	b, _ := t.batches.Get().(*Batch)
	if generation := t.generation.Load(); b.generation != generation {
		b.generation, b.cache = generation, [sets]set{}
	}
	return b
}

// servicesFit reports whether a new series may still name its service. The last quarter of the
// places is for series that do not, so that one team's many services cost no other its own figures.
func (t *table) servicesFit() bool { return len(t.series) < t.limit-t.limit/4 }

// seriesOf finds or starts the series for a key, with as many of its labels as there is room for.
func (t *table) seriesOf(k key) *series {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.series[k] == nil && !t.servicesFit() {
		k.service = overflow
	}
	if t.series[k] == nil && len(t.series) >= t.limit {
		k.tenant = overflow
		if k.route != (route{}) {
			k.policy = overflow
		}
	}
	s := t.series[k]
	if s == nil {
		now := time.Now()
		s = &series{created: now, changed: now}
		t.series[k] = s
	}
	return s
}

// Describe implements prometheus.Collector.
func (t *table) Describe(descs chan<- *prometheus.Desc) {
	descs <- t.spans
	descs <- t.bytes
}

// Collect implements prometheus.Collector.
func (t *table) Collect(metrics chan<- prometheus.Metric) {
	for k, s := range t.snapshot() {
		labels := []string{k.service, k.tenant, k.policy, k.backend}[:t.labels]
		metrics <- prometheus.MustNewConstMetricWithCreatedTimestamp(t.spans, prometheus.CounterValue, float64(s.spans.Load()), s.created, labels...)
		metrics <- prometheus.MustNewConstMetricWithCreatedTimestamp(t.bytes, prometheus.CounterValue, float64(s.bytes.Load()), s.created, labels...)
	}
}

// snapshot copies the list of series, so that a slow scrape holds up no reader. If places are short it
// frees those of idle series, or one burst of odd names would keep every later service out until a restart.
func (t *table) snapshot() map[key]*series {
	now := time.Now()
	t.mu.Lock()
	defer t.mu.Unlock()
	all, short := make(map[key]*series, len(t.series)), !t.servicesFit()
	for k, s := range t.series {
		all[k] = s
		if bytes := s.bytes.Load(); bytes != s.scraped {
			s.scraped, s.changed = bytes, now
		} else if short && now.Sub(s.changed) > staleAfter {
			delete(t.series, k)
			t.generation.Add(1)
		}
	}
	return all
}
