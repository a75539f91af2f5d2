package main

import (
	"context"
	"fmt"
	"log/slog"
	"math"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
	"google.golang.org/grpc/metadata"

	"github.com/tailrace/tailrace/api"
	"github.com/tailrace/tailrace/internal/deadletter"
	"github.com/tailrace/tailrace/internal/demo/fakes"
	"github.com/tailrace/tailrace/internal/demo/shop"
	"github.com/tailrace/tailrace/internal/testbed"
	"github.com/tailrace/tailrace/internal/tools/console"
)

func TestDropExplainRecall(t *testing.T) {
	for name, produce := range map[string]func(*site){
		"keyed":         func(s *site) { s.write(fakes.Keyed(shop.Fragments(s.traces...)...)...) },
		"repartitioned": (*site).scatter,
	} {
		t.Run(name, func(t *testing.T) {
			s := newSite(t, "")
			dropped, kept, failed := s.first(false), s.first(true), shop.Failed(s.traces)
			dropped.Fragments[0].Spans()[0].Name = "evil\x1b[2J"
			produce(s)
			s.run()
			all := s.file("all.yaml", allRules)
			s.await("recall --dry-run --json --since 1h --rules "+all, fmt.Sprintf("\"already_sent_traces\": %d,\n  \"pending_traces\": 0", len(failed)))

			s.expect("explain "+dropped.ID.String(), "Verdict: dropped", "no match", `evil\x1b[2J`, "└─")
			s.expect("explain "+kept.ID.String(), "Verdict: kept by errors", "keep")
			s.expect("explain 00000000000000ff", "error: trace")
			s.expect("simulate --rules "+all, "GAINED BY")
			report := s.simulate("--rules " + all)
			s.expectKept(report.Kept, s.traces)
			s.expectKept(report.Baseline.Kept, failed)
			if report.Gained.Traces != len(s.traces)-len(failed) || report.Lost.Traces != 0 {
				t.Errorf("gained %+v, lost %+v", report.Gained, report.Lost)
			}

			s.expect("recall "+dropped.ID.String()+" "+kept.ID.String(), "Sent 1 trace", "already sent")
			if audit := s.backend.Audit(append(failed, dropped)); !audit.Clean() {
				t.Fatal(audit)
			}
			s.expect("recall --since 2h --until 1h --rules "+all, "Sent nothing")
			s.expect("recall --since 1h --rules "+all, "already sent")
			if audit := s.backend.Audit(s.traces); !audit.Clean() {
				t.Fatal(audit)
			}
			s.expect("recall --since 1h --rules "+all, "Sent nothing", "an earlier recall has sent")
			s.expect("doctor", "placement", "1 member", "accepts an empty request")
		})
	}
}

func TestRecallLeavesAnOpenTraceToTheSampler(t *testing.T) {
	s := newSite(t, "")
	s.file("live.yaml", strings.Replace(errorRules, "1s", "1h", 1))
	trace := s.first(false)
	s.write(fakes.Keyed(trace.Fragments...)...)
	s.run()
	s.await("explain "+trace.ID.String(), "Verdict: none yet")
	s.expect("recall "+trace.ID.String(), "not judged yet", "error: 1 trace could not be recalled")
	s.expect("recall --since 1h --rules "+s.file("all.yaml", allRules), "Sent nothing", "yet to judge")
	s.expect("recall --force "+trace.ID.String(), "Sent 1 trace")
	if audit := s.backend.Audit([]shop.Trace{trace}); !audit.Clean() {
		t.Error(audit)
	}
}

func TestScatteredTracesStayWhole(t *testing.T) {
	s := newSite(t, "repartition: never")
	s.scatter()
	s.expectKept(s.simulate("").Kept, shop.Failed(s.traces))
	trace := s.first(false)
	s.expect("explain "+trace.ID.String(), fmt.Sprintf("%d spans in", len(trace.SpanIDs)), "none recorded")
	s.expect("recall --since 1h --rules "+s.file("errors.yaml", errorRules), "merged by time")
	if audit := s.backend.Audit(shop.Failed(s.traces)); !audit.Clean() {
		t.Error(audit)
	}
	s.expect("doctor", "partition_traces_by_id", "error: 1 check failed")
}

