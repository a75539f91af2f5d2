package simulate

import (
	"slices"
	"time"

	"github.com/tailrace/tailrace/internal/eventtime"
	"github.com/tailrace/tailrace/internal/otlp"
	"github.com/tailrace/tailrace/internal/window"
)

// latestVerdicts counts each trace by its latest verdict only. It remembers the counters that
// a verdict has raised for as long as late spans may have the trace judged again.
type latestVerdicts struct {
	lookback   time.Duration
	young, old map[otlp.TraceID][]*int
	aged       eventtime.Instant // no old verdict came later
}

func newLatestVerdicts(lookback time.Duration) latestVerdicts {
	return latestVerdicts{lookback: lookback, young: map[otlp.TraceID][]*int{}, old: map[otlp.TraceID][]*int{}}
}

// count raises some counters for a verdict, and lowers those of the trace's previous one.
func (l *latestVerdicts) count(d window.Decision, counters []*int, final bool) {
	if d.Previous != nil {
		for _, held := range [...]map[otlp.TraceID][]*int{l.young, l.old} {
			for _, counter := range held[d.ID] {
				*counter--
			}
			delete(held, d.ID)
		}
	}
	for _, counter := range counters {
		*counter++
	}
	if d.At.Sub(l.aged) > l.lookback {
		clear(l.old)
		l.young, l.old, l.aged = l.old, l.young, d.At
	}
	if len(counters) > 0 && !final {
		l.young[d.ID] = slices.Clone(counters)
	}
}
