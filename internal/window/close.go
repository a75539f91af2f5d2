package window

import (
	"slices"

	"github.com/tailrace/tailrace/internal/journal"
	"github.com/tailrace/tailrace/internal/otlp"
	"github.com/tailrace/tailrace/internal/policy"
)

// Advance closes every episode whose time has come. Call it after adding
// records, reporting time or changing rules, and then look at the lanes.
func (w *Window) Advance() {
	w.clock.reach(w.position)
	var s otlp.Scanner
	w.closeBefore(w.clock.olderThan(w.rules.DecisionWait), &s)

	rootsDue := w.clock.olderThan(w.rules.RootWait)
	for ; w.roots.len() > 0; w.roots.pop() {
		r := w.roots.at(w.roots.head)
		if w.episodes.holds(r.episode) && w.episodes.at(r.episode).state == open && w.rules.RootWait > 0 {
			if r.offset >= rootsDue {
				break
			}
			w.clock.paceTo(r.offset)
			w.close(r.episode, &s)
		}
	}

	for _, n := range w.prompt {
		w.close(n, &s)
	}
	w.prompt, w.encoded = nil, nil
	w.reclaim()
}

// closeBefore closes the episodes that began before an offset.
func (w *Window) closeBefore(due int64, s *otlp.Scanner) {
	if !w.episodes.holds(w.nextDue) && w.nextDue != w.episodes.tail {
		w.nextDue = w.episodes.head
	}
	for ; w.nextDue != w.episodes.tail; w.nextDue++ {
		e := w.episodes.at(w.nextDue)
		if e.state != open {
			continue
		}
		first := w.refs.at(e.first).offset
		w.clock.trim(first)
		if first >= due {
			return
		}
		w.clock.paceTo(first)
		w.close(w.nextDue, s)
	}
	w.clock.trim(w.position)
}

// close ends an episode's window and decides what becomes of it. Closing one twice does nothing.
func (w *Window) close(n uint32, s *otlp.Scanner) {
	if !w.episodes.holds(n) || w.episodes.at(n).state >= closed {
		return
	}
	e := w.episodes.at(n)
	if e.behind {
		e.state = overdue
		return
	}
	e.state = closed
	w.open--
	t := task{episode: n, at: w.clock.pace}
	if e.id.IsZero() {
		w.enqueue(Bad, t)
		return
	}
	if e.late {
		w.verdicts.recall(e.hash, e.id, &w.entry)
		switch t.verdict = w.entry.Verdict; {
		case t.verdict.Sends():
			w.keep(t)
		case isFinal(t.verdict) || !e.stale && !w.judge.Reopens(e.id, w.summaries.row(n)):
			w.drop(t)
		default:
			t.rescue = true
			w.enqueue(Review, t)
		}
		return
	}
	if e.stale {
		if _, cached := w.measure(e); !cached {
			w.enqueue(Review, t)
			return
		}
		w.refoldFromCache(n, s)
	}
	w.decide(t)
}

func (w *Window) refoldFromCache(n uint32, s *otlp.Scanner) {
	// Oldest first, since some policies go by the first value they meet.
	for _, r := range slices.Backward(slices.Collect(w.refsOf(w.episodes.at(n)))) {
		w.encoded = w.tape.appendTo(w.encoded[:0], r.position, int(r.size))
		pieces, err := s.Scan(w.encoded)
		if err != nil {
			panic(err) // we scanned it before we cached it
		}
		w.judge.Fold(w.summaries.row(n), &pieces[0])
	}
}

// decide judges an episode whose summary covers the whole trace.
func (w *Window) decide(t task) {
	id, summary := w.episodes.at(t.episode).id, w.summaries.row(t.episode)
	t.verdict = w.judge.Decide(id, summary, t.at)
	if w.decided != nil {
		w.decided(Decision{ID: id, Verdict: t.verdict, Summary: summary, Again: t.rescue})
	}
	if t.verdict.Sends() {
		w.keep(t)
	} else {
		w.drop(t)
	}
}

func (w *Window) keep(t task) {
	size, cached := w.measure(w.episodes.at(t.episode))
	t.size += size
	if t.rescue {
		w.tally.RescuedTraces++
		w.tally.Rescued += t.earlierSpans
		w.held += t.earlierSpans
	}
	if !cached || t.rescue {
		w.tally.Misses++
		w.enqueue(Reread, t)
		return
	}
	w.tally.Hits++
	if t.weight() > MaxCached {
		w.enqueue(Reread, t) // for its larger jobs; Take still serves it from the cache
		return
	}
	w.enqueue(Cached, t)
}

func (w *Window) drop(t task) {
	spans := int(w.episodes.at(t.episode).spans)
	w.tally.Dropped += spans
	w.held -= spans
	w.settle(t.episode, t.verdict)
}

// measure adds up an episode's bytes, and reports whether the cache has them all.
func (w *Window) measure(e *episode) (size int, cached bool) {
	cached = true
	for r := range w.refsOf(e) {
		size += int(max(r.size, -r.size))
		cached = cached && r.size > 0
	}
	return size, cached
}

// settle records that nothing more is owed to an episode's spans.
func (w *Window) settle(n uint32, v policy.Verdict) {
	e := w.episodes.at(n)
	e.state = settled
	final := isFinal(v) || e.id.IsZero()
	if final {
		w.entry.Offsets = append(w.entry.Offsets[:0], w.refs.at(e.last).offset)
	} else {
		w.entry.Offsets = w.offsetsOf(e, e.late, w.entry.Offsets[:0])
		w.entry.Offsets = w.entry.Offsets[:min(len(w.entry.Offsets), journal.MaxOffsets)]
	}
	w.entry.ID, w.entry.Verdict = e.id, v

	reliedOnAt := w.entry.Offsets[0]
	if !w.byID.remove(e.hash, n) {
		next, _ := w.byID.get(e.hash, e.id)
		follower := w.episodes.at(next)
		follower.behind, follower.late = false, true
		reliedOnAt = w.refs.at(follower.first).offset
		if final || follower.state == overdue {
			w.prompt = append(w.prompt, next)
		}
	}
	w.verdicts.remember(e.hash, &w.entry, reliedOnAt, w.clock.pace)
}

// offsetsOf appends an episode's offsets, newest first, and on request those that came before it.
func (w *Window) offsetsOf(e *episode, earlier bool, offsets []int64) []int64 {
	for r := range w.refsOf(e) {
		offsets = append(offsets, r.offset)
	}
	if earlier {
		var past journal.Entry
		w.verdicts.recall(e.hash, e.id, &past)
		offsets = append(offsets, past.Offsets...)
	}
	return offsets
}

// CloseAll ends every window now, for a replay that has come to the end of its input. Call Advance after it.
func (w *Window) CloseAll() { w.closeBefore(w.position, new(otlp.Scanner)) }
