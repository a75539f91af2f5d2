package simulate

import (
	"bytes"
	"encoding/binary"
	"io"
	"math"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	tracepb "go.opentelemetry.io/proto/otlp/trace/v1"

	"github.com/tailrace/tailrace/api"
	"github.com/tailrace/tailrace/internal/demo/shop"
	"github.com/tailrace/tailrace/internal/policy"
	"github.com/tailrace/tailrace/internal/tenant"
	"github.com/tailrace/tailrace/internal/testbed"
	"github.com/tailrace/tailrace/internal/tools/console"
	"github.com/tailrace/tailrace/internal/tools/replay"
)

const errorsPolicy = "{name: errors, type: status_code, status_code: {status_codes: [ERROR]}}"

// replayShop replays 1,000 traces, ten to a second, with a request for each fragment.
func replayShop(t *testing.T, policies string, by ...string) (*Report, []shop.Trace) {
	rules, err := policy.Load([]byte("policies: [" + policies + "]"))
	testbed.Check(t, err)
	return replayShopUnder(t, &replay.Candidate{Name: "new.yaml", Rules: rules}, by...)
}

// byService makes each of the shop's services a tenant.
var byService = tenant.Resolver{Attribute: "service.name"}

func replayShopUnder(t *testing.T, tried *replay.Candidate, by ...string) (*Report, []shop.Trace) {
	var traces []shop.Trace
	var recording []byte
	generator := shop.New(shop.Options{Seed: 1, ErrorShare: 0.2, HealthShare: 0.1})
	for i := range 1000 {
		traces = append(traces, generator.Next(time.Unix(1e9, 0).Add(time.Duration(i)*time.Second/10)))
		for _, f := range traces[i].Fragments {
			recording = append(binary.BigEndian.AppendUint32(recording, uint32(len(f.Bytes()))), f.Bytes()...)
		}
	}
	simulation := Simulation{Tried: tried, Memory: 64 << 20, By: by, Tenants: byService}
	report, err := simulation.Files(t.Context(), []string{"-"}, bytes.NewReader(recording), console.NewProgress(io.Discard))
	testbed.Check(t, err)
	var text strings.Builder
	testbed.Check(t, report.WriteText(&text))
	t.Log(text.String())
	return report, traces
}

func TestAnOverrideIsOneLineAndWarningsAreOfTheRulesTried(t *testing.T) {
	const document = "policies: [{name: never, type: numeric_attribute, numeric_attribute: {key: service.name, min_value: 1, max_value: 2}}]"
	main, err := policy.Load([]byte(document))
	testbed.Check(t, err)
	more := policy.Additions{Tenancy: api.Tenant(byService)}
	more.Overrides, err = policy.CompileOverrides([]api.Override{{ID: "a", Where: []string{"user=7"}, MaxSpansPerSecond: 1, Expires: time.Time{}.Add(time.Hour)}}, main)
	testbed.Check(t, err)
	for _, tenant := range []string{"frontend", "silent"} {
		parsed, err := policy.TenantLimits.Parse(document)
		testbed.Check(t, err)
		rules, err := policy.CompileTenant(tenant, parsed, main)
		testbed.Check(t, err)
		more.Tenants = append(more.Tenants, rules)
	}
	mistyped := map[string]int{}
	for tenant, want := range map[string]string{"": "never", "frontend": "frontend/never", "silent": "silent/never"} {
		r, _ := replayShopUnder(t, &replay.Candidate{Rules: main.With(more), Tenant: tenant})
		if diff := cmp.Diff([]string{want}, r.NeverMatched); diff != "" {
			t.Errorf("tenant %q: %s", tenant, diff)
		}
		for _, m := range r.Mismatches {
			mistyped[m.Policy] += m.Values
		}
		if diff := cmp.Diff(Policy{Name: "keep:a"}, r.Policies[1]); diff != "" {
			t.Errorf("tenant %q: %s", tenant, diff)
		}
	}
	if own := mistyped["frontend/never"]; len(mistyped) != 2 || own == 0 || own >= mistyped["never"] {
		t.Errorf("a tenant must be warned of its own spans only, and the warnings count %v", mistyped)
	}
}

func TestRatesAndTheirProjection(t *testing.T) {
	r, _ := replayShop(t, errorsPolicy)
	near := func(got, want float64) bool { return math.Abs(got/want-1) < 0.01 }
	if !near(r.InputRate.TracesPerSecond, 10) || !near(float64(r.KeptRate.In30Days.Bytes), float64(r.Kept.Bytes)/100*30*86400) {
		t.Errorf("100 seconds with %+v kept gave %+v and %+v", r.Kept, r.InputRate, r.KeptRate)
	}
}

