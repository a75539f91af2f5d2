// Package consume connects the windows to Kafka and to the exporter. It holds
// the group memberships, polls the ends of the partitions, reads them, copies
// what is misplaced, writes the journal, and commits.
//
// Locks are taken in this order, and only the first two are held across I/O:
//
//  1. member.handover, while partitions change hands.
//  2. member.committing, during a commit.
//  3. The memory pool's own, while it makes room.
//  4. partition.mu, of one partition at a time.
//  5. consumer.mu, the exporter's own, or those in policy.Learning. Nothing is taken under any of them.
//
// A read of unusually large data also takes the two locks of kafka.Log, which states
// their order. There, partition.mu is the visitor's lock.
package consume

import (
	"context"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/tailrace/tailrace/api"
	"github.com/tailrace/tailrace/internal/consume/cost"
	"github.com/tailrace/tailrace/internal/consume/driver"
	"github.com/tailrace/tailrace/internal/consume/journalstore"
	"github.com/tailrace/tailrace/internal/consume/servicegraph"
	"github.com/tailrace/tailrace/internal/consume/spanlog"
	"github.com/tailrace/tailrace/internal/consume/spanmetrics"
	"github.com/tailrace/tailrace/internal/eventtime"
	"github.com/tailrace/tailrace/internal/export"
	"github.com/tailrace/tailrace/internal/kafka"
	"github.com/tailrace/tailrace/internal/otlp"
	"github.com/tailrace/tailrace/internal/platform/loop"
	"github.com/tailrace/tailrace/internal/policy"
	"github.com/tailrace/tailrace/internal/repartition"
	"github.com/tailrace/tailrace/internal/window/memory"
)

// Config is what a consumer works with.
type Config struct {
	Settings    api.Config
	Cluster     Cluster
	Exporter    *export.Exporter
	DeadLetters export.DeadLetters
	Rules       func() *policy.Rules // never nil; a new pointer means new rules

	Pool      *memory.Pool
	Jobs      *driver.Memory
	CopyBytes int // for copies that Kafka has yet to acknowledge

	Ready   func()                               // the group has given an assignment, even an empty one
	Sent    func(id otlp.TraceID, policy string) // a kept trace was acknowledged; must not block
	Metrics *Metrics
	Logger  *slog.Logger

	SpanMetrics  *spanmetrics.Metrics // nil if they are off
	ServiceGraph *servicegraph.Graph  // nil if it is off
	Cost         *cost.Metrics        // nil if they are off
}

// A handover, or the end of the process, takes at most the sum of these.
const drainTimeout, finalCommitTimeout, leaveTimeout = 5 * time.Second, 3 * time.Second, time.Second

// consumer is one replica. It is a member of the input's group, and also of the by-trace topic's once that exists.
type consumer struct {
	Config
	kafka   api.Kafka
	mode    repartition.Mode
	spans   *spanlog.Log
	journal *journalstore.Writer
	started time.Time
	applied *policy.Rules // only announceRules touches it

	learning policy.Learning
	learnt   memory.Usage // of learning; only announceRules touches it

	// These end in turn once Run has been told to.
	reading, draining, committing context.Context
	loops                         sync.WaitGroup

	loads     *semaphore.Weighted // journals being loaded
	copyBytes *semaphore.Weighted

	view        atomic.Pointer[repartition.View] // never nil once a partition is owned
	width       atomic.Int32                     // of the by-trace topic; zero until it is known to take copies
	ownedInputs atomic.Int32
	cannotCopy  atomic.Bool // Kafka has refused the by-trace topic
	needsCopies loop.Signal // the view calls for the by-trace topic
	cadence     cadence

	mu      sync.Mutex
	inputs  repartition.Inputs
	listed  []kafka.Partition // all of the input
	owned   map[kafka.Partition]*partition
	polling map[kafka.Partition]bool // a poll is under way
	// unanswered has the partitions whose last poll failed.
	unanswered map[kafka.Partition]bool
}

