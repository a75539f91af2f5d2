package policy

import (
	"github.com/tailrace/tailrace/internal/otlp"
	"github.com/tailrace/tailrace/internal/policy/anomaly"
	"github.com/tailrace/tailrace/internal/policy/condition"
)

// spanTests is everything that folding does beyond the fixed words.
type spanTests struct {
	bytes      *int     // the word that sums the trace's size; nil if no rule needs it
	statuses   [3][]bit // by status code
	attributes attributeTests
	others     []spanTest
	profiling  *profiling // nil without an anomaly policy
}

// A spanTest folds into a summary what it learns from one span.
type spanTest func(s Summary, scope *otlp.Scope, span *otlp.Span, scratch *scratch)

// scratch is the memory that one judge's span tests reuse.
type scratch struct {
	walk      uint64   // counts attribute lists
	seenIn    []uint64 // by key: the last walk that met it
	resources Summary  // slots, each of which holds a summary
	slotWidth int
	salt      uint64 // tells apart the documents that share the slots
	patterns  patternCache
	sampling  samplingCache
	site      condition.Site
	observer  *anomaly.Observer // nil until a span needs it
}

func (t *spanTests) newScratch(width int) scratch {
	if len(t.attributes.byKey) == 0 {
		return scratch{}
	}
	slots := min(resourceSlots, maxResourceWords/width+1)
	return scratch{seenIn: make([]uint64, len(t.attributes.byKey)), slotWidth: width, resources: make(Summary, slots*width)}
}

// maxResourceWords gives rules with a wide summary fewer slots, since each partition has a judge.
const maxResourceWords = 2048

func (s *scratch) footprint() int {
	size := 8*(len(s.seenIn)+len(s.resources)+len(s.patterns)) + len(s.sampling.raw) + s.site.Footprint()
	if s.observer != nil {
		size += anomaly.ObserverSize
	}
	return size
}

// Fold adds a fragment's spans to its trace's summary. The header is the tenant header of the fragment's record.
// It returns s, or a longer copy if the trace has more tenants than s has room for.
func (j *Judge) Fold(s Summary, f *otlp.Fragment, header []byte) Summary {
	if j.rules.tests.profiling != nil {
		j.observe(&j.scratch, &j.rules.tests, s, 0)
	}
	j.rules.tests.foldFragment(s[:j.rules.layout.width], f, &j.scratch)
	if j.added != nil {
		return j.foldAdded(s, f, header)
	}
	return s
}

func (t *spanTests) foldFragment(s Summary, p *otlp.Fragment, scratch *scratch) {
	if t.bytes != nil {
		s[*t.bytes] += uint64(p.Size())
	}
	s[wordSpans] += uint64(p.Len)
	var previous *otlp.Envelope
	for scope, span := range p.Spans() {
		t.fold(s, scope, span, scope.Resource != previous, scratch)
		previous = scope.Resource
	}
	scratch.endProfile()
}

func (t *spanTests) fold(s Summary, scope *otlp.Scope, span *otlp.Span, newResource bool, scratch *scratch) {
	if span.Start != 0 && (s[wordStart] == 0 || span.Start < s[wordStart]) {
		s[wordStart] = span.Start
	}
	s[wordEnd] = max(s[wordEnd], span.End)
	if uint(span.Status) < uint(len(t.statuses)) {
		for _, b := range t.statuses[span.Status] {
			s.set(b)
		}
	}
	if t.attributes.pending(s, span.Root) {
		if newResource || span.Root && len(t.attributes.words) > 0 {
			t.attributes.foldResource(s, scope, span.Root, scratch)
		}
		t.attributes.fold(s, span.Attributes(), source{root: span.Root}, scratch)
	}
	for _, test := range t.others {
		test(s, scope, span, scratch)
	}
}

// countBytes has the summary sum the trace's size, and returns the word.
func (c *compiler) countBytes() int {
	word, _ := c.layout.word("bytes")
	c.tests.bytes = &word
	return word
}

// anySpan keeps a trace if one of its spans passed a test.
type anySpan struct {
	passed bit
	test   string // in words that follow "has"
	key    string // the attribute that the test reads, if any
}

// anySpan returns the node for a test. If isNew, the caller must see to it that the bit gets set.
func (c *compiler) anySpan(test string) (n anySpan, isNew bool) {
	c.selective = true
	n.test = test
	n.passed, isNew = c.layout.bit(test)
	return n, isNew
}

// anySpanThat is anySpan for a test that has no faster way than to be called on each span.
func (c *compiler) anySpanThat(test string, passes func(*otlp.Span) bool) node {
	n, isNew := c.anySpan(test)
	if isNew {
		c.tests.others = append(c.tests.others, func(s Summary, _ *otlp.Scope, span *otlp.Span, _ *scratch) {
			if !s.has(n.passed) && passes(span) {
				s.set(n.passed)
			}
		})
	}
	return n
}

func (n anySpan) vote(t *trace, _ uint64) vote { return vote{keep: t.has(n.passed)} }

func (n anySpan) explain(e *evidence) string { return e.firstMatch(n) }
