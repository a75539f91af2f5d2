// Package window holds one partition's traces from their first record until
// they are settled, and knows from where a new owner must read.
//
// It is pure. The caller puts records in with Add and time with Advance, takes
// work out with Take, reports it done with Finish, Return or Ack, and stores
// the state with Checkpoint. A Window is not safe for concurrent use.
//
// The invariants:
//
//  1. Every span before a checkpoint's Resume is settled: dropped by the rules,
//     acknowledged by the caller, or handed back by Add to be copied.
//  2. Every settled span from Resume on is covered by an entry in the
//     checkpoint's chain, so a new owner passes over it.
//  3. A trace is judged only when Advance says that its first record is due, or
//     when Release is told to give up open traces. A verdict sees all of the
//     trace's spans that were added before it, and those it remembers.
//
// A trace's records are held in a pending trace, which goes through these states:
//
//	state    takes records  left when                              for
//	open     yes            it is due, or it follows a verdict     closed, or overdue
//	overdue  yes            the trace's earlier part is settled    closed
//	closed   no             it is dropped, or its job is acked     settled
//	settled  no             every older one is settled too         an entry among the verdicts
//
// A record for a trace that is closed or settled is late, and opens another pending trace.
// So does a wish for a trace that was dropped, as wishes.go explains.
package window

import (
	"iter"
	"math"
	"time"

	"github.com/tailrace/tailrace/internal/eventtime"
	"github.com/tailrace/tailrace/internal/otlp"
	"github.com/tailrace/tailrace/internal/platform/fifo"
	"github.com/tailrace/tailrace/internal/policy"
	"github.com/tailrace/tailrace/internal/window/journal"
	"github.com/tailrace/tailrace/internal/window/memory"
	"github.com/tailrace/tailrace/internal/window/spancache"
)

// Config is what a window starts from.
type Config struct {
	// Start is where reading begins, and Blocks are the committed chain, oldest first.
	Start  int64
	Blocks []journal.Block
	// Seen is the first offset that no earlier owner has read.
	Seen int64
	// Last is the journal offset of the chain's last block, even if Blocks lacks it, or else journal.Nowhere.
	Last int64
	// Pace and Complete come from the last Checkpoint.
	Pace, Complete eventtime.Instant
	// Copied is the offset before which every trace belongs to the by-trace topic.
	Copied int64

	Judge *policy.Judge
	Pool  *memory.Pool
	// Decided, if set, hears each verdict as it is made.
	Decided func(Decision)
	// Observer, if set, follows the pending traces.
	Observer Observer
}

// Decision is a verdict on a whole trace.
type Decision struct {
	ID      otlp.TraceID
	Verdict policy.Verdict
	Summary policy.Summary // valid during the call
	At      eventtime.Instant
	// Previous is the verdict that late spans have called into question, and nil for a trace's first. It is valid during the call.
	Previous *policy.Verdict
	// Refusals are the budgets for want of which the trace is not kept. They are valid during the call.
	Refusals []policy.Part
}

// Window is one partition's state.
type Window struct {
	judge    *policy.Judge
	rules    *policy.Rules // the judge's
	decided  func(Decision)
	pool     *memory.Pool
	observer Observer

	position  int64 // the next offset to read
	seen      int64 // what lies before it has been read, even if position has gone back
	committed int64 // the first offset that a new owner would need verdicts for
	copied    int64
	copying   bool
	pace      eventtime.Instant // of the trace that was judged last
	now       eventtime.Instant // as of the last Advance
	complete  eventtime.Instant

	settlements, committedSettlements int // counts of the pending traces that have settled

	// Pending traces stand in order of their first offset, so the oldest is where a new owner resumes.
	traces    fifo.Queue[pending]
	summaries summaries // one for each pending trace, under the same number
	refs      fifo.Queue[ref]
	stamps    stamps
	byID      *index // the newest pending trace of each ID, and its entry among the verdicts
	verdicts  *verdicts
	cache     *spancache.Cache

	// The pending traces before notClosed have had their window, and those from there to notDue are about to close.
	notClosed, notDue uint32
	roots             fifo.Queue[root] // pending traces whose root has come
	reopenings        fifo.Queue[reopening]
	closeNow          []uint32 // pending traces that need no window
	queues            [Queues]queue
	stats             Stats

	// Scratch space.
	entry    journal.Entry
	previous policy.Verdict
	toCopy   []otlp.TraceID
}

