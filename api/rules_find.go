package api

import (
	"cmp"
	"errors"
	"iter"
	"reflect"
	"regexp"
	"slices"
	"strings"

	"github.com/tailrace/tailrace/internal/yamldoc"
)

// One rule says where the rules are. They are the value of the one key named tail_sampling or
// tail_sampling/NAME, at any depth, in any document of the file, and in any text that is itself
// YAML, as in a ConfigMap. A file with no such key is the rules itself.

var (
	ruleKeys     = yamldoc.Keys(reflect.TypeFor[Rules]())
	blockKeyText = regexp.MustCompile(`\btail_sampling(/\S*)?["']? *:`)

	errNoRules = errors.New("found no rules: there is no tail_sampling processor, and no policies at the top")
)

// ParseRules parses a file that holds rules, for DecodeRules. Several documents become a list, and a text
// with a tail_sampling block in it becomes the document that it spells. That is done here, before
// any variable is expanded, so that what a variable holds is never read as YAML.
func ParseRules(saved string, limits yamldoc.Limits) (*yamldoc.Node, error) {
	root, err := parseRules(saved, limits.NewParser())
	if err != nil && len(saved) <= limits.Bytes {
		err = nameDialect(yamldoc.Text(saved), err)
	}
	return root, err
}

func parseRules(saved string, parser *yamldoc.Parser) (*yamldoc.Node, error) {
	documents, err := parser.Documents(saved)
	if err != nil {
		return nil, err
	}
	root := &yamldoc.Node{Kind: yamldoc.ListNode, Line: 1, Items: documents}
	if len(documents) < 2 || slices.ContainsFunc(documents, hasSetting) {
		if root, err = yamldoc.Only(documents); err != nil {
			return nil, err
		}
	}
	var unreadable error // it matters only if the block is nowhere else
	for p := range outsideRules(root) {
		if p.Value.Kind != yamldoc.ScalarNode || !blockKeyText.MatchString(p.Value.Text) {
			continue
		}
		inner, err := parser.Embedded(p.Value)
		if err == nil && inner.Kind != yamldoc.ScalarNode {
			*p.Value = *inner
		}
		unreadable = cmp.Or(unreadable, err)
	}
	isRules := root.Kind == yamldoc.NullNode || hasSetting(root) || root.Kind == yamldoc.MapNode && len(withoutAnchors(root).Fields) == 0
	if !isRules && len(findBlocks(root)) == 0 {
		return nil, cmp.Or(unreadable, errNoRules)
	}
	return root, nil
}

// RulesBody returns the part of a document that the sampler obeys: the rules, without the
// top-level keys that start with x-, which are a place to define anchors.
func RulesBody(document *yamldoc.Node) (*yamldoc.Node, error) {
	found, err := findRules(document)
	if err != nil {
		return nil, err
	}
	return withoutAnchors(found.Value), nil
}

// EmbeddedRules returns the rules in a document that holds more than rules, such as
// a collector's config, whose other parts may have secrets. For other documents it returns nil.
func EmbeddedRules(document *yamldoc.Node) *yamldoc.Node {
	found, err := findRules(document)
	if err != nil || found.Value == document || len(document.Fields) == 1 && document.Fields[0].Value == found.Value {
		return nil
	}
	return found.Value
}

func holdsAnchors(f yamldoc.Field) bool { return strings.HasPrefix(f.Key, "x-") }

func withoutAnchors(n *yamldoc.Node) *yamldoc.Node {
	body := *n
	body.Fields = slices.DeleteFunc(slices.Clone(n.Fields), holdsAnchors)
	return &body
}

// A part is a value in a document, with the way to it. An item of a list has no key, and the root no parent.
type part struct {
	yamldoc.Field
	parent *part
}

// componentType is the type in the ID of a collector's component or pipeline, such as batch in batch/large.
func componentType(id string) string {
	kind, _, _ := strings.Cut(id, "/")
	return kind
}

func (p *part) isBlock() bool {
	return componentType(p.Key) == "tail_sampling" && (p.Value.Kind == yamldoc.MapNode || p.Value.Kind == yamldoc.NullNode)
}

// outsideRules yields each part before what it holds. It does not look inside rules, whose values are the user's own.
func outsideRules(document *yamldoc.Node) iter.Seq[*part] {
	return func(yield func(*part) bool) { (&part{Field: yamldoc.Field{Value: document}}).walk(yield) }
}

func (p *part) walk(yield func(*part) bool) bool {
	if !yield(p) {
		return false
	}
	if p.isBlock() || p.parent != nil && p.parent.parent == nil && (holdsAnchors(p.Field) || slices.Contains(ruleKeys, p.Key)) {
		return true
	}
	for _, item := range p.Value.Items {
		if !(&part{yamldoc.Field{Line: item.Line, Value: item}, p}).walk(yield) {
			return false
		}
	}
	for _, f := range p.Value.Fields {
		if !(&part{f, p}).walk(yield) {
			return false
		}
	}
	return true
}

// findBlocks leaves out the empty keys if any has a value, since Helm's values turn a block off that way.
func findBlocks(document *yamldoc.Node) []*part {
	var blocks, empty []*part
	for p := range outsideRules(document) {
		switch {
		case !p.isBlock():
		case p.Value.Kind == yamldoc.NullNode:
			empty = append(empty, p)
		default:
			blocks = append(blocks, p)
		}
	}
	if len(blocks) == 0 {
		return empty
	}
	return blocks
}

// findRules returns the block, or the root if there is none. Copies of a block, as an alias makes, count as one.
func findRules(document *yamldoc.Node) (*part, error) {
	blocks := findBlocks(document)
	if len(blocks) == 0 {
		return &part{Field: yamldoc.Field{Value: document}}, nil
	}
	first := blocks[0]
	for _, other := range blocks[1:] {
		if !other.Value.Equal(first.Value) {
			return nil, yamldoc.ErrorAt(other.Line, "%s is a second sampler, after %s on line %d; keep one, or run a consumer group for each",
				other.Key, first.Key, first.Line)
		}
	}
	// A setting that stands beside a key it belongs under would be ignored.
	for p := first; p.parent != nil; p = p.parent {
		for _, f := range p.parent.Value.Fields {
			if isSetting(f) && f.Key != p.Key {
				return nil, yamldoc.ErrorAt(f.Line, "%s stands beside %s; indent it to be inside the tail_sampling block", f.Key, p.Key)
			}
		}
	}
	return first, nil
}

// isSetting reports whether a key is a setting of the rules, allowing for a typing mistake.
// It allows for no more, since other files have keys such as networkPolicy, which resembles record_policy.
func isSetting(f yamldoc.Field) bool {
	setting, ok := yamldoc.Closest(f.Key, ruleKeys)
	return ok && yamldoc.Edits(f.Key, setting) <= 2
}

func hasSetting(n *yamldoc.Node) bool { return slices.ContainsFunc(n.Fields, isSetting) }
