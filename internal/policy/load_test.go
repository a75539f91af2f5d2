package policy_test

import (
	"fmt"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/tailrace/tailrace/internal/policy"
)

func TestLoadTakesWhatPeopleWrite(t *testing.T) {
	const block = "decision_wait: 5s\npolicies:\n  - name: p\n    type: always_sample\n"
	under := func(key, text string) string {
		return key + ":\n  " + strings.ReplaceAll(strings.TrimSpace(text), "\n", "\n  ") + "\n"
	}
	collector := "receivers: {otlp: {}}\nextensions:\nconnectors:\nexporters:\nservice:\n" + under("processors", "batch:\nmemory_limiter:\nprobabilistic_sampler:\n"+under("tail_sampling/main", block))
	for name, document := range map[string]string{
		"bare":              block,
		"under its key":     under("tail_sampling", block),
		"a whole collector": collector,
		"an operator's":     "kind: OpenTelemetryCollector\n" + under("spec", under("config", collector)),
		"from Windows":      "\ufeff" + strings.ReplaceAll(block, "\n", "\r\n"),
		"JSON":              `{"decision_wait": "5s", "policies": [{"name": "p", "type": "always_sample"}]}`,
		"anchors and flow": "x-limit: &limit {type: rate_limiting, rate_limiting: {spans_per_second: 100_000,},}\n" +
			"decision_wait: 5s\npolicies: [{name: p, type: and, and: {and_sub_policy: [*limit, {<<: *limit, name: again},]}},]",
	} {
		rules := load(t, document)
		if rules.DecisionWait != 5*time.Second || rules.RememberFor != 50*time.Second || !slices.Equal(rules.Names(), []string{"p"}) || len(rules.Notes) > 0 {
			t.Errorf("%s: waits %s, remembers %s, policies %q, notes %v", name, rules.DecisionWait, rules.RememberFor, rules.Names(), rules.Notes)
		}
	}
}

// second puts a policy on line 3, after a sound one.
func second(policy string) string { return "policies:\n- " + errorsPolicy + "\n- " + policy }

func TestLoadRefuses(t *testing.T) {
	deep := everything
	for range 16 {
		deep = not(deep)
	}
	pattern := func(p string) string {
		return of("string_attribute", "key: k, enabled_regex_matching: true, values: ["+p+"]")
	}
	ottl := func(condition string) string { return of("ottl_condition", "span: ['"+condition+"']") }
	for _, c := range [][2]string{
		{"", `no policies`},
		{"policies: []", `^line 1: .*no policies`},
		{"decision_wait: 0s\n" + only(everything), `^line 1: decision_wait: must be more`},
		{"enforce_percentage: 101\n" + only(everything), `^line 1: .*0 to 100`},
		{"tail_sampling:\n  " + only(everything) + "decison_wait: 1s", `^line 3: decison_wait stands beside tail_sampling`}, //nolint:misspell // that is the mistake
		{"processors:\n  tail_sampling/a: {}\n  tail_sampling/b: {decision_wait: 1s}", `^line 3: .*second sampler`},
		{"spec:\n  config: |\n    processors: {tail_sampling: {decision_wait: 1}}", `^line 3: decision_wait`},
		{"processors: {batch: {}}", `no tail_sampling processor`},
		{second("{name: p, type: latancy}"), `^line 3: .*did you mean "latency"`},
		{second("{name: p, type: latency, latncy: {threshold_ms: 1}}"), `^line 3: .*did you mean "latency"`},
		{second("{name: p, type: latency, span_count: {min_spans: 1}}"), `^line 3: .*does not belong to type latency`},
		{second("{name: p, type: latency}"), `^line 3: .*needs a block "latency".*threshold_ms`},
		{second("{name: p, latency: {threshold_ms: 1}}"), `^line 3: .*add "type: latency"`},
		{second("{type: always_sample}"), `^line 3: .*needs a name`},
		{second(errorsPolicy), `^line 3: .*already names the policy on line 2`},
		{second(of("latency", "")), `^line 3: .*needs threshold_ms`},
		{second(of("probabilistic", "")), `^line 3: .*sampling_percentage: needs`},
		{second(of("numeric_attribute", "key: k, min_value: 5, max_value: 0")), `^line 3: .*less than min_value`},
		{second(combine("and", of("status_code", "status_codes: [EROR]"))), `^line 3: .*did you mean "ERROR"`},
		{second(combine("drop")), `^line 3: .*at least one policy`},
		{second(combine("and", combine("drop", everything))), `^line 3: .*only at the top level`},
		{second(deep), `^line 3: .*limit of 16`},
		{second(combine("or", slices.Repeat([]string{everything}, 2000)...)), `^line 3: .*limit of 2000`},
		{second(pattern("ok,\n  '*.png'")), `^line 4: .*RE2`},
		{second(pattern(strings.Repeat("'.{1000}', ", 300))), `^line 3: .*limit of 200000`},
		{second(ottl(`nme == "x"`)), `^line 3: .*did you mean span.name`},
		{second(ottl(`name = "x"`)), `^line 3: .*span\[0\]`},
		{second(ottl(`spanevent.name == "x"`)), `^line 3: .*belongs under spanevent`},
		{second(ottl(strings.Repeat("(", 9) + "true" + strings.Repeat(")", 9))), `^line 3: .*limit of 8`},
	} {
		if _, err := policy.Load([]byte(c[0])); err == nil || !regexp.MustCompile(c[1]).MatchString(err.Error()) {
			t.Errorf("got %v, want %s, for:\n%.300s", err, c[1], c[0])
		}
	}
}

