package otlp_test

import (
	"bytes"
	"slices"
	"strings"
	"testing"

	tracepb "go.opentelemetry.io/proto/otlp/trace/v1"
	"google.golang.org/protobuf/proto"

	"github.com/tailrace/tailrace/internal/otlp"
)

// inContext lists a request's spans, each encoded with its own resource and scope.
func inContext(request []byte) (spans []string, err error) {
	var data tracepb.TracesData
	err = proto.Unmarshal(request, &data)
	for _, rs := range data.ResourceSpans {
		for _, ss := range rs.ScopeSpans {
			for _, span := range ss.Spans {
				spans = append(spans, string(marshaled(&tracepb.ResourceSpans{Resource: rs.Resource, SchemaUrl: rs.SchemaUrl, ScopeSpans: []*tracepb.ScopeSpans{
					{Scope: ss.Scope, SchemaUrl: ss.SchemaUrl, Spans: []*tracepb.Span{span}},
				}})))
			}
		}
	}
	return spans, err
}

func FuzzSplit(f *testing.F) {
	f.Add(slices.Concat(richRequest(5), requestOf(), richRequest(2)), 1200)
	for _, c := range mendCases {
		f.Add(c.request, 0)
	}
	f.Fuzz(func(t *testing.T, request []byte, limit int) {
		parts := slices.Collect(otlp.Split(request, limit))
		want, err := inContext(request)
		if err != nil {
			return
		}
		if got := otlp.CountSpans(request); got != len(want) {
			t.Fatalf("counted %d spans of %d", got, len(want))
		}
		if got, err := inContext(slices.Concat(parts...)); err != nil || !slices.Equal(got, want) {
			t.Fatalf("the parts hold %q (%v), want %q", got, err, want)
		}
		for _, part := range parts {
			if n := otlp.CountSpans(part); len(part) > limit && n > 1 && len(part) < 64<<10 {
				t.Fatalf("a part has %d spans in %d bytes", n, len(part))
			}
		}
	})
}

func TestSplitDoesNotMultiplyAHugeResource(t *testing.T) {
	resource := nest(1, nest(1, textField(1, strings.Repeat("k", 1<<20))))
	request := nest(1, resource, nest(2, bytes.Repeat(namedSpan("s"), 10_000)))
	var size, spans int
	for part := range otlp.Split(request, 1<<19) {
		size, spans = size+len(part), spans+otlp.CountSpans(part)
	}
	if spans != 10_000 || size > 10*len(request) {
		t.Errorf("%d bytes became %d, with %d spans", len(request), size, spans)
	}
}
