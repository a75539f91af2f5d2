package consume

import (
	"context"
	"maps"
	"math"
	"slices"
	"time"

	"github.com/tailrace/tailrace/internal/consume/driver"
	"github.com/tailrace/tailrace/internal/consume/journalstore"
	"github.com/tailrace/tailrace/internal/consume/links"
	"github.com/tailrace/tailrace/internal/otlp"
	"github.com/tailrace/tailrace/internal/platform/loop"
	"github.com/tailrace/tailrace/internal/repartition"
	"github.com/tailrace/tailrace/internal/window/journal"
)

// followLinks starts the two readers of the group's wishes. The first serves the traces
// that the windows remember, and so never waits for the second, which searches the journal.
func (c *consumer) followLinks() {
	for _, pass := range []func(*links.Reader) error{c.takeWishes, c.searchForWishes} {
		reader := links.NewReader(c.Cluster, c.kafka.VerdictsTopic, c.kafka.GroupID)
		c.everyPoll(func() {
			if c.Rules().FollowLinks {
				loop.Retry(c.reading, c.Logger, "cannot follow links", func(context.Context) error { return pass(reader) })
			}
		})
	}
}

// wishFor puts a wish in the outbox for each trace that the deliveries link to. It must come
// before they can be settled, so that the checkpoint which passes them has the wishes too.
func (p *partition) wishFor(deliveries []*driver.Delivery) {
	for _, d := range deliveries {
		if !d.Verdict.FollowLinks || d.Only != nil { // what is owed to one destination has been here before
			continue
		}
		targets, overLimit := links.Targets(d.ID, d.Parts)
		if len(targets) == 0 {
			continue
		}
		p.c.Metrics.linksFollowed.Add(float64(len(targets)))
		p.c.Metrics.linksOverLimit.Add(float64(overLimit))
		wish := d.Verdict.Wish(d.ID)
		p.mu.Lock()
		for _, id := range targets {
			p.outbox.Add(&journal.Entry{ID: id, Wish: wish})
		}
		p.mu.Unlock()
	}
}

func (c *checkpoint) storeWishes(ctx context.Context) error {
	p := c.p
	for _, record := range c.wishes {
		if err := p.c.journal.AppendWishes(ctx, p.c.kafka.GroupID, record); err != nil {
			return err
		}
		p.mu.Lock()
		p.outbox.Written()
		p.mu.Unlock()
	}
	return nil
}

// wishProgress returns the progress of each partition that is loaded.
func (c *consumer) wishProgress() map[*partition]links.Progress {
	all := map[*partition]links.Progress{}
	for _, p := range c.partitions(nil) {
		p.mu.Lock()
		if p.Window != nil {
			all[p] = p.wishes
		}
		p.mu.Unlock()
	}
	return all
}

// takeWishes gives the windows all new wishes. Partitions that have come equally far share a fetch.
func (c *consumer) takeWishes(reader *links.Reader) error {
	for more := true; more && c.admit(); {
		positions, err := c.wishPositions(reader)
		if err != nil {
			return err
		}
		more = false
		for len(positions) > 0 {
			batch, err := reader.Read(c.reading, positions[0])
			if err != nil {
				return err
			}
			if batch.Loss != nil {
				c.Metrics.exception(journalExpired, 1)
				c.Logger.Warn("some links may not be followed", "error", batch.Loss)
			}
			for _, p := range c.partitions(nil) {
				more = p.take(batch) && batch.More || more
			}
			positions = slices.DeleteFunc(positions, func(at int64) bool { return at <= max(batch.From, batch.Next) })
		}
	}
	return nil
}

// wishPositions lists the offsets from which partitions go on taking wishes, in order. It finds one for those that have none.
func (c *consumer) wishPositions(reader *links.Reader) (positions []int64, err error) {
	var start *int64
	for p, progress := range c.wishProgress() {
		if !progress.Started {
			if start == nil {
				offset, err := reader.Start(c.reading)
				if err != nil {
					return nil, err
				}
				start = &offset
			}
			progress = links.ProgressAt(start)
			p.update(func() { p.wishes = progress })
		}
		positions = append(positions, progress.Taken)
	}
	slices.Sort(positions)
	return positions, nil
}

// take gives the window its part of a batch. It reports false if the batch does not follow on what the partition has taken.
func (p *partition) take(batch links.Batch) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	from := p.wishes.Taken
	if p.Window == nil || p.handingOn || !p.wishes.Started || from < batch.From || from > max(batch.From, batch.Next) {
		return false
	}
	search, granted := false, map[grantKey]bool{}
	for _, wish := range batch.Wishes {
		if wish.At < from {
			continue
		}
		if p.mayHaveForgotten(&wish.Entry) {
			// Drop any verdict that came with the wish, since the search may find a newer one in this partition's journal.
			search, wish.Entry = true, journal.Entry{ID: wish.ID, Wish: wish.Wish}
		}
		p.grant(&wish.Entry, granted)
	}
	p.wishes.Advance(batch.Next, search)
	if len(batch.Wishes) > 0 {
		p.changed()
	}
	return true
}

