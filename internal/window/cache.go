package window

import (
	"encoding/binary"
	"sync"

	"github.com/tailrace/tailrace/internal/otlp"
)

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

// tape is one window's part of the cache: a stream of pieces, each behind its
// length, that is written at its tail and given back from its head.
type tape struct {
	cache      *Cache
	chunks     [][]byte
	head, tail uint32 // positions, which wrap around; head is where chunks[0] starts
}

const (
	lengthSize = 4
	maxTape    = 3 << 30 // keeps the tail from wrapping onto the head
)

// put writes a piece at the tail, if the cache has room.
func (t *tape) put(p *otlp.Piece) (ok bool) {
	need := lengthSize + p.Size()
	if short := int(t.tail-t.head) + need - len(t.chunks)*chunkSize; short > 0 {
		if len(t.chunks)*chunkSize+short > maxTape {
			return false
		}
		if t.chunks, ok = t.cache.lend(t.chunks, (short+chunkSize-1)/chunkSize); !ok {
			return false
		}
	}
	if room := t.from(t.tail); need <= len(room) {
		p.AppendTo(binary.LittleEndian.AppendUint32(room[:0], uint32(p.Size())))
		t.tail += uint32(need)
		return true
	}
	encoded := p.Whole()
	if encoded == nil {
		encoded = p.AppendTo(make([]byte, 0, p.Size()))
	}
	var length [lengthSize]byte
	t.write(binary.LittleEndian.AppendUint32(length[:0], uint32(len(encoded))))
	t.write(encoded)
	return true
}

// from is the rest of the chunk that holds a position.
func (t *tape) from(position uint32) []byte {
	n := position - t.head
	return t.chunks[n/chunkSize][n%chunkSize:]
}

func (t *tape) write(b []byte) {
	for len(b) > 0 {
		n := copy(t.from(t.tail), b)
		b, t.tail = b[n:], t.tail+uint32(n)
	}
}

func (t *tape) read(dst []byte, position uint32) {
	for len(dst) > 0 {
		n := copy(dst, t.from(position))
		dst, position = dst[n:], position+uint32(n)
	}
}

// get copies the piece at a position to the end of dst, and returns what is left before it.
func (t *tape) get(dst []byte, position uint32) []byte {
	var length [lengthSize]byte
	t.read(length[:], position)
	rest := len(dst) - int(binary.LittleEndian.Uint32(length[:]))
	t.read(dst[rest:], position+lengthSize)
	return dst[:rest]
}

// trim gives back the chunks that lie wholly before a position.
func (t *tape) trim(position uint32) {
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
