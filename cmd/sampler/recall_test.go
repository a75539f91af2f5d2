package main

import (
	"bytes"
	"context"
	"fmt"
	"testing"
	"time"

	tracepb "go.opentelemetry.io/proto/otlp/trace/v1"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/tailrace/tailrace/internal/demo/fakes"
	"github.com/tailrace/tailrace/internal/demo/shop"
	"github.com/tailrace/tailrace/internal/otlp"
	"github.com/tailrace/tailrace/internal/testbed"
)

// sample has the sampler judge some traces.
func (s *site) sample(traces ...shop.Trace) {
	s.write(fakes.Keyed(shop.Fragments(traces...)...)...)
	s.run()
	s.settle()
}

func traceOfSeveralServices() (trace shop.Trace) {
	for traces := shop.New(shop.Options{Seed: 1}); len(trace.Fragments) < 2; {
		trace = traces.Next(time.Now())
	}
	return trace
}

func TestARecallRepeatsNothingToTheBackendsThatTookIt(t *testing.T) {
	s := newSite(t, "")
	down := testbed.Backend(t, fakes.BackendOptions{})
	down.SetHook(func(context.Context, *fakes.Request) error { return status.Error(codes.Unavailable, "not today") })
	s.amend("backends: [", fmt.Sprintf("backends: [{name: down, endpoint: 'http://%s'}, {name: vendor, endpoint: 'http://%[1]s', only: {tenants: [other]}}, ", down.Addr))
	trace := s.first(false)
	s.sample(trace)

	s.expect("recall --timeout 3s "+trace.ID.String(), "not acknowledged", "error: a backend acknowledged nothing")
	down.SetHook(nil)
	s.expect("recall "+trace.ID.String(), "Sent 1 trace")
	for _, backend := range []*fakes.Backend{s.backend, down} {
		if audit := backend.Audit([]shop.Trace{trace}); !audit.Clean() {
			t.Error(audit)
		}
	}
	s.expect("recall --backend vendor --dry-run "+trace.ID.String(), "no backend takes it", "error: each backend's `only`")
}

func TestARecallCountsEachSpanOnceWhateverTheBackends(t *testing.T) {
	s := newSite(t, "")
	second := testbed.Backend(t, fakes.BackendOptions{})
	s.amend("backends: [", fmt.Sprintf("backends: [{name: second, endpoint: 'http://%s'}, ", second.Addr))
	taken, refused := s.first(false), s.first(true)
	s.write(fakes.Keyed(shop.Fragments(taken, refused)...)...)
	for _, backend := range []*fakes.Backend{s.backend, second} {
		backend.SetHook(func(_ context.Context, r *fakes.Request) error {
			for _, resource := range r.GetResourceSpans() {
				if otlp.TraceID(resource.GetScopeSpans()[0].GetSpans()[0].GetTraceId()) == refused.ID {
					return status.Error(codes.InvalidArgument, "not this one")
				}
			}
			return nil
		})
	}
	s.expect("recall --force --json "+taken.ID.String()+" "+refused.ID.String(),
		fmt.Sprintf(`"sent_spans": %d,`, len(taken.SpanIDs)), fmt.Sprintf(`"refused_spans": %d,`, len(refused.SpanIDs)), "error: ")
}

func TestARecallRoutesLateSpansByTheirOwnTenant(t *testing.T) {
	s := newSite(t, "")
	s.amend("backends: [{name: apm,", "tenant: {attribute: service.name}\nbackends: [{name: apm, only: {tenants: [frontend]},")
	trace := traceOfSeveralServices()
	root := trace.Fragments[0]
	records := fakes.Keyed(append(trace.Fragments[1:], root)...)
	for _, r := range records[:len(records)-1] {
		r.Timestamp = time.Now().Add(-time.Minute)
	}
	s.write(records...)
	s.expect("recall --force --since 1h --rules "+s.file("all.yaml", allRules), fmt.Sprintf("Sent 1 trace (%d spans)", len(root.Spans())))
}

func TestADryRunNeedsNoBackend(t *testing.T) {
	s := newSite(t, "")
	trace := s.first(false)
	s.sample(trace)
	s.amend("backends: [", "#")
	s.expect("recall --dry-run "+trace.ID.String(), "Would send 1 trace")
	s.expect("recall --dry-run --since 1h --rules "+s.file("all.yaml", allRules), "Would send 1 trace")
}

