package yamldoc

import (
	"errors"
	"fmt"
	"iter"
	"os"
	"regexp"
	"strconv"
	"strings"
)

var (
	dollarSyntax = regexp.MustCompile(`\$\$|\$\{[^}]*\}?`)
	envReference = regexp.MustCompile(`(?s)^\$\{(?:env:)?([A-Za-z_]\w*)(:-.*)?\}$`)
)

// ExpandEnv replaces ${env:NAME} and ${env:NAME:-default} in the values under n, and $$ with $.
// It works on the parsed document, so whatever a variable holds stays the text of one value.
//
// A reference that cannot be expanded is an error only when Decode reaches it: rules may sit in
// a collector config whose other parts use variables that are not set here.
func ExpandEnv(n *Node) {
	for scalar := range n.scalars() {
		scalar.expand()
	}
}

func (n *Node) expand() {
	n.Text = dollarSyntax.ReplaceAllStringFunc(n.Text, func(reference string) string {
		if reference == "$$" {
			return "$"
		}
		m := envReference.FindStringSubmatch(reference)
		if m == nil {
			n.envErr = errors.New("${ must start ${env:NAME} or ${env:NAME:-default}; write $$ for a plain $")
			return ""
		}
		name, fallback := m[1], m[2]
		if strings.Contains(fallback, "${") {
			n.envErr = errors.New("the default in ${env:NAME:-default} cannot hold another ${")
			return ""
		}
		n.reference = "${env:" + name + "}"
		value, set := os.LookupEnv(name)
		switch {
		case value == "" && fallback != "":
			return strings.TrimPrefix(fallback, ":-")
		case !set:
			n.envErr = fmt.Errorf("the environment variable %s is not set; set it, or write ${env:%[1]s:-default}", name)
		}
		return value
	})
}

// listItems reads the list that a variable holds: in YAML, as the collector does, or as plain values
// between commas or line breaks. An error does not quote the text, which may be a secret.
func (n *Node) listItems() ([]*Node, error) {
	errList := fmt.Errorf(`%s is not a list such as ["a", "b"] or a,b`, n.shown())
	var items []*Node
	// An address such as [::1]:9092 starts with a bracket too.
	if text := strings.TrimSpace(n.Text); strings.HasPrefix(text, "- ") || strings.HasPrefix(text, "[") && strings.HasSuffix(text, "]") {
		list, err := variableLimits.Parse(n.Text)
		if err != nil || list.Kind != ListNode {
			return nil, errList
		}
		items = list.Items
	} else {
		for _, item := range strings.FieldsFunc(text, func(r rune) bool { return r == ',' || r == '\n' }) {
			switch item = strings.TrimSpace(item); {
			case item == "":
			case item[0] == '"', item[0] == '\'', item[0] == '[' && !strings.Contains(item, "]"):
				return nil, errList
			default:
				items = append(items, &Node{Kind: ScalarNode, Text: item})
			}
		}
	}
	for _, item := range items {
		item.Line, item.reference = n.Line, n.reference
	}
	return items, nil
}

// variableLimits are as much as Linux lets one variable hold.
var variableLimits = Limits{Bytes: 128 << 10, Values: 64 << 10}

// Expandable returns the first value under n that ExpandEnv would change, or nil.
func (n *Node) Expandable() *Node {
	for scalar := range n.scalars() {
		if dollarSyntax.MatchString(scalar.Text) {
			return scalar
		}
	}
	return nil
}

var quotation = regexp.MustCompile(`"(?:[^"\\]|\\.)*"|` + "`[^`]*`")

// ReplaceQuotations replaces each quotation in a message, with its quotes, by what replace makes of it.
func ReplaceQuotations(message string, replace func(quoted string) string) string {
	return quotation.ReplaceAllStringFunc(message, replace)
}

// Redactor returns a function that hides what variables put under n from a message about n:
// each quotation that is part of such a value, or holds one, gives way to the reference.
func (n *Node) Redactor() func(message string) string {
	var expanded []*Node
	for s := range n.scalars() {
		if s.reference != "" && s.Text != "" {
			expanded = append(expanded, s)
		}
	}
	hide := func(quoted string) string {
		text, _ := strconv.Unquote(quoted)
		for _, s := range expanded {
			if text != "" && strings.Contains(s.Text, text) || len(s.Text) >= minSecret && strings.Contains(text, s.Text) {
				return s.reference
			}
		}
		return quoted
	}
	return func(message string) string { return ReplaceQuotations(message, hide) }
}

// minSecret keeps a value such as 5 from hiding every quotation with that digit in it.
const minSecret = 6

func (n *Node) scalars() iter.Seq[*Node] {
	return func(yield func(*Node) bool) {
		n.walk(func(part *Node) bool { return part.Kind != ScalarNode || yield(part) })
	}
}

func (n *Node) all() iter.Seq[*Node] {
	return func(yield func(*Node) bool) { n.walk(yield) }
}

func (n *Node) walk(yield func(*Node) bool) bool {
	for _, item := range n.Items {
		if !item.walk(yield) {
			return false
		}
	}
	for _, f := range n.Fields {
		if !f.Value.walk(yield) {
			return false
		}
	}
	return yield(n)
}
