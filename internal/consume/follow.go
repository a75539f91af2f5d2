package consume

import (
	"errors"
	"math"

	"github.com/tailrace/tailrace/internal/consume/cost"
	"github.com/tailrace/tailrace/internal/consume/spanlog"
	"github.com/tailrace/tailrace/internal/consume/spanmetrics"
	"github.com/tailrace/tailrace/internal/eventtime"
	"github.com/tailrace/tailrace/internal/kafka"
	"github.com/tailrace/tailrace/internal/otlp"
	"github.com/tailrace/tailrace/internal/repartition"
	"github.com/tailrace/tailrace/internal/window"
)

// follow reads the partition into its window until it is stopped.
func (p *partition) follow(cursor *kafka.Cursor) {
	for failures := 0; p.wake.Wait(p.running); {
		err := p.catchUp(cursor)
		gap, isGap := errors.AsType[*kafka.GapError](err)
		if isGap {
			p.c.Metrics.gap(gap, p.log)
		}
		switch {
		case isGap && gap.Truncated():
			p.update(func() { p.member.restart(p, min(gap.To, p.committed), min(gap.To, p.seen)) })
			return
		case err == nil || isGap || p.running.Err() != nil:
			failures = 0
		default:
			failures++
			if failures > 1 { // one is routine, as when a leader moves
				p.log.Warn("cannot read from Kafka", "error", err)
			}
		}
	}
}

// catchUp reads until the polled end, or until it must wait for memory or for other partitions.
func (p *partition) catchUp(cursor *kafka.Cursor) error {
	for first := true; p.running.Err() == nil; first = false {
		if p.isInput() {
			if mayRead, err := p.steer(cursor); !mayRead {
				return err
			}
		}
		p.mu.Lock()
		// An end before our position is worth one fetch too, since that finds a truncation.
		behind := p.end > p.position || first && p.end != p.position && p.polls.Complete(math.MaxInt64) != eventtime.Beginning
		p.mu.Unlock()
		paused := behind && !p.c.admit()
		p.mu.Lock()
		p.paused = paused
		p.dispatch()
		p.mu.Unlock()
		if !behind || paused {
			return nil
		}
		before := cursor.Offset
		if err := p.readOnce(cursor); err != nil || cursor.Offset == before {
			return err
		}
	}
	return nil
}

// checkEvery is how many records, or KiB, a partition may read between two looks at the pool.
const checkEvery = 2048

// readOnce adds one fetch to the window, and stores the copies that it calls for.
func (p *partition) readOnce(cursor *kafka.Cursor) error {
	release, err := p.reserveCopies()
	if err != nil {
		return err
	}
	defer release()
	var (
		locked    bool
		spans     *spanmetrics.Batch
		costs     *cost.Batch
		now       eventtime.Instant
		unchecked int
	)
	lock := func() {
		if !locked { // once for the whole fetch
			locked, spans, costs, now = true, p.c.SpanMetrics.Borrow(), p.c.Cost.Borrow(), p.c.now()
			p.mu.Lock()
		}
	}
	_, err = p.c.spans.Read(p.running, cursor, math.MaxInt, nil, func(r *spanlog.Record) bool {
		lock()
		p.ingest(r, spans, costs, now)
		if p.copier != nil && p.copier.Bytes() >= copyRound {
			return false
		}
		// A compressed fetch can hold any number of records, so memory is checked within it too.
		unchecked += 1 + len(r.Raw.Value)>>10
		if unchecked < checkEvery {
			return true
		}
		unchecked = 0
		p.reportUsage()
		return !p.c.Pool.Full()
	})
	lock()
	spans.Release()
	costs.Release()
	p.position = max(p.position, cursor.Offset)
	p.seen = max(p.seen, p.position)
	p.epoch = max(p.epoch, cursor.Epoch())
	copies := p.endFetch()
	p.changed()
	p.mu.Unlock()
	if len(copies) > 0 && !p.storeCopies(copies) {
		return p.finishing.Err()
	}
	return err
}

// unreadable stands for the spans of a record that cannot be read. Their ID is the zero one.
var unreadable = []otlp.Fragment{{}}

// ingest adds a record to the clocks and to the window. The caller holds mu.
func (p *partition) ingest(r *spanlog.Record, spans *spanmetrics.Batch, costs *cost.Batch, now eventtime.Instant) {
	raw := r.Raw
	if raw.LogAppendTime && p.source != nil {
		p.appended.Append(raw.Offset, r.Written, raw.LeaderEpoch)
	}
	if r.Kind != repartition.Verdicts && p.estimate.Observe(r.Written, raw.OpensBatch) {
		p.pace.Follow(p.estimate.Time(), now)
	}
	if p.earlierPace != nil && raw.Offset >= p.seen {
		p.pace.Reach(p.earlierPace())
		p.earlierPace = nil
	}
	record := window.Record{Offset: raw.Offset, Fragments: r.Fragments, Tenant: r.Tenant, Written: r.Written, Pace: p.pace.Now()}
	// Windows that began before the first poll stay open until the whole backlog is read. Fetching their
	// kept spans again costs less than fresh memory for them all, unless they must be decompressed again.
	datedByBroker := raw.LogAppendTime && p.alone(p.c.view.Load())
	record.Uncached = raw.Offset < p.firstEnd && !datedByBroker && !raw.Compressed
	switch {
	case p.duplicates.Seen(&r.Header, raw.Offset, now):
		return
	case r.Gone:
		p.c.Metrics.gap(&kafka.GapError{From: r.Offset, To: r.Offset + 1}, p.log)
	case r.Kind == repartition.Verdicts:
		record.Verdicts = raw.Value
	case r.Err != nil:
		record.Fragments = unreadable
	case p.source != nil:
		record.Placed = p.source.Check(r.Fragments)
		if raw.Offset >= p.seen {
			spans.Add(r.Fragments)
			costs.Add(r.Tenant, r.Fragments)
		}
	}
	if toCopy := p.Window.Add(&record); len(toCopy) > 0 {
		p.copier.Copy(repartition.Original{
			Offset: raw.Offset, Written: r.Written, Tenant: r.Tenant, Size: len(raw.Value), Fragments: len(r.Fragments), Reader: r.Reader,
		}, toCopy)
	}
}
