package otlp

import (
	"bytes"
	"encoding/base64"
	"encoding/binary"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"math"
	"strconv"
	"sync"

	"github.com/go-faster/jx"
	"google.golang.org/protobuf/reflect/protoreflect"
)

// maxJSONDepth bounds the stack. It is well past MaxNesting, so that a value
// nested too deeply usually costs its span and not its record.
const maxJSONDepth = 200

var (
	errNotOTLPJSON = errors.New(`JSON, but not an OTLP request: it has no "resourceSpans"`)
	errJSONDepth   = fmt.Errorf("objects nest more than %d deep", maxJSONDepth)
)

// FromJSON appends the protobuf form of an OTLP/JSON request to dst; several
// requests in a row, as in a file of JSON lines, become one. After an error it
// returns dst as it was. An ID of the wrong length is passed on for Scan or
// Mend to find, so that it costs only its span.
//
// It transcodes token by token, which is cheaper than decoding
// with the collector's pdata; a fuzz test holds the two to the same result.
func FromJSON(dst, document []byte) ([]byte, error) {
	t := transcoders.Get().(*transcoder)
	defer func() {
		t.in.ResetBytes(nil)
		t.out = nil
		transcoders.Put(t)
	}()
	t.out = dst
	if err := t.document(bytes.TrimSpace(trimBOM(document))); err != nil {
		if pieces, _ := new(Scanner).Scan(document); len(pieces) > 0 {
			return dst, errProtobuf
		}
		if err := compressed(document); err != nil {
			return dst, err
		}
		return dst, err
	}
	return t.out, nil
}

var transcoders = sync.Pool{New: func() any { return new(transcoder) }}

type transcoder struct {
	in      jx.Decoder
	out     []byte
	foreign error // what the request's unknown keys say it is
}

func (t *transcoder) document(text []byte) error {
	t.in.ResetBytes(text)
	if len(text) == 0 {
		return nil
	}
	for {
		before := len(t.out)
		t.foreign = nil
		if err := t.message(requestLayout, 0); err != nil {
			return fmt.Errorf("not valid OTLP JSON: %w", err)
		}
		if t.foreign != nil && len(t.out) == before {
			return t.foreign
		}
		if t.in.Next() != jx.Object {
			break
		}
	}
	if t.in.Next() != jx.Invalid || !errors.Is(t.in.Skip(), io.EOF) {
		return errors.New("not valid OTLP JSON: text follows the request")
	}
	return nil
}

func (t *transcoder) message(l *layout, depth int) error {
	if depth > maxJSONDepth {
		return errJSONDepth
	}
	keys, err := t.in.ObjIter()
	if err != nil {
		return err
	}
	for keys.Next() {
		s := l.named(keys.Key())
		switch {
		case s == nil:
			t.unknown(l, keys.Key())
			err = t.in.Skip()
		case s.repeated && t.in.Next() != jx.Null:
			err = t.list(s, depth)
		default:
			err = t.value(s, depth)
		}
		if err != nil {
			return err
		}
	}
	return keys.Err()
}

// named finds a field by its JSON name or, as the collector also does, by its protobuf name.
func (l *layout) named(key []byte) *slot {
	for i := 1; i < len(l.fields); i++ {
		if s := &l.fields[i]; s.jsonName == string(key) && s.tag != 0 {
			return s
		}
	}
	for i := range l.fields {
		if s := &l.fields[i]; s.tag != 0 && string(s.desc.Name()) == string(key) {
			return s
		}
	}
	return nil
}

// unknown notes the keys that, if merely ignored, would make data vanish without a word.
func (t *transcoder) unknown(l *layout, key []byte) {
	switch l {
	case requestLayout:
		switch string(key) {
		case "resourceLogs", "resource_logs":
			t.foreign = errLogs
		case "resourceMetrics", "resource_metrics":
			t.foreign = errMetrics
		default:
			if t.foreign == nil {
				t.foreign = errNotOTLPJSON
			}
		}
	case resourceLayout:
		switch string(key) {
		case "instrumentationLibrarySpans", "instrumentation_library_spans", "deprecatedScopeSpans", "deprecated_scope_spans":
			t.out = appendHeader(t.out, tagOldChild, 0) // Scan refuses it unless the spans are also where they belong
		}
	}
}

