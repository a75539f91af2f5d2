package policy

import (
	"fmt"
	"math/bits"
	"slices"

	"github.com/tailrace/tailrace/api"
	"github.com/tailrace/tailrace/internal/otlp"
)

// Stance is a policy's answer on one trace.
type Stance string

// The stances.
const (
	Keeps    Stance = "keep"
	Drops    Stance = "drop"
	Excludes Stance = "exclude" // a tenant's drop, which stops only that tenant's policies
	NoMatch  Stance = "no match"
	Depends  Stance = "depends on traffic" // on a budget, or on the traces before this one
	HasError Stance = "error"              // an OTTL condition failed, with error_mode: propagate
)

// Vote is one top-level policy's view of a trace.
type Vote struct {
	Policy string `json:"policy"`
	Type   string `json:"type"`
	Stance Stance `json:"stance"`
	// Reason gives the span or the value behind the stance. What it takes from spans is quoted.
	Reason string `json:"reason"`
}

// Recorded is spans as a record holds them.
type Recorded struct {
	Header  string // the record's tenant header
	Request []byte
}

// Explain is ExplainRecords for spans that came with no tenant header.
func (r *Rules) Explain(id otlp.TraceID, request []byte) []Vote {
	return r.ExplainRecords(id, []Recorded{{Request: request}})
}

// ExplainRecords gives each top-level policy's vote on a trace, in document order: those of the main rules, of the overrides, and of
// the tenants that it has. A document's last vote tells if the trace is over its maximum_trace_size_bytes. It returns nil if there are no such spans.
func (r *Rules) ExplainRecords(id otlp.TraceID, records []Recorded) []Vote {
	var whole []byte
	for _, record := range records {
		whole = append(whole, record.Request...)
	}
	votes, main := r.Main().explain(id, whole, r.chanceOf)
	if r.added == nil || votes == nil {
		return votes
	}
	seenBy := map[string][]byte{}
	for _, record := range records {
		for named, request := range r.added.tenancy.Split(record.Header, record.Request) {
			owner := r.added.tenancy.Owner(named)
			seenBy[owner] = append(seenBy[owner], request...)
		}
	}
	seenBy[""] = whole // the overrides have no tenant
	for _, a := range r.added.all {
		more, _ := a.explain(id, seenBy[a.tenant], func(otlp.TraceID, Summary) chance { return main })
		votes = append(votes, more...)
	}
	return votes
}

// explain gives the votes of one document, and the chance under which they fell.
func (r *Rules) explain(id otlp.TraceID, request []byte, chanceOf func(otlp.TraceID, Summary) chance) ([]Vote, chance) {
	fragments, _ := new(otlp.Scanner).Scan(request) // an error gives no fragments
	i := slices.IndexFunc(fragments, func(p otlp.Fragment) bool { return p.ID == id })
	if i < 0 {
		return nil, chance{}
	}
	e := r.gather(&fragments[i])
	e.chance = chanceOf(id, e.Summary)
	drops, sizeLimit := Drops, api.SizeLimitName
	if r.tenant != "" {
		drops, sizeLimit = Excludes, r.tenant+"/"+sizeLimit
	}
	var votes []Vote
	for _, p := range r.policies {
		e.depends = false
		vote := Vote{Policy: p.name, Type: string(p.kind), Stance: NoMatch, Reason: p.explain(e)}
		if p.secret {
			vote.Reason = withheld
		}
		switch v := p.vote(&e.trace, 0); {
		case v.failed:
			vote.Stance = HasError
		case e.depends:
			vote.Stance = Depends
		case v.keep && p.drop:
			vote.Stance = drops
		case v.keep:
			vote.Stance = Keeps
		}
		votes = append(votes, vote)
	}
	if r.tooLarge(e.Summary) {
		reason := fmt.Sprintf("the trace has %d bytes, and the limit is %d", e.Summary[*r.tests.bytes], r.sizeLimit)
		if r.variables.sizeLimit {
			reason = withheld
		}
		votes = append(votes, Vote{Policy: sizeLimit, Type: api.SizeLimitName, Stance: drops, Reason: reason})
	}
	return votes, e.chance
}

// evidence is a trace with the spans behind its summary.
type evidence struct {
	trace
	fragment *otlp.Fragment
	setBy    map[bit]placedSpan
	depends  bool // an explanation has rested on a policy's state
}

type placedSpan struct {
	*otlp.Span
	scope *otlp.Scope
}

func (s placedSpan) String() string {
	id := s.ID()
	return fmt.Sprintf("span %x %.80q", id[:], s.Name())
}

func (r *Rules) gather(p *otlp.Fragment) *evidence {
	j := &r.NewFolder().judge
	whole := make(Summary, r.Width())
	j.Fold(whole, p, nil)
	e := &evidence{trace: trace{Summary: whole, id: p.ID}, fragment: p, setBy: map[bit]placedSpan{}}

	s, before := make(Summary, r.Width()), make(Summary, r.Width())
	for scope, span := range p.Spans() {
		r.tests.fold(s, scope, span, true, &j.scratch)
		for i := range s {
			for added := s[i] &^ before[i]; added != 0; added &= added - 1 {
				e.setBy[bit(64*i+bits.TrailingZeros64(added))] = placedSpan{span, scope}
			}
		}
		copy(before, s)
	}
	return e
}

func (e *evidence) dependsOnTraffic(format string, args ...any) string {
	e.depends = true
	return fmt.Sprintf(format, args...)
}

// firstMatch names the first span that passed a test. If none did, it shows a value that was tried.
func (e *evidence) firstMatch(n anySpan) string {
	test := fmt.Sprintf("%.200s", n.test)
	if span, ok := e.setBy[n.passed]; ok {
		return fmt.Sprintf("%s has %s%s", span, test, span.values(n.key))
	}
	for scope, span := range e.fragment.Spans() {
		if values := (placedSpan{span, scope}).values(n.key); values != "" {
			return fmt.Sprintf("no span has %s; %s has the key%s", test, placedSpan{span, scope}, values)
		}
	}
	return "no span has " + test
}

// values shows what a span and its resource have under a key.
func (s placedSpan) values(key string) string {
	var text string
	show := func(attributes otlp.Attributes, where string) {
		if value, ok := attributes.Get(key); ok && key != "" {
			text += fmt.Sprintf(" (%s %.80q%s)", value.Read().Type, value.Read().AppendText(nil), where)
		}
	}
	show(s.Attributes(), "")
	show(s.scope.ResourceAttributes(), " on its resource")
	return text
}
