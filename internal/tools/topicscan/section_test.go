package topicscan

import (
	"io"
	"log/slog"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/tailrace/tailrace/api"
	"github.com/tailrace/tailrace/internal/kafka"
	"github.com/tailrace/tailrace/internal/testbed"
	"github.com/tailrace/tailrace/internal/tools/console"
)

func connect(t *testing.T, brokers []string) *Cluster {
	cluster, err := Connect(t.Context(), api.Kafka{Brokers: brokers, ClientID: "test"}, slog.New(slog.DiscardHandler), console.NewProgress(io.Discard))
	testbed.Check(t, err)
	t.Cleanup(cluster.Close)
	return cluster
}

func TestAFetchOutlastsABrokerThatDoesNotKnowTheTopicYet(t *testing.T) {
	broker := testbed.Broker(t, "spans", 1)
	testbed.Check(t, testbed.Producer(t, broker.ListenAddrs(), "spans").SendRecords(t.Context(), &kgo.Record{}))
	broker.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.Fetch}, Err: kerr.UnknownTopicOrPartition, Count: 3})
	s := Section{Cursor: kafka.Cursor{Partition: kafka.Partition{Topic: "spans"}}, End: 1}
	visits := 0
	testbed.Check(t, connect(t, broker.ListenAddrs()).Step(t.Context(), &s, fullFetch, func(*kafka.Record) { visits++ }))
	if visits != 1 {
		t.Errorf("%d records were visited, want 1", visits)
	}
}

func TestAProducerWithAFastClockDoesNotEndARange(t *testing.T) {
	brokers := testbed.Broker(t, "spans", 1).ListenAddrs()
	producer, start := testbed.Producer(t, brokers, "spans"), time.Now().Add(-time.Hour).Truncate(time.Second)
	for i := range 60 {
		written := start.Add(time.Duration(i) * time.Second)
		if i == 15 {
			written = written.Add(30 * time.Minute)
		}
		testbed.Check(t, producer.SendRecords(t.Context(), &kgo.Record{Timestamp: written}))
	}
	sections, err := connect(t, brokers).Sections(t.Context(), []kafka.Partition{{Topic: "spans"}}, Range{start.Add(10 * time.Second), start.Add(30 * time.Second)})
	testbed.Check(t, err)
	if s := sections[0]; s.Offset != 10 || s.End != 30 {
		t.Errorf("got offsets %d to %d, want 10 to 30", s.Offset, s.End)
	}
}
