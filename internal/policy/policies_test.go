package policy_test

import (
	"fmt"
	"math"
	"math/rand/v2"
	"strconv"
	"testing"
	"time"

	tracepb "go.opentelemetry.io/proto/otlp/trace/v1"

	"github.com/tailrace/tailrace/internal/otlp"
	"github.com/tailrace/tailrace/internal/policy"
)

const ms = time.Millisecond

func TestStatusCode(t *testing.T) {
	cases{
		"any span":         {"status_codes: [ERROR]", []span{{}, {status: failed}, {}}, true},
		"none":             {"status_codes: [ERROR, OK]", []span{{}}, false},
		"absent is unset":  {"status_codes: [UNSET]", []span{{edit: func(s *tracepb.Span) { s.Status = nil }}}, true},
		"an unknown code":  {"status_codes: [UNSET, OK, ERROR]", []span{{status: -3}, {status: 9}}, false},
		"in small letters": {"status_codes: [error]", []span{{status: failed}}, true},
	}.run(t, "status_code")
}

func TestLatency(t *testing.T) {
	noStart := func(s *tracepb.Span) { s.StartTimeUnixNano = 0 }
	cases{
		"across spans":          {"threshold_ms: 100", []span{{start: 100 * ms, end: 101 * ms}, {end: ms}}, true},
		"cut to milliseconds":   {"threshold_ms: 100", []span{{end: 101*ms - 1}}, false},
		"at the upper bound":    {"threshold_ms: 1, upper_threshold_ms: 5", []span{{end: 5 * ms}}, true},
		"the whole is too slow": {"threshold_ms: 1, upper_threshold_ms: 5", []span{{end: 5 * ms}, {end: 6 * ms}}, false},
		"an upper bound of 0":   {"threshold_ms: 1, upper_threshold_ms: 0", []span{{end: 5 * ms}}, true},
		"no start":              {"threshold_ms: 1", []span{{edit: noStart}}, false},
		"one span has no start": {"threshold_ms: 1", []span{{}, {edit: noStart}}, false},
		"ends before it starts": {"threshold_ms: 1", []span{{start: time.Hour}}, false},
	}.run(t, "latency")
}

func TestSpanCount(t *testing.T) {
	const settings = "min_spans: 2, max_spans: 3"
	cases{
		"too few":  {settings, make([]span, 1), false},
		"lowest":   {settings, make([]span, 2), true},
		"highest":  {settings, make([]span, 3), true},
		"too many": {settings, make([]span, 4), false},
	}.run(t, "span_count")
}

func TestStringAttribute(t *testing.T) {
	const exact, pattern = `key: k, values: [a, "", 200]`, "key: k, enabled_regex_matching: true, values: "
	cases{
		"on a span":                {exact, with("other", "x", "k", "a"), true},
		"on a later resource":      {exact, []span{{resource: []any{"k", "b"}}, {resource: []any{"k", "a"}}}, true},
		"a span hides no resource": {exact, []span{{attrs: []any{"k", "b"}, resource: []any{"k", "a"}}}, true},
		"another letter case":      {exact, with("k", "A"), false},
		"empty":                    {exact, with("k", ""), false},
		"a number":                 {exact, with("k", 200), false},
		"digits":                   {exact, with("k", "200"), true},
		"the first of a key":       {exact, with("k", "b", "k", "a"), false},
		"unanchored":               {pattern + "[x, 'b.d']", with("k", "abcde"), true},
		"a remembered miss":        {pattern + "['^b']", []span{{attrs: []any{"k", "ab"}}, {attrs: []any{"k", "ab"}}}, false},
		"empty on a span":          {pattern + "['.*']", with("k", ""), false},
		"empty on a resource":      {pattern + "['.*']", []span{{resource: []any{"k", ""}}}, true},
		"inverted, absent":         {exact + ", invert_match: true", with(), true},
		"inverted, one match":      {exact + ", invert_match: true", []span{{}, {attrs: []any{"k", "a"}}}, false},
	}.run(t, "string_attribute")
}

