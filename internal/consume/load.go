package consume

import (
	"context"
	"errors"
	"math/rand/v2"
	"slices"

	"github.com/cespare/xxhash/v2"

	"github.com/tailrace/tailrace/api"
	"github.com/tailrace/tailrace/internal/consume/journalstore"
	"github.com/tailrace/tailrace/internal/consume/links"
	"github.com/tailrace/tailrace/internal/eventtime"
	"github.com/tailrace/tailrace/internal/kafka"
	"github.com/tailrace/tailrace/internal/repartition"
	"github.com/tailrace/tailrace/internal/window"
	"github.com/tailrace/tailrace/internal/window/journal"
	"github.com/tailrace/tailrace/internal/window/memory"
	"github.com/tailrace/tailrace/internal/window/owed"
)

// inherited is what the last owner left in the journal.
type inherited struct {
	blocks   []journal.Block // oldest first
	snapshot journal.State
	segments []journal.Segment
	// loss says why something that matters could not be read.
	loss error
}

func (p *partition) journalReader(partition int32) journalstore.Reader {
	return journalstore.Reader{Log: p.c.Cluster, Journal: kafka.Partition{Topic: p.c.kafka.VerdictsTopic, Index: partition}, Source: p.name}
}

// load builds the window as the last owner committed it, and returns the cursor to read with.
func (p *partition) load(ctx context.Context, resume resumeFunc) (*kafka.Cursor, error) {
	commit, err := resume(ctx, p.name)
	if err != nil {
		return nil, err
	}
	m := journal.ParseMetadata(commit.Offset, commit.Metadata)
	from, err := p.inheritState(ctx, &m)
	if err != nil {
		return nil, err
	}
	if m.Chain != nil {
		// The slot is held until the window has the blocks, since only then can the pool take any of them back.
		if err := p.c.loads.Acquire(ctx, 1); err != nil {
			return nil, err
		}
		defer p.c.loads.Release(1)
		var loading memory.Usage
		defer p.c.Pool.Report(&loading, memory.Usage{})
		if err := p.inheritVerdicts(ctx, &m, &from, &loading); err != nil {
			return nil, err
		}
	}
	if from.loss != nil {
		p.c.Metrics.exception(journalExpired, 1)
		p.log.Warn("some settled traces may be judged again", "error", from.loss)
	}
	commit.Offset = m.Resume
	cursor := kafka.CursorAt(p.name, commit, m.Seen)
	p.install(m, cursor.Epoch(), from)
	return cursor, nil
}

// inheritState reads what is owed and the judge's snapshot. If the list of what is owed is gone, it changes
// the metadata to a fresh start at the committed offset, which repeats spans and loses none.
func (p *partition) inheritState(ctx context.Context, m *journal.Metadata) (from inherited, err error) {
	reader := p.journalReader(m.Partition)
	if m.Owed != nil {
		state, err := reader.State(ctx, *m.Owed)
		if errors.Is(err, journalstore.ErrGone) {
			*m = journal.Metadata{Offset: m.Offset, Resume: m.Offset, Seen: m.Seen, Wishes: m.Wishes}
			return inherited{loss: err}, nil
		}
		if err != nil {
			return from, err
		}
		from.segments = state.Segments
	}
	if m.Snapshot != nil {
		// Without the snapshot, the budgets and the policies only start afresh.
		if from.snapshot, err = reader.State(ctx, *m.Snapshot); err != nil && !errors.Is(err, journalstore.ErrGone) {
			return from, err
		}
	}
	return from, nil
}

