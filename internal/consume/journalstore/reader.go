// Package journalstore reads and writes the journal's topic. Package journal has the formats.
package journalstore

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/tailrace/tailrace/internal/consume/spanlog"
	"github.com/tailrace/tailrace/internal/kafka"
	"github.com/tailrace/tailrace/internal/window/journal"
)

// Log is what a Reader needs of kafka.Log.
type Log interface {
	spanlog.Fetcher
	Written(context.Context, []kafka.Partition) (map[kafka.Partition]int64, error)
}

// ErrGone says that the journal lacks a record that a commit names, or that the record
// cannot be decoded. Any other error may pass, so the caller should try again.
var ErrGone = errors.New("part of the journal is gone")

// Reader reads the records about one partition.
type Reader struct {
	Log Log
	// Journal is the partition of the journal's topic that holds the records about Source.
	Journal, Source kafka.Partition
}

// scan visits the source's records from one journal offset up to another, as far as they exist.
func (r Reader) scan(ctx context.Context, from, to int64, maxBytes int, visit func(*kafka.Record) bool) error {
	key, cursor := journal.Key(r.Source), &kafka.Cursor{Partition: r.Journal, Offset: from}
	for more := true; more && cursor.Offset < to; {
		before := cursor.Offset
		_, err := spanlog.Fetch(ctx, r.Log, cursor, maxBytes, func(record *kafka.Record) bool {
			more = record.Offset < to && (!bytes.Equal(record.Key, key) || visit(record))
			return more
		})
		gap, isGap := errors.AsType[*kafka.GapError](err)
		switch {
		case isGap && gap.Truncated(), kafka.IsMissingTopic(err):
			return nil
		case err != nil && !isGap:
			return err
		case cursor.Offset == before:
			// Either the log ends here, or the replica that we read from is behind its leader.
			ends, err := r.Log.Written(ctx, []kafka.Partition{r.Journal})
			if err == nil && ends[r.Journal] > before {
				err = fmt.Errorf("reading %s at offset %d: %w", r.Journal, before, kafka.ErrNothingSent)
			}
			return err
		}
	}
	return nil
}

// Block is a block of verdicts, and when it was written.
type Block struct {
	journal.Block
	Written time.Time
	// Version1 blocks list only the newest record of a trace that was kept or vetoed.
	Version1 bool
}

// Walk follows a chain from its block at last back to first, until visit returns false. It holds only a few
// megabytes at a time. With ErrGone it returns the offset of the block that it could not read.
func (r Reader) Walk(ctx context.Context, first, last int64, visit func(Block) bool) (missing int64, err error) {
	const portion = 4 << 20
	for wanted, step := last, int64(64); wanted >= first && wanted != journal.Nowhere; {
		// The blocks that are not in the chain were written by a process that never committed them.
		var found []Block
		size, malformed := 0, error(nil)
		err := r.scan(ctx, max(first, wanted+1-step, 0), wanted+1, math.MaxInt, func(record *kafka.Record) bool {
			b, err := journal.UnmarshalBlock(record.Offset, record.Value)
			if record.Offset == wanted {
				malformed = err
			}
			if err != nil {
				return true
			}
			b.Time = record.Timestamp
			found, size = append(found, Block{b, time.Unix(0, int64(record.Timestamp)), journal.IsVersion1(record.Value)}), size+len(record.Value)
			for ; size > portion && len(found) > 1; found = found[1:] {
				size -= len(found[0].Entries)
				found[0], step = Block{}, max(step-1, 1)
			}
			return true
		})
		if err != nil {
			return 0, err
		}
		if len(found) == 0 || found[len(found)-1].At != wanted {
			return wanted, errors.Join(ErrGone, malformed)
		}
		for _, b := range slices.Backward(found) {
			if b.At != wanted {
				continue
			}
			if !visit(b) {
				return 0, nil
			}
			if b.Previous >= wanted { // it was written just after the topic was made again
				return wanted - 1, ErrGone
			}
			wanted = b.Previous
		}
		if size < portion/4 {
			step = min(2*step, 1<<20)
		}
	}
	return 0, nil
}

// State reads the state at a journal offset.
func (r Reader) State(ctx context.Context, at int64) (state journal.State, err error) {
	failure := ErrGone
	err = r.scan(ctx, at, at+1, 1, func(record *kafka.Record) bool {
		if state, failure = journal.UnmarshalState(record.Value); failure != nil {
			failure = errors.Join(ErrGone, failure)
		}
		state.Stored = record.Timestamp
		return false
	})
	if err != nil {
		return state, err
	}
	return state, failure
}

// Owed reads the first items of a segment, for as long as each fits but at least one, and returns the segment without them.
func (r Reader) Owed(ctx context.Context, s journal.Segment, fits func(*journal.Owed) bool) (items []journal.Owed, rest journal.Segment, err error) {
	var malformed error
	full := false
	err = r.scan(ctx, s.From, math.MaxInt64, 256<<10, func(record *kafka.Record) bool {
		block, err := journal.UnmarshalOwedBlock(record.Value)
		if err != nil || block.Writer != s.Writer || block.Number != s.Next {
			return true
		}
		s.From = record.Offset
		var listed []journal.Owed
		if listed, malformed = block.OwedTo(s.Destination); malformed != nil {
			return false
		}
		for ; s.Done < int64(len(listed)); s.Done++ {
			full = !fits(&listed[s.Done]) && len(items) > 0
			if full {
				return false
			}
			items = append(items, listed[s.Done])
		}
		s.Next, s.Done = s.Next+1, 0
		return s.Next <= s.Last
	})
	if err == nil && !full && s.Next <= s.Last {
		err = errors.Join(ErrGone, malformed)
	}
	return items, s, err
}
