package consume

import (
	"context"
	"log/slog"
	"sync"
	"time"

	"github.com/tailrace/tailrace/internal/consume/driver"
	"github.com/tailrace/tailrace/internal/consume/links"
	"github.com/tailrace/tailrace/internal/consume/servicegraph"
	"github.com/tailrace/tailrace/internal/eventtime"
	"github.com/tailrace/tailrace/internal/export"
	"github.com/tailrace/tailrace/internal/export/delivery"
	"github.com/tailrace/tailrace/internal/kafka"
	"github.com/tailrace/tailrace/internal/platform/loop"
	"github.com/tailrace/tailrace/internal/policy"
	"github.com/tailrace/tailrace/internal/repartition"
	"github.com/tailrace/tailrace/internal/window"
	"github.com/tailrace/tailrace/internal/window/journal"
	"github.com/tailrace/tailrace/internal/window/memory"
)

// partition is one owned partition: its window, its clocks, and the goroutines that
// do its I/O. One reads, and each queue and each destination that is owed has one while it has work.
type partition struct {
	c      *consumer
	member *member
	name   kafka.Partition
	log    *slog.Logger
	stream *export.Stream
	wake   loop.Signal // there may be more to read

	// Nothing starts once running has ended, and nothing goes on once finishing has.
	running, finishing         context.Context
	stopRunning, stopFinishing context.CancelFunc
	workers                    sync.WaitGroup

	reports bool        // under consumer.mu: the group's view gets its state from us, and not from its commits
	stored  storedState // under member.committing

	// mu guards the rest.
	mu sync.Mutex
	// Its Window is nil until the journal is loaded, and once the partition is closed.
	driver.Driver
	judge      *policy.Judge
	sharedWith int // the number of partitions that share the budgets
	usage      memory.Usage
	held       window.Stats // as of the last change

	position  int64 // the next offset to read
	seen      int64 // the first offset that no owner has read
	committed int64
	epoch     int32 // the leader epoch of the record before seen
	end       int64 // as last polled
	firstEnd  int64 // as first polled, and negative until then
	paused    bool  // for want of memory
	journalAt int32 // the partition of the journal's topic; negative until it is chosen

	polls    eventtime.Clock
	appended eventtime.AppendClock
	estimate eventtime.Estimate
	pace     eventtime.Pace
	// earlierPace tells what the last owner's pace would be by now. It is nil once we have passed that owner's position.
	earlierPace func() eventtime.Instant

	// Only an input partition has a source, and only one of the by-trace topic meets duplicates.
	source     *repartition.Source
	input      journal.Input
	copier     *repartition.Copier
	copies     chan struct{} // closed once the copies of all that was read are stored; nil if they are
	handingOn  bool          // the verdicts are on their way to the by-trace topic, so no more may be made
	duplicates repartition.Duplicates

	outbox links.Outbox
	wishes links.Progress

	queues     [window.Queues]queueState
	resending  map[delivery.Destination]bool
	deliveries map[uint64]*driver.Delivery // by ticket
	lastTicket uint64
	decisions  int
	meter      meter
	calls      *servicegraph.Calls // nil if the service graph is off
}

func newPartition(m *member, name kafka.Partition) *partition {
	c := m.c
	p := &partition{
		c: c, member: m, name: name, log: c.Logger.With("partition", name.String()), wake: loop.NewSignal(),
		resending: map[delivery.Destination]bool{}, deliveries: map[uint64]*driver.Delivery{}, meter: c.Metrics.meterFor(name), firstEnd: -1,
		calls: c.ServiceGraph.NewCalls(),
	}
	p.running, p.stopRunning = context.WithCancel(c.reading)
	p.finishing, p.stopFinishing = context.WithCancel(context.Background())
	p.Driver = driver.Driver{
		Partition: name, Log: c.spans, Memory: c.Jobs, Send: p.send, Store: c.DeadLetters.Store,
		Finishing: p.finishing, Lock: &p.mu, Changed: p.changed, Sent: p.sent,
	}
	p.stream = c.Exporter.Open(p.settle)
	// The time to drain runs from that moment, even while the partition waits for its turn
	// to be handed over. A request that started later might not be answered in time.
	context.AfterFunc(p.running, p.stream.Withdraw)
	return p
}

func (p *partition) isInput() bool { return p.name.Topic != p.c.kafka.ByTraceTopic }

func (p *partition) start(resume resumeFunc) {
	p.workers.Go(func() {
		var cursor *kafka.Cursor
		loaded := loop.Retry(p.running, p.log, "cannot load the partition's commit and journal", func(ctx context.Context) (err error) {
			cursor, err = p.load(ctx, resume)
			return err
		})
		if loaded {
			p.follow(cursor)
		}
	})
}

// update makes a change under the lock, if the partition has a window.
func (p *partition) update(change func()) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.Window != nil {
		change()
		p.changed()
	}
}

