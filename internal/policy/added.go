package policy

import (
	"hash/maphash"
	"iter"
	"slices"
	"strings"

	"github.com/tailrace/tailrace/api"
	"github.com/tailrace/tailrace/internal/tenant"
)

// Additions are the documents that keep traces beside the main rules.
// The main rules' drop policies, size limit and ceiling apply to what they keep.
type Additions struct {
	// Tenancy says which tenant a span belongs to.
	Tenancy api.Tenant
	// Tenants come from CompileTenant, one for each tenant. Each sees only its tenant's spans.
	Tenants []*Rules
	// Overrides come from CompileOverrides, and see every span.
	Overrides *Rules
}

// added is Additions as judges use them.
type added struct {
	main      *Rules
	tenancy   tenant.Resolver
	all       []*addition          // the overrides, then the tenants by name
	byOwner   map[uint64]*addition // the same
	overrides *addition            // nil if there are none
	tenants   []*addition
	room      int // the words that a summary starts with for its sections
	nested    []SubPolicy
}

// An addition is one document beside the main rules.
type addition struct {
	*Rules
	owner      uint64 // marks its section of a summary
	salt       uint64 // equal for documents with the same tests, which may share what a resource comes to
	firstState int    // among the judge's states
}

// roomForTenant holds the section of a tenant with usual rules.
const roomForTenant = 6

// roomForTenants is what a summary starts with. Tenants that a header names seldom share a trace.
// Those that an attribute names are mostly teams, whose services call one another.
func roomForTenants(tenancy api.Tenant) int {
	if tenancy.Attribute == "" {
		return roomForTenant
	}
	return 2 * roomForTenant
}

// With returns the main rules together with further documents, in place of any that they have.
func (r *Rules) With(more Additions) *Rules {
	r = r.Main()
	if len(more.Tenants) == 0 && more.Overrides == nil {
		return r
	}
	all := *r
	all.states, all.budgets = slices.Clone(r.states), slices.Clone(r.budgets)
	all.added = &added{main: r, tenancy: tenant.Resolver(more.Tenancy), byOwner: map[uint64]*addition{}, nested: slices.Clone(r.nested)}
	if more.Overrides != nil {
		all.added.overrides = all.add(more.Overrides, overridesOwner)
		all.added.room += 1 + more.Overrides.layout.width
	}
	byName := func(a, b *Rules) int { return strings.Compare(a.tenant, b.tenant) }
	for _, document := range slices.SortedFunc(slices.Values(more.Tenants), byName) {
		all.added.tenants = append(all.added.tenants, all.add(document, ownerOf([]byte(document.tenant))))
	}
	if len(more.Tenants) > 0 {
		all.added.room += roomForTenants(more.Tenancy)
	}
	return &all
}

func (r *Rules) add(document *Rules, owner uint64) *addition {
	a := &addition{Rules: document, owner: owner, salt: document.layout.hash(), firstState: len(r.states)}
	r.states = append(r.states, document.states...)
	r.budgets = append(r.budgets, document.budgets...)
	r.grouped += document.grouped
	r.drawsOnR = r.drawsOnR || document.drawsOnR
	r.added.all, r.added.byOwner[owner] = append(r.added.all, a), a
	r.added.nested = append(r.added.nested, document.nested...)
	return a
}

// Main returns the main rules, without their additions.
func (r *Rules) Main() *Rules {
	if r.added == nil {
		return r
	}
	return r.added.main
}

// WithoutOverrides returns the main rules together with those of the tenants.
func (r *Rules) WithoutOverrides() *Rules {
	if r.added == nil || r.added.overrides == nil {
		return r
	}
	more := Additions{Tenancy: api.Tenant(r.added.tenancy)}
	for _, a := range r.added.tenants {
		more.Tenants = append(more.Tenants, a.Rules)
	}
	return r.With(more)
}

// Tenant returns the rules of a tenant, or nil if it has none. The empty name stands for the main rules.
func (r *Rules) Tenant(name string) *Rules {
	for document := range r.documents() {
		if document.tenant == name {
			return document
		}
	}
	return nil
}

