package window

import (
	"slices"

	"github.com/tailrace/tailrace/internal/platform/fifo"
	"github.com/tailrace/tailrace/internal/policy"
	"github.com/tailrace/tailrace/internal/window/journal"
)

// Queue names a queue of closed traces that all need the same thing of the
// caller. There are several, so that slow work never stands before quick work.
type Queue int

const (
	// Cached traces are kept, and their few bytes are at hand: send them, then Ack.
	Cached Queue = iota
	// Reread traces are kept: supply their records, send them, then Ack.
	Reread
	// Review traces await a verdict: supply their records, then Finish.
	Review
	// Bad records go to the dead-letter topic: store those that the job wants, then Ack.
	Bad
	// Queues is their number.
	Queues
)

type queue struct {
	tasks fifo.Queue[task]
	bytes int
}

// fitting counts the oldest tasks that together weigh at most a limit. The first always counts.
func (q *queue) fitting(limit int) (n int) {
	for ; n < q.tasks.Len(); n++ {
		if limit -= q.tasks.At(q.tasks.Head() + uint32(n)).weight; limit < 0 {
			return max(n, 1)
		}
	}
	return n
}

func (q *queue) pop() task {
	oldest := *q.tasks.First()
	q.tasks.Pop()
	q.bytes -= oldest.weight
	return oldest
}

// task is a closed trace that waits in a queue or is in a job.
type task struct {
	trace   uint32
	verdict policy.Verdict
	weight  int // the memory that a job needs for it
	// A rescue sends the trace's earlier records too. Its review has counted them.
	rescue                    bool
	earlierSpans, earlierSize int
}

const (
	recordCost = 40   // what a job spends on each record that it wants
	traceCost  = 1200 // and, together with the exporter, on each trace beside its bytes

	// MaxCached is the most that a trace in the Cached queue weighs.
	MaxCached = 1 << 20
)

// Weight is the memory that a kept trace takes from its job's start until its acknowledgement.
func Weight(rules *policy.Rules, size, spans int) int {
	return traceCost + size + rules.AnnotatedSize(size, spans)
}

func (w *Window) enqueue(q Queue, task task) {
	t := w.traces.At(task.trace)
	task.weight = Weight(w.rules, int(t.size)+task.earlierSize, int(t.spans)+task.earlierSpans)
	if q == Review || q == Bad { // these jobs hold no span bytes
		w.entry.Records = w.recordsOf(t, q == Review && t.is(late), w.entry.Offsets[:0])
		task.weight = traceCost + recordCost*w.entry.Len()
	}
	w.queues[q].tasks.Push(task)
	w.queues[q].bytes += task.weight
}

// Waiting is the memory that one job would need for all of a queue, and zero if the queue is empty.
func (w *Window) Waiting(q Queue) int { return w.queues[q].bytes }

// Take starts a job on the oldest traces of a queue, up to a limit in bytes. A
// trace above the limit makes a job of its own, which wants all its records, so
// that the caller can send it in several parts as they come.
func (w *Window) Take(q Queue, limit int) *Job {
	from := &w.queues[q]
	job := &Job{queue: q, Traces: make([]Trace, from.fitting(limit))}
	if q == Review {
		job.folder = w.judge.NewFolder()
	}
	var offsets []int64 // of all the traces, which saves an allocation for each
	for i := range job.Traces {
		task := from.pop()
		t, start := w.traces.At(task.trace), len(offsets)
		records := w.recordsOf(t, task.rescue || q == Review && t.is(late), offsets)
		offsets, records.Offsets = records.Offsets, records.Offsets[start:]
		job.Traces[i] = Trace{task: task, Kept: journal.Kept{
			Entry:  journal.Entry{ID: t.id, Verdict: task.verdict, Records: records},
			Offset: w.ownFrom(t), Written: w.stamps.of(w.firstOffset(t)).written, Late: t.is(late) && !task.rescue,
			Spans: int(t.spans) + task.earlierSpans, Size: int(t.size) + task.earlierSize,
		}}
		w.prepare(job, i, limit)
	}
	job.sort()
	return job
}

// prepare fills a job's trace from the cache, or else has the job want its records.
func (w *Window) prepare(job *Job, i, limit int) {
	t := &job.Traces[i]
	t.fits = t.task.weight <= limit
	switch {
	case job.queue == Review:
		t.summary = make(policy.Summary, w.rules.Width())
	case job.queue == Bad:
	case t.fits && !t.task.rescue && w.cache.Has(t.task.trace):
		w.stats.Hits++
		w.cache.Read(t.task.trace, func(tenant []byte, size int) []byte { return t.extend(tenant, t.timing(false), size) })
		t.Gathered, job.ready = t.Spans, append(job.ready, t)
		return
	default:
		w.stats.Misses++
	}
	job.want(i)
}

// Finish judges the traces of a Review job that wants no more records.
func (w *Window) Finish(j *Job) {
	if !w.rules.SameSummary(j.folder.Rules()) {
		w.Return(j)
		return
	}
	outdated := w.rules.Outdated(j.folder.Rules())
	if outdated != nil && slices.ContainsFunc(j.Traces, func(t Trace) bool { return outdated(t.summary) }) {
		w.Return(j)
		return
	}
	for i := range j.Traces {
		w.decide(j.Traces[i].task, j.Traces[i].summary)
	}
}

// Return puts back the traces of a job that were not given out to be sent.
func (w *Window) Return(j *Job) {
	for i := range j.Traces {
		if j.Traces[i].given {
			continue
		}
		task := j.Traces[i].task
		if j.queue == Review {
			task.earlierSpans, task.earlierSize = 0, 0
		}
		w.enqueue(j.queue, task)
	}
}

// Ack settles a trace of any other job. From here on the caller answers for its spans.
func (w *Window) Ack(t *Trace) {
	w.stats.Held -= int(w.traces.At(t.task.trace).spans) + t.task.earlierSpans
	w.settle(t.task, t.Delivered)
}
