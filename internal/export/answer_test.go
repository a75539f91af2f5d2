package export

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/tailrace/tailrace/api"
	"github.com/tailrace/tailrace/internal/deadletter"
	"github.com/tailrace/tailrace/internal/demo/fakes"
	"github.com/tailrace/tailrace/internal/demo/shop"
	"github.com/tailrace/tailrace/internal/export/transport"
)

func holding(traces ...shop.Trace) func(call) bool {
	return func(c call) bool { return holds(c.Request, traces...) }
}

func largerThan(size int) func(call) bool { return func(c call) bool { return c.size > size } }

func TestBadTracesAreFoundAndHoldUpNoOther(t *testing.T) {
	for _, answer := range []transport.Answer{internal, invalid} {
		inBubble(t, answer.Code, func(t *testing.T) {
			good, bad := traffic(1, 200, 0), traffic(2, 10, 0)
			apm := backendNamed("apm", when(holding(bad...), always(answer)))
			f := simulate(t, api.Tenant{}, apm)
			f.stalled = make(chan struct{})
			p := f.partition()
			for i := range bad {
				p.sendAs("shop", bad[i]).sendAs("shop", good[i*20:][:20]...)
			}
			time.Sleep(time.Second)
			wantExactly(t, apm.Ledger, good)
			if time.Sleep(2 * time.Second); p.unanswered() != len(bad) {
				t.Errorf("%d traces wait for their dead letters", p.unanswered())
			}
			close(f.stalled)
			wantOwed(t, p, map[string]int{})

			letters := f.stored()
			if len(letters) != len(bad) || p.deadSpans[0] != spansOf(bad[0]) || p.deadSpans[1] != 0 || f.logged("level=ERROR") > 0 {
				t.Fatalf("%d letters, dead spans %v; log: %s", len(letters), p.deadSpans, &f.log)
			}
			for _, l := range letters {
				if trace := bad[l.Source.Offset/21]; !bytes.Equal(l.Value, shop.Encode(trace.Fragments...)) || l.Kind != deadletter.KindSpans ||
					string(l.Key) != trace.ID.String() || l.Backend != "apm" || l.Tenant != "shop" || !strings.Contains(l.Reason, answer.String()) {
					t.Errorf("%+v", l)
				}
			}
		})
	}
}

func TestABadTraceIsHeldUntilAnotherSucceedsHoweverLate(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		traces := traffic(1, 2, 0)
		apm := backendNamed("apm", when(holding(traces[0]), always(internal)))
		f := simulate(t, api.Tenant{}, apm)
		p := f.partition().send(traces[0])
		if p.run(time.Hour) || f.logged("level=ERROR") == 0 {
			t.Fatalf("settled, or held in silence; log: %s", &f.log)
		}
		p.send(traces[1]).settleWithin(40 * time.Second)
		if wantExactly(t, apm.Ledger, traces[1:]); len(f.stored()) != 1 {
			t.Errorf("%d letters", len(f.stored()))
		}
	})
}

func TestATraceThatIsAlwaysToBeRetriedHoldsOnlyItself(t *testing.T) {
	unknownKey := transport.Answer{Class: transport.Failed, Reached: true, Unauthenticated: true} // as from some servers while a key is rotated
	for name, answer := range map[string]script{"unavailable": always(unavailable), "hanging": hang, "unknown key": always(unknownKey)} {
		inBubble(t, name, func(t *testing.T) {
			traces := traffic(1, 160, 0)
			apm := backendNamed("apm", when(holding(traces[0]), answer))
			f := simulate(t, api.Tenant{}, apm)
			p := f.partition().send(traces[:100]...)
			for _, trace := range traces[100:] {
				p.send(trace).run(500 * time.Millisecond)
			}
			if wantExactly(t, apm.Ledger, traces[1:]); p.settled() || len(f.stored()) > 0 {
				t.Error("gave up on it")
			}
		})
	}
}

func TestFailuresAtRandomMakeNoDeadLetters(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var mu sync.Mutex
		rng := rand.New(rand.NewPCG(1, 2))
		apm := backendNamed("apm", when(func(call) bool {
			mu.Lock()
			defer mu.Unlock()
			return rng.IntN(5) == 0
		}, always(internal)))
		p, traces := simulate(t, api.Tenant{}, apm).partition(), traffic(1, 1000, 0)
		for some := range slices.Chunk(traces, 10) {
			p.send(some...).run(100 * time.Millisecond)
		}
		p.settleWithin(time.Minute)
		wantExactly(t, apm.Ledger, traces)
	})
}

