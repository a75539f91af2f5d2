package window

import (
	"slices"
	"sort"
	"time"

	"github.com/tailrace/tailrace/internal/eventtime"
	"github.com/tailrace/tailrace/internal/otlp"
	"github.com/tailrace/tailrace/internal/policy"
	"github.com/tailrace/tailrace/internal/window/journal"
)

// Time is what a window needs to know of the clocks. Both instants count from the Unix epoch.
type Time struct {
	// Due returns the offset before which a window of the given length may close.
	Due func(wait time.Duration) int64
	// A verdict is dated Now, and is past remember_for once all that was stored
	// within that time has been read, which is all until Complete.
	Now, Complete eventtime.Instant
}

// Advance closes the pending traces whose time has come. Position is the next
// offset to read. Call it after any change, and then look at the queues.
func (w *Window) Advance(position int64, t Time) {
	w.position, w.now, w.complete = max(w.position, position), t.Now, max(w.complete, t.Complete)
	if w.copying {
		w.copied = max(w.copied, w.position)
	}
	w.reclaim()
	if w.stats.Open > 0 {
		w.markDue(t.Due(w.rules.DecisionWait))
		w.closeDue()
	}
	if w.roots.Len() > 0 {
		w.closeRooted(t.Due(w.rules.RootWait))
	}
	w.closeReopened(t.Complete)
	for len(w.closeNow) > 0 {
		closing := w.closeNow
		w.closeNow = nil
		for _, n := range closing {
			w.close(n)
		}
	}
	w.reclaim()
}

// markDue notes that the pending traces that began before an offset are to close.
func (w *Window) markDue(offset int64) {
	from := w.traces.Clamp(w.notDue)
	w.notDue = from + uint32(sort.Search(int(w.traces.Tail()-from), func(i int) bool {
		return w.firstOffset(w.traces.At(from+uint32(i))) >= offset
	}))
}

// MaxClosed is how many closed traces may wait for their jobs. While there are so many, no more close.
const MaxClosed = 8192

// entryCost is what closing a trace adds: until a dropped trace is reclaimed, it has both its rows and its entry.
const entryCost = 50

// closeDue closes as many of the due traces as memory allows, since at the end of a backlog all fall due at once.
func (w *Window) closeDue() {
	const lookAhead = 16
	w.notClosed = w.traces.Clamp(w.notClosed)
	allowed := max(w.pool.Room()/entryCost, MaxClosed-int(w.notClosed-w.traces.Head()))
	for ; w.notClosed != w.notDue && allowed > 0 && w.stats.Closed < MaxClosed; w.notClosed, allowed = w.notClosed+1, allowed-1 {
		for n := w.notClosed; w.notClosed%lookAhead == 0 && n != w.notClosed+lookAhead && n != w.notDue; n++ {
			w.warm(n)
		}
		w.close(w.notClosed)
	}
}

// warm loads the memory that settling a trace will read. Calls in a row overlap their cache misses.
func (w *Window) warm(n uint32) {
	t := w.traces.At(n)
	w.byID.warm(hashOf(t.id))
	w.byID.warmed += w.refs.At(t.first).low + w.refs.At(t.last).low
}

// closeRooted closes the pending traces whose root came before an offset. Like closeDue, it does so in portions.
func (w *Window) closeRooted(due int64) {
	for allowed := max(w.pool.Room()/entryCost, MaxClosed); w.roots.Len() > 0 && allowed > 0 && w.stats.Closed < MaxClosed; w.roots.Pop() {
		r := w.roots.First()
		if w.traces.Holds(r.trace) && w.traces.At(r.trace).state == open && w.rules.RootWait > 0 {
			if r.offset >= due {
				return
			}
			w.close(r.trace)
			allowed--
		}
	}
}

// close ends a pending trace's window and decides what becomes of it. Closing one twice does nothing.
func (w *Window) close(n uint32) {
	if !w.traces.Holds(n) || w.traces.At(n).state >= closed {
		return
	}
	t := w.traces.At(n)
	if t.is(behind) {
		t.state = overdue
		return
	}
	t.state = closed
	w.stats.Open--
	w.stats.Closed++
	task := task{trace: n}
	switch {
	case t.id.IsZero():
		w.enqueue(Bad, task)
	case t.is(late):
		w.verdicts.find(hashOf(t.id), t.id, &w.entry)
		task.verdict = w.entry.Verdict
		if w.rules.Final(task.verdict) {
			w.apply(task)
		} else {
			w.enqueue(Review, task)
		}
	case t.is(stale) && !w.refoldFromCache(n):
		w.enqueue(Review, task)
	default:
		w.decide(task, w.summaries.of(n))
	}
}

// refoldFromCache reports false for a trace that is not cached, or is too large to scan under the lock.
func (w *Window) refoldFromCache(n uint32) bool {
	t := w.traces.At(n)
	if t.size > MaxCached || !w.cache.Has(n) {
		return false
	}
	cached := Trace{Buffer: make([]byte, 0, t.size)}
	w.cache.Read(n, func(tenant []byte, size int) []byte { return cached.extend(tenant, policy.OnTime, size) })
	reader := otlp.BorrowReader(otlp.Protobuf)
	defer reader.Release()
	for _, part := range cached.Parts {
		fragments, err := reader.Read(part.Request)
		if err != nil {
			return false
		}
		w.summaries.fold(n, w.judge, &fragments[0], []byte(part.Tenant))
	}
	return true
}

