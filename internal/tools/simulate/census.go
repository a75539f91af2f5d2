package simulate

import (
	"github.com/tailrace/tailrace/internal/eventtime"
	"github.com/tailrace/tailrace/internal/tools/replay"
	"github.com/tailrace/tailrace/internal/tools/topicscan"
)

// census counts what one stream holds, or all of them.
type census struct {
	seen        Amount
	services    tally
	groupings   []*grouping
	first, last eventtime.Instant // when records were written; meaningless while no span is seen
	unreadable  topicscan.Unreadable
	invalid     int // spans
	arrivals    arrivals
	types       types
	sides       []*side
	pairs       *pairs // nil with one side
}

func (s Simulation) newCensus(candidates []replay.Candidate, plan *replay.Plan) *census {
	c := &census{services: tally{}, arrivals: newArrivals(lookback(candidates)), types: newTypes(candidates[0], s.Tenants)}
	for _, key := range s.By {
		c.groupings = append(c.groupings, newGrouping(key, s.Tenants))
	}
	for _, candidate := range candidates {
		c.sides = append(c.sides, newSide(candidate, plan, c))
	}
	if len(candidates) > 1 {
		c.pairs = newPairs(lookback(candidates))
	}
	return c
}

func (c *census) see(r *replay.Record) {
	if r.Err != nil {
		c.unreadable.Add(1, r.Err)
	}
	for i := range r.Fragments {
		p := &r.Fragments[i]
		if p.ID.IsZero() {
			c.invalid += p.Len
			if c.unreadable.Reason == nil {
				c.unreadable.Reason = p.Fault()
			}
			continue
		}
		c.cover(r.Date, r.Date)
		c.seen.add(c.services.addServices(p.Portions(), 0))
		for _, g := range c.groupings {
			g.see(r.Tenant, p)
		}
		c.arrivals.see(p.ID, r.Date)
		c.types.see(r.Tenant, p)
	}
}

func (c *census) cover(first, last eventtime.Instant) {
	if c.seen.Spans == 0 {
		c.first, c.last = first, last
	}
	c.first, c.last = min(c.first, first), max(c.last, last)
}

func (c *census) finish() {
	c.arrivals.finish()
	for _, g := range c.groupings {
		g.finish()
	}
	for _, s := range c.sides {
		s.services.within(c.services)
		for i, g := range c.groupings {
			s.groups[i].within(g.input)
		}
	}
	if c.pairs != nil {
		c.pairs.finish()
	}
}

func (c *census) add(other *census) {
	if other.seen.Spans > 0 {
		c.cover(other.first, other.last)
	}
	c.seen.add(other.seen)
	c.services.add(other.services)
	for i, g := range c.groupings {
		g.input.add(other.groupings[i].input)
	}
	c.unreadable.Add(other.unreadable.Records, other.unreadable.Reason)
	c.invalid += other.invalid
	c.arrivals.add(&other.arrivals)
	c.types.add(&other.types)
	for i, s := range c.sides {
		s.add(other.sides[i])
	}
	if c.pairs != nil {
		c.pairs.add(other.pairs)
	}
}
