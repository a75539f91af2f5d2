package consume

import (
	"errors"
	"time"

	"github.com/tailrace/tailrace/internal/consume/driver"
	"github.com/tailrace/tailrace/internal/consume/journalstore"
	"github.com/tailrace/tailrace/internal/deadletter"
	"github.com/tailrace/tailrace/internal/export"
	"github.com/tailrace/tailrace/internal/export/delivery"
	"github.com/tailrace/tailrace/internal/platform/loop"
	"github.com/tailrace/tailrace/internal/window"
	"github.com/tailrace/tailrace/internal/window/journal"
)

type queueState struct {
	busy  bool
	since time.Time // when work began to wait for a worker; zero if there is none
}

// maxLinger bounds the wait for a job that is large enough to be worth a pass over the log.
const maxLinger = 5 * time.Second

// dispatch starts a worker for each queue that is due one. The caller holds mu.
func (p *partition) dispatch() {
	if p.running.Err() != nil {
		return
	}
	for q := range window.Queues {
		state, waiting := &p.queues[q], p.Window.Waiting(q)
		if state.busy || waiting == 0 {
			continue
		}
		if state.since.IsZero() {
			state.since = time.Now()
		}
		urgent := q == window.Cached || waiting >= p.Memory.RereadJob() || p.held.Closed >= window.MaxClosed || p.c.Pool.Tight() || p.mustHandOn()
		if !urgent && time.Since(state.since) < min(p.judge.Rules().DecisionWait/4, maxLinger) {
			continue
		}
		state.busy = true
		p.workers.Go(func() { p.work(q, waiting) })
	}
}

// work does one job of a queue in which so many bytes were waiting.
func (p *partition) work(q window.Queue, waiting int) {
	if err := p.Work(p.running, q); err != nil && p.running.Err() == nil {
		p.log.Warn("cannot read records from Kafka again", "error", err)
		loop.Sleep(p.running, quickestPoll)
	}
	p.update(func() {
		state := &p.queues[q]
		state.busy = false
		if waiting <= p.Memory.RereadJob() { // otherwise what did not fit has lingered already
			state.since = time.Time{}
		}
	})
}

// send gives deliveries to the exporter.
func (p *partition) send(deliveries []*driver.Delivery) {
	p.wishFor(deliveries)
	traces := make([]export.Trace, len(deliveries))
	p.mu.Lock()
	for i, d := range deliveries {
		p.lastTicket++
		p.deliveries[p.lastTicket] = d
		traces[i] = export.Trace{
			ID: d.ID, Parts: d.Parts, Spans: d.Gathered, Verdict: d.Verdict, Rules: p.judge.Rules(), Only: d.Only, Ticket: p.lastTicket,
			Source: deadletter.Source{Topic: p.name.Topic, Partition: p.name.Index, Offset: d.Offset},
		}
	}
	p.mu.Unlock()
	p.stream.Send(traces)
}

// settle hears the exporter's receipts.
func (p *partition) settle(receipts []export.Receipt) {
	deliveries := make([]*driver.Delivery, len(receipts))
	p.mu.Lock()
	for i, r := range receipts {
		d := p.deliveries[r.Ticket]
		delete(p.deliveries, r.Ticket)
		d.DeadSpans, d.UnroutedSpans, d.Owed, d.Reusable = r.DeadSpans, r.UnroutedSpans, r.Owed, r.Reusable
		d.Delivered = r.DeadSpans == 0 && r.UnroutedSpans == 0 && len(r.Owed) == 0
		deliveries[i] = d
	}
	p.mu.Unlock()
	p.offerExemplars(deliveries)
	p.Settle(deliveries)
}

// offerExemplars shows the span metrics the traces that backends now have. It must come before their bytes are freed.
func (p *partition) offerExemplars(deliveries []*driver.Delivery) {
	spans := p.c.SpanMetrics.Borrow()
	defer spans.Release()
	for _, d := range deliveries {
		if d.Delivered {
			spans.Exemplify(d.Parts, d.Gathered)
		}
	}
}

// sent hears that a kept trace was acknowledged. The caller holds mu.
func (p *partition) sent(t *window.Trace) {
	p.c.Metrics.age.Observe(ageOf(t.Written).Seconds())
	p.c.Sent(t.ID, t.Verdict.Policy)
}

// decided hears each verdict. The caller holds mu.
func (p *partition) decided(d window.Decision) {
	p.decisions++
	p.meter.decided(d)
}

// dispatchOwed starts a worker for each destination that is owed something and has room for it. The caller holds mu.
func (p *partition) dispatchOwed() {
	for _, segment := range p.Ledger.Ready() {
		to := segment.Destination
		if p.resending[to] || p.running.Err() != nil {
			continue
		}
		if room := p.room(to); room > 0 {
			p.resending[to] = true
			p.workers.Go(func() {
				p.resend(segment, room)
				p.update(func() { delete(p.resending, to) })
			})
		}
	}
}

func (p *partition) room(to delivery.Destination) int {
	if to == (delivery.Destination{}) {
		return p.Memory.RereadJob()
	}
	return min(p.c.Exporter.Room(to), p.Memory.RereadJob())
}

// resend offers a destination what it is owed, oldest first, for as long as it takes some of each portion.
func (p *partition) resend(segment journal.Segment, room int) {
	for to := segment.Destination; room > 0; room = p.room(to) {
		p.mu.Lock()
		reader := p.journalReader(p.journalAt)
		p.mu.Unlock()
		rules := p.c.Rules()
		items, rest, err := reader.Owed(p.running, segment, func(o *journal.Owed) bool {
			room -= window.Weight(rules, o.Size, o.Spans)
			return room >= 0
		})
		if errors.Is(err, journalstore.ErrGone) {
			p.c.Metrics.exception(journalExpired, 1)
			p.log.Error("the list of what is owed is gone: reading again from the committed offset, which repeats spans", "error", err)
			p.update(func() { p.member.restart(p, p.committed, p.seen) })
			<-p.running.Done()
			return
		}
		more := false
		if err == nil {
			more, err = p.Resend(p.running, items, rest, rules)
		}
		if err != nil && p.running.Err() == nil {
			p.log.Warn("cannot read what is owed from Kafka", "error", err)
		}
		if !more {
			return
		}
		p.mu.Lock()
		segment, more = p.Ledger.ReadyFor(to)
		p.mu.Unlock()
		if !more {
			return
		}
	}
}
