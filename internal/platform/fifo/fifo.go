// Package fifo has a queue for millions of small rows.
package fifo

import "unsafe"

// pageRows is small because each of a thousand partitions has half a dozen queues, and each of those has a page.
const pageRows = 64

// Queue holds rows that keep their number for life. It grows and shrinks by
// the page, so it never copies and never holds its peak size. Row numbers wrap
// around, so compare them only for equality. The zero value is an empty queue
// with one element to a row.
type Queue[T any] struct {
	extra      int    // elements to a row, beyond the first
	head, tail uint32 // the first row, and the one after the last
	pages      [][]T  // pages[0] holds head
	spare      []T
}

// New returns an empty queue with width elements to a row, whose first row will have the given number.
func New[T any](width int, first uint32) Queue[T] {
	return Queue[T]{extra: width - 1, head: first, tail: first}
}

// Head is the number of the first row.
func (q *Queue[T]) Head() uint32 { return q.head }

// Tail is the number that the next row will get.
func (q *Queue[T]) Tail() uint32 { return q.tail }

// Len is the number of rows.
func (q *Queue[T]) Len() int { return int(q.tail - q.head) }

// Holds reports whether the queue has a row of that number.
func (q *Queue[T]) Holds(n uint32) bool { return n-q.head < q.tail-q.head }

// Clamp moves a cursor that the head has overtaken up to the head.
func (q *Queue[T]) Clamp(n uint32) uint32 {
	if n-q.head > q.tail-q.head {
		return q.head
	}
	return n
}

func (q *Queue[T]) page(n uint32) []T { return q.pages[(n-q.head+q.head%pageRows)/pageRows] }

// Row returns a row's elements.
func (q *Queue[T]) Row(n uint32) []T {
	width := q.extra + 1
	from := int(n%pageRows) * width
	return q.page(n)[from : from+width]
}

// At is Row for a queue with one element to a row.
func (q *Queue[T]) At(n uint32) *T { return &q.page(n)[n%pageRows] }

// First is At for the head.
func (q *Queue[T]) First() *T { return q.At(q.head) }

// Grow adds a zeroed row, and returns its number.
func (q *Queue[T]) Grow() uint32 {
	if len(q.pages) == 0 || q.tail%pageRows == 0 {
		page := q.spare
		clear(page)
		if page == nil {
			page = make([]T, pageRows*(q.extra+1))
		}
		q.pages, q.spare = append(q.pages, page), nil
	}
	q.tail++
	return q.tail - 1
}

// Push adds a row of one element, and returns its number.
func (q *Queue[T]) Push(v T) uint32 {
	n := q.Grow()
	*q.At(n) = v
	return n
}

// Pop removes the first row. The pages of an empty queue are freed, since a process may have thousands of idle queues.
func (q *Queue[T]) Pop() {
	q.head++
	switch {
	case q.head == q.tail:
		q.pages, q.spare = nil, nil
	case q.head%pageRows == 0:
		q.spare, q.pages[0] = q.pages[0], nil
		q.pages = q.pages[1:]
	}
}

// Footprint is the queue's memory in bytes.
func (q *Queue[T]) Footprint() int {
	var element T
	return (len(q.pages)*pageRows*(q.extra+1) + len(q.spare)) * int(unsafe.Sizeof(element))
}
