package service

import (
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/tailrace/tailrace/api"
	"github.com/tailrace/tailrace/internal/demo/fakes"
	"github.com/tailrace/tailrace/internal/demo/shop"
	"github.com/tailrace/tailrace/internal/testbed"
	"github.com/tailrace/tailrace/internal/testbed/servers"
)

func TestTransactionsAndOffsetGaps(t *testing.T) {
	p := newPipeline(t, 2)
	p.memory.Cache = 0 // so that re-reading meets them too
	txn := testbed.Producer(t, p.cfg.Kafka.Brokers, topic, kgo.TransactionalID("tier-1"))
	p.start()
	for i := range 6 {
		commit, wanted := i%2 == 0, p.wanted
		testbed.Check(t, txn.BeginTransaction())
		testbed.Check(t, txn.Send(t.Context(), p.traces(30)...))
		if !commit {
			p.wanted = wanted
		}
		testbed.Check(t, txn.EndTransaction(t.Context(), kgo.TransactionEndTry(commit)))
	}
	p.expectClean() // the commit passes the last marker, too
}

func TestAMarkerFromANewLeaderIsNoTruncation(t *testing.T) {
	p := newPipeline(t, 1, kfake.NumBrokers(2))
	txn := testbed.Producer(t, p.cfg.Kafka.Brokers, topic, kgo.TransactionalID("tier-1"))
	testbed.Check(t, txn.BeginTransaction())
	testbed.Check(t, txn.Send(t.Context(), p.traces(30)...))
	testbed.Check(t, p.broker.MoveTopicPartition(topic, 0, 1-p.broker.LeaderFor(topic, 0)))
	testbed.Check(t, txn.EndTransaction(t.Context(), kgo.TryCommit))
	first := p.start()
	p.expectClean()
	first.stop()

	second := p.start()
	p.send(30)
	p.expectClean()
	second.expectNoExceptions()
}

func TestHandoversWithAWindowOpenAcrossLeadersSeeOnlyRealTruncations(t *testing.T) {
	p := newPipeline(t, 1, kfake.NumBrokers(2))
	p.setRules(strings.Replace(keepErrors, "1s", "1h", 1))
	changeLeader := func() { testbed.Check(t, p.broker.MoveTopicPartition(topic, 0, 1-p.broker.LeaderFor(topic, 0))) }
	p.send(30)
	changeLeader()
	p.send(30)
	changeLeader()
	for range 2 {
		r := p.start()
		r.await(60, "partition_open_traces")
		r.expectNoExceptions()
		r.stop()
	}

	// The commit is still at the start, and the new leader has only the first record.
	p.broker.ControlKey(int16(kmsg.OffsetForLeaderEpoch), func(request kmsg.Request) (kmsg.Response, error, bool) {
		response, _ := request.ResponseKind().(*kmsg.OffsetForLeaderEpochResponse)
		response.Topics = []kmsg.OffsetForLeaderEpochResponseTopic{{Topic: topic, Partitions: []kmsg.OffsetForLeaderEpochResponseTopicPartition{{EndOffset: 1}}}}
		return response, nil, true
	})
	p.start().await(1, "exceptions_total", "kind=truncation")
}

func TestAnAssignmentDoesNotAskForCommitsByThePartition(t *testing.T) {
	const partitions = 200
	p := newPipeline(t, partitions)
	var single atomic.Int32
	p.broker.ControlKey(int16(kmsg.OffsetFetch), func(r kmsg.Request) (kmsg.Response, error, bool) {
		request, _ := r.(*kmsg.OffsetFetchRequest)
		if request.RequireStable && len(request.Groups[0].Topics[0].Partitions) < partitions {
			single.Add(1)
		}
		return nil, nil, false
	})
	p.send(50)
	p.start()
	p.expectClean()
	if n := single.Load(); n > 0 {
		t.Errorf("%d requests for only some of the partitions", n)
	}
}

