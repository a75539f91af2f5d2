package export

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/tailrace/tailrace/internal/deadletter"
	"github.com/tailrace/tailrace/internal/otlp"
)

// Stream carries one partition's traces, so that they can be called off together.
type Stream struct {
	e       *Exporter
	settled func([]Receipt)

	ctx  context.Context // ends when Close stops waiting
	stop context.CancelFunc
	work sync.WaitGroup // report and store

	open      map[*shipment]struct{}
	closing   bool
	drained   chan struct{} // closed once closing and nothing is open
	receipts  []Receipt
	reporting bool
	burials   []burial
	burying   bool
}

// A shipment is a trace from Send until it is settled or called off.
type shipment struct {
	stream  *Stream
	ticket  uint64
	source  deadletter.Source
	id      otlp.TraceID
	parcels []*parcel

	owed     int  // parcels and letters not yet acknowledged
	flying   int  // parcels in a request that awaits its answer
	arrived  bool // some of it is with a backend, or on its way to the dead-letter topic
	troubled bool // an attempt failed or a letter was written, and either may still be reading its bytes
	broken   int  // spans that no backend was offered
	refused  map[*backend]int
}

// A burial is a letter that a shipment waits for.
type burial struct {
	trace  *shipment
	letter deadletter.Letter
}

// Open starts a stream. Settled gets one receipt per trace, in any order. It is
// called on a goroutine of the stream's, one call at a time, with no lock held,
// and may keep the slice. Close waits for it, so it must not wait for Close's caller.
func (e *Exporter) Open(settled func([]Receipt)) *Stream {
	s := &Stream{e: e, settled: settled, open: map[*shipment]struct{}{}, drained: make(chan struct{})}
	s.ctx, s.stop = context.WithCancel(e.ctx)
	e.mu.Lock()
	defer e.mu.Unlock()
	e.streams = append(e.streams, s)
	return s
}

// Send queues traces, and keeps their requests but not the slice. It never
// waits for a backend: the caller bounds the bytes that have no receipt yet.
// On a closed stream it does nothing.
func (s *Stream) Send(traces []Trace) {
	type mended struct {
		sound, broken []byte
		brokenSpans   int
		reason        error
	}
	all := make([]mended, len(traces))
	for i := range all {
		m := &all[i]
		m.sound, m.broken, m.reason = otlp.Mend(traces[i].Request)
		m.brokenSpans = otlp.CountSpans(m.broken)
	}

	s.e.mu.Lock()
	defer s.e.mu.Unlock()
	if s.closing {
		return
	}
	for i, m := range all {
		trace := &traces[i]
		t := &shipment{stream: s, ticket: trace.Ticket, source: trace.Source, id: trace.ID, broken: m.brokenSpans, owed: 1}
		s.open[t] = struct{}{}
		if m.broken != nil {
			t.bury(m.broken, m.reason.Error(), "")
		}
		if len(m.sound) > 0 {
			for _, b := range s.e.backends {
				b.enqueue(t.pack(b, m.sound, max(trace.Spans-m.brokenSpans, 0)))
			}
		}
		t.pay() // what it was created owing, so that an empty trace settles too
	}
	for _, b := range s.e.backends {
		b.dispatch()
	}
}

// Close withdraws the traces of which no backend has anything or is being sent
// anything. It waits for the others until ctx ends, and then abandons them.
// Every receipt is delivered before it returns; a withdrawn or abandoned trace gets none.
func (s *Stream) Close(ctx context.Context) {
	e := s.e
	e.mu.Lock()
	if !s.closing {
		s.closing = true
		if len(s.open) == 0 {
			close(s.drained)
		}
		for t := range s.open {
			t.withdrawIfIdle()
		}
		for _, b := range e.backends {
			b.purge()
			b.flush()
		}
	}
	e.mu.Unlock()

	select {
	case <-s.drained:
	case <-ctx.Done():
	}

	e.mu.Lock()
	for t := range s.open {
		t.end()
	}
	for _, b := range e.backends {
		b.purge()
	}
	s.burials = nil
	e.streams = slices.DeleteFunc(e.streams, func(other *Stream) bool { return other == s })
	e.mu.Unlock()
	s.stop()
	s.work.Wait()
}

// pack makes a parcel that the trace then waits for.
func (t *shipment) pack(b *backend, request []byte, spans int) *parcel {
	p := &parcel{trace: t, backend: b, request: request, size: len(request), spans: spans}
	t.parcels = append(t.parcels, p)
	t.owed++
	b.bytes += p.size
	return p
}

// pay notes that a parcel or a letter needs nothing more.
func (t *shipment) pay() {
	s := t.stream
	if _, open := s.open[t]; !open {
		return
	}
	if t.owed--; t.owed > 0 {
		return
	}
	refused := 0
	for _, spans := range t.refused {
		refused = max(refused, spans)
	}
	s.receipts = append(s.receipts, Receipt{Ticket: t.ticket, DeadSpans: t.broken + refused, Reusable: !t.troubled})
	if !s.reporting {
		s.reporting = true
		s.work.Go(s.report)
	}
	t.end()
}

// withdrawIfIdle leaves a closing stream's trace to the partition's next owner,
// if waiting for it would spare the backends no repeat.
func (t *shipment) withdrawIfIdle() {
	if t.stream.closing && t.flying == 0 && !t.arrived {
		t.end()
	}
}

// end forgets an open trace and lets go of its bytes.
func (t *shipment) end() {
	s := t.stream
	for _, p := range t.parcels {
		p.release()
	}
	delete(s.open, t)
	if s.closing && len(s.open) == 0 {
		close(s.drained)
	}
}

// bury makes the trace wait until some of its spans are stored as a dead letter.
func (t *shipment) bury(request []byte, reason, backend string) {
	s := t.stream
	t.owed++
	t.arrived, t.troubled = true, true
	s.burials = append(s.burials, burial{t, deadletter.Letter{
		Value: request, Key: []byte(t.id.String()), Kind: deadletter.KindSpans, Reason: reason, Backend: backend, Source: t.source,
	}})
	if !s.burying {
		s.burying = true
		s.work.Go(s.store)
	}
}

// report runs while there are receipts.
func (s *Stream) report() {
	for {
		s.e.mu.Lock()
		receipts := s.receipts
		s.receipts, s.reporting = nil, len(receipts) > 0
		s.e.mu.Unlock()
		if len(receipts) == 0 {
			return
		}
		s.settled(receipts)
	}
}

// store runs while there are burials, so that a dead-letter topic in trouble holds up no request.
func (s *Stream) store() {
	var burials []burial
	for {
		s.e.mu.Lock()
		for _, b := range burials {
			b.trace.pay()
		}
		burials = s.burials
		s.burials, s.burying = nil, len(burials) > 0
		s.e.mu.Unlock()
		if len(burials) == 0 {
			return
		}
		letters := make([]deadletter.Letter, len(burials))
		for i, b := range burials {
			letters[i] = b.letter
		}
		for s.e.dead.Store(s.ctx, letters...) != nil {
			if !sleep(s.ctx, time.Second) {
				return
			}
		}
	}
}

// sleep reports whether the time passed before ctx ended.
func sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-time.After(d):
		return true
	case <-ctx.Done():
		return false
	}
}
