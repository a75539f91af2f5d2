package consume

import (
	"context"
	"errors"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/tailrace/tailrace/internal/kafka"
	"github.com/tailrace/tailrace/internal/platform/loop"
	"github.com/tailrace/tailrace/internal/repartition"
)

// askAgainAfter is how long a refusal of the by-trace topic is believed.
const askAgainAfter = 30 * time.Second

// superviseCopying samples the by-trace topic from the moment that it exists or is needed. It does
// so whatever the config says, so that no change of the config strands spans there.
func (c *consumer) superviseCopying() {
	var exists bool
	loop.Retry(c.reading, c.Logger, "cannot look for the by-trace topic", func(ctx context.Context) error {
		_, err := c.Cluster.Partitions(ctx, c.kafka.ByTraceTopic)
		exists = err == nil
		if kafka.IsMissingTopic(err) || errors.Is(err, kerr.TopicAuthorizationFailed) {
			return nil
		}
		return err
	})
	for c.reading.Err() == nil && (exists || c.needsCopies.Wait(c.reading)) {
		view := c.view.Load()
		err := c.prepareCopying(view)
		if err == nil {
			c.cannotCopy.Store(false)
			if err := c.participate(c.kafka.ByTraceGroup(), []string{c.kafka.ByTraceTopic}); err != nil {
				c.Logger.Error("cannot join the by-trace topic's group", "error", err)
			}
			return
		}
		if !errors.Is(err, kafka.ErrRefused) && !errors.Is(err, kerr.GroupAuthorizationFailed) {
			c.Logger.Warn("waiting for the by-trace topic", "error", err)
			loop.Sleep(c.reading, quickestPoll)
			continue
		}
		exists = false
		if c.mode == repartition.Always || view.HasCopied { // some traces already belong there
			c.Logger.Error("waiting for the by-trace topic", "error", err)
			loop.Sleep(c.reading, time.Second)
		} else if view.Misplaced {
			c.cannotCopy.Store(true)
			c.Metrics.exception(cannotRepartition, 1)
			c.Logger.Error("spans lie outside their traces' partitions, and Kafka does not let us copy them: such traces are judged in parts", "error", err)
			loop.Sleep(c.reading, askAgainAfter)
		}
	}
}

// prepareCopying makes sure that copies can be written and sampled, before any partition relies on that.
func (c *consumer) prepareCopying(view *repartition.View) error {
	ctx, cancel := context.WithTimeout(c.reading, copyTimeout)
	defer cancel()
	topic := c.kafka.ByTraceTopic
	width, err := c.Cluster.Ensure(ctx, topic, max(int(view.Width), view.Partitions), c.kafka.Topics)
	if err != nil {
		return err
	}
	if _, err := c.Cluster.Committed(ctx, c.kafka.ByTraceGroup(), []kafka.Partition{{Topic: topic}}, false); err != nil {
		return err
	}
	if err := c.Cluster.Write(ctx, &kgo.Record{Topic: topic}); err != nil { // a record without a value holds no spans
		return err
	}
	// Partitions that were added to the topic stay unused, since using them would move the homes of traces.
	commits, err := c.Cluster.Committed(ctx, c.kafka.GroupID, c.listedInputs(), false)
	if err != nil {
		return err
	}
	used := repartition.Width(int32(width), commits)
	if int(used) < width {
		c.Logger.Warn("the by-trace topic has grown since the group first saw it, and its added partitions stay unused", "partitions", width, "used", used)
	}
	c.width.Store(used)
	return nil
}
