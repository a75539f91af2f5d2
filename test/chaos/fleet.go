package main

import (
	"context"
	"fmt"
	"log"
	"maps"
	"math/rand/v2"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/tailrace/tailrace/internal/platform/loop"
	"github.com/tailrace/tailrace/internal/testbed/servers"
)

const (
	// possibleException is the only kind that the faults can cause: they build backlogs that may not fit in memory.
	// None of them deletes records, and a killed broker keeps what it wrote, since the machine stays up.
	possibleException = "early_decision"
	copyingStops      = "stops of repartitioning"
)

// fleet is the replicas. One goroutine at a time may change it, while any may look.
type fleet struct {
	world   *world
	started int

	// What the retired replicas left.
	peak     uint64
	counts   map[string]float64
	failures []error

	mu   sync.Mutex
	live []*replica
}

func (f *fleet) add(ctx context.Context) error {
	f.started++
	name := fmt.Sprint("r", f.started)
	sampler, err := servers.Launch{Dir: f.world.dir, Config: f.world.samplerConfig(name)}.Sampler(ctx)
	if err != nil {
		return err
	}
	r := &replica{Sampler: sampler, name: name}
	go r.watch(ctx)
	log.Printf("    %s starts, with %s", r.name, filepath.Base(r.LogFile))
	f.mu.Lock()
	defer f.mu.Unlock()
	f.live = append(f.live, r)
	return nil
}

func (f *fleet) replicas() []*replica {
	f.mu.Lock()
	defer f.mu.Unlock()
	return slices.Clone(f.live)
}

func (f *fleet) pick(random *rand.Rand) *replica {
	live := f.replicas()
	return live[random.IntN(len(live))]
}

// retire takes a replica's last readings, and ends it with the given function.
func (f *fleet) retire(r *replica, end func(*replica)) {
	f.mu.Lock()
	f.live = slices.DeleteFunc(f.live, func(other *replica) bool { return other == r })
	f.mu.Unlock()

	f.checkMetrics(r)
	peak, err := r.peakThrough(func() { end(r) })
	if err == nil && peak > *limitMiB<<20 {
		err = fmt.Errorf("it reached %d MiB, over the limit", peak>>20)
	}
	f.fail(r, err)
	f.peak = max(f.peak, peak)
	log.Printf("    %s ends, after a peak of %d MiB", r.name, peak>>20)
}

func (f *fleet) checkMetrics(r *replica) {
	ctx, cancel := context.WithTimeout(context.Background(), 10*time.Second)
	defer cancel()
	metrics, err := servers.Scrape(ctx, r.URL)
	if err != nil {
		f.fail(r, fmt.Errorf("it has crashed or hangs: %w", err))
		return
	}
	if f.counts == nil {
		f.counts = map[string]float64{}
	}
	f.counts["traces rescued"] += metrics.Sum("tailrace_traces_rescued_total")
	f.counts[copyingStops] += float64(r.stops())
	f.counts["late spans"] += metrics.Sum("tailrace_late_spans_total")
	f.counts["cache misses"] += metrics.Sum("tailrace_cache_lookups_total", "result=miss")
	_, err = metrics.Value("tailrace_exceptions_total", "kind="+possibleException) // so that a new name cannot hide them
	f.fail(r, err)
	for _, series := range metrics["tailrace_exceptions_total"].GetMetric() {
		if kind, n := series.GetLabel()[0].GetValue(), series.GetCounter().GetValue(); n > 0 {
			f.counts["exceptions of kind "+kind] += n
			if kind != possibleException {
				f.fail(r, fmt.Errorf("it counts %.0f exceptions of kind %s, which no fault explains", n, kind))
			}
		}
	}
}

func (f *fleet) terminate(r *replica) { f.fail(r, r.Stop(grace)) }

func (f *fleet) fail(r *replica, err error) {
	if err != nil {
		f.failures = append(f.failures, fmt.Errorf("%s (%s): %w", r.name, r.LogFile, err))
	}
}

// awaitCopyingStop returns once some replica, live or retired, has been seen to stop repartitioning.
func (f *fleet) awaitCopyingStop(ctx context.Context, limit time.Duration) error {
	stopped := func(r *replica) bool { return r.stops() > 0 }
	for began := time.Now(); f.counts[copyingStops] == 0 && !slices.ContainsFunc(f.replicas(), stopped); {
		if time.Since(began) > limit {
			return fmt.Errorf("repartitioning never stopped, even in %v without faults", limit)
		}
		if !loop.Sleep(ctx, time.Second) {
			return ctx.Err()
		}
	}
	return nil
}

func (f *fleet) close() {
	for _, r := range f.replicas() {
		f.retire(r, (*replica).Kill)
	}
}

func (f *fleet) resident() string {
	var line strings.Builder
	for _, r := range f.replicas() {
		if usage, err := r.Usage(); err == nil { // retire reports one that has gone
			fmt.Fprintf(&line, " %s=%d", r.name, usage.RSS>>20)
		}
	}
	return line.String()
}

func (f *fleet) summary() string {
	facts := []string{fmt.Sprintf("%d replicas reached at most %d of %d MiB", f.started, f.peak>>20, *limitMiB)}
	for _, name := range slices.Sorted(maps.Keys(f.counts)) {
		facts = append(facts, fmt.Sprintf("%.0f %s", f.counts[name], name))
	}
	return strings.Join(facts, "; ")
}
