package replay

import (
	"cmp"
	"context"
	"errors"
	"math"
	"time"

	"github.com/tailrace/tailrace/internal/kafka"
	"github.com/tailrace/tailrace/internal/keyed"
	"github.com/tailrace/tailrace/internal/otlp"
	"github.com/tailrace/tailrace/internal/repartition"
	"github.com/tailrace/tailrace/internal/window"
)

// Record is a record of a stream, valid during its visit.
type Record struct {
	Offset int64
	Time   time.Duration // when it was first written, since the Unix epoch
	Pieces []otlp.Piece
	Err    error // why it cannot be read

	clock clockUse
}

// clockUse is what a record's time tells a window.
type clockUse uint8

const (
	inBatch    clockUse = iota // a producer's timestamp
	opensBatch                 // likewise, and the first of its batch
	stamped                    // a time that has been judged
	watermark                  // no spans, and none written earlier will follow
	unmarked                   // nothing
)

// A Stream is records in which every trace is whole.
type Stream interface {
	// Sections are the offsets that it covers. Its own offsets are Kafka's only if there is exactly one.
	Sections() []Section
	// next visits some more records, and reports false at the end.
	next(ctx context.Context, visit func(*Record)) (more bool, err error)
	// supply visits the records that a job wants, as far as they still exist. The visitor moves the job on.
	supply(ctx context.Context, job *window.Job, visit func(offset int64, pieces []otlp.Piece)) error
	close()
}

// Plan is traffic to replay.
type Plan struct {
	Name    string
	Streams []Stream // which share the fleet's budgets
	Input   Input    // the zero value for files
	Notes   []string
}

// ErrUnkeyed ends a replay that finds, too late, that its partitions must be merged.
var ErrUnkeyed = errors.New("some of the records are not keyed by trace ID, so partitions cannot be judged one by one")

// Plan prepares the replay of a range. It merges the partitions if asked to, or if traces may
// be scattered over them; records then stay at hand for the length of reach.
func (c *Cluster) Plan(ctx context.Context, r Range, reach time.Duration, merge bool) (Plan, error) {
	in, err := c.Sampled(ctx)
	if err != nil {
		return Plan{}, err
	}
	written := r
	if in.Forwarded {
		written.Until = time.Time{} // forwarding may have come much later; the watermarks tell where to stop
	}
	sections, err := c.Sections(ctx, in.Partitions, written)
	if err != nil {
		return Plan{}, err
	}
	several := len(sections) > 1 && !in.Forwarded
	if several && !merge {
		keys, _, err := c.Sample(ctx, in, sections)
		if err != nil {
			return Plan{}, err
		}
		merge = keys.Scattered() || len(in.Topics) > 1
	}
	plan := Plan{Name: in.String(), Input: in}
	c.Progress.Begin("Reading "+plan.Name, Records(sections))
	if several && merge {
		plan.Notes = []string{"traces may be scattered over the partitions, so these were merged by time"}
		plan.Streams = []Stream{c.merge(in, sections, reach)}
		return plan, nil
	}
	if in.Forwarded {
		plan.Notes = []string{"this is the repartitioned topic, which lacks what came before repartitioning began and what is yet to be forwarded"}
	}
	for _, s := range sections {
		plan.Streams = append(plan.Streams, &partition{cluster: c, input: in, whole: s, rest: s, within: r, checkKeys: several})
	}
	return plan, nil
}

// Unreadable counts records, and has the first reason why one could not be read.
type Unreadable struct {
	Records int
	Reason  error
}

// Add counts more of them.
func (u *Unreadable) Add(records int, reason error) {
	u.Records, u.Reason = u.Records+records, cmp.Or(u.Reason, reason)
}

// Sample looks at records from a few places in each section.
func (c *Cluster) Sample(ctx context.Context, in Input, sections []Section) (keys keyed.Count, bad Unreadable, err error) {
	const places, size, most = 4, 64 << 10, 100
	reader := otlp.BorrowReader(in.JSON)
	defer reader.Release()
	for _, s := range sections {
		first, length := s.Offset, s.End-s.Offset
		for place := range int64(places + 1) {
			if s.Offset = max(s.Offset, min(first+length*place/places, s.End-most)); s.Offset >= s.End {
				break
			}
			seen := 0
			err := c.fetch(ctx, &s, size, func(r *kafka.Record) bool {
				pieces, err := r.Split(reader)
				if keys.Add(r.Key, pieces); err != nil {
					bad.Add(1, err)
				}
				seen++
				return seen < most
			})
			if err != nil {
				return keys, bad, err
			}
		}
	}
	return keys, bad, nil
}

// partition is the stream of one partition that is keyed by trace.
type partition struct {
	cluster     *Cluster
	input       Input
	whole, rest Section
	within      Range
	checkKeys   bool
	keys        keyed.Count
}

func (p *partition) Sections() []Section { return []Section{p.whole} }

func (p *partition) close() {}

func (p *partition) next(ctx context.Context, visit func(*Record)) (bool, error) {
	reader := otlp.BorrowReader(p.input.JSON)
	defer reader.Release()
	var record Record
	passed := false
	err := p.cluster.Step(ctx, &p.rest, math.MaxInt, func(r *kafka.Record) {
		record = p.date(r)
		switch {
		case record.clock == watermark:
			passed = !Range{Until: p.within.Until}.Holds(record.Time)
		case record.clock == stamped && !p.within.Holds(record.Time):
			return
		default:
			if record.Pieces, record.Err = r.Split(reader); p.checkKeys {
				p.keys.Add(r.Key, record.Pieces)
			}
		}
		visit(&record)
	})
	if err == nil && p.keys.Scattered() {
		err = ErrUnkeyed
	}
	return p.rest.Offset < p.rest.End && !passed, err
}

func (p *partition) date(r *kafka.Record) Record {
	record := Record{Offset: r.Offset, Time: r.Timestamp, clock: inBatch}
	if !p.input.Forwarded {
		if r.OpensBatch {
			record.clock = opensBatch
		}
	} else if mark, ok := repartition.MarkOf(r); !ok {
		record.clock = unmarked
	} else if record.Time, record.clock = mark.Time, stamped; mark.Watermark {
		record.clock = watermark
	}
	return record
}

func (p *partition) supply(ctx context.Context, job *window.Job, visit func(int64, []otlp.Piece)) error {
	reader := otlp.BorrowReader(p.input.JSON)
	defer reader.Release()
	s := p.whole
	for wanted, ok := job.Wanted(); ok; wanted, ok = job.Wanted() {
		s.Offset = wanted
		err := p.cluster.fetch(ctx, &s, job.FetchSize(), func(r *kafka.Record) bool {
			job.Pass(r.Offset)
			if wanted, ok = job.Wanted(); ok && wanted == r.Offset {
				pieces, _ := r.Split(reader) // with none, the job counts it as missing
				visit(r.Offset, pieces)
				wanted, ok = job.Wanted()
			}
			s.Offset = max(s.Offset, wanted)
			return ok
		})
		if err != nil {
			return err
		}
		job.Pass(s.Offset)
	}
	return nil
}
