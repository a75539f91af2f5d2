package kafka

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/tailrace/tailrace/internal/platform/loop"
)

// The timestamps by which ListOffsets is asked for a log's two ends.
const (
	latest   = -1
	earliest = -2
)

// Ends returns how far each partition can be read now. With an error it still
// returns those that answered.
func (l *Log) Ends(ctx context.Context, partitions []Partition) (map[Partition]int64, error) {
	return l.list(ctx, partitions, latest, readCommitted)
}

// Written is Ends with the records that an open transaction still hides.
func (l *Log) Written(ctx context.Context, partitions []Partition) (map[Partition]int64, error) {
	return l.list(ctx, partitions, latest, readUncommitted)
}

// Starts is Ends for the first offset that retention has left.
func (l *Log) Starts(ctx context.Context, partitions []Partition) (map[Partition]int64, error) {
	return l.list(ctx, partitions, earliest, readCommitted)
}

// Since is Ends for the first offset stamped at or after a time, and -1 where there is none.
func (l *Log) Since(ctx context.Context, partitions []Partition, t time.Time) (map[Partition]int64, error) {
	return l.list(ctx, partitions, max(t.UnixMilli(), 0), readCommitted)
}

// list asks the partitions' leaders, and asks again for a short while where a leader is changing.
func (l *Log) list(ctx context.Context, partitions []Partition, timestamp int64, isolation int8) (map[Partition]int64, error) {
	const patience = 2 * time.Second
	offsets, began := make(map[Partition]int64, len(partitions)), time.Now()
	// Nothing tells us that a silent broker has been replaced, so the leaders are looked up every second.
	for age, pause := time.Second, time.Duration(0); ; age, pause = freshMetadataAge, 250*time.Millisecond {
		byLeader, failure := l.groupByLeader(ctx, partitions, age)
		var mu sync.Mutex
		var asking sync.WaitGroup
		for leader, led := range byLeader {
			asking.Go(func() {
				answered, err := l.listAt(ctx, leader, led, timestamp, isolation)
				mu.Lock()
				defer mu.Unlock()
				maps.Copy(offsets, answered)
				failure = cmp.Or(failure, err)
			})
		}
		asking.Wait()
		partitions = slices.DeleteFunc(slices.Clone(partitions), func(p Partition) bool {
			_, answered := offsets[p]
			return answered
		})
		if len(partitions) == 0 {
			return offsets, nil
		}
		answer, answered := errors.AsType[*kerr.Error](failure)
		final := answered && (!answer.Retriable || errors.Is(answer, kerr.UnknownTopicOrPartition) && pause > 0)
		if final || time.Since(began) > patience || !loop.Sleep(ctx, pause) {
			return offsets, fmt.Errorf("offsets of %s: %w", partitions[0], cmp.Or(failure, errors.New("no answer")))
		}
	}
}

// groupByLeader sorts partitions by the broker that leads them. With an error it still returns those that have one.
func (l *Log) groupByLeader(ctx context.Context, partitions []Partition, age time.Duration) (byLeader map[int32][]Partition, failure error) {
	byLeader = map[int32][]Partition{}
	for topic, indexes := range indexesByTopic(partitions) {
		metadata, err := l.metadata(ctx, topic, age)
		if err != nil {
			failure = err
			continue
		}
		// A thousand callers may each ask about one partition, so nothing is allocated for the others.
		wanted := make(map[int32]bool, len(indexes))
		for _, index := range indexes {
			wanted[index] = true
		}
		for _, p := range metadata.Topics[0].Partitions {
			switch {
			case !wanted[p.Partition]:
			case p.Leader < 0:
				failure = kerr.LeaderNotAvailable
			default:
				byLeader[p.Leader] = append(byLeader[p.Leader], Partition{topic, p.Partition})
			}
			delete(wanted, p.Partition)
		}
		if len(wanted) > 0 {
			failure = kerr.UnknownTopicOrPartition
		}
	}
	return byLeader, failure
}

// listAt asks one broker. The client could find the leaders itself, but it might ask a frozen broker for them.
func (l *Log) listAt(ctx context.Context, broker int32, partitions []Partition, timestamp int64, isolation int8) (offsets map[Partition]int64, failure error) {
	request := kmsg.NewPtrListOffsetsRequest()
	request.ReplicaID, request.IsolationLevel = -1, isolation
	for topic, indexes := range indexesByTopic(partitions) {
		wanted := kmsg.ListOffsetsRequestTopic{Topic: topic}
		for _, index := range indexes {
			p := kmsg.NewListOffsetsRequestTopicPartition()
			p.Partition, p.Timestamp = index, timestamp
			wanted.Partitions = append(wanted.Partitions, p)
		}
		request.Topics = append(request.Topics, wanted)
	}
	response, err := request.RequestWith(ctx, l.client.Broker(int(broker)))
	if err != nil {
		return nil, err
	}
	offsets = make(map[Partition]int64, len(partitions))
	for _, topic := range response.Topics {
		for _, p := range topic.Partitions {
			if err := kerr.ErrorForCode(p.ErrorCode); err != nil {
				failure = err
			} else {
				offsets[Partition{topic.Topic, p.Partition}] = p.Offset
			}
		}
	}
	return offsets, failure
}

func indexesByTopic(partitions []Partition) map[string][]int32 {
	byTopic := map[string][]int32{}
	for _, p := range partitions {
		byTopic[p.Topic] = append(byTopic[p.Topic], p.Index)
	}
	return byTopic
}