// Each trace's root comes five seconds after the rest, and 1 MiB cannot cache a window of them.
func TestReplayRescuesAndRereads(t *testing.T) {
	s := newSite(t, "")
	s.traces = shop.New(shop.Options{Seed: 2, SlowShare: 0.3, Padding: 2000}).Take(600, time.Now())
	start := time.Now().Add(-30 * time.Minute)
	var records []*kgo.Record
	for i := range len(s.traces) + 100 {
		var due []shop.Fragment
		if i < len(s.traces) {
			due = append(due, s.traces[i].Fragments[1:]...)
		}
		if i >= 100 {
			s.traces[i-100].Fragments[0].Spans()[0].TraceState = "late=1"
			due = append(due, s.traces[i-100].Fragments[0])
		}
		for _, r := range fakes.Keyed(due...) {
			r.Timestamp = start.Add(time.Duration(i) * 50 * time.Millisecond)
			records = append(records, r)
		}
	}
	s.write(records...)
	rules := s.file("late.yaml", "decision_wait: 1s\nremember_for: 1m\npolicies: [{name: late, type: trace_state, trace_state: {key: late, values: ['1']}}]")
	for _, flags := range []string{"", "--merge", "--memory 1"} {
		report := s.simulate(flags + " --rules " + rules)
		if s.expectKept(report.Kept, s.traces); report.RescuedTraces == 0 || math.Abs(report.Arrival[1].Seconds-5) > 0.3 {
			t.Errorf("%s: %d rescues, arrival %v", flags, report.RescuedTraces, report.Arrival)
		}
	}
	report := s.simulate("--whole --memory 1 --rules " + rules)
	if s.expectKept(report.Kept, s.traces); report.LateSpans != 0 {
		t.Errorf("%d late spans in a window that covers all", report.LateSpans)
	}
	if half := s.simulate("--until " + start.Add(15*time.Second).Format(time.RFC3339Nano)); half.Input.Traces < 200 || half.Input.Traces > 301 {
		t.Errorf("%d traces in the first half", half.Input.Traces)
	}
}

func TestRecallAndReplayKeepTheTenant(t *testing.T) {
	s := newSite(t, "")
	recalled, refused, unread := s.traces[0], s.traces[1], s.traces[2]
	tenants := make(chan string, 2)
	s.backend.SetHook(func(ctx context.Context, _ *fakes.Request) error {
		tenants <- strings.Join(metadata.ValueFromIncomingContext(ctx, api.DefaultTenantHeader), ",")
		return nil
	})
	records := fakes.Keyed(recalled.Fragments...)
	for _, r := range records {
		r.Headers = []kgo.RecordHeader{{Key: api.DefaultTenantHeader, Value: []byte("web")}}
	}
	s.write(records...)
	s.expect("recall --force "+recalled.ID.String(), "Sent 1 trace")

	const topic = "tail-sampler.dead-letter"
	client, err := kgo.NewClient(kgo.SeedBrokers(s.broker.ListenAddrs()...))
	testbed.Check(t, err)
	defer client.Close()
	create := func(ctx context.Context) error {
		_, err := kadm.NewClient(client).CreateTopic(ctx, 1, 1, nil, topic)
		return err
	}
	testbed.Check(t, deadletter.NewWriter(client, topic, create, slog.New(slog.DiscardHandler), nil).Store(t.Context(),
		deadletter.Letter{Kind: deadletter.KindSpans, Value: shop.Encode(refused.Fragments...), Backend: "apm", Tenant: "search"},
		deadletter.Letter{Kind: deadletter.KindRecord, Value: shop.Encode(unread.Fragments...), Source: deadletter.Source{Topic: "spans"}, Tenant: "payments"},
	))
	s.expect("dead-letters list --json", `"search"`)
	s.expect("dead-letters replay", "Sent 1 letter", "Wrote 1 record")
	nextTenant := func() string { return testbed.Receive(t, "a request", tenants) }
	if got := []string{nextTenant(), nextTenant()}; got[0] != "web" || got[1] != "search" {
		t.Errorf("sent under %q", got)
	}
	s.expect("recall --force "+unread.ID.String(), "Sent 1 trace")
	if got := nextTenant(); got != "payments" {
		t.Errorf("written back under %q", got)
	}
}

