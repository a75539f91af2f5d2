package export

import (
	"context"
	"math/rand/v2"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/tailrace/tailrace/api"
	"github.com/tailrace/tailrace/internal/demo/shop"
	"github.com/tailrace/tailrace/internal/export/transport"
)

func TestTracesOfAllStreamsShareARequest(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		apm, traces := backendNamed("apm", always(ok)), traffic(1, 40, 0)
		f := simulate(t, api.Tenant{}, apm)
		a := f.partition().send(traces[:20]...)
		synctest.Wait()
		b := f.partition().send(traces[20:]...)
		a.settleWithin(time.Second)
		b.settleWithin(time.Second)
		if wantExactly(t, apm.Ledger, traces); apm.requests() != 1 {
			t.Errorf("%d requests", apm.requests())
		}
	})
}

func TestCloseFinishesWhatIsInFlightAndOwesTheRest(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		fast, slow := backendNamed("fast", always(ok)), backendNamed("slow", after(time.Second))
		slow.config.SendingQueue.NumConsumers = 1
		p, traces := simulate(t, api.Tenant{}, fast, slow).partition(), traffic(1, 30, 0)
		for some := range slices.Chunk(traces[:20], 10) {
			p.send(some...)
			time.Sleep(200 * time.Millisecond)
		}
		p.Withdraw()
		p.send(traces[20:]...).Close(t.Context())
		wantOwed(t, p, map[string]int{"fast/": 10, "slow/": 20})
		wantExactly(t, fast.Ledger, traces[:20])
		wantExactly(t, slow.Ledger, traces[:10])
	})
}

func TestCloseAbandonsAtItsDeadlineAndSparesOtherStreams(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f, traces := simulate(t, api.Tenant{}, backendNamed("apm", after(5*time.Second))), traffic(1, 2, 0)
		revoked, kept := f.partition().send(traces[0]), f.partition().send(traces[1])
		time.Sleep(time.Second)
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		revoked.Close(ctx)
		wantOwed(t, revoked, map[string]int{"apm/": 1})
		if got, want := f.metric("queued_bytes"), len(shop.Encode(traces[1].Fragments...)); got != want || revoked.receipts[0].Reusable {
			t.Errorf("%d bytes held, want %d; %+v", got, want, revoked.receipts)
		}
		if kept.settleWithin(5 * time.Second); !kept.receipts[0].Reusable {
			t.Error("a delivered trace's bytes are not reusable")
		}
	})
}

func TestCloseFinishesATraceOfWhichSomePiecesAreAcknowledged(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		apm, large := backendNamed("apm", after(100*time.Millisecond)), merged(traffic(1, 40, 0))
		apm.config.MaxRequestBytes = 20_000
		p := simulate(t, api.Tenant{}, apm).partition().send(large)
		time.Sleep(50 * time.Millisecond)
		p.Close(t.Context())
		if wantOwed(t, p, map[string]int{}); !apm.Has(large) {
			t.Error(apm.Audit([]shop.Trace{large}))
		}
	})
}

func TestADeadLetterThatIsNotStoredByCloseIsOwed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		partial := ok
		partial.Rejected = 1
		f := simulate(t, api.Tenant{}, backendNamed("apm", always(partial)))
		f.stalled = make(chan struct{})
		p := f.partition().send(traffic(1, 1, 0)...)
		time.Sleep(time.Second)
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		p.Close(ctx)
		if wantOwed(t, p, map[string]int{"apm/": 1}); p.deadSpans[0] != 0 {
			t.Error("spans with no letter are counted as dead")
		}
	})
}

// Partitions are handed from one exporter to the next while two backends fail in
// every way. Each owner goes by the receipts alone, and each span arrives once.
func TestHandoversUnderFailuresLoseAndRepeatNothing(t *testing.T) {
	for seed := range uint64(10) {
		synctest.Test(t, func(t *testing.T) {
			var mu sync.Mutex
			rng := rand.New(rand.NewPCG(seed, 0))
			pick := func(n int) int {
				mu.Lock()
				defer mu.Unlock()
				return rng.IntN(n)
			}
			moods := []script{always(ok), after(300 * time.Millisecond), after(2 * time.Second), hang, always(unreachable), always(unavailable), always(throttled(3 * time.Second)),
				when(tenantIs("a"), always(unavailable)), when(tenantIs("b"), hang),
				func(call) transport.Answer { return []transport.Answer{ok, ok, unavailable}[pick(3)] },
			}
			backends := []*simulated{backendNamed("one", nil), backendNamed("two", nil)}
			traces := traffic(seed+1, 240, 0)
			var previous *partition
			takeOver := func() *partition {
				p := simulate(t, api.Tenant{}, backends...).partition()
				if previous != nil {
					previous.Close(t.Context())
					if previous.unanswered() > 0 {
						t.Fatalf("seed %d: Close left traces without a receipt", seed)
					}
					p.traces, p.owed = previous.traces, previous.owed
				}
				previous = p
				return p
			}
			for owned := range slices.Chunk(traces, 40) {
				p := takeOver()
				for some := range slices.Chunk(owned, 8) {
					for _, b := range backends {
						b.set(moods[pick(len(moods))])
					}
					for _, trace := range some {
						p.offer(dealt(trace, []string{"a", "b", ""}[pick(3):]...))
					}
					p.run(time.Duration(pick(4000)) * time.Millisecond)
				}
			}
			p := takeOver()
			for _, b := range backends {
				b.set(always(ok))
			}
			p.settleWithin(time.Minute)
			for _, b := range backends {
				if audit := b.Audit(traces); audit.Lost+audit.Repeated+audit.Stray > 0 {
					t.Errorf("seed %d: %v", seed, audit)
				}
			}
		})
	}
}
