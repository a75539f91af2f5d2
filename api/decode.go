// Package api holds what users write and read: the config, the rules and the HTTP types,
// with their decoding and validation.
package api

import (
	"encoding"
	"errors"
	"fmt"
	"math"
	"reflect"
	"regexp"
	"strconv"
	"strings"
	"time"
)

// Decode stores node in the value that into points to, and refuses whatever has no place there.
// What the document leaves out keeps the value it had, so defaults are set beforehand.
//
// Struct fields are named by `yaml` tags, with ",inline" for embedded settings. A type may
// implement encoding.TextUnmarshaler, and a field of type *Node takes its part undecoded.
// A struct that Decode creates, in a list or behind a pointer, first has its SetDefaults
// method called, if it has one.
func Decode(node *Node, into any) (Lines, error) {
	d := decoder{lines: Lines{}}
	d.decode(node, reflect.ValueOf(into).Elem(), place{line: node.Line})
	return d.lines, errors.Join(d.errs...)
}

// maxErrors keeps a refusal readable when the wrong file was given.
const maxErrors = 10

type decoder struct {
	lines Lines
	errs  []error
}

func (d *decoder) failf(at place, format string, args ...any) {
	if len(d.errs) < maxErrors {
		d.errs = append(d.errs, at.errorf(format, args...))
	}
}

func (d *decoder) decode(n *Node, v reflect.Value, at place) {
	at.written = n.Kind != NullNode
	d.lines.record(v, at)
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
			setDefaults(v.Elem())
		}
		d.decode(n, v.Elem(), at)
	case isScalar(v.Type()):
		d.decodeScalar(n, v, at)
	case v.Kind() == reflect.Slice:
		d.decodeList(n, v, at)
	case n.Kind != MapNode:
		d.failf(at, "expected keys and values, found %s", n.shape())
	case v.Kind() == reflect.Map:
		d.decodeMap(n, v, at)
	default:
		d.decodeStruct(n, v, at)
	}
}

