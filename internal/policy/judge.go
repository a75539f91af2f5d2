package policy

import (
	"cmp"
	"time"

	"github.com/tailrace/tailrace/api"
	"github.com/tailrace/tailrace/internal/otlp"
	"github.com/tailrace/tailrace/internal/policy/anomaly"
)

// Judge applies rules to the traces of one partition. It is not safe for concurrent use.
type Judge struct {
	rules      *Rules
	partitions int
	states     []state       // one for each of rules.states
	started    bool          // the states have been told the time
	learning   *Learning     // nil in a Folder, which teaches nothing
	pace       time.Duration // as SetPace was told it, to within a second
	paced      bool
	scratch    scratch
	added      *addedScratch // nil without additions
	keepers    keepers
	wish       Wish  // only during Grant
	trace      trace // reused, since nodes take its address
}

// NewJudge returns a judge that carries 1/partitions of each fleet-wide budget.
// It takes over from previous, if that is not nil, what unchanged policies have
// spent and learnt; previous must then decide no more.
// It learns with the same judges as previous, or else alone.
func (r *Rules) NewJudge(partitions int, previous *Judge) *Judge {
	if previous != nil {
		previous.teach()
		return previous.learning.newJudge(r, partitions, previous)
	}
	return new(Learning).NewJudge(r, partitions)
}

// NewJudge returns a partition's first judge, which learns together with the others that come from l.
func (l *Learning) NewJudge(r *Rules, partitions int) *Judge { return l.newJudge(r, partitions, nil) }

func (l *Learning) newJudge(r *Rules, partitions int, previous *Judge) *Judge {
	j := &Judge{rules: r, learning: l, partitions: max(partitions, 1), states: make([]state, len(r.states)), scratch: r.tests.newScratch(r.layout.width)}
	j.added = r.added.newScratch()
	inherited := map[string]state{}
	if previous != nil && previous.partitions == j.partitions {
		for i, spec := range previous.rules.states {
			inherited[spec.identity] = previous.states[i]
		}
	}
	for i, spec := range r.states {
		j.states[i] = inherited[spec.identity]
		if j.states[i] == nil {
			j.states[i] = j.newState(spec)
		}
	}
	if previous != nil && previous.partitions != j.partitions {
		_ = j.Restore(previous.Snapshot()) // this rescales the states, and cannot refuse what was just written
	}
	return j
}

// Footprint estimates the bytes that the judge holds, apart from the rules and its Learning, which judges share.
func (j *Judge) Footprint() int {
	const fixed, perState = 1024, 16
	size := fixed + j.scratch.footprint() + j.keepers.size + cap(j.keepers.list)
	if j.added != nil {
		size += j.added.footprint() + cap(j.added.name)
	}
	for _, s := range j.states {
		size += perState + s.footprint()
	}
	return size
}

func (j *Judge) consider(id otlp.TraceID, s Summary, at time.Duration, p pass) *trace {
	j.trace = trace{Summary: s, id: id, at: at, states: j.states, limited: true, pass: p, chance: j.rules.chanceOf(id, s), refusals: j.trace.refusals[:0]}
	return &j.trace
}

func (j *Judge) start(at time.Duration) {
	if j.started {
		return
	}
	j.started = true
	for _, state := range j.states {
		state.start(at.Seconds())
	}
}

// Decide judges a whole trace and spends budgets on it. at is
// the partition's pace, from any origin; where it steps back, budgets stand still.
func (j *Judge) Decide(id otlp.TraceID, s Summary, at time.Duration) Verdict {
	j.start(at)
	j.teach()
	return j.judge(j.consider(id, s, at, firstPass))
}

// Reconsider judges a trace again after late spans. The summary covers all of its spans, early and late.
//
// A trace that was sent is still sent, and spends nothing more. Only its threshold and
// its credit may improve, and they then apply to the late spans alone.
func (j *Judge) Reconsider(id otlp.TraceID, whole Summary, previous Verdict, at time.Duration) Verdict {
	if j.rules.Final(previous) {
		j.trace.refusals = j.trace.refusals[:0]
		return previous
	}
	j.start(at)
	if !previous.Sends() {
		v := j.judge(j.consider(id, whole, at, laterPass))
		v.LostDraw = v.LostDraw || previous.LostDraw
		return v
	}
	// The late spans are sent if either verdict sends them, so their chance is the better of the two.
	v := j.judge(j.consider(id, whole, at, dryPass))
	if !v.Sends() || v.Threshold >= previous.Threshold {
		return previous
	}
	if v.Outcome == Kept {
		previous.credit(v.Policy, v.Child)
		previous.FollowLinks = previous.FollowLinks || v.FollowLinks
	}
	previous.Threshold = v.Threshold
	return previous
}

