package service

import (
	"runtime/debug"

	"github.com/KimMachineGun/automemlimit/memlimit"
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"

	"github.com/tailrace/tailrace/api"
	"github.com/tailrace/tailrace/internal/kafka"
)

const (
	mib = 1 << 20
	// program is what is resident outside the Go heap and the cache: mostly the binary's own pages.
	program = 56 * mib
)

// Memory divides the memory limit among its uses, in bytes.
type Memory struct {
	Limit  int
	Tables int // summaries, offsets and remembered verdicts
	Export int // spans on their way to a backend
	Fetch  kafka.Limits
	Cache  int // whatever is left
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
		Export: min(limit/8, 512*mib),
		Fetch:  kafka.Limits{FetchBytes: 2 * mib, Fetches: fetching / (2 * mib), BatchBytes: min(limit/16, 256*mib)},
	}
	garbage := limit / 8 // room for the collector to work in; an oversized batch borrows it
	rest := limit - program - m.Export - fetching - garbage
	// Too little cache costs CPU, and too little for tables costs whole traces, so under a small limit they come first.
	m.Tables = min(max(limit/4, 112*mib), rest/8*7)
	m.Cache = rest - m.Tables
	return m
}

// Enforce holds the whole process's heap to its part of the limit.
func (m Memory) Enforce() {
	debug.SetMemoryLimit(int64(m.Limit - program - m.Cache))
	// The heap is mostly tables without pointers, so collecting it is cheaper than doubling it.
	debug.SetGCPercent(40)
}

func (m Memory) publish(reg prometheus.Registerer) {
	f := promauto.With(reg)
	f.NewGauge(prometheus.GaugeOpts{Name: "tailrace_memory_limit_bytes", Help: "The bound on resident memory."}).Set(float64(m.Limit))
	budgets := f.NewGaugeVec(prometheus.GaugeOpts{Name: "tailrace_memory_budget_bytes", Help: "Each use's share of the limit."}, []string{"use"})
	for use, bytes := range map[string]int{"cache": m.Cache, "tables": m.Tables, "export": m.Export} {
		budgets.WithLabelValues(use).Set(float64(bytes))
	}
}
