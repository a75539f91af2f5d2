package otlp

import (
	"encoding/binary"
	"encoding/hex"
	"iter"
	"math"
	"strconv"
)

const (
	tagKey   = 1<<3 | sized // of a KeyValue
	tagValue = 2<<3 | sized
	tagItem  = 1<<3 | sized // of an ArrayValue or a KeyValueList
)

// Attributes is a message's list of attributes. Reading it allocates nothing,
// and ends quietly at bytes that are not protobuf.
type Attributes struct {
	msg []byte
	tag tag
}

// All yields each key and value in order, repeated keys included.
func (a Attributes) All() iter.Seq2[[]byte, Value] {
	return func(yield func([]byte, Value) bool) {
		for pair := range repeated(a.msg, a.tag) {
			if !yield(keyValue(pair)) {
				return
			}
		}
	}
}

// Get returns the first value under a key.
func (a Attributes) Get(key string) (Value, bool) {
	for k, v := range a.All() {
		if string(k) == key {
			return v, true
		}
	}
	return nil, false
}

// Find is Get for several keys in one pass. It sets values[i] for keys[i], to nil if that has no value.
func (a Attributes) Find(keys []string, values []Value) {
	var lengths KeyLengths
	for i, key := range keys {
		values[i], lengths = nil, lengths.With(key)
	}
	missing := len(keys)
	for key, value := range a.Among(lengths) {
		for i := range keys {
			if string(key) == keys[i] && values[i] == nil && value != nil {
				values[i] = value
				missing--
			}
		}
		if missing == 0 {
			return
		}
	}
}

// KeyLengths has a bit for the length of each of some keys, modulo 64.
type KeyLengths uint64

// With adds a key.
func (l KeyLengths) With(key string) KeyLengths { return l | 1<<(len(key)%64) }

// Among is All for a reader of a few keys. It passes quickly over most attributes whose keys have other lengths.
func (a Attributes) Among(lengths KeyLengths) iter.Seq2[[]byte, Value] {
	return func(yield func([]byte, Value) bool) {
		for at := a.skipOthers(0, lengths); at < len(a.msg); at = a.skipOthers(at, lengths) {
			t, lo, hi := field(a.msg, at)
			if t == 0 || t == a.tag && !yield(keyValue(a.msg[lo:hi])) {
				return
			}
			at = hi
		}
	}
}

// skipOthers passes the attributes that shortPair could open, for as long as their keys have none of some lengths.
func (a Attributes) skipOthers(at int, lengths KeyLengths) int {
	for msg := a.msg; at+4 <= len(msg) && tag(msg[at]) == a.tag; {
		second, end := at+4+int(msg[at+3]), at+2+int(msg[at+1])
		if msg[at+1] >= 0x80 || second+2 > end || end > len(msg) || second+2+int(msg[second+1]) != end {
			break
		}
		var length byte
		switch one, other := tag(msg[at+2]), tag(msg[second]); {
		case one == tagKey && other == tagValue:
			length = msg[at+3]
		case one == tagValue && other == tagKey:
			length = msg[second+1]
		default:
			return at
		}
		if lengths>>(length%64)&1 != 0 {
			break
		}
		at = end
	}
	return at
}

// Len counts the attributes.
func (a Attributes) Len() int {
	n := 0
	for range repeated(a.msg, a.tag) {
		n++
	}
	return n
}

// shortPair opens the usual KeyValue: a key and a value, in either order, each with one byte of length.
func shortPair(pair []byte) (key []byte, value Value, ok bool) {
	n := len(pair)
	if n < 4 || n >= 0x80 {
		return nil, nil, false
	}
	second := 2 + int(pair[1])
	if second+2 > n || second+2+int(pair[second+1]) != n {
		return nil, nil, false
	}
	a, b := tag(pair[0]), tag(pair[second])
	if a == tagKey {
		return pair[2:second], pair[second+2:], b == tagValue
	}
	return pair[second+2:], pair[2:second], a == tagValue && b == tagKey
}

