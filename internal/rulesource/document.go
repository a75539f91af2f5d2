package rulesource

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"unicode/utf8"

	"github.com/tailrace/tailrace/api"
	"github.com/tailrace/tailrace/internal/policy"
	"github.com/tailrace/tailrace/internal/yamldoc"
)

// document is rules as written. The zero value is no document.
type document struct {
	origin, text string
	version      string // set only if text may not be all that was written
}

// loaded is a compiled document.
type loaded struct {
	rules    *policy.Rules
	warnings []string
	shown    string // the text with no variable expanded, less the rest of a collector's config
}

// role is what a document is for.
type role struct {
	tenant string        // empty for the main rules
	main   *policy.Rules // that a tenant's rules stand beside; nil to only check them
	limits policy.Limits
}

// roleOf returns the role of a tenant's rules or, for an empty tenant, of the main ones. A memory limit of zero stands for none.
func roleOf(tenant string, memoryMiB int) role {
	if tenant != "" {
		return role{tenant: tenant, limits: policy.TenantLimits}
	}
	return role{limits: policy.LimitsFor(memoryMiB)}
}

// load compiles d. Only the main rules' file is expanded: a team, or whoever can write a Redis key, must not read our variables.
func (d document) load(as role) (l loaded, err error) {
	root, err := as.limits.Parse(d.text)
	if err != nil {
		return l, err
	}
	l.shown = rulesIn(root, d.text)
	var variables policy.Variables
	if d.origin == api.OriginFile && as.tenant == "" {
		variables = policy.VariablesIn(root)
		yamldoc.ExpandEnv(root)
	}
	l.rules, l.warnings, err = compile(root, as, variables)
	return l, err
}

func compile(root *yamldoc.Node, as role, variables policy.Variables) (rules *policy.Rules, warnings []string, err error) {
	redact := root.Redactor()
	if as.tenant == "" {
		rules, err = as.limits.Compile(root, variables)
	} else {
		rules, err = policy.CompileTenant(as.tenant, root, as.main)
	}
	if err != nil {
		return nil, nil, errors.New(redact(err.Error()))
	}
	for i := range rules.Notes {
		note := &rules.Notes[i]
		note.Text = redact(note.Text)
		warnings = append(warnings, note.String())
	}
	return rules, warnings, nil
}

// LoadFile compiles a rules file as the service would.
func LoadFile(path string) (*policy.Rules, error) {
	text, err := yamldoc.ReadFile(path)
	if err != nil {
		return nil, err
	}
	l, err := document{origin: api.OriginFile, text: text}.load(roleOf("", 0))
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return l.rules, nil
}

// ReadFile reads a document named on the command line, where - is standard input.
func ReadFile(name string, stdin io.Reader) (string, error) {
	if name == "-" {
		return yamldoc.Read(stdin)
	}
	return yamldoc.ReadFile(name)
}

// rulesOnly is text, less the rest of a collector's config if the rules sit in one.
func rulesOnly(text string) string {
	root, err := policy.Widest.Parse(text)
	if err != nil {
		return text
	}
	return rulesIn(root, text)
}

func rulesIn(root *yamldoc.Node, text string) string {
	if body := api.EmbeddedRules(root); body != nil {
		text, _ = body.Encode() // showing nothing is safe
	}
	return text
}

// Dollars says what ${env:NAME} and $$ in a file should become in Redis, where they mean nothing.
type Dollars struct{ Expand, Literal bool }

// Prepare validates a rules file, the main one if tenant is empty, and returns the document to store for it:
// the same bytes, unless variables are expanded, the rules sit in a collector's config,
// or the history, which is JSON, could not hold those bytes.
func Prepare(tenant, text string, dollars Dollars) (stored string, warnings []string, err error) {
	root, err := policy.Widest.Parse(text)
	if err != nil {
		return "", nil, err
	}
	body := cmp.Or(api.EmbeddedRules(root), root)
	expandable := body.Expandable()
	var variables policy.Variables
	switch {
	case expandable == nil || dollars.Literal:
		expandable = nil
	case dollars.Expand:
		variables = policy.VariablesIn(root)
		yamldoc.ExpandEnv(body)
	default:
		return "", nil, fmt.Errorf("line %d: ${...} and $$ are expanded in files but not in Redis; push with --expand-env or --literal", expandable.Line)
	}
	if _, warnings, err = compile(root, roleOf(tenant, 0), variables); err != nil {
		return "", nil, err
	}
	if body != root || expandable != nil || !utf8.ValidString(text) {
		text, err = body.Encode()
	}
	return text, warnings, err
}

// checkStorable reports why replicas would refuse a document in Redis.
func checkStorable(text string, as role) error {
	_, err := document{origin: api.OriginRedis, text: text}.load(as)
	return err
}

func (s *Store) valid(text string) bool { return checkStorable(text, roleOf(s.tenant, 0)) == nil }
