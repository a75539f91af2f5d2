package topicscan

import (
	"context"
	"fmt"
	"math"
	"time"

	"github.com/tailrace/tailrace/internal/consume/spanlog"
	"github.com/tailrace/tailrace/internal/eventtime"
	"github.com/tailrace/tailrace/internal/kafka"
	"github.com/tailrace/tailrace/internal/platform/loop"
)

// Range is a stretch of time. An end whose time.Time IsZero is open.
type Range struct{ Since, Until time.Time }

// Holds reports whether a record's timestamp is in the range.
func (r Range) Holds(at eventtime.Instant) bool {
	t := time.Unix(0, int64(at))
	return !t.Before(r.Since) && (r.Until.IsZero() || t.Before(r.Until))
}

// Widen moves both ends outwards.
func (r Range) Widen(by time.Duration) Range {
	if !r.Since.IsZero() {
		r.Since = r.Since.Add(-by)
	}
	if !r.Until.IsZero() {
		r.Until = r.Until.Add(by)
	}
	return r
}

// A Section is a partition's offsets from its cursor up to End.
type Section struct {
	kafka.Cursor
	End int64
}

// Sections finds the offsets that a range covers in each partition, up to the present end.
func (c *Cluster) Sections(ctx context.Context, partitions []kafka.Partition, r Range) ([]Section, error) {
	ends, err := c.Log.Ends(ctx, partitions)
	if err != nil {
		return nil, err
	}
	var starts map[kafka.Partition]int64
	if r.Since.IsZero() {
		starts, err = c.Log.Starts(ctx, partitions)
	} else {
		starts, err = c.Log.Since(ctx, partitions, r.Since)
	}
	if err != nil {
		return nil, err
	}
	sections := make([]Section, len(partitions))
	for i, p := range partitions {
		s := &sections[i]
		s.Partition, s.Offset, s.End = p, min(starts[p], ends[p]), ends[p]
		if s.Offset < 0 {
			s.Offset = s.End
		}
		if !r.Until.IsZero() {
			if s.End, err = c.endAt(ctx, *s, r.Until); err != nil {
				return nil, err
			}
		}
	}
	return sections, nil
}

// endAt finds where a section passes a time for good. The first record stamped
// later is not enough: it may come from a producer whose clock is fast.
func (c *Cluster) endAt(ctx context.Context, s Section, until time.Time) (int64, error) {
	const convincing = 15 // batches
	firsts, err := c.Log.Since(ctx, []kafka.Partition{s.Partition}, until)
	if err != nil || firsts[s.Partition] < 0 {
		return s.End, err
	}
	s.Offset = min(max(s.Offset, firsts[s.Partition]), s.End)
	end, later := s.Offset, 0
	for err == nil && s.Offset < s.End && later < convincing {
		err = c.Fetch(ctx, &s, fullFetch, func(r *kafka.Record) bool {
			if (Range{Until: until}).Holds(r.Timestamp) {
				end, later = r.Offset+1, 0
			} else if r.OpensBatch {
				later++
			}
			return later < convincing
		})
	}
	return end, err
}

// Records is how many offsets some sections have left.
func Records(sections []Section) (n int64) {
	for _, s := range sections {
		n += max(0, s.End-s.Offset)
	}
	return n
}

// fullFetch asks for as much as one fetch may hold.
const fullFetch = math.MaxInt

// Read is kafka.Log's, but tries again for long enough to outlast a change of leader.
// It leaves a missing topic to spanlog.Fetch, whose retries would multiply with these.
func (c *Cluster) Read(ctx context.Context, cursor *kafka.Cursor, maxBytes int, visit func(*kafka.Record) bool) (kafka.Extent, error) {
	const attempts, pause = 8, 250 * time.Millisecond
	for attempt, before := 1, cursor.Offset; ; attempt++ {
		extent, err := c.Log.Read(ctx, cursor, maxBytes, visit)
		if cursor.Offset != before || err == nil && extent.Bytes > 0 || kafka.IsMissingTopic(err) || attempt == attempts {
			return extent, err
		}
		if !loop.Sleep(ctx, pause) {
			return extent, ctx.Err()
		}
	}
}

// moved takes the outcome of a read from an offset. What retention has deleted meanwhile is passed over.
func (s *Section) moved(from int64, err error) error {
	switch {
	case s.Offset > from:
		return nil
	case err == nil:
		return fmt.Errorf("reading %s at offset %d: %w", s.Partition, from, kafka.ErrNothingSent)
	}
	return err
}

// Fetch moves a section on by one fetch.
func (c *Cluster) Fetch(ctx context.Context, s *Section, maxBytes int, visit func(*kafka.Record) bool) error {
	before := s.Offset
	_, err := spanlog.Fetch(ctx, c, &s.Cursor, maxBytes, func(r *kafka.Record) bool { return r.Offset < s.End && visit(r) })
	return s.moved(before, err)
}

// Step visits the records of a section's next fetch, and counts them as progress.
func (c *Cluster) Step(ctx context.Context, s *Section, maxBytes int, visit func(*kafka.Record)) error {
	if s.Offset >= s.End {
		return nil
	}
	before := s.Offset
	err := c.Fetch(ctx, s, maxBytes, func(r *kafka.Record) bool {
		visit(r)
		return true
	})
	c.Progress.Add(s.Offset - before)
	return err
}

// stepSpans is Step for decoded records. If wanted is not nil, it chooses the records to decode.
func (c *Cluster) stepSpans(ctx context.Context, s *Section, maxBytes int, wanted func(*kafka.Record) bool, visit func(*spanlog.Record)) error {
	before := s.Offset
	chosen := func(r *kafka.Record) bool { return r.Offset >= s.End || wanted == nil || wanted(r) }
	_, err := c.Spans(c).Read(ctx, &s.Cursor, maxBytes, chosen, func(r *spanlog.Record) bool {
		if r.Raw.Offset >= s.End {
			return false
		}
		visit(r)
		return true
	})
	c.Progress.Add(min(s.Offset, s.End) - before)
	return s.moved(before, err)
}

// walkSpans is stepSpans for the rest of a section.
func (c *Cluster) walkSpans(ctx context.Context, s Section, wanted func(*kafka.Record) bool, visit func(*spanlog.Record)) (err error) {
	for err == nil && s.Offset < s.End {
		err = c.stepSpans(ctx, &s, fullFetch, wanted, visit)
	}
	return err
}
