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
//
// One request serves them all. The client describes the whole topic for each request
// for commits, so a request for each partition would take quadratic time and memory.
func resumeAtCommits(cluster Cluster, group string, assigned []kafka.Partition) resumeFunc {
	var commits map[kafka.Partition]kafka.Commit // nil until Kafka has answered
	asking := semaphore.NewWeighted(1)
	commitOf := func(ctx context.Context, name kafka.Partition) (commit kafka.Commit, err error) {
		if err := asking.Acquire(ctx, 1); err != nil {
			return commit, err
		}
		defer asking.Release(1)
		if commits == nil {
			commits, err = cluster.Committed(ctx, group, assigned, true)
		}
		return commits[name], err
	}
	return func(ctx context.Context, name kafka.Partition) (kafka.Commit, error) {
		commit, err := commitOf(ctx, name)
		if err != nil || commit.Offset >= 0 {
			return commit, err
		}
		starts, err := cluster.Starts(ctx, []kafka.Partition{name})
		return kafka.Commit{Offset: starts[name]}, err
	}
}
