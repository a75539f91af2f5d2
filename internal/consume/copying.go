package consume

import (
	"cmp"
	"context"
	"iter"
	"math/rand/v2"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/tailrace/tailrace/internal/eventtime"
	"github.com/tailrace/tailrace/internal/kafka"
	"github.com/tailrace/tailrace/internal/platform/bufpool"
	"github.com/tailrace/tailrace/internal/platform/loop"
	"github.com/tailrace/tailrace/internal/repartition"
	"github.com/tailrace/tailrace/internal/window/journal"
)

const (
	// copyRound is about how many bytes of copies a partition makes before it stores them.
	copyRound = 2 << 20
	// spanFootprint is a generous guess at the memory that one span takes in the window at its home.
	spanFootprint = 100
	copyTimeout   = 10 * time.Second
)

// mustHandOn reports whether the group copies and this input partition does not yet. The caller holds mu.
func (p *partition) mustHandOn() bool {
	return p.source != nil && !p.input.Copying && p.c.view.Load().Misplaced && !p.c.cannotCopy.Load()
}

// steer brings an input partition in line with the group's view, and reports whether it may read.
// It runs between fetches, when the copies of all that was read are stored.
func (p *partition) steer(cursor *kafka.Cursor) (mayRead bool, err error) {
	c, view, rules := p.c, p.c.view.Load(), p.c.Rules()
	if int(p.name.Index) >= view.Counts[p.name.Topic] {
		return false, nil // the view has yet to list it
	}
	p.mu.Lock()
	p.source.Follow(view, c.now(), max(rules.RememberFor, 2*rules.DecisionWait))
	clean := view.Complete > eventtime.Beginning && !view.Misplaced && !p.source.Placement().Misplaced()
	// Reading past what was read before lets every verdict from before the copying count as handed on.
	if p.input.Copying && clean && p.position >= p.seen {
		p.log.Info("every trace lies in one partition again: copying ends")
		p.input.Copying, p.input.Copied, p.input.Time, p.input.Run, p.copier = false, p.position, 0, 0, nil
		p.Window.SetCopying(false)
	}
	mayRead = p.source.MayRead(view, p.estimate.Time(), c.Pool.Limit()/4/spanFootprint/int(max(c.ownedInputs.Load(), 1)))
	// A partition that has ever copied may meet a late span of a trace that it copied.
	handOn, needsCopier := p.mustHandOn(), p.input.HasCopied()
	width := c.width.Load()
	p.input.Width = cmp.Or(width, p.input.Width)
	if needsCopier && p.copier == nil && width > 0 {
		p.startRun(width)
	}
	// What it read between finding a misplaced span and the next view would only have to be read again.
	aboutToCopy := !p.input.Copying && p.source.Placement().Misplaced() && !c.cannotCopy.Load()
	mayRead = mayRead && !aboutToCopy && (!needsCopier || p.copier != nil)
	c.report(p, p.metadata())
	p.mu.Unlock()

	if !handOn {
		return mayRead, nil
	}
	if width > 0 {
		err = p.handOn(cursor, width)
	}
	return false, err
}

// startRun makes the copier. Only while all spans are copied does every owner make the same
// copies of a record, so only then is the run stored for the next. The caller holds mu.
func (p *partition) startRun(width int32) {
	run := p.input.Run
	if run == 0 {
		run = rand.Uint64() | 1
	}
	if p.input.Copying {
		p.input.Run = run
	}
	p.copier = repartition.NewCopier(p.c.kafka.ByTraceTopic, width, p.name, run, p.position)
}

// handOn begins to copy, once the traces that are closed have settled and a commit has them. The verdicts go to
// the by-trace topic first, and then the open traces are read again, and copied.
func (p *partition) handOn(cursor *kafka.Cursor, width int32) error {
	var verdicts iter.Seq[*journal.Entry]
	p.update(func() {
		p.handingOn = p.Window.MayHandOn()
		if p.handingOn {
			verdicts = p.Window.HandOn()
		}
	})
	if verdicts == nil {
		return nil
	}
	defer p.update(func() { p.handingOn = false })
	if err := p.c.copyBytes.Acquire(p.running, copyRound); err != nil {
		return err
	}
	defer p.c.copyBytes.Release(copyRound)
	for records := range repartition.NewCopier(p.c.kafka.ByTraceTopic, width, p.name, 0, 0).HandOn(verdicts) {
		if !p.write(p.running, records) {
			return p.running.Err()
		}
	}
	p.update(func() {
		p.log.Info("spans lie outside their traces' partitions, or the config asks for it: copying begins", "into", p.c.kafka.ByTraceTopic)
		p.position = p.Window.SetCopying(true)
		p.input.Copying, p.input.Copied, p.input.Run, cursor.Offset = true, p.position, 0, p.position
		p.startRun(width)
		p.wake.Notify()
	})
	return nil
}

// reserveCopies waits for the memory that the copies of one fetch may take.
func (p *partition) reserveCopies() (release func(), err error) {
	p.mu.Lock()
	copying := p.input.Copying
	p.mu.Unlock()
	if !copying {
		return func() {}, nil
	}
	return func() { p.c.copyBytes.Release(copyRound) }, p.c.copyBytes.Acquire(p.running, copyRound)
}

// endFetch returns the copies that the fetch has made. No commit passes them until storeCopies has. The caller holds mu.
func (p *partition) endFetch() []*kgo.Record {
	if p.source == nil {
		return nil
	}
	p.source.EndFetch(p.estimate.Time(), p.c.now())
	if p.copier == nil || p.copier.Bytes() == 0 {
		return nil
	}
	p.copies = make(chan struct{})
	return p.copier.Take()
}

// storeCopies reports false if the partition was given up first. It can then never be committed again.
func (p *partition) storeCopies(records []*kgo.Record) bool {
	if !p.write(p.finishing, records) {
		return false
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	close(p.copies)
	p.copies = nil
	return true
}

// write stores records in the by-trace topic, and tries until ctx ends.
func (p *partition) write(ctx context.Context, records []*kgo.Record) bool {
	attempts := 0
	stored := loop.Retry(ctx, p.log, "cannot write to the by-trace topic", func(ctx context.Context) error {
		ctx, cancel := context.WithTimeout(ctx, copyTimeout)
		defer cancel()
		attempts++
		err := p.c.Cluster.Write(ctx, records...)
		if kafka.IsMissingTopic(err) { // it was deleted under us
			_, _ = p.c.Cluster.Ensure(ctx, p.c.kafka.ByTraceTopic, int(p.c.width.Load()), p.c.kafka.Topics) // the next write tells
		}
		return err
	})
	if stored && attempts == 1 { // after a failure, the client may still be reading them
		for _, r := range records {
			bufpool.Put(r.Value)
		}
	}
	return stored
}
