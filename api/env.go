package api

import (
	"errors"
	"fmt"
	"os"
	"regexp"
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
	for _, item := range n.Items {
		ExpandEnv(item)
	}
	for _, f := range n.Fields {
		ExpandEnv(f.Value)
	}
	written := n.Text
	n.Text = dollarSyntax.ReplaceAllStringFunc(written, func(reference string) string {
		if reference == "$$" {
			return "$"
		}
		m := envReference.FindStringSubmatch(reference)
		if m == nil {
			n.envErr = errors.New("${ must start ${env:NAME} or ${env:NAME:-default}; write $$ for a plain $")
			return ""
		}
		name, fallback := m[1], m[2]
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
