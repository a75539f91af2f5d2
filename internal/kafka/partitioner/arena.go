package partitioner

import (
	"iter"
	"sync"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/tailrace/tailrace/internal/otlp"
	"github.com/tailrace/tailrace/internal/platform/bufpool"
)

const (
	pageBytes  = 16 << 10
	groupSlots = 16
)

// ArenaCost is about the memory that an Arena takes before its records have filled any of it.
const ArenaCost = pageBytes + groupSlots*320

// An Arena makes records that are all given back at once. They lie side by side
// in memory, which makes them much cheaper to write and to read again than
// records that are allocated one by one. The zero value is ready to use; it is
// not safe for concurrent use.
type Arena struct {
	groups  []*group
	records int
	buffers [][]byte // pages, and values too large to share one
	room    []byte   // the unused end of the last page, with a length of zero
}

// A group holds records, and all that they refer to but their values.
type group [groupSlots]struct {
	record  kgo.Record
	headers [3]kgo.RecordHeader // the last is for the caller to append
	key     [2 * len(otlp.TraceID{})]byte
}

var groups = sync.Pool{New: func() any { return new(group) }}

// Records is like the function of that name, but the records are valid only until Free.
func (a *Arena) Records(f *otlp.Fragment, maxValue int) iter.Seq[*kgo.Record] {
	return func(yield func(*kgo.Record) bool) {
		for part := range parts(f, maxValue) {
			if !yield(fill(a.record(), part, a.value(part.Size()))) {
				return
			}
		}
	}
}

// record returns an empty record with room for its key and headers.
func (a *Arena) record() *kgo.Record {
	if a.records%groupSlots == 0 {
		g, _ := groups.Get().(*group)
		a.groups = append(a.groups, g)
	}
	slot := &a.groups[a.records/groupSlots][a.records%groupSlots]
	a.records++
	slot.record.Key, slot.record.Headers = slot.key[:0], slot.headers[:0]
	return &slot.record
}

// value returns an empty buffer with room for size bytes. At most a quarter of a full page stays unused.
func (a *Arena) value(size int) []byte {
	if size > cap(a.room) {
		if size > pageBytes/4 {
			return a.buffer(size)
		}
		a.room = a.buffer(pageBytes)
	}
	value := a.room[:0:size]
	a.room = a.room[size:size]
	return value
}

func (a *Arena) buffer(size int) []byte {
	b := bufpool.Get(size)
	a.buffers = append(a.buffers, b)
	return b
}

// Free takes back all the records. If Kafka has not acknowledged one that was
// produced, the client may still be reading it, and the arena must be dropped instead.
func (a *Arena) Free() {
	for _, g := range a.groups {
		*g = group{}
		groups.Put(g)
	}
	for _, b := range a.buffers {
		bufpool.Put(b)
	}
	*a = Arena{}
}
