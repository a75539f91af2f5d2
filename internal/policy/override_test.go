package policy_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/tailrace/tailrace/api"
	"github.com/tailrace/tailrace/internal/policy"
)

func TestAllTheOverridesThatAreAllowedApply(t *testing.T) {
	main := load(t, nothing)
	for name, c := range map[string]struct {
		count int
		key   string
		value any
	}{
		"integers":                       {100, "k", 7},
		"fractions":                      {100, strings.Repeat("k", 100), 0.5},
		"keys that look like OTTL calls": {2, strings.Repeat("ExtractGrokPatterns(", 24), 0.5},
	} {
		t.Run(name, func(t *testing.T) {
			var overrides []api.Override
			var ofLast []any
			for i := range c.count {
				var where []string
				ofLast = nil
				for j := range 8 {
					key := fmt.Sprint(c.key, i, ".", j)
					where, ofLast = append(where, fmt.Sprint(key, "=", c.value)), append(ofLast, key, c.value)
				}
				overrides = append(overrides, override(fmt.Sprint(i), 100, where...))
			}
			compiled, err := policy.CompileOverrides(overrides, main)
			if err != nil {
				t.Fatalf("%.200v", err)
			}
			rules := main.With(policy.Additions{Overrides: compiled})
			if got := rules.NewJudge(1, nil).Decide(someID, foldUnder(t, rules, "", with(ofLast...)...), 0); got.Policy != overrides[c.count-1].Policy() {
				t.Errorf("got %+v", got)
			}
		})
	}
}