func TestAPartialSuccessBecomesDeadLettersAndAWarningDoesNot(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		warning, partial := ok, ok
		warning.Message, partial.Message, partial.Rejected = "please upgrade", "too old", 3
		apm, traces := backendNamed("apm", always(warning)), traffic(1, 10, 0)
		f := simulate(t, api.Tenant{}, apm)
		p := f.partition()
		p.send(traces[:5]...).settleWithin(time.Second)
		apm.set(always(partial))
		p.send(traces[5:]...).settleWithin(time.Second)
		letters := f.stored()
		if want := fmt.Sprintf("rejected 3 of the %d spans", spansOf(traces[5:]...)); len(letters) != 5 || !strings.Contains(letters[0].Reason, want) || apm.requests() != 2 {
			t.Errorf("%d requests; letters %v", apm.requests(), len(letters))
		}
		if f.metric("spans_total") != spansOf(traces[:5]...) || f.metric("rejected_spans_total") != 3 || p.deadSpans[5] != spansOf(traces[5]) ||
			f.logged("too old") != 1 || f.logged("please upgrade") != 1 {
			t.Errorf("%d spans counted as sent; log: %s", f.metric("spans_total"), &f.log)
		}
	})
}

func TestASizeLimitIsLearntAndSplitsOnlyWhatItMust(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var refusals atomic.Int32
		apm := backendNamed("apm", when(largerThan(1<<20), func(call) transport.Answer {
			refusals.Add(1)
			return tooLarge
		}))
		p, huge := simulate(t, api.Tenant{}, apm).partition(), merged(traffic(1, 40, 20_000))
		p.send(huge).settleWithin(time.Second)
		learnt := refusals.Load()

		// One that is larger than any request so far, but fits, must still leave whole.
		fits := traffic(2, 1, 0)[0]
		fits.Fragments[0].Spans()[0].Name = strings.Repeat("x", 1_000_000)
		small := append(traffic(3, 200, 1000), fits)
		p.send(small...).settleWithin(time.Second)
		if audit := apm.Audit(append(small, huge)); audit != (fakes.Audit{Split: 1, Example: huge.ID}) || learnt == 0 || refusals.Load() != learnt {
			t.Errorf("%v; %d refusals for the huge trace, %d in all", audit, learnt, refusals.Load())
		}
	})
}

func TestASpanThatNeverFitsCostsOnlyItself(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		apm, traces := backendNamed("apm", when(largerThan(64<<10), always(tooLarge))), traffic(1, 50, 0)
		traces[7].Fragments[0].Spans()[0].Name = strings.Repeat("x", 100<<10)
		f := simulate(t, api.Tenant{}, apm)
		p := f.partition().send(traces...)
		p.settleWithin(time.Second)
		if audit, letters := apm.Audit(traces), f.stored(); audit.Lost != 1 || audit.Repeated != 0 || audit.Split > 1 || len(letters) != 1 || p.deadSpans[7] != 1 {
			t.Errorf("%v; %d letters; %d dead spans", audit, len(letters), p.deadSpans[7])
		}
	})
}

func TestARateLimitSmallerThanARequestIsPassed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		apm, traces := backendNamed("apm", when(largerThan(50_000), always(unavailable))), traffic(1, 500, 0)
		simulate(t, api.Tenant{}, apm).partition().send(traces...).settleWithin(time.Minute)
		wantExactly(t, apm.Ledger, traces)
	})
}

func TestALargeTraceIsSplitOnlyIfItsSizeMayBeAtFault(t *testing.T) {
	vague := internal
	vague.MayMeanSize = true
	for answer, split := range map[transport.Answer]int{vague: 1, unavailable: 0} {
		inBubble(t, answer.Code, func(t *testing.T) {
			large := merged(traffic(1, 2, 0))
			for _, fragment := range large.Fragments[:2] {
				fragment.Spans()[0].Name = strings.Repeat("x", joinBytes*2/3)
			}
			apm := backendNamed("apm", when(largerThan(joinBytes), always(answer)))
			p := simulate(t, api.Tenant{}, apm).partition().send(large)
			p.run(time.Second)
			apm.set(always(ok))
			p.settleWithin(time.Second)
			if audit := apm.Audit([]shop.Trace{large}); audit.Split != split || audit.Lost+audit.Repeated != 0 {
				t.Error(audit)
			}
		})
	}
}

func TestATraceInPiecesResumesAfterEachBackoff(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var calls atomic.Int32
		apm := backendNamed("apm", when(func(call) bool { return calls.Add(1)%3 == 0 }, always(throttled(time.Minute))))
		apm.config.MaxRequestBytes = 20_000
		large := merged(traffic(1, 40, 0))
		simulate(t, api.Tenant{}, apm).partition().send(large).settleWithin(time.Hour)
		if audit := apm.Audit([]shop.Trace{large}); audit.Lost+audit.Repeated != 0 || calls.Load() < 6 {
			t.Errorf("%v after %d requests", audit, calls.Load())
		}
	})
}