func TestSpansWithoutTheKeyGoWithTheirTrace(t *testing.T) {
	r, traces := replayShop(t, errorsPolicy, "http.route", "service.name", "no.such.key")
	want := map[string]Group{}
	for _, trace := range traces {
		var route string
		for _, f := range trace.Fragments {
			for _, span := range f.Spans() {
				for _, a := range span.GetAttributes() {
					if a.GetKey() == "http.route" && len(span.GetParentSpanId()) == 0 {
						route = a.GetValue().GetStringValue()
					}
				}
			}
		}
		g, all := want[route], Amount{1, len(trace.SpanIDs), int64(len(shop.Encode(trace.Fragments...)))}
		g.Name, g.Spans, g.Bytes = route, g.Spans+all.Spans, g.Bytes+all.Bytes
		if trace.Failed {
			g.Kept.add(all)
		}
		want[route] = g
	}
	got := map[string]Group{}
	for _, g := range r.By[0].Groups {
		got[g.Name] = g
	}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("by route (-want +got):\n%s", diff)
	}
	if diff := cmp.Diff(r.Services, r.By[1].Groups); diff != "" {
		t.Errorf("by service.name (-services +groups):\n%s", diff)
	}
	if diff := cmp.Diff([]Group{{Name: noValue, Spans: r.Input.Spans, Bytes: r.Input.Bytes, Kept: r.Kept}}, r.By[2].Groups); diff != "" {
		t.Errorf("by a key that no span has (-want +got):\n%s", diff)
	}
}

func TestATraceWithLateSpansCountsOnce(t *testing.T) {
	const traces = 200
	rules, err := policy.Load([]byte(`{decision_wait: 1s, policies: [
		{name: few, type: and, and: {and_sub_policy: [` + keepAll + `, {name: cap, type: rate_limiting, rate_limiting: {spans_per_second: 1}}]}}, ` + errorsPolicy + `]}`))
	testbed.Check(t, err)
	// A trace begins every second. Its root ends five seconds later, and in every other trace has failed.
	var recording []byte
	generator, roots := shop.New(shop.Options{Seed: 1}), map[int]shop.Fragment{}
	for i := range traces + 5 {
		var fragments []shop.Fragment
		if i < traces {
			trace := generator.Next(time.Unix(1e9+int64(i), 0))
			fragments, roots[i+5] = trace.Fragments[1:], trace.Fragments[0]
			root := trace.Fragments[0].Spans()[0]
			root.EndTimeUnixNano += 5e9
			root.Status = &tracepb.Status{Code: tracepb.Status_StatusCode(1 + i%2)}
		}
		if root, ok := roots[i]; ok {
			fragments = append(fragments, root)
		}
		for _, f := range fragments {
			recording = append(binary.BigEndian.AppendUint32(recording, uint32(len(f.Bytes()))), f.Bytes()...)
		}
	}
	simulation := Simulation{Tried: &replay.Candidate{Rules: rules}, Memory: 64 << 20, By: []string{"http.route"}}
	r, err := simulation.Files(t.Context(), []string{"-"}, bytes.NewReader(recording), console.NewProgress(io.Discard))
	testbed.Check(t, err)

	if few := r.Policies[0]; r.RescuedTraces == 0 || few.Matched != traces || few.SubPolicies[0].Matched != traces || few.Refused != traces-r.Kept.Traces {
		t.Errorf("%d traces were kept and %d rescued, of %d: %+v", r.Kept.Traces, r.RescuedTraces, traces, few)
	}
	for _, g := range r.By[0].Groups {
		if g.Kept.Spans > g.Spans {
			t.Errorf("%s kept %d spans of %d", g.Name, g.Kept.Spans, g.Spans)
		}
	}
}

func TestSubPoliciesShowWhatTheyMatchKeepAndRefuse(t *testing.T) {
	r, traces := replayShop(t, "{name: shared, type: composite, composite: {max_total_spans_per_second: 40, composite_sub_policy: ["+errorsPolicy+", "+keepAll+"]}}")
	failed, p := len(shop.Failed(traces)), r.Policies[0]
	errors, all := p.SubPolicies[0], p.SubPolicies[1]
	if errors.Matched != failed || errors.Kept.Traces+errors.Refused != failed {
		t.Errorf("of %d failed traces: %+v, which kept %+v", failed, errors, errors.Kept)
	}
	if all.Matched != len(traces) || all.Refused == 0 || all.Kept.Traces+all.Refused != len(traces)-failed {
		t.Errorf("of %d other traces: %+v, which kept %+v", len(traces)-failed, all, all.Kept)
	}
	if p.Refused != errors.Refused+all.Refused || p.Kept.Bytes != errors.Kept.Bytes+all.Kept.Bytes {
		t.Errorf("the composite is not the sum of its sub-policies: %+v", p)
	}
}

func TestGroupsAddUpPastTheLimitOnNames(t *testing.T) {
	input, kept := tally{}, tally{}
	for i := range 2 * maxNames {
		name := binary.AppendUvarint(nil, uint64(i))
		input.named(name).addSpans(Amount{Spans: 1}, 0)
		if i%10 == 0 {
			kept.named(name).addSpans(Amount{Spans: 1}, 0)
		}
	}
	kept.within(input)
	groups, spans := groupsOf(input, kept, kept), 0
	for _, g := range groups {
		spans += g.Kept.Spans
	}
	if len(groups) != maxNames+1 || spans != 2*maxNames/10 {
		t.Errorf("%d groups with %d kept spans", len(groups), spans)
	}
}
