package window

import (
	"slices"
	"testing"
	"time"

	"github.com/tailrace/tailrace/internal/eventtime"
	"github.com/tailrace/tailrace/internal/kafka"
	"github.com/tailrace/tailrace/internal/otlp"
	"github.com/tailrace/tailrace/internal/policy"
	"github.com/tailrace/tailrace/internal/window/journal"
	"github.com/tailrace/tailrace/internal/window/memory"
	"github.com/tailrace/tailrace/internal/window/spancache"
)

// scene drives one window by hand. Its log has no gaps, and its broker answers every poll at once.
type scene struct {
	*Window
	t        *testing.T
	log      [][]byte
	tenants  map[int64][]byte // by offset
	clock    eventtime.Clock
	now      eventtime.Instant
	usage    memory.Usage
	verdicts map[otlp.TraceID]policy.Outcome
	journal  []journal.Block
}

func newScene(t *testing.T, rules string, poolBytes int) *scene {
	t.Helper()
	s := &scene{t: t, tenants: map[int64][]byte{}, verdicts: map[otlp.TraceID]policy.Outcome{}}
	s.Window = New(Config{
		Last: journal.Nowhere, Judge: rulesOf(t, rules).NewJudge(1, nil), Pool: memory.NewPool(poolBytes, spancache.NewArena(nil, nil)),
		Decided: func(d Decision) { s.verdicts[d.ID] = d.Verdict.Outcome },
	})
	return s
}

const ample = 64 << 20

func (s *scene) fragments(offset int64) []otlp.Fragment {
	fragments, err := new(otlp.Scanner).Scan(s.log[offset])
	if err != nil {
		s.t.Fatal(err)
	}
	return fragments
}

func (s *scene) advance() {
	end := int64(len(s.log))
	s.clock.Observe(eventtime.Bound{Offset: end, Before: s.now, After: s.now}, wait)
	s.Advance(s.position, Time{Now: s.now, Complete: s.now, Due: func(wait time.Duration) int64 { return s.clock.Due(s.now, wait) }})
	s.pool.Report(&s.usage, s.Usage())
}

// read adds a record, and returns the traces to copy.
func (s *scene) read(spans ...span) []otlp.TraceID {
	s.log = append(s.log, encode(spans...))
	return s.readAt(int64(len(s.log) - 1))
}

func (s *scene) readAt(offset int64) []otlp.TraceID {
	toCopy := slices.Clone(s.Add(&Record{Offset: offset, Fragments: s.fragments(offset), Tenant: s.tenants[offset], Pace: s.now, Placed: true}))
	s.advance()
	return toCopy
}

func (s *scene) idle(d time.Duration) {
	s.now = s.now.Add(d)
	s.advance()
}

// deliver does all the work there is, and returns the span numbers of each trace sent.
func (s *scene) deliver() (sent [][]uint64) {
	for _, q := range []Queue{Review, Reread, Cached} {
		if s.Waiting(q) == 0 {
			continue
		}
		job := s.Take(q, 1<<30)
		for at, ok := job.Wanted(); ok; at, ok = job.Wanted() {
			job.Supply(s.tenants[at.Offset], s.fragments(at.Offset))
		}
		if q == Review {
			s.Finish(job)
			continue
		}
		for i := range job.Traces {
			sent = append(sent, numbersIn(job.Traces[i].Buffer))
			s.Ack(&job.Traces[i])
		}
	}
	s.advance()
	return sent
}

func (s *scene) commit() int64 {
	c := s.Checkpoint()
	for block, ok := c.Next(); ok; block, ok = c.Next() {
		block.At = int64(len(s.journal))
		s.journal = append(s.journal, block)
		c.Written(block.At)
	}
	c.Committed()
	s.advance()
	return c.Resume
}

// Release makes the scene the pool's one holder.
func (s *scene) Release(class memory.Class, bytes int) {
	s.Window.Release(class, bytes)
	s.advance()
}

func (s *scene) admit() bool {
	return s.pool.Admit(func() []memory.Holder { return []memory.Holder{s} })
}

func (s *scene) expectDecided(trace uint64, want bool) {
	s.t.Helper()
	if _, got := s.verdicts[idOf(trace)]; got != want {
		s.t.Fatalf("trace %d decided: %v, want %v", trace, got, want)
	}
}

func (s *scene) expectSent(want ...[]uint64) {
	s.t.Helper()
	if got := s.deliver(); !slices.EqualFunc(got, want, slices.Equal) {
		s.t.Fatalf("sent %v, want %v", got, want)
	}
}

