//go:build real

package real_test

import (
	"encoding/binary"
	"fmt"
	"math/rand/v2"
	"strings"
	"time"

	commonpb "go.opentelemetry.io/proto/otlp/common/v1"
	resourcepb "go.opentelemetry.io/proto/otlp/resource/v1"
	tracepb "go.opentelemetry.io/proto/otlp/trace/v1"
)

// parityDice makes random rules and traces. They stay within what the collector can load, and
// clear of the differences in docs/migrating.md. Budgets are either spent or without end,
// since the collector does not repeat its own choice of traces under one.
type parityDice struct {
	*rand.Rand
	budgets bool
	names   int
}

func oneOf[T any](d *parityDice, choices ...T) T { return choices[d.IntN(len(choices))] }

func (d *parityDice) policy(kind, settings string, args ...any) string {
	d.names++
	return fmt.Sprintf("{name: p%d, type: %s, %[2]s: {%s}}", d.names, kind, fmt.Sprintf(settings, args...))
}

func (d *parityDice) several(makers ...func() string) string {
	items := make([]string, 1+d.IntN(3))
	for i := range items {
		items[i] = oneOf(d, makers...)()
	}
	return "[" + strings.Join(items, ", ") + "]"
}

func (d *parityDice) rules() string {
	top := []func() string{d.leaf, d.leaf, d.not, d.and, d.and, d.drop}
	if d.budgets {
		top = append(top, d.composite)
	}
	return fmt.Sprintf("decision_wait: 1h, sample_on_first_match: %t, policies: %s", d.IntN(4) == 0, d.several(top...))
}

func (d *parityDice) not() string { return d.policy("not", "not_sub_policy: %s", d.leaf()) }

func (d *parityDice) and() string {
	return d.policy("and", "and_sub_policy: %s", d.several(d.leaf, d.leaf, d.not))
}

func (d *parityDice) drop() string {
	return d.policy("drop", "drop_sub_policy: %s", d.several(d.leaf, d.leaf, d.not))
}

func (d *parityDice) composite() string {
	return d.policy("composite", "max_total_spans_per_second: 1000000000, composite_sub_policy: %s", d.several(d.leaf, d.and))
}

func (d *parityDice) leaf() string {
	invert := d.IntN(4) == 0
	switch kind := d.IntN(16); {
	case kind == 0:
		return d.policy("probabilistic", "sampling_percentage: %g, hash_salt: '%s'", oneOf(d, 2.5, 33.3, 80, 100), oneOf(d, "", "pepper"))
	case kind == 1:
		return d.policy("latency", "threshold_ms: %d", d.IntN(20))
	case kind == 2:
		return d.policy("span_count", "min_spans: %d, max_spans: %d", 1+d.IntN(3), oneOf(d, 0, 3, 4))
	case kind == 3:
		return d.policy("status_code", "status_codes: [%s]", oneOf(d, "ERROR", "OK", "UNSET", "OK, ERROR"))
	case kind == 4:
		return d.policy("string_attribute", "key: %s, values: [%s], invert_match: %t", oneOf(d, "text", "service.name"), oneOf(d, "cart", "'', Cart", "shop, checkout"), invert)
	case kind == 5:
		return d.policy("string_attribute", "key: text, values: [%s], enabled_regex_matching: true, invert_match: %t", oneOf(d, "'^c'", "'art', 'op$'", "'^$'", "'.*'"), invert)
	case kind == 6:
		return d.policy("numeric_attribute", "key: number, %s, invert_match: %t", oneOf(d, "min_value: 500", "max_value: -1", "min_value: 200, max_value: 500"), invert)
	case kind == 7:
		return d.policy("boolean_attribute", "key: flag, value: %t, invert_match: %t", d.IntN(2) == 0, invert)
	case kind == 8:
		return d.policy("trace_state", "key: tier, values: [%s]", oneOf(d, "gold", "gold, tin"))
	case kind == 9:
		return "{name: " + fmt.Sprint("q", d.Uint32()) + ", type: " + oneOf(d, "trace_flags", "trace_flags", "always_sample") + "}"
	case kind == 10 && d.budgets:
		unit := oneOf(d, [2]string{"rate", "spans"}, [2]string{"bytes", "bytes"})
		return d.policy(unit[0]+"_limiting", "%s_per_second: %d", unit[1], oneOf(d, 0, 1<<30))
	case kind <= 11:
		return d.policy("probabilistic", "sampling_percentage: %d", 10+d.IntN(80))
	}
	return d.policy("ottl_condition", "error_mode: %s, span: ['%s', '%s'], spanevent: ['%s']", oneOf(d, "ignore", "silent", "propagate"),
		oneOf(d, paritySpanConditions...), oneOf(d, paritySpanConditions...), oneOf(d, parityEventConditions...))
}