// decide judges a closed trace by a summary of all its spans. If it is late, the task has its previous verdict.
func (w *Window) decide(task task, summary policy.Summary) {
	t := w.traces.At(task.trace)
	if !t.is(reopened) { // it closes without a window, so its pace is ahead of the traces still to close
		w.pace = max(w.pace, w.stamps.of(w.firstOffset(t)).pace)
	}
	d := Decision{ID: t.id, Summary: summary, At: w.pace}
	if t.is(late) {
		w.previous, d.Previous = task.verdict, &w.previous
	}
	switch wish, wished := w.wishFor(t.id); {
	case wished:
		d.Verdict = w.judge.Grant(wish, t.id, summary, d.Previous, time.Duration(w.pace))
	case t.is(late):
		d.Verdict = w.judge.Reconsider(t.id, summary, task.verdict, time.Duration(w.pace))
	default:
		d.Verdict = w.judge.Decide(t.id, summary, time.Duration(w.pace))
	}
	task.rescue = t.is(late) && d.Verdict.Sends() && !task.verdict.Sends()
	if w.decided != nil {
		d.Refusals = w.judge.Refusals()
		w.decided(d)
	}
	task.verdict = d.Verdict
	w.apply(task)
}

// apply drops a closed trace or queues it for sending, as its task's verdict says.
func (w *Window) apply(task task) {
	t := w.traces.At(task.trace)
	if !task.verdict.Sends() || t.is(reopened) && t.spans == 0 && !task.rescue {
		w.stats.Dropped += int(t.spans)
		w.stats.Held -= int(t.spans)
		w.settle(task, false)
		return
	}
	if task.rescue {
		w.stats.RescuedTraces++
		w.stats.Rescued += task.earlierSpans
		w.stats.Held += task.earlierSpans
	} else {
		task.earlierSpans, task.earlierSize = 0, 0
	}
	if task.rescue || Weight(w.rules, int(t.size), int(t.spans)) > MaxCached || !w.cache.Has(task.trace) {
		w.enqueue(Reread, task)
	} else {
		w.enqueue(Cached, task)
	}
}

// settle turns a closed trace into an entry among the verdicts.
func (w *Window) settle(task task, delivered bool) {
	n, v := task.trace, task.verdict
	t := w.traces.At(n)
	if w.observer != nil {
		w.observer.Settle(n, t.id, delivered)
	}
	t.state = settled
	w.settlements++
	w.stats.Closed--
	final := t.id.IsZero() || w.rules.Final(v)
	if t.id.IsZero() {
		w.entry.Records = journal.Records{Offsets: append(w.entry.Offsets[:0], w.refs.At(t.last).offset())}
	} else {
		// After a final verdict each late record makes an entry, so repeating the earlier records would take quadratic space.
		w.entry.Records, _ = w.recordsOf(t, t.is(late) && !final || task.rescue || t.is(reopened), w.entry.Offsets[:0]).Split(journal.MaxOffsets)
	}
	w.entry.ID, w.entry.Verdict, w.entry.Copied, w.entry.Wish = t.id, v, false, policy.Wish{}

	hash, reliedOnAt := hashOf(t.id), w.entry.Through()
	if !w.byID.remove(hash, n) {
		next, _ := w.byID.get(hash, t.id)
		follower := w.traces.At(next)
		follower.flags = follower.flags&^behind | late
		reliedOnAt = w.firstOffset(follower)
		if final || follower.state == overdue {
			w.closeNow = append(w.closeNow, next)
		}
	}
	w.verdicts.remember(hash, &w.entry, reliedOnAt, w.now)
}

// recordsOf lists a pending trace's records, and on request those that came before it. It appends the offsets to a slice.
func (w *Window) recordsOf(t *pending, earlier bool, offsets []int64) journal.Records {
	var past journal.Entry
	if earlier {
		w.verdicts.find(hashOf(t.id), t.id, &past)
	}
	past.Offsets = append(slices.AppendSeq(offsets, w.offsetsOf(t)), past.Offsets...)
	return past.Records
}

// reclaim frees the oldest pending traces that are settled, which moves the point from which a new owner resumes.
func (w *Window) reclaim() {
	if w.traces.Len() == 0 || w.traces.First().state != settled {
		return
	}
	for w.traces.Len() > 0 && w.traces.First().state == settled {
		w.traces.Pop()
		w.summaries.pop()
	}
	oldest := w.refs.Tail()
	if w.traces.Len() > 0 {
		oldest = w.traces.First().first
	}
	for w.refs.Head() != oldest {
		w.refs.Pop()
	}
	w.stamps.forget(w.resume())
	w.cache.Forget(w.traces.Head())
	if w.observer != nil {
		w.observer.Forget(w.traces.Head())
	}
}
