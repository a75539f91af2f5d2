package service

import (
	"bytes"
	"context"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/tailrace/tailrace/api"
	"github.com/tailrace/tailrace/internal/demo/fakes"
	"github.com/tailrace/tailrace/internal/demo/shop"
	"github.com/tailrace/tailrace/internal/otlp"
	"github.com/tailrace/tailrace/internal/testbed"
)

func TestATraceThatCannotBeSettledHoldsUpNoRereading(t *testing.T) {
	p := newPipeline(t, 1)
	p.memory = divide(128 * mib)
	p.memory.Cache = 0
	p.shop = shop.New(shop.Options{Seed: 1, ErrorShare: 1, Padding: 10_000})
	stuck := p.traces(1)[0]
	p.backend.SetHook(func(_ context.Context, r *fakes.Request) error {
		if otlp.TraceID(r.ResourceSpans[0].ScopeSpans[0].Spans[0].TraceId) == stuck.ID {
			return status.Error(codes.Internal, "not this one")
		}
		return nil
	})
	testbed.Check(t, p.producer.Send(t.Context(), stuck))
	r := p.start()
	r.await(1, "export_requests_total")

	// More than the share, and all due at once.
	p.setRules("decision_wait: 1h\npolicies: [{name: all, type: always_sample}]")
	r.await(2, "rules_reloads_total")
	p.send(400)
	r.await(spansIn(p.wanted), "spans_read_total")
	p.setRules("decision_wait: 100ms\npolicies: [{name: all, type: always_sample}]")
	testbed.Eventually(t, "the other traces", func() bool { return p.backend.Has(p.wanted[1:]...) })
}

func TestAHandoverStartsNoRequestWhileItWaitsForADeadLetter(t *testing.T) {
	p := newPipeline(t, 1)
	p.cfg.Backends[0].SendingQueue.NumConsumers, p.cfg.Backends[0].MaxRequestBytes = 1, 64<<10
	p.cfg.Backends[0].Timeout = api.Duration(time.Hour)
	testbed.Check(t, p.broker.CreateTopic(p.cfg.Kafka.VerdictsTopic, 1, nil))
	denied := p.broker.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.CreateTopics}, Err: kerr.TopicAuthorizationFailed, Count: -1})
	var requests atomic.Int32
	answer := make(chan struct{})
	p.backend.SetHook(func(context.Context, *fakes.Request) error {
		requests.Add(1)
		<-answer
		return nil
	})
	p.write(&kgo.Record{Value: []byte("hello")})
	p.send(400)
	r := p.start()
	r.awaitLog("cannot create the dead-letter topic")
	r.await(3*64<<10, "export_queued_bytes")

	var stopping sync.WaitGroup
	stopping.Go(r.stop)
	testbed.Eventually(t, "the withdrawal", func() bool { return r.metric("export_queued_bytes") <= 64<<10 })
	close(answer)
	stopping.Wait()
	if n := requests.Load(); n != 1 {
		t.Errorf("%d requests", n)
	}
	denied.Remove()
	p.start()
	p.expectClean()
}

func TestAnOpenTransactionClosesNoWindow(t *testing.T) {
	p := newPipeline(t, 1)
	first, rest := halves(p.traces(50))
	p.write(fakes.Keyed(first...)...)
	txn := testbed.Producer(t, p.cfg.Kafka.Brokers, topic, kgo.TransactionalID("tier-1"))
	testbed.Check(t, txn.BeginTransaction())
	testbed.Check(t, txn.SendRecords(t.Context(), fakes.Keyed(rest...)...))
	r := p.start()
	r.await(1, "spans_read_total")
	p.awaitPolls(10) // two windows
	if judged := r.metric("verdicts_total"); judged > 0 {
		t.Errorf("%v traces were judged without their hidden spans", judged)
	}
	testbed.Check(t, txn.EndTransaction(t.Context(), kgo.TryCommit))
	p.expectClean()
}

// halves splits each trace's root from the rest.
func halves(traces []shop.Trace) (roots, rest []shop.Fragment) {
	for _, trace := range traces {
		roots, rest = append(roots, trace.Fragments[0]), append(rest, trace.Fragments[1:]...)
	}
	return roots, rest
}

func TestOldTimestampsCloseNoWindow(t *testing.T) {
	p := newPipeline(t, 1)
	p.setRules("decision_wait: 1h\npolicies: [{name: all, type: always_sample}]")
	r := p.start()
	r.await(1, "partitions_owned")
	shutOut := p.broker.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.JoinGroup}, Err: kerr.CoordinatorLoadInProgress, Count: -1})
	p.broker.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.Heartbeat}, Err: kerr.UnknownMemberID})
	testbed.Eventually(t, "the loss", func() bool { return r.metric("partitions_owned") == 0 })
	traces := p.traces(100)
	records := fakes.Keyed(shop.Fragments(traces...)...)
	for i, record := range records {
		record.Timestamp = time.Now().Add(time.Duration(i-len(records)) * time.Minute)
	}
	p.write(records...)
	shutOut.Remove()
	r.await(spansIn(traces), "spans_read_total")
	p.awaitPolls(3) // so that a wrong verdict has time to come
	if judged := r.metric("verdicts_total"); judged > 0 {
		t.Errorf("one producer's old timestamps closed %v windows", judged)
	}
}

func TestDeadLettersThatCannotBeStoredWaitAsOffsets(t *testing.T) {
	const partitions, size = 16, 600 << 10
	for _, mode := range []string{api.RepartitionNever, api.RepartitionAlways} {
		t.Run(mode, func(t *testing.T) {
			p := newPipeline(t, partitions, kfake.SeedTopics(1, "tail-sampler.verdicts", "tail-sampler.by-trace"))
			p.cfg.Kafka.Repartition, p.memory = mode, divide(128*mib)
			denied := p.broker.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.CreateTopics}, Err: kerr.TopicAuthorizationFailed, Count: -1})
			manual := testbed.Producer(t, p.cfg.Kafka.Brokers, topic, kgo.RecordPartitioner(kgo.ManualPartitioner()), kgo.ProducerBatchCompression(kgo.NoCompression()))
			for i := range int32(partitions) {
				testbed.Check(t, manual.SendRecords(t.Context(), &kgo.Record{Partition: i, Value: bytes.Repeat([]byte{0xff}, size)}))
			}
			r := p.start()
			r.awaitLog("cannot store dead letters")
			if read := r.metric("reread_bytes_total"); read > 3*size {
				t.Errorf("%v bytes were read again", read)
			}
			denied.Remove()
			p.settle()
			if stored := r.metric("dead_letters_total"); stored < partitions {
				t.Errorf("%v letters", stored)
			}
		})
	}
}