func TestTheRootShortensTheWait(t *testing.T) {
	s := newScene(t, byStatus+"\ndecision_wait_after_root_received: 1s", ample)
	s.read(span{trace: 1}, span{trace: 2})
	s.idle(2 * time.Second)
	s.read(span{trace: 2, root: true})
	s.idle(time.Second - 1)
	s.expectDecided(2, false)
	s.idle(1)
	s.expectDecided(2, true)
	s.expectDecided(1, false)
}

func TestTheCommitWaitsForTheAck(t *testing.T) {
	s := newScene(t, byStatus, ample)
	s.read(span{trace: 1, number: 1})
	s.read(span{trace: 2, number: 2})
	s.read(span{trace: 3, number: 3}, span{trace: 2, number: 4, is: failure})
	s.idle(wait)
	if got := s.commit(); got != 1 {
		t.Errorf("committed %d before the ack", got)
	}
	s.expectSent([]uint64{2, 4})
	if got := s.commit(); got != 3 {
		t.Errorf("committed %d after the ack", got)
	}
}

func TestLateSpans(t *testing.T) {
	s := newScene(t, byStatus, ample)
	s.read(span{trace: 1, number: 10, is: failure}, span{trace: 2, number: 20, is: probe}, span{trace: 3, number: 30})
	s.idle(wait)
	s.expectSent([]uint64{10})

	s.read(span{trace: 1, number: 11}, span{trace: 2, number: 21, is: failure}, span{trace: 3, number: 31})
	s.expectSent([]uint64{11})
	s.idle(wait)
	s.expectSent()

	s.read(span{trace: 3, number: 32, is: failure})
	s.idle(wait)
	if got := s.commit(); got != 2 {
		t.Errorf("committed %d, want the span that caused the rescue", got)
	}
	s.expectSent([]uint64{30, 31, 32})
}

func TestTheEntriesOfAKeptTraceListEveryRecordInLinearSpace(t *testing.T) {
	const onTime, all = 3, 200
	s := newScene(t, byStatus, ample)
	for number := range uint64(all) {
		s.read(span{trace: 1, number: number + 1, is: failure})
		if number >= onTime-1 {
			s.idle(wait)
			s.deliver()
		}
	}
	s.commit()
	listed, total := map[int64]bool{}, 0
	for _, b := range s.journal {
		for _, e := range journal.Entries(b.Entries) {
			for _, offset := range e.Offsets {
				listed[offset], total = true, total+1
			}
		}
	}
	if len(listed) != all || total > 2*all {
		t.Errorf("the entries list %d of %d records, in %d offsets", len(listed), all, total)
	}
}

func TestALateSpanThatMatchesNothingByItselfCanCompleteAnAnd(t *testing.T) {
	s := newScene(t, `policies: [{name: p, type: and, and: {and_sub_policy: [
  {type: span_count, span_count: {min_spans: 2}}, {type: status_code, status_code: {status_codes: [ERROR]}}]}}]`, ample)
	s.read(span{trace: 1, number: 1, is: failure})
	s.idle(wait)
	s.expectSent()
	s.read(span{trace: 1, number: 2})
	s.idle(wait)
	s.expectSent([]uint64{1, 2})
}

func TestANewOwnerPassesOverWhatIsSettled(t *testing.T) {
	s := newScene(t, byStatus, ample)
	s.read(span{trace: 1, number: 1, is: failure})
	s.idle(wait / 2)
	s.read(span{trace: 2, number: 2, is: failure})
	s.read(span{trace: 1, number: 3})
	s.idle(wait / 2)
	s.expectSent([]uint64{1, 3})
	resume := s.commit()

	s.Window = New(Config{Start: resume, Blocks: s.journal, Last: int64(len(s.journal) - 1), Judge: s.judge, Pool: s.pool})
	s.readAt(1)
	s.readAt(2)
	s.idle(wait)
	s.expectSent([]uint64{2})
}

func TestATraceThatNeverEndsDoesNotPinTheCommit(t *testing.T) {
	for _, is := range []string{ordinary, failure, probe} {
		s := newScene(t, byStatus, ample)
		for range 200 {
			s.read(span{trace: 1, is: is})
			s.idle(wait / 20)
			s.deliver()
			if behind := s.position - s.commit(); behind > 40 {
				t.Fatalf("%s: the commit is %d records behind", is, behind)
			}
		}
	}
}

func TestNewRulesJudgeOpenTraces(t *testing.T) {
	for _, cached := range []bool{false, true} {
		s := newScene(t, byStatus, ample)
		s.read(span{trace: 1, number: 1, is: failure}, span{trace: 2, number: 2, is: "vip"})
		s.idle(wait / 2)
		s.SetJudge(rulesOf(t, "policies: [{name: vip, type: string_attribute, string_attribute: {key: is, values: [vip]}}]").NewJudge(1, nil))
		s.read(span{trace: 2, number: 3})
		if !cached {
			s.Release(memory.Cache, ample)
		}
		s.idle(wait / 2) // the deadline stays
		s.expectSent([]uint64{2, 3})
	}
}

