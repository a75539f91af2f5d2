// Package yamldoc reads YAML or JSON that people write into Go structs: strictly, within limits,
// and with the line and the cause of each fault. It knows nothing of what the documents mean.
package yamldoc

import (
	"encoding"
	"fmt"
	"reflect"
	"slices"
	"strconv"
	"strings"
)

// Decode stores node in the value that into points to, and refuses whatever has no place there.
// What the document leaves out keeps the value it had, so defaults are set beforehand.
//
// Struct fields are named by `yaml` tags, with ",inline" for embedded settings. A type may
// implement encoding.TextUnmarshaler, and a field of type *Node takes its part undecoded.
// An `enum:"a,b"` tag limits a string to those choices, in any letter case, and a `min:"1"` tag
// bounds a signed integer or a duration.
// A struct whose first field has a `short:"true"` tag may be written as that field's value alone.
// A struct that Decode creates, in a list or behind a pointer, first has its SetDefaults
// method called, if it has one.
func Decode(node *Node, into any) (Lines, error) {
	d := decoder{Faults{Lines: Lines{}}}
	d.decode(node, reflect.ValueOf(into).Elem(), place{line: int32(node.Line)})
	return d.Lines, d.Err()
}

type decoder struct{ Faults }

func (d *decoder) failf(at place, format string, args ...any) { d.Add(at.errorf(format, args...)) }

func (d *decoder) decode(n *Node, v reflect.Value, at place) {
	at.written, at.mentioned = n.Kind != NullNode, true
	d.record(v, at)
	switch {
	case v.Type() == reflect.TypeFor[*Node]():
		v.Set(reflect.ValueOf(n))
	case n.envErr != nil:
		d.failf(at, "%v", n.envErr)
	case n.Kind == NullNode:
		// "key:" and nothing more is a slip where one value belongs, but a common way to write an empty block.
		if n.Text == "" && isScalar(v.Type()) {
			d.failf(at, "has no value")
		}
	case v.Kind() == reflect.Pointer:
		if v.IsNil() {
			v.Set(reflect.New(v.Type().Elem()))
			SetDefaults(v.Elem())
		}
		d.decode(n, v.Elem(), at)
	case isScalar(v.Type()):
		d.decodeScalar(n, v, at)
	case v.Kind() == reflect.Slice:
		d.decodeList(n, v, at)
	case n.Kind == ScalarNode && HasShortForm(v.Type()):
		d.decode(n, v.Field(0), at)
	case n.Kind != MapNode:
		d.failf(at, "expected keys and values, found %s", n.shape())
	case v.Kind() == reflect.Map:
		d.decodeMap(n, v, at)
	default:
		d.decodeStruct(n, v, at)
	}
}

func isScalar(t reflect.Type) bool {
	switch {
	case reflect.PointerTo(t).Implements(reflect.TypeFor[encoding.TextUnmarshaler]()):
		return true
	case t.Kind() == reflect.Pointer:
		return isScalar(t.Elem())
	}
	return t.Kind() != reflect.Struct && t.Kind() != reflect.Slice && t.Kind() != reflect.Map
}

// HasShortForm reports whether a type is a struct that may be written as the value of its first field.
func HasShortForm(t reflect.Type) bool {
	return t.Kind() == reflect.Struct && t.NumField() > 0 && t.Field(0).Tag.Get("short") == "true"
}

func (n *Node) shape() string {
	return [...]string{NullNode: "nothing", ScalarNode: "a single value", ListNode: "a list", MapNode: "keys and values"}[n.Kind]
}

