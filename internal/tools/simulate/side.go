package simulate

import (
	"time"

	"github.com/tailrace/tailrace/internal/otlp"
	"github.com/tailrace/tailrace/internal/policy"
	"github.com/tailrace/tailrace/internal/tools/replay"
	"github.com/tailrace/tailrace/internal/window"
)

// side counts what one candidate does.
type side struct {
	replay.Candidate
	index   int
	census  *census
	trial   replay.Trial
	matcher policy.Matcher
	latest  latestVerdicts

	traces              int // judged
	kept                Amount
	matched, subMatched []int // by top-level policy, and by sub-policy
	dropped             map[string]*int
	refused             map[policy.Part]*int // a policy's count includes its sub-policies'
	credited            map[credit]*Amount
	services            tally
	groups              []tally // one for each of the census' groupings

	// Scratch space.
	matches  []bool
	counters []*int
	scanner  otlp.Scanner
}

// credit is a policy, or with a child, one sub-policy of a composite.
type credit struct{ policy, child string }

func newSide(candidate replay.Candidate, plan *replay.Plan, c *census) *side {
	s := &side{
		Candidate: candidate, index: len(c.sides), census: c, matcher: plan.Learning(candidate.Rules).NewMatcher(candidate.Rules, len(plan.Streams)),
		dropped: map[string]*int{}, refused: map[policy.Part]*int{}, credited: map[credit]*Amount{}, services: tally{},
		latest: newLatestVerdicts(replay.Lookback(candidate.Rules)),
	}
	s.matched, s.subMatched = make([]int, s.matcher.Policies()), make([]int, len(s.Rules.SubPolicies()))
	for range c.groupings {
		s.groups = append(s.groups, tally{})
	}
	s.trial = replay.Trial{Rules: s.Rules, Decided: s.decided, Kept: s.keep}
	return s
}

func (s *side) decided(d window.Decision) {
	if d.Previous == nil {
		s.traces++
	}
	counters := s.counters[:0]
	if d.Verdict.Outcome != policy.Kept && d.Verdict.Policy != "" {
		counters = append(counters, entry(s.dropped, d.Verdict.Policy))
	}
	for i, budget := range d.Refusals {
		if i == 0 || d.Refusals[i-1].Policy != budget.Policy {
			counters = append(counters, entry(s.refused, policy.Part{Policy: budget.Policy}))
		}
		if budget.SubPolicy != "" {
			counters = append(counters, entry(s.refused, budget))
		}
	}
	if len(s.subMatched) > 0 {
		s.matches = s.matcher.SubMatches(s.matches[:0], d.ID, d.Summary, time.Duration(d.At))
		counters = appendMatching(counters, s.subMatched, s.matches)
	}
	s.matches = s.matcher.Matches(s.matches[:0], d.ID, d.Summary, time.Duration(d.At), d.Previous != nil)
	s.counters = appendMatching(counters, s.matched, s.matches)
	s.latest.count(d, s.counters, s.Rules.Final(d.Verdict))
	s.closeInput(d.ID)
}

func appendMatching(counters []*int, counts []int, matches []bool) []*int {
	for i, match := range matches {
		if match {
			counters = append(counters, &counts[i])
		}
	}
	return counters
}

// closeInput divides the input's spans of a trace as the first side's verdicts do, so that no group keeps more than it had.
func (s *side) closeInput(id otlp.TraceID) {
	if s.index == 0 {
		for _, g := range s.census.groupings {
			g.close(id)
		}
	}
}

func (s *side) keep(t *window.Trace, first bool) {
	serial := 0
	if first {
		serial = s.kept.Traces + 1
	}
	// The input's rescued spans were put in groups at their own verdict, so here too they are apart from the late ones.
	amount, ofRescued, ofOthers := Amount{Traces: min(serial, 1)}, make([]remainder, len(s.groups)), make([]remainder, len(s.groups))
	for _, part := range t.Parts {
		remainders := ofOthers
		if part.Timing == policy.Rescued {
			remainders = ofRescued
		}
		request := policy.MarkFinding(s.Rules.Annotate(part.Request, t.Verdict, part.Timing), s.Rules.MarkedFinding(t.Verdict)) // as it would leave
		amount.add(s.services.addServices(otlp.Portions(request), serial))
		for i, g := range s.census.groupings {
			for fragment := range replay.Fragments(&s.scanner, request) {
				g.count(s.groups[i], &remainders[i], []byte(part.Tenant), fragment, serial)
			}
		}
	}
	for i, group := range s.groups {
		ofRescued[i].addTo(group, serial)
		ofOthers[i].addTo(group, serial)
	}
	s.closeInput(t.ID)

	sentBy := t.Verdict.SentBy()
	s.kept.add(amount)
	entry(s.credited, credit{policy: sentBy}).add(amount)
	if t.Verdict.Child != "" {
		entry(s.credited, credit{sentBy, t.Verdict.Child}).add(amount)
	}
	if c := s.census; c.pairs != nil {
		c.pairs.keep(s.index, t.ID, sentBy, amount)
		c.pairs.age(c.sides[0].trial.Pace(), c.sides[1].trial.Pace())
	}
}

func (s *side) add(other *side) {
	s.traces += other.traces
	s.kept.add(other.kept)
	s.services.add(other.services)
	for i, group := range other.groups {
		s.groups[i].add(group)
	}
	for i, n := range other.matched {
		s.matched[i] += n
	}
	for i, n := range other.subMatched {
		s.subMatched[i] += n
	}
	for name, n := range other.dropped {
		*entry(s.dropped, name) += *n
	}
	for part, n := range other.refused {
		*entry(s.refused, part) += *n
	}
	for to, amount := range other.credited {
		entry(s.credited, to).add(*amount)
	}
	s.trial.Stats.Add(other.trial.Stats)
}

// entry returns a key's value, which it makes if there is none.
func entry[K comparable, V any](m map[K]*V, key K) *V {
	if m[key] == nil {
		m[key] = new(V)
	}
	return m[key]
}
