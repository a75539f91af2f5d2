package window

import "sync"

const chunkSize = 32 << 10

// Cache is the memory in which all windows keep span bytes. A window that
// finds it full caches nothing, and reads from Kafka again what it keeps.
// Evicting instead would always take the bytes that are needed next.
type Cache struct {
	mu     sync.Mutex // taken once a chunk
	fresh  []byte     // never touched, so not resident
	free   [][]byte
	unmade int // chunks that may yet be taken from the heap
	lent   int
}

// NewCache divides the arena into chunks. With an empty arena nothing is cached.
func NewCache(arena []byte) *Cache { return &Cache{fresh: arena} }

// NewHeapCache returns a cache that allocates its chunks as they are first needed, up to a size.
// An idle arena on the heap would let as much garbage pile up beside it.
func NewHeapCache(size int) *Cache { return &Cache{unmade: size / chunkSize} }

// Used is the number of bytes that windows hold.
func (c *Cache) Used() int {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.lent * chunkSize
}

// lend appends n chunks to held, or none if it has fewer.
func (c *Cache) lend(held [][]byte, n int) ([][]byte, bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if n > len(c.free)+len(c.fresh)/chunkSize+c.unmade {
		return held, false
	}
	c.lent += n
	for range n {
		if last := len(c.free) - 1; last >= 0 {
			held, c.free = append(held, c.free[last]), c.free[:last]
		} else if c.unmade > 0 {
			held, c.unmade = append(held, make([]byte, chunkSize)), c.unmade-1
		} else {
			held, c.fresh = append(held, c.fresh[:chunkSize]), c.fresh[chunkSize:]
		}
	}
	return held, true
}

func (c *Cache) takeBack(chunks [][]byte) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.lent -= len(chunks)
	c.free = append(c.free, chunks...)
}

// tape is one window's part of the cache: a byte stream that is written at
// its tail and given back from its head.
type tape struct {
	cache      *Cache
	chunks     [][]byte
	head, tail int64 // stream positions; head is where chunks[0] starts
}

// reserve makes room to write n bytes, if the cache has it.
func (t *tape) reserve(n int) (ok bool) {
	short := int(t.tail-t.head) + n - len(t.chunks)*chunkSize
	if short <= 0 {
		return true
	}
	t.chunks, ok = t.cache.lend(t.chunks, (short+chunkSize-1)/chunkSize)
	return ok
}

// from is the rest of the chunk that holds a position.
func (t *tape) from(position int64) []byte {
	n := uint64(position - t.head)
	return t.chunks[n/chunkSize][n%chunkSize:]
}

func (t *tape) write(b []byte) {
	for len(b) > 0 {
		n := copy(t.from(t.tail), b)
		b, t.tail = b[n:], t.tail+int64(n)
	}
}

func (t *tape) appendTo(dst []byte, position int64, size int) []byte {
	for size > 0 {
		part := t.from(position)
		n := min(size, len(part))
		dst, position, size = append(dst, part[:n]...), position+int64(n), size-n
	}
	return dst
}

// trim gives back the chunks that lie wholly before a position.
func (t *tape) trim(position int64) {
	if n := (position - t.head) / chunkSize; n > 0 {
		t.cache.takeBack(t.chunks[:n])
		t.chunks, t.head = t.chunks[n:], t.head+n*chunkSize
	}
}

// clear gives back every chunk.
func (t *tape) clear() {
	if len(t.chunks) > 0 {
		t.cache.takeBack(t.chunks)
		t.chunks, t.head = nil, t.tail
	}
}
