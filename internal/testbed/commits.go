package testbed

import (
	"context"
	"errors"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
)

// Ends is where the partitions of some topics ended at one time.
type Ends struct {
	admin   *kadm.Client
	offsets kadm.ListedOffsets
}

// ListEnds fails unless every topic exists and every partition answers.
func ListEnds(ctx context.Context, admin *kadm.Client, topics ...string) (Ends, error) {
	offsets, err := admin.ListEndOffsets(ctx, topics...)
	return Ends{admin, offsets}, errors.Join(err, offsets.Error())
}

// A Position is a group's commit in one partition, and that partition's end.
type Position struct {
	Commit   int64 // zero before the first commit
	Metadata string
	End      int64
}

func (e Ends) positions(ctx context.Context, group string) (positions []Position, err error) {
	commits, err := e.admin.FetchOffsets(ctx, group)
	if errors.Is(err, kerr.GroupIDNotFound) { // a new group has no commits
		err = nil
	}
	e.offsets.Each(func(end kadm.ListedOffset) {
		commit, _ := commits.Lookup(end.Topic, end.Partition)
		positions = append(positions, Position{Commit: max(commit.At, 0), Metadata: commit.Metadata, End: end.Offset})
	})
	return positions, errors.Join(err, commits.Error())
}

// All reports whether the group's present position meets a condition in every partition.
// It reports false if Kafka does not answer, so that a caller who waits asks again.
func (e Ends) All(ctx context.Context, group string, condition func(Position) bool) bool {
	positions, err := e.positions(ctx, group)
	for _, p := range positions {
		if !condition(p) {
			return false
		}
	}
	return err == nil
}

// Uncommitted counts the records between a group's commits and the ends of some topics.
// A commit that lies beyond its partition's end counts too, so zero means that all are exactly at the end.
func Uncommitted(ctx context.Context, admin *kadm.Client, group string, topics ...string) (records int64, err error) {
	ends, err := ListEnds(ctx, admin, topics...)
	if err != nil {
		return 0, err
	}
	positions, err := ends.positions(ctx, group)
	for _, p := range positions {
		records += max(p.End-p.Commit, p.Commit-p.End)
	}
	return records, err
}
