package otlp_test

import (
	"bytes"
	"fmt"
	"slices"
	"strings"
	"testing"

	"go.opentelemetry.io/collector/pdata/ptrace"
	commonpb "go.opentelemetry.io/proto/otlp/common/v1"
	resourcepb "go.opentelemetry.io/proto/otlp/resource/v1"
	tracepb "go.opentelemetry.io/proto/otlp/trace/v1"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"

	"github.com/tailrace/tailrace/internal/otlp"
)

// nest frames the parts as one length-delimited field.
func nest(number protowire.Number, parts ...[]byte) []byte {
	return protowire.AppendBytes(protowire.AppendTag(nil, number, protowire.BytesType), slices.Concat(parts...))
}

func textField(number protowire.Number, s string) []byte { return nest(number, []byte(s)) }

func namedSpan(name string, fields ...[]byte) []byte {
	return nest(2, textField(1, "0123456789abcdef"), textField(2, "01234567"), textField(5, name), slices.Concat(fields...))
}

func requestOf(spans ...[]byte) []byte { return nest(1, nest(2, spans...)) }

func nestedMaps(depth int) []byte {
	value := textField(1, "leaf")
	for range depth {
		value = nest(6, nest(1, textField(1, "k"), nest(2, value)))
	}
	return nest(11, nest(3, textField(1, "deep"), nest(2, value)))
}

func marshaled(m proto.Message) []byte {
	b, err := proto.MarshalOptions{Deterministic: true}.Marshal(m)
	if err != nil {
		panic(err)
	}
	return b
}

// richRequest uses every field of OTLP.
func richRequest(spans int) []byte {
	str := func(s string) *commonpb.AnyValue {
		return &commonpb.AnyValue{Value: &commonpb.AnyValue_StringValue{StringValue: s}}
	}
	attributes := []*commonpb.KeyValue{
		{Key: "url.full", Value: str("https://shop.example.com/cart?item=\"café\"\n")},
		{Key: "http.request.method", Value: str("GET")},
		{Key: "int", Value: &commonpb.AnyValue{Value: &commonpb.AnyValue_IntValue{IntValue: -1 << 62}}},
		{Key: "double", Value: &commonpb.AnyValue{Value: &commonpb.AnyValue_DoubleValue{DoubleValue: 1.5e-9}}},
		{Key: "bool", Value: &commonpb.AnyValue{Value: &commonpb.AnyValue_BoolValue{BoolValue: true}}},
		{Key: "bytes", Value: &commonpb.AnyValue{Value: &commonpb.AnyValue_BytesValue{BytesValue: []byte{0xff, 0}}}},
		{Key: "array", Value: &commonpb.AnyValue{Value: &commonpb.AnyValue_ArrayValue{ArrayValue: &commonpb.ArrayValue{Values: []*commonpb.AnyValue{str("")}}}}},
		{Key: "map", Value: &commonpb.AnyValue{Value: &commonpb.AnyValue_KvlistValue{KvlistValue: &commonpb.KeyValueList{Values: []*commonpb.KeyValue{{Key: "k", Value: str("v")}}}}}},
	}
	scope := &tracepb.ScopeSpans{SchemaUrl: "s", Scope: &commonpb.InstrumentationScope{Name: "n", Version: "1", Attributes: attributes[:1], DroppedAttributesCount: 1}}
	id := []byte("0123456789abcdef")
	for i := range spans {
		scope.Spans = append(scope.Spans, &tracepb.Span{
			TraceId: id, SpanId: id[:8], ParentSpanId: id[8:], TraceState: "ot=th:8", Flags: 0x301, Name: fmt.Sprint("span ", i), Kind: 2,
			StartTimeUnixNano: 1 << 60, EndTimeUnixNano: 1<<63 + 1, Attributes: attributes, DroppedAttributesCount: 1, DroppedEventsCount: 2, DroppedLinksCount: 3,
			Events: []*tracepb.Span_Event{{TimeUnixNano: 5, Name: "e", Attributes: attributes[:1], DroppedAttributesCount: 1}},
			Links:  []*tracepb.Span_Link{{TraceId: id, SpanId: id[:8], TraceState: "a=b", Attributes: attributes[1:2], DroppedAttributesCount: 1, Flags: 1}},
			Status: &tracepb.Status{Code: 2, Message: "boom"},
		})
	}
	return marshaled(&tracepb.TracesData{ResourceSpans: []*tracepb.ResourceSpans{{
		SchemaUrl: "r", ScopeSpans: []*tracepb.ScopeSpans{scope},
		Resource: &resourcepb.Resource{Attributes: attributes[:2], DroppedAttributesCount: 1, EntityRefs: []*commonpb.EntityRef{{SchemaUrl: "u", Type: "t", IdKeys: []string{"a"}, DescriptionKeys: []string{"b"}}}},
	}}})
}

