package topicscan

import (
	"math"
	"slices"
	"time"

	"github.com/tailrace/tailrace/internal/consume/journalstore"
	"github.com/tailrace/tailrace/internal/kafka"
	"github.com/tailrace/tailrace/internal/otlp"
	"github.com/tailrace/tailrace/internal/policy"
	"github.com/tailrace/tailrace/internal/window/journal"
)

// Verdicts is what the service has committed about some traces, in the input and in the by-trace topic. The zero value knows of none.
type Verdicts struct {
	commits map[kafka.Partition]journal.Metadata // of the partitions that have one
	traces  map[otlp.TraceID]standing
}

// State is what the service has done with some spans. Of several, the highest holds for the whole trace.
type State uint8

const (
	// Sent spans were acknowledged by every backend, or refused.
	Sent State = iota
	// Unsent spans were dropped, or the service knows nothing of them.
	Unsent
	// Pending spans have yet to be judged or settled.
	Pending
	// Owed spans are kept, and some backend has yet to acknowledge them.
	Owed
)

// Of tells what the service has done with a trace's spans in one record of the input.
func (v *Verdicts) Of(id otlp.TraceID, p kafka.Partition, offset int64) State {
	s := v.traces[id]
	commit, isRead := v.commits[p]
	switch {
	case s.owed:
		return Owed
	case s.copyPending, isRead && offset >= commit.Resume && !s.covers(p, offset):
		return Pending
	case slices.ContainsFunc(s.judgements, func(j judgement) bool {
		return j.sent && (j.byTrace || j.source == p && j.sentFrom <= offset && offset <= j.sentThrough)
	}):
		return Sent
	}
	return Unsent
}

// Knows reports whether the journal has told anything about a trace.
func (v *Verdicts) Knows(id otlp.TraceID) bool {
	_, ok := v.traces[id]
	return ok
}

// Latest returns the journal's latest verdict on a trace and when it was recorded, or nil if it has none.
func (v *Verdicts) Latest(id otlp.TraceID) (verdict *policy.Verdict, recorded time.Time) {
	s := v.traces[id]
	for _, j := range s.originals() {
		if verdict == nil || j.recorded.After(recorded) {
			verdict, recorded = &j.verdict, j.recorded
		}
	}
	return verdict, recorded
}

// standing is what is known of one trace.
type standing struct {
	judgements  []judgement // one for each partition that has judged it
	owed        bool
	copyPending bool // the by-trace topic has a record of it that is not settled

	// These are only for a trace that was asked for by its ID.
	listed   map[position]bool // the records that its entries name
	unlisted bool              // its entries may leave some out
}

// originals leaves out the judgements that were only handed on. They repeat one from the input, and matter only if that is gone.
func (s *standing) originals() []judgement {
	judgements := slices.DeleteFunc(slices.Clone(s.judgements), func(j judgement) bool { return j.through < 0 && j.verdict.LinkedFrom.IsZero() })
	if len(judgements) == 0 {
		return s.judgements
	}
	return judgements
}

// position is a record's place.
type position struct {
	partition kafka.Partition
	offset    int64
}

// list joins an entry's records to those of the trace's other entries.
func (s *standing) list(e *journal.Entry, source kafka.Partition, b journalstore.Block) {
	if s.listed == nil {
		s.listed = map[position]bool{}
	}
	for _, offset := range e.Offsets {
		s.listed[position{source, offset}] = true
	}
	for _, offset := range e.OriginOffsets {
		s.listed[position{e.Origin, offset}] = true
	}
	s.unlisted = s.unlisted || listsOnlyNewest(e, b)
}

func listsOnlyNewest(e *journal.Entry, b journalstore.Block) bool {
	return b.Version1 && (e.Verdict.Sends() || e.Verdict.Outcome == policy.Vetoed) || e.Len() == journal.MaxOffsets
}

// chainEnds says that a partition's blocks before a time are gone. A trace that was judged soon after may have had entries in them.
func (s *standing) chainEnds(source kafka.Partition, at time.Time) {
	const soon = time.Minute
	s.unlisted = s.unlisted || slices.ContainsFunc(s.judgements, func(j judgement) bool {
		return j.source == source && j.recorded.Sub(at) < soon
	})
}

// judgement is one partition's latest verdict on a trace.
type judgement struct {
	source  kafka.Partition
	byTrace bool // the source is in the by-trace topic, so the verdict covers all input partitions
	sent    bool // by this verdict or an earlier one
	// Those verdicts sent the records between these offsets. Others were judged apart, once the trace had been forgotten.
	sentFrom, sentThrough int64
	verdict               policy.Verdict
	recorded              time.Time
	through               int64 // as journal.Entry.Through
	// These place the oldest input record that the entry names. The partition is the zero value if it names none.
	oldest   int64
	oldestIn kafka.Partition
}

func judgementOf(e *journal.Entry, source kafka.Partition, byTrace bool, b journalstore.Block) judgement {
	j := judgement{source: source, byTrace: byTrace, sent: e.Verdict.Sends(), verdict: e.Verdict, recorded: b.Written, through: e.Through()}
	j.sentFrom, j.sentThrough = math.MaxInt64, -1
	if j.sent && j.through >= 0 {
		j.sentFrom, j.sentThrough = e.Offsets[len(e.Offsets)-1], j.through
		if listsOnlyNewest(e, b) {
			j.sentFrom = 0
		}
	}
	if n := len(e.OriginOffsets); n > 0 {
		j.oldest, j.oldestIn = e.OriginOffsets[n-1], e.Origin
	} else if n := len(e.Offsets); n > 0 && !byTrace {
		j.oldest, j.oldestIn = e.Offsets[n-1], source
	}
	return j
}

// add takes a judgement that is not from a later block than those already added for its partition.
func (s *standing) add(j judgement) {
	i := slices.IndexFunc(s.judgements, func(known judgement) bool { return known.source == j.source })
	if i < 0 {
		s.judgements = append(s.judgements, j)
		return
	}
	known := &s.judgements[i]
	sent, from, through := known.sent || j.sent, min(known.sentFrom, j.sentFrom), max(known.sentThrough, j.sentThrough)
	// A window writes an entry again to keep it remembered. The verdict fell when it was first written.
	if j.through > known.through || j.through == known.through && j.verdict == known.verdict {
		*known = j
	}
	known.sent, known.sentFrom, known.sentThrough = sent, from, through
}

func (s *standing) covers(p kafka.Partition, offset int64) bool {
	return slices.ContainsFunc(s.judgements, func(j judgement) bool { return j.source == p && offset <= j.through })
}