// pending is the records of a trace that are judged or sent together.
type pending struct {
	id          otlp.TraceID
	first, last uint32 // in refs
	spans       uint32
	size        uint32 // of its fragments, or the largest number if they are more
	state       state
	flags       flags
}

type state uint8

const (
	open state = iota
	overdue
	closed
	settled
)

type flags uint8

const (
	late     flags = 1 << iota // the verdicts have an entry for the trace
	behind                     // an earlier part of the trace is unsettled; parts settle in order, since an entry covers all before it
	stale                      // the summary was not folded under the present rules
	rooted                     // it is in roots
	reopened                   // a wish opened it, and its first ref is no record
)

func (t *pending) is(f flags) bool { return t.flags&f != 0 }

// ref is one record of a pending trace. Its offset is in two halves, which saves a quarter of its size in padding.
type ref struct {
	high, low uint32
	previous  uint32 // the trace's ref before it
}

func refTo(offset int64, previous uint32) ref {
	return ref{high: uint32(offset >> 32), low: uint32(offset), previous: previous}
}

func (r *ref) offset() int64 { return int64(r.high)<<32 | int64(r.low) }

type root struct {
	offset int64
	trace  uint32
}

// New returns a window that has read nothing.
func New(c Config) *Window {
	w := &Window{
		judge: c.Judge, rules: c.Judge.Rules(), decided: c.Decided, pool: c.Pool, observer: c.Observer,
		position: c.Start, seen: c.Seen, committed: c.Start, copied: c.Copied, pace: c.Pace, complete: c.Complete,
	}
	w.summaries = newSummaries(w.rules.Width(), 0)
	w.cache = spancache.New(c.Pool.Arena(), w.likelyKept)
	w.byID = &index{idOf: func(s slot) otlp.TraceID {
		if s.hash&ofVerdict != 0 {
			return journal.IDOf(w.verdicts.entryAt(s.row))
		}
		return w.traces.At(s.row).id
	}}
	w.verdicts = &verdicts{index: w.byID, last: c.Last, forgotten: c.Last}
	if len(c.Blocks) > 0 {
		w.verdicts.forgotten = c.Blocks[0].Previous
	}
	var wished []otlp.TraceID
	for _, b := range c.Blocks {
		wished = w.verdicts.restore(b, wished)
		w.now = b.Time
	}
	w.inheritWishes(wished)
	return w
}

// Record is a record of the partition.
type Record struct {
	Offset int64
	// Fragments are its spans, by trace. Those that are invalid have the zero ID. Together with
	// the records that cannot be read at all, they make up a trace whose backend is the dead-letter topic.
	Fragments []otlp.Fragment
	Tenant    []byte
	// Verdicts are encoded entries that an input partition has handed on.
	Verdicts []byte

	Written, Pace eventtime.Instant
	// Placed says that the record may lie where a partitioner puts its traces, so
	// that copying may end. The window then remembers which traces it has had copied.
	Placed bool
	// Uncached keeps the spans out of the cache, so that they are read again if their trace is kept.
	Uncached bool
}

// Add takes a record that is not before the last, and returns the traces whose
// fragments the caller must copy to the by-trace topic. The result is valid until the next call.
func (w *Window) Add(r *Record) (toCopy []otlp.TraceID) {
	w.position, w.toCopy = r.Offset+1, w.toCopy[:0]
	w.judge.SetPace(time.Duration(r.Pace))
	for i := 1; i < len(r.Fragments); i++ {
		w.byID.warm(hashOf(r.Fragments[i].ID))
	}
	for i := range r.Fragments {
		f := &r.Fragments[i]
		if n, ok := w.pendingFor(f.ID, r); ok {
			w.addFragment(n, f, r)
		}
	}
	for _, e := range journal.Entries(r.Verdicts) {
		w.adopt(e, r.Offset)
	}
	if w.copying {
		w.copied = max(w.copied, w.position)
	}
	return w.toCopy
}

