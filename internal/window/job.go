package window

import (
	"cmp"
	"math"
	"slices"

	"github.com/tailrace/tailrace/internal/export/delivery"
	"github.com/tailrace/tailrace/internal/kafka"
	"github.com/tailrace/tailrace/internal/otlp"
	"github.com/tailrace/tailrace/internal/platform/bufpool"
	"github.com/tailrace/tailrace/internal/policy"
	"github.com/tailrace/tailrace/internal/window/journal"
)

// Job is traces, and the records that must be read again for them. It belongs
// to whoever has taken it, and needs neither the window nor its lock.
type Job struct {
	Traces []Trace
	// Missing counts the records that were wanted and that Kafka no longer had.
	Missing int

	queue  Queue
	folder *policy.Folder // for a review
	wants  []want         // in the order of reading; consumed from the front
	ready  []*Trace       // that want no more records, and that Ready has not yet returned
}

// Trace is a job's share of one trace.
type Trace struct {
	journal.Kept
	// Parts hold the Gathered spans. They lie in Buffer, which comes from bufpool.
	Parts    []delivery.Part
	Buffer   []byte
	Gathered int
	// Delivered, which the caller may set before Ack, says that backends have acknowledged every span.
	Delivered bool

	missing bool // Kafka no longer had one of its records
	fits    bool // it is gathered whole, in one buffer of its size
	wanted  int  // records
	given   bool // Ready has returned it
	task    task
	summary policy.Summary
	onePart [1]delivery.Part // spares most traces an allocation
}

// Position is a record's place. The zero Partition stands for the window's own.
type Position struct {
	Partition kafka.Partition
	Offset    int64
}

type want struct {
	offset int64
	trace  int32
	origin bool // the record is in the trace's origin
}

// Resend starts a job on traces that are owed. It is like one from the Reread queue, but no window has to hear of its end.
func Resend(owed []journal.Owed, rules *policy.Rules, limit int) *Job {
	job := &Job{queue: Reread, Traces: make([]Trace, len(owed))}
	for i := range owed {
		t := &job.Traces[i]
		t.Kept, t.task.weight = owed[i].Kept, Weight(rules, owed[i].Size, owed[i].Spans)
		t.fits = t.task.weight <= limit
		job.want(i)
	}
	job.sort()
	return job
}

// Weight is what the trace counted against the job's limit.
func (t *Trace) Weight() int { return t.task.weight }

func (j *Job) want(trace int) {
	j.Traces[trace].wanted = j.Traces[trace].Len()
	for _, offset := range j.Traces[trace].OriginOffsets {
		j.wants = append(j.wants, want{offset, int32(trace), true})
	}
	for _, offset := range j.Traces[trace].Offsets {
		j.wants = append(j.wants, want{offset, int32(trace), false})
	}
}

func (j *Job) positionOf(w want) Position {
	if w.origin {
		return Position{j.Traces[w.trace].Origin, w.offset}
	}
	return Position{Offset: w.offset}
}

// isEarlier reports whether a record had a verdict before the trace's late spans came.
func (j *Job) isEarlier(w want) bool { return w.origin || w.offset < j.Traces[w.trace].Offset }

// sort puts the origins first, so that each trace gets its records from the oldest to the newest.
func (j *Job) sort() {
	slices.SortFunc(j.wants, func(a, b want) int {
		if !a.origin && !b.origin {
			return cmp.Compare(a.offset, b.offset)
		}
		p, q := j.positionOf(a).Partition, j.positionOf(b).Partition
		return cmp.Or(cmp.Compare(q.Topic, p.Topic), cmp.Compare(p.Index, q.Index), cmp.Compare(a.offset, b.offset))
	})
}

// Wanted is the next record that the job needs. Within a partition it only moves forward.
func (j *Job) Wanted() (at Position, ok bool) {
	if len(j.wants) == 0 {
		return at, false
	}
	return j.positionOf(j.wants[0]), true
}

// pop removes the first want, and returns its trace.
func (j *Job) pop() *Trace {
	t := &j.Traces[j.wants[0].trace]
	j.wants = j.wants[1:]
	t.wanted--
	if t.wanted == 0 {
		j.ready = append(j.ready, t)
	}
	return t
}

// Ready returns the traces that have come to want no more records since the last call. They then
// belong to the caller, who must send them, even if the rest of the job is returned.
func (j *Job) Ready() (ready []*Trace) {
	ready, j.ready = j.ready, nil
	for _, t := range ready {
		t.given = true
	}
	return ready
}

