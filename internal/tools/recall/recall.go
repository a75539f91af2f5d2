// Package recall sends dropped traces to the backends after all.
package recall

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/tailrace/tailrace/api"
	"github.com/tailrace/tailrace/internal/export"
	"github.com/tailrace/tailrace/internal/otlp"
	"github.com/tailrace/tailrace/internal/tools/console"
	"github.com/tailrace/tailrace/internal/tools/resend"
	"github.com/tailrace/tailrace/internal/tools/topicscan"
)

// Recall is where traces come from, and where they go. It serves for one call.
type Recall struct {
	Cluster *topicscan.Cluster
	Sender  *resend.Sender // nil for a dry run
	Within  topicscan.Range
	// Force includes the traces that the service has sent, or has yet to judge or to send, and those recalled before.
	Force bool
	Routing
	// With Only, traces go to the backend of that name, whatever policies it asks for.
	Only string

	earlier map[otlp.TraceID][]topicscan.Recall
	ledger  *ledger
}

// Status is what became of a trace.
type Status string

// The statuses.
const (
	Recalled        Status = "recalled"
	AlreadySent     Status = "already sent"
	AlreadyRecalled Status = "already recalled"
	Pending         Status = "not judged yet"
	Owed            Status = "kept, and not acknowledged yet"
	Missing         Status = "not found"
	Unrouted        Status = "no backend takes it"
	Unacknowledged  Status = "not acknowledged"
)

// choose says what is to become of a trace, and which backends it must be sent to. It may be a piece,
// and through counts the trace's spans up to its end. SentTo are the backends that have it if its state is Sent.
func (r *Recall) choose(t export.Trace, through int, state topicscan.State, sentTo []string) (status Status, to []string) {
	to = r.Takers(t)
	if r.Only != "" {
		to = slices.DeleteFunc(r.Candidates(t), func(name string) bool { return name != r.Only })
	}
	switch {
	case len(to) == 0 && state == topicscan.Pending && !r.Force: // the verdict may yet find it a backend
		return Pending, nil
	case len(to) == 0:
		return Unrouted, nil
	case r.Force:
		return Recalled, to
	case state == topicscan.Sent:
		if to = slices.DeleteFunc(to, func(name string) bool { return slices.Contains(sentTo, name) }); len(to) == 0 {
			return AlreadySent, nil
		}
	}
	switch to = Lacking(to, r.earlier[t.ID], through); {
	case len(to) == 0:
		return AlreadyRecalled, nil
	case state == topicscan.Owed:
		return Owed, nil
	case state == topicscan.Pending:
		return Pending, nil
	}
	return Recalled, to
}

// begin reads the earlier recalls of some traces, or with nil of all in the range, and starts to note this one's.
func (r *Recall) begin(ctx context.Context, traces map[otlp.TraceID]*topicscan.Trace) (err error) {
	var names []string
	for _, b := range r.Backends {
		names = append(names, b.Name)
	}
	if r.Only != "" && !slices.Contains(names, r.Only) {
		return fmt.Errorf("the config has no backend named %q, only %q", r.Only, names)
	}
	if len(r.Backends) == 0 { // a dry run needs none, and then counts what any backend would take
		r.Backends = []api.Backend{{}}
	}
	r.ledger = newLedger()
	if r.Sender != nil {
		r.Sender.Delivered = r.ledger.acknowledge
	}
	if !r.Force {
		r.earlier, err = r.Cluster.Recalls(ctx, traces, r.Within.Since)
	}
	return err
}

// Traces recalls the named traces. A report may come with an error, and says what was done before it.
func (r *Recall) Traces(ctx context.Context, ids []otlp.TraceID) (*Report, error) {
	found, err := r.Cluster.Find(ctx, ids, r.Within)
	if err != nil {
		return nil, err
	}
	report, err := r.Found(ctx, ids, found)
	if report != nil && report.Missing+report.Pending > 0 {
		err = errors.Join(err, fmt.Errorf("%s could not be recalled", console.Count(report.Missing+report.Pending, "trace")))
	}
	return report, err
}

