package recall

import (
	"slices"

	"github.com/tailrace/tailrace/api"
	"github.com/tailrace/tailrace/internal/export"
	"github.com/tailrace/tailrace/internal/export/delivery"
	"github.com/tailrace/tailrace/internal/otlp"
	"github.com/tailrace/tailrace/internal/tenant"
	"github.com/tailrace/tailrace/internal/tools/topicscan"
)

// Routing says which backends a trace goes to.
type Routing struct {
	Backends []api.Backend
	Tenants  tenant.Resolver
}

// RoutingOf returns a config's.
func RoutingOf(cfg api.Config) Routing { return Routing{cfg.Backends, tenant.Resolver(cfg.Tenant)} }

// Exported returns a trace that has been looked for as the exporter takes it.
func Exported(id otlp.TraceID, t *topicscan.Trace) export.Trace {
	trace := export.Trace{ID: id}
	for _, p := range t.Parts {
		trace.Parts = append(trace.Parts, delivery.Part{Request: p.Request, Tenant: p.Tenant})
	}
	if t.Verdict != nil {
		trace.Verdict = *t.Verdict
	}
	return trace
}

// Takers names the backends whose `only` lets some of a trace through.
func (r Routing) Takers(t export.Trace) []string {
	return r.takers(t, func(b api.Backend) bool { return export.TakesVerdict(b.Only, t.Verdict) })
}

// Candidates is Takers for a recall that names its backend, and so overrules only.policies.
func (r Routing) Candidates(t export.Trace) []string {
	return r.takers(t, func(api.Backend) bool { return true })
}

func (r Routing) takers(t export.Trace, asksForIt func(api.Backend) bool) (names []string) {
	for _, b := range r.Backends {
		if asksForIt(b) && slices.ContainsFunc(t.Parts, func(p delivery.Part) bool { return r.takesSome(b, p) }) {
			names = append(names, b.Name)
		}
	}
	return names
}

func (r Routing) takesSome(b api.Backend, p delivery.Part) bool {
	for named := range r.Tenants.Split(p.Tenant, p.Request) {
		if export.TakesTenant(b.Only, r.Tenants.Owner(named)) {
			return true
		}
	}
	return false
}

// narrow leaves out the spans of the tenants that none of some backends takes, and counts the rest.
func (r Routing) narrow(t export.Trace, backends []string) (narrowed export.Trace, spans int) {
	narrowed, narrowed.Parts = t, nil
	for _, p := range t.Parts {
		for named, request := range r.Tenants.Split(p.Tenant, p.Request) {
			takes := func(b api.Backend) bool {
				return slices.Contains(backends, b.Name) && export.TakesTenant(b.Only, r.Tenants.Owner(named))
			}
			if slices.ContainsFunc(r.Backends, takes) {
				p.Request = request
				narrowed.Parts, spans = append(narrowed.Parts, p), spans+otlp.CountSpans(request)
			}
		}
	}
	return narrowed, spans
}

// Lacking returns the backends for which no recall of a trace covers so many of its spans.
func Lacking(backends []string, recalls []topicscan.Recall, spans int) []string {
	return slices.DeleteFunc(slices.Clone(backends), func(name string) bool {
		return slices.ContainsFunc(recalls, func(r topicscan.Recall) bool { return r.Backend == name && r.Spans >= spans })
	})
}
