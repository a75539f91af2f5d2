package policy

import (
	"fmt"

	"github.com/tailrace/tailrace/api"
)

// rare keeps the first traces of each group in a period.
type rare struct {
	grouping
	state    int
	settings api.Rare
}

type rareCounts struct {
	groups[int64]
	allowed int64 // per group, in this partition
	since   seconds
}

func (c *compiler) rare(b *api.Rare) node {
	c.selective = true
	traces := b.Traces
	state := c.addGroupState(&b.Grouping, fmt.Sprint("rare ", traces, b.Period), func(partitions, size int) state {
		// Rounded up, because a group's only trace may come to any partition.
		return &rareCounts{groups: newGroups[int64](size), allowed: (traces-1)/int64(partitions) + 1}
	})
	return &rare{c.grouping(&b.Grouping), state, *b}
}

func (r *rareCounts) start(at seconds) { r.since = at }

func (n *rare) vote(t *trace, _ uint64) vote {
	if t.states == nil {
		return vote{keep: true}
	}
	counts := t.states[n.state].(*rareCounts)
	if now := t.at.Seconds(); now-counts.since >= n.settings.Period.Std().Seconds() {
		clear(counts.entries)
		counts.rest, counts.since = 0, now
	}
	seen := counts.entry(n.of(t.Summary))
	*seen++
	return vote{keep: *seen <= counts.allowed}
}

func (n *rare) outlook(*trace) outlook { return open }

func (n *rare) explain(e *evidence) string {
	return e.dependsOnTraffic("it must be among the first %d in %s with %s", n.settings.Traces, n.settings.Period, n.grouping)
}
