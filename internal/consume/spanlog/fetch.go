package spanlog

import (
	"context"
	"time"

	"github.com/tailrace/tailrace/internal/kafka"
	"github.com/tailrace/tailrace/internal/platform/loop"
)

// Fetcher reads a partition as kafka.Log does.
type Fetcher interface {
	Read(ctx context.Context, c *kafka.Cursor, maxBytes int, visit func(*kafka.Record) bool) (kafka.Extent, error)
}

// Fetch is a Fetcher's Read for a caller who gives up on the records of a missing topic. A broker
// that has just started may not know a topic that exists, so Fetch reports one only if it stays missing.
func Fetch(ctx context.Context, f Fetcher, c *kafka.Cursor, maxBytes int, visit func(*kafka.Record) bool) (kafka.Extent, error) {
	const retries, pause = 10, 200 * time.Millisecond
	for left := retries; ; left-- {
		extent, err := f.Read(ctx, c, maxBytes, visit)
		if !kafka.IsMissingTopic(err) || left == 0 {
			return extent, err
		}
		if !loop.Sleep(ctx, pause) {
			return kafka.Extent{}, ctx.Err()
		}
	}
}