var (
	paritySpanConditions = []string{
		`name == "cart" and kind == SPAN_KIND_SERVER`,
		`span.kind.string == "Client" and status.code == STATUS_CODE_ERROR`,
		`kind.deprecated_string == "SPAN_KIND_PRODUCER" and status.message == "shop"`,
		`IsRootSpan() and not IsMatch(name, "^[cs]")`,
		`end_time - start_time > Duration("9ms") and flags > 0`,
		`(end_time_unix_nano - start_time_unix_nano) / 1000000 == 3`,
		`attributes["number"] >= 500 and resource.attributes["service.name"] != "shop"`,
		`attributes["mixed"] > 1 and attributes["flag"] != nil`,
		`IsMatch(attributes["mixed"], "art|^2")`,
		`attributes["mixed"][1] == "cart"`,
		`attributes["mixed"]["text"] == "shop"`,
		`Len(attributes["mixed"]) == 2`,
		`Int(attributes["mixed"]) == 2`,
		`IsMap(attributes["mixed"]) or IsList(attributes["mixed"])`,
		`attributes[name] != nil`,
		`ContainsValue(Keys(resource.attributes), "flag")`,
		`Len(events) == 2 and Len(links) == 0`,
		`Substring(name, 5, 3) == "out"`,
		`trace_state["tier"] == "tin"`,
		`IsMatch(span_id.string, "^0") or HasSuffix(trace_id.string, "f")`,
		`scope.name == "cart" and instrumentation_scope.version == "shop"`,
		`dropped_attributes_count == 1 and resource.schema_url == "cart"`,
	}
	parityEventConditions = []string{
		`name == "cart" and span.name == "shop"`,
		`ConvertCase(spanevent.attributes["text"], "upper") == "CART"`,
		`time > span.end_time and attributes["flag"] == true`,
		`false`,
	}
)

func (d *parityDice) word() string { return oneOf(d, "cart", "Cart", "shop", "checkout", "text", "") }

func (d *parityDice) value(kind int) *commonpb.AnyValue {
	v := new(commonpb.AnyValue)
	switch kind {
	case 0:
		v.Value = &commonpb.AnyValue_StringValue{StringValue: d.word()}
	case 1:
		v.Value = &commonpb.AnyValue_IntValue{IntValue: oneOf[int64](d, -7, 0, 2, 200, 500, 503)}
	case 2:
		v.Value = &commonpb.AnyValue_BoolValue{BoolValue: d.IntN(2) == 0}
	case 3:
		v.Value = &commonpb.AnyValue_DoubleValue{DoubleValue: oneOf(d, 0.5, 2.5)}
	case 4:
		v.Value = &commonpb.AnyValue_ArrayValue{ArrayValue: &commonpb.ArrayValue{Values: []*commonpb.AnyValue{d.value(1), d.value(0)}[:1+d.IntN(2)]}}
	case 5:
		v.Value = &commonpb.AnyValue_KvlistValue{KvlistValue: &commonpb.KeyValueList{Values: []*commonpb.KeyValue{{Key: "text", Value: d.value(0)}}}}
	case 6:
		v.Value = &commonpb.AnyValue_BytesValue{BytesValue: []byte{0x20, 1}}
	}
	return v
}

// attributes may repeat a key.
func (d *parityDice) attributes(most int) []*commonpb.KeyValue {
	var list []*commonpb.KeyValue
	for range d.IntN(most + 1) {
		kind := d.IntN(4)
		key := []string{"text", "number", "flag", "mixed"}[kind]
		if key == "mixed" {
			kind = d.IntN(8)
		}
		list = append(list, &commonpb.KeyValue{Key: key, Value: d.value(kind)})
	}
	return list
}

func (d *parityDice) id(words int) (id []byte) {
	for range words {
		id = binary.BigEndian.AppendUint64(id, d.Uint64())
	}
	return id
}

func (d *parityDice) trace() []*tracepb.ResourceSpans {
	traceID := d.id(2)
	sampling := oneOf(d, "", "", "ot=th:0", "ot=th:8", fmt.Sprintf("ot=rv:%014x", d.Uint64()>>8))
	var resources []*tracepb.ResourceSpans
	for range 1 + d.IntN(2) {
		scope := &tracepb.ScopeSpans{Scope: &commonpb.InstrumentationScope{Name: d.word(), Version: d.word(), Attributes: d.attributes(1)}}
		for range 1 + d.IntN(2) {
			scope.Spans = append(scope.Spans, d.span(traceID, sampling))
		}
		resources = append(resources, &tracepb.ResourceSpans{
			Resource:   &resourcepb.Resource{Attributes: append(d.attributes(1), &commonpb.KeyValue{Key: "service.name", Value: d.value(0)})},
			ScopeSpans: []*tracepb.ScopeSpans{scope},
			SchemaUrl:  d.word(),
		})
	}
	return resources
}

func (d *parityDice) span(traceID []byte, sampling string) *tracepb.Span {
	const spread = uint64(10 * time.Millisecond)
	start := 1e18 + d.Uint64N(spread)
	span := &tracepb.Span{
		TraceId: traceID, SpanId: d.id(1), ParentSpanId: d.id(d.IntN(2)), Name: d.word(), Kind: tracepb.Span_SpanKind(d.IntN(6)),
		TraceState:        strings.Trim(oneOf(d, "", "", "", "tier=gold", "a=b, tier=tin", "Not Valid")+","+sampling, ","),
		Flags:             oneOf[uint32](d, 0, 0, 0x100, 0x101),
		StartTimeUnixNano: start, EndTimeUnixNano: start + d.Uint64N(spread),
		Status:     &tracepb.Status{Code: oneOf[tracepb.Status_StatusCode](d, 0, 0, 0, 1, 2), Message: d.word()},
		Attributes: d.attributes(3), DroppedAttributesCount: d.Uint32N(2),
		Links: []*tracepb.Span_Link{{TraceId: d.id(2), SpanId: d.id(1)}}[:d.IntN(2)],
	}
	for range d.IntN(3) {
		span.Events = append(span.Events, &tracepb.Span_Event{Name: d.word(), TimeUnixNano: start + d.Uint64N(spread), Attributes: d.attributes(1)})
	}
	return span
}
