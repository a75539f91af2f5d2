// Package resend delivers a tool's traces through the service's exporter. Unlike the service
// it keeps owed traces in memory, gives up on a silent backend, and reports refusals instead of storing them.
package resend

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/tailrace/tailrace/api"
	"github.com/tailrace/tailrace/internal/deadletter"
	"github.com/tailrace/tailrace/internal/export"
	"github.com/tailrace/tailrace/internal/export/delivery"
	"github.com/tailrace/tailrace/internal/otlp"
	"github.com/tailrace/tailrace/internal/platform/loop"
	"github.com/tailrace/tailrace/internal/tools/console"
)

const (
	maxUnsettled = 32 << 20 // bytes
	offerEvery   = 100 * time.Millisecond
	drainTimeout = 2 * time.Second
)

// Outcome is what became of the traces sent.
type Outcome struct {
	Sent    int `json:"sent_spans"` // acknowledged by every backend that should get them
	Refused int `json:"refused_spans"`
	// Refusal is the first reason given.
	Refusal string `json:"refusal,omitempty"`
}

// Err is nil unless spans were refused.
func (o Outcome) Err() error {
	if o.Refused == 0 {
		return nil
	}
	return fmt.Errorf("%s could not be delivered: %s", console.Count(o.Refused, "span"), console.Safe(o.Refusal))
}

// Sender is safe for concurrent use.
type Sender struct {
	// Delivered, if set before the first Send, hears of each trace that a backend has acknowledged whole. Its calls do not overlap.
	Delivered func(id otlp.TraceID, backend string)

	exporter *export.Exporter
	stream   *export.Stream
	patience time.Duration
	stop     context.CancelFunc
	offering sync.WaitGroup

	mu        sync.Mutex
	unsettled map[uint64]*unsettled // by ticket
	owed      map[delivery.Destination][]*unsettled
	bytes     int
	tickets   uint64
	progress  chan struct{} // closed and replaced when an offer leaves nothing owed
	outcome   Outcome
	failure   error
}

// unsettled is a trace on its way to one backend. All its offers have one ticket.
type unsettled struct {
	trace   export.Trace
	offers  int // with the exporter, or waiting in owed
	refused int // spans
	overall *overall
}

// overall is how a trace stands with all of its backends.
type overall struct {
	bytes    int
	backends int // that have yet to settle it
	refused  int // the most spans that one has refused
}

// New connects to the backends. Patience is how long they may leave everything unacknowledged.
func New(cfg api.Config, patience time.Duration, log *slog.Logger) (*Sender, error) {
	s := &Sender{
		patience: patience, progress: make(chan struct{}),
		unsettled: map[uint64]*unsettled{}, owed: map[delivery.Destination][]*unsettled{},
	}
	var err error
	if s.exporter, err = export.New(cfg, (*refusals)(s), log, prometheus.NewRegistry()); err != nil {
		return nil, err
	}
	s.stream = s.exporter.Open(s.settle)
	var ctx context.Context
	ctx, s.stop = context.WithCancel(context.Background())
	s.offering.Go(func() {
		for loop.Sleep(ctx, offerEvery) {
			s.stream.Send(s.takeOwed())
		}
	})
	return s, nil
}

// Close abandons whatever is unsettled.
func (s *Sender) Close() {
	s.stop()
	s.offering.Wait()
	s.exporter.Close()
}

// Send queues a trace for one or more backends once there is room, and keeps its parts. It sets the trace's Spans,
// Ticket and Only itself. Each backend has a ticket of its own, so that its answer is known whatever the others do.
func (s *Sender) Send(ctx context.Context, t export.Trace, backends ...string) error {
	if err := s.await(ctx, maxUnsettled); err != nil {
		return err
	}
	all := &overall{backends: len(backends)}
	t.Spans = 0
	for _, part := range t.Parts {
		t.Spans += otlp.CountSpans(part.Request)
		all.bytes += len(part.Request)
	}
	var offers []export.Trace
	s.mu.Lock()
	for _, name := range backends {
		s.tickets++
		t.Ticket, t.Only = s.tickets, &delivery.Destination{Backend: name}
		s.unsettled[t.Ticket], offers = &unsettled{trace: t, offers: 1, overall: all}, append(offers, t)
	}
	s.bytes += all.bytes
	s.mu.Unlock()
	s.stream.Send(offers)
	return nil
}

// Wait returns once all that was sent is settled. With an error, the outcome is of what was, and nothing more is sent.
func (s *Sender) Wait(ctx context.Context) (Outcome, error) {
	err := s.await(ctx, 0)
	if err != nil {
		inFlight, cancel := context.WithTimeout(context.WithoutCancel(ctx), drainTimeout)
		defer cancel()
		s.stream.Close(inFlight)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.outcome, err
}

func (s *Sender) await(ctx context.Context, unsettled int) error {
	for {
		s.mu.Lock()
		bytes, progress, failure := s.bytes, s.progress, s.failure
		s.mu.Unlock()
		if failure != nil || bytes <= unsettled {
			return failure
		}
		select {
		case <-progress:
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(s.patience):
			s.mu.Lock()
			s.failure = errors.New("a backend acknowledged nothing for " + s.patience.String() + "; see `sampler doctor`, or raise --timeout")
			s.mu.Unlock()
		}
	}
}

func (s *Sender) settle(receipts []export.Receipt) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, r := range receipts {
		u := s.unsettled[r.Ticket]
		u.refused = max(u.refused, r.DeadSpans+r.UnroutedSpans)
		if r.UnroutedSpans > 0 {
			s.noteRefusal("each backend's `only` leaves them out")
		}
		for _, d := range r.Owed {
			s.owed[d] = append(s.owed[d], u)
		}
		if u.offers += len(r.Owed) - 1; u.offers == 0 {
			s.finish(u)
		}
		if len(r.Owed) == 0 {
			close(s.progress)
			s.progress = make(chan struct{})
		}
	}
}

// finish ends a trace's way to one backend. The last backend to do so counts its spans. The caller holds mu.
func (s *Sender) finish(u *unsettled) {
	delete(s.unsettled, u.trace.Ticket)
	if s.Delivered != nil && u.refused == 0 {
		s.Delivered(u.trace.ID, u.trace.Only.Backend)
	}
	all := u.overall
	all.refused = max(all.refused, u.refused)
	if all.backends--; all.backends == 0 {
		s.bytes -= all.bytes
		s.outcome.Sent += u.trace.Spans - all.refused
		s.outcome.Refused += all.refused
	}
}

// takeOwed returns as many owed traces as each destination has room for.
func (s *Sender) takeOwed() (traces []export.Trace) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for d, waiting := range s.owed {
		for room := s.exporter.Room(d); room > 0 && len(waiting) > 0; waiting = waiting[1:] {
			t := waiting[0].trace
			t.Only = &d
			traces, room = append(traces, t), room-waiting[0].overall.bytes
		}
		s.owed[d] = waiting
		if len(waiting) == 0 {
			delete(s.owed, d)
		}
	}
	return traces
}

func (s *Sender) noteRefusal(reason string) {
	if s.outcome.Refusal == "" {
		s.outcome.Refusal = reason
	}
}

// refusals stands in for the dead-letter topic: the spans are still where the tool read them.
type refusals Sender

func (r *refusals) Store(_ context.Context, letters ...deadletter.Letter) error {
	s := (*Sender)(r)
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, l := range letters {
		s.noteRefusal(l.Reason)
	}
	return nil
}
