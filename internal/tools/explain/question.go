package explain

import (
	"context"
	"fmt"

	"github.com/tailrace/tailrace/internal/otlp"
	"github.com/tailrace/tailrace/internal/tools/console"
	"github.com/tailrace/tailrace/internal/tools/recall"
	"github.com/tailrace/tailrace/internal/tools/replay"
	"github.com/tailrace/tailrace/internal/tools/topicscan"
)

// Question is what the command line asks.
type Question struct {
	ID     otlp.TraceID
	Within topicscan.Range
	// Voters are the rules whose votes are shown. If nil, the Live ones are.
	Voters  *replay.Candidate
	Live    replay.LiveRules
	Routing recall.Routing
	// Recall is the recall command with the flags that it needs to find the same trace.
	Recall string
}

// Answer finds the trace, its verdict and its recalls.
func (q Question) Answer(ctx context.Context, cluster *topicscan.Cluster) (*Report, error) {
	found, err := cluster.Find(ctx, []otlp.TraceID{q.ID}, q.Within)
	if err != nil {
		return nil, err
	}
	t := found[q.ID]
	if len(t.Parts) == 0 && t.Verdict == nil {
		return nil, fmt.Errorf("trace %s is in no partition of the input: it never reached Kafka, retention has deleted it, or it is outside --since and --until", q.ID)
	}
	recalls, err := cluster.Recalls(ctx, found, q.Within.Since)
	if err != nil {
		return nil, err
	}
	r := Describe(q.ID, t, recalls[q.ID])
	r.NoteRouting(q.Routing, recall.Exported(q.ID, t))
	r.Advice = q.advice(t, r.Recalls)
	voters := q.Voters
	if voters == nil {
		if voters, err = q.Live(ctx); err != nil {
			r.Notes = append(r.Notes, "there are no votes without --rules: "+err.Error())
		}
	}
	if voters != nil && len(t.Parts) > 0 {
		r.AddVotes(voters.Name, Votes(voters.Rules, q.ID, t.Parts))
	}
	return r, nil
}

// advice is empty unless a recall would send something.
func (q Question) advice(t *topicscan.Trace, recalls []topicscan.Recall) string {
	trace := recall.Exported(q.ID, t)
	command, takers, candidates := q.Recall, q.Routing.Takers(trace), q.Routing.Candidates(trace)
	if len(candidates) == 0 || t.State > topicscan.Unsent || t.State == topicscan.Sent && len(takers) > 0 {
		return ""
	}
	if len(takers) == 0 { // each backend asks for the traces of some policy
		takers = candidates[:1]
		command += " --backend " + console.ShellWord(takers[0])
	}
	if len(recall.Lacking(takers, recalls, t.Spans())) == 0 {
		return ""
	}
	return command + " " + q.ID.String()
}
