package kafka

import (
	"context"
	"errors"
	"fmt"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// Committed reads a group's commits without joining it. If stable, it fails
// while a transaction that would move one of them is undecided (KIP-447).
func (l *Log) Committed(ctx context.Context, group string, partitions []Partition, stable bool) (map[Partition]Commit, error) {
	commits := make(map[Partition]Commit, len(partitions))
	for _, p := range partitions {
		commits[p] = Commit{Offset: -1}
	}
	byTopic := indexesByTopic(partitions)
	// The client may first ask any broker for the coordinator and for the topics' IDs.
	response, err := hedge(ctx, func(ctx context.Context) (*kmsg.OffsetFetchResponse, error) {
		request := kmsg.NewPtrOffsetFetchRequest()
		request.Group, request.RequireStable = group, stable
		for topic, indexes := range byTopic {
			request.Topics = append(request.Topics, kmsg.OffsetFetchRequestTopic{Topic: topic, Partitions: indexes})
		}
		return request.RequestWith(ctx, l.client)
	})
	if err == nil {
		err = kerr.ErrorForCode(response.ErrorCode)
	}
	if errors.Is(err, kerr.GroupIDNotFound) {
		return commits, nil
	}
	if err != nil {
		return nil, fmt.Errorf("the commits of group %s: %w", group, err)
	}
	answered := 0
	for _, topic := range response.Topics {
		for _, p := range topic.Partitions {
			if err := kerr.ErrorForCode(p.ErrorCode); err != nil {
				return nil, fmt.Errorf("the commit of group %s on %s/%d: %w", group, topic.Topic, p.Partition, err)
			}
			commit := Commit{Offset: p.Offset}.WithEpoch(p.LeaderEpoch)
			if p.Metadata != nil {
				commit.Metadata = *p.Metadata
			}
			commits[Partition{topic.Topic, p.Partition}] = commit
			answered++
		}
	}
	if answered != len(partitions) || len(commits) != len(partitions) {
		return nil, fmt.Errorf("the commits of group %s: the answer does not match the question", group)
	}
	return commits, nil
}

// StartAtEnd commits the ends of some topics for a group that has never read any of them.
// Call it before joining: the broker takes such a commit only for an empty
// group, which settles the race between replicas that start together.
func (l *Log) StartAtEnd(ctx context.Context, group string, topics []string) error {
	partitions, err := l.Partitions(ctx, topics...)
	if err != nil {
		return err
	}
	commits, err := l.Committed(ctx, group, partitions, false)
	if err != nil {
		return err
	}
	for _, c := range commits {
		if c.Offset >= 0 {
			return nil
		}
	}
	ends, err := l.Ends(ctx, partitions)
	if err != nil {
		return err
	}
	var offsets kadm.Offsets
	for p, end := range ends {
		offsets.AddOffset(p.Topic, p.Index, end, -1)
	}
	err = kadm.NewClient(l.client).CommitAllOffsets(ctx, group, offsets)
	if errors.Is(err, kerr.UnknownMemberID) {
		return nil
	}
	return err
}