// FetchSize is how many bytes to ask for next. It keeps a rescue's few, old records from each costing a full fetch.
func (j *Job) FetchSize() int {
	const nearby, many, small = 2000, 8, 64 << 10
	if len(j.wants) < many || j.wants[many-1].offset >= j.wants[0].offset+nearby {
		return small // a larger batch still comes whole
	}
	return math.MaxInt
}

// Pass gives up on a partition's wanted records before an offset, because Kafka no longer has them.
func (j *Job) Pass(to Position) {
	for at, ok := j.Wanted(); ok && at.Offset < to.Offset && at.Partition == to.Partition; at, ok = j.Wanted() {
		dropped := j.queue == Review && j.isEarlier(j.wants[0]) // nothing is lost unless the review brings the trace back
		j.pop().missing = true
		if !dropped {
			j.Missing++
		}
	}
}

// Supply hands the job the fragments of the record that it wants next.
func (j *Job) Supply(tenant []byte, fragments []otlp.Fragment) {
	at, count := j.positionOf(j.wants[0]), 1
	for count < len(j.wants) && j.positionOf(j.wants[count]) == at {
		count++
	}
	find := finder(fragments, count)
	for _, want := range j.wants[:count] {
		t := j.pop()
		f, earlier := find(t.ID), j.isEarlier(want)
		switch {
		case j.queue == Bad:
			t.Gathered = t.Spans
		case f == nil: // the log was truncated, and the offset given to another record
			t.missing = true
			j.Missing++
		case j.queue == Review:
			t.summary = j.folder.Fold(t.summary, f, tenant)
			if earlier {
				t.task.earlierSpans += f.Len
				t.task.earlierSize += f.Size()
			}
		default:
			f.AppendTo(t.extend(tenant, t.timing(earlier), f.Size())[:0])
			t.Gathered += f.Len
		}
	}
}

// finder returns a search by ID that suits the number of searches to come.
func finder(fragments []otlp.Fragment, searches int) func(otlp.TraceID) *otlp.Fragment {
	const few = 32
	if searches <= few {
		return func(id otlp.TraceID) *otlp.Fragment {
			for i := range fragments {
				if fragments[i].ID == id {
					return &fragments[i]
				}
			}
			return nil
		}
	}
	byID := make(map[otlp.TraceID]*otlp.Fragment, len(fragments))
	for i := range fragments {
		byID[fragments[i].ID] = &fragments[i]
	}
	return func(id otlp.TraceID) *otlp.Fragment { return byID[id] }
}

// Cut is for a job of one trace that is too large to hold. It returns what has
// been gathered as a trace of its own, and leaves the job with the rest.
func (j *Job) Cut() *Trace {
	rest := &j.Traces[0]
	part := &Trace{Kept: rest.Kept, Parts: slices.Clone(rest.Parts), Buffer: rest.Buffer, Gathered: rest.Gathered, missing: rest.missing}
	rest.Records, part.Records = rest.Split(len(j.wants))
	if len(j.wants) > 0 {
		part.Spans, part.Size = part.Gathered, len(part.Buffer)
	}
	rest.Spans, rest.Size = rest.Spans-part.Spans, max(0, rest.Size-part.Size)
	rest.Parts, rest.Buffer, rest.Gathered = nil, nil, 0
	return part
}

// Lost counts the spans that Kafka no longer had, once the job wants no more.
func (t *Trace) Lost() int {
	if !t.missing {
		return 0
	}
	return max(0, t.Spans-t.Gathered)
}

func (t *Trace) timing(earlier bool) policy.Timing {
	switch {
	case earlier:
		return policy.Rescued
	case t.Late:
		return policy.Late
	}
	return policy.OnTime
}

// extend returns room for a fragment. It joins the last part if it may, since requests joined end to end are a request.
func (t *Trace) extend(tenant []byte, timing policy.Timing, size int) []byte {
	if t.fits && t.Buffer == nil { // only now, so that it can be the buffer of a trace that has just left
		t.Buffer, t.Parts = bufpool.Get(t.Size), t.onePart[:0]
	}
	last := len(t.Parts) - 1
	if last < 0 || t.Parts[last].Timing != timing || t.Parts[last].Tenant != string(tenant) {
		t.Parts = append(t.Parts, delivery.Part{Tenant: string(tenant), Timing: timing})
		last++
	}
	end := len(t.Buffer) + size
	t.Buffer = slices.Grow(t.Buffer, size)[:end]
	t.Parts[last].Request = t.Buffer[end-size-len(t.Parts[last].Request) : end : end]
	return t.Buffer[end-size:]
}
