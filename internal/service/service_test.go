package service

import (
	"context"
	"encoding/binary"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"go.opentelemetry.io/collector/pdata/ptrace"
	tracepb "go.opentelemetry.io/proto/otlp/trace/v1"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/tailrace/tailrace/api"
	"github.com/tailrace/tailrace/internal/deadletter"
	"github.com/tailrace/tailrace/internal/demo/fakes"
	"github.com/tailrace/tailrace/internal/demo/shop"
	"github.com/tailrace/tailrace/internal/testbed"
	"github.com/tailrace/tailrace/internal/testbed/servers"
)

func backendDown(context.Context, *fakes.Request) error {
	return status.Error(codes.Unavailable, "down")
}

func TestKeptTracesArriveAndEverySpanIsAccountedFor(t *testing.T) {
	p := newPipeline(t, 4)
	traces := p.traces(500)
	testbed.Check(t, p.producer.Send(t.Context(), traces...))
	r := p.start()
	p.expectClean()
	for name, c := range map[string]struct{ got, want float64 }{
		"read":    {r.metric("spans_read_total"), spansIn(traces)},
		"sent":    {r.metric("spans_settled_total", "outcome=sent"), spansIn(p.wanted)},
		"settled": {r.metric("spans_settled_total"), spansIn(traces)},
		"held":    {r.metric("spans_held"), 0},
		"kept":    {r.metric("verdicts_total", "outcome=kept", "policy=errors"), float64(len(p.wanted))},
		"judged":  {r.metric("verdicts_total"), float64(len(traces))},
		"export":  {r.metric("memory_bytes", "use=export"), 0},
		"cache":   {r.metric("memory_bytes", "use=cache"), 0},
	} {
		if c.got != c.want {
			t.Errorf("%s: %v, want %v", name, c.got, c.want)
		}
	}
	r.expectNoExceptions()
}

func TestNothingIsReadWithoutRules(t *testing.T) {
	p := newPipeline(t, 1)
	p.setRules("policies: [{name: typo, type: latncy}]")
	p.send(50)
	r := p.start()
	r.awaitLog("latncy")
	if _, err := servers.Get(t.Context(), r.url+"/readyz"); err == nil || r.metric("spans_read_total") > 0 {
		t.Error("it is at work without rules")
	}
	p.setRules(keepErrors)
	p.expectClean()
	_, err := servers.Get(t.Context(), r.url+"/readyz")
	testbed.Check(t, err)
}

func TestJSONRecords(t *testing.T) {
	p := newPipeline(t, 2)
	p.cfg.Kafka.Encoding, p.memory.Cache = api.EncodingJSON, 64<<10
	records := fakes.Keyed(shop.Fragments(p.traces(200)...)...)
	for _, r := range records {
		traces, err := new(ptrace.ProtoUnmarshaler).UnmarshalTraces(r.Value)
		testbed.Check(t, err)
		r.Value, err = new(ptrace.JSONMarshaler).MarshalTraces(traces)
		testbed.Check(t, err)
	}
	p.write(records...)
	p.start()
	p.expectClean()
}

func TestInitialOffsetLatest(t *testing.T) {
	p := newPipeline(t, 2)
	p.cfg.Kafka.InitialOffset, p.cfg.Kafka.Topics = api.OffsetLatest, []string{topic, "^more_.*"} // which matches nothing yet
	p.send(50)
	p.wanted = nil
	r := p.start()
	r.await(2, "partitions_owned")
	r.stop()
	p.send(50) // while nobody runs
	testbed.Check(t, p.broker.CreateTopic("more_spans", 2, nil))
	testbed.Check(t, testbed.Producer(t, p.cfg.Kafka.Brokers, "more_spans").Send(t.Context(), p.traces(50)...))
	p.cfg.Kafka.Topics = []string{topic, "more_spans"}
	p.start()
	p.expectClean()
}

