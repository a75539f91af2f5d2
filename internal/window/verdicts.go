package window

import (
	"slices"
	"sort"

	"github.com/tailrace/tailrace/internal/eventtime"
	"github.com/tailrace/tailrace/internal/otlp"
	"github.com/tailrace/tailrace/internal/window/journal"
)

const (
	maxBlock      = 256 << 10
	blockOverhead = 100
	// maxVerdicts keeps the addresses of entries from wrapping onto each other.
	maxVerdicts = 3 << 30
)

// verdicts remembers settled traces. It holds them as the journal does, at
// about 25 bytes each, so writing and loading the journal convert nothing.
type verdicts struct {
	blocks  []block // sealed, oldest first
	current block   // still growing
	index   *index  // shared with the pending traces; our rows are addresses

	// These count leading blocks, and each is at most the next.
	old     int // past remember_for
	free    int // not needed to resume from the last commit
	written int // in the journal

	last      int64 // the journal offset of the last block written
	forgotten int64 // and of the last that is not in blocks
	decisive  int   // the bytes of the entries that kept or vetoed a trace
}

type block struct {
	journal.Block
	// address is that of the first entry. Addresses count the bytes of all entries ever, and wrap around.
	address  uint32
	decisive int
}

// bytesBefore is the size of the entries in the leading blocks.
func (v *verdicts) bytesBefore(i int) int {
	switch {
	case len(v.blocks) == 0:
		return 0
	case i == len(v.blocks):
		return int(v.current.address - v.blocks[0].address)
	}
	return int(v.blocks[i].address - v.blocks[0].address)
}

func (v *verdicts) bytes() int { return v.bytesBefore(len(v.blocks)) + len(v.current.Entries) }

func (v *verdicts) entryAt(address uint32) []byte {
	b := &v.current
	if address-b.address >= uint32(len(b.Entries)) {
		origin := v.blocks[0].address
		b = &v.blocks[sort.Search(len(v.blocks), func(i int) bool { return v.blocks[i].address-origin > address-origin })-1]
	}
	return b.Entries[address-b.address:]
}

// find fills e with what is remembered of a trace.
func (v *verdicts) find(hash uint32, id otlp.TraceID, e *journal.Entry) bool {
	address, ok := v.index.get(hash|ofVerdict, id)
	if ok {
		if _, err := e.Decode(v.entryAt(address)); err != nil {
			panic(err) // we encoded or checked it ourselves
		}
	}
	return ok
}

// remember stores an entry, at least until a commit has passed the offset that relies on it.
func (v *verdicts) remember(hash uint32, e *journal.Entry, reliedOnAt int64, now eventtime.Instant) {
	c := &v.current
	at := len(c.Entries)
	if at > cap(c.Entries)/8*7 { // append alone grows a large block in small steps, which makes twice the garbage
		c.Entries = slices.Grow(c.Entries, at)
	}
	c.Entries, c.Through = e.AppendTo(c.Entries), max(c.Through, reliedOnAt)
	v.indexLast(hash, e, at)
	if len(c.Entries) >= maxBlock {
		v.seal(now)
	}
}

// indexLast makes the current block's last entry, which starts at the given position, the one for its trace.
func (v *verdicts) indexLast(hash uint32, e *journal.Entry, at int) {
	c := &v.current
	v.index.set(hash|ofVerdict, e.ID, c.address+uint32(at))
	if isDecisive(e.Verdict) {
		c.decisive += len(c.Entries) - at
		v.decisive += len(c.Entries) - at
	}
}

// seal ends the current block. The next will probably grow as large, so it gets the same buffer if that was put to use.
func (v *verdicts) seal(now eventtime.Instant) {
	buffer := v.current.Entries
	if len(buffer) > 0 {
		v.add(journal.Block{At: journal.Nowhere, Time: now, Through: v.current.Through, Entries: slices.Clone(buffer)})
	}
	v.current.Entries = nil
	if len(buffer) > cap(buffer)/4 {
		v.current.Entries = buffer[:0]
	}
}

// add puts a block in the place of the current one, which has the same entries.
func (v *verdicts) add(b journal.Block) {
	v.blocks = append(v.blocks, block{b, v.current.address, v.current.decisive})
	v.current = block{address: v.current.address + uint32(len(b.Entries))}
}

// restore adds a block from the journal. Nothing may have been remembered yet.
// It appends the dropped traces that the block has a wish for.
func (v *verdicts) restore(b journal.Block, wished []otlp.TraceID) []otlp.TraceID {
	var e journal.Entry
	for at := 0; at < len(b.Entries); at = len(v.current.Entries) {
		size, err := e.Decode(b.Entries[at:])
		if err != nil {
			panic(err) // UnmarshalBlock has checked it
		}
		v.current.Entries = b.Entries[:at+size]
		v.indexLast(hashOf(e.ID), &e, at)
		if !e.Wish.IsZero() && !e.OnlyWish() {
			wished = append(wished, e.ID)
		}
	}
	v.add(b)
	v.written++
	return wished
}

// unneededFrom counts the leading blocks that are written, and that nobody needs who resumes from an offset.
func (v *verdicts) unneededFrom(resume int64) int {
	n := v.free
	for n < v.written && v.blocks[n].Through < resume {
		n++
	}
	return n
}

// classify brings the counts of leading blocks up to date.
func (v *verdicts) classify(committed int64, oldBefore eventtime.Instant) {
	v.free = v.unneededFrom(committed)
	for v.old < v.free && v.blocks[v.old].Time < oldBefore {
		v.old++
	}
}

// forget drops the oldest block, which must be free, and counts the traces that go with it.
// Verdicts that kept or vetoed a trace stay, for as long as they are at most a third of all.
func (v *verdicts) forget(now eventtime.Instant) (traces int) {
	b, keepDecisive := v.blocks[0], 3*v.decisive <= v.bytes()
	for at, e := range journal.Entries(b.Entries) {
		hash := hashOf(e.ID)
		switch {
		case !v.index.remove(hash|ofVerdict, b.address+uint32(at)): // a later entry has replaced it
		case keepDecisive && isDecisive(e.Verdict):
			v.remember(hash, e, 0, now)
		default:
			traces++
		}
	}
	v.blocks[0], v.forgotten = block{}, b.At
	v.blocks, v.decisive = v.blocks[1:], v.decisive-b.decisive
	v.old, v.free, v.written = max(v.old-1, 0), v.free-1, v.written-1
	return traces
}
