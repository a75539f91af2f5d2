// Package shop generates the traces of an imaginary web shop, for the demo,
// tests and benchmarks. The same options and times give the same bytes.
package shop

import (
	"encoding/binary"
	"math/rand/v2"
	"strconv"
	"strings"
	"time"

	commonpb "go.opentelemetry.io/proto/otlp/common/v1"
	tracepb "go.opentelemetry.io/proto/otlp/trace/v1"

	"github.com/tailrace/tailrace/internal/otlp"
)

// SlowThreshold separates the two kinds of trace: a slow one takes longer,
// though at most three times as long, and every other takes less than half of it. An incident adds to both.
const SlowThreshold = time.Second

// IDStyle is how trace IDs are made.
type IDStyle int

const (
	// RandomIDs have 128 random bits.
	RandomIDs IDStyle = iota
	// SequentialIDs are the seed followed by a counter.
	SequentialIDs
	// ZeroPaddedIDs have 64 random bits after 64 zeros, as older tracers write them.
	ZeroPaddedIDs
)

// Options shape the traffic. With the zero value nothing fails and nothing is slow.
type Options struct {
	Seed        uint64  // generators with different seeds share no trace ID
	ErrorShare  float64 // of all traces, from 0 to 1
	SlowShare   float64 // of all traces, whether or not they fail
	HealthShare float64 // of the traces that neither fail nor are slow
	Padding     int     // bytes of text added to every span
	IDs         IDStyle
}

// Typical returns the options of an ordinary day.
func Typical(seed uint64) Options {
	return Options{Seed: seed, ErrorShare: 0.02, SlowShare: 0.01, HealthShare: 0.1}
}

// Generator makes traces. It is not safe for concurrent use.
type Generator struct {
	options Options
	rand    *rand.Rand
	made    uint64
	prose   string        // padding is cut from it
	delay   time.Duration // of each payment
}

// New returns a generator at the start of its sequence.
func New(options Options) *Generator {
	g := &Generator{options: options, rand: rand.New(rand.NewPCG(options.Seed, 0x7a11))}
	// The padding compresses about as well as ordinary text.
	var prose strings.Builder
	for options.Padding > 0 && prose.Len() < options.Padding+1<<18 {
		prose.WriteString(pick(g, products) + "=" + g.token() + " ")
	}
	g.prose = prose.String()
	return g
}

// DelayPayments starts an incident in which the payment service takes that much longer to answer, or with zero ends it.
func (g *Generator) DelayPayments(by time.Duration) { g.delay = by }

// Take returns the next n traces, all starting at the given time.
func (g *Generator) Take(n int, start time.Time) []Trace {
	traces := make([]Trace, n)
	for i := range traces {
		traces[i] = g.Next(start)
	}
	return traces
}

// Next returns the next trace, whose root span starts at the given time.
func (g *Generator) Next(start time.Time) Trace {
	trace := Trace{
		ID:       g.traceID(),
		Failed:   g.rand.Float64() < g.options.ErrorShare,
		Slow:     g.rand.Float64() < g.options.SlowShare,
		Duration: 5*time.Millisecond + time.Duration(g.rand.Float64()*g.rand.Float64()*float64(SlowThreshold)*0.4),
	}
	root := pick(g, journeys)
	switch {
	case trace.Slow:
		trace.Duration = SlowThreshold + time.Duration((0.1+1.9*g.rand.Float64())*float64(SlowThreshold))
	case !trace.Failed && g.rand.Float64() < g.options.HealthShare:
		trace.Health, trace.Duration = true, trace.Duration/100
		root = pick(g, healthChecks)
	}
	trace.SpanIDs = make([]SpanID, 0, root.spans())
	b := builder{Generator: g, trace: &trace, id: append([]byte(nil), trace.ID[:]...), pod: g.rand.IntN(podsPerService)}
	delay := b.add(root, nil, start, trace.Duration, trace.Failed)
	trace.Duration, trace.Delayed = trace.Duration+delay, delay > 0
	return trace
}

