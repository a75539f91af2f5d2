package tenant

import (
	"testing"

	commonpb "go.opentelemetry.io/proto/otlp/common/v1"
	resourcepb "go.opentelemetry.io/proto/otlp/resource/v1"
	tracepb "go.opentelemetry.io/proto/otlp/trace/v1"
	"google.golang.org/protobuf/proto"

	"github.com/tailrace/tailrace/api"
)

func TestOnlyASingleValueNamesATenant(t *testing.T) {
	text := &commonpb.AnyValue{Value: &commonpb.AnyValue_StringValue{StringValue: "payments"}}
	for value, valid := range map[*commonpb.AnyValue]bool{
		text: true,
		{Value: &commonpb.AnyValue_IntValue{IntValue: 7}}:                                                            true,
		{Value: &commonpb.AnyValue_ArrayValue{ArrayValue: &commonpb.ArrayValue{Values: []*commonpb.AnyValue{text}}}}: false,
		{Value: &commonpb.AnyValue_KvlistValue{KvlistValue: &commonpb.KeyValueList{}}}:                               false,
	} {
		resource := &resourcepb.Resource{Attributes: []*commonpb.KeyValue{{Key: "team", Value: value}}}
		request, err := proto.Marshal(&tracepb.TracesData{ResourceSpans: []*tracepb.ResourceSpans{{Resource: resource}}})
		if err != nil {
			t.Fatal(err)
		}
		for named := range (Resolver{Attribute: "team"}).Split("", request) {
			if named == "" || (api.CheckTenant(named) == nil) != valid {
				t.Errorf("%v names %q", value, named)
			}
		}
	}
}
