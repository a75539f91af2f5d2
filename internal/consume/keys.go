package consume

import (
	"sync"

	"github.com/tailrace/tailrace/internal/keyed"
)

// keyWatch weighs the recent records of all partitions.
type keyWatch struct {
	mu     sync.Mutex
	recent keyed.Count
}

// scattered adds a count, and reports whether unkeyed records are more than strays.
func (w *keyWatch) scattered(k keyed.Count) bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	r := &w.recent
	r.Keyed, r.Unkeyed = r.Keyed+k.Keyed, r.Unkeyed+k.Unkeyed
	if r.Scattered() {
		return true
	}
	if r.Keyed > 100_000 {
		r.Keyed, r.Unkeyed = r.Keyed/2, r.Unkeyed/2
	}
	return false
}