func (t *transcoder) list(s *slot, depth int) error {
	items, err := t.in.ArrIter()
	if err != nil {
		return fmt.Errorf("%s: %w", s.jsonName, err)
	}
	for items.Next() {
		if err := t.value(s, depth); err != nil {
			return err
		}
	}
	return items.Err()
}

func (t *transcoder) value(s *slot, depth int) (err error) {
	if t.in.Next() == jx.Null {
		return t.in.Null()
	}
	if s.tag&7 != sized {
		err = t.scalar(s)
	} else {
		var start int
		t.out, start = openField(t.out, s.tag)
		switch {
		case s.layout != nil:
			if err := t.message(s.layout, depth+1); err != nil {
				return err
			}
		case s.kind == protoreflect.StringKind:
			err = t.text()
		default:
			err = t.bytes(s)
		}
		t.out = closeField(t.out, start)
	}
	if err != nil {
		return fmt.Errorf("%s: %w", s.jsonName, err)
	}
	return nil
}

func (t *transcoder) text() error {
	out, err := t.in.StrAppend(t.out)
	if err == nil {
		t.out = out
	}
	return err
}

func (t *transcoder) bytes(s *slot) error {
	text, err := t.in.StrBytes()
	if err != nil {
		return err
	}
	if s.idSize == 0 {
		t.out, err = base64.StdEncoding.AppendDecode(t.out, text)
		return err
	}
	switch out, err := hex.AppendDecode(t.out, text); {
	case err == nil:
		t.out = out
	case errors.Is(err, hex.ErrLength):
		t.out = append(t.out, text...) // an odd length is a wrong one
	default:
		return errors.New("IDs are written in hex digits, not in base64")
	}
	return nil
}

func (t *transcoder) scalar(s *slot) error {
	bits, err := t.number(s)
	if numErr, ok := errors.AsType[*strconv.NumError](err); ok {
		return numErr.Err // without the text, which may be of any length
	}
	t.out = binary.AppendUvarint(t.out, uint64(s.tag))
	switch s.tag & 7 {
	case fixed64:
		t.out = binary.LittleEndian.AppendUint64(t.out, bits)
	case fixed32:
		t.out = binary.LittleEndian.AppendUint32(t.out, uint32(bits))
	default:
		t.out = binary.AppendUvarint(t.out, bits)
	}
	return err
}

// number reads a value, quoted or not, as the bits that protobuf would write.
func (t *transcoder) number(s *slot) (uint64, error) {
	if s.kind == protoreflect.BoolKind {
		yes, err := t.in.Bool()
		if yes {
			return 1, err
		}
		return 0, err
	}
	var text []byte
	var err error
	switch t.in.Next() {
	case jx.String:
		text, err = t.in.StrBytes()
	case jx.Number:
		text, err = t.in.Num()
	default:
		err = errors.New("want a number")
	}
	if err != nil {
		return 0, err
	}
	switch s.kind {
	case protoreflect.DoubleKind:
		f, err := strconv.ParseFloat(string(text), 64)
		return math.Float64bits(f), err
	case protoreflect.Fixed64Kind:
		return strconv.ParseUint(string(text), 10, 64)
	case protoreflect.Fixed32Kind, protoreflect.Uint32Kind:
		return strconv.ParseUint(string(text), 10, 32)
	case protoreflect.Int64Kind:
		n, err := strconv.ParseInt(string(text), 10, 64)
		return uint64(n), err
	}
	n, err := strconv.ParseInt(string(text), 10, 32)
	if err != nil && s.kind == protoreflect.EnumKind {
		if named := s.desc.Enum().Values().ByName(protoreflect.Name(text)); named != nil {
			return uint64(named.Number()), nil
		}
	}
	return uint64(n), err
}
