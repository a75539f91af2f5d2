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
	"github.com/tailrace/tailrace/internal/testbed"
	"github.com/tailrace/tailrace/internal/window"
	"github.com/tailrace/tailrace/internal/window/memory"
	"github.com/tailrace/tailrace/internal/window/owed"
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

// A shutdown hands partitions over only after any revocation that is under way, but its time to drain runs from the start.
func TestAShutdownStartsNoRequestWhileAPartitionWaitsForItsHandover(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		settings, backend := api.DefaultConfig(), new(slowBackend)
		settings.Backends = []api.Backend{api.DefaultBackend("apm:4317")}
		settings.Backends[0].SendingQueue.NumConsumers = 1
		registry, log := prometheus.NewRegistry(), slog.New(slog.DiscardHandler)
		exporter, err := export.NewWithDialer(settings, func(api.Backend, *slog.Logger) (transport.Transport, error) { return backend, nil }, nil, log, registry)
		testbed.Check(t, err)
		defer exporter.Close()
		pool, jobs := memory.NewPool(64<<20, spancache.NewArena(nil, nil)), driver.NewMemory(0, 1<<20)
		c := newConsumer(Config{Settings: settings, Cluster: new(replica), Exporter: exporter, DeadLetters: new(replica), Jobs: jobs, Metrics: NewMetrics(registry, pool, jobs), Logger: log})
		var shutDown context.CancelFunc
		c.reading, shutDown = context.WithCancel(t.Context())
		p := newPartition(&member{c: c}, kafka.Partition{Topic: "spans"})
		rules, err := policy.Load([]byte("policies: [{name: all, type: always_sample}]"))
		testbed.Check(t, err)
		p.judge, p.Ledger, p.Changed, p.Sent = rules.NewJudge(1, nil), owed.NewLedger(0, 0, nil), func() {}, nil
		p.Window = window.New(window.Config{Judge: p.judge, Pool: pool})
		pool.Report(&p.usage, p.Window.Usage())

		// The first trace is in flight when the shutdown begins, and the second is queued behind it.
		for i, trace := range shop.New(shop.Options{Seed: 1}).Take(2, time.Now()) {
			fragments, err := new(otlp.Scanner).Scan(shop.Encode(trace.Fragments...))
			testbed.Check(t, err)
			p.Window.Add(&window.Record{Offset: int64(i), Fragments: fragments})
			p.Window.Advance(0, window.Time{Due: func(time.Duration) int64 { return math.MaxInt64 }})
			testbed.Check(t, p.Work(p.running, window.Cached))
			time.Sleep(400 * time.Millisecond)
		}
		shutDown()
		time.Sleep(drainTimeout)
		if n := backend.requests.Load(); n != 1 {
			t.Errorf("%d requests", n)
		}
	})
}