var mendCases = func() []struct {
	name                   string
	request, sound, broken []byte
	reason                 string
} {
	good, unknown := namedSpan("good"), textField(99, "\xff")
	link := namedSpan("link", nest(13, textField(1, "short")))
	cut := namedSpan("cut", nest(9, []byte{0x0a, 0x7f}))
	wire := namedSpan("wire", textField(7, "soon"))
	deep := namedSpan("deep", nestedMaps(otlp.MaxNesting+1))
	deepest := requestOf(namedSpan("deepest", nestedMaps(otlp.MaxNesting)))
	badResource := nest(1, nest(1, nest(1, []byte{0xff})), nest(2, good))
	badScope, url := nest(2, nest(1, []byte{0x08, 1}), good), textField(3, "url")
	group := []byte{0x9b, 0x06, 0x08, 1, 0x9c, 0x06}
	long := strings.Repeat("x", 126)
	return []struct {
		name                   string
		request, sound, broken []byte
		reason                 string
	}{
		{"every field", richRequest(2), richRequest(2), nil, ""},
		{"nested to the limit", deepest, deepest, nil, ""},
		{"broken UTF-8", requestOf(namedSpan(long+"\xff", unknown), good), requestOf(namedSpan(long+"\uFFFD", unknown), good), nil, ""},
		{"broken UTF-8 in a schema URL", nest(1, textField(3, "\xc3"), nest(2, good)), nest(1, textField(3, "\uFFFD"), nest(2, good)), nil, ""},
		{"short ID in a link", requestOf(good, link, namedSpan("\xff")), requestOf(good, namedSpan("\uFFFD")), requestOf(link), "Link.trace_id is 5 bytes long"},
		{"cut attribute", requestOf(cut, good), requestOf(good), requestOf(cut), "not valid protobuf"},
		{"wrong wire type", requestOf(wire), nil, requestOf(wire), "start_time_unix_nano has the wrong wire type"},
		{"nested too deep", requestOf(good, deep), requestOf(good), requestOf(deep), "nests more than 30"},
		{"broken resource", slices.Concat(badResource, requestOf(good), unknown), slices.Concat(requestOf(good), unknown), badResource, "not valid protobuf"},
		{"broken scope", nest(1, badScope, nest(2, good), url), nest(1, nest(2, good), url), nest(1, badScope, url), "InstrumentationScope.name"},
		{"group between records", slices.Concat(group, requestOf(good)), requestOf(good), group, "group"},
		{"cut tail", append(requestOf(good), 0x0a, 9), requestOf(good), []byte{0x0a, 9}, "not valid protobuf"},
	}
}()

func TestMend(t *testing.T) {
	for _, c := range mendCases {
		t.Run(c.name, func(t *testing.T) {
			sound, broken, reason := otlp.Mend(c.request)
			if !bytes.Equal(sound, c.sound) || !bytes.Equal(broken, c.broken) {
				t.Errorf("sound %q, broken %q\nwant  %q, broken %q", sound, broken, c.sound, c.broken)
			}
			if (reason == nil) != (c.reason == "") || !strings.Contains(fmt.Sprint(reason), c.reason) {
				t.Errorf("reason %v, want %q", reason, c.reason)
			}
		})
	}
}

// A mender passes over the resources that it knows. All of these have one length, and so compete for one place.
func TestAMenderIsNotMisledByEarlierRequests(t *testing.T) {
	under := func(attribute []byte, span string) []byte {
		return nest(1, nest(1, nest(1, attribute)), nest(2, namedSpan(span)))
	}
	sound, badText, cut := textField(1, "ab"), textField(1, "a\xff"), []byte{0x0a, 0x7f, 'a', 'b'}
	requests := [][]byte{under(sound, "s"), under(sound, "\xff"), under(badText, "s"), under(cut, "s")}
	for _, earlier := range requests {
		for _, request := range requests {
			checkMender(t, earlier, request)
		}
	}
}

// checkMender fails unless a mender that has seen an earlier request gives the same results as a new one.
func checkMender(t *testing.T, earlier, request []byte) {
	t.Helper()
	var mender otlp.Mender
	_, _, _ = mender.Mend(earlier)
	wantSound, wantBroken, _ := otlp.Mend(request)
	if sound, broken, _ := mender.Mend(request); !bytes.Equal(sound, wantSound) || !bytes.Equal(broken, wantBroken) {
		t.Errorf("after %q: sound %q, broken %q\nwant %q, broken %q", earlier, sound, broken, wantSound, wantBroken)
	}
}

func TestMendLeavesASoundRequestWhereItIs(t *testing.T) {
	request := bytes.Repeat(requestOf(namedSpan("s")), otlp.MaxSpans+1)
	var sound []byte
	if allocs := testing.AllocsPerRun(1, func() { sound, _, _ = otlp.Mend(request) }); allocs != 0 || &sound[0] != &request[0] || len(sound) != len(request) {
		t.Errorf("the request was copied or cut; %v allocations", allocs)
	}
}

func FuzzMend(f *testing.F) {
	for _, c := range mendCases {
		f.Add(c.request)
	}
	f.Fuzz(func(t *testing.T, request []byte) {
		checkMender(t, request, request)
		sound, broken, reason := otlp.Mend(request)
		if err := proto.Unmarshal(sound, new(tracepb.TracesData)); err != nil {
			t.Fatalf("protobuf refuses what is sound: %v", err)
		}
		if _, err := new(ptrace.ProtoUnmarshaler).UnmarshalTraces(sound); err != nil {
			t.Fatalf("pdata refuses what is sound: %v", err)
		}
		if got, want := otlp.CountSpans(sound)+otlp.CountSpans(broken), otlp.CountSpans(request); got != want {
			t.Fatalf("%d spans of %d are left", got, want)
		}
		if (reason == nil) != (broken == nil) {
			t.Fatalf("reason %v for %q", reason, broken)
		}
		if _, err := new(ptrace.ProtoUnmarshaler).UnmarshalTraces(request); err != nil || proto.Unmarshal(request, new(tracepb.TracesData)) != nil {
			return
		}
		if why := fmt.Sprint(reason); !bytes.Equal(sound, request) && !strings.Contains(why, "nests") && !strings.Contains(why, "group") && !bytes.Contains(request, []byte{0xc2, 0x3e}) {
			t.Fatalf("changed a request that both decoders take: %v", reason)
		}
	})
}

func BenchmarkMend(b *testing.B) {
	request := richRequest(100)
	b.SetBytes(int64(len(request)))
	b.ReportAllocs()
	for b.Loop() {
		_, _, _ = otlp.Mend(request)
	}
}
