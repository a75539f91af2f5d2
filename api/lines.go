package api

import (
	"cmp"
	"fmt"
	"reflect"
	"strings"
)

// DocumentError is a fault at one place in a config or rules document.
type DocumentError struct {
	Line  int    // from 1; 0 if the fault has no line
	Path  string // such as backends[0].endpoint; empty at the top
	Cause string
}

func (e *DocumentError) Error() string {
	text := e.Cause
	if e.Path != "" {
		text = e.Path + ": " + text
	}
	if e.Line > 0 {
		text = fmt.Sprintf("line %d: %s", e.Line, text)
	}
	return text
}

func errorAt(line int, format string, args ...any) error {
	return place{line: line}.errorf(format, args...)
}

// Lines tells where the parts of a decoded value were written. A part is named by its address,
// such as &rules.Policies[2].Name, so ask about the value that was decoded and not a copy.
// A field that the document leaves out has the line of the block it is missing from.
type Lines map[any]place

// Of returns the line of a part.
func (l Lines) Of(part any) int { return l[part].line }

// Path returns the keys that lead to a part, such as policies[2].name.
func (l Lines) Path(part any) string { return l[part].path }

// Written reports whether the document gives a part a value.
func (l Lines) Written(part any) bool { return l[part].written }

// Errorf returns a *DocumentError about a part.
func (l Lines) Errorf(part any, format string, args ...any) error {
	return l[part].errorf(format, args...)
}

// record places v, and for now all its fields, at one place.
func (l Lines) record(v reflect.Value, at place) {
	l[v.Addr().Interface()] = at
	if v.Kind() == reflect.Struct {
		for _, s := range settings(v) {
			l.record(s.value, at.child(s.key, at.line))
		}
	}
}

type place struct {
	line    int
	path    string
	written bool
}

func (p place) child(key string, line int) place {
	if p.path != "" {
		key = p.path + "." + key
	}
	return place{line: line, path: key}
}

func (p place) errorf(format string, args ...any) error {
	return &DocumentError{Line: p.line, Path: p.path, Cause: fmt.Sprintf(format, args...)}
}

// setting is a struct field that a document can set.
type setting struct {
	key   string
	value reflect.Value
	tag   reflect.StructTag
	owner reflect.Type
}

func settings(v reflect.Value) []setting {
	var all []setting
	for field, value := range v.Fields() {
		key, option, _ := strings.Cut(field.Tag.Get("yaml"), ",")
		if option == "inline" {
			all = append(all, settings(value)...)
		} else if key != "" && key != "-" {
			all = append(all, setting{key, value, field.Tag, v.Type()})
		}
	}
	return all
}

// Closest returns the candidate that word is most likely a misspelling of, if any is near enough.
func Closest(word string, candidates []string) (string, bool) {
	fold := func(s string) string {
		return strings.ToLower(strings.NewReplacer("_", "", "-", "", " ", "").Replace(s))
	}
	word = fold(word)
	if len(word) > 100 {
		return "", false
	}
	var nearest, extension string
	limit := 1 + len(word)/4
	for _, candidate := range candidates {
		folded := fold(candidate)
		if d := editDistance(word, folded); d <= limit {
			nearest, limit = candidate, d-1
		}
		if extension == "" && len(word) >= 4 && strings.HasPrefix(folded, word) {
			extension = candidate
		}
	}
	best := cmp.Or(nearest, extension)
	return best, best != ""
}

func editDistance(a, b string) int {
	row := make([]int, len(b)+1)
	for j := range row {
		row[j] = j
	}
	for i := range len(a) {
		diagonal := row[0]
		row[0] = i + 1
		for j := range len(b) {
			if a[i] != b[j] {
				diagonal++
			}
			diagonal, row[j+1] = row[j+1], min(diagonal, row[j]+1, row[j+1]+1)
		}
	}
	return row[len(b)]
}
