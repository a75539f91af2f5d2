package policy_test

import (
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/tailrace/tailrace/api"
	"github.com/tailrace/tailrace/internal/demo/shop"
	"github.com/tailrace/tailrace/internal/otlp"
	"github.com/tailrace/tailrace/internal/policy"
	"github.com/tailrace/tailrace/internal/yamldoc"
)

// teams are tenants' documents, by tenant.
type teams map[string]string

var (
	byTeam  = api.Tenant{Attribute: "team", Default: "shared"}
	nothing = only(percent(0))
)

func compileTenant(tenant, document string, main *policy.Rules) (*policy.Rules, error) {
	root, err := policy.TenantLimits.Parse(document)
	if err != nil {
		return nil, err
	}
	return policy.CompileTenant(tenant, root, main)
}

func (ts teams) beside(t testing.TB, document string, overrides ...api.Override) *policy.Rules {
	t.Helper()
	main, more := load(t, document), policy.Additions{Tenancy: byTeam}
	for tenant, document := range ts {
		rules, err := compileTenant(tenant, document, main)
		if err != nil {
			t.Fatal(err)
		}
		more.Tenants = append(more.Tenants, rules)
	}
	var err error
	if more.Overrides, err = policy.CompileOverrides(overrides, main); err != nil {
		t.Fatal(err)
	}
	return main.With(more)
}

func team(name string, s span) span {
	s.resource = append(s.resource, "team", name)
	return s
}

func foldUnder(t testing.TB, rules *policy.Rules, header string, spans ...span) policy.Summary {
	t.Helper()
	fragments, err := new(otlp.Scanner).Scan(request(t, spans...))
	if err != nil {
		t.Fatal(err)
	}
	return rules.NewFolder().Fold(make(policy.Summary, rules.Width()), &fragments[0], []byte(header))
}

func TestATenantsRulesSeeOnlyItsSpans(t *testing.T) {
	noise := combine("drop", of("string_attribute", "key: path, values: [/health]"))
	ts := teams{
		"a": only(errorsPolicy, slowPolicy), "b": only(errorsPolicy, noise), "shared": only(errorsPolicy),
		"c": only(of("string_attribute", "key: zone, values: [x]")), "d": only(of("string_attribute", "key: zone, values: [y]")),
	}
	fails, fine, health := span{status: failed}, span{}, span{attrs: []any{"path", "/health"}}
	for name, c := range map[string]struct {
		main, header string
		spans        []span
		want         string // the outcome, the credit, and the other keepers
	}{
		"its own error":            {nothing, "", []span{team("a", fails), team("b", fine)}, "kept a/status_code"},
		"another's error":          {nothing, "", []span{team("a", fine), team("z", fails)}, "unmatched"},
		"another's slow span":      {nothing, "", []span{team("a", fine), team("b", span{end: time.Second})}, "unmatched"},
		"the header comes first":   {nothing, "b", []span{team("a", fails)}, "kept b/status_code"},
		"the default comes last":   {nothing, "", []span{fails}, "kept shared/status_code"},
		"two keep it":              {nothing, "", []span{team("b", fails), team("a", fails)}, "kept a/status_code b/status_code"},
		"the main rules first":     {only(errorsPolicy), "", []span{team("a", fails)}, "kept status_code a/status_code"},
		"its drop stops its own":   {nothing, "", []span{team("b", fails), team("b", health)}, "unmatched"},
		"but no other tenant's":    {nothing, "", []span{team("b", fails), team("b", health), team("a", fails)}, "kept a/status_code"},
		"nor the main rules'":      {only(errorsPolicy), "", []span{team("b", fails), team("b", health)}, "kept status_code"},
		"the main drop covers all": {only(noise), "", []span{team("a", fails), team("z", health)}, "vetoed drop"},
		"more tenants than room": {
			nothing, "", []span{team("a", fine), team("b", fine), team("c", fine), team("d", fine), fails, team("a", fails)}, "kept a/status_code shared/status_code",
		},
	} {
		rules := ts.beside(t, c.main)
		s, judge := foldUnder(t, rules, c.header, c.spans...), rules.NewJudge(1, nil)
		v := judge.Decide(someID, s, 0)
		if got := strings.Join(strings.Fields(fmt.Sprint(v.Outcome, " ", v.Policy, " ", v.Others)), " "); got != c.want {
			t.Errorf("%s: %s, want %s", name, got, c.want)
		}
		if judge.Leans(someID, s) != v.Sends() {
			t.Errorf("%s: Leans disagrees", name)
		}
		votes := rules.ExplainRecords(someID, []policy.Recorded{{Header: c.header, Request: request(t, c.spans...)}})
		matches := new(policy.Learning).NewMatcher(rules, 1).Matches(nil, someID, s, 0, false)
		for i, policyName := range rules.Names() {
			voted := slices.ContainsFunc(votes, func(v policy.Vote) bool { return v.Policy == policyName && v.Stance != policy.NoMatch })
			if voted != matches[i] || v.KeptBy(policyName) && !voted {
				t.Errorf("%s: %s voted %t and matched %t", name, policyName, voted, matches[i])
			}
		}
	}

	// One resource under two headers meets two documents, which share a cache of resources.
	rules := ts.beside(t, nothing)
	fragments, _ := new(otlp.Scanner).Scan(request(t, span{resource: []any{"zone", "x"}}))
	judge := rules.NewJudge(1, nil)
	for _, header := range []string{"c", "d", "c"} {
		s := judge.Fold(make(policy.Summary, rules.Width()), &fragments[0], []byte(header))
		if got := judge.Decide(someID, s, 0).Sends(); got != (header == "c") {
			t.Errorf("under %s: kept = %t", header, got)
		}
	}
}