func TestVerdictsOutliveRememberForAndThoseThatKeptATraceLiveLongest(t *testing.T) {
	s := newScene(t, byStatus+"\nremember_for: 30s", 256<<10)
	s.read(span{trace: 1, number: 1, is: failure}, span{trace: 2, number: 2}, span{trace: 3, number: 3})
	s.idle(wait)
	s.expectSent([]uint64{1})
	s.idle(time.Hour)
	s.commit()
	s.admit()
	s.read(span{trace: 2, number: 4, is: failure})
	s.idle(wait)
	s.expectSent([]uint64{2, 4})

	for trace := uint64(100); trace < 30_000; trace++ { // several times what the pool holds
		s.read(span{trace: trace})
		if trace%200 == 0 {
			s.idle(wait)
			s.commit()
			s.admit()
		}
	}
	s.read(span{trace: 1, number: 5}, span{trace: 3, number: 6, is: failure})
	s.idle(wait)
	s.expectSent([]uint64{5}, []uint64{6})
	if stats := s.Stats(); stats.Forgotten+stats.Early+stats.ByTimestamps > 0 {
		t.Errorf("memory was taken from more than old verdicts: %+v", stats)
	}
}

func TestNothingIsJudgedEarlyWhileOtherMemoryCanBeHad(t *testing.T) {
	s := newScene(t, byStatus, 256<<10)
	trace := uint64(0)
	fill := func() {
		for s.admit() {
			trace++
			s.read(span{trace: trace})
		}
	}
	for range 500 {
		trace++
		s.read(span{trace: trace})
	}
	s.idle(wait)
	s.commit()
	fill()
	if u, stats := s.usage, s.Stats(); stats.Early == 0 || stats.Forgotten != 500 || u[memory.Cache]+u[memory.Verdicts] > 0 {
		t.Fatalf("%+v with a usage of %v", stats, u)
	}
	for range 20 {
		s.commit()
		fill()
		if used := s.pool.Tables(); used > s.pool.Limit()*9/8 {
			t.Fatalf("the tables take %d bytes", used)
		}
	}
}

func TestAWindowWaitsForAnAckRatherThanJudgeEarly(t *testing.T) {
	s := newScene(t, byStatus, 256<<10)
	for trace := range uint64(500) {
		s.read(span{trace: 1 + trace, is: failure})
	}
	s.idle(wait)
	for trace := uint64(1000); s.admit(); trace++ {
		s.read(span{trace: trace})
	}
	if early := s.Stats().Early; early > 0 {
		t.Errorf("%d traces were judged early", early)
	}
	s.deliver()
	s.commit()
	if !s.admit() {
		t.Error("the ack made no room")
	}
}

func TestTracesThatFallDueTogetherCloseAsMemoryAllows(t *testing.T) {
	const traces = 30_000
	s := newScene(t, byStatus, 1<<20) // which they overfill
	for trace := range uint64(traces) {
		s.read(span{trace: 1 + trace, is: failure})
	}
	s.idle(wait)
	if closed := s.Stats().Closed; closed == 0 || closed > traces/3 {
		t.Errorf("%d traces closed at once", closed)
	}
	sent := 0
	for more := s.deliver(); len(more) > 0; more = s.deliver() {
		sent += len(more)
	}
	if sent != traces {
		t.Errorf("%d traces were sent", sent)
	}
}

func TestRootedTracesThatFallDueTogetherCloseInPortions(t *testing.T) {
	const traces = 2*MaxClosed + 1
	s := newScene(t, byStatus+"\ndecision_wait_after_root_received: 1s", ample)
	for i := range uint64(traces) {
		s.read(span{trace: i + 1, root: true, is: failure})
	}
	s.idle(time.Second)
	for _, want := range []int{MaxClosed, MaxClosed, 1} {
		if sent := len(s.deliver()); sent != want {
			t.Fatalf("%d traces were sent at once, want %d", sent, want)
		}
	}
}

func TestATraceThatWillBeReadAgainTakesNoCache(t *testing.T) {
	s := newScene(t, byStatus, ample)
	s.read(span{trace: 1, is: failure, padding: MaxCached})
	if held := s.Usage()[memory.Cache]; held >= MaxCached {
		t.Errorf("the cache holds %d bytes", held)
	}
}

