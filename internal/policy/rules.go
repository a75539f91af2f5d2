// Package policy compiles rules, folds spans into a small summary per trace,
// and turns a summary into a verdict. It does no I/O and has no clock of its own.
package policy

import (
	"time"

	"github.com/tailrace/tailrace/api"
	"github.com/tailrace/tailrace/internal/yamldoc"
)

// Rules are a compiled rules document. They never change, so goroutines may share them.
type Rules struct {
	DecisionWait      time.Duration
	RootWait          time.Duration // zero if a root span does not shorten the wait
	RememberFor       time.Duration
	FollowLinks       bool
	EnforcePercentage float64    // the share of traces that verdicts apply to
	Notes             []api.Note // likely mistakes in the document

	policies []topLevel // in document order
	nested   []SubPolicy
	budgets  []Part
	layout   layout
	tests    spanTests
	states   []stateSpec
	grouped  int // how many of the states have a table of groups

	variables Variables

	firstMatch    bool
	recordPolicy  bool
	useTracestate bool
	drawsOnR      bool     // a budget picks thresholds, so every choice must use the same randomness
	sizeLimit     uint64   // zero for none, as the document has it
	ceiling       *ceiling // nil for none
	enforced      uint64   // the threshold that a trace must reach for its verdict to apply

	maxGroups      int // the entries of all tables of groups, in all partitions
	tenantCeilings []api.TenantCeiling
	added          *added // nil without additions

	// Only a tenant's rules have these.
	tenant    string
	allowance *ceiling // its entry in the main rules' tenant_ceilings; nil for none
}

type topLevel struct {
	node
	name      string
	kind      api.PolicyType
	drop      bool
	stateful  bool // asking it changes what it says next
	selective bool // it looks at what is in a trace
	secret    bool // it uses a variable
}

// Load compiles a rules document, YAML or JSON. It does not expand ${env:NAME},
// so it is safe for a document that others can write.
func Load(document []byte) (*Rules, error) {
	node, err := Widest.Parse(string(document))
	if err != nil {
		return nil, err
	}
	return Widest.Compile(node, Variables{})
}

// Compile is Load for a parsed document, such as a file after yamldoc.ExpandEnv.
func (l Limits) Compile(document *yamldoc.Node, variables Variables) (*Rules, error) {
	source, err := api.DecodeRules(document)
	if err != nil {
		return nil, err
	}
	return compile(source, l, variables)
}

// Credits lists the pairs of Outcome and Policy that a Verdict with a Policy can hold:
// the top-level policies in document order, then the settings that can decide.
func (r *Rules) Credits() []Verdict {
	var credits []Verdict
	for document := range r.documents() {
		for _, p := range document.policies {
			outcome := Kept
			if p.drop {
				outcome = Vetoed
			}
			credits = append(credits, Verdict{Outcome: outcome, Policy: p.name})
		}
	}
	if r.sizeLimit > 0 {
		credits = append(credits, Verdict{Outcome: Vetoed, Policy: api.SizeLimitName})
	}
	for document := range r.documents() {
		for _, n := range []*ceiling{document.ceiling, document.allowance} {
			for i := 0; n != nil && i < len(n.limits); i++ {
				credits = append(credits, Verdict{Outcome: Unmatched, Policy: n.limits[i].name})
			}
		}
	}
	if r.FollowLinks {
		credits = append(credits, Verdict{Outcome: Kept, Policy: api.FollowLinksName})
	}
	return credits
}

// Names lists the Policy of each of the Credits.
func (r *Rules) Names() []string {
	var names []string
	for _, credit := range r.Credits() {
		names = append(names, credit.Policy)
	}
	return names
}

// Width is the number of words that a Summary starts with.
func (r *Rules) Width() int {
	if r.added == nil {
		return r.layout.width
	}
	return r.layout.width + 1 + r.added.room
}

// SameSummary reports whether summaries folded under old are valid under r, apart from those that Outdated names.
func (r *Rules) SameSummary(old *Rules) bool {
	return old != nil && r.layout.same(&old.layout) && r.added.sameShape(old.added)
}