// inheritVerdicts reads the chain's blocks. The newest come first, so that memory decides how far back we remember.
func (p *partition) inheritVerdicts(ctx context.Context, m *journal.Metadata, from *inherited, loading *memory.Usage) error {
	var usage memory.Usage
	share := p.c.Pool.Share(len(p.c.partitions(nil)))
	missing, err := p.journalReader(m.Partition).Walk(ctx, m.Chain.First, m.Chain.Last, func(b journalstore.Block) bool {
		old := len(from.blocks) > 0 && from.blocks[0].Time.Sub(b.Time) > p.c.Rules().RememberFor
		if !m.Chain.Needs(b.At) && !p.c.findRoom(!old && (usage[memory.Fixed] < share || p.c.Pool.Ample())) {
			if !old { // the blocks before this one are never read, so the count is too low
				for range journal.Entries(b.Entries) {
					p.c.Metrics.forgotten.Inc()
				}
			}
			return false
		}
		from.blocks = append(from.blocks, b.Block)
		usage[memory.Fixed] += window.BlockFootprint(b.Block)
		p.c.Pool.Report(loading, usage)
		return true
	})
	slices.Reverse(from.blocks)
	if !errors.Is(err, journalstore.ErrGone) {
		return err
	}
	// Retention takes old blocks in the normal course of things, and all of them if the partition is idle.
	goneBefore := m.Complete
	if len(from.blocks) > 0 {
		goneBefore = from.blocks[0].Time
	}
	if m.Chain.Needs(missing) || ageOf(goneBefore) < p.c.Rules().RememberFor {
		from.loss = err
	}
	return nil
}

// findRoom reports whether a load may take one more block. It takes memory from other partitions only if it is
// entitled to it. Otherwise its oldest verdicts would push out their newest, which late spans are most likely to need.
func (c *consumer) findRoom(entitled bool) bool {
	return c.Pool.Roomy() || entitled && c.admit() && !c.Pool.Tight()
}

func (p *partition) install(m journal.Metadata, epoch int32, from inherited) {
	c := p.c
	config := window.Config{
		Start: m.Resume, Seen: m.Seen, Blocks: from.blocks, Last: journal.Nowhere, Pace: from.snapshot.Time, Complete: m.Complete, Copied: m.Input.Copied,
		Pool: c.Pool, Decided: p.decided,
	}
	if m.Chain != nil {
		config.Last = m.Chain.Last
	}
	if p.calls != nil {
		config.Observer = p.calls
	}
	shares := p.budgetShares()
	config.Judge = c.learning.NewJudge(c.Rules(), shares)
	if err := config.Judge.Restore(from.snapshot.Judge); err != nil {
		p.log.Warn("the budgets and the policies start afresh", "error", err)
	}
	w := window.New(config)

	p.mu.Lock()
	defer p.mu.Unlock()
	p.Window, p.judge, p.sharedWith = w, config.Judge, shares
	p.stored = storedState{snapshot: m.Snapshot, owed: m.Owed, snapshotAt: c.now()} // no commit looks at it before there is a window
	p.Ledger = owed.NewLedger(rand.Uint64(), tenancyOf(c.Settings.Tenant), from.segments)
	p.wishes = links.ProgressAt(m.Wishes)
	p.position, p.seen, p.committed, p.epoch = m.Resume, m.Seen, m.Offset, epoch
	p.pace, p.journalAt, p.duplicates = eventtime.NewPace(config.Pace), -1, repartition.NewDuplicates(m.Duplicates)
	if last := from.snapshot; last.Stored > 0 {
		// Budgets earn during a handover too. The last trace was judged a window after it began.
		p.earlierPace = func() eventtime.Instant { return last.Time.Add(c.Rules().DecisionWait + ageOf(last.Stored)) }
	}
	if m.Chain != nil || m.Snapshot != nil || m.Owed != nil {
		p.journalAt = m.Partition
	}
	if p.isInput() {
		p.input, p.source = m.Input, repartition.NewSource(p.name, c.mode, m.Input.Placement, c.now())
		if p.input.Copying {
			w.SetCopying(true)
		}
	}
	p.changed()
	p.wake.Notify()
}

// tenancyOf digests the settings that say which tenant a span belongs to.
func tenancyOf(t api.Tenant) uint64 { return xxhash.Sum64String(t.Header + "\n" + t.Attribute) }