func TestAnExpiredRecordIsMissedOnlyIfItShouldBeSent(t *testing.T) {
	s := newScene(t, byStatus, ample)
	s.read(span{trace: 1})
	s.idle(wait)
	s.read(span{trace: 1, is: failure})
	s.idle(wait)
	withoutTheFirst := func(q Queue) *Job {
		job := s.Take(q, ample)
		job.Pass(Position{Offset: 1})
		job.Supply(nil, s.fragments(1))
		return job
	}
	review := withoutTheFirst(Review)
	s.Finish(review)
	if rescue := withoutTheFirst(Reread); review.Missing != 0 || rescue.Missing != 1 {
		t.Errorf("the review missed %d records, and the rescue %d", review.Missing, rescue.Missing)
	}
}

func TestCopyingBeginsAndEndsWithoutSplittingATrace(t *testing.T) {
	s := newScene(t, byStatus, ample)
	expectCopied := func(got []otlp.TraceID, traces ...uint64) {
		t.Helper()
		if !slices.EqualFunc(got, traces, func(id otlp.TraceID, trace uint64) bool { return id == idOf(trace) }) {
			t.Fatalf("copied %v, want %v", got, traces)
		}
	}
	s.read(span{trace: 1})
	s.idle(wait / 2)
	s.read(span{trace: 1}, span{trace: 2})
	s.idle(wait / 2) // trace 1 is judged, and trace 2 is open

	var handedOn []otlp.TraceID
	for e := range s.HandOn() {
		handedOn = append(handedOn, e.ID)
	}
	expectCopied(handedOn, 1)
	expectCopied(s.readAt(s.SetCopying(true)), 2)
	expectCopied(s.read(span{trace: 3}), 3)

	s.SetCopying(false)
	expectCopied(s.read(span{trace: 1}, span{trace: 2}, span{trace: 3}, span{trace: 4}), 1, 2, 3)
	for e := range s.HandOn() {
		t.Errorf("trace %s would be handed on again", e.ID)
	}
}

func TestAVerdictIsHandedOnOnlyOnceItIsCommitted(t *testing.T) {
	s := newScene(t, byStatus, ample)
	s.read(span{trace: 1, is: failure})
	s.idle(wait)
	earlier := s.Checkpoint()
	for _, step := range []struct {
		name string
		do   func()
		want bool
	}{
		{"it is closed", func() {}, false},
		{"it is settled", func() { s.deliver() }, false},
		{"an earlier checkpoint is committed", earlier.Committed, false},
		{"it is committed", func() { s.commit() }, true},
	} {
		if step.do(); s.MayHandOn() != step.want {
			t.Errorf("once %s, MayHandOn is %v", step.name, !step.want)
		}
	}
}

func TestAStrayCopyDoesNotHideTheRecordsThatAreHandedOn(t *testing.T) {
	s := newScene(t, byStatus, ample)
	s.log = [][]byte{encode(span{trace: 1, number: 10})} // stands for a record of the input
	s.read(span{trace: 1, number: 11})
	s.idle(wait)

	inInput := journal.Entry{ID: idOf(1), Records: journal.Records{Offsets: []int64{0}}}
	s.log = append(s.log, nil)
	s.Add(&Record{Offset: 2, Verdicts: new(inInput.MovedFrom(kafka.Partition{Topic: "spans"})).AppendTo(nil)})
	s.read(span{trace: 1, number: 12, is: failure})
	s.idle(wait)
	s.expectSent([]uint64{10, 11, 12})
}

func TestANewOwnerHandsOnTheVerdictsThatUnreadSpansMayNeed(t *testing.T) {
	s := newScene(t, byStatus, ample)
	s.read(span{trace: 1})
	s.idle(wait)
	resume, complete := s.commit(), s.Checkpoint().Complete
	// The last owner read no further, and wrote one more block much later.
	blocks := append(slices.Clone(s.journal), journal.Block{At: 1, Time: s.now.Add(10 * s.rules.RememberFor)})

	s.Window = New(Config{Start: resume, Blocks: blocks, Last: 1, Complete: complete, Judge: s.judge, Pool: s.pool})
	if got := len(slices.Collect(s.HandOn())); got != 1 {
		t.Errorf("%d verdicts were handed on", got)
	}
	s.idle(2 * s.rules.RememberFor)
	if got := len(slices.Collect(s.HandOn())); got != 0 {
		t.Errorf("%d verdicts were handed on after reading past remember_for", got)
	}
}

func TestAVerdictIsHandedOnWhileALateSpanReliesOnIt(t *testing.T) {
	s := newScene(t, byStatus, ample)
	s.read(span{trace: 1})
	s.idle(wait)
	s.read(span{trace: 1, is: failure})
	s.commit()
	s.idle(2 * s.rules.RememberFor) // and the late span's review is not done
	if len(slices.Collect(s.HandOn())) == 0 {
		t.Error("the verdict was not handed on")
	}
}
