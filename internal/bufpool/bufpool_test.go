package bufpool

import "testing"

func TestBuffersAreEmptyAndLargeEnough(t *testing.T) {
	for size := 0; size < 2*step*len(pools); size += 97 {
		Put(make([]byte, size)) // as one that has grown
		if b := Get(size); len(b) != 0 || cap(b) < size || cap(b) >= size+2*step {
			t.Fatalf("for %d bytes: length %d, capacity %d", size, len(b), cap(b))
		}
	}
}
