package driver

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"

	"github.com/tailrace/tailrace/internal/consume/spanlog"
	"github.com/tailrace/tailrace/internal/deadletter"
	"github.com/tailrace/tailrace/internal/kafka"
	"github.com/tailrace/tailrace/internal/window"
)

// reread supplies a job with the records that it wants, in one forward pass. If
// goOn is not nil, it sees each record that was supplied, and can end the pass.
// If fetched is not nil, it is called after each fetch.
func (d *Driver) reread(ctx context.Context, job *window.Job, goOn func(*spanlog.Record) bool, fetched func()) error {
	if _, ok := job.Wanted(); !ok {
		return nil
	}
	missing, bytes := job.Missing, 0
	defer func() {
		d.Lock.Lock()
		defer d.Lock.Unlock()
		d.Stats.MissingRecords += job.Missing - missing
		d.Stats.RereadBytes += bytes
	}()
	cursor, more := new(kafka.Cursor), true
	for at, ok := job.Wanted(); ok && more; at, ok = job.Wanted() {
		if partition := cmp.Or(at.Partition, d.Partition); partition != cursor.Partition {
			cursor = &kafka.Cursor{Partition: partition}
		}
		cursor.Offset = at.Offset
		// next skips to the job's next record, and reports false if that is not in this partition.
		next := func(reached int64) (offset int64, here bool) {
			job.Pass(window.Position{Partition: at.Partition, Offset: reached})
			wanted, ok := job.Wanted()
			if !ok || wanted.Partition != at.Partition {
				return 0, false
			}
			cursor.Offset = max(cursor.Offset, wanted.Offset)
			return wanted.Offset, true
		}
		extent, err := d.Log.Read(ctx, cursor, job.FetchSize(), func(r *kafka.Record) bool {
			offset, here := next(r.Offset)
			return here && offset == r.Offset
		}, func(r *spanlog.Record) bool {
			job.Supply(r.Tenant, r.Fragments)
			more = goOn == nil || goOn(r)
			_, here := next(r.Raw.Offset)
			return more && here
		})
		bytes += extent.Bytes
		gap, isGap := errors.AsType[*kafka.GapError](err)
		switch foreign := cursor.Partition != d.Partition; {
		case foreign && kafka.IsMissingTopic(err):
			cursor.Offset = math.MaxInt64
		case foreign && isGap && gap.Truncated():
			cursor.Offset = at.Offset + 1 // that partition's owner deals with the truncation
		case err != nil && (!isGap || gap.Truncated()):
			return err
		case err == nil && extent.Bytes == 0:
			return fmt.Errorf("reading %s at offset %d: %w", cursor.Partition, at.Offset, kafka.ErrNothingSent)
		}
		job.Pass(window.Position{Partition: at.Partition, Offset: cursor.Offset})
		if fetched != nil {
			fetched()
		}
	}
	return nil
}

// storeBad stores the records of a Bad job as dead letters. They are read again for that,
// so that they wait as offsets while the dead-letter topic is out of reach. A handover
// waits for it, since the next owner would store the same letters.
func (d *Driver) storeBad(job *window.Job) error {
	const portion = 1 << 20
	for _, more := job.Wanted(); more; _, more = job.Wanted() {
		var letters []deadletter.Letter
		size := 0
		err := d.reread(d.Finishing, job, func(r *spanlog.Record) bool {
			if letter, ok := deadletter.Of(d.Partition, r.Raw, r.Fragments, r.Err); ok {
				letter.Tenant = string(r.Tenant)
				letters, size = append(letters, letter), size+letter.Size()
			}
			return size < portion
		}, nil)
		if err == nil {
			err = d.Store(d.Finishing, letters...)
		}
		if err != nil {
			return err
		}
	}
	t := &job.Traces[0] // a partition has one such trace at a time
	d.update(func() {
		d.Stats.DeadLettered += t.Spans - t.Lost()
		d.Stats.Lost += t.Lost()
		d.Window.Ack(t)
	})
	return nil
}