func TestNumericAttribute(t *testing.T) {
	const server = "key: k, min_value: 500, max_value: 599"
	cases{
		"lowest":        {server, with("k", 500), true},
		"highest":       {server, with("k", 599), true},
		"above":         {server, with("k", 600), false},
		"a double":      {server, with("k", 503.0), true},
		"just above":    {server, with("k", 599.5), false},
		"text":          {"key: k, min_value: -1, max_value: 599", with("k", "503"), false},
		"zero is zero":  {"key: k, min_value: 0", with("k", -1), false},
		"no bound":      {"key: k, max_value: 0", with("k", -1), true},
		"infinity":      {"key: k, min_value: 1", with("k", math.Inf(1)), true},
		"not a number":  {"key: k, min_value: 1", with("k", math.NaN()), false},
		"beyond 53 bit": {"key: k, min_value: 9007199254740993", with("k", 9007199254740992), false},
		"inverted":      {server + ", invert_match: true", with("k", 200), true},
	}.run(t, "numeric_attribute")
}

func TestBooleanAttribute(t *testing.T) {
	cases{
		"true":     {"key: k, value: true", with("k", true), true},
		"false":    {"key: k, value: false", with("k", false), true},
		"differs":  {"key: k, value: true", with("k", false), false},
		"absent":   {"key: k, value: false", with(), false},
		"text":     {"key: k, value: false", with("k", "true"), false},
		"inverted": {"key: k, value: true, invert_match: true", with("k", true), false},
	}.run(t, "boolean_attribute")
}

func TestTraceState(t *testing.T) {
	const settings = "key: tier, values: [gold]"
	cases{
		"a member":     {settings, []span{{}, {state: "a=b, tier=gold"}}, true},
		"a longer key": {settings, []span{{state: "frontier=gold"}}, false},
		"a prefix":     {settings, []span{{state: "tier=golden"}}, false},
		"invalid":      {settings, []span{{state: "tier=gold,tier=gold"}}, false},
	}.run(t, "trace_state")
}

func TestTraceFlags(t *testing.T) {
	cases{
		"sampled":    {"", []span{{}, {edit: func(s *tracepb.Span) { s.Flags = 0x101 }}}, true},
		"other bits": {"", []span{{edit: func(s *tracepb.Span) { s.Flags = 0x302 }}}, false},
	}.run(t, "trace_flags")
}

func TestOTTLCondition(t *testing.T) {
	rich := []span{{
		name: "GET /", end: 2 * time.Second, status: failed, state: "tier=gold", resource: []any{"service.name", "shop"},
		attrs: []any{"n", 503, "f", 1.5, "b", true, "list", []string{"x", "y"}, "map", []any{"inner", "deep"}, "pointer", "n"},
		edit: func(s *tracepb.Span) {
			s.Kind, s.Status.Message = tracepb.Span_SPAN_KIND_SERVER, "boom"
			s.Events = []*tracepb.Span_Event{{Name: "log"}, {Name: "exception", TimeUnixNano: epoch, Attributes: attributes("type", "Timeout")}}
			s.Links = []*tracepb.Span_Link{{}}
		},
	}}
	holds := map[string][]string{
		"span": {
			`name == "GET /" and span.name == name`,
			`kind == SPAN_KIND_SERVER and kind.string == "Server" and kind.deprecated_string == "SPAN_KIND_SERVER"`,
			`status.code == STATUS_CODE_ERROR and status.message == "boom"`,
			`end_time - start_time > Duration("1s") and end_time_unix_nano - start_time_unix_nano == 2000000000`,
			`attributes["n"] == 503 and attributes["f"] > 1 and attributes["b"] == true and attributes["none"] == nil`,
			`attributes["list"][1] == "y" and attributes["map"]["inner"] == "deep" and attributes[attributes["pointer"]] == 503`,
			`Len(attributes) == 6 and ContainsValue(attributes["list"], "x") and IsMap(attributes["map"])`,
			`resource.attributes["service.name"] == "shop" and scope.name == "library" and instrumentation_scope.name == scope.name`,
			`IsRootSpan() and parent_span_id.string == "0000000000000000" and span_id == SpanID(0x0000000000000001)`,
			`trace_id.string == "` + someID.String() + `" and trace_state["tier"] == "gold"`,
			`Len(events) == 2 and Len(links) == 1 and IsMatch(attributes["n"], "^5")`,
		},
		"spanevent": {`name == "exception" and attributes["type"] == "Timeout" and span.name == "GET /" and time == span.start_time`},
	}
	for context, conditions := range holds {
		for _, condition := range conditions {
			settings := "error_mode: propagate, " + context + ": ['" + condition + "']"
			cases{condition: {settings, rich, true}, "on a plain span: " + condition: {settings, []span{{child: true}}, false}}.run(t, "ottl_condition")
		}
	}

	const failsThenHolds = `span: ['attributes["n"][0] == 1', 'name == "GET /"']`
	cases{
		"an error is false":   {failsThenHolds, rich, true},
		"an error propagates": {failsThenHolds + ", error_mode: propagate", rich, false},
	}.run(t, "ottl_condition")
	broken := of("ottl_condition", failsThenHolds+", error_mode: propagate")
	if decide(t, only(not(broken)), rich...).Sends() {
		t.Error("not turned an error into a vote")
	}
	if !decide(t, only(combine("drop", not(broken)), everything), rich...).Sends() {
		t.Error("a drop policy with an error dropped the trace")
	}
}

