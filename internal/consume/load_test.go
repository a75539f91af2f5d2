package consume

import (
	"context"
	"encoding/binary"
	"testing"

	"github.com/prometheus/client_golang/prometheus/testutil"

	"github.com/tailrace/tailrace/internal/kafka"
	"github.com/tailrace/tailrace/internal/otlp"
	"github.com/tailrace/tailrace/internal/testbed"
	"github.com/tailrace/tailrace/internal/window/journal"
	"github.com/tailrace/tailrace/internal/window/memory"
)

// longJournals has a journal partition for each input partition, with one chain of recent blocks.
type longJournals struct{ Cluster }

const blocksInChain, tracesInBlock = 64, 2000

func traceInBlock(block int64, n int) (id otlp.TraceID) {
	binary.BigEndian.PutUint64(id[:], uint64(block)+1)
	binary.BigEndian.PutUint64(id[8:], uint64(n))
	return id
}

func (longJournals) Read(_ context.Context, c *kafka.Cursor, _ int, visit func(*kafka.Record) bool) (kafka.Extent, error) {
	for more := true; more && c.Offset < blocksInChain; c.Offset++ {
		b := journal.Block{Previous: c.Offset - 1, Through: c.Offset}
		for n := range tracesInBlock {
			e := journal.Entry{ID: traceInBlock(c.Offset, n), Records: journal.Records{Offsets: []int64{c.Offset}}}
			b.Entries = e.AppendTo(b.Entries)
		}
		more = visit(&kafka.Record{Offset: c.Offset, Key: journal.Key(kafka.Partition{Topic: "spans", Index: c.Index}), Value: b.Marshal()})
	}
	return kafka.Extent{End: blocksInChain}, nil
}

// owningLongJournals returns a consumer that owns some partitions, and has loaded none.
func owningLongJournals(t *testing.T, partitions int32, poolBytes int) *consumer {
	c := newTestConsumer(t, longJournals{}, new(slowBackend), poolBytes)
	c.reading = t.Context()
	for i := range partitions {
		name := kafka.Partition{Topic: "spans", Index: i}
		c.owned[name] = newPartition(&member{c: c}, name)
	}
	return c
}

func loadLongJournal(t *testing.T, p *partition) {
	_, err := p.load(t.Context(), func(context.Context, kafka.Partition) (kafka.Commit, error) {
		m := journal.Metadata{Offset: blocksInChain, Partition: p.name.Index, Chain: &journal.Chain{Spare: blocksInChain, Last: blocksInChain - 1}}
		return kafka.Commit{Offset: m.Offset, Metadata: m.String()}, nil
	})
	testbed.Check(t, err)
}

func TestALoadTakesMoreThanItsShareFromWhatNoPromiseNeeds(t *testing.T) {
	const poolBytes = 16 << 20
	for _, class := range []memory.Class{memory.Cache, memory.OldVerdicts} {
		c := owningLongJournals(t, 50, poolBytes)
		var others memory.Usage
		others[class] = poolBytes / 4 * 3
		c.Pool.Report(new(memory.Usage), others)
		p := c.partitions(nil)[0]
		if loadLongJournal(t, p); !p.Window.Knows(traceInBlock(blocksInChain/2, 0)) {
			t.Errorf("recent verdicts are forgotten in favour of class %d", class)
		}
	}
}

func TestEveryPartitionKeepsItsNewestVerdictsWhenTheJournalsExceedTheMemory(t *testing.T) {
	const poolBytes = 4 << 20 // about one partition's chain
	c := owningLongJournals(t, 6, poolBytes)
	for _, p := range c.partitions(nil) {
		loadLongJournal(t, p)
	}
	for _, p := range c.partitions(nil) {
		if !p.Window.Knows(traceInBlock(blocksInChain-1, 0)) {
			t.Errorf("%s has forgotten its newest verdicts", p.name)
		}
	}
	if testutil.ToFloat64(c.Metrics.forgotten) < 6*tracesInBlock {
		t.Error("what the partitions did not load is not counted as forgotten")
	}
	if used := c.Pool.Tables(); used < poolBytes/2 || used > poolBytes {
		t.Errorf("the verdicts take %d bytes of %d", used, poolBytes)
	}
}
