package export

import (
	"bytes"
	"context"
	"log/slog"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/tailrace/tailrace/api"
	"github.com/tailrace/tailrace/internal/deadletter"
	"github.com/tailrace/tailrace/internal/demo/fakes"
	"github.com/tailrace/tailrace/internal/demo/shop"
	"github.com/tailrace/tailrace/internal/export/delivery"
	"github.com/tailrace/tailrace/internal/otlp"
	"github.com/tailrace/tailrace/internal/platform/lograte"
	"github.com/tailrace/tailrace/internal/platform/loop"
	"github.com/tailrace/tailrace/internal/testbed"
)

// A fixture is an exporter, with its log and its dead letters.
type fixture struct {
	*Exporter
	t       *testing.T
	metrics *prometheus.Registry

	mu      sync.Mutex
	log     bytes.Buffer
	letters []deadletter.Letter
	stalled chan struct{} // if set, Store waits until it is closed
}

func startWith(t *testing.T, cfg api.Config, dial Dialer) *fixture {
	t.Helper()
	f := &fixture{t: t, metrics: prometheus.NewPedanticRegistry()}
	var err error
	f.Exporter, err = NewWithDialer(cfg, dial, f, slog.New(lograte.Handler(slog.NewTextHandler(f, nil))), f.metrics)
	testbed.Check(t, err)
	t.Cleanup(f.Close)
	return f
}

func (f *fixture) Write(line []byte) (int, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.log.Write(line)
}

func (f *fixture) logged(text string) int {
	f.mu.Lock()
	defer f.mu.Unlock()
	return strings.Count(f.log.String(), text)
}

