package otlp

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"slices"
	"unicode/utf8"

	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/reflect/protoreflect"
)

// MaxNesting is how deep arrays and maps may nest within an attribute value. A
// map costs three messages, and common decoders stop at a depth of 100.
const MaxNesting = 30

var (
	errNesting = fmt.Errorf("an attribute value nests more than %d deep", MaxNesting)
	errGroup   = errors.New("a field is a protobuf group, which OTLP receivers refuse")
)

// Mend makes a request fit for the strictest backend. Spans that one would
// refuse, for their own fault or their resource's or scope's, move unchanged to
// broken, and reason is the first such fault. In the others, each run of broken
// UTF-8 becomes U+FFFD. Either result may be nil.
//
// A request with nothing wrong is returned itself, with no allocation.
func Mend(request []byte) (sound, broken []byte, reason error) { return new(Mender).Mend(request) }

// A Mender mends several requests, and does not inspect a resource again that it has just found sound.
// It refers to the earlier requests, so none may change while it is in use. The zero value is ready to use.
type Mender struct {
	badText   bool       // some string of this request was not UTF-8
	resources [64][]byte // sound ones; their length chooses the place
}

// Mend is like the function of that name.
func (m *Mender) Mend(request []byte) (sound, broken []byte, reason error) {
	sound, m.badText = request, false
	if reason = m.inspect(request, requestLayout, 0); reason != nil {
		sound, broken = m.sift(request)
	}
	if m.badText {
		sound = appendMended(make([]byte, 0, len(sound)+64), sound, requestLayout)
	}
	if broken != nil && CountSpans(sound) == 0 {
		sound = nil
	}
	return sound, broken, reason
}

// inspect returns the first fault that mending text would not cure.
func (m *Mender) inspect(msg []byte, l *layout, nesting int) error {
	for at := 0; at < len(msg); {
		if l.attributes != 0 && tag(msg[at]) == l.attributes {
			if end := skipPlain(msg, at, l.attributes); end > at {
				m.checkText(msg[at:end])
				at = end
				continue
			}
		}
		t, lo, hi := field(msg, at)
		at = hi
		s := l.slot(t)
		switch {
		case s == nil:
			if err := m.inspectUnknown(t, msg[lo:hi], l); err != nil {
				return err
			}
		case s.tag != t:
			return fmt.Errorf("%s has the wrong wire type", s.desc.FullName())
		case s.kind == protoreflect.StringKind:
			m.checkText(msg[lo:hi])
		case l == resourceLayout && t == tagHeader:
			if err := m.inspectResource(msg[lo:hi], s.layout); err != nil {
				return err
			}
		case s.layout != nil:
			inner := nesting
			if s.nests {
				if inner++; inner > MaxNesting {
					return errNesting
				}
			}
			if err := m.inspect(msg[lo:hi], s.layout, inner); err != nil {
				return err
			}
		case s.idSize != 0 && hi != lo && hi-lo != s.idSize:
			return fmt.Errorf("%s is %d bytes long, not %d", s.desc.FullName(), hi-lo, s.idSize)
		}
	}
	return nil
}

func (m *Mender) inspectResource(msg []byte, l *layout) error {
	known := &m.resources[len(msg)%len(m.resources)]
	if bytes.Equal(*known, msg) {
		return nil
	}
	err := m.inspect(msg, l, 0)
	if err == nil && !m.badText {
		*known = msg
	}
	return err
}

// checkText takes ASCII by the word to its very end, where utf8.Valid goes by the byte.
func (m *Mender) checkText(b []byte) {
	const high = 0x8080808080808080
	all := uint64(high)
	if len(b) >= 8 {
		all = binary.LittleEndian.Uint64(b[len(b)-8:])
		for rest := b; len(rest) > 8; rest = rest[8:] {
			all |= binary.LittleEndian.Uint64(rest)
		}
	}
	if all&high != 0 && !utf8.Valid(b) {
		m.badText = true
	}
}

// skipPlain passes over the plain attributes from msg[at] on. They are most of
// what a span consists of: a short key with a short string, in either order.
// Their tags and lengths are ASCII, so one pass checks the text of them all.
func skipPlain(msg []byte, at int, t tag) int {
	for at+2 < len(msg) && tag(msg[at]) == t && msg[at+1] < 0x80 {
		end := at + 2 + int(msg[at+1])
		if end > len(msg) {
			break
		}
		_, value, ok := shortPair(msg[at+2 : end])
		if !ok || len(value) < 2 || tag(value[0]) != valueTags[String] || int(value[1]) != len(value)-2 {
			break
		}
		at = end
	}
	return at
}

func (m *Mender) inspectUnknown(t tag, value []byte, l *layout) error {
	switch {
	case t == 0:
		return errFraming
	case protowire.Type(t&7) == protowire.StartGroupType:
		return errGroup
	case l != resourceLayout || t.number() != tagOldChild.number():
		return nil
	case t != tagOldChild:
		return errNotChild
	}
	return m.inspect(value, scopeLayout, 0) // the collector still decodes it
}

// sift takes a faulty request apart. Its top-level fields are judged one by
// one, since each may have come in a different record.
func (m *Mender) sift(request []byte) (sound, broken []byte) {
	for at := 0; at < len(request); {
		t, _, hi := field(request, at)
		if t == 0 {
			return sound, append(broken, request[at:]...)
		}
		one := request[at:hi]
		at = hi
		switch {
		case m.inspect(one, requestLayout, 0) == nil:
			sound = append(sound, one...)
		case t == tagResourceSpans:
			parts, _ := divide(one, requestLayout, m.choose) // choose opens nothing whose framing is broken
			sound, broken = append(sound, parts[first]...), append(broken, parts[second]...)
		default:
			broken = append(broken, one...)
		}
	}
	return sound, broken
}

// choose puts what is sound on the first side, and what is broken on the second.
func (m *Mender) choose(msg []byte, l *layout) side {
	if m.inspect(msg, l, 0) == nil {
		return first
	}
	if l == spanLayout {
		return second
	}
	for at := 0; at < len(msg); {
		t, _, hi := field(msg, at)
		if t == 0 || t != tagChild && m.inspect(msg[at:hi], l, 0) != nil {
			return second
		}
		at = hi
	}
	return both
}

// appendMended copies a message that passed inspection, mending its strings.
func appendMended(dst, msg []byte, l *layout) []byte {
	for at := 0; at < len(msg); {
		t, lo, hi := field(msg, at)
		switch s := l.slot(t); {
		case s != nil && s.layout != nil:
			var start int
			dst, start = openField(dst, t)
			dst = closeField(appendMended(dst, msg[lo:hi], s.layout), start)
		case s != nil && s.kind == protoreflect.StringKind && !utf8.Valid(msg[lo:hi]):
			text := bytes.ToValidUTF8(msg[lo:hi], []byte(string(utf8.RuneError)))
			dst = append(appendHeader(dst, t, len(text)), text...)
		default:
			dst = append(dst, msg[at:hi]...)
		}
		at = hi
	}
	return dst
}

// openField starts a length-delimited field whose size is not yet known. Its
// value is appended from start on, and closeField then writes the size.
func openField(dst []byte, t tag) (_ []byte, start int) {
	dst = appendHeader(dst, t, 0)
	return dst, len(dst)
}

func closeField(dst []byte, start int) []byte {
	size := len(dst) - start
	if size < 0x80 {
		dst[start-1] = byte(size)
		return dst
	}
	var prefix [binary.MaxVarintLen64]byte
	return slices.Replace(dst, start-1, start, prefix[:binary.PutUvarint(prefix[:], uint64(size))]...)
}
