package consume

import (
	"context"
	"log/slog"
	"math"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/tailrace/tailrace/api"
	"github.com/tailrace/tailrace/internal/consume/driver"
	"github.com/tailrace/tailrace/internal/demo/shop"
	"github.com/tailrace/tailrace/internal/export"
	"github.com/tailrace/tailrace/internal/export/transport"
	"github.com/tailrace/tailrace/internal/kafka"
	"github.com/tailrace/tailrace/internal/otlp"
	"github.com/tailrace/tailrace/internal/policy"
	"github.com/tailrace/tailrace/internal/repartition"
	"github.com/tailrace/tailrace/internal/testbed"
	"github.com/tailrace/tailrace/internal/window"
	"github.com/tailrace/tailrace/internal/window/journal"
	"github.com/tailrace/tailrace/internal/window/memory"
	"github.com/tailrace/tailrace/internal/window/spancache"
)

// slowBackend takes a second for each request.
type slowBackend struct {
	simTransport
	requests atomic.Int32
}

func (b *slowBackend) Send(context.Context, transport.Request) transport.Answer {
	b.requests.Add(1)
	time.Sleep(time.Second)
	return transport.Answer{Class: transport.Accepted, Code: "ok", Reached: true}
}

// newTestConsumer returns a consumer that keeps every trace, and runs none of its loops.
func newTestConsumer(t *testing.T, cluster Cluster, backend transport.Transport, poolBytes int) *consumer {
	settings, registry, log := api.DefaultConfig(), prometheus.NewRegistry(), slog.New(slog.DiscardHandler)
	settings.Backends = []api.Backend{api.DefaultBackend("apm:4317")}
	settings.Backends[0].SendingQueue.NumConsumers = 1
	exporter, err := export.NewWithDialer(settings, func(api.Backend, *slog.Logger) (transport.Transport, error) { return backend, nil }, nil, log, registry)
	testbed.Check(t, err)
	t.Cleanup(exporter.Close)
	rules, err := policy.Load([]byte("policies: [{name: all, type: always_sample}]"))
	testbed.Check(t, err)
	pool, jobs := memory.NewPool(poolBytes, spancache.NewArena(nil, nil)), driver.NewMemory(0, 1<<20)
	c := newConsumer(Config{
		Settings: settings, Cluster: cluster, Exporter: exporter, DeadLetters: new(replica), Rules: func() *policy.Rules { return rules },
		Pool: pool, Jobs: jobs, Sent: func(otlp.TraceID, string) {}, Metrics: NewMetrics(registry, pool, jobs), Logger: log,
	})
	c.view.Store(&repartition.View{Partitions: 1})
	return c
}

// A shutdown hands partitions over only after any revocation that is under way, but its time to drain runs from the start.
func TestAShutdownStartsNoRequestWhileAPartitionWaitsForItsHandover(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		backend := new(slowBackend)
		c := newTestConsumer(t, new(replica), backend, 64<<20)
		var shutDown context.CancelFunc
		c.reading, shutDown = context.WithCancel(t.Context())
		p := newPartition(&member{c: c}, kafka.Partition{Topic: "spans"})
		p.install(journal.Metadata{}, -1, inherited{})

		// The first trace is in flight when the shutdown begins, and the second is queued behind it.
		for i, trace := range shop.New(shop.Options{Seed: 1}).Take(2, time.Now()) {
			fragments, err := new(otlp.Scanner).Scan(shop.Encode(trace.Fragments...))
			testbed.Check(t, err)
			p.update(func() {
				p.Window.Add(&window.Record{Offset: int64(i), Fragments: fragments})
				p.Window.Advance(0, window.Time{Due: func(time.Duration) int64 { return math.MaxInt64 }})
			})
			time.Sleep(400 * time.Millisecond)
		}
		shutDown()
		time.Sleep(drainTimeout)
		if n := backend.requests.Load(); n != 1 {
			t.Errorf("%d requests", n)
		}
	})
}
