package export

// This file is the one place where spans are changed on their way out.

import (
	"slices"

	"github.com/tailrace/tailrace/internal/otlp"
	"github.com/tailrace/tailrace/internal/policy"
)

// A share is the spans of one trace that belong to one tenant.
type share struct {
	tenant  string // as the spans name it, so it may be malformed; empty if they name none
	request []byte
	spans   int
	broken  *broken // nil if all its spans are sound
}

// broken is spans that a strict backend would refuse. All backends' items point to
// it, and the first to be settled stores it, so an owed trace adds no letter per offer.
type broken struct {
	request []byte
	spans   int
	reason  error
	claimed bool // guarded by Exporter.mu
}

// divide annotates a trace, divides it by tenant and mends it. The result overwrites
// scratch. A sound trace of one part that needs no annotation is not copied.
func (e *Exporter) divide(t *Trace, mender *otlp.Mender, scratch []share) []share {
	d := divider{shares: scratch[:0]}
	for _, part := range t.Parts {
		request := part.Request
		if t.Rules != nil {
			request = t.Rules.Annotate(request, t.Verdict, part.Timing)
		}
		for named, run := range e.tenants.Split(part.Tenant, request) {
			d.add(named, run)
		}
	}
	for i := range d.shares {
		s := &d.shares[i]
		s.spans = t.Spans
		if len(d.shares) > 1 {
			s.spans = otlp.CountSpans(s.request)
		}
		s.mend(mender)
	}
	return d.shares
}

func (s *share) mend(mender *otlp.Mender) {
	sound, rest, reason := mender.Mend(s.request)
	s.request = sound
	if rest != nil {
		s.broken = &broken{request: rest, spans: otlp.CountSpans(rest), reason: reason}
		s.spans = max(s.spans-s.broken.spans, 0)
	}
}

// redact returns the items' requests as they leave for the backend, but for those
// on which one of its statements fails. Items keep the unedited spans, and so do
// their dead letters, so that a replay edits them once and by the statements of its day.
func (b *backend) redact(items []*item) (body [][]byte, faults map[*item]error) {
	body = make([][]byte, 0, len(items))
	for _, it := range items {
		edited, err := b.statements.Apply(it.request)
		if err == nil {
			body = append(body, policy.MarkFinding(edited, it.trace.finding))
			continue
		}
		if faults == nil {
			faults = map[*item]error{}
		}
		faults[it] = err
	}
	return body, faults
}

// A divider gathers requests into one share for each tenant.
type divider struct {
	shares []share
	index  map[string]int // by tenant; nil until there is a second tenant
}

func (d *divider) add(tenant string, request []byte) {
	if len(request) == 0 {
		return
	}
	if i, ok := d.find(tenant); ok {
		d.shares[i].request = append(d.shares[i].request, request...)
		return
	}
	if len(d.shares) == 1 {
		d.index = map[string]int{d.shares[0].tenant: 0}
	}
	if d.index != nil {
		d.index[tenant] = len(d.shares)
	}
	// Clipped, so that appending never writes into the caller's buffer.
	d.shares = append(d.shares, share{tenant: tenant, request: slices.Clip(request)})
}

func (d *divider) find(tenant string) (i int, ok bool) {
	if len(d.shares) == 1 {
		return 0, d.shares[0].tenant == tenant
	}
	i, ok = d.index[tenant]
	return i, ok
}
