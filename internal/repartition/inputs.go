package repartition

import (
	"slices"
	"time"

	"github.com/tailrace/tailrace/internal/eventtime"
	"github.com/tailrace/tailrace/internal/kafka"
	"github.com/tailrace/tailrace/internal/kafka/partitioner"
	"github.com/tailrace/tailrace/internal/window/journal"
)

// View is the state of the whole input at one moment. It never changes.
type View struct {
	// Complete is the instant before which all that the input stored has been checked, and has reached its home.
	Complete eventtime.Instant
	// Listed is the instant until which the input had no other partitions than those in Counts.
	Listed eventtime.Instant
	// Misplaced says that every input partition must copy, and Copying that some do.
	Misplaced, Copying bool
	// Slowest is the producers' time in the partition that is furthest behind while spans are misplaced, and otherwise Forever.
	Slowest eventtime.Instant
	// Counts has the number of partitions of each input topic.
	Counts     map[string]int
	Partitions int // of all of them
	// HasCopied says that some traces belong to the by-trace topic, even if copying has ended.
	HasCopied bool
	// Width is how many partitions of the by-trace topic the group uses, or zero if it has not chosen.
	Width int32
}

// Inputs follows all input partitions, whoever owns them. It is not safe for concurrent use.
type Inputs struct {
	inputs map[kafka.Partition]*input
	counts map[string]int
	listed eventtime.Instant // the list of partitions was complete until then
}

type input struct {
	clock  eventtime.Clock
	report journal.Input
	// checked is the offset before which the owner has checked, and where need be copied, every record.
	checked  int64
	complete eventtime.Instant
	// progressed is when checked or complete last moved.
	progressed eventtime.Instant
	// stalled is set when a partition stops making progress, and stays set until it has caught up.
	stalled bool
}

// List takes the partitions that existed at an instant.
func (in *Inputs) List(partitions []kafka.Partition, at eventtime.Instant) {
	in.listed = at
	if len(partitions) == len(in.inputs) && !slices.ContainsFunc(partitions, func(p kafka.Partition) bool { return in.inputs[p] == nil }) {
		return
	}
	known := in.inputs
	in.inputs, in.counts = map[kafka.Partition]*input{}, map[string]int{}
	for _, p := range partitions {
		in.counts[p.Topic]++
		in.inputs[p] = known[p]
		if known[p] == nil {
			in.inputs[p] = &input{complete: eventtime.Beginning, progressed: at}
		}
	}
}

// Clock returns the clock of a partition for the caller to feed, or nil if it is not listed.
func (in *Inputs) Clock(p kafka.Partition) *eventtime.Clock {
	if i := in.inputs[p]; i != nil {
		return &i.clock
	}
	return nil
}

// Report takes the state of a partition, from its commit or from its owner in this process.
func (in *Inputs) Report(p kafka.Partition, m journal.Metadata, now eventtime.Instant) {
	i := in.inputs[p]
	if i == nil {
		return
	}
	checked := m.Seen
	if m.Input.Copying {
		checked = m.Input.Copied
	}
	if checked != i.checked {
		i.progressed = now
	}
	i.report, i.checked = m.Input, checked
}

// Patience is how long windows wait for a partition that makes no progress, while no span is out of place.
func Patience(wait time.Duration) time.Duration { return max(wait/2, 5*time.Second) }

// View joins the reports. Unless canCopy, misplaced spans hold no window back.
func (in *Inputs) View(now eventtime.Instant, wait time.Duration, canCopy bool) *View {
	v := &View{Complete: in.listed, Listed: in.listed, Slowest: eventtime.Forever, Counts: in.counts, Partitions: len(in.inputs)}
	var placement partitioner.Placement
	newest := eventtime.Beginning
	for _, i := range in.inputs {
		complete := i.clock.Complete(i.checked)
		if complete != i.complete {
			i.complete, i.progressed = complete, now
		}
		i.clock.Forget(i.checked)
		placement, newest = placement.Join(i.report.Placement), max(newest, complete)
		v.Copying, v.Width = v.Copying || i.report.Copying, max(v.Width, i.report.Width)
		v.HasCopied = v.HasCopied || i.report.HasCopied()
	}
	v.Misplaced = placement.Misplaced()

	// Measuring against the newest partition makes an outage of the whole cluster count against none.
	overdue := newest.Add(-Patience(wait))
	for _, i := range in.inputs {
		i.stalled = i.progressed < overdue || i.stalled && i.complete < overdue
		switch mustCopy := v.Misplaced && canCopy; {
		case mustCopy && !i.report.Copying:
			v.Complete, v.Slowest = eventtime.Beginning, eventtime.Beginning // it has yet to hand on its traces
		case mustCopy:
			const live = 3 * time.Second
			v.Complete = min(v.Complete, i.complete)
			if now.Sub(i.complete) > live {
				v.Slowest = min(v.Slowest, i.report.Time)
			}
		case !i.stalled:
			v.Complete = min(v.Complete, i.complete)
		}
	}
	return v
}