func (g *Generator) traceID() (id otlp.TraceID) {
	g.made++
	high, low := g.rand.Uint64(), g.rand.Uint64()
	switch g.options.IDs {
	case SequentialIDs:
		high, low = g.options.Seed, g.made
	case ZeroPaddedIDs:
		high = 0
	case RandomIDs:
	}
	binary.BigEndian.PutUint64(id[:8], high)
	binary.BigEndian.PutUint64(id[8:], low)
	return id
}

// builder adds the spans of one trace.
type builder struct {
	*Generator
	trace *Trace
	id    []byte
	pod   int
}

// add runs an operation: its calls follow one another within its duration. A
// failure starts in one leaf and marks every span above it. It returns how much longer an incident has made it take.
func (b *builder) add(op *operation, parent []byte, start time.Time, duration time.Duration, failed bool) (delay time.Duration) {
	id := binary.BigEndian.AppendUint64(nil, b.rand.Uint64()|1)
	span := &tracepb.Span{
		TraceId:           b.id,
		SpanId:            id,
		ParentSpanId:      parent,
		Flags:             0x101, // sampled, and known to have a local parent
		Name:              op.name,
		Kind:              op.kind,
		StartTimeUnixNano: uint64(start.UnixNano()),
		EndTimeUnixNano:   uint64(start.Add(duration).UnixNano()),
		Attributes:        b.attributes(op, failed),
	}
	if op.event != "" {
		span.Events = append(span.Events, &tracepb.Span_Event{TimeUnixNano: span.GetStartTimeUnixNano(), Name: op.event})
	}
	if failed {
		span.Status = &tracepb.Status{Code: tracepb.Status_STATUS_CODE_ERROR, Message: "connection reset by peer"}
		if len(op.calls) == 0 {
			span.Events = append(span.Events, &tracepb.Span_Event{TimeUnixNano: span.GetEndTimeUnixNano(), Name: "exception", Attributes: exception})
		}
	}
	b.trace.SpanIDs = append(b.trace.SpanIDs, SpanID(id))
	b.place(op.service, span)

	if len(op.calls) == 0 {
		return 0
	}
	slot := duration / time.Duration(len(op.calls))
	culprit := b.rand.IntN(len(op.calls))
	for i, call := range op.calls {
		delay += b.add(call, id, start.Add(delay+slot*time.Duration(i)+slot/20), slot*9/10, failed && i == culprit)
	}
	if op.service == payment && op.kind == tracepb.Span_SPAN_KIND_SERVER {
		delay += b.delay
	}
	span.EndTimeUnixNano += uint64(delay)
	return delay
}

func (b *builder) attributes(op *operation, failed bool) []*commonpb.KeyValue {
	attributes := append(make([]*commonpb.KeyValue, 0, len(op.attributes)+5), op.attributes...)
	attributes = append(attributes, pick(b.Generator, peers), pick(b.Generator, tiers), text("app.request.id", b.token()))
	if failed {
		attributes = append(attributes, op.failure)
	} else {
		attributes = append(attributes, op.success)
	}
	if n := b.options.Padding; n > 0 {
		attributes = append(attributes, text("app.payload", b.prose[b.rand.IntN(len(b.prose)-n):][:n]))
	}
	return attributes
}

// place puts a span into its service's fragment.
func (b *builder) place(s *service, span *tracepb.Span) {
	for _, fragment := range b.trace.Fragments {
		if fragment.Service == s.name {
			scope := fragment.ResourceSpans.GetScopeSpans()[0]
			scope.Spans = append(scope.Spans, span)
			return
		}
	}
	b.trace.Fragments = append(b.trace.Fragments, Fragment{
		TraceID: b.trace.ID,
		Service: s.name,
		ResourceSpans: &tracepb.ResourceSpans{
			Resource:   s.pods[b.pod],
			SchemaUrl:  "https://opentelemetry.io/schemas/1.37.0",
			ScopeSpans: []*tracepb.ScopeSpans{{Scope: s.scope, Spans: []*tracepb.Span{span}}},
		},
	})
}

func (g *Generator) token() string { return strconv.FormatUint(g.rand.Uint64(), 36) }

func pick[T any](g *Generator, from []T) T { return from[g.rand.IntN(len(from))] }