// Final reports whether late spans simply follow a verdict. Otherwise they call for Reconsider.
// Under use_tracestate, a trace that was kept by chance is not final: its late spans may have a better chance.
func (r *Rules) Final(v Verdict) bool {
	if v.Sends() {
		return !r.useTracestate || v.Threshold == 0
	}
	return v.Outcome == Vetoed
}

// judge returns the verdict of the policies, as enforce_percentage and use_tracestate amend it.
func (j *Judge) judge(t *trace) Verdict {
	v := j.poll(t)
	if v.Outcome != Unmatched {
		t.refusals = t.refusals[:0]
	}
	switch {
	case j.rules.forwards(t.id):
		v.Unenforced, v.Threshold = true, 0 // all of these are sent, so each stands only for itself
	case v.Outcome == Unmatched && j.rules.useTracestate:
		v.LostDraw = v.Policy != "" || j.hadChance(t)
	}
	return v
}

// hadChance reports whether the policies would keep the trace if it won every draw.
// That a draw refused it is not enough, since the rest of an and may refuse the winners too.
func (j *Judge) hadChance(t *trace) bool {
	t.limited, t.pass, t.chance = false, dryPass, chance{consistent: true, randomness: never - 1}
	return j.anyKeeps(t)
}

// enforcementSeed keeps enforce_percentage's choice of traces independent of every policy's.
const enforcementSeed = 0x656e666f726365

func (r *Rules) forwards(id otlp.TraceID) bool {
	return r.enforced > 0 && hashID(id, enforcementSeed) < r.enforced
}

// poll asks the main rules' policies, then the additions, then any wish, and then the ceiling.
func (j *Judge) poll(t *trace) Verdict {
	r := j.rules
	j.keepers.reset()
	e := j.elect(r, t)
	if r.added != nil && e.Outcome != Vetoed {
		e = j.pollAdded(t, e)
	}
	if !j.wish.IsZero() && e.Outcome != Vetoed {
		e = j.pollWish(t, e)
	}
	if e.Outcome != Kept {
		return e.Verdict
	}
	e.FollowLinks = r.FollowLinks && e.forContent
	e.Others = j.keepers.except(e.Policy)
	if r.ceiling != nil {
		return r.ceiling.apply(t, e.Verdict, e.picked)
	}
	return e.Verdict
}

// election is the verdict of a document's policies.
type election struct {
	Verdict
	picked bool // it ranks above the traces kept by chance
	// forContent means that some policy keeps it for certain and for what is in it, even one that sample_on_first_match passed over.
	forContent bool
}

// elect asks one document's policies, and adds those that keep the trace to the keepers.
func (j *Judge) elect(r *Rules, t *trace) election {
	if r.tooLarge(t.Summary) {
		return election{Verdict: Verdict{Outcome: Vetoed, Policy: api.SizeLimitName}}
	}
	for i := range r.policies {
		if p := &r.policies[i]; p.drop && p.vote(t, t.chance.upstream).keep {
			return election{Verdict: Verdict{Outcome: Vetoed, Policy: p.name}}
		}
	}
	var verdict Verdict
	var finding anomaly.Finding
	picked, forContent := false, false
	for i := range r.policies {
		p := &r.policies[i]
		// After the first match, policies are asked only to fill Verdict.Others, which must change no state.
		settled := r.firstMatch && verdict.Outcome == Kept
		if p.drop || settled && p.stateful {
			continue
		}
		v := p.vote(t, t.chance.upstream)
		if !v.keep {
			continue
		}
		j.keepers.add(p.name)
		selected := v.threshold == 0 && p.selective && !v.unselective
		forContent = forContent || selected
		if settled {
			continue
		}
		// The credit goes to the policy most likely to keep the trace, since that is its real chance.
		if verdict.Outcome != Kept || v.threshold < verdict.Threshold {
			verdict = Verdict{Outcome: Kept, Policy: p.name, Child: v.child, Threshold: v.threshold}
		}
		picked = picked || selected
		finding = cmp.Or(finding, v.finding)
	}
	verdict.Finding = finding
	return election{verdict, picked, forContent}
}

func (r *Rules) tooLarge(s Summary) bool {
	return r.sizeLimit > 0 && s[*r.tests.bytes] > r.sizeLimit
}

// Leans reports whether a trace would be sent as it stands, if every budget had room.
func (j *Judge) Leans(id otlp.TraceID, s Summary) bool {
	t := j.consider(id, s, 0, dryPass)
	t.states, t.limited, t.partial = nil, false, true
	return j.anyKeeps(t) && !j.rules.anyVotes(t, true) || j.rules.forwards(id)
}

// anyVotes reports whether one of the drop policies matches a trace, or one of the others.
func (r *Rules) anyVotes(t *trace, drop bool) bool {
	for i := range r.policies {
		if p := &r.policies[i]; p.drop == drop && p.vote(t, 0).keep {
			return true
		}
	}
	return false
}
