package main

import (
	"context"
	"log"
	"sync"
	"time"

	"github.com/tailrace/tailrace/internal/platform/loop"
	"github.com/tailrace/tailrace/internal/testbed/servers"
)

// A replica is a sampler process, and what its metrics have shown.
type replica struct {
	*servers.Sampler
	name string

	mu           sync.Mutex
	commits      []interval // between two scrapes that showed new commits
	copyingStops int        // times that it was seen to stop repartitioning
}

// watch scrapes the replica until it ends.
func (r *replica) watch(ctx context.Context) {
	var last servers.Metrics
	for lastAsked := time.Now(); loop.Sleep(ctx, 400*time.Millisecond); {
		asked := time.Now()
		metrics, err := servers.Scrape(ctx, r.URL)
		select {
		case <-r.Exited():
			return
		default:
		}
		if err != nil {
			continue
		}
		change := func(name string, labels ...string) float64 {
			return metrics.Sum(name, labels...) - last.Sum(name, labels...)
		}
		r.mu.Lock()
		if change("tailrace_commits_total", "result=ok") > 0 {
			r.commits = append(r.commits, interval{from: lastAsked, to: time.Now()})
		}
		switch change("tailrace_repartitioning") {
		case 1:
			log.Printf("    %s repartitions", r.name)
		case -1:
			log.Printf("    %s stops repartitioning", r.name)
			r.copyingStops++
		}
		r.mu.Unlock()
		last, lastAsked = metrics, asked
	}
}

func (r *replica) stops() int {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.copyingStops
}

// peakThrough calls a function that ends the replica, and returns the most memory that the replica
// ever had. The peak can be read only while the process lives, so it is read again and again until then.
func (r *replica) peakThrough(end func()) (peak uint64, err error) {
	usage, err := r.Usage()
	peak = usage.PeakRSS
	var reading sync.WaitGroup
	reading.Go(func() {
		for {
			select {
			case <-r.Exited():
				return
			case <-time.After(5 * time.Millisecond):
				usage, _ := r.Usage() // fails once the process has ended
				peak = max(peak, usage.PeakRSS)
			}
		}
	})
	end()
	reading.Wait()
	return peak, err
}

// commitAfter returns a time by which the replica had committed again after another, or the present if it never did.
func (r *replica) commitAfter(t time.Time) time.Time {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, c := range r.commits {
		if c.from.After(t) {
			return c.to
		}
	}
	return time.Now()
}

// committedThrough returns a time before which all that the replica sent is on record. Its commits
// go one at a time, so the latest that was seen began after the one before it had ended.
func (r *replica) committedThrough() time.Time {
	// A trace is settled only once the other backend has answered too, or has timed out.
	const toSettle = exportTimeout + 500*time.Millisecond
	r.mu.Lock()
	defer r.mu.Unlock()
	if len(r.commits) < 2 {
		return time.Time{}
	}
	return r.commits[len(r.commits)-2].from.Add(-toSettle)
}
