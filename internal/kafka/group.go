package kafka

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/tailrace/tailrace/api"
)

// Member hears what a group gives and takes. The calls never overlap, and a
// rebalance waits for them.
type Member interface {
	Assigned([]Partition)
	// Revoked is the last chance to commit the partitions.
	Revoked([]Partition)
	// Lost means that another member may own them already.
	Lost([]Partition)
}

// Commit is a group's place in a partition.
type Commit struct {
	Offset   int64 // negative if the group has none
	Metadata string
	// Epoch is the LeaderEpoch of the furthest record that has been read, which may lie past Offset. It lets CursorAt
	// see a truncation (KIP-320). Zero means unknown; use WithEpoch, which can also say a partition's first epoch.
	Epoch int32

	firstEpoch bool // Epoch is known, and is zero
}

// WithEpoch returns the commit with a leader epoch, which is negative if it is unknown.
func (c Commit) WithEpoch(epoch int32) Commit {
	c.Epoch, c.firstEpoch = max(epoch, 0), epoch == 0
	return c
}

// leaderEpoch is the epoch as Kafka has it, with -1 for unknown.
func (c Commit) leaderEpoch() int32 {
	if c.Epoch > 0 || c.firstEpoch {
		return c.Epoch
	}
	return -1
}

// Group is a membership in a consumer group. It decides who reads what, and
// stores commits; the reading itself is Log's.
type Group struct {
	client        *kgo.Client
	name          string
	resubscribing sync.Mutex
	joined        chan struct{} // closed once client and name are set
}

// Join starts a membership. The options name the brokers and the group. Topics
// are named or matched as in Log.Topics, and one that matches later is assigned within 15 s.
func Join(options []kgo.Opt, topics []string, member func(*Group) Member, log *slog.Logger) (*Group, error) {
	g := &Group{joined: make(chan struct{})}
	m := member(g)
	tell := func(hear func([]Partition)) func(context.Context, *kgo.Client, map[string][]int32) {
		return func(_ context.Context, _ *kgo.Client, byTopic map[string][]int32) {
			<-g.joined
			var partitions []Partition
			for topic, indexes := range byTopic {
				for _, i := range indexes {
					partitions = append(partitions, Partition{topic, i})
				}
			}
			hear(partitions)
		}
	}
	client, err := kgo.NewClient(slices.Concat(options, subscription(topics), []kgo.Opt{
		kgo.DisableAutoCommit(),
		kgo.MetadataMaxAge(15 * time.Second), // so that added partitions soon have an owner
		kgo.OnPartitionsAssigned(tell(m.Assigned)),
		kgo.OnPartitionsRevoked(tell(m.Revoked)),
		kgo.OnPartitionsLost(tell(m.Lost)),
		kgo.AdjustFetchOffsetsFn(fetchNothing),
	})...)
	if err != nil {
		return nil, err
	}
	g.client = client
	g.name, _ = client.OptValue(kgo.ConsumerGroup).(string)
	close(g.joined)
	go g.logErrors(log)
	return g, nil
}

func subscription(topics []string) []kgo.Opt {
	if !slices.ContainsFunc(topics, api.IsTopicPattern) {
		return []kgo.Opt{kgo.ConsumeTopics(topics...)}
	}
	include, exclude := patternsOf(topics)
	return []kgo.Opt{kgo.ConsumeRegex(), kgo.ConsumeTopics(include...), kgo.ConsumeExcludeTopics(exclude...)}
}

func fetchNothing(context.Context, map[string]map[int32]kgo.Offset) (map[string]map[int32]kgo.Offset, error) {
	return map[string]map[int32]kgo.Offset{}, nil
}

// logErrors drains the client, which reports the group's troubles as fetches.
func (g *Group) logErrors(log *slog.Logger) {
	for {
		fetches := g.client.PollFetches(context.Background())
		if fetches.IsClientClosed() {
			return
		}
		fetches.EachError(func(_ string, _ int32, err error) {
			log.Warn("trouble with the Kafka consumer group", "group", g.name, "error", err)
		})
	}
}

// Leave ends the membership, waiting for the coordinator until ctx ends.
func (g *Group) Leave(ctx context.Context) {
	closed := make(chan struct{})
	go func() {
		defer close(closed)
		g.client.Close()
	}()
	select {
	case <-closed:
	case <-ctx.Done():
	}
}

// Commit stores commits and returns the partitions for which that succeeded.
// The broker does not check who owns a partition: the caller must.
func (g *Group) Commit(ctx context.Context, commits map[Partition]Commit) (stored []Partition, failure error) {
	offsets := map[string]map[int32]kgo.EpochOffset{}
	for p, c := range commits {
		if offsets[p.Topic] == nil {
			offsets[p.Topic] = map[int32]kgo.EpochOffset{}
		}
		offsets[p.Topic][p.Index] = kgo.EpochOffset{Epoch: c.leaderEpoch(), Offset: c.Offset}
	}
	names := map[[16]byte]string{} // newer brokers answer by topic ID
	ctx = kgo.PreCommitFnContext(ctx, func(request *kmsg.OffsetCommitRequest) error {
		for _, topic := range request.Topics {
			names[topic.TopicID] = topic.Topic
			for i := range topic.Partitions {
				p := &topic.Partitions[i]
				p.Metadata = new(commits[Partition{topic.Topic, p.Partition}].Metadata)
			}
		}
		return nil
	})
	g.client.CommitOffsetsSync(ctx, offsets, func(_ *kgo.Client, _ *kmsg.OffsetCommitRequest, response *kmsg.OffsetCommitResponse, err error) {
		if err != nil {
			failure = err
			return
		}
		for _, topic := range response.Topics {
			if topic.Topic == "" {
				topic.Topic = names[topic.TopicID]
			}
			for _, p := range topic.Partitions {
				if err := kerr.ErrorForCode(p.ErrorCode); err != nil {
					failure = err
				} else {
					stored = append(stored, Partition{topic.Topic, p.Partition})
				}
			}
		}
	})
	if errors.Is(failure, kerr.UnknownTopicID) && g.resubscribing.TryLock() {
		// The client never adopts a topic that was created again. This revokes its partitions, which waits for our caller.
		go func() {
			defer g.resubscribing.Unlock()
			topics := g.client.GetConsumeTopics()
			g.client.PurgeTopicsFromConsuming(topics...)
			g.client.AddConsumeTopics(topics...)
			g.client.ForceMetadataRefresh() // patterns are matched again
		}()
	}
	if failure == nil && len(stored) < len(commits) {
		failure = errors.New("the coordinator's answer left partitions out")
	}
	if failure != nil {
		failure = fmt.Errorf("committing to group %s: %w", g.name, failure)
	}
	return stored, failure
}
