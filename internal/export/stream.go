package export

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/tailrace/tailrace/internal/deadletter"
	"github.com/tailrace/tailrace/internal/otlp"
)

// Stream carries one partition's traces, so that they can be withdrawn together.
type Stream struct {
	e       *Exporter
	settled func([]Receipt)

	ctx  context.Context // ends when Close stops waiting
	stop context.CancelFunc
	work sync.WaitGroup // report and storeLetters

	open                 map[*pending]struct{}
	withdrawing, closing bool
	drained              chan struct{} // closed once closing and nothing is open

	receipts  []Receipt
	reporting bool

	letters []deadletter.Letter
	senders []*item // the item that waits for each letter
	storing bool
}

// Open starts a stream. Settled gets one receipt per trace, in any order. It is
// called on a goroutine of the stream's, one call at a time, with no lock held,
// and may keep the slice. Close waits for it, so it must not wait for Close's caller.
func (e *Exporter) Open(settled func([]Receipt)) *Stream {
	s := &Stream{e: e, settled: settled, open: map[*pending]struct{}{}, drained: make(chan struct{})}
	s.ctx, s.stop = context.WithCancel(e.ctx)
	e.mu.Lock()
	defer e.mu.Unlock()
	e.streams = append(e.streams, s)
	return s
}

// Send queues traces, and does not keep the slice. It never waits for a backend:
// the caller bounds the bytes that have no receipt yet. Once Close has been
// called, it does nothing.
func (s *Stream) Send(traces []Trace) {
	routed := make([]*pending, len(traces))
	var shares []share
	var mender otlp.Mender
	for i := range traces {
		shares = s.e.divide(&traces[i], &mender, shares)
		if routed[i] = s.route(&traces[i], shares); routed[i].unrouted > 0 {
			s.e.noteUnrouted(routed[i], traces[i].Verdict)
		}
	}

	s.e.mu.Lock()
	defer s.e.mu.Unlock()
	if s.closing {
		return
	}
	now := time.Now()
	for _, p := range routed {
		s.open[p] = struct{}{}
		p.open = len(p.items) + 1 // one more, so that a trace with no items gets a receipt too
		for i := range p.items {
			offer(&p.items[i], now)
		}
		p.release()
	}
	s.e.dispatch(now)
}

func offer(it *item, now time.Time) {
	if len(it.request) == 0 { // all its spans are broken
		it.settle()
	} else if reason := it.obstacle(); reason != "" {
		it.refuse(reason)
		it.settle()
	} else {
		it.backend.queue(it.to.Tenant).offer(it, now)
	}
}

// Withdraw starts no more requests for the stream's traces, now or later. What
// is not in flight is returned as owed. Only an item that was cut into pieces,
// some of them acknowledged, goes on.
func (s *Stream) Withdraw() {
	s.e.mu.Lock()
	defer s.e.mu.Unlock()
	s.withdrawing = true
	s.e.sweep()
}

// sweep takes withdrawn and abandoned items out of all queues.
func (e *Exporter) sweep() {
	for _, b := range e.backends {
		for _, q := range b.active {
			q.remove(func(it *item) bool { return it.ended || it.withdrawn() })
		}
	}
	e.dispatch(time.Now())
}

// Close withdraws the stream, and waits until ctx ends for what is in flight.
// The rest is owed. Every trace has had its receipt when Close returns.
func (s *Stream) Close(ctx context.Context) {
	s.Withdraw()
	e := s.e
	e.mu.Lock()
	if !s.closing && len(s.open) == 0 {
		close(s.drained)
	}
	s.closing = true
	e.mu.Unlock()

	select {
	case <-s.drained:
	case <-ctx.Done():
	}

	e.mu.Lock()
	for p := range s.open {
		p.abandon()
	}
	e.sweep()
	s.letters, s.senders = nil, nil
	e.streams = slices.DeleteFunc(e.streams, func(other *Stream) bool { return other == s })
	e.mu.Unlock()
	s.stop()
	s.work.Wait()
}

// finish gives a trace its receipt.
func (s *Stream) finish(p *pending) {
	s.receipts = append(s.receipts, p.receipt())
	if !s.reporting {
		s.reporting = true
		s.work.Go(s.report)
	}
	delete(s.open, p)
	if s.closing && len(s.open) == 0 {
		close(s.drained)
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

func (s *Stream) enqueueLetter(from *item, l deadletter.Letter) {
	s.letters, s.senders = append(s.letters, l), append(s.senders, from)
	if !s.storing {
		s.storing = true
		s.work.Go(s.storeLetters)
	}
}

// storeLetters runs while there are letters, so that a dead-letter topic in trouble holds up no request.
func (s *Stream) storeLetters() {
	var letters []deadletter.Letter
	var senders []*item
	for {
		s.e.mu.Lock()
		for _, it := range senders {
			it.letters--
			it.trace.release()
		}
		letters, senders = s.letters, s.senders
		s.letters, s.senders, s.storing = nil, nil, len(letters) > 0
		s.e.mu.Unlock()
		// Store fails only when the stream has ended.
		if len(letters) == 0 || s.e.dead.Store(s.ctx, letters...) != nil {
			return
		}
	}
}
