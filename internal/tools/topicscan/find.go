package topicscan

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/tailrace/tailrace/internal/consume/spanlog"
	"github.com/tailrace/tailrace/internal/eventtime"
	"github.com/tailrace/tailrace/internal/kafka"
	"github.com/tailrace/tailrace/internal/otlp"
	"github.com/tailrace/tailrace/internal/policy"
	"github.com/tailrace/tailrace/internal/repartition"
)

// ParseID reads a trace ID, and puts back the leading zeros that Jaeger, Zipkin and Tempo leave out.
func ParseID(text string) (otlp.TraceID, error) {
	id, err := otlp.ParseTraceID(fmt.Sprintf("%032s", strings.TrimSpace(text)))
	if err != nil {
		return id, fmt.Errorf("%.80q is not a trace ID: want up to 32 hex digits, not all zero", text)
	}
	return id, nil
}

// Trace is what Kafka has on one trace.
type Trace struct {
	Parts []Part // in order of partition and offset; none if it was not found
	// State is the highest of its parts.
	State State
	// Verdict is the journal's latest, if it has one.
	Verdict  *policy.Verdict
	Recorded time.Time
	AnySent  bool // by that verdict or another
	Cut      bool // the journal names records that were not found
	Split    bool // several partitions each judged a part of it alone
	// These come only from Lookup.
	Unlisted bool // the journal may not name all its records
	TooLarge bool // parts were left out to stay within the limit
}

// Part is one record's share of a trace.
type Part struct {
	Partition kafka.Partition
	Offset    int64
	Written   time.Time
	Spans     int
	Request   []byte
	Tenant    string // the record's tenant header

	original original
}

// original identifies the input record that a part is, or is a copy of. A copy does not name its partition.
type original struct {
	offset    int64
	written   eventtime.Instant
	firstSpan otlp.SpanID
}

func (c *Cluster) partOf(p kafka.Partition, r *spanlog.Record, f *otlp.Fragment) Part {
	part := Part{p, r.Raw.Offset, time.Unix(0, int64(r.Written)), f.Len, f.AppendTo(nil), string(r.Tenant), original{offset: r.Raw.Offset, written: r.Written}}
	if p.Topic == c.Config.ByTraceTopic {
		part.original.offset = r.Offset
	}
	for _, span := range f.Spans() {
		part.original.firstSpan = span.ID()
		break
	}
	return part
}

// Request joins the parts.
func (t *Trace) Request() (request []byte, spans int) {
	for _, p := range t.Parts {
		request, spans = append(request, p.Request...), spans+p.Spans
	}
	return request, spans
}

// Spans counts the spans of the parts.
func (t *Trace) Spans() (n int) {
	for _, p := range t.Parts {
		n += p.Spans
	}
	return n
}

// Gaps gives the known reasons why the parts may not be all of the trace.
func (t *Trace) Gaps() (reasons []string) {
	if t.Cut {
		reasons = append(reasons, "the verdict covers records that were not found: retention has deleted them, or they are outside the range")
	}
	if t.Unlisted {
		reasons = append(reasons, "the journal may not list all of the trace's records; `sampler explain` reads the log through for them")
	}
	if t.TooLarge {
		reasons = append(reasons, "the trace is larger than lookup.max_trace_bytes, so spans were left out")
	}
	return reasons
}

// Orphaned reports whether a span names a parent that is not among the parts.
func (t *Trace) Orphaned() bool {
	var scanner otlp.Scanner
	var parents []otlp.SpanID
	present := map[otlp.SpanID]bool{}
	for _, p := range t.Parts {
		fragments, _ := scanner.Scan(p.Request) // it was scanned as it was read
		for i := range fragments {
			for _, span := range fragments[i].Spans() {
				present[span.ID()] = true
				if !span.Root {
					parents = append(parents, span.ParentID())
				}
			}
		}
	}
	return slices.ContainsFunc(parents, func(id otlp.SpanID) bool { return !present[id] })
}

// margin is how long a trace is taken to last at most. A range is widened by it, so that its ends cut no trace.
const margin = 10 * time.Minute

func named(ids []otlp.TraceID) map[otlp.TraceID]*Trace {
	traces := make(map[otlp.TraceID]*Trace, len(ids))
	for _, id := range ids {
		traces[id] = &Trace{}
	}
	return traces
}

// Find is Lookup, and then Scan for the traces that it has not found or may not have found whole.
func (c *Cluster) Find(ctx context.Context, ids []otlp.TraceID, within Range) (map[otlp.TraceID]*Trace, error) {
	traces, err := c.Lookup(ctx, ids, within, math.MaxInt)
	if err != nil {
		return nil, err
	}
	doubtful := slices.DeleteFunc(slices.Clone(ids), func(id otlp.TraceID) bool {
		t := traces[id]
		return len(t.Parts) > 0 && !t.Cut && !t.Unlisted && !t.Orphaned()
	})
	if len(doubtful) == 0 {
		return traces, nil
	}
	scanned, err := c.Scan(ctx, doubtful, within)
	for id, t := range scanned {
		if t.Spans() >= traces[id].Spans() { // copies can outlast the input
			traces[id] = t
		}
	}
	return traces, err
}

