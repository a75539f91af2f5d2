package series

import (
	"encoding/hex"
	"maps"
	"math"
	"slices"
	"time"

	dto "github.com/prometheus/client_model/go"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/tailrace/tailrace/api"
	"github.com/tailrace/tailrace/internal/otlp"
)

// exemplarLife is how long an exemplar is served. It outlasts the interval between scrapes, and no backend deletes a trace so soon.
const exemplarLife = 3 * time.Minute

var unitNames = map[time.Duration]string{time.Second: "_seconds", time.Millisecond: "_milliseconds"}

// Gather implements prometheus.Gatherer, for use within prometheus.Gatherers, which sorts the result.
// The table is no Collector, since its series differ in which labels they have.
func (t *Table) Gather() ([]*dto.MetricFamily, error) {
	var families []*dto.MetricFamily
	for _, c := range t.Counters {
		families = append(families, &dto.MetricFamily{Name: &c.Name, Help: &c.Help, Type: dto.MetricType_COUNTER.Enum()})
	}
	for _, h := range t.Histograms {
		families = append(families, &dto.MetricFamily{Name: new(h.Name + unitNames[t.Unit]), Help: &h.Help, Type: dto.MetricType_HISTOGRAM.Enum()})
	}
	counters, histograms := families[:len(t.Counters)], families[len(t.Counters):]
	var bounds []float64
	for _, bound := range t.Bounds {
		bounds = append(bounds, t.inUnit(float64(bound)))
	}
	bounds = append(bounds, math.Inf(1))

	for n, live := range t.list() {
		s, labels := t.snapshot(live), t.labelsOf(n)
		counter := &dto.Counter{Value: new(float64(s.events)), CreatedTimestamp: timestamppb.New(s.created)}
		if len(s.exemplars) > 0 {
			counter.Exemplar = t.exemplar(slices.MaxFunc(s.exemplars, func(a, b datedExemplar) int { return a.at.Compare(b.at) }))
		}
		for i, c := range t.Counters {
			if c.Only == nil || c.Only(n.class) {
				counters[i].Metric = append(counters[i].Metric, &dto.Metric{Label: labels, Counter: counter})
			}
		}
		for i, family := range histograms {
			histogram := t.histogram(&s, i, bounds)
			histogram.CreatedTimestamp = counter.GetCreatedTimestamp()
			family.Metric = append(family.Metric, &dto.Metric{Label: labels, Histogram: histogram})
		}
	}
	return slices.DeleteFunc(families, func(f *dto.MetricFamily) bool { return len(f.GetMetric()) == 0 }), nil
}

// snapshot copies one series, so that a scrape holds up no reader for long.
func (t *Table) snapshot(s *series) series {
	t.mu.Lock()
	defer t.mu.Unlock()
	return series{counts: counts{s.events, slices.Clone(s.nanoseconds), slices.Clone(s.buckets)}, created: s.created, exemplars: slices.Clone(s.exemplars)}
}

func (t *Table) inUnit(nanoseconds float64) float64 { return nanoseconds / float64(t.Unit) }

// labelsOf leaves out the labels that are empty, which Prometheus takes for absent.
func (t *Table) labelsOf(n name) (pairs []*dto.LabelPair) {
	labels := t.ClassLabels(n.class)
	for i, value := range Values(n.values).strings() {
		labels[t.Labels[i]] = value
	}
	if n.values == "" {
		labels[api.OverflowLabel] = "true"
	}
	for _, label := range slices.Sorted(maps.Keys(labels)) {
		if labels[label] != "" {
			pairs = append(pairs, pair(label, labels[label]))
		}
	}
	return pairs
}

func pair(name, value string) *dto.LabelPair { return &dto.LabelPair{Name: &name, Value: &value} }

// histogram describes one histogram of a snapshot, whose buckets it makes cumulative.
func (t *Table) histogram(s *series, histogram int, bounds []float64) *dto.Histogram {
	h := &dto.Histogram{SampleCount: new(s.events), SampleSum: new(t.inUnit(s.nanoseconds[histogram])), Bucket: make([]*dto.Bucket, len(bounds))}
	for i := range bounds {
		at := histogram*len(bounds) + i
		if i > 0 {
			s.buckets[at] += s.buckets[at-1]
		}
		h.Bucket[i] = &dto.Bucket{UpperBound: &bounds[i], CumulativeCount: &s.buckets[at]}
		if len(s.exemplars) > 0 {
			h.Bucket[i].Exemplar = t.exemplar(s.exemplars[at])
		}
	}
	return h
}

// exemplar returns nil for one that is too old, or was never set. The time is that of the
// acknowledgement and not the span's, since Prometheus drops an exemplar that is older than the last.
func (t *Table) exemplar(x datedExemplar) *dto.Exemplar {
	if time.Since(x.at) > exemplarLife {
		return nil
	}
	labels := []*dto.LabelPair{pair("trace_id", x.Trace.String())}
	if x.Span != (otlp.SpanID{}) {
		labels = append(labels, pair("span_id", hex.EncodeToString(x.Span[:])))
	}
	return &dto.Exemplar{Label: labels, Value: new(t.inUnit(float64(x.Duration))), Timestamp: timestamppb.New(x.at)}
}