func TestDeadLettersAreListedAndReplayed(t *testing.T) {
	s := newSite(t, "")
	refused, inJSON := s.first(true), shop.Trace{ID: [16]byte{15: 1}, SpanIDs: []shop.SpanID{{7: 2}}}
	s.expect("dead-letters list", "0 dead letters")
	s.backend.SetHook(func(context.Context, *fakes.Request) error {
		return fakes.PartialSuccess{Rejected: 1, Message: "too\aold"}
	})
	s.write(append(fakes.Keyed(refused.Fragments...), &kgo.Record{Value: []byte("rubbish")}, &kgo.Record{Key: []byte(inJSON.ID.String()), Value: []byte(failedInJSON)})...)
	s.run()
	s.await("dead-letters list", "3 dead letters")
	s.expect("dead-letters list", refused.ID.String(), `too\aold`, "JSON where protobuf")
	s.expect("dead-letters replay --reason old", "error:", "could not be delivered")
	s.backend.SetHook(nil)
	s.backend.Forget(refused.ID)
	s.expect("dead-letters replay --dry-run", "Would send 1 letter", "Would write 1 record")
	out := s.expect("dead-letters replay", "Sent 1 letter", "Wrote 1 record", "would repeat", "error: some letters")
	testbed.Eventually(t, "both traces", func() bool { return s.backend.Has(refused, inJSON) })
	_, hint, _ := strings.Cut(out, "use --since ")
	s.expect("dead-letters replay --since "+strings.Fields(hint)[0], "nothing to replay")
	if audit := s.backend.Audit([]shop.Trace{refused, inJSON}); !audit.Clean() {
		t.Error(audit)
	}
}

func TestReplayedLettersJoinTheirTraces(t *testing.T) {
	s := newSite(t, "repartition: never")
	var records []*kgo.Record
	var traces []shop.Trace
	for i := range byte(4) {
		trace := shop.Trace{ID: [16]byte{15: 1 + i}, SpanIDs: []shop.SpanID{{7: 2}, {7: 3}}}
		failed := strings.Replace(failedInJSON, "00000000000000000000000000000001", trace.ID.String(), 1)
		sound := strings.NewReplacer(`"0000000000000002"`, `"0000000000000003"`, `"code":2`, "").Replace(failed)
		traces, records = append(traces, trace), append(records, &kgo.Record{Value: []byte(failed)}, &kgo.Record{Value: []byte(sound)})
	}
	producer := testbed.Producer(t, s.broker.ListenAddrs(), "spans", kgo.RecordPartitioner(kgo.RoundRobinPartitioner()))
	testbed.Check(t, producer.SendRecords(t.Context(), append(records, &kgo.Record{Value: []byte(`{"resourceLogs":[{}]}`)})...))
	s.run()
	s.await("dead-letters list", "9 dead letters")
	s.expect("dead-letters replay", "Wrote 8 records", "OTLP logs", "error: some letters")
	testbed.Eventually(t, "whole traces", func() bool { return s.backend.Has(traces...) })
}

func TestExplainTellsOfATraceJudgedInParts(t *testing.T) {
	s := newSite(t, "repartition: never")
	s.scatter()
	s.run()
	s.await("explain "+s.first(true).ID.String(), "judged its part of the trace alone")
}

func TestWrongArgumentsGetTheUsage(t *testing.T) {
	s := newSite(t, "")
	s.expect("explain", "error: usage: sampler explain TRACE_ID")
	s.expect("rules push a b", "error: usage: sampler rules push FILE")
	for _, line := range []string{"recall 1 --timeout 0s", "simulate --decision-wait -1s", "demo --duration 10"} {
		s.expect(line, "error:", "expected a duration above zero")
	}
}

