package policy

import (
	"fmt"
	"time"

	"github.com/tailrace/tailrace/api"
	"github.com/tailrace/tailrace/internal/otlp"
	"github.com/tailrace/tailrace/internal/policy/anomaly"
)

// unusual is the anomaly policy. Those of one document share a profile and a model, and each has a ceiling of its own.
type unusual struct {
	*profiling
	ceiling int // in trace.states
	part    Part
}

// profiling is where a document has its anomaly profile and its model.
type profiling struct {
	word  int // the first, in a summary
	model int // in trace.states
}

func (p *profiling) of(s Summary) *anomaly.Profile { return (*anomaly.Profile)(s[p.word:]) }

// How many operations a model has room for.
const mainOperations, tenantOperations = 1 << 14, 1 << 9

func (c *compiler) anomaly(b *api.Anomaly) node {
	c.selective = true
	c.budgets = append(c.budgets, c.part)
	if c.tests.profiling == nil {
		c.profile()
	}
	share, model := b.MaxPercentage/100, c.states[c.tests.profiling.model]
	identity := fmt.Sprint(c.prefix, c.path, " anomaly ", b.MaxPercentage)
	c.states = append(c.states, stateSpec{identity: identity, join: func(l *Learning, partitions int) state {
		ceiling := sharedIn(l, identity, func() *anomaly.Ceiling { return anomaly.NewCeiling(share) })
		return &sharedCeiling{model.join(l, partitions).(*sharedModel).Model, ceiling}
	}})
	return &unusual{c.tests.profiling, len(c.states) - 1, c.part}
}

// profile gives the document its model, and has every span folded into a profile.
// The model's identity has no policy's name or settings in it, so what is learnt outlives any change to them.
func (c *compiler) profile() {
	p := &profiling{word: c.layout.width, model: len(c.states)}
	for i := range anomaly.Words {
		c.layout.word(fmt.Sprint("anomaly ", i))
	}
	identity, operations := c.prefix+"anomaly model", mainOperations
	if c.tenant != "" {
		operations = tenantOperations
	}
	c.grouped++
	c.states = append(c.states, stateSpec{identity: identity, join: func(l *Learning, partitions int) state {
		return &sharedModel{Model: sharedIn(l, identity, func() *anomaly.Model { return anomaly.New(operations) }), partitions: partitions}
	}})
	c.tests.profiling = p
	c.tests.others = append(c.tests.others, func(_ Summary, scope *otlp.Scope, span *otlp.Span, scratch *scratch) {
		if scratch.observer != nil {
			scratch.observer.Add(scope, span)
		}
	})
}

// observe readies a scratch to fold the next spans into a document's summary, until endProfile. The document's
// states begin at first. A folder that has no states leaves the profile empty.
func (j *Judge) observe(s *scratch, t *spanTests, summary Summary, first int) {
	if t.profiling == nil || j.states == nil {
		return
	}
	if s.observer == nil {
		s.observer = new(anomaly.Observer)
	}
	shared := j.states[first+t.profiling.model].(*sharedModel)
	s.observer.Begin(shared.Model, t.profiling.of(summary), j.learning != nil)
	if j.paced {
		shared.clock.Advance(shared.Model, j.pace)
	}
}

func (s *scratch) endProfile() {
	if s.observer != nil {
		s.observer.End()
	}
}

// SetPace tells the judge the partition's pace at the spans that it folds next.
func (j *Judge) SetPace(pace time.Duration) {
	if j.paced && pace-j.pace < time.Second {
		return
	}
	j.pace, j.paced = pace, true
	j.teach()
}

// teach passes on to the models the spans that the judge has held back, so as to take their locks seldom.
func (j *Judge) teach() {
	if j.scratch.observer != nil {
		j.scratch.observer.Flush()
	}
	if j.added != nil && j.added.observer != nil {
		j.added.observer.Flush()
	}
}

var anomalyPasses = [...]anomaly.Pass{firstPass: anomaly.First, laterPass: anomaly.Again, dryPass: anomaly.Dry}

func (n *unusual) vote(t *trace, _ uint64) vote {
	if t.states == nil {
		return vote{keep: !t.partial || n.of(t.Summary).Promising()}
	}
	shared := t.states[n.ceiling].(*sharedCeiling)
	ceiling, pass := shared.Ceiling, anomalyPasses[t.pass]
	if !t.limited {
		ceiling, pass = nil, anomaly.Dry
	}
	if pass != anomaly.Dry && t.taught != shared.model { // a late span can change the set
		t.taught = shared.model
		shared.model.LearnSet(n.of(t.Summary), t.Summary[wordStart])
	}
	finding, refused := shared.model.Judge(n.of(t.Summary), t.Summary[wordStart], ceiling, pass)
	if refused {
		return t.refuse(n.part)
	}
	return vote{keep: finding.Kind != 0, finding: finding}
}

func (n *unusual) explain(e *evidence) string {
	return e.dependsOnTraffic("a span's duration, the number of calls to an operation, or the set of operations must be unusual for the traffic before it")
}

// sharedModel is one partition's hold on a model.
type sharedModel struct {
	*anomaly.Model
	clock      anomaly.Clock
	partitions int
}

func (*sharedModel) start(seconds) {}

// save bounds what all partitions write together to a few copies of a full model. Few models are nearly full, so most snapshots are whole.
func (s *sharedModel) save(w *writer, room int) {
	const copies, least = 8, 1 << 10
	*w = s.AppendSnapshot(*w, min(room, max(copies*s.SnapshotSize()/s.partitions, least)))
}

func (s *sharedModel) restore(r *reader, _ float64) { r.failed = s.Merge(r.take(len(r.rest))) != nil }

// footprint leaves the model to Learning.Footprint.
func (*sharedModel) footprint() int { return 32 }

// sharedCeiling is one partition's hold on a policy's ceiling.
type sharedCeiling struct {
	model *anomaly.Model
	*anomaly.Ceiling
}

func (*sharedCeiling) start(seconds) {}

func (s *sharedCeiling) save(w *writer, _ int) {
	judged, savings := s.model.Savings(s.Ceiling)
	w.word(judged)
	w.numbers(savings)
}

func (s *sharedCeiling) restore(r *reader, _ float64) {
	if judged, savings := r.word(), r.amount(); !r.failed {
		s.model.MergeSavings(s.Ceiling, judged, savings)
	}
}

func (*sharedCeiling) footprint() int { return 16 }
