package policy

import (
	"fmt"
	"math"
	"regexp"
	"strconv"
	"strings"

	"github.com/tailrace/tailrace/api"
	"github.com/tailrace/tailrace/internal/yamldoc"
)

// CompileOverrides compiles overrides for use beside the main rules, as one document with a policy for each.
// It returns nil if there are none. When they end is the caller's business.
//
// Any overrides that pass Check compile together, because the limits on a document apply to each of them alone.
func CompileOverrides(overrides []api.Override, main *Rules) (*Rules, error) {
	if len(overrides) == 0 {
		return nil, nil
	}
	var c *compiler
	for _, o := range overrides {
		source, err := sourceOf(o, main)
		if err != nil {
			return nil, err
		}
		if c == nil {
			// An override has no patterns, but a key that spells an OTTL function would be charged for one.
			c = newCompiler(source, Limits{patternBytes: math.MaxInt})
			c.scope = "overrides "
		}
		c.faults.Lines, c.ottlBytes, c.patternBytes = source.Lines, 0, 0
		c.document(source)
	}
	return c.result()
}

// sourceOf returns a document whose one policy is an override.
func sourceOf(o api.Override, main *Rules) (*api.Rules, error) {
	if err := o.Check(); err != nil {
		return nil, err
	}
	var tests []string
	for _, condition := range o.Where {
		tests = append(tests, equals(condition))
	}
	tests = append(tests, fmt.Sprintf("{name: cap, type: rate_limiting, rate_limiting: {spans_per_second: %d}}", o.MaxSpansPerSecond))
	const text = "decision_wait: %v\npolicies:\n- {name: %q, type: and, and: {and_sub_policy: [%s]}}\n"
	document, err := yamldoc.Parse(fmt.Sprintf(text, main.DecisionWait, o.Policy(), strings.Join(tests, ", ")))
	if err != nil {
		return nil, err
	}
	return api.DecodeRules(document)
}

var fraction = regexp.MustCompile(`^-?\d{1,20}\.\d{1,20}$`)

// equals writes the policy for key=value. The value matches as text, and as the number or boolean that it spells.
func equals(condition string) string {
	key, value, _ := strings.Cut(condition, "=")
	tests := fmt.Sprintf("{type: string_attribute, string_attribute: {key: %q, values: [%q]}}", key, value)
	if n, err := strconv.ParseInt(value, 10, 64); err == nil {
		tests += fmt.Sprintf(", {type: numeric_attribute, numeric_attribute: {key: %q, min_value: %d, max_value: %[2]d}}", key, n)
	}
	if fraction.MatchString(value) { // numeric_attribute takes only integers
		span, resource := fmt.Sprintf("span.attributes[%q] == %s", key, value), fmt.Sprintf("resource.attributes[%q] == %s", key, value)
		tests += fmt.Sprintf(", {type: ottl_condition, ottl_condition: {span: [%q, %q]}}", span, resource)
	}
	if value == "true" || value == "false" {
		tests += fmt.Sprintf(", {type: boolean_attribute, boolean_attribute: {key: %q, value: %s}}", key, value)
	}
	return "{type: or, or: {or_sub_policy: [" + tests + "]}}"
}
