package kafka

import (
	"context"
	"errors"
	"log/slog"
	"math"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/tailrace/tailrace/internal/demo/fakes"
	"github.com/tailrace/tailrace/internal/testbed"
)

func visitAll(*Record) bool { return true }

func TestMetadataThatLacksTheTopicIDIsNoNewTopic(t *testing.T) {
	broker := testbed.Broker(t, only.Topic, 1)
	l, producer := newLog(t, broker, "")
	write(t, producer, "old")
	c := &Cursor{Partition: only}
	rest(t, l, c)
	answer, err := (&kmsg.MetadataRequest{Topics: []kmsg.MetadataRequestTopic{{Topic: &only.Topic}}}).RequestWith(t.Context(), producer.Client)
	testbed.Check(t, err)
	answer.Topics[0].TopicID = noTopicID
	var upgrading atomic.Bool
	broker.ControlKey(int16(kmsg.Metadata), func(kmsg.Request) (kmsg.Response, error, bool) {
		broker.KeepControl()
		return answer, nil, upgrading.Load()
	})
	for _, lacking := range []bool{true, false} {
		upgrading.Store(lacking)
		l, _ = newLog(t, broker, "") // with nothing cached
		c.route = nil
		if _, err := l.Read(t.Context(), c, 1, nil); err != nil || c.Offset != 1 || (c.route.topicID == noTopicID) != lacking {
			t.Fatalf("at offset %d: %v", c.Offset, err)
		}
	}
}

func TestFetchesThatStayEmptyBelowTheEndAreAnError(t *testing.T) {
	broker := testbed.Broker(t, only.Topic, 1)
	l, _ := newLog(t, broker, "")
	broker.ControlKey(int16(kmsg.Fetch), func(r kmsg.Request) (kmsg.Response, error, bool) {
		broker.KeepControl()
		response, _ := r.ResponseKind().(*kmsg.FetchResponse)
		response.Topics = []kmsg.FetchResponseTopic{{Partitions: []kmsg.FetchResponseTopicPartition{{LastStableOffset: 5, PreferredReadReplica: -1}}}}
		return response, nil, true
	})
	atEnd, below := &Cursor{Partition: only, Offset: 5}, &Cursor{Partition: only}
	for _, fails := range []bool{false, false, true, true} {
		_, err := l.Read(t.Context(), atEnd, 1, nil)
		testbed.Check(t, err)
		_, err = l.Read(t.Context(), below, 1, nil)
		if fails {
			testbed.WantError(t, "an empty fetch", err, "tiered storage")
		} else {
			testbed.Check(t, err)
		}
	}
}

func TestFetchesGrowWhileBehindOnASlowBroker(t *testing.T) {
	broker := testbed.Broker(t, only.Topic, 1)
	producer := testbed.Producer(t, broker.ListenAddrs(), only.Topic, kgo.ProducerBatchCompression(kgo.NoCompression()))
	l := NewLog(producer.Client, "", Limits{Fetches: 11, FetchBytes: 1 << 20, BatchBytes: 8 << 20})
	for range 30 {
		write(t, producer, strings.Repeat("x", 500_000))
	}
	var mu sync.Mutex
	var asked []int32
	broker.ControlKey(int16(kmsg.Fetch), func(r kmsg.Request) (kmsg.Response, error, bool) {
		request, _ := r.(*kmsg.FetchRequest)
		mu.Lock()
		defer mu.Unlock()
		asked = append(asked, request.MaxBytes>>20)
		time.Sleep(slowFetch)
		return nil, nil, false
	})
	c := &Cursor{Partition: only}
	for _, maxBytes := range []int{math.MaxInt, math.MaxInt, 1 << 20, math.MaxInt, math.MaxInt, math.MaxInt, math.MaxInt} {
		_, err := l.Read(t.Context(), c, maxBytes, visitAll)
		testbed.Check(t, err)
	}
	mu.Lock()
	defer mu.Unlock()
	if want := []int32{1, 2, 1, 4, 4, 4, 1}; !slices.Equal(asked, want) || c.Offset != 30 {
		t.Errorf("asked for %v MiB, want %v; at offset %d", asked, want, c.Offset)
	}
}