func setDefaults(v reflect.Value) {
	if s, ok := v.Addr().Interface().(interface{ SetDefaults() }); ok {
		s.SetDefaults()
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

func (n *Node) shape() string {
	return [...]string{NullNode: "nothing", ScalarNode: "a single value", ListNode: "a list", MapNode: "keys and values"}[n.Kind]
}

func (d *decoder) decodeList(n *Node, v reflect.Value, at place) {
	items := n.Items
	switch {
	case n.Kind == ListNode:
	case n.Kind != ScalarNode || !isScalar(v.Type().Elem()):
		d.failf(at, "expected a list, found %s", n.shape())
	case n.reference != "": // a variable has no other way to hold a list
		for text := range strings.SplitSeq(n.Text, ",") {
			if text = strings.TrimSpace(text); text != "" {
				items = append(items, &Node{Kind: ScalarNode, Line: n.Line, Text: text, reference: n.reference})
			}
		}
	case strings.Contains(n.Text, ","):
		d.failf(at, "expected a list such as [a, b], found a single value with commas")
	default:
		items = []*Node{n}
	}
	v.Set(reflect.MakeSlice(v.Type(), len(items), len(items)))
	for i, item := range items {
		itemAt := place{line: item.Line, path: fmt.Sprintf("%s[%d]", at.path, i)}
		if item.Kind == NullNode {
			d.failf(itemAt, "the list item is empty")
			continue
		}
		setDefaults(v.Index(i))
		d.decode(item, v.Index(i), itemAt)
	}
}

func (d *decoder) decodeMap(n *Node, v reflect.Value, at place) {
	v.Set(reflect.MakeMapWithSize(v.Type(), len(n.Fields)))
	for _, f := range n.Fields {
		value := reflect.New(v.Type().Elem()).Elem()
		d.decode(f.Value, value, at.child(f.Key, f.Line))
		v.SetMapIndex(reflect.ValueOf(f.Key).Convert(v.Type().Key()), value)
	}
}

func (d *decoder) decodeStruct(n *Node, v reflect.Value, at place) {
	fields := map[string]reflect.Value{}
	var keys []string
	for key, field := range settings(v) {
		fields[key] = field
		keys = append(keys, key)
	}
	for _, f := range n.Fields {
		if field, ok := fields[f.Key]; ok {
			d.decode(f.Value, field, at.child(f.Key, f.Line))
			continue
		}
		keyAt := place{line: f.Line, path: at.path}
		if key, _, glued := strings.Cut(f.Key, ":"); glued { // what follows may be a secret
			d.failf(keyAt, "a space must follow the colon after %q", key)
		} else if closest, ok := Closest(f.Key, keys); ok {
			d.failf(keyAt, "unknown key %q; did you mean %q?", f.Key, closest)
		} else {
			d.failf(keyAt, "unknown key %q; the keys here are %s", f.Key, strings.Join(keys, ", "))
		}
	}
}

func (d *decoder) decodeScalar(n *Node, v reflect.Value, at place) {
	if n.Kind != ScalarNode {
		d.failf(at, "expected a single value, found %s", n.shape())
		return
	}
	err := setScalar(v, n.Text)
	switch {
	case err == nil:
	case n.reference == "":
		d.failf(at, "%.80q: %v", n.Text, err)
	default:
		d.failf(at, "the value of %s: %s", n.reference, strings.ReplaceAll(err.Error(), strconv.Quote(n.Text), "it"))
	}
}

var (
	leadingZero = regexp.MustCompile(`^[-+]?0[0-9_]+$`)
	booleans    = map[string]bool{"true": true, "yes": true, "on": true, "false": false, "no": false, "off": false}
)

func setScalar(v reflect.Value, text string) error {
	if u, ok := v.Addr().Interface().(encoding.TextUnmarshaler); ok {
		return u.UnmarshalText([]byte(text))
	}
	if v.Kind() == reflect.String {
		v.SetString(text)
		return nil
	}
	text = strings.TrimSpace(text)
	switch {
	case v.Kind() == reflect.Bool:
		b, ok := booleans[strings.ToLower(text)]
		if !ok {
			return errors.New("expected true or false")
		}
		v.SetBool(b)
	case leadingZero.MatchString(text):
		return errors.New("a leading zero could mean octal; leave it out")
	case v.CanFloat():
		f, err := strconv.ParseFloat(strings.ReplaceAll(text, "_", ""), v.Type().Bits())
		if err != nil || math.IsNaN(f) || math.IsInf(f, 0) {
			return errors.New("expected a number")
		}
		v.SetFloat(f)
	default:
		return setInteger(v, text)
	}
	return nil
}

func setInteger(v reflect.Value, text string) error {
	// Helm and JSON writers print large integers as 1e+06.
	if f, err := strconv.ParseFloat(text, 64); err == nil && f == math.Trunc(f) && math.Abs(f) < 1<<53 {
		text = strconv.FormatInt(int64(f), 10)
	}
	var err error
	if v.CanInt() {
		var i int64
		i, err = strconv.ParseInt(text, 0, v.Type().Bits())
		v.SetInt(i)
	} else {
		var u uint64
		u, err = strconv.ParseUint(text, 0, v.Type().Bits())
		v.SetUint(u)
	}
	switch {
	case err == nil:
		return nil
	case errors.Is(err, strconv.ErrRange):
		return errors.New("the number is out of range")
	case v.CanUint():
		return errors.New("expected a whole number, zero or more")
	}
	return errors.New("expected a whole number")
}

// Duration is a time.Duration written with its unit, such as 500ms or 1m30s. It is never negative.
type Duration time.Duration

// Std returns d as the standard library's type.
func (d Duration) Std() time.Duration { return time.Duration(d) }

func (d Duration) String() string { return d.Std().String() }

// MarshalText implements encoding.TextMarshaler.
func (d Duration) MarshalText() ([]byte, error) { return []byte(d.String()), nil }

// UnmarshalText implements encoding.TextUnmarshaler.
func (d *Duration) UnmarshalText(text []byte) error {
	parsed, err := time.ParseDuration(strings.TrimSpace(string(text)))
	if err != nil {
		return errors.New("expected a duration with a unit, such as 500ms, 30s, 5m or 1h")
	}
	if parsed < 0 {
		return errors.New("a duration cannot be negative")
	}
	*d = Duration(parsed)
	return nil
}