// changed sets going what follows from a change. The caller holds mu.
func (p *partition) changed() {
	p.followRules()
	if p.running.Err() == nil && !p.handingOn {
		p.advance()
	}
	p.held = p.Window.Stats()
	p.calls.Flush()
	p.dispatch()
	p.meter.record(p.held, &p.Stats, p.log)
	p.reportUsage()
}

// alone reports whether no other partition can hold a part of our traces: there is none, or the config vouches for them.
func (p *partition) alone(view *repartition.View) bool {
	return !view.Misplaced && (p.c.mode == repartition.Never || view.Partitions == 1)
}

// advance tells the window the time. The caller holds mu.
func (p *partition) advance() {
	complete, view := p.polls.Complete(p.position), p.c.view.Load()
	alone := p.alone(view)
	switch {
	case !p.isInput(): // its polls already account for the input
	case alone:
		complete = min(complete, view.Listed)
	default:
		complete = min(complete, view.Complete)
	}
	p.Window.Advance(p.position, window.Time{Now: p.c.now(), Complete: complete, Due: func(wait time.Duration) int64 {
		due := p.polls.Due(complete, wait)
		if alone { // the stamps of one broker say nothing of how far other partitions have been read
			due = max(due, p.appended.Due(p.appended.Complete(p.position), wait))
		}
		return due
	}})
}

// polled takes the outcome of a poll, which feed gives to the clock.
func (p *partition) polled(end int64, answered bool, feed func(*eventtime.Clock)) {
	p.mu.Lock()
	defer p.mu.Unlock()
	feed(&p.polls)
	previous := p.end
	if answered {
		p.end = end
	}
	if answered && p.firstEnd < 0 {
		p.firstEnd = end
	}
	if p.Window == nil || p.position < previous {
		p.c.cadence.hurry()
	}
	if p.Window == nil {
		return
	}
	// Lag is measured against the previous end, so that a reader who keeps up has none.
	p.meter.lag(previous, p.position, p.committed, p.estimate.Time(), p.paused)
	p.changed()
	p.dispatchOwed()
	if answered && end != p.position || p.source != nil { // a source must follow the view even while it is idle
		p.wake.Notify()
	}
}

// followRules gives the window the rules in force, and its share of their budgets. The caller holds mu.
func (p *partition) followRules() {
	if rules, shared := p.c.Rules(), p.budgetShares(); rules != p.judge.Rules() || shared != p.sharedWith {
		p.judge, p.sharedWith = rules.NewJudge(shared, p.judge), shared
		p.Window.SetJudge(p.judge)
	}
	if !p.judge.Rules().FollowLinks {
		p.wishes = links.Progress{}
	}
}

// budgetShares is the number of partitions among which the traces are judged.
func (p *partition) budgetShares() int {
	if width := p.c.width.Load(); width > 0 && !p.isInput() {
		return int(width)
	}
	return p.c.view.Load().Partitions
}

// partitionCost is the stack of a partition's reader, which counts towards the heap's limit.
// What else it takes outside its window, such as its metrics, comes out of the room for garbage.
const partitionCost = 8 << 10

// reportUsage tells the pool what the partition holds. The caller holds mu.
func (p *partition) reportUsage() {
	usage := p.Window.Usage()
	usage[memory.Fixed] += partitionCost + p.Ledger.Footprint()
	usage[memory.Settling] += p.outbox.Footprint()
	if p.mustHandOn() { // its open traces are about to be copied, and are not ours to judge
		usage[memory.Settling] += usage[memory.OpenTraces]
		usage[memory.OpenTraces] = 0
	}
	p.c.Pool.Report(&p.usage, usage)
}

// Usage implements memory.Holder.
func (p *partition) Usage() memory.Usage {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.usage
}

// Release implements memory.Holder.
func (p *partition) Release(class memory.Class, bytes int) {
	p.update(func() {
		if class != memory.OpenTraces || p.running.Err() == nil && !p.mustHandOn() && !p.handingOn {
			p.Window.Release(class, bytes)
		}
	})
}

// stop starts nothing new, and waits until ctx ends for what is under way.
func (p *partition) stop(ctx context.Context) {
	p.mu.Lock()
	p.stopRunning() // under the lock, so that no worker starts after it
	p.mu.Unlock()
	finished := make(chan struct{})
	go func() {
		defer close(finished)
		p.workers.Wait()
	}()
	select {
	case <-finished:
	case <-ctx.Done():
	}
	p.stream.Close(ctx)
	p.stopFinishing()
	<-finished
}

// close frees what a stopped partition holds.
func (p *partition) close() {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, d := range p.deliveries {
		d.Abandon()
	}
	if p.Window != nil {
		p.Window.Close()
		p.meter.record(p.Window.Stats(), &p.Stats, p.log)
	}
	p.c.Pool.Report(&p.usage, memory.Usage{})
	p.meter.close()
	p.Window, p.deliveries = nil, nil
}
