package simulate

import (
	"bytes"
	"strings"

	"github.com/tailrace/tailrace/internal/otlp"
	"github.com/tailrace/tailrace/internal/tenant"
)

// noValue is the group of the spans of a trace in which no span has the key.
const noValue = "(none)"

// A grouping divides spans by their value under a key. A span that has none goes with its trace: under the
// root's value, or else the least of the other spans' values. So a route is charged with all that it calls.
type grouping struct {
	key     string
	tenants tenant.Resolver
	input   tally
	open    map[otlp.TraceID]*remainder // of the input's traces that have yet to be judged

	// Scratch space.
	spans []scopedSpan
	text  []byte
}

type scopedSpan struct {
	*otlp.Span
	scope *otlp.Scope
}

// A remainder is the spans of a trace that have no value, and the value that they will get.
type remainder struct {
	spans  Amount
	value  []byte // empty until a span has one
	ofRoot bool
}

func newGrouping(key string, tenants tenant.Resolver) *grouping {
	return &grouping{key: key, tenants: tenants, input: tally{}, open: map[otlp.TraceID]*remainder{}}
}

// see counts a fragment of the input, whose record has the given tenant header.
func (g *grouping) see(header []byte, f *otlp.Fragment) {
	if g.open[f.ID] == nil {
		g.open[f.ID] = new(remainder)
	}
	g.count(g.input, g.open[f.ID], header, f, 0)
}

// close counts what the input has shown of a trace so far.
func (g *grouping) close(id otlp.TraceID) {
	if rest := g.open[id]; rest != nil {
		rest.addTo(g.input, 0)
		delete(g.open, id)
	}
}

func (g *grouping) finish() {
	for id := range g.open {
		g.close(id)
	}
}

// count adds a fragment's spans to their groups, or else to the remainder. The bytes of
// a resource and its scopes are shared equally among their spans.
func (g *grouping) count(into tally, rest *remainder, header []byte, f *otlp.Fragment, serial int) {
	g.spans = g.spans[:0]
	for scope, span := range f.Spans() {
		g.spans = append(g.spans, scopedSpan{span, scope})
	}
	spans := g.spans
	for _, portion := range f.Portions() {
		shared := portion.Size
		for _, span := range spans[:portion.Spans] {
			shared -= len(span.Raw)
		}
		for i, span := range spans[:portion.Spans] {
			share := shared / (portion.Spans - i)
			shared -= share
			one := Amount{Spans: 1, Bytes: int64(len(span.Raw) + share)}
			g.text = g.appendValue(g.text[:0], header, span)
			if len(g.text) == 0 {
				rest.spans.add(one)
				continue
			}
			into.named(g.text).addSpans(one, serial)
			rest.offer(g.text, span.Root)
		}
		spans = spans[portion.Spans:]
	}
}

// appendValue looks at the span's attributes, at its resource's, and then at the keys that are no attributes.
func (g *grouping) appendValue(dst, header []byte, s scopedSpan) []byte {
	for _, attributes := range [...]otlp.Attributes{s.Attributes(), s.scope.ResourceAttributes()} {
		if value, ok := attributes.Get(g.key); ok {
			return value.Read().AppendText(dst)
		}
	}
	switch g.key {
	case "span.name":
		return append(dst, s.Name()...)
	case "span.kind":
		return append(dst, strings.TrimPrefix(s.Kind().String(), "SPAN_KIND_")...)
	case "status.code":
		return append(dst, strings.TrimPrefix(s.Status.String(), "STATUS_CODE_")...)
	case "tenant":
		return append(dst, g.tenants.Of(header, s.scope.ResourceAttributes())...)
	}
	return dst
}

// offer takes the value of one of the trace's spans. The result does not depend on their order.
func (r *remainder) offer(value []byte, root bool) {
	value = value[:min(len(value), maxNameBytes)]
	if len(r.value) == 0 || root && !r.ofRoot || root == r.ofRoot && bytes.Compare(value, r.value) < 0 {
		r.value, r.ofRoot = append(r.value[:0], value...), root
	}
}

func (r *remainder) addTo(t tally, serial int) {
	switch {
	case r.spans.Spans == 0:
	case len(r.value) == 0:
		entry(t, noValue).addSpans(r.spans, serial)
	default:
		t.named(r.value).addSpans(r.spans, serial)
	}
}