func TestRetentionOvertakesTheReader(t *testing.T) {
	p := newPipeline(t, 1)
	p.memory.Cache = 0
	r := p.start()
	p.send(30)
	p.expectClean()

	// It takes records that were read and are needed again, and records never read.
	delivered := slices.Clip(p.wanted)
	p.setRules("decision_wait: 1h\npolicies: [{name: errors, type: status_code, status_code: {status_codes: [ERROR]}}]")
	r.await(2, "rules_reloads_total")
	p.send(30)
	r.await(30, "partition_open_traces")
	lost := spansIn(p.wanted) - spansIn(delivered)
	noFetches := p.broker.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.Fetch}, Topic: topic, Err: kerr.KafkaStorageError, Count: -1})
	p.send(30)
	p.expire(topic)
	noFetches.Remove()
	p.setRules(keepErrors)

	p.wanted = delivered
	p.send(30)
	p.expectClean()
	if got := r.metric("spans_settled_total", "outcome=lost"); got != lost || r.metric("exceptions_total", "kind=retention") < 30 {
		t.Errorf("%v spans counted as lost, want %v", got, lost)
	}
}

func TestABrokerRestart(t *testing.T) {
	dir, port := t.TempDir(), servers.FreePort()
	p := newPipeline(t, 2, kfake.DataDir(dir), kfake.Ports(port))
	r := p.start()
	p.send(100)
	r.await(1, "spans_read_total")
	p.broker.Close()
	r.awaitLog("Kafka does not answer")
	p.broker = testbed.Broker(t, topic, 2, kfake.DataDir(dir), kfake.Ports(port))
	p.send(100)
	if audit := p.settle(); audit.Lost+audit.Stray > 0 {
		t.Fatal(audit)
	}
	r.expectNoExceptions()
}

func TestLeadersMove(t *testing.T) {
	p := newPipeline(t, 6, kfake.NumBrokers(3))
	p.memory.Cache = 0
	r := p.start()
	for range 4 {
		read := r.metric("spans_read_total")
		p.send(50)
		r.await(read+1, "spans_read_total")
		p.broker.ShufflePartitionLeaders()
	}
	p.expectClean()
	r.expectNoExceptions()
}

func TestAStalledPartitionCostsOnlyItself(t *testing.T) {
	p := newPipeline(t, 2)
	stall := p.broker.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.Fetch, kmsg.ListOffsets}, Topic: topic, Partitions: []int32{1}, Err: kerr.KafkaStorageError, Count: -1})
	var healthy []shop.Trace
	for _, trace := range p.traces(100) {
		records := fakes.Keyed(trace.Fragments...)
		if p.write(records...); trace.Failed && records[0].Partition == 0 {
			healthy = append(healthy, trace)
		}
	}
	p.start()
	testbed.Eventually(t, "the healthy partition's traces", func() bool { return p.backend.Has(healthy...) })
	stall.Remove()
	p.expectClean()
}

func TestWithoutTheRightToCreateTopics(t *testing.T) {
	p := newPipeline(t, 1)
	p.broker.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.CreateTopics}, Err: kerr.TopicAuthorizationFailed, Count: -1})
	p.send(20)
	p.write(&kgo.Record{Value: []byte("hello")})
	p.send(20)
	all := p.uncommitted()
	r := p.start()

	r.awaitLog("kafka-topics.sh --create --topic tail-sampler.verdicts --partitions 1")
	r.awaitLog("kafka-topics.sh --create --topic tail-sampler.dead-letter")
	testbed.Eventually(t, "the kept traces", func() bool { return p.backend.Has(p.wanted...) })
	if left := p.uncommitted(); left != all {
		t.Fatalf("%d records were committed with no journal", all-left)
	}
	testbed.Check(t, p.broker.CreateTopic(p.cfg.Kafka.VerdictsTopic, 1, nil))
	testbed.Eventually(t, "the commit up to the bad record", func() bool { return p.uncommitted() < all })
	if p.uncommitted() == 0 {
		t.Fatal("the bad record was committed with no dead-letter topic")
	}
	testbed.Check(t, p.broker.CreateTopic(p.cfg.Kafka.DeadLetterTopic, 1, nil))
	p.expectClean()
}

