// Package explain tells why a trace was kept or dropped.
package explain

import (
	"fmt"
	"slices"
	"time"

	"github.com/tailrace/tailrace/api"
	"github.com/tailrace/tailrace/internal/export"
	"github.com/tailrace/tailrace/internal/otlp"
	"github.com/tailrace/tailrace/internal/policy"
	"github.com/tailrace/tailrace/internal/tools/recall"
	"github.com/tailrace/tailrace/internal/tools/topicscan"
)

// Report is all that is known of one trace.
type Report struct {
	TraceID string   `json:"trace_id"`
	Records []Record `json:"records,omitempty"`
	Spans   []Span   `json:"spans,omitempty"`
	// Resources are the attributes of the resources that the spans refer to.
	Resources [][]Attribute `json:"resources,omitempty"`
	// Verdict is the latest in the journal, if there is one.
	Verdict *Verdict `json:"verdict,omitempty"`
	// Pending means that the service has yet to settle some of the records.
	Pending bool `json:"pending"`
	// Owed means that the trace is kept, and that a backend has yet to acknowledge it. It is then pending too.
	Owed  bool          `json:"owed,omitempty"`
	Rules string        `json:"rules,omitempty"`
	Votes []policy.Vote `json:"votes,omitempty"`
	// Recalls tell when a tool sent the trace after all.
	Recalls []topicscan.Recall `json:"recalls,omitempty"`
	Notes   []string           `json:"notes,omitempty"`
	// Advice is the command that sends the trace, if it has not been sent whole.
	Advice string `json:"advice,omitempty"`
}

// Record is a Kafka record that holds some of the trace's spans.
type Record struct {
	Topic     string    `json:"topic"`
	Partition int32     `json:"partition"`
	Offset    int64     `json:"offset"`
	Written   time.Time `json:"written"`
	Spans     int       `json:"spans"`
}

// Verdict is what the service decided.
type Verdict struct {
	Outcome string `json:"outcome"`
	Policy  string `json:"policy,omitempty"`
	Child   string `json:"sub_policy,omitempty"`
	// LinkedFrom is the kept trace whose link kept this one.
	LinkedFrom string `json:"linked_from,omitempty"`
	// Anomaly is what an anomaly policy found unusual.
	Anomaly  string    `json:"anomaly,omitempty"`
	Sent     bool      `json:"sent"`
	Summary  string    `json:"summary"`
	Recorded time.Time `json:"recorded"`

	outcome policy.Outcome
}

// Describe reports on a trace that has been looked for. It gives no votes.
func Describe(id otlp.TraceID, t *topicscan.Trace, recalls []topicscan.Recall) *Report {
	request, _ := t.Request()
	r := &Report{TraceID: id.String(), Pending: t.State >= topicscan.Pending, Owed: t.State == topicscan.Owed, Recalls: recalls}
	r.Spans, r.Resources = treeOf(request)
	for _, p := range t.Parts {
		r.Records = append(r.Records, Record{p.Partition.Topic, p.Partition.Index, p.Offset, p.Written.UTC(), p.Spans})
	}
	if v := t.Verdict; v != nil {
		r.Verdict = &Verdict{v.Outcome.String(), v.Policy, v.Child, "", v.Finding.Describe(request), v.Sends() && !r.Owed, summaryOf(v), t.Recorded.UTC(), v.Outcome}
		if r.Verdict.Anomaly != "" {
			r.Verdict.Summary += ": " + r.Verdict.Anomaly
		}
		if !v.LinkedFrom.IsZero() {
			r.Verdict.LinkedFrom = v.LinkedFrom.String()
		}
		if t.AnySent && !v.Sends() && !t.Split {
			r.Notes = append(r.Notes, "an earlier verdict sent the trace; these spans came after it was forgotten, or were read again after a reset")
		}
		if v.Sends() && t.State == topicscan.Unsent && !t.Split {
			r.Notes = append(r.Notes, "only some of these spans were sent; the others were dropped, and forgotten before the rest came")
		}
	}
	if t.Split {
		r.Notes = append(r.Notes, "each partition judged its part of the trace alone, and this is only the latest verdict")
	}
	r.Notes = append(r.Notes, t.Gaps()...)
	return r
}

// NoteRouting corrects the report on a trace that the rules kept and that no backend takes.
func (r *Report) NoteRouting(routing recall.Routing, t export.Trace) {
	if v := r.Verdict; v != nil && v.Sent && len(routing.Backends) > 0 && len(t.Parts) > 0 && len(routing.Takers(t)) == 0 {
		v.Sent, r.Notes = false, append(r.Notes, "it was sent nowhere, since each backend's `only` leaves it out")
	}
}

func summaryOf(v *policy.Verdict) (text string) {
	switch {
	case !v.LinkedFrom.IsZero():
		return fmt.Sprintf("kept by %s, because the kept trace %s links to it", v.Policy, v.LinkedFrom)
	case v.Outcome == policy.Kept && v.Child != "":
		return fmt.Sprintf("kept by %s, through %s", v.Policy, v.Child)
	case v.Outcome == policy.Kept:
		return "kept by " + v.Policy
	case v.Policy != "":
		text = "dropped by " + v.Policy
	default:
		text = "dropped, as no policy kept it"
	}
	if v.Sends() {
		text += ", but sent since it is outside enforce_percentage"
	}
	return text
}

// Votes gives each policy's vote on some parts of a trace.
func Votes(rules *policy.Rules, id otlp.TraceID, parts []topicscan.Part) []policy.Vote {
	var records []policy.Recorded
	for _, p := range parts {
		records = append(records, policy.Recorded{Header: p.Tenant, Request: p.Request})
	}
	return rules.ExplainRecords(id, records)
}

// AddVotes adds the votes under some rules, and a note if they do not explain the verdict.
func (r *Report) AddVotes(rules string, votes []policy.Vote) {
	r.Rules, r.Votes = rules, votes
	r.Notes = append(r.Notes, r.surprises()...)
}

func (r *Report) surprises() []string {
	votes := func(stance policy.Stance) bool {
		return slices.ContainsFunc(r.Votes, func(v policy.Vote) bool { return v.Stance == stance })
	}
	switch v := r.Verdict; {
	case len(r.Spans) > otlp.MaxSpans:
		return []string{"the trace has too many spans to show the votes on it"}
	case v == nil || v.Policy == api.FollowLinksName || votes(policy.Depends) || votes(policy.Excludes) || v.outcome == policy.Unmatched && v.Policy != "":
		return nil
	case (votes(policy.Keeps) && !votes(policy.Drops)) != (v.outcome == policy.Kept):
		return []string{"the votes differ from the verdict, so the rules have changed since then, or some of these spans came later"}
	}
	return nil
}
