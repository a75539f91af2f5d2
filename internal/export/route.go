package export

import (
	"fmt"
	"slices"

	"github.com/tailrace/tailrace/api"
	"github.com/tailrace/tailrace/internal/export/delivery"
	"github.com/tailrace/tailrace/internal/policy"
)

// route makes a pending trace, with an item for each share at each backend that
// should get it. It reads nothing that changes, so it needs no lock.
func (s *Stream) route(t *Trace, shares []share) *pending {
	e := s.e
	p := &pending{stream: s, id: t.ID, ticket: t.Ticket, source: t.Source, sentBy: t.Verdict.SentBy(), reusable: true}
	if t.Rules != nil {
		p.finding = t.Rules.MarkedFinding(t.Verdict)
	}
	p.items = p.usual[:0]
	if t.Only != nil {
		e.routeOwed(p, shares, *t.Only)
		return p
	}
	for _, sh := range shares {
		before := len(p.items)
		for _, b := range e.backends {
			if e.takesTenant(b, sh) && TakesVerdict(b.config.Only, t.Verdict) {
				p.add(b.config.Name, b, sh)
			}
		}
		if len(p.items) == before {
			p.unrouted += sh.spans
		}
	}
	return p
}

// routeOwed does not ask only.policies again, since the trace passed it when it became owed.
func (e *Exporter) routeOwed(p *pending, shares []share, to delivery.Destination) {
	b := e.backend(to.Backend)
	p.oneTenant = to.Tenant != ""
	for _, sh := range shares {
		switch {
		case p.oneTenant && sh.name() != to.Tenant:
		case b == nil || e.takesTenant(b, sh):
			p.add(to.Backend, b, sh)
		default:
			p.unrouted += sh.spans
		}
	}
	if len(p.items) > 0 { // the other spans were routed elsewhere
		p.unrouted = 0
	}
}

func (e *Exporter) takesTenant(b *backend, sh share) bool {
	return TakesTenant(b.config.Only, e.tenants.Owner(sh.tenant))
}

// TakesTenant reports whether a backend's only.tenants lets a tenant's spans through.
func TakesTenant(only api.Only, tenant string) bool {
	return len(only.Tenants) == 0 || slices.Contains(only.Tenants, tenant)
}

// TakesVerdict reports whether a backend's only.policies lets a trace with some verdict through.
func TakesVerdict(only api.Only, v policy.Verdict) bool {
	return len(only.Policies) == 0 || slices.ContainsFunc(only.Policies, v.KeptBy)
}

// name is what stands for the share in a delivery.Destination.
func (sh share) name() string {
	switch {
	case sh.tenant == "":
		return delivery.NoTenant
	case api.CheckTenant(sh.tenant) != nil:
		return delivery.BadTenant
	}
	return sh.tenant
}

// header is the tenant that a destination's requests carry.
func (b *backend) header(tenant string) string {
	switch {
	case b.config.TenantHeader == "":
		return ""
	case tenant == delivery.NoTenant:
		return b.e.tenants.Default
	}
	return tenant
}

// obstacle says why an item can never be sent, and is empty if it can.
func (it *item) obstacle() string {
	switch {
	case it.backend == nil:
		return "the config has no backend named " + it.to.Backend
	case it.to.Tenant == delivery.BadTenant && it.backend.config.TenantHeader != "":
		return api.CheckTenant(it.share.tenant).Error()
	}
	return ""
}

// RoutingNotes lists the ways in which a kept span would reach no backend, and
// the policies that a backend asks for in vain. With nil rules, it checks the config alone.
func RoutingNotes(cfg api.Config, rules *policy.Rules) (notes []string) {
	var keepers []string
	if rules != nil {
		for _, v := range rules.Credits() {
			if v.Outcome == policy.Kept {
				keepers = append(keepers, v.Policy)
			}
		}
	}
	// gap is empty if the backends that pass the filter take every tenant between them.
	gap := func(takes func(api.Only) bool) string {
		some := false
		for _, b := range cfg.Backends {
			if takes(b.Only) && len(b.Only.Tenants) == 0 {
				return ""
			}
			some = some || takes(b.Only)
		}
		if some {
			return "the spans of tenants that no only.tenants lists"
		}
		return "the traces"
	}
	if len(cfg.Backends) == 0 {
		return nil
	}
	general := gap(func(api.Only) bool { return true })
	if general != "" {
		notes = append(notes, "no backend gets "+general)
	}
	for _, name := range keepers {
		if name == api.FollowLinksName && rules.FollowLinks { // a linked trace goes where the linking one does
			continue
		}
		missed := gap(func(only api.Only) bool { return len(only.Policies) == 0 || slices.Contains(only.Policies, name) })
		if missed != general {
			notes = append(notes, fmt.Sprintf("no backend gets %s, if policy %q alone keeps them", missed, name))
		}
	}
	for _, b := range cfg.Backends {
		for _, name := range b.Only.Policies {
			if rules != nil && !slices.Contains(keepers, name) {
				notes = append(notes, fmt.Sprintf("backend %q asks for the traces of policy %q, but the rules have no such policy that keeps any", b.Name, name))
			}
		}
	}
	return notes
}