// grantKey is equal for wishes that would have the same effect.
type grantKey struct {
	id      otlp.TraceID
	keepers string
	records int
}

// grant gives the window a wish, if it may be for one of its traces, and is not like one that was just granted.
// Each would store the trace's whole entry again, and thousands of traces may link to one large trace. The caller holds mu.
func (p *partition) grant(e *journal.Entry, granted map[grantKey]bool) {
	foundHere, key := len(e.Offsets) > 0, grantKey{e.ID, e.Wish.Keepers, e.Len()}
	if p.passedOn(e) || !foundHere && !p.Window.Knows(e.ID) && !p.mayHold(e.ID) || granted[key] {
		return
	}
	granted[key] = true
	if own := p.Window.Wish(e); own != nil {
		moved := own.MovedFrom(p.name)
		p.outbox.Add(&moved)
	}
}

// passedOn reports whether a wish is from an input partition to the by-trace topic, and this partition is of the input.
func (p *partition) passedOn(e *journal.Entry) bool { return p.isInput() && len(e.OriginOffsets) > 0 }

// mayHold reports whether a trace's spans would come to this partition. The caller holds mu.
func (p *partition) mayHold(id otlp.TraceID) bool {
	if !p.isInput() {
		return repartition.Home(id, p.budgetShares()) == p.name.Index
	}
	placement := p.source.Placement()
	if p.input.Copying || placement.Misplaced() { // any of the partitioners may be the one that ends this
		placement.RuledOut = 0
	}
	return placement.Allows(id, p.name.Index)
}

// mayHaveForgotten reports whether only the journal can tell what a wish means here. The caller holds mu.
func (p *partition) mayHaveForgotten(e *journal.Entry) bool {
	if p.Window.Forgotten() == journal.Nowhere || p.passedOn(e) || p.Window.Knows(e.ID) {
		return false
	}
	// Once spans have been misplaced, as when partitions are added, the present placement says nothing of where older traces lie.
	view := p.c.view.Load()
	everMisplaced := p.isInput() && (p.source.Placement().Misplaced() || view.Misplaced || view.HasCopied)
	return everMisplaced || p.mayHold(e.ID)
}

// searchForWishes serves the wishes for traces whose verdicts may have left memory. It reads them again, so that they take
// no memory while they wait. One pass over a partition's chain serves many, and the searches take at most a quarter of the time.
func (c *consumer) searchForWishes(reader *links.Reader) error {
	const enough = 16 << 10
	behind := c.wishProgress()
	maps.DeleteFunc(behind, func(_ *partition, progress links.Progress) bool { return progress.Done == progress.Taken })
	if len(behind) == 0 {
		return nil
	}
	began := time.Now()
	reached, end := int64(math.MaxInt64), int64(0)
	for _, progress := range behind {
		reached, end = min(reached, progress.Done), max(end, progress.Taken)
	}
	wanted := map[*partition][]links.Wish{}
	for count, more := 0, true; more && reached < end && count < enough; {
		batch, err := reader.Read(c.reading, reached)
		if err != nil {
			return err
		}
		reached, more = batch.Next, batch.More
		for p, progress := range behind {
			some := p.forgottenOf(batch, progress)
			wanted[p], count = append(wanted[p], some...), count+len(some)
		}
	}
	for p, progress := range behind {
		if err := p.search(wanted[p], min(reached, progress.Taken)); err != nil && p.running.Err() == nil {
			p.log.Warn("cannot search the journal for linked traces", "error", err)
		}
	}
	loop.Sleep(c.reading, 3*time.Since(began))
	return nil
}

// forgottenOf returns the wishes of a batch that await a search in this partition.
func (p *partition) forgottenOf(batch links.Batch, progress links.Progress) (wishes []links.Wish) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, wish := range batch.Wishes {
		if p.Window != nil && wish.At >= progress.Done && wish.At < progress.Taken && p.mayHaveForgotten(&wish.Entry) {
			wishes = append(wishes, wish)
		}
	}
	return wishes
}

// search looks for some wishes' traces among the forgotten verdicts, and then counts all wishes before an offset as done.
func (p *partition) search(wishes []links.Wish, done int64) error {
	if len(wishes) > 0 {
		var chain journalstore.Reader
		last := int64(journal.Nowhere)
		p.update(func() { chain, last = p.journalReader(p.journalAt), p.Window.Forgotten() })
		if err := links.Search(p.running, chain, last, wishes); err != nil {
			return err
		}
	}
	p.update(func() {
		if p.handingOn { // no verdict may change now, so the next search does it
			return
		}
		granted := map[grantKey]bool{}
		for i := range wishes {
			p.grant(&wishes[i].Entry, granted)
		}
		p.wishes.Done = min(max(p.wishes.Done, done), p.wishes.Taken)
	})
	return nil
}
