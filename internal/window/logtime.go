package window

import (
	"slices"
	"time"
)

const (
	// medianOf batches outvote a producer whose clock is wrong.
	medianOf = 15
	// sampleEvery makes a batch that covers a long time count as several.
	sampleEvery = 250 * time.Millisecond
)

// logTime derives a steady clock from a partition's record timestamps, which
// come from producers whose clocks may be anything. The zero value is ready to use.
type logTime struct {
	samples [medianOf]sample // a ring
	taken   int

	now    time.Duration // since the first median
	mark   time.Duration // the median that now corresponds to
	behind bool          // the median has stayed well below mark ever since it was low
	low    time.Duration
}

type sample struct {
	offset    int64
	timestamp time.Duration // since the Unix epoch
}

// observe takes a record's timestamp. A median describes the middle of its
// samples, so when ok, log time has moved to where it stood as the record at
// the returned offset was written, some batches ago.
func (l *logTime) observe(offset int64, timestamp time.Duration, opensBatch bool, wait time.Duration) (middle int64, ok bool) {
	if !opensBatch && l.taken > 0 && timestamp < l.samples[(l.taken-1)%medianOf].timestamp+sampleEvery {
		return 0, false
	}
	l.samples[l.taken%medianOf] = sample{offset, timestamp}
	l.taken++
	const half = medianOf/2 + 1
	if l.taken < half {
		return 0, false
	}
	var sorted [medianOf]time.Duration
	n := min(l.taken, medianOf)
	for i, s := range l.samples[:n] {
		sorted[i] = s.timestamp
	}
	slices.Sort(sorted[:n])
	if median := sorted[(n-1)/2]; l.taken == half {
		l.mark = median
	} else {
		l.follow(median, wait)
	}
	return l.samples[(l.taken-half)%medianOf].offset, true
}

func (l *logTime) follow(median, wait time.Duration) {
	jump := wait / 4
	switch {
	case median > l.mark:
		l.now += min(median-l.mark, jump)
		l.mark, l.behind = median, false
	case median >= l.mark-jump:
		l.behind = false
	case !l.behind || median < l.low:
		l.behind, l.low = true, median
	case median-l.low >= wait:
		// The mark came from a fast clock that has gone. Waiting a window for
		// its return pays back the jump that it caused.
		l.mark, l.behind = median, false
	}
}