// Scan reads every partition of the input through for some traces, and then their verdicts. The result has every ID.
func (c *Cluster) Scan(ctx context.Context, ids []otlp.TraceID, within Range) (map[otlp.TraceID]*Trace, error) {
	within = within.Widen(margin)
	in, err := c.Input(ctx)
	if err != nil {
		return nil, err
	}
	sections, err := c.Sections(ctx, in.Partitions, within)
	if err != nil {
		return nil, err
	}
	g := c.gather(named(ids), math.MaxInt)
	c.Progress.Begin("Searching "+in.String(), Records(sections))
	if err := g.readSections(ctx, sections); err != nil {
		return nil, err
	}
	// The journal may know a trace whose spans retention has deleted.
	verdicts, err := c.verdicts(ctx, in, within.Since, g.traces)
	if err != nil {
		return nil, err
	}
	for id, t := range g.traces {
		t.sumUp(id, verdicts)
	}
	return g.traces, nil
}

// mayName returns a test for binary data that is much cheaper than decoding it. It is false only if the data has none of the IDs.
func mayName(traces map[otlp.TraceID]*Trace) func([]byte) bool {
	const few = 8
	if traces == nil || len(traces) > few {
		return func([]byte) bool { return true }
	}
	ids := slices.Collect(maps.Keys(traces))
	return func(data []byte) bool {
		return slices.ContainsFunc(ids, func(id otlp.TraceID) bool { return bytes.Contains(data, id[len(id)/2:]) })
	}
}

// gatherer adds parts to some traces, each part once. It is safe for concurrent use.
type gatherer struct {
	cluster *Cluster
	traces  map[otlp.TraceID]*Trace

	mu    sync.Mutex
	met   map[otlp.TraceID]map[position]bool
	bytes int // that may still be added
}

func (c *Cluster) gather(traces map[otlp.TraceID]*Trace, maxBytes int) *gatherer {
	g := &gatherer{cluster: c, traces: traces, met: map[otlp.TraceID]map[position]bool{}, bytes: maxBytes}
	for id := range traces {
		g.met[id] = map[position]bool{}
	}
	return g
}

func (g *gatherer) add(p kafka.Partition, r *spanlog.Record) {
	at := position{p, r.Raw.Offset}
	for i := range r.Fragments {
		f := &r.Fragments[i]
		t := g.traces[f.ID]
		if t == nil {
			continue
		}
		g.mu.Lock()
		switch {
		case g.met[f.ID][at]:
		case f.Size() > g.bytes:
			t.TooLarge = true
		default:
			t.Parts, g.bytes = append(t.Parts, g.cluster.partOf(p, r, f)), g.bytes-f.Size()
			g.met[f.ID][at] = true
		}
		g.mu.Unlock()
	}
}

func (g *gatherer) readSections(ctx context.Context, sections []Section) error {
	c, mayName := g.cluster, mayName(g.traces)
	return Each(ctx, divide(sections), func(ctx context.Context, s Section) error {
		wanted := func(r *kafka.Record) bool { return mayName(r.Value) }
		if s.Topic == c.Config.ByTraceTopic {
			wanted = func(r *kafka.Record) bool {
				return mayName(r.Value) || repartition.HeaderOf(r).Kind == repartition.Reference
			}
		} else if kafka.EncodingOf(c.Config) != otlp.Protobuf { // other encodings can spell an ID in several ways
			wanted = nil
		}
		return c.walkSpans(ctx, s, wanted, func(r *spanlog.Record) { g.add(s.Partition, r) })
	})
}

// divide cuts up long sections, so that all workers can search one partition.
func divide(sections []Section) (shares []Section) {
	const least = 10_000
	length := max(least, Records(sections)/int64(Workers())+1)
	for _, s := range sections {
		for end := s.End; s.Offset < end; s.Offset = s.End {
			s.End = min(s.Offset+length, end)
			shares = append(shares, s)
		}
	}
	return shares
}

// sumUp puts the parts in order, and sets what follows from the partitions' judgements.
func (t *Trace) sumUp(id otlp.TraceID, verdicts *Verdicts) {
	slices.SortFunc(t.Parts, func(a, b Part) int {
		return cmp.Or(cmp.Compare(a.Partition.Topic, b.Partition.Topic), cmp.Compare(a.Partition.Index, b.Partition.Index), cmp.Compare(a.Offset, b.Offset))
	})
	for _, p := range t.Parts {
		t.State = max(t.State, verdicts.Of(id, p.Partition, p.Offset))
	}
	s := verdicts.traces[id]
	if s.owed {
		t.State = Owed
	}
	t.Verdict, t.Recorded = verdicts.Latest(id)
	inInput := 0
	for _, j := range s.originals() {
		if !j.byTrace {
			inInput++
		}
		found := slices.ContainsFunc(t.Parts, func(p Part) bool { return p.Partition == j.oldestIn && p.Offset == j.oldest })
		t.AnySent, t.Cut = t.AnySent || j.sent, t.Cut || j.oldestIn.Topic != "" && !found
	}
	t.Split = inInput > 1
}
