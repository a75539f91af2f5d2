package policy

import (
	"cmp"

	"github.com/tailrace/tailrace/internal/otlp"
)

// addedScratch is the memory that one judge reuses for all additions, so that it does not grow with their number.
type addedScratch struct {
	scratch
	name  []byte  // of a tenant
	view  trace   // the trace as one addition sees it
	whole Summary // a tenant's section, with the costs of the whole trace
}

func (a *added) newScratch() *addedScratch {
	if a == nil {
		return nil
	}
	keys, width := 0, 0
	for _, document := range a.all {
		keys, width = max(keys, len(document.tests.attributes.byKey)), max(width, document.layout.width)
	}
	return &addedScratch{scratch: scratch{
		seenIn: make([]uint64, keys), slotWidth: width, resources: make(Summary, maxResourceWords/width*width),
	}}
}

// foldAdded folds a fragment into the sections of the overrides and of its tenants.
func (j *Judge) foldAdded(s Summary, f *otlp.Fragment, header []byte) Summary {
	added := j.rules.added
	if added.overrides != nil {
		s = j.foldWhole(s, added.overrides, f)
	}
	if len(added.tenants) == 0 {
		return s
	}
	if !added.tenancy.ReadsResource(len(header) > 0) {
		if a := j.meet(s, header, otlp.Attributes{}); a != nil {
			s = j.foldWhole(s, a, f)
		}
		return s
	}
	var previous *otlp.Envelope
	var a *addition
	var section Summary
	for scope, span := range f.Spans() {
		newResource := scope.Resource != previous
		if newResource {
			j.added.endProfile()
			previous, a = scope.Resource, j.meet(s, nil, scope.ResourceAttributes())
		}
		if a == nil {
			continue
		}
		if newResource {
			s, section = j.rules.section(s, a)
			j.added.salt = a.salt
			j.observe(&j.added.scratch, &a.tests, section, a.firstState)
			if a.tests.bytes != nil {
				section[*a.tests.bytes] += uint64(f.ResourceSize(span))
			}
		}
		section[wordSpans]++
		a.tests.fold(section, scope, span, newResource, &j.added.scratch)
	}
	j.added.endProfile()
	return s
}

func (j *Judge) foldWhole(s Summary, a *addition, f *otlp.Fragment) Summary {
	s, section := j.rules.section(s, a)
	j.added.salt = a.salt
	j.observe(&j.added.scratch, &a.tests, section, a.firstState)
	a.tests.foldFragment(section, f, &j.added.scratch)
	return s
}

// meet notes that a trace has the tenant of a resource, and returns that tenant's rules if it has any.
func (j *Judge) meet(s Summary, header []byte, resource otlp.Attributes) *addition {
	tenancy := j.rules.added.tenancy
	j.added.name = tenancy.AppendNamed(j.added.name[:0], header, resource)
	if len(j.added.name) == 0 {
		j.added.name = append(j.added.name, tenancy.Owner("")...)
	}
	owner := ownerOf(j.added.name)
	s[j.rules.layout.width] |= seenBits(owner)
	return j.rules.added.byOwner[owner]
}

// view returns a trace as an addition sees it, which is valid until the next call.
func (j *Judge) view(t *trace, a *addition, section Summary) *trace {
	view := &j.added.view
	*view = *t
	view.Summary = section
	if t.states != nil {
		view.states = t.states[a.firstState:]
	}
	return view
}

// pollAdded asks each addition that has seen the trace, and joins its answer to that of the main rules' policies.
// No addition's answer depends on another's, so none can spend another's budget.
func (j *Judge) pollAdded(t *trace, main election) election {
	best, added := main, false
	for a, section := range j.rules.sections(t.Summary) {
		view, keepers := j.view(t, a, section), len(j.keepers.names)
		e := j.elect(a.Rules, view)
		if e.Outcome == Kept && a.ceiling != nil {
			e.Verdict = a.ceiling.apply(view, e.Verdict, e.picked)
		}
		// What the main rules keep anyway adds nothing to the bill. But a better chance in tracestate
		// is true only if the ceiling would have let the trace pass by itself.
		if e.Outcome == Kept && a.allowance != nil && (main.Outcome != Kept || j.rules.useTracestate && e.Threshold < main.Threshold) {
			view.Summary = j.withWholeCosts(section, a, t.Summary)
			e.Verdict = a.allowance.apply(view, e.Verdict, e.picked)
		}
		t.refusals = view.refusals
		if e.Outcome != Kept {
			j.keepers.names = j.keepers.names[:keepers]
			if e.Outcome == Unmatched && best.Outcome == Unmatched && best.Policy == "" {
				best.Policy = e.Policy
			}
			continue
		}
		finding := cmp.Or(best.Finding, e.Finding)
		// Of equal claims, the main rules' comes first and then the first by name, in whatever order the spans came.
		if best.Outcome != Kept || e.Threshold < best.Threshold || added && e.Threshold == best.Threshold && e.Policy < best.Policy {
			best.Verdict, added = e.Verdict, true
		}
		best.picked, best.forContent = best.picked || e.picked, best.forContent || e.forContent
		best.Finding = finding
	}
	return best
}

// withWholeCosts lets a tenant's entry in tenant_ceilings rank a trace by the tenant's own errors, and charge for all that leaves.
func (j *Judge) withWholeCosts(section Summary, a *addition, whole Summary) Summary {
	j.added.whole = append(j.added.whole[:0], section...)
	s := j.added.whole
	s[wordSpans] = whole[wordSpans]
	if own, all := a.tests.bytes, j.rules.tests.bytes; own != nil && all != nil {
		s[*own] = whole[*all]
	}
	return s
}

// anyKeeps reports whether some policy keeps a trace, leaving aside the main rules' drop policies.
func (j *Judge) anyKeeps(t *trace) bool {
	if j.rules.anyVotes(t, false) {
		return true
	}
	if j.rules.added == nil {
		return false
	}
	for a, section := range j.rules.sections(t.Summary) {
		if view := j.view(t, a, section); a.anyVotes(view, false) && !a.anyVotes(view, true) {
			return true
		}
	}
	return false
}

// eachView visits each document in the order of Rules.documents, with nil for one that has seen none of the trace.
func (j *Judge) eachView(t *trace, visit func(*Rules, *trace)) {
	visit(j.rules, t)
	if j.rules.added == nil {
		return
	}
	for _, a := range j.rules.added.all {
		var view *trace
		for owner, section := range j.rules.sections(t.Summary) {
			if owner == a {
				view = j.view(t, a, section)
			}
		}
		visit(a.Rules, view)
	}
}
