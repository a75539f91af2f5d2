package anomaly

import (
	"cmp"
	"slices"
	"time"
)

// A Pass says how judging a trace may change the ceiling.
type Pass uint8

const (
	// First is for a trace's first verdict. It earns and spends.
	First Pass = iota
	// Again is for a trace that has grown since it was dropped. It earns nothing more.
	Again
	// Dry changes nothing.
	Dry
)

// A candidate is something unusual in a trace, for which it may be kept.
type candidate struct {
	Finding
	cause  cause
	minute uint16
	score  float64
}

// Scores are base-2 logarithms of ratios. A single outlier scores how far it is above the bound that its operation seldom
// exceeds, or how rare its set is. One that recurs scores how far it is above the usual bound, times its persistence.
// Both factors are capped, so that neither can make up for a lack of the other.
const (
	leastOutlier, leastLasting = 2, 0.5
	mostSize, mostPersistence  = 2.5, 2
	// lastingRarity is the mark for a set. It is the higher one there, since sound traffic too has runs of a rare set.
	lastingRarity = 2.5
)

// scored reports false for a candidate that is too slight to keep.
func (c candidate) scored(outlier, size, persistence float64) (candidate, bool) {
	c.score = min(size, mostSize) * min(persistence, mostPersistence)
	c.Lasting = c.score >= leastLasting
	if !c.Lasting {
		c.score = outlier
	}
	return c, c.Lasting || outlier >= leastOutlier
}

// LearnSet takes in a whole trace's set of operations. Call it once for each verdict, before Judge.
func (m *Model) LearnSet(p *Profile, start uint64) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.learnSet(p.set(), uint32(start/uint64(time.Second)))
}

// Judge returns the finding for which a whole trace is kept, or none. Start is when the trace began, in Unix nanoseconds.
// Refused says that it belongs to a lasting fault, and that the ceiling has no room for it. A nil ceiling has room for all.
func (m *Model) Judge(p *Profile, start uint64, ceiling *Ceiling, pass Pass) (f Finding, refused bool) {
	set, second := p.set(), uint32(start/uint64(time.Second))
	m.mu.Lock()
	defer m.mu.Unlock()
	if pass == First && ceiling != nil {
		ceiling.earn()
	}
	var room [suspectWords + 1]candidate
	candidates := m.appendCalls(room[:0], p)
	// Without a ceiling the question may be about a trace that the policy never judges, whose set would look new for ever.
	if ceiling != nil || m.sets.peek(set).traces > 0 {
		candidates = m.appendSet(candidates, set, minuteOf(second))
	}
	slices.SortStableFunc(candidates, func(a, b candidate) int { return cmp.Compare(b.rank(), a.rank()) })
	for _, c := range candidates {
		if ceiling == nil || m.pay(ceiling, c, pass) {
			return c.Finding, false
		}
		refused = refused || c.Lasting
	}
	return Finding{}, refused
}

// rank puts what lasts before what does not.
func (c candidate) rank() float64 {
	const aboveAny = 1000
	if c.Lasting {
		return aboveAny + c.score
	}
	return c.score
}

func (m *Model) appendCalls(dst []candidate, p *Profile) []candidate {
	for _, measure := range [...]int{repeats, ownTime, slowness} { // of equal scores, the first says most about the cause
		for _, word := range p.suspects(measure) {
			if word == 0 {
				continue
			}
			call := unpackSuspect(word)
			op := m.operations.find(call.operation)
			if op == nil || op.past == nil { // it has lost its place since
				continue
			}
			c := candidate{
				Finding: Finding{Kind: kinds[measure], Got: call.got, Usual: call.usual, Operation: call.operation},
				cause:   cause{kinds[measure], call.operation}, minute: call.minute,
			}
			norm := op.past.norms[measure]
			persistence := m.persistence(c.cause, c.minute, float64(op.past.share), norm[suspected].share())
			outlier := call.over(max(norm[seldom], call.usual))
			// An operation may have a slow kind of call by nature, which is no part of a fault that its other calls have.
			size := min(call.over(call.usual), outlier+1)
			if c, ok := c.scored(outlier, size, persistence); ok {
				dst = append(dst, c)
			}
		}
	}
	return dst
}

func (m *Model) appendSet(dst []candidate, key uint32, began uint16) []candidate {
	s := m.sets.peek(key)
	if !m.isRare(s) {
		return dst
	}
	c := candidate{Finding: Finding{Kind: RareSet, Got: Level(s.minutes.count())}, cause: cause{RareSet, key}, minute: began}
	rarity := m.rarity(s, began)
	if c, ok := c.scored(rarity, rarity-lastingRarity, m.persistence(c.cause, began, 0, 0)); ok {
		dst = append(dst, c)
	}
	return dst
}

// pay reports whether the ceiling has room for a trace, and spends on it unless the pass is dry.
func (m *Model) pay(ceiling *Ceiling, c candidate, pass Pass) bool {
	e := m.episodes.find(c.cause.in(c.minute))
	if e == nil {
		e = &episode{}
	}
	if !ceiling.allows(c, e.kept) {
		return false
	}
	if pass != Dry {
		ceiling.spend(c)
		e.kept++
	}
	return true
}
