package service

import (
	"errors"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	tracepb "go.opentelemetry.io/proto/otlp/trace/v1"

	"github.com/tailrace/tailrace/api"
	"github.com/tailrace/tailrace/internal/demo/fakes"
	"github.com/tailrace/tailrace/internal/demo/shop"
	"github.com/tailrace/tailrace/internal/testbed"
)

// scatter writes traces as the collector does by default: mixed, with no key, to any partition.
func (p *pipeline) scatter(traces []shop.Trace, stamp func(i int) time.Time) {
	p.t.Helper()
	producer := testbed.Producer(p.t, p.cfg.Kafka.Brokers, topic, kgo.RecordPartitioner(kgo.RoundRobinPartitioner()))
	var records []*kgo.Record
	for fragments := range slices.Chunk(shop.Fragments(traces...), 3) {
		r := fakes.Unkeyed(fragments...)
		r.Timestamp = stamp(len(records))
		records = append(records, r)
	}
	testbed.Check(p.t, producer.SendRecords(p.t.Context(), records...))
}

func now(int) time.Time { return time.Now() }

func TestUnkeyedInputIsNoticedAndRepartitioned(t *testing.T) {
	p := newPipeline(t, 4)
	a, b := p.start(), p.start()
	a.await(1, "partitions_owned")
	b.await(1, "partitions_owned")
	p.scatter(p.traces(300), now)
	p.expectClean()
	a.await(1, "repartitioning")
	b.await(1, "repartitioning")
	a.expectNoExceptions() // nothing had been judged
}

func TestOneStrayRecordKeepsItsTracesWholeAndCopyingThenEnds(t *testing.T) {
	p := newPipeline(t, 4)
	p.setRules(strings.Replace(keepErrors, "10m", "2s", 1))
	roots, rest := halves(p.traces(100))
	p.write(fakes.Keyed(rest...)...)
	p.write(fakes.Unkeyed(roots...))
	r := p.start()
	p.expectClean()
	r.awaitLog("copying ends")
	testbed.Eventually(t, "the end of copying", func() bool { return r.metric("repartitioning") == 0 })

	copies := p.endOf(p.cfg.Kafka.ByTraceTopic)
	p.send(100)
	p.expectClean()
	if more := p.endOf(p.cfg.Kafka.ByTraceTopic) - copies; more > 0 {
		t.Errorf("%d more copies", more)
	}
	r.expectNoExceptions()
}

// endOf counts the records of a topic, and is zero if there is no such topic.
func (p *pipeline) endOf(topic string) (records int64) {
	for _, info := range p.broker.PartitionInfos(topic) {
		records += info.HighWatermark
	}
	return records
}

// beginTransaction returns a producer whose records, and all that follow them in their partitions, stay hidden
// until it commits. So several writes fall within one window, however slow the machine is.
func (p *pipeline) beginTransaction(partitioner kgo.Partitioner) *fakes.Producer {
	p.t.Helper()
	txn := testbed.Producer(p.t, p.cfg.Kafka.Brokers, topic, kgo.TransactionalID("tier-1"), kgo.RecordPartitioner(partitioner))
	testbed.Check(p.t, txn.BeginTransaction())
	return txn
}

func TestAnyOnePartitionerCostsNothingAndTwoGiveWholeTraces(t *testing.T) {
	p := newPipeline(t, 4)
	r := p.start()
	java := testbed.Producer(t, p.cfg.Kafka.Brokers, topic, kgo.RecordPartitioner(kgo.StickyKeyPartitioner(nil)))
	testbed.Check(t, java.Send(t.Context(), p.traces(200)...))
	p.expectClean()
	if copies := p.endOf(p.cfg.Kafka.ByTraceTopic); copies > 0 {
		t.Errorf("%d copies", copies)
	}

	roots, rest := halves(p.traces(200))
	txn := p.beginTransaction(kgo.StickyKeyPartitioner(nil))
	testbed.Check(t, txn.SendRecords(t.Context(), fakes.Keyed(roots...)...))
	p.write(fakes.Keyed(rest...)...)
	testbed.Check(t, txn.EndTransaction(t.Context(), kgo.TryCommit))
	p.expectClean()
	r.expectNoExceptions()
}

func TestAVerdictFromBeforeCopyingBringsItsTraceBackFromAnotherPartition(t *testing.T) {
	p := newPipeline(t, 4)
	p.shop = shop.New(shop.Options{Seed: 1, ErrorShare: 1})
	var sound, failing []shop.Fragment
	for _, f := range shop.Fragments(p.traces(50)...) {
		if slices.ContainsFunc(f.Spans(), func(s *tracepb.Span) bool { return s.GetStatus().GetCode() == tracepb.Status_STATUS_CODE_ERROR }) {
			failing = append(failing, f)
		} else {
			sound = append(sound, f)
		}
	}
	r := p.start()
	p.write(fakes.Keyed(sound...)...)
	testbed.Eventually(t, "the first verdicts", func() bool { return p.uncommitted() == 0 })
	p.write(fakes.Unkeyed(failing...))
	p.expectClean()
	if r.metric("traces_rescued_total") == 0 {
		t.Error("no trace was rescued")
	}
}

