package rulesource

import (
	"fmt"
	"strings"
	"testing"

	tracepb "go.opentelemetry.io/proto/otlp/trace/v1"

	"github.com/tailrace/tailrace/api"
	"github.com/tailrace/tailrace/internal/otlp"
	"github.com/tailrace/tailrace/internal/testbed"
)

func TestNoReasonShowsAVariable(t *testing.T) {
	const plain = `{name: plain, type: string_attribute, string_attribute: {key: k, values: ["$${written}"]}}`
	t.Setenv("SHORT", "4242")
	t.Setenv("LONG", `4242"`+strings.Repeat("x", 300))
	t.Setenv("LIST", "a,4242")
	id := otlp.TraceID{1}
	request := testbed.Fragment("service.name=web", &tracepb.Span{TraceId: id[:], SpanId: id[:8]}).Bytes()
	for _, policy := range []string{
		`type: string_attribute, string_attribute: {key: k, values: ["${env:SHORT}"]}`,
		`type: string_attribute, string_attribute: {key: k, values: ["${env:LONG}"]}`,
		`type: string_attribute, string_attribute: {key: k, values: "${env:LIST}"}`,
		`type: numeric_attribute, numeric_attribute: {key: k, min_value: "${env:SHORT}"}`,
		`type: not, not: {not_sub_policy: {type: ottl_condition, ottl_condition: {span: ['span.name == "${env:SHORT}"']}}}`,
	} {
		for _, around := range []string{"%s", "processors: {tail_sampling: {%s}}"} {
			text := fmt.Sprintf(around, "policies: [{name: secret, "+policy+"}, "+plain+"]")
			l, err := document{origin: api.OriginFile, text: text}.load(roleOf("", 0))
			testbed.Check(t, err)
			if votes := l.rules.Explain(id, request); strings.Contains(votes[0].Reason, "4242") || !strings.Contains(votes[1].Reason, "${written}") {
				t.Errorf("%s: got %+v", text, votes)
			}
		}
	}
}

func TestNoRefusalShowsAVariable(t *testing.T) {
	for _, secret := range []string{"hunter2", "hunter2" + strings.Repeat("x", 500)} {
		t.Setenv("SECRET", secret)
		for _, policy := range []string{
			`type: ottl_condition, ottl_condition: {span: ['span.name == "${env:SECRET}" and']}`,
			`type: ottl_condition, ottl_condition: {span: ['span.name "${env:SECRET}"']}`,
			`type: ottl_condition, ottl_condition: {span: ['span.${env:SECRET} == 1']}`,
			`type: ottl_condition, ottl_condition: {span: ['IsMatch(span.name, "(${env:SECRET}")']}`,
			`type: string_attribute, string_attribute: {key: k, enabled_regex_matching: true, values: ["(${env:SECRET}"]}`,
			`type: status_code, status_code: {status_codes: ["${env:SECRET}"]}`,
			`type: latency, latency: {threshold_ms: "${env:SECRET}"}`,
			`type: "${env:SECRET}"`,
		} {
			text := "policies: [{name: p, " + policy + "}]"
			if _, err := (document{origin: api.OriginFile, text: text}).load(roleOf("", 0)); err == nil || strings.Contains(err.Error(), "hunter2") {
				t.Errorf("%s: got %v", policy, err)
			}
		}
	}
}
