package consume

import (
	"bytes"
	"encoding/hex"
	"sync"

	"github.com/tailrace/tailrace/internal/otlp"
)

// keyCount counts the records that hold traces, by whether their key keeps a trace in one partition.
type keyCount struct{ keyed, unkeyed int }

func (k *keyCount) add(key []byte, pieces []otlp.Piece) {
	for i := range pieces {
		if id := &pieces[i].ID; !id.IsZero() && !keyedBy(key, id) {
			k.unkeyed++
			return
		}
	}
	k.keyed += min(len(pieces), 1)
}

func keyedBy(key []byte, id *otlp.TraceID) bool {
	var text [2 * len(id)]byte
	hex.Encode(text[:], id[:])
	return bytes.Equal(key, text[:]) || bytes.Equal(key, id[:]) || bytes.EqualFold(key, text[:])
}

// keyWatch weighs the recent records of all partitions.
type keyWatch struct {
	mu     sync.Mutex
	recent keyCount
}

// scattered adds a count, and reports whether unkeyed records are more than strays.
func (w *keyWatch) scattered(k keyCount) bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	r := &w.recent
	r.keyed, r.unkeyed = r.keyed+k.keyed, r.unkeyed+k.unkeyed
	if r.unkeyed > 1 && r.unkeyed*100 >= r.keyed {
		return true
	}
	if r.keyed > 100_000 {
		r.keyed, r.unkeyed = r.keyed/2, r.unkeyed/2
	}
	return false
}
