package otlp

import (
	"errors"
	"fmt"
	"hash/maphash"
	"slices"
)

// MaxSpans is the most spans, and the most resources or scopes, in one request.
const MaxSpans = 100_000

var (
	errFraming  = errors.New("not valid protobuf")
	errNoSpans  = errors.New("protobuf, but not an OTLP request")
	errOldOTLP  = errors.New("spans in the layout from before OTLP 0.19")
	errTooMany  = fmt.Errorf("more than %d spans, scopes or resources in one request", MaxSpans)
	errNotChild = errors.New("a resource, scope or span has the wrong wire type")
)

// Envelope is a ResourceSpans or a ScopeSpans without its children.
type Envelope struct {
	// Header is the Resource or the InstrumentationScope message.
	Header []byte
	// Every field but the children, unknown ones too, is in head or tail.
	head, tail []byte
	hash       uint64 // zero until it is asked for
}

// Hash tells headers apart, for those who remember what they have read in one. It is computed
// once for all of them. Its seed is secret, so two headers agree only by a chance of 2^-64.
func (e *Envelope) Hash() uint64 {
	if e.hash == 0 {
		e.hash = maphash.Bytes(seed, e.Header)
	}
	return e.hash
}

// keep adds a run of fields. It copies only for a writer that interleaves them with children.
func (e *Envelope) keep(fields []byte) {
	if e.head == nil {
		e.head = merged(nil, fields)
	} else {
		e.tail = merged(e.tail, fields)
	}
}

// merged joins two encodings of a message, which is how protobuf merges them.
func merged(a, b []byte) []byte {
	if len(a) == 0 {
		return slices.Clip(b)
	}
	return append(a, b...)
}

// Scope is what surrounds a span. Spans that shared a ScopeSpans share the
// pointer, and scopes that shared a ResourceSpans share theirs.
type Scope struct {
	Envelope
	Resource *Envelope

	resource int32 // index in Scanner.resources
}

// Scanner splits requests by trace. Once warm it allocates nothing. The zero
// value is ready to use; it is not safe for concurrent use.
type Scanner struct {
	resources []Envelope
	scopes    []Scope
	spans     []Span
	fragments []Fragment
	byID      []int32 // a hash table of indexes in fragments, plus one
	onlyUsual bool    // refuse more than usualSpans
}

// usualSpans are more than a record of 1 MB holds in practice, and take a scanner under 2 MiB.
const usualSpans = 5000

func (s *Scanner) limit() int {
	if s.onlyUsual {
		return usualSpans
	}
	return MaxSpans
}

// ScanCost is about the memory that a Scanner needs for a request.
func ScanCost(request []byte) (bytes int) {
	const perEnvelope, perSpan = 128, 256 // with the slack of growing
	for resource := range repeated(request, tagResourceSpans) {
		bytes += perEnvelope
		for scope := range repeated(resource, tagChild) {
			bytes += perEnvelope + perSpan*countSpans(scope, scopeLayout)
		}
	}
	return bytes
}

// Scan splits a request into one fragment per trace, in order of first
// appearance. Invalid spans make up the fragment with the zero ID. An error means
// that no span could be told from the next. The fragments are valid until the next call.
func (s *Scanner) Scan(request []byte) ([]Fragment, error) {
	if err := s.scanRequest(request); err != nil {
		return nil, diagnose(request, err)
	}
	for i := range s.scopes {
		s.scopes[i].Resource = &s.resources[s.scopes[i].resource]
	}
	s.group(request)
	if len(s.fragments) == 0 || len(s.fragments) == 1 && s.fragments[0].ID.IsZero() {
		if err := foreign(request); err != nil {
			return nil, err
		}
	}
	return s.fragments, nil
}

func (s *Scanner) scanRequest(request []byte) error {
	s.resources, s.scopes, s.spans, s.fragments = s.resources[:0], s.scopes[:0], s.spans[:0], s.fragments[:0]
	for at := 0; at < len(request); {
		t, lo, hi := field(request, at)
		at = hi
		switch t {
		case tagResourceSpans:
			if err := s.scanResource(request[lo:hi]); err != nil {
				return err
			}
		case 0:
			return errFraming
		}
	}
	if len(request) > 0 && len(s.resources) == 0 {
		return errNoSpans
	}
	return nil
}

func (s *Scanner) scanResource(msg []byte) error {
	if len(s.resources) == s.limit() {
		return errTooMany
	}
	warm(msg, 16<<10)
	s.resources = append(s.resources, Envelope{})
	return s.resources[len(s.resources)-1].scan(msg, s.scanScope)
}

func (s *Scanner) scanScope(msg []byte) error {
	if len(s.scopes) == s.limit() {
		return errTooMany
	}
	s.scopes = append(s.scopes, Scope{resource: int32(len(s.resources) - 1)})
	return s.scopes[len(s.scopes)-1].scan(msg, s.scanSpan)
}

func (s *Scanner) scanSpan(msg []byte) error {
	if len(s.spans) == s.limit() {
		return errTooMany
	}
	s.spans = append(s.spans, Span{})
	span := &s.spans[len(s.spans)-1]
	span.Raw, span.scope = msg, int32(len(s.scopes)-1)
	_ = span.read() // an invalid span keeps the zero ID, and harms no neighbour
	return nil
}

// scan fills the envelope from a ResourceSpans or a ScopeSpans and visits its children.
func (e *Envelope) scan(msg []byte, child func([]byte) error) error {
	var children, oldChildren bool
	run := 0 // where the fields since the last child begin
	for at := 0; at < len(msg); {
		t, lo, hi := field(msg, at)
		switch {
		case t == tagHeader:
			e.Header = merged(e.Header, msg[lo:hi])
		case t == tagChild || t == tagOldChild:
			if run < at {
				e.keep(msg[run:at])
			}
			run = hi
			if t == tagOldChild { // writers of the transition repeated their spans here
				oldChildren = true
				break
			}
			children = true
			if err := child(msg[lo:hi]); err != nil {
				return err
			}
		case t == 0:
			return errFraming
		case t.number() <= tagChild.number():
			return errNotChild
		}
		at = hi
	}
	if oldChildren && !children {
		return errOldOTLP
	}
	if run < len(msg) {
		e.keep(msg[run:])
	}
	return nil
}