func keyValue(pair []byte) (key []byte, value Value) {
	if key, value, ok := shortPair(pair); ok {
		return key, value
	}
	for at := 0; at < len(pair); {
		t, lo, hi := field(pair, at)
		at = hi
		switch t {
		case tagKey:
			key = pair[lo:hi]
		case tagValue:
			value = pair[lo:hi]
		case 0:
			return nil, nil
		}
	}
	return key, value
}

// repeated yields the values of a field, up to the first bytes that are not protobuf.
func repeated(msg []byte, want tag) iter.Seq[[]byte] {
	return func(yield func([]byte) bool) {
		for at := 0; at < len(msg); {
			t, lo, hi := field(msg, at)
			if t == 0 || t == want && !yield(msg[lo:hi]) {
				return
			}
			at = hi
		}
	}
}

// single returns the value of a field that is not repeated: the last one written.
func single(msg []byte, want tag) (value []byte) {
	for value = range repeated(msg, want) {
		continue
	}
	return value
}

func singleVarint(msg []byte, want tag) uint64 {
	n, _ := binary.Uvarint(single(msg, want))
	return n
}

// Value is an AnyValue message.
type Value []byte

// Type is the type of a Value.
type Type uint8

// The types, numbered as the fields of AnyValue.
const (
	Empty Type = iota
	String
	Bool
	Int
	Double
	Array
	Map
	Bytes
)

var valueTags = [...]tag{
	String: 1<<3 | sized, Bool: 2<<3 | varint, Int: 3<<3 | varint, Double: 4<<3 | fixed64,
	Array: 5<<3 | sized, Map: 6<<3 | sized, Bytes: 7<<3 | sized,
}

func (t Type) String() string {
	return [...]string{"empty", "string", "bool", "int", "double", "array", "map", "bytes"}[t]
}

// Read finds the value's type and content.
func (v Value) Read() Typed {
	var typed Typed
	for at := 0; at < len(v); {
		t, lo, hi := field(v, at)
		if t == 0 {
			return Typed{}
		}
		if n := t >> 3; n < tag(len(valueTags)) && valueTags[n] == t {
			typed = Typed{Type(n), v[lo:hi]}
		}
		at = hi
	}
	return typed
}

// Typed is a Value that has been read. Call only the method that fits its Type.
type Typed struct {
	Type Type
	data []byte
}

// Bytes is the content of a String or of Bytes.
func (v Typed) Bytes() []byte { return v.data }

// Bool is the content of a Bool.
func (v Typed) Bool() bool { return v.Int() != 0 }

// Int is the content of an Int.
func (v Typed) Int() int64 {
	n, _ := binary.Uvarint(v.data)
	return int64(n)
}

// Double is the content of a Double.
func (v Typed) Double() float64 { return math.Float64frombits(binary.LittleEndian.Uint64(v.data)) }

// Map is the content of a Map.
func (v Typed) Map() Attributes { return Attributes{v.data, tagItem} }

// Items yields the content of an Array.
func (v Typed) Items() iter.Seq[Value] {
	return func(yield func(Value) bool) {
		for item := range repeated(v.data, tagItem) {
			if !yield(item) {
				return
			}
		}
	}
}

// AppendText appends a value of any type as text. An Array or a Map appears as the name of its type.
func (v Typed) AppendText(dst []byte) []byte {
	switch v.Type {
	case Empty, String:
		return append(dst, v.data...)
	case Bool:
		return strconv.AppendBool(dst, v.Bool())
	case Int:
		return strconv.AppendInt(dst, v.Int(), 10)
	case Double:
		return strconv.AppendFloat(dst, v.Double(), 'g', -1, 64)
	case Bytes:
		return hex.AppendEncode(dst, v.data)
	default:
		return append(dst, v.Type.String()...)
	}
}