// Run consumes until ctx ends, and then hands its partitions over.
func Run(ctx context.Context, cfg Config) error {
	c := newConsumer(cfg)
	var stop, stopDraining, stopCommitting context.CancelFunc
	c.reading, stop = context.WithCancel(ctx)
	c.draining, stopDraining = loop.Outlast(c.reading, drainTimeout)
	c.committing, stopCommitting = loop.Outlast(c.reading, drainTimeout+finalCommitTimeout)
	defer stopCommitting()
	defer stopDraining()
	defer c.Pool.Report(&c.learnt, memory.Usage{})
	defer c.loops.Wait()
	defer stop()

	if !loop.Retry(c.reading, c.Logger, "waiting for the Kafka topic", c.listInputs) {
		return nil
	}
	c.Metrics.kafkaAnswered(true)
	if !c.awaitUpgrade() {
		return nil
	}
	c.updateView()
	c.everyPoll(c.poll)
	c.everyPoll(func() { _ = c.listInputs(c.reading) }) // poll reports outages
	c.everyPoll(c.fetchReports)
	c.followLinks()
	c.loops.Go(c.watchRetention)
	c.loops.Go(c.superviseCopying)
	return c.participate(c.kafka.GroupID, c.kafka.Topics)
}

func newConsumer(cfg Config) *consumer {
	c := &consumer{
		Config: cfg, kafka: cfg.Settings.Kafka, spans: spanlog.New(cfg.Cluster, cfg.Settings), started: time.Now(), needsCopies: loop.NewSignal(),
		loads: semaphore.NewWeighted(2), copyBytes: semaphore.NewWeighted(int64(max(cfg.CopyBytes, copyRound))),
		owned: map[kafka.Partition]*partition{}, polling: map[kafka.Partition]bool{}, unanswered: map[kafka.Partition]bool{},
	}
	c.mode = map[string]repartition.Mode{api.RepartitionAlways: repartition.Always, api.RepartitionNever: repartition.Never}[c.kafka.Repartition]
	c.journal = journalstore.NewWriter(c.kafka.VerdictsTopic, c.Cluster.Write, func(ctx context.Context, atLeast int) (int, error) {
		return c.Cluster.Ensure(ctx, c.kafka.VerdictsTopic, max(atLeast, c.view.Load().Partitions), c.kafka.Topics)
	})
	return c
}

// now counts from the Unix epoch, but on the monotonic clock, so that setting the system's clock closes no window.
func (c *consumer) now() eventtime.Instant {
	return eventtime.Instant(c.started.UnixNano()).Add(time.Since(c.started))
}

func (c *consumer) everyPoll(do func()) {
	c.loops.Go(func() {
		for loop.Tick(c.reading, c.cadence.poll()) {
			do()
		}
	})
}

// partitions returns the owned partitions that a test accepts, or all of them if it is nil.
func (c *consumer) partitions(accept func(*partition) bool) []*partition {
	c.mu.Lock()
	defer c.mu.Unlock()
	all := make([]*partition, 0, len(c.owned))
	for _, p := range c.owned {
		if accept == nil || accept(p) {
			all = append(all, p)
		}
	}
	return all
}

// admit makes room in the pool if need be, and reports whether reading may go on. The caller holds no lock.
func (c *consumer) admit() bool {
	return c.Pool.Admit(func() (holders []memory.Holder) {
		for _, p := range c.partitions(nil) {
			holders = append(holders, p)
		}
		return holders
	})
}

// announceRules brings the metrics and the log up to date with the rules.
func (c *consumer) announceRules() {
	rules := c.Rules()
	if rules != c.applied {
		c.Metrics.expect(c.applied, rules)
		c.applied = rules
		c.learning.Retain(rules)
		for _, note := range export.RoutingNotes(c.Settings, rules) {
			c.Logger.With("note", note).Warn("check the backends' `only` settings") // bound, so that no note counts as a repeat of another
		}
	}
	c.Pool.Report(&c.learnt, memory.Usage{memory.Fixed: c.learning.Footprint()})
}
