package service

import (
	"testing"

	"github.com/tailrace/tailrace/internal/demo/fakes"
	"github.com/tailrace/tailrace/internal/demo/shop"
	"github.com/tailrace/tailrace/internal/testbed"
)

func TestCostIsCountedOnceAcrossHandoversAndCopying(t *testing.T) {
	for _, mode := range []string{"keyed", "copied"} {
		t.Run(mode, func(t *testing.T) {
			p := newPipeline(t, 4)
			p.cfg.Tenant.Default = "shared"
			p.setRules("{decision_wait: 1h, policies: [{name: all, type: always_sample}]}")
			traces := p.traces(300)
			want := map[string]float64{}
			for _, trace := range traces {
				for _, f := range trace.Fragments {
					if mode == "keyed" {
						p.write(fakes.Keyed(f)...)
					} else {
						p.write(fakes.Unkeyed(f))
					}
					for stage, counts := range map[string]bool{"read": true, "sent": trace.Failed} {
						if counts && f.Service == "frontend" {
							want[stage+"_spans"] += float64(len(f.Spans()))
							want[stage+"_bytes"] += float64(len(f.Bytes()))
						}
					}
				}
			}
			first := p.start()
			first.await(spansIn(traces), "spans_held")
			second := p.start()
			second.await(2, "partitions_owned")
			testbed.Eventually(t, "the second replica to read", func() bool { return second.metric("spans_held") > 0 })
			p.setRules(keepErrors)
			p.expectClean()

			for name, n := range want {
				metric, labels := "tailrace_cost_"+name+"_total", []string{"service_name=frontend", "tenant=shared"}
				if got := first.metrics().Sum(metric, labels...) + second.metrics().Sum(metric, labels...); got != n || n == 0 {
					t.Errorf("%s is %v, want %v", metric, got, n)
				}
			}
		})
	}
}

func TestASpentBudgetIsCountedApartFromUnmatchedTraces(t *testing.T) {
	p := newPipeline(t, 1)
	p.setRules(`{decision_wait: 1s, policies: [{name: errors, type: and, and: {and_sub_policy: [
		{type: status_code, status_code: {status_codes: [ERROR]}}, {name: cap, type: bytes_limiting, bytes_limiting: {bytes_per_second: 1}}]}}]}`)
	traces := p.traces(300)
	testbed.Check(t, p.producer.Send(t.Context(), traces...))
	r, failed := p.start(), float64(len(shop.Failed(traces)))
	r.await(300, "verdicts_total")
	refused, byCap := r.metric("verdicts_total", "outcome=refused", "policy=errors"), r.metric("budget_refusals_total", "sub_policy=cap")
	if refused != failed || byCap != failed {
		t.Errorf("of %v failed traces, %v count as refused, and %v for the sub-policy", failed, refused, byCap)
	}
}