func TestLoadNotesLikelyMistakes(t *testing.T) {
	composite := func(settings string) string {
		return second(of("composite", "max_total_spans_per_second: 10, composite_sub_policy: "+list(errorsPolicy, slowPolicy)+", "+settings))
	}
	for _, c := range [][2]string{
		{second(of("string_attribute", "key: k, values: ['/api/{id}', 'a.example.com', '/users/[id]']")), `^$`},
		{second(of("string_attribute", "key: k, values: ['/health.*']")), `^line 3: .*enabled_regex_matching`},
		{second(of("string_attribute", "key: k, values: [/health], invert_match: true")), `^line 3: .*inside a drop policy`},
		{second(combine("and", of("string_attribute", "key: k, values: [/health], invert_match: true"))), `^$`},
		{second(of("rate_limiting", "spans_per_second: 1")), `^line 3: .*caps nothing.*max_spans_per_second`},
		{second(everything), `^line 2: .*"status_code" changes nothing.*line 3`},
		{second("{name: p, type: trace_flags, latency: {threshold_ms: 1}}"), `^line 3: .*block is ignored`},
		{only(combine("drop", errorsPolicy)), `^line 1: .*nothing is kept`},
		{composite("rate_allocation: [{policy: latency, percent: 60}, {policy: status_code, percent: 50}]"), `^line 3: .*110%`},
		{composite("rate_allocation: [{policy: latncy, percent: 60}]"), `^line 3: .*did you mean "latency"`},
		{composite("policy_order: [latency, status_code]"), `^line 3: .*whose order decides`},
		{"num_traces: 100\ndecision_cache: {sampled_cache_size: 1}\n" + only(everything), `^line 1: num_traces, decision_cache: not needed`},
	} {
		notes := load(t, c[0]).Notes
		if text := strings.Trim(fmt.Sprint(notes), "[]"); len(notes) > 1 || !regexp.MustCompile(c[1]).MatchString(text) {
			t.Errorf("got %v, want %s, for:\n%s", notes, c[1], c[0])
		}
	}
}

func TestTheManualsExamplesLoadWithoutNotes(t *testing.T) {
	page, err := os.ReadFile("../../docs/policies.md")
	if err != nil {
		t.Fatal(err)
	}
	examples := regexp.MustCompile("(?s)```yaml\n(.*?)```").FindAllSubmatch(page, -1)
	if len(examples) == 0 {
		t.Fatal("found no examples")
	}
	for _, example := range examples {
		if notes := load(t, string(example[1])).Notes; len(notes) > 0 {
			t.Errorf("%v in:\n%s", notes, example[1])
		}
	}
}
