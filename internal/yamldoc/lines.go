package yamldoc

import (
	"errors"
	"fmt"
	"reflect"
)

// Error is a fault at one place in a document.
type Error struct {
	Line  int    // from 1; 0 if the fault has no line
	Path  string // such as backends[0].endpoint; empty at the top
	Cause string
}

func (e *Error) Error() string {
	text := e.Cause
	if e.Path != "" {
		text = e.Path + ": " + text
	}
	if e.Line > 0 {
		text = fmt.Sprintf("line %d: %s", e.Line, text)
	}
	return text
}

// ErrorAt returns an *Error about a line.
func ErrorAt(line int, format string, args ...any) error {
	return &Error{Line: line, Cause: fmt.Sprintf(format, args...)}
}

// Lines tells where the parts of a decoded value were written. A part is named by its address,
// such as &rules.Policies[2].Name, so ask about the value that was decoded and not a copy.
// A field that the document leaves out has the line of the block it is missing from.
type Lines map[any]place

// Of returns the line of a part.
func (l Lines) Of(part any) int { return int(l[part].line) }

// Path returns the keys that lead to a part, such as policies[2].name.
func (l Lines) Path(part any) string { return l[part].path() }

// Written reports whether the document gives a part a value.
func (l Lines) Written(part any) bool { return l[part].written }

// Mentioned reports whether the document has a part's key, even with no value.
func (l Lines) Mentioned(part any) bool { return l[part].mentioned }

// Name gives a path to a part that came from no document.
func (l Lines) Name(part any, path string) { l[part] = place{key: path} }

// MaxFaults keeps a refusal readable when the wrong file was given.
const MaxFaults = 10

// Faults collects what is wrong with a decoded value, and reports the first MaxFaults.
type Faults struct {
	Lines
	first []error
	count int
}

// Add records a fault.
func (f *Faults) Add(err error) {
	f.count++
	if f.count <= MaxFaults {
		f.first = append(f.first, err)
	}
}

// Failf records a fault at a part.
func (f *Faults) Failf(part any, format string, args ...any) {
	f.Add(f.Lines[part].errorf(format, args...))
}

// Require records a fault at a part unless ok.
func (f *Faults) Require(ok bool, part any, format string, args ...any) {
	if !ok {
		f.Failf(part, format, args...)
	}
}

// Err is nil if there is no fault.
func (f *Faults) Err() error { return errors.Join(f.first...) }

// record places v, and for now all its fields, at one place.
func (l Lines) record(v reflect.Value, at place) {
	l[v.Addr().Interface()] = at
	if v.Kind() == reflect.Struct {
		parent := new(at)
		for _, s := range Settings(v) {
			l.record(s.Value, place{parent: parent, key: s.Key, line: at.line})
		}
	}
}

// A place points to its parent in place of holding a path, since there is one for every value and few are ever shown.
type place struct {
	parent             *place
	key                string
	item               int32 // from 1, for an item of a list
	line               int32
	written, mentioned bool
}

func (p *place) child(key string, line int) place {
	return place{parent: p, key: key, line: int32(line)}
}

func (p place) onLine(line int) place {
	p.line = int32(line)
	return p
}

func (p place) path() string {
	var outer string
	if p.parent != nil {
		outer = p.parent.path()
	}
	switch {
	case p.item > 0:
		return fmt.Sprintf("%s[%d]", outer, p.item-1)
	case outer == "":
		return p.key
	}
	return outer + "." + p.key
}

func (p place) errorf(format string, args ...any) error {
	return &Error{Line: int(p.line), Path: p.path(), Cause: fmt.Sprintf(format, args...)}
}