func TestAHandoverRepeatsNothing(t *testing.T) {
	p := newPipeline(t, 4)
	p.backend.SetHook(func(ctx context.Context, _ *fakes.Request) error {
		<-time.After(150 * time.Millisecond) // so that some traces are always in flight
		return ctx.Err()
	})
	// Some traces are judged, and others open, whenever a partition moves.
	whileSending := func(done func() bool) {
		testbed.Eventually(t, "the next step", func() bool {
			p.send(5)
			return done()
		})
	}
	sent := func(r *replica) func() bool {
		return func() bool { return r.metric("spans_settled_total", "outcome=sent") > 0 }
	}
	a := p.start()
	whileSending(sent(a))
	b := p.start()
	whileSending(sent(b))
	a.stop()
	whileSending(func() bool { return b.metric("partitions_owned") == 4 })
	b.stop()
	p.start()
	p.expectClean()
}

func TestAStopWaitsForNeitherASilentBackendNorACommitThatFails(t *testing.T) {
	p := newPipeline(t, 1)
	p.cfg.Backends[0].Timeout = api.Duration(time.Hour)
	var asked atomic.Bool
	p.backend.SetHook(func(ctx context.Context, _ *fakes.Request) error {
		asked.Store(true)
		<-ctx.Done()
		return ctx.Err()
	})
	r := p.start()
	p.send(50)
	testbed.Eventually(t, "a request", asked.Load)
	refusals := p.broker.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.OffsetCommit}, Err: kerr.CoordinatorLoadInProgress, Count: -1})
	p.send(50)
	r.await(spansIn(p.wanted), "spans_held")
	go r.stop()
	r.awaitLog("handed over without a last commit")
	r.stop()

	refusals.Remove()
	p.backend.SetHook(nil)
	p.start()
	p.expectClean()
}

func TestARescueAcrossARestart(t *testing.T) {
	p := newPipeline(t, 2)
	p.shop = shop.New(shop.Options{Seed: 2})
	traces := slices.DeleteFunc(p.shop.Take(100, time.Now()), func(tr shop.Trace) bool { return len(tr.Fragments) < 2 })
	var late []shop.Fragment
	for _, tr := range traces {
		p.write(fakes.Keyed(tr.Fragments[1:]...)...)
		late = append(late, tr.Fragments[0])
	}
	first := p.start()
	p.expectClean()
	first.stop()

	p.wanted = traces[:len(traces)/2]
	for _, f := range late[:len(p.wanted)] {
		f.Spans()[0].Status = &tracepb.Status{Code: tracepb.Status_STATUS_CODE_ERROR}
	}
	p.write(fakes.Keyed(late...)...)
	second := p.start()
	p.expectClean()
	if got := second.metric("traces_rescued_total"); got != float64(len(p.wanted)) {
		t.Errorf("%v rescues, want %d", got, len(p.wanted))
	}
}

func TestAnErrorStormWithNoCache(t *testing.T) {
	p := newPipeline(t, 4)
	p.shop = shop.New(shop.Options{Seed: 3, ErrorShare: 1})
	p.memory.Cache, p.memory.Export = 0, 3*mib
	p.send(3000)
	r := p.start()
	p.expectClean()
	if hits := r.metric("cache_lookups_total", "result=hit"); hits > 0 || r.metric("reread_bytes_total") == 0 {
		t.Errorf("%v hits", hits)
	}
	r.expectNoExceptions()
}

func TestATraceOfAHundredThousandSpans(t *testing.T) {
	p := newPipeline(t, 1)
	p.memory.Export = 3 * mib // less than the trace
	giant := shop.Trace{ID: [16]byte{7}}
	for range 200 {
		scope := &tracepb.ScopeSpans{}
		for range 500 {
			id := shop.SpanID(binary.BigEndian.AppendUint64(nil, uint64(len(giant.SpanIDs)+1)))
			giant.SpanIDs = append(giant.SpanIDs, id)
			scope.Spans = append(scope.Spans, &tracepb.Span{TraceId: giant.ID[:], SpanId: id[:], Name: "INSERT INTO orders"})
		}
		giant.Fragments = append(giant.Fragments, shop.Fragment{TraceID: giant.ID, ResourceSpans: &tracepb.ResourceSpans{ScopeSpans: []*tracepb.ScopeSpans{scope}}})
	}
	giant.Fragments[199].Spans()[499].Status = &tracepb.Status{Code: tracepb.Status_STATUS_CODE_ERROR}
	p.send(20)
	testbed.Check(t, p.producer.Send(t.Context(), giant))
	p.wanted = append(p.wanted, giant)
	r := p.start()
	if audit := p.settle(); audit.Lost+audit.Stray+audit.Repeated > 0 || audit.Split != 1 {
		t.Fatal(audit)
	}
	if sent := r.metric("spans_settled_total", "outcome=sent"); sent != spansIn(p.wanted) {
		t.Errorf("%v spans counted as sent, want %v", sent, spansIn(p.wanted))
	}
}

