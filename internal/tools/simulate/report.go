package simulate

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/tailrace/tailrace/api"
	"github.com/tailrace/tailrace/internal/policy"
	"github.com/tailrace/tailrace/internal/tools/console"
	"github.com/tailrace/tailrace/internal/tools/replay"
)

// Report is the result of a simulation.
type Report struct {
	Source string    `json:"source"`
	From   time.Time `json:"from,omitzero"`
	To     time.Time `json:"to,omitzero"`
	Input  Amount    `json:"input"`
	// InputRate is missing, as the other rates are, if the input covers less than a second.
	InputRate *Rate `json:"input_rate,omitempty"`
	Result
	// Baseline is the result of the rules compared with. Only the new rules keep what is Gained, and only these what is Lost.
	Baseline *Result `json:"baseline,omitempty"`
	Gained   *Change `json:"gained,omitempty"`
	Lost     *Change `json:"lost,omitempty"`

	Arrival    []Arrival  `json:"arrival,omitempty"`
	Mismatches []Mismatch `json:"type_mismatches,omitempty"`
	Notes      []string   `json:"notes,omitempty"`
}

// Amount is some traffic. Its bytes are those that leave: OTLP protobuf with its resources, before compression.
type Amount struct {
	Traces int   `json:"traces"`
	Spans  int   `json:"spans"`
	Bytes  int64 `json:"bytes"`
}

func (a *Amount) add(b Amount) {
	a.Traces, a.Spans, a.Bytes = a.Traces+b.Traces, a.Spans+b.Spans, a.Bytes+b.Bytes
}

// Rate is an amount over the time that the input covers.
type Rate struct {
	TracesPerSecond float64 `json:"traces_per_second"`
	SpansPerSecond  float64 `json:"spans_per_second"`
	BytesPerSecond  float64 `json:"bytes_per_second"`
	// In30Days is the amount if traffic goes on at this rate.
	In30Days Amount `json:"in_30_days"`
}

// rateOver returns nil for a time that is too short to tell a rate from.
func (a Amount) rateOver(covered time.Duration) *Rate {
	if covered < time.Second {
		return nil
	}
	const month = 30 * 24 * 60 * 60
	s := covered.Seconds()
	r := &Rate{TracesPerSecond: float64(a.Traces) / s, SpansPerSecond: float64(a.Spans) / s, BytesPerSecond: float64(a.Bytes) / s}
	r.In30Days = Amount{int(r.TracesPerSecond * month), int(r.SpansPerSecond * month), int64(r.BytesPerSecond * month)}
	return r
}

// Result is what one rules document does.
type Result struct {
	Rules         string      `json:"rules"`
	WaitSeconds   float64     `json:"decision_wait_seconds"`
	Kept          Amount      `json:"kept"`
	KeptRate      *Rate       `json:"kept_rate,omitempty"`
	LateSpans     int         `json:"late_spans"`
	RescuedTraces int         `json:"rescued_traces"`
	Policies      []Policy    `json:"policies"`
	NeverMatched  []string    `json:"never_matched,omitempty"`
	Services      []Group     `json:"services,omitempty"`
	By            []Breakdown `json:"by,omitempty"`
}

// Policy is one policy's part. A trace may match several, and is credited to one.
type Policy struct {
	Name    string `json:"name"`
	Matched int    `json:"matched_traces"`
	Dropped int    `json:"dropped_traces"`
	// Refused traces were not kept, and one of the policy's budgets had no room for them.
	Refused     int         `json:"refused_traces"`
	Kept        Amount      `json:"kept"`
	SubPolicies []SubPolicy `json:"sub_policies,omitempty"`
}

// SubPolicy is the part of a policy within another, at any depth.
type SubPolicy struct {
	Name    string `json:"name"` // as in policy.Part
	Matched int    `json:"matched_traces"`
	Refused int    `json:"refused_traces"`
	// Kept is set for the named sub-policies of a composite, since only they get credit.
	Kept *Amount `json:"kept,omitempty"`
}

// Breakdown is the traffic by its values under one key.
type Breakdown struct {
	Key    string  `json:"key"`
	Groups []Group `json:"groups"`
}

// Group is the part of one service, or of one value. A kept trace counts for each group that has one of its spans.
type Group struct {
	Name  string `json:"name"`
	Spans int    `json:"input_spans"`
	Bytes int64  `json:"input_bytes"`
	Kept  Amount `json:"kept"`
}

// Change is the traces that only one of two rules documents keeps.
type Change struct {
	Amount
	Policies []Difference `json:"policies,omitempty"`
}

// Difference is the part of a Change that one policy keeps.
type Difference struct {
	Policy string `json:"policy"`
	Amount
	Examples []string `json:"examples"`
}

// Arrival says that a share of traces had their last record within some time of their first.
type Arrival struct {
	Percent float64 `json:"percent"`
	Seconds float64 `json:"within_seconds"`
}

// Mismatch says that some of the values looked at have a type that a policy can never match.
type Mismatch struct {
	Policy   string `json:"policy"`
	Key      string `json:"key"`
	Expected string `json:"expected"`
	Found    string `json:"found"`
	Values   int    `json:"values"`
	Of       int    `json:"of"`
}

