// Package bufpool recycles the small buffers that spans travel in, which would
// otherwise be most of the garbage. Its size classes are close together, so
// that a buffer takes little more memory than was accounted for it.
package bufpool

import "sync"

const step = 256

var pools [256]sync.Pool // of *[]byte, by capacity in steps

// Get returns an empty buffer with room for size bytes.
func Get(size int) []byte {
	steps := (size + step - 1) / step
	if steps < len(pools) {
		if b, ok := pools[steps].Get().(*[]byte); ok {
			return *b
		}
	}
	return make([]byte, 0, steps*step)
}

// Put takes a buffer that nothing refers to any more.
func Put(b []byte) {
	if steps := cap(b) / step; steps < len(pools) {
		pools[steps].Put(new(b[:0]))
	}
}
