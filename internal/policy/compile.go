package policy

import (
	"slices"
	"strconv"

	"github.com/tailrace/tailrace/api"
	"github.com/tailrace/tailrace/internal/yamldoc"
)

type compiler struct {
	*Rules
	limits Limits
	faults yamldoc.Faults

	prefix         string // of the names of policies and ceilings
	scope          string // of the identities of states, if no prefix sets them apart from the main rules'
	name           string // of the top-level policy being compiled
	path           string // of the policy being compiled, from its top-level name
	part           Part   // the policy being compiled, as users know it
	selective      bool   // the top-level policy being compiled looks at what is in a trace
	secret         bool   // the top-level policy being compiled uses a variable
	programs       int    // instructions in all regular expressions
	patternBytes   int    // memory of all regular expressions
	ottlConditions int
	ottlBytes      int // text of all OTTL conditions
}

func compile(source *api.Rules, limits Limits, variables Variables) (*Rules, error) {
	c := newCompiler(source, limits)
	c.variables = variables
	c.document(source)
	return c.result()
}

func newCompiler(source *api.Rules, limits Limits) *compiler {
	return &compiler{limits: limits, faults: yamldoc.Faults{Lines: source.Lines}, Rules: &Rules{
		DecisionWait:      source.DecisionWait.Std(),
		RootWait:          source.DecisionWaitAfterRootReceived.Std(),
		RememberFor:       source.RememberFor.Std(),
		FollowLinks:       source.FollowLinks,
		Notes:             source.Notes,
		layout:            newLayout(),
		firstMatch:        source.SampleOnFirstMatch,
		recordPolicy:      source.RecordPolicy,
		useTracestate:     source.UseTracestate,
		sizeLimit:         source.MaximumTraceSizeBytes,
		enforced:          thresholdOf(source.EnforcePercentage / 100),
		EnforcePercentage: source.EnforcePercentage,
		maxGroups:         fleetGroups,
		tenantCeilings:    source.TenantCeilings,
	}}
}

func (c *compiler) document(source *api.Rules) {
	if c.useTracestate {
		c.readSampling()
	}
	if c.sizeLimit > 0 || slices.ContainsFunc(c.tenantCeilings, func(t api.TenantCeiling) bool { return t.MaxBytesPerSecond != nil }) {
		c.countBytes()
	}
	for i := range source.Policies {
		p := &source.Policies[i]
		c.name, c.selective, c.secret = c.prefix+p.Name, false, c.variables.inPolicy(i)
		c.part = Part{Policy: c.name}
		states := len(c.states)
		n := c.policy(p, strconv.Quote(p.Name))
		c.policies = append(c.policies, topLevel{
			node: n, name: c.name, kind: p.Type, drop: p.Type == "drop", stateful: len(c.states) > states, selective: c.selective, secret: c.secret,
		})
	}
	c.ceiling = c.newCeiling(source.MaxSpansPerSecond, source.MaxBytesPerSecond)
}

func (c *compiler) result() (*Rules, error) {
	if err := c.faults.Err(); err != nil {
		return nil, err
	}
	return c.Rules, nil
}

func (c *compiler) policy(p *api.Policy, path string) node {
	defer func(outer string) { c.path = outer }(c.path)
	c.path = path
	switch b := p.Block().(type) {
	case *api.Probabilistic:
		return c.probabilistic(b)
	case *api.Latency:
		return c.latency(b)
	case *api.SpanCount:
		return c.spanCount(b)
	case *api.StatusCode:
		return c.statusCode(b)
	case *api.StringAttribute:
		return c.stringAttribute(b)
	case *api.NumericAttribute:
		return c.numericAttribute(b)
	case *api.BooleanAttribute:
		return c.booleanAttribute(b)
	case *api.TraceState:
		return c.traceState(b)
	case *api.OTTLCondition:
		return c.ottlCondition(b)
	case *api.RateLimiting:
		return c.rateLimiting(b)
	case *api.BytesLimiting:
		return c.bytesLimiting(b)
	case *api.Adaptive:
		return c.adaptive(b)
	case *api.Rare:
		return c.rare(b)
	case *api.LatencyPercentile:
		return c.latencyPercentile(b)
	case *api.Anomaly:
		return c.anomaly(b)
	case *api.And:
		return and(c.children(b.SubPolicies))
	case *api.Drop:
		return and(c.children(b.SubPolicies))
	case *api.Or:
		return or(c.children(b.SubPolicies))
	case *api.Not:
		return not{c.subPolicy(b.SubPolicy, 0, "not")}
	case *api.Composite:
		return c.composite(b)
	case *api.NoSettings:
		if p.Type == "trace_flags" {
			return c.traceFlags()
		}
		return always{}
	}
	panic("no compiler for policy type " + p.Type)
}