func TestProbabilistic(t *testing.T) {
	const traces = 20_000
	for _, percentage := range []float64{0, 0.5, 10, 100} {
		rules := load(t, only(percent(percentage)))
		judge, s, random := rules.NewJudge(1, nil), summarize(t, rules, span{}), rand.New(rand.NewPCG(1, 1))
		var kept float64
		for range traces {
			if judge.Decide(randomID(random), s, 0).Sends() {
				kept++
			}
		}
		p := percentage / 100
		if math.Abs(kept-traces*p) > 4*math.Sqrt(traces*p*(1-p)) {
			t.Errorf("%g%% kept %g of %d", percentage, kept, traces)
		}
	}
}

func kept(credited string, others ...string) policy.Verdict {
	v := policy.Verdict{Outcome: policy.Kept, Policy: credited}
	for _, name := range others {
		v.Others += name + "\n"
	}
	return v
}

func TestOthersAllocateNothing(t *testing.T) {
	rules := load(t, only(everything, errorsPolicy, slowPolicy))
	judge, s := rules.NewJudge(1, nil), summarize(t, rules, span{status: failed, end: time.Second})
	var v policy.Verdict
	if n := testing.AllocsPerRun(100, func() { v = judge.Decide(someID, s, 0) }); n > 0 {
		t.Errorf("%g allocations for each verdict", n)
	}
	if !v.KeptBy("always_sample") || !v.KeptBy("status_code") || !v.KeptBy("latency") || v.KeptBy("") || v.KeptBy("status") {
		t.Errorf("wrong keepers in %+v", v)
	}
}

func TestOthersSpendNothingAfterTheFirstMatch(t *testing.T) {
	rules := load(t, only(errorsPolicy, of("rate_limiting", "spans_per_second: 1, burst_capacity: 1"))+"sample_on_first_match: true")
	judge := rules.NewJudge(1, nil)
	first, second := judge.Decide(someID, summarize(t, rules, span{status: failed}), 0), judge.Decide(someID, summarize(t, rules, span{}), 0)
	if first != kept("status_code") || second != kept("rate_limiting") {
		t.Errorf("got %+v, then %+v", first, second)
	}
}

func TestATraceTooLargeForABudgetStillMatches(t *testing.T) {
	rules := load(t, only(of("rate_limiting", "spans_per_second: 1, burst_capacity: 1")))
	large := summarize(t, rules, span{}, span{})
	if matches := new(policy.Learning).NewMatcher(rules, 1).Matches(nil, someID, large, 0, false); !matches[0] || rules.NewJudge(1, nil).Decide(someID, large, 0).Sends() {
		t.Errorf("it must match, and not be sent; the matches are %v", matches)
	}
}

