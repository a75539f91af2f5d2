package deadletters

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"slices"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/tailrace/tailrace/api"
	"github.com/tailrace/tailrace/internal/deadletter"
	"github.com/tailrace/tailrace/internal/export"
	"github.com/tailrace/tailrace/internal/export/delivery"
	"github.com/tailrace/tailrace/internal/kafka"
	"github.com/tailrace/tailrace/internal/kafka/partitioner"
	"github.com/tailrace/tailrace/internal/otlp"
	"github.com/tailrace/tailrace/internal/tools/console"
	"github.com/tailrace/tailrace/internal/tools/resend"
	"github.com/tailrace/tailrace/internal/tools/topicscan"
)

// maxValue keeps a record within the default limits of Kafka and of the client, which the original may have exceeded.
const maxValue = 990_000

// ProducerOptions are what Replay needs of its cluster's client.
func ProducerOptions(patience time.Duration) []kgo.Opt {
	return append(deadletter.ProducerOptions(),
		kgo.RecordPartitioner(kgo.ManualPartitioner()), kgo.RecordDeliveryTimeout(max(patience, time.Second)),
		kgo.MaxBufferedBytes(32<<20))
}

// Replay gives letters another try. It leaves them in their topic, and adds none.
type Replay struct {
	Cluster  *topicscan.Cluster
	Config   api.Config
	Patience time.Duration // as for resend.New
	DryRun   bool
	Log      *slog.Logger

	report Report
	left   reasons
	sender *resend.Sender // nil until a letter needs it

	mu      sync.Mutex
	failure error // of the first write to Kafka that failed
}

// Report is the result of a replay.
type Report struct {
	DryRun bool `json:"dry_run"`
	// Letters that went to the backend that had refused them, and to the input, to be sampled.
	ToBackends int `json:"to_backends"`
	ToInput    int `json:"to_input"`
	resend.Outcome
	Left []Reason `json:"left,omitempty"`
	// Next is the --since that leaves out the letters of this replay. It is set only if none failed.
	Next  time.Time `json:"next_since,omitzero"`
	Notes []string  `json:"notes,omitempty"`
}

