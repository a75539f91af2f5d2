package policy

import (
	"hash/maphash"
	"math"
	"slices"
	"time"
)

// Summary is all that the rules need to know about a trace's spans. It has
// Rules.Width words, which are all zero before the first span. One with many tenants grows longer.
type Summary []uint64

// Every summary starts with these words. Rules add what else they need.
const (
	wordStart = iota // the earliest start, in Unix nanoseconds; zero if no span has one
	wordEnd          // the latest end
	wordSpans
	fixedWords
)

func (s Summary) spans() int64 { return int64(s[wordSpans]) }

// duration is zero for a trace that lacks a start or an end, or ends before it starts.
func (s Summary) duration() time.Duration {
	if s[wordStart] == 0 || s[wordEnd] < s[wordStart] {
		return 0
	}
	return time.Duration(min(s[wordEnd]-s[wordStart], math.MaxInt64))
}

// A bit records that some span passed a test. It is an index into the whole summary.
type bit uint32

func (s Summary) has(b bit) bool { return s[b/64]&(1<<(b%64)) != 0 }

func (s Summary) set(b bit) { s[b/64] |= 1 << (b % 64) }

// layout hands out the words and bits of a summary. Policies that ask for the same meaning share one.
type layout struct {
	width    int
	meanings []string       // in order of first request, which decides the places
	places   map[string]int // a word's or a bit's index, by meaning
	nextBit  int
}

func newLayout() layout { return layout{width: fixedWords, places: map[string]int{}} }

func (l *layout) same(other *layout) bool { return slices.Equal(l.meanings, other.meanings) }

// hash is equal for layouts that are the same. Its seed is secret, so that no layout can be made to pass for another.
func (l *layout) hash() (sum uint64) {
	for _, meaning := range l.meanings {
		sum = maphash.Comparable(ownerSeed, sum^maphash.String(ownerSeed, meaning))
	}
	return sum
}

func (l *layout) word(meaning string) (index int, isNew bool) {
	return l.place(meaning, func() int {
		l.width++
		return l.width - 1
	})
}

func (l *layout) bit(meaning string) (b bit, isNew bool) {
	index, isNew := l.place(meaning, func() int {
		if l.nextBit%64 == 0 {
			l.nextBit = 64 * l.width
			l.width++
		}
		l.nextBit++
		return l.nextBit - 1
	})
	return bit(index), isNew
}

func (l *layout) place(meaning string, allocate func() int) (index int, isNew bool) {
	index, known := l.places[meaning]
	if !known {
		index = allocate()
		l.places[meaning] = index
		l.meanings = append(l.meanings, meaning)
	}
	return index, !known
}
