package window

import "github.com/tailrace/tailrace/internal/otlp"

// A trace has two hashes: one for its pending part, and one for its remembered
// verdict. They differ only in a high bit, so both lookups, and the move from
// one to the other, share one miss of the processor's cache.
const (
	occupied  = 1 << 31 // zero marks an empty slot
	ofVerdict = 1 << 30
	shardFrom = 26 // the four bits from here choose the shard
)

func hashOf(id otlp.TraceID) uint32 { return id.Hash()&^ofVerdict | occupied }

// index maps trace IDs to rows of tables that hold the IDs themselves. A Go map
// would store each ID again, at three times the size, and never shrink.
type index struct {
	// Each shard grows by itself, so that growing never needs much memory at once.
	shards      [16]shard
	used, slots int // in all shards
	idOf        func(slot) otlp.TraceID
	warmed      uint32 // keeps the compiler from dropping those reads
}

type shard struct {
	slots []slot // open addressing, linear probing; the length is zero or a power of two
	used  int
}

type slot struct{ hash, row uint32 }

const minSlots = 8

func (x *index) shardOf(hash uint32) *shard { return &x.shards[hash>>shardFrom%uint32(len(x.shards))] }

// probe finds the ID's slot, or the empty one where it would go.
func (x *index) probe(slots []slot, hash uint32, id otlp.TraceID) *slot {
	mask := uint32(len(slots) - 1)
	for i := hash; ; i++ {
		if s := &slots[i&mask]; s.hash == 0 || s.hash == hash && x.idOf(*s) == id {
			return s
		}
	}
}

// warm reads a hash's slot. Done for several in a row, their cache misses overlap.
func (x *index) warm(hash uint32) {
	if slots := x.shardOf(hash).slots; len(slots) > 0 {
		x.warmed += slots[hash&uint32(len(slots)-1)].row
	}
}

func (x *index) get(hash uint32, id otlp.TraceID) (row uint32, ok bool) {
	slots := x.shardOf(hash).slots
	if len(slots) == 0 {
		return 0, false
	}
	s := x.probe(slots, hash, id)
	return s.row, s.hash != 0
}

func (x *index) set(hash uint32, id otlp.TraceID, row uint32) {
	sh := x.shardOf(hash)
	if sh.used >= len(sh.slots)/5*4 {
		x.resize(sh, max(2*len(sh.slots), minSlots))
	}
	s := x.probe(sh.slots, hash, id)
	if s.hash == 0 {
		sh.used++
		x.used++
	}
	*s = slot{hash, row}
}

// remove deletes the hash's entry for the row, and reports false if the ID has moved on to another.
func (x *index) remove(hash, row uint32) bool {
	sh := x.shardOf(hash)
	if sh.used == 0 {
		return false
	}
	slots, mask := sh.slots, uint32(len(sh.slots)-1)
	hole := hash & mask
	for ; slots[hole] != (slot{hash, row}); hole = (hole + 1) & mask {
		if slots[hole].hash == 0 {
			return false
		}
	}
	// Pull back each later slot that the hole would cut off from its home. Copying the
	// others too does no harm, and saves a branch that the processor cannot predict.
	for i := (hole + 1) & mask; slots[i].hash != 0; i = (i + 1) & mask {
		slots[hole] = slots[i]
		if (i-slots[i].hash)&mask >= (i-hole)&mask {
			hole = i
		}
	}
	slots[hole] = slot{}
	sh.used--
	x.used--
	if len(slots) > minSlots && sh.used < len(slots)/4 {
		x.resize(sh, len(slots)/2)
	}
	return true
}

func (x *index) resize(sh *shard, slots int) {
	old := sh.slots
	sh.slots = make([]slot, slots)
	x.slots += slots - len(old)
	mask := uint32(slots - 1)
	for _, s := range old {
		if s.hash == 0 {
			continue
		}
		i := s.hash
		for sh.slots[i&mask].hash != 0 {
			i++
		}
		sh.slots[i&mask] = s
	}
}

func (x *index) footprint() int { return 8 * x.slots }
