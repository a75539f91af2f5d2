package simulate

import (
	"slices"

	"github.com/tailrace/tailrace/internal/otlp"
	"github.com/tailrace/tailrace/internal/policy"
	"github.com/tailrace/tailrace/internal/tenant"
	"github.com/tailrace/tailrace/internal/tools/replay"
)

// Reading every attribute costs as much as the rest of a replay, so
// after a stream's first fragments only some are looked at. The step is prime, to miss no pattern.
const allOfFirst, thenEvery = 50_000, 17

// types counts the types of the values that the policies read.
type types struct {
	uses      []policy.AttributeUse
	byKey     map[string]*[otlp.Bytes + 1]int
	fragments int

	tenant  string // whose spans the policies see; empty for all
	tenants tenant.Resolver
}

func newTypes(tried replay.Candidate, tenants tenant.Resolver) types {
	uses := slices.DeleteFunc(tried.Rules.Attributes(), func(use policy.AttributeUse) bool { return !tried.Tries(use.Policy) })
	t := types{uses: uses, tenant: tried.Tenant, tenants: tenants, byKey: map[string]*[otlp.Bytes + 1]int{}}
	for _, use := range t.uses {
		entry(t.byKey, use.Key)
	}
	return t
}

func (t *types) see(header []byte, p *otlp.Fragment) {
	t.fragments++
	if len(t.uses) == 0 || t.fragments > allOfFirst && t.fragments%thenEvery != 0 {
		return
	}
	var resource *otlp.Envelope
	for scope, span := range p.Spans() {
		if t.tenant != "" && t.tenants.Of(header, scope.ResourceAttributes()) != t.tenant {
			continue
		}
		if scope.Resource != resource {
			resource = scope.Resource
			t.count(scope.ResourceAttributes())
		}
		t.count(span.Attributes())
	}
}

func (t *types) count(attributes otlp.Attributes) {
	for key, value := range attributes.All() {
		if counts := t.byKey[string(key)]; counts != nil {
			counts[value.Read().Type]++
		}
	}
}

func (t *types) add(other *types) {
	for key, counts := range other.byKey {
		for i, n := range counts {
			t.byKey[key][i] += n
		}
	}
}

func (t *types) mismatches() (result []Mismatch) {
	for _, use := range t.uses {
		all := 0
		for _, n := range t.byKey[use.Key] {
			all += n
		}
		for i, n := range t.byKey[use.Key] {
			m := Mismatch{Policy: use.Policy, Key: use.Key, Expected: use.Types[0].String(), Found: otlp.Type(i).String(), Values: n, Of: all}
			if n > 0 && !slices.Contains(use.Types, otlp.Type(i)) && !slices.Contains(result, m) {
				result = append(result, m)
			}
		}
	}
	return result
}