func TestReplicasAgreeOnHomesIfTheByTraceTopicGrowsBeforeItsFirstUse(t *testing.T) {
	const byTrace = "tail-sampler.by-trace"
	p := newPipeline(t, 4, kfake.SeedTopics(2, byTrace))
	first := p.start()
	testbed.Eventually(t, "a commit that names the width", func() bool {
		commits, _ := p.admin.FetchOffsets(t.Context(), p.cfg.Kafka.GroupID)
		return strings.Contains(commits[topic][0].Metadata, `"width":2`)
	})
	grown, err := p.admin.UpdatePartitions(t.Context(), 5, byTrace)
	testbed.Check(t, errors.Join(err, grown.Error()))
	second := p.start()
	second.await(1, "partitions_owned")
	second.awaitLog("its added partitions stay unused")
	p.scatter(p.traces(300), now)
	p.expectClean()
	first.expectNoExceptions()
}

func TestCopyingNeverStartsWhereKafkaRefusesIt(t *testing.T) {
	p := newPipeline(t, 2, kfake.SeedTopics(1, "tail-sampler.verdicts"))
	p.broker.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.CreateTopics}, Err: kerr.PolicyViolation, Count: -1})
	p.write(fakes.Unkeyed(shop.Fragments(p.traces(50)...)...))
	r := p.start()
	p.expectClean()
	r.await(1, "exceptions_total", "kind=cannot_repartition")
	r.awaitLog("kafka-topics.sh --create --topic tail-sampler.by-trace")
}

func TestTurningRepartitionOffStrandsNoCopy(t *testing.T) {
	p := newPipeline(t, 2)
	p.cfg.Kafka.Repartition = api.RepartitionAlways
	p.setRules(strings.Replace(keepErrors, "1s", "1h", 1))
	roots, rest := halves(p.traces(100))
	first := p.start()
	p.write(fakes.Keyed(roots...)...)
	testbed.Eventually(t, "the copies", func() bool { return first.metric("repartitioning") > 0 && p.uncommitted() == 0 })
	first.stop()

	p.cfg.Kafka.Repartition = api.RepartitionNever
	p.setRules(keepErrors)
	p.write(fakes.Keyed(rest...)...)
	p.start()
	p.expectClean()
}

func TestARepartitionedBacklogWaitsForItsSlowestPartition(t *testing.T) {
	p := newPipeline(t, 3)
	p.cfg.Kafka.Repartition = api.RepartitionAlways
	began := time.Now().Add(-time.Hour)
	p.scatter(p.traces(1000), func(i int) time.Time { return began.Add(time.Duration(i) * 50 * time.Millisecond) })
	stall := p.broker.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.Fetch}, Topic: topic, Partitions: []int32{2}, Err: kerr.KafkaStorageError, Count: -1})
	r := p.start()
	testbed.Check(t, stall.Wait(testbed.Context(t), 10))
	if judged := r.metric("verdicts_total"); judged > 0 {
		t.Errorf("%v traces were judged without a partition", judged)
	}
	stall.Remove()
	p.expectClean()
	r.expectNoExceptions()
}

func TestSeveralTopics(t *testing.T) {
	p := newPipeline(t, 1, kfake.SeedTopics(2, "more-spans"))
	p.cfg.Kafka.Topics = []string{topic, "more-spans"}
	other := testbed.Producer(t, p.cfg.Kafka.Brokers, "more-spans")
	roots, rest := halves(p.traces(200))
	first, second := fakes.Keyed(roots...), fakes.Keyed(rest...)
	for _, r := range slices.Concat(first, second) {
		r.Timestamp = time.Now()
	}
	p.write(first...)
	testbed.Check(t, other.SendRecords(t.Context(), second...))
	p.start()
	p.expectClean()
}

func TestCopiesThatAreStoredTwiceRepeatNothing(t *testing.T) {
	p := newPipeline(t, 2)
	p.cfg.Kafka.Repartition = api.RepartitionAlways
	p.setRules(strings.Replace(keepErrors, "1s", "1h", 1))
	first := p.start()
	first.await(1, "repartitioning")
	testbed.Eventually(t, "a commit that names the run", func() bool {
		commits, _ := p.admin.FetchOffsets(t.Context(), p.cfg.Kafka.GroupID)
		return strings.Contains(commits[topic][0].Metadata, `"run"`) && strings.Contains(commits[topic][1].Metadata, `"run"`)
	})
	noCommits := p.broker.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.OffsetCommit}, Err: kerr.UnknownServerError, Count: -1})
	traces := p.traces(200)
	p.scatter(traces, now)
	first.await(spansIn(traces), "spans_read_total")
	first.stop()
	once := p.endOf(p.cfg.Kafka.ByTraceTopic)

	noCommits.Remove()
	p.setRules(keepErrors)
	p.start()
	p.expectClean()
	if twice := p.endOf(p.cfg.Kafka.ByTraceTopic); twice < once*3/2 {
		t.Errorf("%d copies became only %d", once, twice)
	}
}

func TestAnAddedPartitionSplitsNoTrace(t *testing.T) {
	p := newPipeline(t, 1)
	r := p.start()
	p.send(10)
	r.await(1, "spans_read_total")
	_, err := p.admin.CreatePartitions(t.Context(), 1, topic)
	testbed.Check(t, err)
	roots, rest := halves(p.traces(50))
	second := fakes.Unkeyed(rest...)
	second.Partition = 1
	txn := p.beginTransaction(kgo.ManualPartitioner())
	testbed.Check(t, txn.SendRecords(t.Context(), second, fakes.Unkeyed(roots...)))
	testbed.Check(t, txn.EndTransaction(t.Context(), kgo.TryCommit))
	p.expectClean()
	if late := r.metric("late_spans_total"); late > 0 {
		t.Errorf("%v spans were late", late)
	}
}
