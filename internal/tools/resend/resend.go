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
	// Delivered, if set before the first Send, hears of each trace that was acknowledged whole. Its calls do not overlap.
	Delivered func(export.Trace)

	exporter *export.Exporter
	stream   *export.Stream
	patience time.Duration
	stop     context.CancelFunc
	offering sync.WaitGroup

	mu        sync.Mutex
	unsettled map[uint64]*unsettled // by ticket, which all offers of a trace share
	owed      map[delivery.Destination][]*unsettled
	bytes     int
	tickets   uint64
	progress  chan struct{} // closed and replaced when an offer leaves nothing owed
	outcome   Outcome
	failure   error
}

type unsettled struct {
	trace   export.Trace
	bytes   int
	offers  int // with the exporter, or waiting in owed
	refused int // spans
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

// Send queues a trace once there is room, and keeps its parts. It sets the trace's Spans and Ticket itself.
func (s *Sender) Send(ctx context.Context, t export.Trace) error {
	if err := s.await(ctx, maxUnsettled); err != nil {
		return err
	}
	u := &unsettled{offers: 1}
	t.Spans = 0
	for _, part := range t.Parts {
		t.Spans += otlp.CountSpans(part.Request)
		u.bytes += len(part.Request)
	}
	s.mu.Lock()
	s.tickets++
	t.Ticket = s.tickets
	u.trace, s.unsettled[t.Ticket] = t, u
	s.bytes += u.bytes
	s.mu.Unlock()
	s.stream.Send([]export.Trace{t})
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
			delete(s.unsettled, r.Ticket)
			s.bytes -= u.bytes
			s.outcome.Sent += u.trace.Spans - u.refused
			s.outcome.Refused += u.refused
			if s.Delivered != nil && u.refused == 0 {
				s.Delivered(u.trace)
			}
		}
		if len(r.Owed) == 0 {
			close(s.progress)
			s.progress = make(chan struct{})
		}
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
			traces, room = append(traces, t), room-waiting[0].bytes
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
