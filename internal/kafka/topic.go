package kafka

import (
	"context"
	"errors"
	"fmt"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
)

// Exists reports whether the cluster has a topic.
func (l *Log) Exists(ctx context.Context, topic string) (bool, error) {
	_, err := l.Partitions(ctx, topic)
	if errors.Is(err, kerr.UnknownTopicOrPartition) {
		return false, nil
	}
	return err == nil, err
}

// Ensure creates one of the sampler's own topics unless it exists, and returns
// how many partitions it has. If it may not, the error says what to do.
func (l *Log) Ensure(ctx context.Context, topic string, partitions int) (int, error) {
	existing, err := l.Partitions(ctx, topic)
	if err == nil {
		return len(existing), nil
	}
	const brokersReplication = -1
	// Compaction, if it is the broker's default, would delete journal blocks and spans that share a key.
	policy := map[string]*string{"cleanup.policy": new("delete")}
	_, err = kadm.NewClient(l.client).CreateTopic(ctx, int32(partitions), brokersReplication, policy, topic)
	switch _, refused := errors.AsType[*kerr.Error](err); {
	case err == nil:
		return partitions, nil
	case errors.Is(err, kerr.TopicAlreadyExists):
		existing, err = l.Partitions(ctx, topic)
		return len(existing), err
	case refused:
		return 0, fmt.Errorf("cannot create topic %s (%w); create it with `kafka-topics.sh --create --topic %s "+
			"--partitions %d --config cleanup.policy=delete`, and let the sampler describe, read and write it", topic, err, topic, partitions)
	default:
		return 0, fmt.Errorf("creating topic %s: %w", topic, err)
	}
}
