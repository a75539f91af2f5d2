package service

import (
	"runtime/debug"

	"github.com/KimMachineGun/automemlimit/memlimit"
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"

	"github.com/tailrace/tailrace/api"
	"github.com/tailrace/tailrace/internal/consume/driver"
	"github.com/tailrace/tailrace/internal/kafka"
	"github.com/tailrace/tailrace/internal/window"
)

const (
	mib = 1 << 20
	// program is what is resident outside the Go heap and the cache: mostly the binary's own pages, which some kernels map all at once.
	program = 56 * mib
	// overshoot is how far a few large allocations take the heap past Go's soft limit.
	// It comes out of the cache, or out of the room for garbage if the tables fill the pool.
	overshoot = 8 * mib
)

// Memory divides the memory limit among its uses, in bytes.
type Memory struct {
	Limit  int
	Pool   int // open traces, remembered verdicts and the cache
	Cache  int // the most of the pool that the cache may take
	Export int // spans on their way to a backend
	Copies int // spans on their way to the by-trace topic; it comes out of the room for garbage
	Fetch  kafka.Limits
}

// PlanMemory takes the limit from the config, or else from the container.
func PlanMemory(cfg api.Config) Memory {
	const least, withoutContainer = 128 * mib, 1024 * mib
	limit := withoutContainer
	if cfg.MemoryLimitMiB != nil {
		limit = *cfg.MemoryLimitMiB * mib
	} else if container, err := memlimit.FromCgroup(); err == nil {
		limit = max(int(container/10*9), least) // the container also pays for socket buffers and page tables
	}
	return divide(limit)
}

func divide(limit int) Memory {
	fetching := min(limit/16, 64*mib)
	m := Memory{
		Limit:  limit,
		Export: min(max(limit/16, 16*mib), 512*mib),
		Copies: min(limit/32, 16*mib),
		Fetch:  kafka.Limits{FetchBytes: 2 * mib, Fetches: fetching / (2 * mib), BatchBytes: min(limit/16, 256*mib)},
	}
	garbage := limit / 8 // room for the collector to work in; an oversized batch borrows it
	m.Pool = limit - program - m.Export - fetching - garbage
	m.Cache = m.Pool - overshoot
	return m
}

// Heap is the soft limit for Go's heap in a process that has no cache.
func (m Memory) Heap() int { return m.Limit - program - overshoot }

// forJobs divides the memory for export between cached traces and those that are read again.
func (m Memory) forJobs(backends []api.Backend) *driver.Memory {
	cached := 0
	for _, b := range backends { // enough for each consumer to have a request, and as much to wait
		cached = min(max(cached, 2*b.SendingQueue.NumConsumers*window.MaxCached), m.Export/3)
	}
	return driver.NewMemory(cached, m.Export-cached)
}

// EnforceMemory holds the whole process's heap, from now on, to what the cache leaves of the limit.
func (s *Service) EnforceMemory() {
	// The heap is mostly tables without pointers, so collecting it is cheaper than doubling it.
	debug.SetGCPercent(40)
	step, cacheSteps := s.memory.Limit/64, -1
	s.consumer.Pool.Arena().Watch(func(resident int) {
		// Setting the limit stops the world, so it moves in steps, and stays ahead of the cache's growth.
		if steps := resident/step + 2; steps != cacheSteps {
			cacheSteps = steps
			debug.SetMemoryLimit(int64(s.memory.Heap() - steps*step))
		}
	})
}

func (m Memory) publish(reg prometheus.Registerer) {
	f := promauto.With(reg)
	f.NewGauge(prometheus.GaugeOpts{Name: "tailrace_memory_limit_bytes", Help: "The bound on resident memory."}).Set(float64(m.Limit))
	budgets := f.NewGaugeVec(prometheus.GaugeOpts{Name: "tailrace_memory_budget_bytes", Help: "The most that each use may take. The tables and the cache share theirs."}, []string{"use"})
	for use, bytes := range map[string]int{"cache": m.Cache, "tables": m.Pool, "export": m.Export} {
		budgets.WithLabelValues(use).Set(float64(bytes))
	}
}
