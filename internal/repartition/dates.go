package repartition

import (
	"math"
	"time"

	"github.com/tailrace/tailrace/internal/kafka"
)

// Dates says when one partition's records were written, as the forwarder would
// judge it, for others who must read several partitions in step. The zero value is ready to use.
type Dates struct{ times timetable }

// Observe takes the next record.
func (d *Dates) Observe(r *kafka.Record) { d.times.observe(r, math.MaxInt64) }

// Flush says that no record follows.
func (d *Dates) Flush() { d.times.flush(math.MaxInt64) }

// At dates an observed record, unless it must see later ones first. Offsets must not go back.
func (d *Dates) At(offset int64) (written time.Duration, known bool) {
	if heard := d.times.heard; len(heard) > 0 && heard[0].offset <= offset {
		return 0, false
	}
	return d.times.at(offset), true
}
