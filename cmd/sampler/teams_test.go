package main

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	commonpb "go.opentelemetry.io/proto/otlp/common/v1"

	"github.com/tailrace/tailrace/api"
	"github.com/tailrace/tailrace/internal/demo/fakes"
	"github.com/tailrace/tailrace/internal/demo/shop"
	"github.com/tailrace/tailrace/internal/testbed"
)

func (s *site) withRedis() *site {
	config, err := os.ReadFile(filepath.Join(s.dir, "sampler.yaml"))
	testbed.Check(s.t, err)
	s.file("sampler.yaml", fmt.Sprintf("%s\nredis: {url: %q}", config, testbed.Redis(s.t).URL))
	return s
}

// awaitOnly waits until every trace that was written is settled, and checks that the backend has just those wanted.
func (s *site) awaitOnly(want []shop.Trace) {
	s.t.Helper()
	testbed.Eventually(s.t, "the wanted traces", func() bool { return s.backend.Audit(want).Lost == 0 })
	s.await("explain "+want[0].ID.String(), "Verdict: kept") // before the first commit, nothing counts as pending
	s.await("recall --dry-run --json --since 1h --rules "+s.file("all.yaml", allRules), `"pending_traces": 0`)
	if audit := s.backend.Audit(want); audit.Lost+audit.Stray+audit.Repeated > 0 { // a trace with two tenants comes in two requests
		s.t.Fatal(audit)
	}
}

func TestATenantsRulesKeepWholeTraces(t *testing.T) {
	s := newSite(t, "").withRedis()
	everything := s.file("payments.yaml", "policies: [{name: all, type: always_sample}]")
	s.expect("rules push --tenant payments " + everything)
	// Every third trace has one fragment in payments, and all the rest is in web.
	var records []*kgo.Record
	var want []shop.Trace
	for i, trace := range s.traces {
		own := fakes.Keyed(trace.Fragments...)
		for _, r := range own {
			r.Headers = []kgo.RecordHeader{{Key: api.DefaultTenantHeader, Value: []byte("web")}}
		}
		if i%3 == 0 {
			own[len(own)-1].Headers[0].Value = []byte("payments")
		}
		if i%3 == 0 || trace.Failed {
			want = append(want, trace)
		}
		records = append(records, own...)
	}
	s.write(records...)
	s.run()
	s.awaitOnly(want)

	healthy := want[slices.IndexFunc(want, func(t shop.Trace) bool { return !t.Failed })]
	s.expect("explain "+healthy.ID.String(), "Verdict: kept by payments/all")
	s.expectKept(s.simulate("--rules "+s.file("same.yaml", errorRules)).Kept, want)
	report := s.simulate("--tenant web --rules " + everything)
	s.expectKept(report.Kept, s.traces)
	s.expectKept(report.Baseline.Kept, want)
	s.expect("rules push --wait --tenant web "+everything, "Applied by every live replica (1)")
	s.expect("rules remove --wait --tenant web", "Applied by every live replica (1)")
}

func TestKeepAddsRecallsAndEnds(t *testing.T) {
	s := newSite(t, "").withRedis()
	var want []shop.Trace
	write := func(traces []shop.Trace, kept bool) {
		for i, trace := range traces {
			span := trace.Fragments[0].Spans()[0]
			span.Attributes = append(span.Attributes, &commonpb.KeyValue{Key: "customer.id", Value: &commonpb.AnyValue{Value: &commonpb.AnyValue_IntValue{IntValue: int64(i % 10)}}})
			if trace.Failed || kept && i%10 == 4 {
				want = append(want, trace)
			}
		}
		s.write(fakes.Keyed(shop.Fragments(traces...)...)...)
	}
	write(s.traces[:70], true)
	s.run()
	s.awaitOnly(shop.Failed(s.traces[:70]))

	var added api.Override
	testbed.Check(t, json.Unmarshal([]byte(s.expect("keep customer.id=4 --since 10m --json", `"applied_by": 1`)), &added))
	if added.Expires.Sub(added.Created) != time.Hour || added.MaxSpansPerSecond != 1000 {
		t.Errorf("the defaults: %+v", added)
	}
	s.awaitOnly(want)

	s.expect("keep customer.id=nobody --for 5m --note second", "1 of 1 live replicas")
	s.expect("rules push --wait " + s.file("pushed.yaml", errorRules))
	s.expect("keep --list", added.ID, "customer.id=4", "second")
	write(s.traces[70:140], true)
	s.awaitOnly(want)

	s.expect("keep --cancel nothing", "error: no override in force")
	s.expect("keep --cancel "+added.ID, "Cancelled")
	s.expect("keep customer.id=later", "1 of 1 live replicas") // so the replica has seen the cancellation too
	write(s.traces[140:], false)
	s.awaitOnly(want)

	s.expect("keep", "error: name either")
	s.expect("keep customer.id", "error: ", "key=value")
	s.expect("keep http.status_code>=500", "error: ", "only a single =")
	s.expect("keep customer.id==4", "error: ", "only a single =")
}
