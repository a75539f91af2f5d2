package consume

import (
	"context"

	"golang.org/x/sync/semaphore"

	"github.com/tailrace/tailrace/internal/kafka"
)

// A resumeFunc finds where a partition is read next. It is safe for concurrent use.
type resumeFunc func(context.Context, kafka.Partition) (kafka.Commit, error)

// resumeAtCommits resumes each partition of an assignment at its commit, or with none, at
// its start. So a partition that is added later is read whole.
func resumeAtCommits(cluster Cluster, group string, assigned []kafka.Partition) resumeFunc {
	topics := map[string]*topicCommits{}
	for _, name := range assigned {
		if topics[name.Topic] == nil {
			topics[name.Topic] = &topicCommits{asking: semaphore.NewWeighted(1)}
		}
		topics[name.Topic].partitions = append(topics[name.Topic].partitions, name)
	}
	return func(ctx context.Context, name kafka.Partition) (kafka.Commit, error) {
		commits, err := topics[name.Topic].get(ctx, cluster, group)
		if err != nil || commits[name].Offset >= 0 {
			return commits[name], err
		}
		starts, err := cluster.Starts(ctx, []kafka.Partition{name})
		return kafka.Commit{Offset: starts[name]}, err
	}
}

// topicCommits asks once for the commits of one topic's assigned partitions.
//
// The client describes the whole topic for each request, so a request for each partition would take
// quadratic time and memory. A request for all topics would let one topic's error hold up the rest.
type topicCommits struct {
	partitions []kafka.Partition
	asking     *semaphore.Weighted
	commits    map[kafka.Partition]kafka.Commit // nil until Kafka has answered
}

func (t *topicCommits) get(ctx context.Context, cluster Cluster, group string) (_ map[kafka.Partition]kafka.Commit, err error) {
	if err := t.asking.Acquire(ctx, 1); err != nil {
		return nil, err
	}
	defer t.asking.Release(1)
	if t.commits == nil {
		t.commits, err = cluster.Committed(ctx, group, t.partitions, true)
	}
	return t.commits, err
}