// Vetoes returns main rules that keep nothing themselves, but still drop what these do.
func (r *Rules) Vetoes() *Rules {
	vetoes := *r.Main()
	vetoes.policies = slices.DeleteFunc(slices.Clone(vetoes.policies), func(p topLevel) bool { return !p.drop })
	vetoes.ceiling, vetoes.enforced = nil, 0
	return &vetoes
}

// documents yields the main rules and then each addition.
func (r *Rules) documents() iter.Seq[*Rules] {
	return func(yield func(*Rules) bool) {
		if !yield(r) || r.added == nil {
			return
		}
		for _, a := range r.added.all {
			if !yield(a.Rules) {
				return
			}
		}
	}
}

// With additions, a summary goes on after the main rules' words:
//
//	seen      a Bloom filter of the tenants that the trace has, with rules or without
//	sections  for each addition that has seen a span: a header, and then its own summary
//	zeros     room for more sections
//
// So a trace pays only for the tenants that it touches. A header is an owner, with the section's width in its low bits.
const (
	widthMask      = 1<<16 - 1
	overridesOwner = 0
)

// ownerSeed is secret, so that no tenant's name can be made to pass for another's.
var ownerSeed = maphash.MakeSeed()

func ownerOf(name []byte) uint64 { return maphash.Bytes(ownerSeed, name) &^ widthMask }

// seenBits are a tenant's bits in the Bloom filter.
func seenBits(owner uint64) uint64 { return 1<<(owner>>58) | 1<<(owner>>52%64) | 1<<(owner>>46%64) }

// sections yields the summary of each addition that has seen a span. It passes over those of rules that are gone.
func (r *Rules) sections(s Summary) iter.Seq2[*addition, Summary] {
	return func(yield func(*addition, Summary) bool) {
		for rest := s[r.layout.width+1:]; len(rest) > 0 && rest[0] != 0; {
			end := 1 + rest[0]&widthMask
			if a := r.added.byOwner[rest[0]&^widthMask]; a != nil && !yield(a, rest[1:end]) {
				return
			}
			rest = rest[end:]
		}
	}
}

// section finds or adds the section of an addition. If s has no room for it, whole is a longer copy.
func (r *Rules) section(s Summary, a *addition) (whole, section Summary) {
	at := r.layout.width + 1
	for at < len(s) && s[at] != 0 && s[at]&^widthMask != a.owner {
		at += 1 + int(s[at]&widthMask)
	}
	end := at + 1 + a.layout.width
	if end > len(s) {
		longer := make(Summary, end+max(2*roomForTenant, at/2))
		copy(longer, s)
		s = longer
	}
	s[at] = a.owner | uint64(a.layout.width)
	return s, s[at+1 : end]
}

// Outdated returns a test for the summaries, folded under old, that are not valid under r. It returns nil if all are.
// It needs SameSummary. A change to a tenant's rules outdates the traces that have that tenant, and few others.
func (r *Rules) Outdated(old *Rules) func(Summary) bool {
	if r.added == nil || r == old {
		return nil
	}
	var changed []uint64
	for _, a := range r.added.tenants {
		if before := old.added.byOwner[a.owner]; before == nil || !a.layout.same(&before.layout) {
			changed = append(changed, seenBits(a.owner))
		}
	}
	if len(changed) == 0 {
		return nil
	}
	return func(s Summary) bool {
		return slices.ContainsFunc(changed, func(bits uint64) bool { return s[r.layout.width]&bits == bits })
	}
}

// sameShape reports whether summaries keep their width and their overrides' section.
func (a *added) sameShape(b *added) bool {
	if a == nil || b == nil {
		return a == b
	}
	if a.room != b.room || a.tenancy != b.tenancy || (a.overrides == nil) != (b.overrides == nil) {
		return false
	}
	return a.overrides == nil || a.overrides.layout.same(&b.overrides.layout)
}
