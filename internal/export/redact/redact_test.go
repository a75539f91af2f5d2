package redact

import (
	"bytes"
	"fmt"
	"strings"
	"testing"
	"time"

	commonpb "go.opentelemetry.io/proto/otlp/common/v1"
	resourcepb "go.opentelemetry.io/proto/otlp/resource/v1"
	tracepb "go.opentelemetry.io/proto/otlp/trace/v1"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"

	"github.com/tailrace/tailrace/internal/demo/shop"
	"github.com/tailrace/tailrace/internal/otlp"
	"github.com/tailrace/tailrace/internal/testbed"
)

func attributes(pairs ...string) (all []*commonpb.KeyValue) {
	for i := 0; i < len(pairs); i += 2 {
		all = append(all, &commonpb.KeyValue{Key: pairs[i], Value: &commonpb.AnyValue{Value: &commonpb.AnyValue_StringValue{StringValue: pairs[i+1]}}})
	}
	return all
}

// sample has two spans, of which only the first has an event.
func sample() *tracepb.ResourceSpans {
	id := bytes.Repeat([]byte{1}, 16)
	return &tracepb.ResourceSpans{
		Resource: &resourcepb.Resource{Attributes: attributes("host", "db1")},
		ScopeSpans: []*tracepb.ScopeSpans{{Scope: &commonpb.InstrumentationScope{Name: "lib"}, Spans: []*tracepb.Span{
			{TraceId: id, SpanId: id[:8], Name: "héllo", Status: &tracepb.Status{}, Attributes: attributes("email", "hunter2"), Events: []*tracepb.Span_Event{{Name: "log"}}},
			{TraceId: id, SpanId: id[:8], ParentSpanId: id[:8], Name: "child", Status: &tracepb.Status{}, Attributes: attributes("email", "hunter2")},
		}}},
	}
}

func encode(t testing.TB, all ...*tracepb.ResourceSpans) []byte {
	request, err := proto.Marshal(&tracepb.TracesData{ResourceSpans: all})
	testbed.Check(t, err)
	return request
}

func apply(t *testing.T, request []byte, texts ...string) ([]byte, error) {
	t.Helper()
	s, err := Compile(texts)
	testbed.Check(t, err)
	return s.Apply(request)
}

const deleteEmail = `delete_key(span.attributes, "email")`

func TestEdits(t *testing.T) {
	type spans = []*tracepb.Span
	for name, c := range map[string]struct {
		statements []string
		want       func(*tracepb.ResourceSpans, spans)
	}{
		"a statement that matches nothing changes nothing": {
			[]string{`delete_key(span.attributes, "other")`}, func(*tracepb.ResourceSpans, spans) {},
		},
		"a statement about events does not hide spans without any": {
			[]string{deleteEmail, `set(spanevent.name, span.name)`},
			func(_ *tracepb.ResourceSpans, s spans) {
				s[0].Attributes, s[1].Attributes, s[0].Events[0].Name = nil, nil, "héllo"
			},
		},
		"a resource and a scope are edited once, in order": {
			[]string{`set(resource.attributes["host"], Concat([resource.attributes["host"], "x"], ""))`, `set(scope.name, Concat([scope.name, resource.attributes["host"]], "/"))`, `set(span.name, scope.name) where IsRootSpan()`},
			func(rs *tracepb.ResourceSpans, s spans) {
				rs.Resource.Attributes, rs.ScopeSpans[0].Scope.Name, s[0].Name = attributes("host", "db1x"), "lib/db1x", "lib/db1x"
			},
		},
		"an event knows its index": {
			[]string{`set(spanevent.name, "first") where spanevent.event_index == 0`},
			func(_ *tracepb.ResourceSpans, s spans) { s[0].Events[0].Name = "first" },
		},
		"the cache lasts for one span": {
			[]string{`set(span.cache["root"], true) where IsRootSpan()`, deleteEmail + ` where span.cache["root"] == true`},
			func(_ *tracepb.ResourceSpans, s spans) { s[0].Attributes = nil },
		},
		"a character cut in two is mended": {
			[]string{`set(span.name, Decode("aMM=", "base64")) where IsRootSpan()`},
			func(_ *tracepb.ResourceSpans, s spans) { s[0].Name = "h\uFFFD" },
		},
	} {
		t.Run(name, func(t *testing.T) {
			request := encode(t, sample())
			edited, err := apply(t, request, c.statements...)
			testbed.Check(t, err)
			var got tracepb.TracesData
			testbed.Check(t, proto.Unmarshal(edited, &got))
			want := sample()
			c.want(want, want.ScopeSpans[0].Spans)
			if !proto.Equal(got.ResourceSpans[0], want) || !bytes.Equal(request, encode(t, sample())) {
				t.Errorf(" got %v\nwant %v", got.ResourceSpans[0], want)
			}
		})
	}
}

