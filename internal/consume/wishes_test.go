package consume

import (
	"testing"
	"time"

	"github.com/tailrace/tailrace/internal/kafka"
	"github.com/tailrace/tailrace/internal/kafka/partitioner"
	"github.com/tailrace/tailrace/internal/otlp"
	"github.com/tailrace/tailrace/internal/policy"
	"github.com/tailrace/tailrace/internal/repartition"
	"github.com/tailrace/tailrace/internal/testbed"
	"github.com/tailrace/tailrace/internal/window"
	"github.com/tailrace/tailrace/internal/window/journal"
	"github.com/tailrace/tailrace/internal/window/memory"
	"github.com/tailrace/tailrace/internal/window/spancache"
)

func TestAPartitionSearchesForEveryLinkedTraceOncePartitionsAreAdded(t *testing.T) {
	rules, err := policy.Load([]byte("{follow_links: true, policies: [{name: all, type: always_sample}]}"))
	testbed.Check(t, err)
	p := &partition{c: &consumer{}, name: kafka.Partition{Topic: "spans"}}
	p.Window = window.New(window.Config{Last: 1, Judge: rules.NewJudge(1, nil), Pool: memory.NewPool(1<<20, spancache.NewArena(nil, nil))})
	p.source = repartition.NewSource(p.name, repartition.Auto, partitioner.Placement{Partitions: 1}, 0)

	view := &repartition.View{Counts: map[string]int{"spans": 64}}
	p.c.view.Store(view)
	p.source.Follow(view, 0, time.Hour)
	for i := range byte(20) {
		if id := (otlp.TraceID{1, i}); !p.mayHaveForgotten(&journal.Entry{ID: id}) {
			t.Errorf("it would not search for %s, although it once held every trace", id)
		}
	}
}

func TestManyWishesForOneLargeTraceStoreItOnce(t *testing.T) {
	rules, err := policy.Load([]byte("{follow_links: true, policies: [{name: all, type: always_sample}]}"))
	testbed.Check(t, err)
	large := journal.Entry{ID: otlp.TraceID{1}}
	for offset := int64(20_000); offset > 0; offset-- {
		large.Offsets = append(large.Offsets, offset)
	}
	size := len(large.AppendTo(nil))
	for _, copying := range []bool{false, true} { // the wish stays in the window, or is passed on
		p := &partition{c: &consumer{}, name: kafka.Partition{Topic: "spans"}}
		p.Window = window.New(window.Config{Judge: rules.NewJudge(1, nil), Pool: memory.NewPool(1<<20, spancache.NewArena(nil, nil))})
		p.Window.SetCopying(copying)
		granted := map[grantKey]bool{}
		for i := range 200 {
			large.Wish = policy.Wish{From: otlp.TraceID{2, byte(i)}, Keepers: "all\n"}
			p.grant(&large, granted)
		}
		stored := p.outbox.Footprint()
		for _, bytes := range p.Window.Usage() {
			stored += bytes
		}
		if stored < 2*size || stored > 10*size {
			t.Errorf("copying %v: %d bytes for an entry of %d", copying, stored, size)
		}
	}
}
