package recall

import (
	"sync"

	"github.com/tailrace/tailrace/internal/otlp"
)

// A ledger notes how far a recall has come with each trace and backend. A trace may leave in
// several pieces, and counts as delivered only as long as none of them is unacknowledged. It is safe for concurrent use.
type ledger struct {
	mu      sync.Mutex
	through map[otlp.TraceID]int            // the spans up to the end of the last piece
	awaited map[string]map[otlp.TraceID]int // by backend: the pieces that it has been offered and has not acknowledged
}

func newLedger() *ledger {
	return &ledger{through: map[otlp.TraceID]int{}, awaited: map[string]map[otlp.TraceID]int{}}
}

// offer notes a trace's next piece, which only the given backends need.
func (l *ledger) offer(id otlp.TraceID, through int, backends []string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.through[id] = through
	for _, name := range backends {
		if l.awaited[name] == nil {
			l.awaited[name] = map[otlp.TraceID]int{}
		}
		l.awaited[name][id]++
	}
}

func (l *ledger) acknowledge(id otlp.TraceID, backend string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.awaited[backend][id]--
}

// awaits reports whether some backend has yet to acknowledge a piece of a trace.
func (l *ledger) awaits(id otlp.TraceID) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, pieces := range l.awaited {
		if pieces[id] > 0 {
			return true
		}
	}
	return false
}

// delivered returns, by backend, the traces of which it has acknowledged every piece, and their spans.
func (l *ledger) delivered() map[string]map[otlp.TraceID]int {
	l.mu.Lock()
	defer l.mu.Unlock()
	delivered := map[string]map[otlp.TraceID]int{}
	for name, traces := range l.awaited {
		spans := map[otlp.TraceID]int{}
		for id, pieces := range traces {
			if pieces == 0 {
				spans[id] = l.through[id]
			}
		}
		if len(spans) > 0 {
			delivered[name] = spans
		}
	}
	return delivered
}