func (d *decoder) decodeList(n *Node, v reflect.Value, at place) {
	items := n.Items
	switch {
	case n.Kind == ListNode:
	case n.Kind != ScalarNode || !isScalar(v.Type().Elem()) && !HasShortForm(v.Type().Elem()):
		d.failf(at, "expected a list, found %s", n.shape())
	case n.reference != "":
		var err error
		if items, err = n.listItems(); err != nil {
			d.failf(at, "%v", err)
		}
		n.list = &Node{Kind: ListNode, Items: items}
	case strings.Contains(n.Text, ","):
		d.failf(at, "expected a list such as [a, b], found a single value with commas")
	default:
		items = []*Node{n}
	}
	v.Set(reflect.MakeSlice(v.Type(), len(items), len(items)))
	for i, item := range items {
		itemAt := place{parent: &at, item: int32(i + 1), line: int32(item.Line)}
		if item.Kind == NullNode {
			d.failf(itemAt, "the list item is empty")
			continue
		}
		SetDefaults(v.Index(i))
		d.decode(item, v.Index(i), itemAt)
	}
}

// isBare reports whether nothing follows a key. Such a key may be a mistyped secret, so no message quotes it.
func isBare(n *Node) bool { return n.Kind == NullNode && n.Text == "" }

func (d *decoder) decodeMap(n *Node, v reflect.Value, at place) {
	v.Set(reflect.MakeMapWithSize(v.Type(), len(n.Fields)))
	for _, f := range n.Fields {
		if isScalar(v.Type().Elem()) && isBare(f.Value) {
			d.failf(at.onLine(f.Line), "an entry has no value; write name: value, with a space after the colon")
			continue
		}
		value := reflect.New(v.Type().Elem()).Elem()
		d.decode(f.Value, value, at.child(f.Key, f.Line))
		v.SetMapIndex(reflect.ValueOf(f.Key).Convert(v.Type().Key()), value)
	}
}

func (d *decoder) decodeStruct(n *Node, v reflect.Value, at place) {
	known, keys := Settings(v), Keys(v.Type())
	for _, f := range n.Fields {
		if i := slices.Index(keys, f.Key); i >= 0 {
			d.decodeSetting(f.Value, known[i], at.child(f.Key, f.Line))
			continue
		}
		keyAt := at.onLine(f.Line)
		if key, _, glued := strings.Cut(f.Key, ":"); glued { // what follows may be a secret
			d.failf(keyAt, "a space must follow the colon after %q", key)
		} else if closest, ok := Closest(f.Key, keys); ok {
			d.failf(keyAt, "unknown key %q; did you mean %q?", f.Key, closest)
		} else if isBare(f.Value) {
			d.failf(keyAt, "an unknown key has no value; if it is the rest of a value with a comma, put that value in quotes")
		} else {
			d.failf(keyAt, "unknown key %q; the keys here are %s", f.Key, strings.Join(keys, ", "))
		}
	}
}

func (d *decoder) decodeSetting(n *Node, s Setting, at place) {
	before := d.count
	d.decode(n, s.Value, at)
	if d.count > before || n.Kind == NullNode {
		return
	}
	if enum, ok := s.Tag.Lookup("enum"); ok {
		var choice string
		d.refuseIf(Choose(&choice, []byte(n.Text), strings.Split(enum, ",")), n, at)
		s.Value.SetString(choice)
	}
	if text, ok := s.Tag.Lookup("min"); ok {
		value := reflect.Indirect(s.Value)
		least := reflect.New(value.Type()).Elem()
		if err := setScalar(least, text); err != nil {
			panic(err)
		}
		if value.Int() < least.Int() {
			d.failf(at, "%s is less than the minimum, %s", n.shown(), text)
		}
	}
}

// shown is how an error names a scalar: a variable's value may be a secret.
func (n *Node) shown() string {
	if n.reference != "" {
		return "the value of " + n.reference
	}
	return fmt.Sprintf("%.80q", n.Text)
}

func (d *decoder) decodeScalar(n *Node, v reflect.Value, at place) {
	if n.Kind != ScalarNode {
		d.failf(at, "expected a single value, found %s", n.shape())
		return
	}
	d.refuseIf(setScalar(v, n.Text), n, at)
}

// refuseIf reports why a scalar could not be read, if it could not.
func (d *decoder) refuseIf(err error, n *Node, at place) {
	if err != nil {
		d.failf(at, "%s: %s", n.shown(), strings.ReplaceAll(err.Error(), strconv.Quote(n.Text), "it"))
	}
}