func TestAKeptTraceThatNoBackendTookCanBeRecalled(t *testing.T) {
	s := newSite(t, "")
	s.amend("name: apm,", "name: apm, only: {policies: [slow]},")
	trace := s.first(true)
	s.sample(trace)
	s.expect("explain "+trace.ID.String(), "kept by errors", "sent nowhere", "--backend apm")
	s.expect("recall --backend apm "+trace.ID.String(), "Sent 1 trace")
	if audit := s.backend.Audit([]shop.Trace{trace}); !audit.Clean() {
		t.Error(audit)
	}
}

func TestRecallByRulesSendsAKeptTraceToTheBackendsThatDidNotTakeIt(t *testing.T) {
	s := newSite(t, "")
	second := testbed.Backend(t, fakes.BackendOptions{})
	s.amend("backends: [", fmt.Sprintf("backends: [{name: second, endpoint: 'http://%s', only: {policies: [all]}}, ", second.Addr))
	trace := s.first(true)
	s.sample(trace)
	s.expect("recall --since 1h --rules "+s.file("all.yaml", allRules), "Sent 1 trace")
	for _, backend := range []*fakes.Backend{s.backend, second} {
		if audit := backend.Audit([]shop.Trace{trace}); !audit.Clean() {
			t.Error(audit)
		}
	}
}

func TestARecallCoversOnlyTheSpansThatItFound(t *testing.T) {
	for _, by := range []string{"ID", "rules"} {
		t.Run(by, func(t *testing.T) {
			s := newSite(t, "")
			trace := s.first(false)
			command := "recall " + trace.ID.String()
			if by == "rules" {
				command = "recall --since 1h --rules " + s.file("all.yaml", allRules)
			}
			s.write(fakes.Keyed(trace.Fragments[1:]...)...)
			s.expect(command, "Sent 1 trace")
			s.expect(command, "an earlier recall has sent")
			s.write(fakes.Keyed(trace.Fragments[0])...)
			s.expect("explain "+trace.ID.String(), "To send it after all")
			s.expect(command, fmt.Sprintf("Sent 1 trace (%d spans)", len(trace.SpanIDs)))
			s.expect(command, "an earlier recall has sent")
		})
	}
}

func TestATraceIsNotRecalledWhileOneOfItsPiecesIsRefused(t *testing.T) {
	s := newSite(t, "")
	trace := traceOfSeveralServices()
	root := trace.Fragments[0]
	records := fakes.Keyed(append(trace.Fragments[1:], root)...)
	for _, r := range records[:len(records)-1] { // which makes the root a late span, and a piece of its own
		r.Timestamp = time.Now().Add(-time.Minute)
	}
	s.write(records...)
	s.backend.SetHook(func(_ context.Context, r *fakes.Request) error {
		for _, resource := range r.GetResourceSpans() {
			if bytes.Equal(resource.GetScopeSpans()[0].GetSpans()[0].GetSpanId(), root.Spans()[0].GetSpanId()) {
				return status.Error(codes.InvalidArgument, "not this one")
			}
		}
		return nil
	})
	command := "recall --since 1h --rules " + s.file("all.yaml", allRules)
	s.expect(command, fmt.Sprintf("acknowledged only %d of", len(trace.SpanIDs)-len(root.Spans())), "error: ")
	s.backend.SetHook(nil)
	s.expect(command, fmt.Sprintf("Sent 1 trace (%d spans)", len(trace.SpanIDs)))
	s.expect("recall "+trace.ID.String(), "already recalled")
}

func TestARescuedTraceCountsAsSentWhole(t *testing.T) {
	s := newSite(t, "")
	trace := traceOfSeveralServices()
	trace.Fragments[0].Spans()[0].Status = &tracepb.Status{Code: tracepb.Status_STATUS_CODE_ERROR}
	s.write(fakes.Keyed(trace.Fragments[1:]...)...)
	s.run()
	s.settle()
	s.write(fakes.Keyed(trace.Fragments[0])...)
	s.settle()
	s.expect("recall "+trace.ID.String(), "already sent")
}

func TestRecallSaysWhatARateLimitLeftOut(t *testing.T) {
	s := newSite(t, "")
	s.sample(s.traces...)
	rules := s.file("few.yaml", "decision_wait: 1s\npolicies: [{name: few, type: rate_limiting, rate_limiting: {spans_per_second: 10}}]")
	s.expect("recall --dry-run --since 1d --rules "+rules, "for a rate limit")
}
