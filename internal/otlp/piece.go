package otlp

import "iter"

// Piece is one trace's share of one request. Encoded, it is a request of its
// own, and requests joined end to end are a request too.
type Piece struct {
	ID  TraceID // zero for the request's invalid spans
	Len int     // spans

	scanner     *Scanner
	first, last int32  // indexes in scanner.spans
	whole       []byte // the request, if it holds nothing else
	size        int    // computed on demand
}

// Spans yields the piece's spans in order, each with its scope.
func (p *Piece) Spans() iter.Seq2[*Scope, *Span] {
	return func(yield func(*Scope, *Span) bool) {
		s := p.scanner
		for i, left := p.first, p.Len; left > 0; left-- {
			span := &s.spans[i]
			if !yield(&s.scopes[span.scope], span) {
				return
			}
			i = span.next
		}
	}
}

// HasRoot reports whether one of the spans has no parent.
func (p *Piece) HasRoot() bool {
	for _, span := range p.Spans() {
		if span.Root {
			return true
		}
	}
	return false
}

// Whole returns the scanned request if the piece is all of it, and nil otherwise.
func (p *Piece) Whole() []byte { return p.whole }

// Size is the number of bytes that AppendTo appends.
func (p *Piece) Size() int {
	if p.whole != nil {
		return len(p.whole)
	}
	if p.size == 0 {
		for i := p.first; i != noSpan; {
			size, next := p.resourceRun(i)
			p.size += framed(size)
			i = next
		}
	}
	return p.size
}

// AppendTo appends the piece as a request: its spans, byte for byte, within
// their resources and scopes.
func (p *Piece) AppendTo(dst []byte) []byte {
	if p.whole != nil {
		return append(dst, p.whole...)
	}
	s := p.scanner
	for i := p.first; i != noSpan; {
		size, nextResource := p.resourceRun(i)
		dst = s.scopes[s.spans[i].scope].Resource.appendTo(appendHeader(dst, tagResourceSpans, size))
		for i != nextResource {
			size, nextScope := p.scopeRun(i)
			dst = s.scopes[s.spans[i].scope].appendTo(appendHeader(dst, tagChild, size))
			for ; i != nextScope; i = p.after(i) {
				dst = append(appendHeader(dst, tagChild, len(s.spans[i].Raw)), s.spans[i].Raw...)
			}
		}
	}
	return dst
}

const noSpan = -1

func (p *Piece) after(i int32) int32 {
	if i == p.last {
		return noSpan
	}
	return p.scanner.spans[i].next
}

// scopeRun measures the ScopeSpans that starts with span i, and finds the span after it.
func (p *Piece) scopeRun(i int32) (size int, next int32) {
	spans := p.scanner.spans
	scope := spans[i].scope
	size = p.scanner.scopes[scope].size()
	for ; i != noSpan && spans[i].scope == scope; i = p.after(i) {
		size += framed(len(spans[i].Raw))
	}
	return size, i
}

// resourceRun is scopeRun for a ResourceSpans.
func (p *Piece) resourceRun(i int32) (size int, next int32) {
	s := p.scanner
	resource := s.scopes[s.spans[i].scope].Resource
	size = resource.size()
	for i != noSpan && s.scopes[s.spans[i].scope].Resource == resource {
		var n int
		n, i = p.scopeRun(i)
		size += framed(n)
	}
	return size, i
}

func (e *Envelope) size() int { return len(e.head) + len(e.tail) }

func (e *Envelope) appendTo(dst []byte) []byte { return append(append(dst, e.head...), e.tail...) }
