package lookup

import (
	"errors"
	"net/http"
	"strconv"
	"time"

	"github.com/tailrace/tailrace/internal/otlp"
	"github.com/tailrace/tailrace/internal/policy"
	"github.com/tailrace/tailrace/internal/policy/anomaly"
	"github.com/tailrace/tailrace/internal/tenant"
	"github.com/tailrace/tailrace/internal/tools/topicscan"
)

// own returns the spans of a part that belong to the caller's tenants. They are not fit to be shown.
func (s *Server) own(who *caller, p topicscan.Part) (request []byte) {
	tenants := tenant.Resolver(s.cfg.Tenant)
	for named, share := range tenants.Split(p.Tenant, p.Request) {
		if who.sees(tenants.Owner(named)) {
			request = append(request, share...)
		}
	}
	return request
}

// show returns what a caller may see of a part, and reports whether some of its own spans had to be withheld.
func (s *Server) show(who *caller, p topicscan.Part) (request []byte, withheld bool) {
	own := s.own(who, p)
	if len(own) == 0 {
		return nil, false
	}
	request, broken, _ := otlp.Mend(own)
	for _, statements := range s.statements {
		var err error
		if request, err = statements.Apply(request); err != nil {
			return nil, true
		}
	}
	return request, broken != nil
}

// view is a trace as one caller may see it.
type view struct {
	id    otlp.TraceID
	whole *topicscan.Trace // never to be shown
	shown topicscan.Trace
	gaps  []string // why spans may be missing, beside those that the trace itself gives
}

// find looks up the trace that a request names. Another tenant's trace gets the same answer as one that does not exist.
func (s *Server) find(r *http.Request, who *caller) (*view, error) {
	id, errID := topicscan.ParseID(r.PathValue("id"))
	within, errRange := rangeOf(r)
	if err := errors.Join(errID, errRange); err != nil {
		return nil, refuse(http.StatusBadRequest, "%v", err)
	}
	found, err := s.cluster.Lookup(r.Context(), []otlp.TraceID{id}, within, s.cfg.Lookup.MaxTraceBytes)
	if err != nil {
		return nil, err
	}
	return s.viewOf(who, id, found[id])
}

func (s *Server) viewOf(who *caller, id otlp.TraceID, whole *topicscan.Trace) (*view, error) {
	v := &view{id: id, whole: whole, shown: *whole}
	v.shown.Parts = nil
	anyWithheld, leftOut := false, whole.TooLarge && !who.seesAll()
	for _, p := range v.whole.Parts {
		request, withheld := s.show(who, p)
		spans := otlp.CountSpans(request)
		anyWithheld, leftOut = anyWithheld || withheld, leftOut || spans < p.Spans
		if p.Request, p.Spans = request, spans; spans > 0 {
			v.shown.Parts = append(v.shown.Parts, p)
		}
	}
	v.shown.Verdict = shownVerdict(who, whole.Verdict, leftOut)
	if anyWithheld {
		v.gaps = append(v.gaps, "some spans are withheld, because they are malformed or a trace statement fails on them")
	}
	switch {
	case len(v.shown.Parts) == 0 && anyWithheld:
		return nil, refuse(http.StatusUnprocessableEntity, "%s", v.gaps[0])
	case len(v.shown.Parts) == 0:
		return nil, refuse(http.StatusNotFound, "trace not found: it is not in Kafka any more, the sampler never read it, it is outside the time range, "+
			"its first record is over lookup.max_trace_bytes, or it belongs to a tenant that you may not see")
	case v.shown.Orphaned():
		v.gaps = append(v.gaps, "the parent of a span is missing: it has not arrived, is outside the index, or belongs to another tenant")
	}
	return v, nil
}

// shownVerdict removes what may tell of spans that the caller cannot see. The trace that
// links to this one may be any tenant's, and a finding may be about a span that was left out.
func shownVerdict(who *caller, whole *policy.Verdict, leftOut bool) *policy.Verdict {
	if whole == nil {
		return nil
	}
	shown := *whole
	if !who.seesAll() {
		shown.LinkedFrom = otlp.TraceID{}
	}
	if leftOut {
		shown.Finding = anomaly.Finding{}
	}
	return &shown
}

// rangeOf reads start and end, which are Unix seconds as in Tempo's API. Zero leaves an end open.
func rangeOf(r *http.Request) (within topicscan.Range, err error) {
	for name, end := range map[string]*time.Time{"start": &within.Since, "end": &within.Until} {
		text := r.URL.Query().Get(name)
		if text == "" {
			continue
		}
		seconds, err := strconv.ParseUint(text, 10, 32)
		if err != nil {
			return within, errors.New(name + " must be a time in Unix seconds")
		}
		if seconds > 0 {
			*end = time.Unix(int64(seconds), 0)
		}
	}
	if !within.Until.IsZero() && within.Until.Before(within.Since) {
		return within, errors.New("start must be before end")
	}
	return within, nil
}