func TestNoCopyOfAValueEscapes(t *testing.T) {
	repeated, retired := sample(), sample()
	span := repeated.ScopeSpans[0].Spans[0]
	for i := range 50 {
		span.Attributes = append(span.Attributes, attributes(fmt.Sprint(i), "", "email", "hunter2")...)
	}
	span.Attributes = append(span.Attributes, attributes("49", "hunter2")...)
	old, err := proto.Marshal(retired.ScopeSpans[0])
	testbed.Check(t, err)
	retired.ProtoReflect().SetUnknown(protowire.AppendBytes(protowire.AppendTag(nil, 1000, protowire.BytesType), old))
	for name, request := range map[string][]byte{
		"a repeated key":   encode(t, repeated),
		"a retired field":  encode(t, retired),
		"a very long list": bytes.Repeat(encode(t, sample()), 3*maxDecoded/100),
	} {
		for _, key := range []string{`"49"`, `String(49)`} { // with the second, all attributes are decoded
			edited, err := apply(t, request, deleteEmail, `delete_key(span.attributes, `+key+`)`)
			if err != nil || bytes.Contains(edited, []byte("hunter2")) || otlp.CountSpans(edited) != otlp.CountSpans(request) {
				t.Errorf("%s, key %s: %v, %.200q", name, key, err, edited)
			}
		}
	}
}

func TestAFailureReturnsNoSpansAndShowsNoValue(t *testing.T) {
	edited, err := apply(t, encode(t, sample()), `set(resource.attributes["a"], 1)`, `set(span.name, "x")`, `set(span.start_time, Time(span.attributes["email"], "%Y"))`)
	testbed.WantError(t, "a date that is none", err, "trace_statements[2]: ")
	if edited != nil {
		t.Errorf("%q", edited)
	}
	_, err = apply(t, encode(t, sample()), `delete_key(span.name, "a")`)
	testbed.WantError(t, "a map that is none", err, "but got string")
}

func TestWithoutStatementsTheRequestIsNotCopied(t *testing.T) {
	request := encode(t, sample())
	if same, err := apply(t, request); err != nil || &same[0] != &request[0] {
		t.Error(err)
	}
}

func TestCompileRefuses(t *testing.T) {
	for statements, want := range map[string]string{
		``:                            "trace_statements[0]: ",
		deleteEmail + `;drop(span.x)`: `undefined function "drop"`,
		`delete_key(attributes, "a")`: `span.attributes`,
		`set(span.nam, "hunter2")`:    `"nam"`,
		`set(spanevent.nam, "a")`:     `"nam"`,
		`set(span.name, "hunter2"`:    "invalid syntax",

		`replace_pattern(span.name, "(", "")`:                                   "missing closing )",
		`set(span.name, otelcol.client.addr)`:                                   "there is none here",
		`set(span.name, ` + strings.Repeat("[", 9):                              "nested deeper",
		`set(span.cache["a"], 1);set(scope.name, "");set(span.cache["b"], "2")`: "trace_statements[2]: span.cache is emptied",
	} {
		_, err := Compile(strings.Split(statements, ";"))
		testbed.WantError(t, statements, err, want)
	}
}

func FuzzApply(f *testing.F) {
	s, err := Compile([]string{deleteEmail, `truncate_all(resource.attributes, 2)`})
	testbed.Check(f, err)
	f.Add(encode(f, sample()))
	f.Fuzz(func(t *testing.T, request []byte) {
		request, _, _ = otlp.Mend(request)
		edited, err := s.Apply(request)
		if err != nil {
			return
		}
		var got tracepb.TracesData
		testbed.Check(t, proto.Unmarshal(edited, &got))
		for _, rs := range got.ResourceSpans {
			for _, ss := range rs.ScopeSpans {
				for _, span := range ss.Spans {
					for _, attribute := range span.Attributes {
						if attribute.Key == "email" {
							t.Error(span)
						}
					}
				}
			}
		}
	})
}

// FuzzReach compares any statement's effect with the one that it has when it sees the whole request.
func FuzzReach(f *testing.F) {
	for _, text := range []string{
		deleteEmail, `set(span.name, span.attributes["email"])`, `keep_keys(span.attributes, ["a"])`, `set(span.name, resource.attributes["host"])`,
	} {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		s, err := Compile([]string{text})
		if err != nil {
			return
		}
		everything := Statements{groups: s.groups, reach: otlp.Reach{AllKeys: true, Resources: true}}
		result := func(s *Statements) *tracepb.TracesData {
			var decoded tracepb.TracesData
			edited, _ := s.Apply(encode(t, sample())) // a failure gives no spans
			testbed.Check(t, proto.Unmarshal(edited, &decoded))
			return &decoded
		}
		// Some functions, such as Now and UUID, give another result each time.
		if want := result(&everything); proto.Equal(want, result(&everything)) && !proto.Equal(result(s), want) {
			t.Errorf("got %v, want %v", result(s), want)
		}
	})
}

func BenchmarkApply(b *testing.B) {
	s, err := Compile([]string{
		`delete_key(span.attributes, "user.email")`,
		`replace_pattern(span.attributes["url.path"], "[0-9]+", "{id}")`,
		`delete_key(resource.attributes, "host.name")`,
	})
	testbed.Check(b, err)
	var requests [][]byte
	var spans int
	for _, trace := range shop.New(shop.Options{Seed: 1}).Take(100, time.Unix(1e9, 0)) {
		requests, spans = append(requests, shop.Encode(trace.Fragments...)), spans+len(trace.SpanIDs)
	}
	b.ReportAllocs()
	for b.Loop() {
		for _, request := range requests {
			_, err := s.Apply(request)
			testbed.Check(b, err)
		}
	}
	b.ReportMetric(float64(b.Elapsed())/float64(b.N*spans), "ns/span")
}