func budgeted(rate int) string {
	return only(combine("and", errorsPolicy, of("rate_limiting", fmt.Sprint("spans_per_second: ", rate))))
}

// Each trace crosses two tenants, with five spans in each. Team 0 fails 200 times a second, beside each of the
// others in turn, and team 1 fails 50 times. Each of the others fails once in two seconds, in a trace with a failure of team 0.
func TestAnErrorStormCostsNoOtherTenantATrace(t *testing.T) {
	const tenants, partitions, seconds, rate = 50, 8, 120, 100
	ts := teams{}
	for i := range tenants {
		ts[fmt.Sprint("t", i)] = budgeted(rate)
	}
	rules := ts.beside(t, nothing)
	crossing := func(failing, other int, both bool) policy.Summary {
		spans := []span{team(fmt.Sprint("t", failing), span{status: failed}), team(fmt.Sprint("t", other), span{})}
		if both {
			spans[1].status = failed
		}
		return foldUnder(t, rules, "", slices.Repeat(spans, 5)...)
	}
	var storm, own [tenants]policy.Summary
	for i := 1; i < tenants; i++ {
		storm[i], own[i] = crossing(0, i, false), crossing(i, 0, i > 1)
	}
	for _, replicas := range []int{1, 4} {
		random, judges := rand.New(rand.NewPCG(1, uint64(replicas))), make([]*policy.Judge, partitions)
		for i := range judges {
			judges[i] = rules.NewJudge(partitions, nil)
		}
		var spent [2]float64
		for tick := range 200 * seconds {
			at := time.Duration(tick) * 5 * time.Millisecond
			// Replicas share nothing but snapshots. Each of several hands its partitions over every few seconds.
			for p := 0; replicas > 1 && tick%200 == 0 && p < partitions; p++ {
				if p%replicas == tick/200%replicas {
					next := rules.NewJudge(partitions, nil)
					if err := next.Restore(judges[p].Snapshot()); err != nil {
						t.Fatal(err)
					}
					judges[p] = next
				}
			}
			judge := func(s policy.Summary) policy.Verdict {
				v := judges[random.IntN(partitions)].Decide(randomID(random), s, at)
				for i := range spent {
					if v.KeptBy(fmt.Sprintf("t%d/and", i)) {
						spent[i] += 5
					}
				}
				return v
			}
			judge(storm[1+tick%(tenants-1)])
			if tick%4 == 0 {
				judge(own[1])
			}
			if i := tick % 400; i > 1 && i < tenants && !judge(own[i]).KeptBy(fmt.Sprintf("t%d/and", i)) {
				t.Fatalf("%d replicas: team %d lost an error at %v", replicas, i, at)
			}
		}
		for i, spans := range spent {
			if got := spans / seconds; math.Abs(got-rate) > rate/10 {
				t.Errorf("%d replicas: team %d kept %.0f spans a second, want %d", replicas, i, got, rate)
			}
		}
	}
}

