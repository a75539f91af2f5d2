package lookup

import (
	"fmt"
	"strings"
	"testing"
	"time"

	tracepb "go.opentelemetry.io/proto/otlp/trace/v1"

	"github.com/tailrace/tailrace/api"
	"github.com/tailrace/tailrace/internal/otlp"
	"github.com/tailrace/tailrace/internal/policy"
	"github.com/tailrace/tailrace/internal/testbed"
	"github.com/tailrace/tailrace/internal/tools/explain"
	"github.com/tailrace/tailrace/internal/tools/replay"
	"github.com/tailrace/tailrace/internal/tools/topicscan"
	"github.com/tailrace/tailrace/internal/yamldoc"
)

func TestACallerIsShownOnlyTheRulesOfItsTenants(t *testing.T) {
	const document = "policies: [{name: all, type: always_sample}]"
	id, s := otlp.TraceID{1}, &Server{cfg: api.DefaultConfig()}
	main, err := policy.Load([]byte(document))
	testbed.Check(t, err)
	more := policy.Additions{Tenancy: s.cfg.Tenant}
	more.Overrides, err = policy.CompileOverrides([]api.Override{
		{ID: "a", Where: []string{"user.email=alice@example.com"}, MaxSpansPerSecond: 1, Expires: time.Time{}.Add(time.Hour)},
	}, main)
	testbed.Check(t, err)
	request := testbed.Fragment("service.name=web", &tracepb.Span{TraceId: id[:], SpanId: id[:8]}).Bytes()
	whole := &topicscan.Trace{Verdict: &policy.Verdict{Outcome: policy.Kept, Policy: "payments/all", Child: "fraud"}}
	for _, tenant := range []string{"shop", "payments"} {
		root, err := yamldoc.Parse(document)
		testbed.Check(t, err)
		rules, err := policy.CompileTenant(tenant, root, main)
		testbed.Check(t, err)
		more.Tenants = append(more.Tenants, rules)
		whole.Parts = append(whole.Parts, topicscan.Part{Tenant: tenant, Request: request, Spans: 1})
	}
	seeing := func(tenants ...string) *caller { return &caller{grants: []api.Caller{{Tenants: tenants}}} }
	for name, c := range map[string]struct {
		who             *caller
		voters, verdict string
	}{
		"all tenants":          {seeing(api.AllTenants), "all keep:a payments/all shop/all", "kept by payments/all, through fraud"},
		"the one that kept it": {seeing("payments"), "all payments/all", "kept by payments/all, through fraud"},
		"the other":            {seeing("shop"), "all shop/all", "kept by another tenant's rules"},
		"all, narrowed to one": {seeing(api.AllTenants).narrowedTo("shop"), "all shop/all", "kept by another tenant's rules"},
	} {
		v, err := s.viewOf(c.who, id, whole)
		testbed.Check(t, err)
		v.hideOthersPolicy(c.who, &replay.Candidate{Rules: main.With(more)})
		var voters []string
		for _, vote := range s.votes(c.who, v, main.With(more)) {
			voters = append(voters, vote.Policy)
		}
		got := fmt.Sprint(strings.Join(voters, " "), "; ", explain.Describe(id, &v.shown, nil).Verdict.Summary)
		if want := c.voters + "; " + c.verdict; got != want {
			t.Errorf("%s: got %q, want %q", name, got, want)
		}
	}
}
