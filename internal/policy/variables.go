package policy

import (
	"slices"
	"strings"

	"github.com/tailrace/tailrace/api"
	"github.com/tailrace/tailrace/internal/yamldoc"
)

// Variables says which parts of a document take a value from the environment. The zero value stands for none.
//
// Such a value may be a secret, so those parts give no reasons for their votes and no details of a parser's errors.
// Searching that text for the value would not do, since it may be escaped, cut short or written as a number.
type Variables struct {
	policies  []bool // by top-level policy
	wholeList bool   // one variable holds all the policies
	sizeLimit bool
}

// withheld is shown in place of text that could tell what a variable holds.
const withheld = "the details are withheld, because an environment variable is used here"

// describe gives the text of a parser's error about a part of the present policy, unless that could quote a variable.
func (c *compiler) describe(part string, err error) string {
	if c.secret {
		return "the " + part + " is not valid; " + withheld
	}
	return err.Error()
}

// VariablesIn needs a document that has not been expanded yet.
func VariablesIn(document *yamldoc.Node) (v Variables) {
	body, err := api.RulesBody(document)
	if err != nil {
		return v // compiling will report it
	}
	if policies := body.Get("policies"); policies != nil {
		v.wholeList = policies.Kind != yamldoc.ListNode && hasVariable(policies)
		for _, p := range policies.Items {
			v.policies = append(v.policies, hasVariable(p))
		}
	}
	v.sizeLimit = hasVariable(body.Get(api.SizeLimitName))
	return v
}

func (v Variables) inPolicy(i int) bool { return v.wholeList || i < len(v.policies) && v.policies[i] }

func hasVariable(n *yamldoc.Node) bool {
	return n != nil && (strings.Contains(strings.ReplaceAll(n.Text, "$$", ""), "${") ||
		slices.ContainsFunc(n.Items, hasVariable) ||
		slices.ContainsFunc(n.Fields, func(f yamldoc.Field) bool { return hasVariable(f.Value) }))
}
