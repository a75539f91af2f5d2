package status

import (
	"regexp"
	"slices"
	"strings"

	"github.com/tailrace/tailrace/api"
)

// The port has no login, so the page shows less of the rules than the log and `sampler rules get` do.

var (
	quotation   = regexp.MustCompile(`"(?:[^"\\]|\\.)*"|` + "`[^`]*`")
	settingName = regexp.MustCompile(`^"[a-z_]{1,40}"$`)
)

// publicStatus leaves out the document, and what messages quote from one.
func publicStatus(s api.RulesStatus) api.RulesStatus {
	s.Document, s.Problem = "", unquoted(s.Problem)
	if s.LastRefusal != nil {
		refusal := *s.LastRefusal
		refusal.Reason = unquoted(refusal.Reason)
		s.LastRefusal = &refusal
	}
	return s
}

// unquoted keeps only the quotations that look like a setting's name: a refused document may be any file at all.
func unquoted(message string) string {
	return quotation.ReplaceAllStringFunc(message, func(quoted string) string {
		if settingName.MatchString(quoted) {
			return quoted
		}
		return `"…"`
	})
}

// publicDocument keeps only what the sampler obeys: comments and x- keys may hold anything.
// The rules' source has already cut away the rest of a collector's config.
func publicDocument(document string) (string, error) {
	if document == "" {
		return "", nil
	}
	root, err := api.Parse([]byte(document))
	if err != nil {
		return "", err
	}
	for len(root.Fields) == 1 && root.Fields[0].Value.Kind == api.MapNode { // tail_sampling:
		root = root.Fields[0].Value
	}
	root.Fields = slices.DeleteFunc(root.Fields, func(f api.Field) bool { return strings.HasPrefix(f.Key, "x-") })
	return root.Encode()
}
