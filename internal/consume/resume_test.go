package consume

import (
	"context"
	"errors"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/tailrace/tailrace/internal/kafka"
)

// deniesATopic has a commit at offset 7 for every partition, and fails any request that names the topic "denied".
type deniesATopic struct{ Cluster }

func (deniesATopic) Committed(_ context.Context, _ string, partitions []kafka.Partition, _ bool) (map[kafka.Partition]kafka.Commit, error) {
	commits := map[kafka.Partition]kafka.Commit{}
	for _, p := range partitions {
		if p.Topic == "denied" {
			return nil, kerr.TopicAuthorizationFailed
		}
		commits[p] = kafka.Commit{Offset: 7}
	}
	return commits, nil
}

func TestOneTopicsErrorHoldsUpNoOtherTopic(t *testing.T) {
	denied, allowed := kafka.Partition{Topic: "denied"}, kafka.Partition{Topic: "spans"}
	resume := resumeAtCommits(deniesATopic{}, "group", []kafka.Partition{denied, allowed})
	if _, err := resume(t.Context(), denied); !errors.Is(err, kerr.TopicAuthorizationFailed) {
		t.Errorf("the denied topic: got %v", err)
	}
	if commit, err := resume(t.Context(), allowed); err != nil || commit.Offset != 7 {
		t.Errorf("the other topic: got %+v, %v", commit, err)
	}
}
