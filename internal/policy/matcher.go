package policy

import (
	"time"

	"github.com/tailrace/tailrace/internal/otlp"
)

// Matcher tells which policies match the traces of one partition, whichever gets the credit.
// It takes every budget to have room, but learns what is rare or slow as a Judge does, and so
// must be shown each verdict's trace, in order. It is not safe for concurrent use.
type Matcher struct{ judge *Judge }

// NewMatcher returns a matcher for one of so many partitions. It reads what the judges from l have learnt, and adds nothing.
func (l *Learning) NewMatcher(r *Rules, partitions int) Matcher {
	return Matcher{l.NewJudge(r, partitions)}
}

// Policies is the number of answers that Matches gives.
func (m Matcher) Policies() (n int) {
	for document := range m.judge.rules.documents() {
		n += len(document.policies)
	}
	return n
}

// Matches appends to dst an answer for each top-level policy, in the order of Rules.Names.
// Again says that the trace has been shown before, without its late spans.
func (m Matcher) Matches(dst []bool, id otlp.TraceID, s Summary, at time.Duration, again bool) []bool {
	m.judge.start(at)
	t := m.judge.consider(id, s, at, firstPass)
	if again {
		t.pass = laterPass
	}
	t.limited, t.anySize = false, true
	m.judge.eachView(t, func(r *Rules, view *trace) {
		for _, p := range r.policies {
			dst = append(dst, view != nil && p.vote(view, 0).keep)
		}
	})
	return dst
}

// SubMatches appends to dst an answer for each of Rules.SubPolicies, as if that stood alone.
// It learns nothing, so it must see a trace before Matches does.
func (m Matcher) SubMatches(dst []bool, id otlp.TraceID, s Summary, at time.Duration) []bool {
	m.judge.start(at)
	t := m.judge.consider(id, s, at, dryPass)
	t.limited, t.anySize = false, true
	m.judge.eachView(t, func(r *Rules, view *trace) {
		for i := range r.nested {
			dst = append(dst, view != nil && r.nested[i].node.vote(view, 0).keep)
		}
	})
	return dst
}
