package main

import (
	"bytes"
	"encoding/binary"
	"encoding/hex"
	"errors"
	"fmt"
	"iter"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"go.opentelemetry.io/collector/pdata/ptrace"
	tracepb "go.opentelemetry.io/proto/otlp/trace/v1"
	"google.golang.org/protobuf/proto"

	"github.com/tailrace/tailrace/internal/demo/shop"
	"github.com/tailrace/tailrace/internal/otlp"
)

// A corpus is traffic as records, to be written again and again under new trace IDs.
type corpus struct {
	workload
	templates             []template
	traces, spans, copies int // traces and spans in one copy
}

type template struct {
	value []byte
	slots []slot // where it has trace IDs
	spans int
	late  bool
	link  int // where it has the ID of a linked trace, or zero
}

type slot struct{ at, trace int }

func newCorpus(w workload) (*corpus, error) {
	requests := w.recorded
	if requests == nil {
		requests = w.shape.generate(scaled(w.spans / 10))
	}
	c, numbers := &corpus{workload: w}, map[otlp.TraceID]int{}
	var scanner otlp.Scanner
	for _, request := range requests {
		pieces, err := scanner.Scan(request)
		if err != nil {
			return nil, err
		}
		// The two contenders treat invalid spans differently, so no comparison could hold.
		if len(pieces) == 0 || slices.ContainsFunc(pieces, func(p otlp.Fragment) bool { return p.ID.IsZero() }) {
			continue
		}
		perRecord := 1
		if w.whole {
			perRecord = len(pieces)
		}
		for group := range slices.Chunk(pieces, perRecord) {
			value := request
			if !w.whole {
				value = group[0].AppendTo(nil)
			}
			if err := c.add(value, group, numbers); err != nil {
				return nil, err
			}
		}
	}
	if c.spans == 0 {
		return nil, errors.New("the files hold no spans")
	}
	c.traces, c.copies = len(numbers), max(1, (scaled(w.spans)+c.spans/2)/c.spans)
	return c, nil
}

func (c *corpus) add(value []byte, pieces []otlp.Fragment, numbers map[otlp.TraceID]int) error {
	t := template{value: value}
	if c.links && pieces[0].HasRoot() {
		if err := t.addLink(); err != nil {
			return err
		}
	}
	if c.json {
		traces, err := new(ptrace.ProtoUnmarshaler).UnmarshalTraces(value)
		if err == nil {
			t.value, err = new(ptrace.JSONMarshaler).MarshalTraces(traces)
		}
		if err != nil {
			return fmt.Errorf("convert to JSON: %w", err)
		}
	}
	for _, piece := range pieces {
		if _, known := numbers[piece.ID]; !known {
			numbers[piece.ID] = len(numbers)
		}
		prefix := []byte{1<<3 | 2, byte(len(piece.ID))} // the field's tag and length
		if c.json {
			prefix = []byte(`"traceId":"`)
		}
		field := append(prefix, c.spell(piece.ID)...) //nolint:gocritic // only prefix's length is used again
		for from := 0; ; {
			i := bytes.Index(t.value[from:], field)
			if i < 0 {
				break
			}
			t.slots, from = append(t.slots, slot{from + i + len(prefix), numbers[piece.ID]}), from+i+len(field)
		}
		for _, span := range piece.Spans() {
			t.late = t.late || c.lateRoots && span.Root
		}
		t.spans += piece.Len
	}
	c.templates, c.spans = append(c.templates, t), c.spans+t.spans
	return nil
}

// addLink gives the first span a link, whose trace ID each record fills in.
func (t *template) addLink() error {
	const placeholder = "the linked trace"
	var data tracepb.TracesData
	err := proto.Unmarshal(t.value, &data)
	if err != nil {
		return err
	}
	span := data.GetResourceSpans()[0].GetScopeSpans()[0].GetSpans()[0]
	span.Links = append(span.Links, &tracepb.Span_Link{TraceId: []byte(placeholder), SpanId: span.GetSpanId()})
	t.value, err = proto.Marshal(&data)
	t.link = bytes.Index(t.value, []byte(placeholder))
	return err
}

// threeWindows returns the fewest copies of the corpus that together last longer than three windows.
func (c *corpus) threeWindows() int { return 1 + int(3*c.window/c.duration(c.spans)) }

func (c *corpus) spell(id otlp.TraceID) []byte {
	if c.json {
		return hex.AppendEncode(nil, id[:])
	}
	return id[:]
}

func (c *corpus) total() int { return c.copies * c.spans }

// bytes is the size of all the records' values.
func (c *corpus) bytes() (n int) {
	for _, t := range c.templates {
		n += c.copies * len(t.value)
	}
	return n
}

// duration is the time that the spans take at the workload's rate.
func (c *corpus) duration(spans int) time.Duration {
	return time.Duration(spans) * time.Second / time.Duration(c.rate)
}

// records yields all the copies, with timestamps from start on.
func (c *corpus) records(start time.Time) iter.Seq[*kgo.Record] {
	lag := 0 // in copies
	if c.lateRoots {
		lag = c.threeWindows()
	}
	return func(yield func(*kgo.Record) bool) {
		for round := range c.copies + lag {
			spans := round * c.spans
			for _, t := range c.templates {
				spans += t.spans
				number := round
				if t.late {
					number -= lag
				}
				if number >= 0 && number < c.copies && !yield(c.record(t, number, start.Add(c.duration(spans)))) {
					return
				}
			}
		}
	}
}

func (c *corpus) record(t template, copyNumber int, at time.Time) *kgo.Record {
	record := &kgo.Record{Value: slices.Clone(t.value), Timestamp: at}
	var id otlp.TraceID
	for _, s := range t.slots {
		id = c.traceID(uint64(copyNumber*c.traces + s.trace))
		copy(record.Value[s.at:], c.spell(id))
	}
	if t.link > 0 {
		// The link names the next trace in an earlier copy. This trace's own earlier copy would need no rescue, since the rules keep it too.
		linked := c.traceID(uint64((copyNumber-c.threeWindows())*c.traces + t.slots[0].trace + 1))
		copy(record.Value[t.link:], linked[:])
	}
	if c.tenants > 0 {
		record.Headers = []kgo.RecordHeader{{Key: tenantHeader, Value: fmt.Append(nil, "team-", t.slots[0].trace%c.tenants)}}
	}
	if !c.whole {
		record.Key = hex.AppendEncode(nil, id[:])
	}
	return record
}

func (c *corpus) traceID(n uint64) (id otlp.TraceID) {
	random := rand.NewPCG(n, n)
	high, low := random.Uint64(), random.Uint64()
	switch c.ids {
	case shop.SequentialIDs:
		high, low = 1, n
	case shop.ZeroPaddedIDs:
		high = 0
	case shop.RandomIDs:
	}
	binary.BigEndian.PutUint64(id[:8], high)
	binary.BigEndian.PutUint64(id[8:], low)
	return id
}