// Run replays the chosen letters. The report comes even with an error, and says what was done before it.
func (r *Replay) Run(ctx context.Context, filter Filter) (*Report, error) {
	r.report, r.left, r.sender = Report{DryRun: r.DryRun}, reasons{}, nil
	var latest time.Time
	notes, err := walk(ctx, r.Cluster, filter, func(s stored) error {
		if s.time.After(latest) {
			latest = s.time
		}
		if s.Backend != "" {
			return r.toBackend(ctx, s.Letter)
		}
		return r.toInput(ctx, s.Letter)
	})
	err = cmp.Or(err, r.Cluster.Client.Flush(ctx))
	if r.sender != nil {
		outcome, failure := r.sender.Wait(ctx)
		r.sender.Close()
		r.report.Outcome, err = outcome, cmp.Or(err, failure)
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.report.Notes, r.report.Left = notes, r.left.sorted()
	if err = cmp.Or(err, r.failure, r.report.Err()); err != nil {
		return &r.report, err
	}
	if !r.DryRun && r.report.ToBackends+r.report.ToInput > 0 {
		r.report.Next = latest.Add(time.Millisecond)
	}
	if len(r.left) > 0 && !r.DryRun {
		err = errors.New("some letters cannot be replayed")
	}
	return &r.report, err
}

// toBackend sends kept spans to the one backend that refused them; the others have them.
func (r *Replay) toBackend(ctx context.Context, l deadletter.Letter) (err error) {
	if !slices.ContainsFunc(r.Config.Backends, func(b api.Backend) bool { return b.Name == l.Backend }) {
		r.left.add("the config has no backend named " + l.Backend)
		return nil
	}
	if r.report.ToBackends++; r.DryRun {
		return nil
	}
	if r.sender == nil {
		if r.sender, err = resend.New(r.Config, r.Patience, r.Log); err != nil {
			return err
		}
	}
	id, _ := partitioner.IDOf(l.Key) // every such letter has one
	return r.sender.Send(ctx, export.Trace{ID: id, Parts: []delivery.Part{{Request: l.Value, Tenant: l.Tenant}}}, l.Backend)
}

// toInput writes a record that was never judged back to its topic, unless it would only become a dead letter again.
func (r *Replay) toInput(ctx context.Context, l deadletter.Letter) error {
	reader := otlp.BorrowReader(kafka.EncodingOf(r.Cluster.Config))
	defer reader.Release()
	value, pieces, err := r.read(l, reader)
	if err != nil {
		r.left.add(err.Error())
		return nil
	}
	if r.report.ToInput++; r.DryRun {
		return nil
	}
	writeBack := func(value []byte) {
		r.produce(ctx, l.Tenant, &kgo.Record{Topic: l.Source.Topic, Partition: l.Source.Partition, Key: l.Key, Value: value})
	}
	if r.Cluster.Config.Encoding == api.EncodingJSON {
		writeBack(value)
		return nil
	}
	if _, hasKey := partitioner.IDOf(l.Key); hasKey {
		for part := range otlp.Split(value, maxValue) {
			writeBack(part)
		}
		return nil
	}
	// A span outside its trace's partition would start repartitioning.
	partitions, err := r.Cluster.Log.Partitions(ctx, l.Source.Topic)
	if err != nil {
		return err
	}
	for i := range pieces {
		if p := &pieces[i]; !p.ID.IsZero() {
			for record := range partitioner.Records(p, maxValue) {
				record.Topic, record.Partition = l.Source.Topic, partitioner.Place(p.ID, len(partitions))
				r.produce(ctx, l.Tenant, record)
			}
		}
	}
	return nil
}

func (r *Replay) produce(ctx context.Context, tenant string, record *kgo.Record) {
	if header := r.Config.Tenant.Header; tenant != "" && header != "" {
		record.Headers = append(record.Headers, kgo.RecordHeader{Key: header, Value: []byte(tenant)})
	}
	r.Cluster.Client.Produce(ctx, record, func(record *kgo.Record, err error) {
		r.mu.Lock()
		defer r.mu.Unlock()
		if err != nil && r.failure == nil {
			r.failure = fmt.Errorf("writing to %s: %w", record.Topic, err)
		}
	})
}

// read returns a letter's value in the input's encoding, and its traces.
func (r *Replay) read(l deadletter.Letter, reader *otlp.RecordReader) (value []byte, pieces []otlp.Fragment, err error) {
	k := r.Cluster.Config
	switch {
	case l.Kind != deadletter.KindRecord:
		return nil, nil, errors.New(l.Reason) // no setting mends broken spans or batches
	case !k.Reads()(l.Source.Topic):
		return nil, nil, fmt.Errorf("it came from %s, which is not in kafka.topics", l.Source.Topic)
	}
	value = l.Value
	if k.Encoding != api.EncodingJSON {
		if converted, err := otlp.FromJSON(nil, value); err == nil {
			value = converted
		} else if json.Valid(value) { // so the encoding is not what is wrong with it
			return nil, nil, err
		}
	}
	pieces, err = reader.Read(value)
	if err == nil && !slices.ContainsFunc(pieces, func(p otlp.Fragment) bool { return !p.ID.IsZero() }) {
		err = errors.New(l.Reason)
	}
	return value, pieces, err
}

// WriteText prints the report for people.
func (r *Report) WriteText(w io.Writer) error {
	var p console.Page
	sent, wrote := "Sent", "Wrote"
	if r.DryRun {
		sent, wrote = "Would send", "Would write"
	}
	if r.ToBackends > 0 {
		p.Line("%s %s to the backends, each to the one that had refused it.", sent, console.Count(r.ToBackends, "letter"))
		if !r.DryRun {
			p.Line("Acknowledged: %s. Refused again: %s.", console.Count(r.Sent, "span"), console.Count(r.Refused, "span"))
		}
	}
	if r.ToInput > 0 {
		p.Line("%s %s back to the input, to be sampled.", wrote, console.Count(r.ToInput, "record"))
	}
	if r.ToBackends+r.ToInput == 0 {
		p.Line("There is nothing to replay.")
	} else if !r.DryRun {
		p.Gap()
		p.Line("The letters stay in their topic, so the same command would repeat all of this.")
	}
	if !r.Next.IsZero() {
		p.Line("To replay only later ones, use --since %s", r.Next.Format(time.RFC3339Nano))
	}
	if len(r.Left) > 0 {
		p.Gap()
		p.Line("Left out, as they would fail again:")
		printReasons(&p, r.Left)
	}
	p.Notes(r.Notes)
	return p.Print(w)
}
