package policy

import "github.com/tailrace/tailrace/api"

// Credits lists the pairs of Outcome and Policy that a Verdict with a Policy can hold.
func (r *Rules) Credits() []Verdict {
	var credits []Verdict
	for i, name := range r.Names() {
		outcome := Kept
		switch own := i < len(r.policies); {
		case own && r.policies[i].drop, !own && name == api.SizeLimitName:
			outcome = Vetoed
		case !own:
			outcome = Unmatched // shed by the ceiling
		}
		credits = append(credits, Verdict{Outcome: outcome, Policy: name})
	}
	return credits
}
