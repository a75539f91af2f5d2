package policy_test

import (
	"slices"
	"strings"
	"testing"

	tracepb "go.opentelemetry.io/proto/otlp/trace/v1"
	"google.golang.org/protobuf/proto"

	"github.com/tailrace/tailrace/api"
	"github.com/tailrace/tailrace/internal/otlp"
	"github.com/tailrace/tailrace/internal/policy"
)

func fuzzSeed(t testing.TB) []byte {
	return request(t, span{
		name: "GET", state: "ot=th:8,tier=gold", resource: []any{"service.name", "shop"},
		attrs: []any{"http.route", "/cart", "http.response.status_code", 1.5, "nested", []any{"list", []string{"x"}}},
		edit: func(s *tracepb.Span) {
			s.Events = []*tracepb.Span_Event{{Name: "exception", Attributes: attributes("a", true)}}
		},
	}, span{child: true, status: failed})
}

// exercise puts a request through everything that the rules do, and checks that the parts agree.
func exercise(t *testing.T, rules *policy.Rules, request []byte) {
	pieces, _ := new(otlp.Scanner).Scan(request)
	judge, matcher := rules.NewJudge(3, nil), new(policy.Learning).NewMatcher(rules, 3)
	for i := range pieces {
		id, s := pieces[i].ID, make(policy.Summary, rules.Width())
		judge.Fold(s, &pieces[i], nil)
		judge.Reconsider(id, s, policy.Verdict{}, 0)
		matches, votes := matcher.Matches(nil, id, s, 0, false), rules.Explain(id, request)
		for p, matched := range matches {
			if stance := votes[p].Stance; matched && stance == policy.NoMatch || !matched && stance == policy.Keeps {
				t.Errorf("matched = %t, but explained as %+v", matched, votes[p])
			}
		}
		v := judge.Decide(id, s, 0)
		if v.Threshold >= 1<<56 || v.Policy != "" && !slices.Contains(rules.Names(), v.Policy) {
			t.Errorf("impossible verdict %+v", v)
		}
		before, after := new(tracepb.TracesData), new(tracepb.TracesData)
		annotated := rules.Annotate(request, v, policy.Late)
		if proto.Unmarshal(request, before) == nil && (proto.Unmarshal(annotated, after) != nil || len(after.ResourceSpans) != len(before.ResourceSpans)) {
			t.Errorf("annotating broke %x", request)
		}
	}
}

func FuzzSpans(f *testing.F) {
	policies := []string{`{name: whole, type: ottl_condition, ottl_condition: {span: ['Len(attributes) > 9', 'attributes["nested"]["list"][0] == name']}}`}
	for _, b := range benchmarks {
		policies = append(policies, of(b.kind, b.settings))
	}
	rules := load(f, only(policies...)+"use_tracestate: true\nrecord_policy: true\nmax_spans_per_second: 10")
	f.Add(fuzzSeed(f))
	f.Fuzz(func(t *testing.T, request []byte) { exercise(t, rules, request) })
}

func FuzzLoad(f *testing.F) {
	for _, b := range benchmarks {
		f.Add(only(of(b.kind, b.settings)))
	}
	request := fuzzSeed(f)
	f.Fuzz(func(t *testing.T, document string) {
		if rules, err := policy.Load([]byte(document)); err == nil {
			exercise(t, rules, request)
		}
	})
}

// Whatever passes Override.Check must compile, or one override would stop all the others.
func FuzzOverrideCondition(f *testing.F) {
	for _, seed := range []string{"a=1", `"=\`, "a=true", " =é😀", "a=-9223372036854775808", "~=null", "a= ", `"\é=-0.50`} {
		f.Add(seed)
	}
	main := load(f, nothing)
	f.Fuzz(func(t *testing.T, condition string) {
		o := override("1", 100, condition)
		if o.Check() != nil {
			return
		}
		overrides, err := policy.CompileOverrides([]api.Override{o}, main)
		if err != nil {
			t.Fatal(err)
		}
		rules := main.With(policy.Additions{Overrides: overrides})
		key, value, _ := strings.Cut(condition, "=")
		if !rules.NewJudge(1, nil).Decide(someID, foldUnder(t, rules, "", with(key, value)...), 0).Sends() {
			t.Error("the attribute does not match")
		}
	})
}
