package window

import "unsafe"

const pageRows = 128

// fifo is a queue of rows that keep their number for life. It grows and
// shrinks by the page, so it never copies and never holds its peak size.
// Numbers wrap around: compare them only for equality.
type fifo[T any] struct {
	width      int    // elements to a row
	head, tail uint32 // the first row, and the one after the last
	pages      [][]T  // pages[0] holds head
	spare      []T
}

func (f *fifo[T]) len() int { return int(f.tail - f.head) }

func (f *fifo[T]) holds(n uint32) bool { return n-f.head < f.tail-f.head }

// clamp moves a cursor that the head has overtaken up to it.
func (f *fifo[T]) clamp(n uint32) uint32 {
	if n-f.head > f.tail-f.head {
		return f.head
	}
	return n
}

func (f *fifo[T]) page(n uint32) []T { return f.pages[(n-f.head+f.head%pageRows)/pageRows] }

func (f *fifo[T]) row(n uint32) []T {
	from := int(n%pageRows) * f.width
	return f.page(n)[from : from+f.width]
}

// at is row for a width of one.
func (f *fifo[T]) at(n uint32) *T { return &f.page(n)[n%pageRows] }

// grow adds a zeroed row.
func (f *fifo[T]) grow() uint32 {
	if len(f.pages) == 0 || f.tail%pageRows == 0 {
		page := f.spare
		clear(page)
		if page == nil {
			page = make([]T, pageRows*f.width)
		}
		f.pages, f.spare = append(f.pages, page), nil
	}
	f.tail++
	return f.tail - 1
}

func (f *fifo[T]) push(v T) uint32 {
	n := f.grow()
	*f.at(n) = v
	return n
}

func (f *fifo[T]) pop() {
	f.head++
	if f.head%pageRows == 0 {
		f.spare, f.pages[0] = f.pages[0], nil
		f.pages = f.pages[1:]
	}
}

// footprint leaves out the unused ends of pages, a constant, so that an empty fifo costs nothing.
func (f *fifo[T]) footprint() int {
	var element T
	return f.len() * f.width * int(unsafe.Sizeof(element))
}