// Where recalls the traces that have a selected span in the range. It holds them all at once, so it sends none if there are more than limit.
func (r *Recall) Where(ctx context.Context, where topicscan.Where, limit int) (*Report, error) {
	var ids []otlp.TraceID
	met := map[otlp.TraceID]bool{}
	err := r.Cluster.Search(ctx, where, r.Within, func(id otlp.TraceID, _ topicscan.Part) bool {
		if !met[id] {
			ids, met[id] = append(ids, id), true
		}
		return len(ids) <= limit
	})
	if err != nil {
		return nil, err
	}
	if len(ids) > limit {
		return nil, fmt.Errorf("more than %s match, so none was sent; narrow the range with --since and --until, or raise --limit", console.Count(limit, "trace"))
	}
	if len(ids) == 0 {
		return &Report{DryRun: r.Sender == nil, Notes: []string{fmt.Sprintf("no span or resource in the range has %s=%s", where.Key, where.Value)}}, nil
	}
	found, err := r.Cluster.Find(ctx, ids, r.Within)
	if err != nil {
		return nil, err
	}
	return r.Found(ctx, ids, found)
}

// Found recalls traces that have been looked for. Those that are missing or pending are no error, and the report names them.
func (r *Recall) Found(ctx context.Context, ids []otlp.TraceID, found map[otlp.TraceID]*topicscan.Trace) (*Report, error) {
	err := r.begin(ctx, found)
	if err != nil {
		return nil, err
	}
	report, met := new(Report), map[otlp.TraceID]bool{}
	for _, id := range ids {
		if met[id] {
			continue
		}
		met[id] = true
		t := found[id]
		trace, spans := Exported(id, t), t.Spans()
		status, to := r.choose(trace, spans, t.State, r.Takers(trace))
		if spans == 0 {
			status = Missing
		} else if status == Recalled {
			trace, spans = r.narrow(trace, to)
		}
		report.count(status, 1, spans)
		report.Named = append(report.Named, Named{id.String(), status, spans, id})
		if status == Recalled {
			err = cmp.Or(err, r.send(ctx, trace, t.Spans(), to))
			if t.Cut {
				report.Notes = append(report.Notes, fmt.Sprintf("some spans of %s are no longer in Kafka", id))
			}
		}
	}
	return report, r.finish(ctx, report, err)
}

// send takes what choose has decided on a trace or a piece, even if that is no backend.
func (r *Recall) send(ctx context.Context, t export.Trace, through int, to []string) error {
	if r.Sender == nil {
		return nil
	}
	r.ledger.offer(t.ID, through, to)
	if len(to) == 0 {
		return nil
	}
	return r.Sender.Send(ctx, t, to...)
}

func (r *Recall) finish(ctx context.Context, report *Report, failure error) (err error) {
	report.DryRun = r.Sender == nil
	if !report.DryRun {
		report.Outcome, err = r.Sender.Wait(ctx)
		for i, n := range report.Named {
			if r.ledger.awaits(n.id) {
				report.Named[i].Status = Unacknowledged
			}
		}
		// The traces have arrived, so a failure to say so is no failure of the recall.
		if err := r.record(ctx); err != nil {
			report.Notes = append(report.Notes, "the recall could not be recorded, so a second one would send the same again: "+err.Error())
		}
	}
	return cmp.Or(failure, err, report.Err(), report.errUnrouted())
}

// record stores what the backends have acknowledged, even if the recall has failed or was interrupted.
func (r *Recall) record(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), 15*time.Second)
	defer cancel()
	for name, spans := range r.ledger.delivered() {
		if err := r.Cluster.RecordRecall(ctx, name, spans); err != nil {
			return err
		}
	}
	return nil
}
