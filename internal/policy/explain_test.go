package policy_test

import (
	"slices"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/tailrace/tailrace/internal/otlp"
	"github.com/tailrace/tailrace/internal/policy"
)

func TestExplain(t *testing.T) {
	rules := load(t, only(
		errorsPolicy,
		slowPolicy,
		of("numeric_attribute", "key: code, min_value: 500"),
		combine("and", errorsPolicy, of("rate_limiting", "spans_per_second: 10")),
		combine("drop", of("string_attribute", "key: service.name, values: [probe]")),
		of("ottl_condition", `error_mode: propagate, span: ['attributes["code"][0] == 1']`),
	))
	spans := []span{{name: "root", end: 7 * time.Millisecond, resource: []any{"service.name", "probe"}}, {name: "pay\n", status: failed, attrs: []any{"code", "503"}}}

	const pay = `span 0000000000000002 "pay\n"`
	want := []policy.Vote{
		{Stance: policy.Keeps, Reason: pay + " has status ERROR"},
		{Stance: policy.NoMatch, Reason: "the trace has 7 ms, and the policy asks for at least 101 ms"},
		{Stance: policy.NoMatch, Reason: `no span has "code" at least 500; ` + pay + ` has the key (string "503")`},
		{Stance: policy.Depends, Reason: pay + " has status ERROR; its 2 spans must fit in a budget of 10 a second"},
		{Stance: policy.Drops, Reason: `span 0000000000000001 "root" has "service.name" in ["probe"] (string "probe" on its resource)`},
		{Stance: policy.HasError, Reason: "a condition failed on " + pay + `: "only a map or an array can be indexed"`},
	}
	for i, name := range rules.Names() {
		want[i].Policy, want[i].Type = name, name
	}
	if diff := cmp.Diff(want, rules.Explain(someID, request(t, spans...))); diff != "" {
		t.Error(diff)
	}
	if votes := rules.Explain(otlp.TraceID{9}, request(t, spans...)); votes != nil {
		t.Errorf("votes on a trace that is not there: %v", votes)
	}

	matches := new(policy.Learning).NewMatcher(rules, 1).Matches(nil, someID, summarize(t, rules, spans...), 0, false)
	if want := []bool{true, false, false, true, true, false}; !slices.Equal(matches, want) {
		t.Errorf("matches %v, want %v", matches, want)
	}
	if diff := cmp.Diff([]policy.AttributeUse{
		{Policy: "numeric_attribute", Key: "code", Types: []otlp.Type{otlp.Int, otlp.Double}},
		{Policy: "drop", Key: "service.name", Types: []otlp.Type{otlp.String}},
	}, rules.Attributes()); diff != "" {
		t.Error(diff)
	}
}