// keptPerSecond offers a trace 100 times a second for a minute.
func keptPerSecond(t *testing.T, rules *policy.Rules, spans ...span) (traces float64, last policy.Verdict) {
	t.Helper()
	random, judge, s := rand.New(rand.NewPCG(1, 2)), rules.NewJudge(1, nil), foldUnder(t, rules, "", spans...)
	for tick := range 6000 {
		if v := judge.Decide(randomID(random), s, time.Duration(tick)*10*time.Millisecond); v.Sends() {
			traces += 1.0 / 60
		} else {
			last = v
		}
	}
	return traces, last
}

func TestTheMainRulesCapEachTenantAndAll(t *testing.T) {
	ts := teams{"a": only(everything), "b": only(everything), "own": only(everything) + "max_spans_per_second: 5"}
	trace := func(tenant string) []span {
		return append(slices.Repeat([]span{team("z", span{})}, 9), team(tenant, span{}))
	}
	capped := nothing + "tenant_ceilings: [{tenant: b, max_spans_per_second: 300}, {max_spans_per_second: 100}]"
	inBytes := nothing + fmt.Sprintf("tenant_ceilings: [{max_bytes_per_second: %d}]", 20*len(request(t, trace("a")...)))
	for _, c := range []struct {
		main, tenant, shedBy string
		want                 float64
	}{
		{capped, "a", "a/tenant_ceilings.max_spans_per_second", 10},
		{capped, "b", "b/tenant_ceilings.max_spans_per_second", 30},
		{capped, "own", "own/max_spans_per_second", 5},
		{inBytes, "a", "a/tenant_ceilings.max_bytes_per_second", 20},
		{nothing + "max_spans_per_second: 200", "a", "max_spans_per_second", 20},
	} {
		rules := ts.beside(t, c.main)
		got, last := keptPerSecond(t, rules, trace(c.tenant)...)
		if math.Abs(got-c.want) > c.want/10 || last.Policy != c.shedBy || !slices.Contains(rules.Names(), c.shedBy) {
			t.Errorf("%s under %s: %.1f traces a second, shed by %s", c.tenant, c.main, got, last.Policy)
		}
	}
}

func TestATenantsCeilingIsNotSpentOnWhatTheMainRulesKeep(t *testing.T) {
	rules := teams{"a": only(everything)}.beside(t, only(of("probabilistic", "sampling_percentage: 50"))+"tenant_ceilings: [{max_spans_per_second: 20}]")
	if got, _ := keptPerSecond(t, rules, team("a", span{})); math.Abs(got-(50+20)) > 3 {
		t.Errorf("of 100 traces a second, half and 20 more should be kept, and %.1f are", got)
	}
}

func override(id string, rate int64, where ...string) api.Override {
	return api.Override{ID: id, Where: where, MaxSpansPerSecond: rate, Expires: time.Time{}.Add(time.Hour)}
}

func TestOverridesAddToTheRules(t *testing.T) {
	odd := `a"b\c=${env:X}: {y}=é`
	rules := teams{"a": only(slowPolicy)}.beside(t, only(errorsPolicy, combine("drop", of("boolean_attribute", "key: secret, value: true"))),
		override("1", 100, "customer.id=42"), override("2", 10, "debug=true", "team=z"), override("3", 10, odd), override("4", 10, "total=-19.99"))
	for _, c := range []struct {
		spans []span
		want  string
	}{
		{with("customer.id", 42), "keep:1"},
		{with("customer.id", "42"), "keep:1"},
		{with("customer.id", 420), ""},
		{with("total", -19.99), "keep:4"},
		{[]span{{resource: []any{"total", -19.99}}}, "keep:4"},
		{with("total", -19.9), ""},
		{with("debug", true), ""},
		{append(with("debug", true), team("z", span{})), "keep:2"},
		{with(`a"b\c`, "${env:X}: {y}=é"), "keep:3"},
		{with("customer.id", 42, "secret", true), "drop"},
		{[]span{{status: failed}}, "status_code"},
		{[]span{team("a", span{end: time.Second})}, "a/latency"},
	} {
		if got := rules.NewJudge(1, nil).Decide(someID, foldUnder(t, rules, "", c.spans...), 0); got.Policy != c.want {
			t.Errorf("%v: %+v, want %s", c.spans, got, c.want)
		}
	}
	if got, _ := keptPerSecond(t, rules, team("z", span{attrs: []any{"debug", true}})); math.Abs(got-10) > 1 {
		t.Errorf("an override with a cap of 10 kept %.1f", got)
	}
}