func TestVerdict(t *testing.T) {
	slowError := []span{{status: failed}, {end: time.Second}}
	for name, c := range map[string]struct {
		document string
		spans    []span
		want     policy.Verdict
	}{
		"the first listed":        {only(slowPolicy, errorsPolicy), slowError, kept("latency", "status_code")},
		"certainty over chance":   {only(percent(99.99), errorsPolicy), slowError, kept("status_code", "probabilistic")},
		"and, by different spans": {only(combine("and", slowPolicy, errorsPolicy)), slowError, kept("and")},
		"and, one short":          {only(combine("and", slowPolicy, errorsPolicy)), slowError[:1], policy.Verdict{}},
		"or":                      {only(combine("or", slowPolicy, errorsPolicy)), slowError[:1], kept("or")},
		"or, neither":             {only(combine("or", slowPolicy, errorsPolicy)), with(), policy.Verdict{}},
		"nested":                  {only(not(combine("or", not(errorsPolicy), combine("and", slowPolicy)))), slowError[:1], kept("not")},
		"a drop listed last":      {only(errorsPolicy, combine("drop", slowPolicy)), slowError, policy.Verdict{Outcome: policy.Vetoed, Policy: "drop"}},
		"too large": {
			only(errorsPolicy) + "maximum_trace_size_bytes: 100", slowError,
			policy.Verdict{Outcome: policy.Vetoed, Policy: "maximum_trace_size_bytes"},
		},
		"the first match": {
			only(percent(50), errorsPolicy) + "sample_on_first_match: true\nuse_tracestate: true",
			[]span{{status: failed, state: "ot=rv:80000000000000"}},
			policy.Verdict{Outcome: policy.Kept, Policy: "probabilistic", Others: "status_code\n", Threshold: 1 << 55},
		},
		"a composite's child": {
			only(of("composite", "max_total_spans_per_second: 100, composite_sub_policy: "+list(slowPolicy, errorsPolicy))), slowError[:1],
			policy.Verdict{Outcome: policy.Kept, Policy: "composite", Child: "status_code"},
		},
		"a dry run": {only(errorsPolicy) + "enforce_percentage: 0", with(), policy.Verdict{Unenforced: true}},
	} {
		if got := decide(t, c.document, c.spans...); got != c.want {
			t.Errorf("%s: got %+v, want %+v", name, got, c.want)
		}
	}
}

func TestSameSummary(t *testing.T) {
	attribute := func(value string) string { return of("string_attribute", "key: k, values: ["+value+"]") }
	old := load(t, only(errorsPolicy, slowPolicy, attribute("a"), percent(1)))
	if old.Width() != 4 {
		t.Errorf("classic rules take %d words, want 4", old.Width())
	}
	for document, want := range map[string]bool{
		only(errorsPolicy, of("latency", "threshold_ms: 5"), not(attribute("a")), percent(2)): true,
		only(errorsPolicy, attribute("b")):                                     false,
		only(attribute("a"), errorsPolicy):                                     false,
		only(errorsPolicy, attribute("a")) + "maximum_trace_size_bytes: 10000": false,
	} {
		if got := load(t, document).SameSummary(old); got != want {
			t.Errorf("got %t for %s", got, document)
		}
	}
}

func TestAResourceCountsEachTimeItIsSeen(t *testing.T) {
	rules := load(t, only(of("string_attribute", "key: pod, values: ['7']")))
	judge := rules.NewJudge(1, nil)
	for i := range 2000 { // more pods than a judge remembers
		pod := i % 500
		pieces, _ := new(otlp.Scanner).Scan(request(t, span{resource: []any{"pod", strconv.Itoa(pod)}}))
		for range 2 {
			s := make(policy.Summary, rules.Width())
			judge.Fold(s, &pieces[0], nil)
			if kept := judge.Decide(someID, s, 0).Sends(); kept != (pod == 7) {
				t.Fatalf("pod %d: kept = %t", pod, kept)
			}
		}
	}
}

func TestMoreTestsThanFitInAWord(t *testing.T) {
	policies := []string{of("rare", "traces: 1, keys: [k]")}
	for i := range 150 {
		policies = append(policies, fmt.Sprintf("{name: p%d, type: numeric_attribute, numeric_attribute: {key: n, min_value: %[1]d, max_value: %[1]d}}", i))
	}
	rules := load(t, only(append(policies, of("bytes_limiting", "bytes_per_second: 0"))...))
	judge := rules.NewJudge(1, nil)
	judge.Decide(someID, summarize(t, rules, span{}), 0) // rare has had its trace
	for i := range 150 {
		for _, s := range []span{{attrs: []any{"n", i}}, {resource: []any{"n", i}}} {
			if got := judge.Decide(someID, summarize(t, rules, s), 0).Policy; got != fmt.Sprint("p", i) {
				t.Errorf("n = %d was kept by %q", i, got)
			}
		}
	}
}