func TestTraceIDsAreTakenAsBackendsShowThem(t *testing.T) {
	const full = "00000000000000000af7651916cd43dd"
	ids, err := parseTraceIDs([]string{full, strings.ToUpper(full), " " + full + "\r", full[16:], strings.TrimLeft(full, "0")})
	testbed.Check(t, err)
	for i, id := range ids {
		if id.String() != full {
			t.Errorf("form %d: got %s", i, id)
		}
	}
	for _, bad := range []string{"", "0", "trace", full + "0"} {
		if _, err := parseTraceIDs([]string{bad}); err == nil || !strings.Contains(err.Error(), strconv.Quote(bad)) {
			t.Errorf("%q: got %v", bad, err)
		}
	}
}

const failedInJSON = `{"resourceSpans":[{"scopeSpans":[{"spans":[{"traceId":"00000000000000000000000000000001","spanId":"0000000000000002",` +
	`"status":{"code":2},"attributes":[{"key":"code","value":{"stringValue":"500"}}]}]}]}]}`

func TestSimulateFiles(t *testing.T) {
	s := newSite(t, "")
	rules := s.file("typed.yaml", "policies: [{name: typed, type: numeric_attribute, numeric_attribute: {key: code, min_value: 500}}]")
	line := "simulate --rules " + rules + " --against " + s.file("errors.yaml", errorRules) + " "
	s.expect(line+s.file("a.jsonl", failedInJSON+"\n{\"resourceLogs\":[{}]}\n"), "typed never matched", "values are string", "LOST FROM", "line 2: OTLP logs")
	s.expect(line+s.file("cut.jsonl", failedInJSON+"\n"+failedInJSON[:40]), "error:", "cut.jsonl, line 2")
	s.expect(line+s.dir, "error:", "name the files in it")
}

func TestExplainFindsTracesUnderAnotherHash(t *testing.T) {
	s := newSite(t, "")
	murmur2 := testbed.Producer(t, s.broker.ListenAddrs(), "spans", kgo.RecordPartitioner(kgo.StickyKeyPartitioner(nil)))
	testbed.Check(t, murmur2.Send(t.Context(), s.traces...))
	for _, trace := range s.traces[:8] {
		s.expect("explain "+trace.ID.String(), console.Count(len(trace.SpanIDs), "span")+" in")
	}
}

func TestRecallReadsJSONAndGivesUpOnASilentBackend(t *testing.T) {
	s := newSite(t, "encoding: otlp_json")
	const id = "00000000000000000000000000000001"
	s.write(&kgo.Record{Key: []byte(id), Value: []byte(failedInJSON)})
	s.expect("recall "+id, "Sent 1 trace")
	s.backend.Close()
	s.expect("recall --force --timeout 100ms "+id, "acknowledged only 0", "error: a backend acknowledged nothing")
}

// Over 100 s of log time, the partitions together may keep about 100 s of the budget.
func TestSimulateSharesBudgetsAmongPartitions(t *testing.T) {
	s := newSite(t, "")
	start := time.Now().Add(-30 * time.Minute)
	var records []*kgo.Record
	for i, trace := range shop.New(shop.Options{Seed: 3}).Take(4000, start) {
		for _, r := range fakes.Keyed(trace.Fragments...) {
			r.Timestamp = start.Add(time.Duration(i) * 25 * time.Millisecond)
			records = append(records, r)
		}
	}
	s.write(records...)
	rules := s.file("rate.yaml", "decision_wait: 5s\npolicies: [{name: rate, type: rate_limiting, rate_limiting: {spans_per_second: 80}}]")
	for _, flags := range []string{"", "--merge"} {
		if kept := s.simulate(flags + " --rules " + rules).Kept.Spans; kept < 7200 || kept > 8800 {
			t.Errorf("%s: kept %d spans, want about 8000", flags, kept)
		}
	}
}