func TestOneTenantsChangeOutdatesOnlyItsTraces(t *testing.T) {
	ts := teams{"a": only(errorsPolicy), "b": budgeted(1)}
	before := ts.beside(t, nothing)
	ts["b"] = budgeted(2)
	if after := ts.beside(t, nothing); !after.SameSummary(before) || after.Outdated(before) != nil {
		t.Error("a new rate outdates summaries")
	}
	ts["b"], ts["new"] = only(of("boolean_attribute", "key: debug, value: true")), only(errorsPolicy)
	after := ts.beside(t, nothing)
	outdated := after.Outdated(before)
	if !after.SameSummary(before) || !outdated(foldUnder(t, before, "b", span{})) || !outdated(foldUnder(t, before, "new", span{})) {
		t.Error("the traces of the changed tenants are not the outdated ones")
	}
	needless := 0
	for i := range 100 {
		if outdated(foldUnder(t, before, fmt.Sprint("other", i), span{})) {
			needless++
		}
	}
	if needless > 20 {
		t.Errorf("%d of 100 other tenants' traces are outdated", needless)
	}
}

func TestLimitsOnATenantsRules(t *testing.T) {
	var budgets, groupings []string
	for i := range 65 {
		budgets = append(budgets, fmt.Sprintf("{name: p%d, type: rate_limiting, rate_limiting: {spans_per_second: 1}}", i))
		groupings = append(groupings, fmt.Sprintf("{name: p%d, type: rare, rare: {keys: [k%[1]d]}}", i))
	}
	for document, want := range map[string]string{
		only(budgets...): "at most 64 budgets",
		only(of("ottl_condition", "span: ["+strings.Repeat(`'name == "a"',`, 65)+"]")): "at most 64 OTTL conditions",
		only(groupings[:30]...):               "256 bytes",
		nothing + strings.Repeat("#", 64<<10): "for a tenant's rules",
	} {
		if _, err := compileTenant("a", document, nil); !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("got %v, want %s", err, want)
		}
	}
	root, _ := yamldoc.Parse(nothing)
	if _, err := policy.CompileTenant("a/b", root, nil); err == nil {
		t.Error("a slash in a tenant's name")
	}
	rules, err := compileTenant("a", only(errorsPolicy)+"enforce_percentage: 0", nil)
	if err != nil || len(rules.Notes) != 1 || !strings.Contains(rules.Notes[0].Text, "ignored") {
		t.Errorf("%v, %v", rules, err)
	}
}

// BenchmarkTenants scans, folds and decides.
func BenchmarkTenants(b *testing.B) {
	main, ts := only(errorsPolicy, slowPolicy, percent(5)), teams{}
	var headers [][]byte
	for i := range 50 {
		headers = append(headers, fmt.Append(nil, "t", i))
		ts[fmt.Sprint("t", i)] = only(errorsPolicy, slowPolicy, percent(1),
			of("string_attribute", "key: http.route, values: [/admin]"), of("numeric_attribute", "key: http.response.status_code, min_value: 599"))
	}
	ts["shared"] = ts["t0"]
	encoded := shop.Encode(shop.Fragments(shop.New(shop.Typical(1)).Take(200, time.Unix(1e9, 0))...)...)
	measure := func(name string, rules *policy.Rules, headers [][]byte) {
		b.Run(name, func(b *testing.B) {
			judge, s, scanner, spans := rules.NewJudge(1, nil), make(policy.Summary, rules.Width()), new(otlp.Scanner), 0
			b.ReportAllocs()
			for b.Loop() {
				fragments, _ := scanner.Scan(encoded)
				for i := range fragments {
					clear(s)
					spans += fragments[i].Len
					judge.Decide(fragments[i].ID, judge.Fold(s, &fragments[i], headers[i%len(headers)]), 0)
				}
			}
			b.ReportMetric(float64(b.Elapsed())/float64(spans), "ns/span")
			b.ReportMetric(float64(judge.Footprint()), "B/judge")
		})
	}
	measure("none", load(b, main), headers)
	measure("50_by_header", ts.beside(b, main), headers)
	measure("50_by_attribute", ts.beside(b, main), [][]byte{nil})
}