func (c *census) report(plan *replay.Plan) *Report {
	r := &Report{
		Source: plan.Name, Input: c.seen, Result: c.sides[0].result(),
		Arrival: c.arrivals.percentiles(), Mismatches: c.types.mismatches(), Notes: plan.Notes,
	}
	r.Input.Traces = c.sides[0].traces
	if c.seen.Spans > 0 {
		r.From, r.To = time.Unix(0, int64(c.first)).UTC(), time.Unix(0, int64(c.last)).UTC()
	}
	r.InputRate = r.Input.rateOver(c.last.Sub(c.first))
	if c.pairs != nil {
		r.Baseline, r.Gained, r.Lost = new(c.sides[1].result()), changeOf(c.pairs.only[0]), changeOf(c.pairs.only[1])
	}
	if c.unreadable.Reason != nil {
		r.Notes = append(r.Notes, fmt.Sprintf("left out %s and %s, such as: %v",
			console.Count(c.unreadable.Records, "unreadable record"), console.Count(c.invalid, "invalid span"), c.unreadable.Reason))
	}
	if tried := c.sides[0].Rules.Tenant(c.sides[0].Tenant); tried != nil {
		for _, note := range tried.Notes {
			r.Notes = append(r.Notes, fmt.Sprintf("%s: %s", r.Rules, note))
		}
	}
	for _, s := range c.sides {
		if s.Rules.FollowLinks {
			r.Notes = append(r.Notes, fmt.Sprintf("under %s, follow_links will keep more than this shows, since a simulation does not follow links", s.Name))
		}
		for _, note := range s.trial.Stats.Shortfalls() {
			r.Notes = append(r.Notes, fmt.Sprintf("under %s, %s", s.Name, note))
		}
	}
	return r
}

func (s *side) result() Result {
	r := Result{
		Rules: s.Name, WaitSeconds: s.Rules.DecisionWait.Seconds(), Kept: s.kept, KeptRate: s.kept.rateOver(s.census.last.Sub(s.census.first)),
		LateSpans: s.trial.Stats.LateSpans, RescuedTraces: s.trial.Stats.RescuedTraces,
	}
	names, subPolicies := s.Rules.Names(), s.subPolicies()
	if s.Rules.FollowLinks { // a row of zeros would say that it keeps nothing
		names = slices.DeleteFunc(names, func(name string) bool { return name == api.FollowLinksName })
	}
	if s.credited[credit{policy: policy.NotEnforced}] != nil {
		names = append(names, policy.NotEnforced)
	}
	for i, name := range names {
		p := Policy{
			Name: name, Dropped: *entry(s.dropped, name), Refused: *entry(s.refused, policy.Part{Policy: name}),
			Kept: *entry(s.credited, credit{policy: name}), SubPolicies: subPolicies[name],
		}
		p.Matched = p.Dropped + p.Kept.Traces
		if i < len(s.matched) { // the last name may be no policy's
			p.Matched = max(p.Matched, s.matched[i])
			if p.Matched == 0 && s.Tries(name) {
				r.NeverMatched = append(r.NeverMatched, name)
			}
		}
		r.Policies = append(r.Policies, p)
	}
	tried := s.census.sides[0]
	r.Services = groupsOf(s.census.services, s.services, tried.services)
	for i, g := range s.census.groupings {
		r.By = append(r.By, Breakdown{g.key, groupsOf(g.input, s.groups[i], tried.groups[i])})
	}
	return r
}

// subPolicies lists them by their top-level policy. It leaves out those of overrides, which no user wrote.
func (s *side) subPolicies() map[string][]SubPolicy {
	byPolicy := map[string][]SubPolicy{}
	for i, sub := range s.Rules.SubPolicies() {
		if s.IsOverride(sub.Policy) {
			continue
		}
		p := SubPolicy{Name: sub.SubPolicy, Matched: s.subMatched[i], Refused: *entry(s.refused, sub.Part)}
		if sub.Child != "" {
			p.Kept = entry(s.credited, credit{sub.Policy, sub.Child})
		}
		byPolicy[sub.Policy] = append(byPolicy[sub.Policy], p)
	}
	return byPolicy
}

// groupsOf lists the input's groups, with those first of which the rules tried keep the most bytes.
// So both sides have one order.
func groupsOf(input, kept, tried tally) (groups []Group) {
	for name, seen := range input {
		groups = append(groups, Group{Name: name, Spans: seen.Spans, Bytes: seen.Bytes, Kept: kept.amount(name)})
	}
	slices.SortFunc(groups, func(a, b Group) int {
		return cmp.Or(cmp.Compare(tried.amount(b.Name).Bytes, tried.amount(a.Name).Bytes), b.Spans-a.Spans, cmp.Compare(a.Name, b.Name))
	})
	return groups
}

func changeOf(byPolicy map[string]*Difference) *Change {
	c := &Change{}
	for _, name := range slices.Sorted(maps.Keys(byPolicy)) {
		d := *byPolicy[name]
		d.Policy = name
		c.add(d.Amount)
		c.Policies = append(c.Policies, d)
	}
	slices.SortStableFunc(c.Policies, func(a, b Difference) int { return b.Traces - a.Traces })
	return c
}