func TestWhatABackendIsOwedNeedsNoMemoryAndSurvivesHandovers(t *testing.T) {
	p := newPipeline(t, 2)
	p.memory.Pool, p.memory.Fetch.FetchBytes = 200<<10, 16<<10
	p.backend.SetHook(backendDown)
	// A backlog of a minute, in small batches: each window is small, and all of them are not.
	began, spans := time.Now().Add(-time.Hour), 0.0
	for i := range 600 {
		traces := p.traces(5)
		records := fakes.Keyed(shop.Fragments(traces...)...)
		for _, r := range records {
			r.Timestamp = began.Add(time.Duration(i) * 100 * time.Millisecond)
		}
		p.write(records...)
		spans += spansIn(traces)
	}
	all := p.uncommitted()
	a := p.start()
	a.await(spansIn(p.wanted), "spans_deferred_total")
	a.await(1, "export_blocked")
	a.await(3500, "owed_age_seconds", "backend=apm")
	if read, left := a.metric("spans_read_total"), p.uncommitted(); read != spans || left < all*9/10 {
		t.Errorf("read %v of %v spans, and left %d of %d records uncommitted", read, spans, left, all)
	}
	b := p.start()
	b.await(3500, "owed_age_seconds", "backend=apm")
	b.stop()
	p.backend.SetHook(nil)
	p.expectClean()
	a.expectNoExceptions()
	testbed.Eventually(t, "nothing to be owed", func() bool { return a.metric("owed_age_seconds") == 0 })
}

func TestBadDataCostsOnlyItself(t *testing.T) {
	for _, mode := range []string{api.RepartitionAuto, api.RepartitionAlways} {
		t.Run(mode, func(t *testing.T) {
			p := newPipeline(t, 1)
			p.cfg.Kafka.Repartition, p.memory.Fetch.BatchBytes = mode, 4*mib
			nameless := p.shop.Next(time.Now()).Fragments[0]
			for _, span := range nameless.Spans() {
				span.TraceId = nil
			}
			p.write(
				&kgo.Record{Value: []byte("hello")}, &kgo.Record{Value: []byte(`{"resourceSpans":[]}`)},
				&kgo.Record{Key: []byte("a tombstone")}, &kgo.Record{Value: []byte{}},
				fakes.Unkeyed(append(shop.Fragments(p.traces(20)...), nameless)...),
			)
			bomber := testbed.Producer(t, p.cfg.Kafka.Brokers, topic, kgo.ProducerBatchCompression(kgo.ZstdCompression()), kgo.ProducerBatchMaxBytes(64*mib))
			testbed.Check(t, bomber.SendRecords(t.Context(), &kgo.Record{Value: make([]byte, 20*mib)}))
			p.send(20)
			p.start()
			p.expectClean()

			for i, got := range p.deadLetters(4) {
				want := []struct {
					kind   deadletter.Kind
					offset int64
					reason string
				}{
					{deadletter.KindRecord, 0, "protobuf"}, {deadletter.KindRecord, 1, "kafka.encoding"},
					{deadletter.KindSpans, 4, "trace ID"}, {deadletter.KindBatch, 5, "more than 4 MiB"},
				}[i]
				if got.Kind != want.kind || got.Source.Offset != want.offset || !strings.Contains(got.Reason, want.reason) {
					t.Errorf("letter %d is a %s from %v because %q, want %+v", i, got.Kind, got.Source, got.Reason, want)
				}
			}
		})
	}
}

func TestTheBudgetsFitTheLimit(t *testing.T) {
	for limit := 128 * mib; limit < 1<<38; limit += limit / 7 {
		m := divide(limit)
		if sum := program + m.Pool + m.Export + m.Fetch.Fetches*m.Fetch.FetchBytes + m.Fetch.BatchBytes; sum > limit || m.Fetch.Fetches < 2 {
			t.Errorf("%+v takes %d", m, sum)
		}
	}
}
