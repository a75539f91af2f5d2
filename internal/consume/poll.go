package consume

import (
	"cmp"
	"context"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/tailrace/tailrace/internal/eventtime"
	"github.com/tailrace/tailrace/internal/kafka"
	"github.com/tailrace/tailrace/internal/platform/metric"
	"github.com/tailrace/tailrace/internal/window/journal"
)

// pollTimeout is how long a broker may take to answer before it counts as down.
const pollTimeout = 2 * time.Second

// listInputs finds the input's partitions. No window closes past the last listing, so an added partition is never missed.
func (c *consumer) listInputs(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, pollTimeout)
	defer cancel()
	at := c.now().Add(-kafka.ListingAge)
	listed, err := c.Cluster.Partitions(ctx, c.kafka.Topics...)
	if err != nil {
		return err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.listed = listed
	c.inputs.List(listed, at)
	return nil
}

func (c *consumer) listedInputs() []kafka.Partition {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.listed
}

// fetchReports reads the commits of the input partitions that do not report from within this process.
func (c *consumer) fetchReports() {
	c.mu.Lock()
	others := slices.DeleteFunc(slices.Clone(c.listed), c.reportsHere)
	c.mu.Unlock()
	if len(others) == 0 {
		return
	}
	ctx, cancel := context.WithTimeout(c.reading, pollTimeout)
	defer cancel()
	commits, _ := c.Cluster.Committed(ctx, c.kafka.GroupID, others, false) // without them, those partitions make no progress
	reports := make(map[kafka.Partition]journal.Metadata, len(commits))
	for name, commit := range commits {
		reports[name] = journal.ParseMetadata(max(commit.Offset, 0), commit.Metadata)
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	for name, report := range reports {
		if !c.reportsHere(name) {
			c.inputs.Report(name, report, c.now())
		}
	}
}

// reportsHere needs c.mu.
func (c *consumer) reportsHere(name kafka.Partition) bool {
	p := c.owned[name]
	return p != nil && p.reports
}

// report takes the state of an owned input partition, once all that it has read is checked and copied.
func (c *consumer) report(p *partition, m journal.Metadata) {
	c.mu.Lock()
	defer c.mu.Unlock()
	p.reports = true
	c.inputs.Report(p.name, m, c.now())
}

func (c *consumer) updateView() {
	wait := c.Rules().DecisionWait
	c.mu.Lock()
	defer c.mu.Unlock()
	view := c.inputs.View(c.now(), wait, !c.cannotCopy.Load())
	c.view.Store(view)
	if view.Misplaced || view.HasCopied {
		c.needsCopies.Notify()
	}
	if view.Misplaced || view.Copying || len(c.unanswered) > 0 || len(c.owned) == 0 {
		c.cadence.hurry()
	}
	c.Metrics.repartitioning.Set(metric.OneIf(view.Copying))
}

// poll asks for the ends of all input partitions, and of the owned ones of the by-trace
// topic. It does not wait for the answers, so a broker that is slow delays no other.
func (c *consumer) poll() {
	c.announceRules()
	c.updateView()
	rules := c.Rules()
	c.cadence.adjust(min(rules.DecisionWait, cmp.Or(rules.RootWait, rules.DecisionWait)))
	c.admit()
	c.mu.Lock()
	due := slices.Clone(c.listed)
	for name := range c.owned {
		if name.Topic == c.kafka.ByTraceTopic {
			due = append(due, name)
		}
	}
	due = slices.DeleteFunc(due, func(name kafka.Partition) bool { return c.polling[name] })
	for _, name := range due {
		c.polling[name] = true
	}
	c.mu.Unlock()
	if len(due) > 0 {
		c.loops.Go(func() { c.pollLeaders(due) })
	}
}

func (c *consumer) pollLeaders(partitions []kafka.Partition) {
	ctx, cancel := context.WithTimeout(c.reading, pollTimeout)
	defer cancel()
	asked, led := c.now(), make(map[kafka.Partition]bool, len(partitions))
	for _, some := range c.Cluster.ByLeader(ctx, partitions) {
		for _, name := range some {
			led[name] = true
		}
		c.loops.Go(func() { c.pollBroker(some) })
	}
	if leaderless := slices.DeleteFunc(partitions, func(name kafka.Partition) bool { return led[name] }); len(leaderless) > 0 {
		if c.reading.Err() == nil {
			c.Logger.Warn("Kafka does not answer", "error", "no leader is known for "+leaderless[0].String())
		}
		c.observe(leaderless, nil, asked, eventtime.Beginning)
	}
}

func (c *consumer) pollBroker(partitions []kafka.Partition) {
	ctx, cancel := context.WithTimeout(c.reading, pollTimeout)
	defer cancel()
	// The copies of all that the input stored before its complete time are in the by-trace topic before we ask.
	inputComplete, asked := c.view.Load().Complete, c.now()
	// Records behind an open transaction may belong to open traces, so the end must include them.
	ends, err := c.Cluster.Written(ctx, partitions)
	if err != nil && c.reading.Err() == nil {
		c.Logger.Warn("Kafka does not answer", "error", err)
	}
	c.observe(partitions, ends, asked, inputComplete)
}

// observe gives the outcome of a poll to the clocks. A partition that has no end in it was not answered.
func (c *consumer) observe(partitions []kafka.Partition, ends map[kafka.Partition]int64, asked, inputComplete eventtime.Instant) {
	answered, wait := c.now(), c.Rules().DecisionWait
	feed := func(clock *eventtime.Clock, name kafka.Partition, after eventtime.Instant) {
		if end, ok := ends[name]; ok {
			clock.Observe(eventtime.Bound{Offset: end, Before: answered, After: after}, wait)
		} else {
			clock.Fail(asked)
		}
	}
	var owned []*partition
	c.mu.Lock()
	for _, name := range partitions {
		if clock := c.inputs.Clock(name); clock != nil {
			feed(clock, name, asked)
		}
		if p := c.owned[name]; p != nil {
			owned = append(owned, p)
		}
	}
	c.mu.Unlock()

	// A backend that is down takes one probe at a time. If one partition always asked
	// first and owed only a trace that the backend refuses, the others would never be tried.
	rand.Shuffle(len(owned), func(i, j int) { owned[i], owned[j] = owned[j], owned[i] })
	for _, p := range owned {
		end, ok := ends[p.name]
		p.polled(end, ok, func(clock *eventtime.Clock) {
			if p.isInput() {
				feed(clock, p.name, asked)
			} else {
				feed(clock, p.name, min(asked, inputComplete))
			}
		})
	}

	c.mu.Lock()
	defer c.mu.Unlock()
	for _, name := range partitions {
		delete(c.polling, name)
		if _, ok := ends[name]; ok {
			delete(c.unanswered, name)
		} else if c.reading.Err() == nil {
			c.unanswered[name] = true
		}
	}
	c.Metrics.kafkaAnswered(len(c.unanswered) == 0)
}
