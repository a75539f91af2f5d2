package demo

import (
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/tailrace/tailrace/api"
	"github.com/tailrace/tailrace/internal/demo/fakes"
	"github.com/tailrace/tailrace/internal/demo/shop"
	"github.com/tailrace/tailrace/internal/otlp"
	"github.com/tailrace/tailrace/internal/policy"
)

// rulesLinger is how long after a change a verdict may still use the old rules.
const rulesLinger = 2 * time.Second

// audit checks the sampler's promise: by the time an error trace is committed, the backend has all of it.
type audit struct {
	ledger  *fakes.Ledger
	waiting map[otlp.TraceID]written // error traces that are not yet committed
	periods []period                 // oldest first

	whole, excused, missing int
	example                 otlp.TraceID // of the missing
}

// written is a trace in Kafka.
type written struct {
	shop.Trace
	last *kgo.Record
}

// period is a set of rules, from when it was first seen.
type period struct {
	rules *policy.Rules
	since time.Time
	users bool // the user pushed these rules; only such rules can excuse a missing error trace
}

func newAudit(ledger *fakes.Ledger) *audit {
	return &audit{ledger: ledger, waiting: map[otlp.TraceID]written{}}
}

// observe notes the rules in force.
func (a *audit) observe(rules *policy.Rules, now time.Time) {
	if n := len(a.periods); n == 0 || a.periods[n-1].rules != rules {
		a.periods = append(a.periods, period{rules: rules, since: now, users: n > 0})
	}
}

// expect watches a trace if it failed. Last is the last of its records.
func (a *audit) expect(trace shop.Trace, last *kgo.Record) {
	if trace.Failed {
		a.waiting[trace.ID] = written{trace, last}
	}
}

// check judges the traces that are committed, and forgets all it no longer needs.
// It returns how long the oldest of the others has waited.
func (a *audit) check(committed func(*kgo.Record) bool, now time.Time) (waited time.Duration) {
	for id, w := range a.waiting {
		switch {
		case !committed(w.last):
			waited = max(waited, now.Sub(w.last.Timestamp))
			continue
		case a.ledger.Has(w.Trace):
			a.whole++
		case slices.ContainsFunc(a.periodsSince(w.last.Timestamp), w.excusedBy):
			a.excused++
		default:
			a.missing++
			a.example = id
		}
		delete(a.waiting, id)
	}
	a.periods = a.periodsSince(now.Add(-waited))
	a.ledger.Retain(func(id otlp.TraceID) bool { return a.waiting[id].last != nil })
	return waited
}

// periodsSince returns the rules that can have judged a trace written at the given time.
func (a *audit) periodsSince(t time.Time) []period {
	periods := a.periods
	for len(periods) > 1 && periods[1].since.Add(rulesLinger).Before(t) {
		periods = periods[1:]
	}
	return periods
}

// excusedBy reports whether the user has set rules that are not certain to keep the trace.
func (w written) excusedBy(r period) bool {
	if !r.users {
		return false
	}
	kept := false
	for _, vote := range r.rules.Explain(w.ID, shop.Encode(w.Fragments...)) {
		if vote.Stance == policy.Drops || vote.Stance == policy.HasError || vote.Stance == policy.Depends && vote.Type == "drop" {
			return true
		}
		kept = kept || vote.Stance == policy.Keeps
	}
	return !kept || slices.Contains(r.rules.Names(), api.CeilingName) || slices.Contains(r.rules.Names(), api.ByteCeilingName)
}
