package yamldoc

import (
	"reflect"
	"slices"
	"strings"
	"sync"
)

// Setting is a struct field that a document can set.
type Setting struct {
	Key   string
	Value reflect.Value
	Tag   reflect.StructTag
	Owner reflect.Type // the struct that declares it
}

// Settings lists the settings of a struct, with those that it has inline.
func Settings(v reflect.Value) []Setting {
	s := schemaOf(v.Type())
	all := slices.Clone(s.settings)
	for i := range all {
		all[i].Value = v.FieldByIndex(s.fields[i])
	}
	return all
}

// Keys lists the keys of a struct type's settings.
func Keys(t reflect.Type) []string { return slices.Clone(schemaOf(t).keys) }

// A schema is what the tags of a struct type say. Its lists have an item for each setting.
type schema struct {
	settings []Setting // without their values
	keys     []string
	fields   [][]int // for Value.FieldByIndex
}

// schemas holds a *schema for each reflect.Type, since reading the tags is most of the work of decoding a small document.
var schemas sync.Map

func schemaOf(t reflect.Type) *schema {
	known, _ := schemas.Load(t)
	s, ok := known.(*schema)
	if !ok {
		s = new(schema)
		s.add(t, nil)
		schemas.Store(t, s)
	}
	return s
}

func (s *schema) add(t reflect.Type, within []int) {
	for field := range t.Fields() {
		index := slices.Concat(within, field.Index)
		key, option, _ := strings.Cut(field.Tag.Get("yaml"), ",")
		if option == "inline" {
			s.add(field.Type, index)
		} else if key != "" && key != "-" {
			s.settings = append(s.settings, Setting{Key: key, Tag: field.Tag, Owner: t})
			s.keys, s.fields = append(s.keys, key), append(s.fields, index)
		}
	}
}

// SetDefaults calls the method of that name on a new value, if it has one.
func SetDefaults(v reflect.Value) {
	if s, ok := reflect.TypeAssert[interface{ SetDefaults() }](v.Addr()); ok {
		s.SetDefaults()
	}
}
