package spanmetrics

import (
	"bytes"
	"hash/maphash"

	tracepb "go.opentelemetry.io/proto/otlp/trace/v1"

	"github.com/tailrace/tailrace/internal/otlp"
)

// batchEntries bounds a batch's memory. One that fills is merged early.
const batchEntries = 512

var kinds = [...][]byte{
	tracepb.Span_SPAN_KIND_UNSPECIFIED: []byte("unspecified"),
	tracepb.Span_SPAN_KIND_INTERNAL:    []byte("internal"),
	tracepb.Span_SPAN_KIND_SERVER:      []byte("server"),
	tracepb.Span_SPAN_KIND_CLIENT:      []byte("client"),
	tracepb.Span_SPAN_KIND_PRODUCER:    []byte("producer"),
	tracepb.Span_SPAN_KIND_CONSUMER:    []byte("consumer"),
}

// Batch counts spans for one goroutine. Once warm it allocates nothing. A nil Batch counts nothing.
type Batch struct {
	metrics *Metrics
	seed    maphash.Seed
	byHash  map[uint64]*entry
	entries [batchEntries]entry // they keep their buffers between merges
	used    int

	// Scratch. The values are by dimension, and nil where there is none.
	key                key
	ofResource, ofSpan []otlp.Value
}

type entry struct {
	key key
	counts
}

func newBatch(m *Metrics) *Batch {
	return &Batch{
		metrics: m, seed: maphash.MakeSeed(), byHash: map[uint64]*entry{},
		ofResource: make([]otlp.Value, len(m.dimensions)), ofSpan: make([]otlp.Value, len(m.dimensions)),
	}
}

// Borrow returns an empty batch. Its spans show in the metrics once it is released.
func (m *Metrics) Borrow() *Batch {
	if m == nil {
		return nil
	}
	return m.batches.Get().(*Batch)
}

// Release ends the batch's life.
func (b *Batch) Release() {
	if b != nil {
		b.flush()
		clear(b.ofResource) // they would pin the fetch
		clear(b.ofSpan)
		b.metrics.batches.Put(b)
	}
}

func (b *Batch) flush() {
	b.metrics.merge(b.entries[:b.used])
	b.used = 0
	clear(b.byHash)
}

// Add counts the valid spans of one record.
func (b *Batch) Add(pieces []otlp.Piece) {
	if b == nil {
		return
	}
	var (
		resource *otlp.Envelope
		service  int // the length of the key's part that holds it
	)
	for i := range pieces {
		if pieces[i].ID.IsZero() {
			continue
		}
		for scope, span := range pieces[i].Spans() {
			if scope.Resource != resource {
				resource = scope.Resource
				name, _ := scope.ResourceAttributes().Get("service.name")
				b.key = b.key[:0].withAttribute(name)
				service = len(b.key)
				b.findDimensions(b.ofResource, scope.ResourceAttributes())
			}
			b.key = b.key[:service].with(span.Name()).with(kindOf(span))
			b.findDimensions(b.ofSpan, span.Attributes())
			for d, value := range b.ofSpan {
				if value == nil {
					value = b.ofResource[d]
				}
				b.key = b.key.withAttribute(value)
			}
			b.count(b.entry(), span)
		}
	}
}

func kindOf(span *otlp.Span) []byte {
	if kind := span.Kind(); uint(kind) < uint(len(kinds)) {
		return kinds[kind]
	}
	return kinds[tracepb.Span_SPAN_KIND_UNSPECIFIED]
}

// findDimensions takes each dimension's first value, in one pass.
func (b *Batch) findDimensions(values []otlp.Value, attributes otlp.Attributes) {
	missing := len(values)
	if missing == 0 {
		return
	}
	clear(values)
	for name, value := range attributes.All() {
		for d, dimension := range b.metrics.dimensions {
			if string(name) == dimension && values[d] == nil {
				values[d] = value
				missing--
			}
		}
		if missing == 0 {
			return
		}
	}
}

// entry finds or starts the entry for the scratch key.
func (b *Batch) entry() *entry {
	hash := maphash.Bytes(b.seed, b.key)
	if e := b.byHash[hash]; e != nil && bytes.Equal(e.key, b.key) {
		return e
	}
	if b.used == len(b.entries) {
		b.flush()
	}
	e := &b.entries[b.used]
	b.used++
	if e.buckets == nil {
		e.counts = b.metrics.newCounts()
	}
	clear(e.buckets)
	*e = entry{key: append(e.key[:0], b.key...), counts: counts{buckets: e.buckets}}
	b.byHash[hash] = e // a key that this displaces gets a second entry, which does no harm
	return e
}

func (b *Batch) count(e *entry, span *otlp.Span) {
	e.calls++
	if span.Status == tracepb.Status_STATUS_CODE_ERROR {
		e.errors++
	}
	if span.Start == 0 || span.End < span.Start {
		return // it has no duration, and a made-up one would bend the percentiles
	}
	duration, bucket := span.End-span.Start, 0
	for _, bound := range b.metrics.bounds {
		if duration > uint64(bound) {
			bucket++
		}
	}
	e.buckets[bucket]++
	e.nanoseconds += float64(duration)
}
