package topicscan

import (
	"testing"

	"github.com/tailrace/tailrace/internal/consume/journalstore"
	"github.com/tailrace/tailrace/internal/kafka"
	"github.com/tailrace/tailrace/internal/otlp"
	"github.com/tailrace/tailrace/internal/policy"
	"github.com/tailrace/tailrace/internal/window/journal"
)

func TestOnlyTheRecordsOfAVerdictThatKeptATraceAreSent(t *testing.T) {
	id, p := otlp.TraceID{1}, kafka.Partition{Topic: "spans"}
	var s standing
	add := func(outcome policy.Outcome, offsets ...int64) {
		e := &journal.Entry{ID: id, Verdict: policy.Verdict{Outcome: outcome}, Records: journal.Records{Offsets: offsets}}
		s.add(judgementOf(e, p, false, journalstore.Block{}))
	}
	// The trace was forgotten after its first record, and again before its last.
	add(policy.Unmatched, 50)
	add(policy.Kept, 40)
	add(policy.Kept, 30, 20)
	add(policy.Unmatched, 10)
	verdicts := Verdicts{traces: map[otlp.TraceID]standing{id: s}}
	for offset, want := range map[int64]State{10: Unsent, 20: Sent, 30: Sent, 40: Sent, 50: Unsent} {
		if got := verdicts.Of(id, p, offset); got != want {
			t.Errorf("offset %d has the state %d, want %d", offset, got, want)
		}
	}
}