func TestAJournalThatIsGoneNeverBlocks(t *testing.T) {
	p := newPipeline(t, 1)
	first := p.start()
	p.send(50)
	p.expectClean()
	testbed.Check(t, p.broker.DeleteTopic(p.cfg.Kafka.VerdictsTopic))
	p.send(50)
	p.expectClean()
	first.stop()

	p.expire(p.cfg.Kafka.VerdictsTopic)
	second := p.start()
	p.send(50)
	p.expectClean()
	second.await(1, "exceptions_total", "kind=journal_expired")
}

func TestAnIdlePartitionNeedsNoJournal(t *testing.T) {
	p := newPipeline(t, 1)
	p.setRules(strings.Replace(keepErrors, "10m", "1ms", 1))
	first := p.start()
	p.send(50)
	p.expectClean()
	first.stop()

	p.expire(p.cfg.Kafka.VerdictsTopic)
	second := p.start()
	p.send(50)
	p.expectClean()
	second.expectNoExceptions()
}

func TestLosingTheListOfWhatIsOwedLosesNoSpanAndCountsNoneTwice(t *testing.T) {
	p := newPipeline(t, 1)
	p.backend.SetHook(backendDown)
	traces := p.traces(1000) // more than one probe of the backend takes from the list
	testbed.Check(t, p.producer.Send(t.Context(), traces...))
	ends, err := testbed.ListEnds(t.Context(), p.admin, topic)
	testbed.Check(t, err)
	first := p.start()
	first.await(spansIn(p.wanted), "spans_deferred_total")
	testbed.Eventually(t, "a commit of what is owed", func() bool {
		return ends.All(t.Context(), p.cfg.Kafka.GroupID, func(at testbed.Position) bool { return strings.Contains(at.Metadata, `"owed"`) })
	})

	p.expire(p.cfg.Kafka.VerdictsTopic)
	p.backend.SetHook(nil)
	first.awaitLog("the list of what is owed is gone")
	if audit := p.settle(); audit.Lost+audit.Stray > 0 {
		t.Error(audit)
	}
	if counted := first.metric("cost_read_spans_total"); counted != spansIn(traces) {
		t.Errorf("%v spans were counted as read, of %v", counted, spansIn(traces))
	}
}

func TestTheInputTopicIsCreatedAgain(t *testing.T) {
	p := newPipeline(t, 1)
	r := p.start()
	p.send(100)
	p.expectClean()
	counted := r.metric("cost_read_spans_total")
	testbed.Check(t, p.broker.DeleteTopic(topic))
	testbed.Check(t, p.broker.CreateTopic(topic, 1, nil))
	p.producer = testbed.Producer(t, p.cfg.Kafka.Brokers, topic)
	p.send(20)
	r.await(1, "exceptions_total", "kind=truncation")
	p.settle()
	r.await(counted+20, "cost_read_spans_total") // although their offsets have been read before

	// Once the group's client learns of the change, it fails commits as this does.
	p.broker.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.OffsetCommit}, Err: kerr.UnknownTopicID})
	p.send(20)
	r.awaitLog("partitions handed over")
	p.send(20)
	if audit := p.settle(); audit.Stray > 0 {
		t.Error(audit)
	}
}

func TestLosingPartitionsLosesNothing(t *testing.T) {
	p := newPipeline(t, 2)
	r := p.start()
	p.send(100)
	r.await(1, "spans_read_total")
	p.broker.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.Heartbeat}, Err: kerr.UnknownMemberID})
	r.awaitLog("partitions lost")
	p.send(100)
	if audit := p.settle(); audit.Lost+audit.Stray > 0 {
		t.Fatal(audit)
	}
}

func TestTheNewGroupProtocol(t *testing.T) {
	p := newPipeline(t, 2, kfake.BrokerConfigs(map[string]string{"group.consumer.heartbeat.interval.ms": "100"}))
	p.cfg.Kafka.GroupProtocol = api.GroupProtocolConsumer
	first := p.start()
	p.send(100)
	first.await(1, "spans_settled_total", "outcome=sent")
	p.send(100)
	p.start().await(1, "partitions_owned")
	first.stop()
	p.expectClean()
}
