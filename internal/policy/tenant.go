package policy

import (
	"fmt"

	"github.com/tailrace/tailrace/api"
	"github.com/tailrace/tailrace/internal/yamldoc"
)

// A tenant's rules share each judge's memory and snapshot with many others, so they are small.
const (
	maxTenantWords      = 32
	maxTenantStates     = 64
	maxTenantConditions = 64      // each is tried on every span of the tenant, in time that all tenants share
	tenantGroups        = 1 << 14 // in place of fleetGroups
)

// TenantLimits bound a tenant's document, whatever the memory.
var TenantLimits = Limits{
	Limits:       yamldoc.Limits{Bytes: 64 << 10, Values: 4000, Reason: " for a tenant's rules"},
	patternBytes: 256 << 10,
}

// CompileTenant compiles a tenant's document for use beside the main rules, which set its window and its ceiling.
// Its policies are named tenant/policy. With nil for the main rules, the result serves only to check the document.
func CompileTenant(tenant string, document *yamldoc.Node, main *Rules) (*Rules, error) {
	if err := api.CheckRuledTenant(tenant); err != nil {
		return nil, err
	}
	source, err := api.DecodeRules(document)
	if err != nil {
		return nil, err
	}
	source.NoteMainSettings()
	source.UseTracestate, source.EnforcePercentage = false, 100
	var allowed api.TenantCeiling
	if main != nil {
		source.DecisionWait, allowed = api.Duration(main.DecisionWait), main.ceilingOf(tenant)
	}
	c := newCompiler(source, TenantLimits)
	c.tenant, c.prefix, c.maxGroups = tenant, tenant+"/", tenantGroups
	c.document(source)
	if len(c.states) > maxTenantStates || c.layout.width > maxTenantWords {
		return nil, fmt.Errorf("a tenant's rules may have at most %d budgets, and their grouping keys and tests must fit in %d bytes for each trace", maxTenantStates, 8*maxTenantWords)
	}
	if c.ottlConditions > maxTenantConditions {
		return nil, fmt.Errorf("a tenant's rules may have at most %d OTTL conditions, and these have %d; string_attribute matches a long list of values quickly", maxTenantConditions, c.ottlConditions)
	}
	c.prefix = tenant + "/tenant_ceilings."
	c.allowance = c.newCeiling(allowed.MaxSpansPerSecond, allowed.MaxBytesPerSecond)
	return c.result()
}

// ceilingOf returns the entry of tenant_ceilings that applies to a tenant, which sets no rate if there is none.
func (r *Rules) ceilingOf(tenant string) (general api.TenantCeiling) {
	for _, c := range r.tenantCeilings {
		switch c.Tenant {
		case tenant:
			return c
		case "":
			general = c
		}
	}
	return general
}
