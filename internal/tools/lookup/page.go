package lookup

import (
	"context"
	"embed"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/tailrace/tailrace/api"
	"github.com/tailrace/tailrace/internal/otlp"
	"github.com/tailrace/tailrace/internal/policy"
	"github.com/tailrace/tailrace/internal/tools/explain"
	"github.com/tailrace/tailrace/internal/tools/recall"
	"github.com/tailrace/tailrace/internal/tools/replay"
	"github.com/tailrace/tailrace/internal/tools/resend"
	"github.com/tailrace/tailrace/internal/tools/topicscan"
)

//go:embed page
var page embed.FS

func pageFile(file http.HandlerFunc) handler {
	return func(w http.ResponseWriter, r *http.Request, _ *caller) error {
		file(w, r)
		return nil
	}
}

// traceAnswer is what the page shows of a trace.
type traceAnswer struct {
	*explain.Report
	// Unsent says that a recall would send it, and Obstacle why this caller cannot make one.
	Unsent   bool   `json:"unsent"`
	Obstacle string `json:"obstacle,omitempty"`
}

func (s *Server) trace(w http.ResponseWriter, r *http.Request, who *caller) error {
	const mostSpans = 5000
	v, err := s.find(r, who)
	if err != nil {
		return err
	}
	recalls, err := s.cluster.Recalls(r.Context(), v.found(), time.Time{})
	if err != nil {
		return err
	}
	voters := s.rules.get(r.Context())
	hidden := v.hideOthersPolicy(who, voters)
	answer := traceAnswer{Report: explain.Describe(v.id, &v.shown, recalls[v.id]), Obstacle: s.obstacle(who, v)}
	routing, whole := recall.RoutingOf(s.cfg), recall.Exported(v.id, v.whole)
	answer.NoteRouting(routing, whole)
	takers := routing.Takers(whole)
	answer.Unsent = v.whole.State == topicscan.Unsent && (len(takers) == 0 || len(recall.Lacking(takers, answer.Recalls, v.whole.Spans())) > 0)
	answer.Notes = append(answer.Notes, v.gaps...)
	switch {
	case voters == nil:
		answer.Notes = append(answer.Notes, "there are no votes, because the live rules cannot be read")
	case hidden: // the vote that decided is not shown, so the others need not agree with the verdict
		answer.Rules, answer.Votes = voters.Name, s.votes(who, v, voters.Rules)
	default:
		answer.AddVotes(voters.Name, s.votes(who, v, voters.Rules))
	}
	if all := len(answer.Spans); all > mostSpans {
		answer.Spans, answer.Notes = answer.Spans[:mostSpans], append(answer.Notes, fmt.Sprintf("only the first %d of %d spans are shown", mostSpans, all))
	}
	return writeJSON(w, answer)
}

func (v *view) found() map[otlp.TraceID]*topicscan.Trace {
	return map[otlp.TraceID]*topicscan.Trace{v.id: v.whole}
}

// hideOthersPolicy takes the name of another tenant's policy out of the verdict that is shown.
// It reports whether the verdict comes from a policy whose vote the caller does not get.
func (v *view) hideOthersPolicy(who *caller, live *replay.Candidate) bool {
	verdict := v.shown.Verdict
	if verdict == nil || who.seesAll() || live != nil && live.InMain(verdict.Policy) {
		return false
	}
	if tenant, _, ok := strings.Cut(verdict.Policy, "/"); ok && !who.sees(tenant) {
		verdict.Policy, verdict.Child = "another tenant's rules", ""
		return true
	}
	return strings.HasPrefix(verdict.Policy, api.OverridePrefix)
}

// votes are those on the caller's own spans. A reason quotes from spans, so it is always taken from those that are shown.
func (s *Server) votes(who *caller, v *view, rules *policy.Rules) []policy.Vote {
	if !who.seesAll() { // an override belongs to no tenant, and its conditions may name any tenant's users
		rules = rules.WithoutOverrides()
	}
	shown := explain.Votes(rules, v.id, v.shown.Parts)
	if len(s.statements) == 0 {
		return shown
	}
	var own []topicscan.Part
	for _, p := range v.whole.Parts {
		if p.Request = s.own(who, p); len(p.Request) > 0 {
			own = append(own, p)
		}
	}
	votes := explain.Votes(rules, v.id, own)
	for i, vote := range votes {
		votes[i].Reason = "it rests on something that is redacted"
		if j := slices.IndexFunc(shown, func(v policy.Vote) bool { return v.Policy == vote.Policy && v.Stance == vote.Stance }); j >= 0 {
			votes[i].Reason = shown[j].Reason
		}
	}
	return votes
}

