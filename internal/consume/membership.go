package consume

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/tailrace/tailrace/internal/kafka"
	"github.com/tailrace/tailrace/internal/platform/loop"
	"github.com/tailrace/tailrace/internal/window/journal"
)

// member is the consumer's membership in one group.
type member struct {
	c     *consumer
	name  string
	group Group

	handover   ioLock
	committing ioLock
	// cancelCommit gives up the latest commit, which may be waiting for the very rebalance that waits for us.
	cancelCommit atomic.Pointer[context.CancelFunc]
}

// ioLock is a mutex that is held across I/O. It is a channel, so that a fake clock can tell that its waiters are idle.
type ioLock chan struct{}

func (l ioLock) Lock() { l <- struct{}{} }

func (l ioLock) Unlock() { <-l }

// participate is a member of a group until the consumer is stopped.
func (c *consumer) participate(name string, topics []string) error {
	m := &member{c: c, name: name, handover: make(ioLock, 1), committing: make(ioLock, 1)}
	group, err := c.Cluster.Join(name, topics, func(g Group) kafka.Member {
		m.group = g
		return m
	})
	if err != nil {
		return err
	}
	var commits sync.WaitGroup
	commits.Go(func() {
		for loop.Tick(c.reading, c.cadence.commit()) {
			m.commitAll()
		}
	})
	<-c.reading.Done()

	m.handover.Lock()
	m.handOver(m.partitions())
	m.handover.Unlock()
	commits.Wait()
	leaving, cancel := context.WithTimeout(context.Background(), leaveTimeout)
	defer cancel()
	group.Leave(leaving)
	return nil
}

func (m *member) partitions() []*partition {
	return m.c.partitions(func(p *partition) bool { return p.member == m })
}

func (m *member) named(names []kafka.Partition) []*partition {
	return m.c.partitions(func(p *partition) bool { return slices.Contains(names, p.name) })
}

// Assigned implements kafka.Member.
func (m *member) Assigned(names []kafka.Partition) {
	m.handover.Lock()
	defer m.handover.Unlock()
	m.c.Ready()
	if len(names) == 0 || m.c.reading.Err() != nil {
		return
	}
	m.c.Logger.Info("partitions assigned", "partitions", names)
	m.own(names, resumeAtCommits(m.c.Cluster, m.name, names))
}

// Revoked implements kafka.Member.
func (m *member) Revoked(names []kafka.Partition) {
	m.handover.Lock()
	defer m.handover.Unlock()
	m.handOver(m.named(names))
}

// Lost implements kafka.Member.
func (m *member) Lost(names []kafka.Partition) {
	if cancel := m.cancelCommit.Load(); cancel != nil {
		(*cancel)()
	}
	m.handover.Lock()
	defer m.handover.Unlock()
	if lost := m.named(names); len(lost) > 0 {
		m.c.Logger.Warn("partitions lost: what was sent since their last commit will be sent again", "partitions", names)
		m.abandon(lost)
	}
}

// restart reads a partition afresh from an offset, because its state no longer fits what Kafka holds.
// The records before seen are not counted in the metrics again. It returns at once, since it has to
// wait for the partition's own goroutines.
func (m *member) restart(p *partition, offset, seen int64) {
	go func() {
		m.handover.Lock()
		defer m.handover.Unlock()
		if !slices.Contains(m.partitions(), p) || m.c.reading.Err() != nil {
			return
		}
		m.abandon([]*partition{p})
		m.own([]kafka.Partition{p.name}, func(context.Context, kafka.Partition) (kafka.Commit, error) {
			return kafka.Commit{Offset: offset, Metadata: journal.Metadata{Offset: offset, Seen: seen}.String()}, nil
		})
	}()
}

func (m *member) own(names []kafka.Partition, resume resumeFunc) {
	c := m.c
	for _, name := range names {
		c.mu.Lock()
		owned := c.owned[name] != nil
		c.mu.Unlock()
		if owned {
			continue
		}
		p := newPartition(m, name)
		c.mu.Lock()
		c.owned[name] = p
		c.mu.Unlock()
		c.countOwned(p, 1)
		p.start(resume)
	}
}

func (c *consumer) countOwned(p *partition, change int32) {
	if p.isInput() {
		c.Metrics.owned.Set(float64(c.ownedInputs.Add(change)))
	}
}

// handOver finishes what is in flight and commits, so that the next owner repeats nothing.
func (m *member) handOver(leaving []*partition) {
	if len(leaving) == 0 {
		return
	}
	c := m.c
	committing, cancel := context.WithTimeout(c.committing, drainTimeout+finalCommitTimeout)
	defer cancel()
	draining, cancel := context.WithTimeout(c.draining, drainTimeout)
	defer cancel()
	stop(draining, leaving)

	committed := loop.Retry(committing, c.Logger, "cannot commit for the handover", func(ctx context.Context) error {
		return m.commit(ctx, func() []*partition { return leaving })
	})
	m.disown(leaving)
	if committed {
		c.Logger.Info("partitions handed over", "count", len(leaving))
	} else {
		c.Logger.Warn("partitions handed over without a last commit: what was sent since the one before will be sent again", "count", len(leaving))
	}
}

func (m *member) abandon(lost []*partition) {
	now, cancel := context.WithCancel(context.Background())
	cancel()
	stop(now, lost)
	m.disown(lost)
}

func stop(ctx context.Context, partitions []*partition) {
	var all sync.WaitGroup
	for _, p := range partitions {
		all.Go(func() { p.stop(ctx) })
	}
	all.Wait()
}

// disown returns only when no commit of the partitions is under way or can start.
func (m *member) disown(gone []*partition) {
	c := m.c
	m.committing.Lock()
	c.mu.Lock()
	for _, p := range gone {
		delete(c.owned, p.name)
		delete(c.unanswered, p.name)
	}
	c.mu.Unlock()
	m.committing.Unlock()
	for _, p := range gone {
		c.countOwned(p, -1)
		p.close()
	}
}