func TestAQuestionIsAskedAgainWhileABrokerIsSilent(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var attempts atomic.Int32
		began := time.Now()
		answer, err := hedge(t.Context(), func(ctx context.Context) (int32, error) {
			if attempt := attempts.Add(1); attempt > 2 {
				return attempt, nil
			}
			<-ctx.Done()
			return 0, ctx.Err()
		})
		if took := time.Since(began); answer != 3 || err != nil || took != 3*firstHedge {
			t.Errorf("attempt %d answered after %v: %v", answer, took, err)
		}
		time.Sleep(hedgeTimeout) // by which the silent attempts must have ended
	})
}

func TestAFrozenBrokerFailsNoQuestionAboutAnother(t *testing.T) {
	broker := testbed.Broker(t, only.Topic, 1, kfake.NumBrokers(3))
	testbed.Check(t, broker.MoveTopicPartition(only.Topic, 0, 0))
	// The client itself would wait for the frozen broker for longer than this test does.
	l, producer := newLog(t, broker, "", kgo.RequestTimeoutOverhead(15*time.Minute))
	write(t, producer, "0")
	var ignored atomic.Int32
	broker.Control(func(kmsg.Request) (kmsg.Response, error, bool) {
		broker.KeepControl()
		if broker.CurrentNode() != 2 {
			return nil, nil, false
		}
		ignored.Add(1)
		return nil, nil, true
	})
	ctx, cancel := context.WithTimeout(t.Context(), hedgeTimeout/2)
	defer cancel()
	for ignored.Load() == 0 {
		partitions, err := l.Partitions(ctx, only.Topic)
		testbed.Check(t, err)
		ends, err := l.Ends(ctx, partitions)
		testbed.Check(t, err)
		testbed.Check(t, l.ReadTo(ctx, &Cursor{Partition: only}, ends[only], visitAll))
	}
}

func TestIdleConnectionsAreClosed(t *testing.T) {
	broker := testbed.Broker(t, only.Topic, 1)
	l, _ := newLog(t, broker, "")
	before := time.Now()
	rest(t, l, &Cursor{Partition: only})
	l.conns.closeIdle(before)
	c := l.conns.take(broker.ListenAddrs()[0])
	if c == nil {
		t.Fatal("a connection in use was closed")
	}
	l.conns.put(broker.ListenAddrs()[0], c)
	l.conns.closeIdle(time.Now().Add(time.Second))
	if l.conns.take(broker.ListenAddrs()[0]) != nil || c.Close() == nil {
		t.Error("an idle connection is still open")
	}
}

// owner records the topics that a member has been given.
type owner struct{ topics sync.Map }

func (o *owner) Assigned(partitions []Partition) {
	for _, p := range partitions {
		o.topics.Store(p.Topic, true)
	}
}
func (*owner) Revoked([]Partition) {}
func (*owner) Lost([]Partition)    {}

func (o *owner) has(topic string) bool {
	_, has := o.topics.Load(topic)
	return has
}

func join(t *testing.T, broker *fakes.Broker, topics ...string) (*Group, *owner) {
	t.Helper()
	o := new(owner)
	options := []kgo.Opt{
		kgo.SeedBrokers(broker.ListenAddrs()...), kgo.ConsumerGroup("group"), kgo.HeartbeatInterval(100 * time.Millisecond), kgo.MetadataMinAge(50 * time.Millisecond),
	}
	g, err := Join(options, topics, func(*Group) Member { return o }, slog.Default())
	testbed.Check(t, err)
	t.Cleanup(func() { g.Leave(context.Background()) })
	testbed.Eventually(t, "an assignment", func() bool { return o.has(only.Topic) })
	return g, o
}