// obstacle says why a caller cannot send a trace, and is empty if it can.
func (s *Server) obstacle(who *caller, v *view) string {
	sender, routing, whole := who.senders(), recall.RoutingOf(s.cfg), recall.Exported(v.id, v.whole)
	switch {
	case !slices.ContainsFunc(v.whole.Parts, func(p topicscan.Part) bool { return len(s.own(sender, p)) > 0 }):
		return "you do not have the right to send it, which `send` in lookup.callers or lookup.send_without_login gives"
	case v.whole.TooLarge || v.whole.Unlisted:
		return "it may not have been found whole, so only `sampler recall` can send it"
	case len(routing.Candidates(whole)) == 0:
		return "no backend takes the spans of its tenants"
	case len(routing.Takers(whole)) == 0:
		return "no backend takes a trace that its policies did not keep; `sampler recall --backend` can send it"
	}
	return ""
}

// send recalls a trace. As a verdict does, that covers all its tenants, and each span leaves under its own.
func (s *Server) send(w http.ResponseWriter, r *http.Request, who *caller) error {
	// Browsers let no form and no other origin set a header. This holds for those too old to say where a request comes from.
	if r.Header.Get("Tailrace-Send") == "" {
		return refuse(http.StatusForbidden, "a request to send needs the header Tailrace-Send")
	}
	v, err := s.find(r, who)
	if err != nil {
		return err
	}
	if obstacle := s.obstacle(who, v); obstacle != "" {
		return refuse(http.StatusForbidden, "%s", obstacle)
	}
	sender, err := resend.New(s.cfg, time.Duration(s.cfg.Lookup.Timeout), s.log)
	if err != nil {
		return err
	}
	defer sender.Close()
	rec := recall.Recall{Cluster: s.cluster, Sender: sender, Routing: recall.RoutingOf(s.cfg)}
	// A send that fails may still reach a backend, so the caller is named first.
	log := s.log.With("caller", who.name(), "trace_id", v.id.String())
	log.Info("a caller asked to send a trace")
	report, err := rec.Found(r.Context(), []otlp.TraceID{v.id}, v.found())
	if err != nil {
		return err
	}
	status := report.Named[0].Status
	log.Info("the request to send a trace is done", "status", status, "notes", report.Notes)
	return writeJSON(w, map[string]recall.Status{"status": status})
}

// hit is a trace that a search has found, with the first of its spans that matched.
type hit struct {
	TraceID string    `json:"trace_id"`
	Service string    `json:"service"`
	Name    string    `json:"name"`
	Start   time.Time `json:"start"`
}

func (s *Server) search(w http.ResponseWriter, r *http.Request, who *caller) error {
	const mostHits = 100
	where, errWhere := topicscan.ParseWhere(r.URL.Query().Get("where"))
	within, err := rangeOf(r)
	if err == nil && within.Since.IsZero() {
		err = errors.New("a search needs a start")
	}
	if err := errors.Join(errWhere, err); err != nil {
		return refuse(http.StatusBadRequest, "%v", err)
	}
	answer := struct {
		Hits []hit  `json:"hits"`
		Note string `json:"note,omitempty"`
	}{Hits: []hit{}}
	met, scanner := map[otlp.TraceID]bool{}, new(otlp.Scanner)
	err = s.cluster.Search(r.Context(), where, within, func(id otlp.TraceID, p topicscan.Part) bool {
		if met[id] {
			return true
		}
		// It must match as it is shown, or a search would tell what a redacted value is.
		request, _ := s.show(who, p)
		fragments, _ := scanner.Scan(request)
		if len(fragments) == 0 {
			return true
		}
		if scope, span := where.First(&fragments[0]); span != nil {
			met[id] = true
			answer.Hits = append(answer.Hits, hit{id.String(), clip(replay.Service(scope.ResourceAttributes())), clip(span.Name()), time.Unix(0, int64(span.Start)).UTC()})
		}
		return len(answer.Hits) < mostHits
	})
	switch {
	case len(answer.Hits) == mostHits:
		answer.Note = fmt.Sprintf("The search stopped at %d traces. Narrow the range to see others.", mostHits)
	case err != nil && errors.Is(r.Context().Err(), context.DeadlineExceeded):
		answer.Note = "The search ran out of time before it had read the whole range. Narrow the range."
	case err != nil:
		return err
	}
	slices.SortFunc(answer.Hits, func(a, b hit) int { return b.Start.Compare(a.Start) })
	return writeJSON(w, answer)
}

func clip(text []byte) string { return fmt.Sprintf("%.200s", text) }
