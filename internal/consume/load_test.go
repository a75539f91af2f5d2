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

func TestEveryPartitionKeepsItsNewestVerdictsWhenTheJournalsExceedTheMemory(t *testing.T) {
	const poolBytes = 4 << 20 // about one partition's chain
	c := newTestConsumer(t, longJournals{}, new(slowBackend), poolBytes)
	c.reading = t.Context()
	for i := range int32(6) {
		name := kafka.Partition{Topic: "spans", Index: i}
		c.owned[name] = newPartition(&member{c: c}, name)
	}
	for _, p := range c.partitions(nil) {
		_, err := p.load(t.Context(), func(context.Context, kafka.Partition) (kafka.Commit, error) {
			m := journal.Metadata{Offset: blocksInChain, Partition: p.name.Index, Chain: &journal.Chain{Spare: blocksInChain, Last: blocksInChain - 1}}
			return kafka.Commit{Offset: m.Offset, Metadata: m.String()}, nil
		})
		testbed.Check(t, err)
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