func (f *fixture) Store(ctx context.Context, letters ...deadletter.Letter) error {
	if f.stalled != nil {
		select {
		case <-f.stalled:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	f.letters = append(f.letters, letters...)
	return nil
}

func (f *fixture) stored() []deadletter.Letter {
	f.mu.Lock()
	defer f.mu.Unlock()
	return slices.Clone(f.letters)
}

// metric sums the series of tailrace_export_<name>, or those of one backend. It fails the test if there is none.
func (f *fixture) metric(name string, backend ...string) (sum int) {
	families, err := f.metrics.Gather()
	testbed.Check(f.t, err)
	found := false
	for _, family := range families {
		for _, m := range family.GetMetric() {
			if family.GetName() == "tailrace_export_"+name && (backend == nil || m.GetLabel()[0].GetValue() == backend[0]) {
				sum += int(m.GetCounter().GetValue() + m.GetGauge().GetValue())
				found = true
			}
		}
	}
	if !found {
		f.t.Errorf("there is no series of %s for the backends %q", name, backend)
	}
	return sum
}

// A partition is the caller of one stream. It numbers its traces from zero, and
// checks that each offer gets one receipt.
type partition struct {
	*Stream
	f *fixture

	mu        sync.Mutex
	traces    []Trace
	offered   map[uint64]int // offers with no receipt, by ticket
	owed      map[delivery.Destination][]uint64
	deadSpans map[uint64]int
	receipts  []Receipt
}

func (f *fixture) partition() *partition {
	p := &partition{f: f, offered: map[uint64]int{}, owed: map[delivery.Destination][]uint64{}, deadSpans: map[uint64]int{}}
	p.Stream = f.Open(func(receipts []Receipt) {
		f.Blocked() // would deadlock if the exporter held its lock
		p.mu.Lock()
		defer p.mu.Unlock()
		p.receipts = append(p.receipts, receipts...)
		for _, r := range receipts {
			if p.offered[r.Ticket]--; p.offered[r.Ticket] < 0 {
				f.t.Errorf("a second receipt for ticket %d", r.Ticket)
			} else if p.offered[r.Ticket] == 0 {
				delete(p.offered, r.Ticket)
			}
			p.deadSpans[r.Ticket] += r.DeadSpans
			for _, d := range r.Owed {
				p.owed[d] = append(p.owed[d], r.Ticket)
			}
		}
	})
	return p
}

// of makes what the exporter takes of a trace whose records name the tenant.
func of(trace shop.Trace, tenant string) Trace {
	return Trace{ID: trace.ID, Parts: []delivery.Part{{Request: shop.Encode(trace.Fragments...), Tenant: tenant}}, Spans: len(trace.SpanIDs)}
}

func (p *partition) send(traces ...shop.Trace) *partition { return p.sendAs("", traces...) }

func (p *partition) sendAs(tenant string, traces ...shop.Trace) *partition {
	var all []Trace
	for _, trace := range traces {
		all = append(all, of(trace, tenant))
	}
	return p.offer(all...)
}

func (p *partition) offer(traces ...Trace) *partition {
	p.mu.Lock()
	for i := range traces {
		t := &traces[i]
		t.Ticket, t.Source = uint64(len(p.traces)), deadletter.Source{Topic: "spans", Offset: int64(len(p.traces))}
		p.traces, p.offered[t.Ticket] = append(p.traces, *t), 1
	}
	p.mu.Unlock()
	p.Send(traces)
	return p
}

// offerOwed offers the oldest owed traces again, as far as there is room.
func (p *partition) offerOwed() {
	var again []Trace
	p.mu.Lock()
	for d, tickets := range p.owed {
		slices.Sort(tickets)
		for room := p.f.Room(d); room > 0 && len(tickets) > 0; tickets = tickets[1:] {
			t := p.traces[tickets[0]]
			t.Only = &d
			p.offered[t.Ticket]++
			again, room = append(again, t), room-len(t.Parts[0].Request)
		}
		p.owed[d] = tickets
		if len(tickets) == 0 {
			delete(p.owed, d)
		}
	}
	p.mu.Unlock()
	p.Send(again)
}

// run offers owed traces for a while, and reports whether all were settled before its end.
func (p *partition) run(d time.Duration) bool {
	ctx, cancel := context.WithTimeout(p.f.t.Context(), d)
	defer cancel()
	for loop.Sleep(ctx, 20*time.Millisecond) {
		if p.offerOwed(); p.settled() {
			return true
		}
	}
	return false
}

func (p *partition) settled() bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return len(p.offered)+len(p.owed) == 0
}

func (p *partition) settleWithin(d time.Duration) {
	p.f.t.Helper()
	if !p.run(d) {
		p.f.t.Fatalf("after %v, %d traces have no receipt, and these are owed: %v", d, p.unanswered(), p.owing())
	}
}

func (p *partition) unanswered() int {
	p.mu.Lock()
	defer p.mu.Unlock()
	return len(p.offered)
}

// owing counts the traces owed to each destination, as "backend/tenant".
func (p *partition) owing() map[string]int {
	p.mu.Lock()
	defer p.mu.Unlock()
	counts := map[string]int{}
	for d, tickets := range p.owed {
		counts[d.Backend+"/"+d.Tenant] = len(tickets)
	}
	return counts
}

func traffic(seed uint64, n, padding int) []shop.Trace {
	return shop.New(shop.Options{Seed: seed, Padding: padding}).Take(n, time.Unix(1e9, 0))
}

// merged makes one trace of many.
func merged(traces []shop.Trace) shop.Trace {
	one := shop.Trace{ID: traces[0].ID, Fragments: shop.Fragments(traces...)}
	for _, trace := range traces {
		one.SpanIDs = append(one.SpanIDs, trace.SpanIDs...)
	}
	for _, fragment := range one.Fragments {
		for _, span := range fragment.Spans() {
			span.TraceId = one.ID[:]
		}
	}
	return one
}

func holds(request *fakes.Request, traces ...shop.Trace) bool {
	for _, resource := range request.ResourceSpans {
		id := otlp.TraceID(resource.ScopeSpans[0].Spans[0].TraceId)
		if slices.ContainsFunc(traces, func(trace shop.Trace) bool { return trace.ID == id }) {
			return true
		}
	}
	return false
}

func wantExactly(t *testing.T, apm *fakes.Ledger, traces []shop.Trace) {
	t.Helper()
	if audit := apm.Audit(traces); !audit.Clean() {
		t.Error(audit)
	}
}

func spansOf(traces ...shop.Trace) (n int) {
	for _, trace := range traces {
		n += len(trace.SpanIDs)
	}
	return n
}

// Blocked is what tailrace_export_blocked says of any backend.
func (e *Exporter) Blocked() bool {
	e.mu.Lock()
	defer e.mu.Unlock()
	return slices.ContainsFunc(e.backends, func(b *backend) bool { return b.blocked(time.Now()) })
}
