package consume

import (
	"context"
	"log/slog"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/tailrace/tailrace/api"
	"github.com/tailrace/tailrace/internal/consume/links"
	"github.com/tailrace/tailrace/internal/kafka"
)

// Cluster is all that a consumer asks of Kafka. Package kafka documents each
// method. The simulation puts a cluster of its own in this place.
type Cluster interface {
	links.Log
	Partitions(ctx context.Context, topics ...string) ([]kafka.Partition, error)
	Starts(context.Context, []kafka.Partition) (map[kafka.Partition]int64, error)
	ByLeader(context.Context, []kafka.Partition) [][]kafka.Partition
	Retention(ctx context.Context, topic string) (time.Duration, error)
	Ensure(ctx context.Context, topic string, partitions int, like []string) (int, error)
	Write(context.Context, ...*kgo.Record) error

	Committed(ctx context.Context, group string, partitions []kafka.Partition, stable bool) (map[kafka.Partition]kafka.Commit, error)
	HasMembers(ctx context.Context, group string) (bool, error)
	Join(group string, topics []string, member func(Group) kafka.Member) (Group, error)
}

// Group is a membership in a consumer group, as kafka.Group is.
type Group interface {
	Commit(context.Context, map[kafka.Partition]kafka.Commit) (stored []kafka.Partition, err error)
	Leave(context.Context)
}

// Kafka is the real Cluster.
type Kafka struct {
	*kafka.Log
	// Journal does not compress, since trace IDs are random. Copies does.
	Journal, Copies *kafka.Producer
	Config          api.Kafka
	Connection      []kgo.Opt
	Logger          *slog.Logger
}

// Write takes records that are all for one topic.
func (k Kafka) Write(ctx context.Context, records ...*kgo.Record) error {
	if len(records) > 0 && records[0].Topic == k.Config.ByTraceTopic {
		return k.Copies.Write(ctx, records...)
	}
	return k.Journal.Write(ctx, records...)
}

// Join starts a membership in the given group.
func (k Kafka) Join(group string, topics []string, member func(Group) kafka.Member) (Group, error) {
	k.Config.GroupID = group
	options := slices.Concat(k.Connection, kafka.GroupOptions(k.Config))
	return kafka.Join(options, topics, func(g *kafka.Group) kafka.Member { return member(g) }, k.Logger)
}