// pendingFor finds or opens the pending trace for a fragment. It reports false
// for one that an earlier owner has settled, and for one that is to be copied.
func (w *Window) pendingFor(id otlp.TraceID, r *Record) (uint32, bool) {
	hash := hashOf(id)
	fresh := pending{id: id, first: w.refs.Tail()}
	if n, ok := w.byID.get(hash, id); ok {
		t := w.traces.At(n)
		if t.is(reopened) && r.Offset < w.ownFrom(t) {
			return 0, false
		}
		if t.state < closed {
			return n, true
		}
		fresh.flags = behind
	} else {
		known := w.verdicts.find(hash, id, &w.entry)
		if known && r.Offset <= w.entry.Through() || !id.IsZero() && w.belongsToCopy(id, r, known) {
			return 0, false
		}
		if known {
			if !w.entry.OnlyWish() {
				fresh.flags = late
			}
			// The old entry's block might be forgotten before this pending trace is settled.
			w.verdicts.remember(hash, &w.entry, r.Offset, w.now)
		}
	}
	n := w.push(hash, fresh, r)
	if id.IsZero() || fresh.is(late) && w.rules.Final(w.entry.Verdict) {
		w.closeNow = append(w.closeNow, n)
	}
	if fresh.is(late) && !w.entry.Verdict.Sends() {
		w.cache.Skip(n) // only a rescue can send it, and that reads all its records again
	}
	return n, true
}

// push adds an open trace that begins at a record.
func (w *Window) push(hash uint32, t pending, r *Record) uint32 {
	n := w.traces.Push(t)
	w.summaries.rows.Grow()
	w.cache.Open()
	w.stamps.note(r)
	w.byID.set(hash, t.id, n)
	w.stats.Open++
	return n
}

func (w *Window) addFragment(n uint32, f *otlp.Fragment, r *Record) {
	t := w.traces.At(n)
	t.spans += uint32(f.Len)
	t.last = w.refs.Push(refTo(r.Offset, t.last))
	w.stats.Held += f.Len
	w.stats.Read += f.Len
	if f.ID.IsZero() {
		return
	}
	if w.observer != nil {
		w.observer.Add(n, f)
	}
	if t.is(late | behind) {
		w.stats.Late += f.Len
	}
	t.size = uint32(min(int(t.size)+f.Size(), math.MaxUint32))
	if !t.is(stale) {
		w.summaries.fold(n, w.judge, f, r.Tenant)
	}
	if r.Uncached || t.size > MaxCached { // a larger trace is always read again
		w.cache.Skip(n)
	} else {
		w.cache.Put(n, f, r.Tenant)
	}
	if w.rules.RootWait > 0 && !t.is(rooted) && f.HasRoot() {
		t.flags |= rooted
		w.roots.Push(root{r.Offset, n})
	}
}

// likelyKept tells the cache whether a pending trace's bytes are worth keeping.
func (w *Window) likelyKept(n uint32) bool {
	t := w.traces.At(n)
	return t.state != settled && (t.state == closed || t.is(stale|late|behind) || w.judge.Leans(t.id, w.summaries.of(n)))
}

func (w *Window) firstOffset(t *pending) int64 { return w.refs.At(t.first).offset() }

// offsetsOf yields a pending trace's offsets, newest first.
func (w *Window) offsetsOf(t *pending) iter.Seq[int64] {
	return func(yield func(int64) bool) {
		for n := t.last; ; {
			if n == t.first && t.is(reopened) { // that ref only holds the trace's place
				return
			}
			r := w.refs.At(n)
			if !yield(r.offset()) || n == t.first {
				return
			}
			n = r.previous
		}
	}
}

// SetJudge makes every verdict from now on the given judge's. Where the old
// summaries do not serve its rules, the pending traces are scanned again as they close.
func (w *Window) SetJudge(judge *policy.Judge) {
	rules := judge.Rules()
	if !rules.SameSummary(w.rules) {
		w.summaries = newSummaries(rules.Width(), w.traces.Head())
		for n := w.traces.Head(); n != w.traces.Tail(); n++ {
			w.summaries.rows.Grow()
			w.traces.At(n).flags |= stale
		}
	} else if outdated := rules.Outdated(w.rules); outdated != nil {
		for n := w.traces.Head(); n != w.traces.Tail(); n++ {
			if outdated(w.summaries.of(n)) {
				w.summaries.reset(n)
				w.traces.At(n).flags |= stale
			}
		}
	}
	w.judge, w.rules = judge, rules
}

// Close gives the cache's memory back. Unsettled spans are left to the next owner.
func (w *Window) Close() {
	w.cache.Clear()
	if w.observer != nil {
		w.observer.Forget(w.traces.Tail())
	}
	w.stats.HandedOver += w.stats.Held
	w.stats.Held, w.stats.Open = 0, 0
}
