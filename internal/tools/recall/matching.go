package recall

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"time"

	"github.com/tailrace/tailrace/internal/export"
	"github.com/tailrace/tailrace/internal/otlp"
	"github.com/tailrace/tailrace/internal/policy"
	"github.com/tailrace/tailrace/internal/tools/replay"
	"github.com/tailrace/tailrace/internal/tools/topicscan"
	"github.com/tailrace/tailrace/internal/window"
)

// Matching recalls the traces that began within the range and that some rules keep. With merge, the partitions are merged wherever the spans lie.
func (r *Recall) Matching(ctx context.Context, rules *policy.Rules, memory int, merge bool) (*Report, error) {
	merging := replay.IfAnyMisplaced // what has been sent cannot be taken back
	if merge {
		merging = replay.Always
	}
	// Reading beyond both ends keeps them from cutting a trace.
	lookback := replay.Lookback(rules)
	read := r.Within.Widen(lookback)
	m := &matching{Recall: r, rules: rules, memory: memory, verdicts: new(topicscan.Verdicts)}
	if err := r.begin(ctx, nil); err != nil {
		return nil, err
	}
	in, err := r.Cluster.Input(ctx)
	if err == nil && !r.Force {
		m.verdicts, err = r.Cluster.Outstanding(ctx, in, read.Since)
	}
	if err == nil {
		m.plan, err = replay.PlanKafka(ctx, r.Cluster, read, lookback, merging)
	}
	if err != nil {
		return nil, err
	}
	err = topicscan.Each(ctx, m.plan.Streams, m.replay)
	m.report.Notes = slices.Concat(m.plan.Notes, m.stats.Shortfalls())
	return &m.report, r.finish(ctx, &m.report, err)
}

type matching struct {
	*Recall
	plan     *replay.Plan
	rules    *policy.Rules
	memory   int
	verdicts *topicscan.Verdicts

	mu     sync.Mutex
	report Report
	stats  replay.Stats
}

func (m *matching) replay(ctx context.Context, s *replay.Stream) error {
	ctx, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	// A trace's state is the highest of its records'. Most traces are simply unsent, and take no room here.
	states := map[otlp.TraceID]topicscan.State{}
	seen := func(r *replay.Record) {
		for i := range r.Fragments {
			id := r.Fragments[i].ID
			if state := m.verdicts.Of(id, r.Partition, r.Offset); state != topicscan.Unsent || m.verdicts.Knows(id) {
				states[id] = max(states[id], state)
			}
		}
	}
	// A window knows only roughly when a trace began, and may put that up to half a second early.
	within := topicscan.Range{Since: m.Within.Since.Add(-time.Second / 2), Until: m.Within.Until}
	begun := map[otlp.TraceID]*piecemeal{}
	trial := &replay.Trial{Rules: m.rules, Kept: func(t *window.Trace, first bool) {
		if first && within.Holds(t.Written) {
			state, known := states[t.ID]
			if !known {
				state = topicscan.Unsent
			}
			begun[t.ID] = &piecemeal{state: state}
		}
		if trace := begun[t.ID]; trace != nil {
			if err := m.recallPiece(ctx, trace, t); err != nil {
				fail(err)
			}
		}
	}}
	trial.Decided = func(d window.Decision) {
		if state, known := states[d.ID]; len(d.Refusals) > 0 && d.Previous == nil && (!known || state == topicscan.Unsent) {
			m.mu.Lock()
			defer m.mu.Unlock()
			m.report.OverLimit++
		}
	}
	err := m.plan.Run(ctx, s, m.memory, seen, trial)
	m.mu.Lock()
	defer m.mu.Unlock()
	m.stats.Add(trial.Stats)
	return cmp.Or(context.Cause(ctx), err)
}

// piecemeal is a kept trace, which comes in several pieces if it is large or has late spans.
type piecemeal struct {
	state  topicscan.State // at its first piece, so that late spans follow the others
	status Status          // under which the report counts it; empty at first
	spans  int             // in its pieces so far
}

// recallPiece routes each piece by itself, since the pieces of a trace can have different tenants.
func (m *matching) recallPiece(ctx context.Context, trace *piecemeal, t *window.Trace) error {
	piece := export.Trace{ID: t.ID, Parts: t.Parts, Verdict: t.Verdict, Rules: m.rules}
	var sentTo []string
	if verdict, _ := m.verdicts.Latest(t.ID); verdict != nil {
		sentTo = m.Takers(export.Trace{Parts: t.Parts, Verdict: *verdict})
	}
	trace.spans += t.Gathered
	status, to := m.choose(piece, trace.spans, trace.state, sentTo)
	piece, spans := m.narrow(piece, to)
	m.mu.Lock()
	if trace.status == "" || trace.status != Recalled && status != Unrouted {
		m.report.count(trace.status, -1, 0)
		m.report.count(status, 1, 0)
		trace.status = status
	}
	m.report.Spans += spans
	m.mu.Unlock()
	return m.send(ctx, piece, trace.spans, to)
}
