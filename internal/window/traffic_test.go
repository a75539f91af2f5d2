package window

import (
	"encoding/binary"
	"fmt"
	"testing"
	"time"

	commonpb "go.opentelemetry.io/proto/otlp/common/v1"
	tracepb "go.opentelemetry.io/proto/otlp/trace/v1"
	"google.golang.org/protobuf/proto"

	"github.com/tailrace/tailrace/internal/otlp"
	"github.com/tailrace/tailrace/internal/policy"
)

const wait = 8 * time.Second

// The two documents give the same verdicts from different span tests.
const (
	byStatus = `
policies:
  - {name: errors, type: status_code, status_code: {status_codes: [ERROR]}}
  - {name: probes, type: drop, drop: {drop_sub_policy: [{type: string_attribute, string_attribute: {key: is, values: [probe]}}]}}`
	byAttribute = `
policies:
  - {name: probes, type: drop, drop: {drop_sub_policy: [{type: string_attribute, string_attribute: {key: is, values: [probe, ping]}}]}}
  - {name: errors, type: string_attribute, string_attribute: {key: is, values: [failure]}}`
)

func rulesOf(t testing.TB, document string) *policy.Rules {
	t.Helper()
	rules, err := policy.Load(fmt.Appendf(nil, "decision_wait: %v\n%s", wait, document))
	if err != nil {
		t.Fatal(err)
	}
	return rules
}

// What a span says of its trace.
const (
	ordinary = "ordinary"
	failure  = "failure"
	probe    = "probe"
)

// span is a test span. Its number is unique in a test; trace zero is invalid.
type span struct {
	trace, number uint64
	is            string
	root          bool
	padding       int
}

// idOf makes sequential, zero-padded IDs: the worst for a weak hash.
func idOf(trace uint64) (id otlp.TraceID) {
	binary.BigEndian.PutUint64(id[8:], trace)
	return id
}

func encode(spans ...span) []byte {
	scope := &tracepb.ScopeSpans{}
	for _, s := range spans {
		id := idOf(s.trace)
		one := &tracepb.Span{
			TraceId: id[:], SpanId: binary.BigEndian.AppendUint64(nil, s.number), Name: string(make([]byte, s.padding)),
			Attributes: []*commonpb.KeyValue{{Key: "is", Value: &commonpb.AnyValue{Value: &commonpb.AnyValue_StringValue{StringValue: s.is}}}},
		}
		if !s.root {
			one.ParentSpanId = []byte("12345678")
		}
		if s.is == failure {
			one.Status = &tracepb.Status{Code: tracepb.Status_STATUS_CODE_ERROR}
		}
		scope.Spans = append(scope.Spans, one)
	}
	request, err := proto.Marshal(&tracepb.TracesData{ResourceSpans: []*tracepb.ResourceSpans{{ScopeSpans: []*tracepb.ScopeSpans{scope}}}})
	if err != nil {
		panic(err)
	}
	return request
}

// numbersIn decodes a request with the generated code, and lists its spans.
func numbersIn(request []byte) (numbers []uint64) {
	var data tracepb.TracesData
	if err := proto.Unmarshal(request, &data); err != nil {
		panic(err)
	}
	for _, rs := range data.GetResourceSpans() {
		for _, ss := range rs.GetScopeSpans() {
			for _, s := range ss.GetSpans() {
				numbers = append(numbers, binary.BigEndian.Uint64(s.GetSpanId()))
			}
		}
	}
	return numbers
}
