package window

import (
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/tailrace/tailrace/internal/otlp"
)

func TestFifoAcrossTheWrap(t *testing.T) {
	const start = math.MaxUint32 - 1000
	rng, f := rand.New(rand.NewPCG(1, 0)), fifo[int]{width: 2, head: start, tail: start}
	var model []int
	for i := range 20_000 {
		if rng.IntN(100) < 45+i/1000%2*10 && len(model) > 0 {
			f.pop()
			model = model[1:]
			continue
		}
		row := f.row(f.grow())
		if !slices.Equal(row, []int{0, 0}) {
			t.Fatalf("a new row holds %v", row)
		}
		row[0], row[1], model = i, -i, append(model, i)
		n := rng.IntN(len(model))
		if got := f.row(f.head + uint32(n)); f.len() != len(model) || got[1] != -model[n] || f.holds(f.tail) || f.holds(f.head-1) {
			t.Fatalf("step %d: row %d is %v, want %d", i, n, got, model[n])
		}
	}
}

func TestIndexAgainstAMap(t *testing.T) {
	// A poor hash makes long runs, which is where removal can go wrong.
	hash := func(id otlp.TraceID) uint32 { return uint32(id[15]%61)*67 | 1<<31 }
	rng, model := rand.New(rand.NewPCG(1, 0)), map[uint32]bool{}
	x := newIndex(func(s slot) otlp.TraceID { return idOf(uint64(s.row)) })
	for i := range 30_000 {
		row := rng.Uint32N(500)
		id := idOf(uint64(row))
		if got, ok := x.get(hash(id), id); ok != model[row] || ok && got != row {
			t.Fatalf("step %d: got %d, %v for row %d", i, got, ok, row)
		}
		if emptying := i/5000%2 == 1; emptying || rng.IntN(3) == 0 {
			if x.remove(hash(id), row) != model[row] {
				t.Fatalf("step %d: removing row %d", i, row)
			}
			delete(model, row)
		} else {
			x.set(hash(id), id, row)
			model[row] = true
		}
	}
	if x.footprint() != 0 {
		t.Errorf("an empty index keeps %d bytes", x.footprint())
	}
}
