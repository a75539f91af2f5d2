package main

import (
	"fmt"
	"log"
	"strings"
	"time"
)

// cost is what one contender spent on a case.
type cost struct {
	cpu  time.Duration
	peak uint64 // resident bytes
}

func (c cost) perSpan(spans int) int64 { return c.cpu.Nanoseconds() / int64(spans) }

// report gathers the rows of two tables: one for the costs per span, and one for all other results.
type report struct{ races, others []string }

// race adds a row. The collector's cost is nil if it did not run.
func (r *report) race(name string, spans, kept int, sampler cost, collector *cost) {
	theirs := "| | |"
	if collector != nil {
		theirs = fmt.Sprintf("%d | %d | %.1f |", collector.perSpan(spans), collector.peak>>20, collector.cpu.Seconds()/sampler.cpu.Seconds())
	}
	row := fmt.Sprintf("| `%s` | %d | %.1f%% | %d | %d | %s", name, spans, 100*float64(kept)/float64(spans), sampler.perSpan(spans), sampler.peak>>20, theirs)
	log.Print(row)
	r.races = append(r.races, row)
}

func (r *report) note(name, format string, args ...any) {
	row := fmt.Sprintf("| `%s` | %s |", name, fmt.Sprintf(format, args...))
	log.Print(row)
	r.others = append(r.others, row)
}

func (r *report) print() {
	if len(r.races) > 0 {
		fmt.Println("\n| Case | Spans | Kept | Sampler ns/span | MiB | Collector ns/span | MiB | CPU ratio |\n|---|--:|--:|--:|--:|--:|--:|--:|")
		fmt.Println(strings.Join(r.races, "\n"))
	}
	if len(r.others) > 0 {
		fmt.Println("\n| Case | Result |\n|---|---|")
		fmt.Println(strings.Join(r.others, "\n"))
	}
}