func TestATruncationAcrossAHandoverIsSeenIfTheCommitHasAnEpoch(t *testing.T) {
	broker := testbed.Broker(t, only.Topic, 1, kfake.NumBrokers(2))
	_, producer := newLog(t, broker, "")
	write(t, producer, "0", "1", "2")
	g, _ := join(t, broker, only.Topic)
	for range 2 {
		testbed.Check(t, broker.MoveTopicPartition(only.Topic, 0, 1-broker.LeaderFor(only.Topic, 0)))
	}
	broker.ControlKey(int16(kmsg.OffsetForLeaderEpoch), func(request kmsg.Request) (kmsg.Response, error, bool) {
		broker.KeepControl()
		response, _ := request.ResponseKind().(*kmsg.OffsetForLeaderEpochResponse)
		response.Topics = []kmsg.OffsetForLeaderEpochResponseTopic{{Topic: only.Topic, Partitions: []kmsg.OffsetForLeaderEpochResponseTopicPartition{{EndOffset: 1}}}}
		return response, nil, true
	})
	l, _ := newLog(t, broker, "")
	plain := Commit{Offset: 3, Metadata: "ours"}
	for commit, want := range map[Commit]int64{plain: 3, plain.WithEpoch(0): 1, {Offset: 3, Epoch: 1}: 1, {Offset: 1, Epoch: 1}: 3} {
		_, err := g.Commit(t.Context(), map[Partition]Commit{only: commit})
		testbed.Check(t, err)
		commits, err := l.Committed(t.Context(), "group", []Partition{only}, true)
		testbed.Check(t, err)
		resumed := commits[only]
		c := CursorAt(only, resumed, resumed.Offset)
		_, err = l.Read(t.Context(), c, math.MaxInt, visitAll)
		if _, gap := errors.AsType[*GapError](err); resumed != commit || c.Offset != want || gap != (want == 1) {
			t.Errorf("%+v came back as %+v; the cursor is at %d: %v", commit, resumed, c.Offset, err)
		}
	}

	// The log still reaches the commit, but not all that the last owner had read and settled.
	c := CursorAt(only, Commit{Epoch: 1}, 3)
	_, err := l.Read(t.Context(), c, math.MaxInt, visitAll)
	if gap, ok := errors.AsType[*GapError](err); !ok || *gap != (GapError{3, 1}) || c.Offset != 0 {
		t.Errorf("the cursor is at %d: %v", c.Offset, err)
	}
}

func TestPatternsMatchLaterTopicsAndNeverOurOwn(t *testing.T) {
	others := []string{"spans.verdicts", "spans.by-trace", "spans.dead-letter", "spans.rules", "old-spans", "aXb"}
	broker := testbed.Broker(t, only.Topic, 1, kfake.SeedTopics(1, others...), kfake.SeedTopics(1, "a.b"))
	l, _ := newLog(t, broker, "")
	topics := []string{"^spans", "a.b", "^sp"}
	g, o := join(t, broker, topics...)
	testbed.Check(t, broker.CreateTopic("spans-eu", 2, nil))
	want := []Partition{{"a.b", 0}, only, {"spans-eu", 0}, {"spans-eu", 1}}
	testbed.Eventually(t, "the new topic", func() bool {
		g.client.ForceMetadataRefresh()
		partitions, err := l.Partitions(t.Context(), topics...)
		return err == nil && slices.Equal(partitions, want) && o.has("spans-eu") && o.has("a.b")
	})
	if i := slices.IndexFunc(others, o.has); i >= 0 {
		t.Errorf("%s was assigned", others[i])
	}
	if _, err := l.Partitions(t.Context(), "^nothing"); !errors.Is(err, kerr.UnknownTopicOrPartition) {
		t.Errorf("with no match: %v", err)
	}
}
