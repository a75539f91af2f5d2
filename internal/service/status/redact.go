package status

import (
	"regexp"
	"slices"

	"github.com/tailrace/tailrace/api"
	"github.com/tailrace/tailrace/internal/yamldoc"
)

// The port has no login, so the page shows less of the rules than the log and `sampler rules get` do.

var settingName = regexp.MustCompile(`^"[a-z_]{1,40}"$`)

// publicStatus leaves out the document, what messages quote from one, and who made an override and why.
func publicStatus(s api.RulesStatus) api.RulesStatus {
	s.Document, s.Problem = "", unquoted(s.Problem)
	s.LastRefusal, s.Tenants = publicRefusal(s.LastRefusal), slices.Clone(s.Tenants)
	for i := range s.Tenants {
		t := &s.Tenants[i]
		t.Problem, t.LastRefusal = unquoted(t.Problem), publicRefusal(t.LastRefusal)
	}
	s.Overrides = slices.Clone(s.Overrides)
	for i := range s.Overrides {
		s.Overrides[i].Author, s.Overrides[i].Note = "", ""
	}
	return s
}

func publicRefusal(r *api.RulesRefusal) *api.RulesRefusal {
	if r == nil {
		return nil
	}
	refusal := *r
	refusal.Reason = unquoted(refusal.Reason)
	return &refusal
}

// unquoted keeps only the quotations that look like a setting's name: a refused document may be any file at all.
func unquoted(message string) string {
	return yamldoc.ReplaceQuotations(message, func(quoted string) string {
		if settingName.MatchString(quoted) {
			return quoted
		}
		return `"…"`
	})
}

// publicDocument keeps only what the sampler obeys: comments and x- keys may hold anything.
func publicDocument(document string) (string, error) {
	if document == "" {
		return "", nil
	}
	root, err := api.ParseRules(document, yamldoc.Widest)
	if err != nil {
		return "", err
	}
	body, err := api.RulesBody(root)
	if err != nil {
		return "", err
	}
	return body.Encode()
}
