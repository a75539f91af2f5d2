package recall

import (
	"fmt"
	"io"

	"github.com/tailrace/tailrace/internal/otlp"
	"github.com/tailrace/tailrace/internal/tools/console"
	"github.com/tailrace/tailrace/internal/tools/resend"
)

// Report is the result of a recall.
type Report struct {
	DryRun bool `json:"dry_run"`
	// Traces, with their Spans, were chosen for sending. The Outcome tells how that went.
	Traces int `json:"traces"`
	Spans  int `json:"spans"`
	resend.Outcome
	AlreadySent     int `json:"already_sent_traces"`
	Pending         int `json:"pending_traces"`
	AlreadyRecalled int `json:"already_recalled_traces"`
	Missing         int `json:"missing_traces"`
	Unrouted        int `json:"unrouted_traces"`
	// OverLimit were refused by a rate limit. Some of them may have begun just outside the range.
	OverLimit int      `json:"over_limit_traces"`
	Named     []Named  `json:"named,omitempty"`
	Notes     []string `json:"notes,omitempty"`
}

// Named is a trace that was asked for by ID or by an attribute.
type Named struct {
	TraceID string `json:"trace_id"`
	Status  Status `json:"status"`
	Spans   int    `json:"spans"`

	id otlp.TraceID
}

func (r *Report) count(status Status, traces, spans int) {
	switch status {
	case Recalled:
		r.Traces, r.Spans = r.Traces+traces, r.Spans+spans
	case AlreadySent:
		r.AlreadySent += traces
	case AlreadyRecalled:
		r.AlreadyRecalled += traces
	case Pending, Owed:
		r.Pending += traces
	case Missing:
		r.Missing += traces
	case Unrouted:
		r.Unrouted += traces
	case Unacknowledged: // it was counted as recalled
	}
}

func (r *Report) errUnrouted() error {
	if r.Unrouted == 0 {
		return nil
	}
	return fmt.Errorf("each backend's `only` leaves out %s; `sampler recall --backend` overrules only.policies", console.Count(r.Unrouted, "trace"))
}

// WriteText prints the report for people.
func (r *Report) WriteText(w io.Writer) error {
	var p console.Page
	var rows [][]string
	for _, n := range r.Named {
		status := string(n.Status)
		if n.Status == Recalled {
			status = console.Count(n.Spans, "span")
		}
		rows = append(rows, []string{n.TraceID, status})
	}
	p.Table("ll", rows)
	p.Gap()
	switch traces, spans := console.Count(r.Traces, "trace"), console.Count(r.Spans, "span"); {
	case r.DryRun:
		p.Line("Would send %s (%s).", traces, spans)
	case r.Traces == 0:
		p.Line("Sent nothing.")
	case r.Sent == r.Spans:
		p.Line("Sent %s (%s).", traces, spans)
	default:
		p.Line("The backends acknowledged only %s of the %s in %s.", console.Number(r.Sent), spans, traces)
	}
	if r.AlreadySent > 0 {
		p.Line("Left out %s that the sampler has already sent; `sampler recall --force` includes them.", console.Count(r.AlreadySent, "trace"))
	}
	if r.AlreadyRecalled > 0 {
		p.Line("Left out %s that an earlier recall has sent; `sampler recall --force` includes them.", console.Count(r.AlreadyRecalled, "trace"))
	}
	if r.Pending > 0 {
		p.Line("Left out %s that the sampler has yet to judge or to deliver, and may send itself; `sampler recall --force` includes them.", console.Count(r.Pending, "trace"))
	}
	if r.OverLimit > 0 {
		p.Line("Left out up to %s for a rate limit; raise the limit and run this again to send them.", console.Count(r.OverLimit, "trace"))
	}
	p.Notes(r.Notes)
	return p.Print(w)
}
