package topicscan

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"log/slog"
	"maps"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/tailrace/tailrace/internal/kafka"
	"github.com/tailrace/tailrace/internal/otlp"
)

// A Recall says that a backend has acknowledged a trace that a tool sent.
type Recall struct {
	At      time.Time `json:"at"`
	Backend string    `json:"backend"`
	// Spans is how many of the trace's spans the recall found and dealt with. It includes all
	// tenants' spans, so it is not shown to those who may see only their own.
	Spans int `json:"-"`
}

// storedRecall is a record in the first partition of the journal's topic, where every sampler's login may write.
type storedRecall struct {
	Format  int            `json:"format"`
	Backend string         `json:"backend"`
	Spans   map[string]int `json:"spans"` // by trace ID
}

const recallFormat = 1

// recallKey is no partition's key in the journal, since a topic's name cannot hold #.
func (c *Cluster) recallKey() []byte { return []byte("recall#" + c.Config.GroupID) }

// RecordRecall notes that a backend has all that it should get of so many spans of each trace.
func (c *Cluster) RecordRecall(ctx context.Context, backend string, spans map[otlp.TraceID]int) error {
	const tracesInRecord = 10_000
	var records []*kgo.Record
	for ids := range slices.Chunk(slices.Collect(maps.Keys(spans)), tracesInRecord) {
		stored := storedRecall{Format: recallFormat, Backend: backend, Spans: map[string]int{}}
		for _, id := range ids {
			stored.Spans[id.String()] = spans[id]
		}
		value, err := json.Marshal(stored)
		if err != nil {
			return err
		}
		records = append(records, &kgo.Record{Topic: c.Config.VerdictsTopic, Key: c.recallKey(), Value: value})
	}
	in, err := c.Input(ctx)
	if err != nil {
		return err
	}
	if _, err := c.Log.Ensure(ctx, c.Config.VerdictsTopic, len(in.Partitions), c.Config.Topics); err != nil { // as the service would make it
		return err
	}
	connection, err := kafka.Options(c.Config, slog.New(slog.DiscardHandler))
	if err != nil {
		return err
	}
	producer, err := kafka.NewProducer(connection, false)
	if err != nil {
		return err
	}
	defer producer.Close()
	return producer.Write(ctx, records...)
}

// Recalls reads the recalls of some traces, oldest first. With nil traces, it reads those of all traces since a time.
func (c *Cluster) Recalls(ctx context.Context, traces map[otlp.TraceID]*Trace, since time.Time) (map[otlp.TraceID][]Recall, error) {
	recalls := map[otlp.TraceID][]Recall{}
	partitions, err := c.Log.Partitions(ctx, c.Config.VerdictsTopic)
	if kafka.IsMissingTopic(err) {
		return recalls, nil
	} else if err != nil || len(partitions) == 0 {
		return recalls, err
	}
	sections, err := c.Sections(ctx, []kafka.Partition{{Topic: c.Config.VerdictsTopic}}, Range{Since: since}.Widen(skew))
	if err != nil {
		return nil, err
	}
	var failure error
	for s, key := &sections[0], c.recallKey(); err == nil && s.Offset < s.End; {
		err = c.Fetch(ctx, s, fullFetch, func(r *kafka.Record) bool {
			var stored storedRecall
			if !bytes.Equal(r.Key, key) || json.Unmarshal(r.Value, &stored) != nil {
				return true
			}
			if stored.Format > recallFormat {
				failure = errors.New("a recall was recorded by a newer sampler")
			}
			for text, spans := range stored.Spans {
				recall := Recall{time.Unix(0, int64(r.Timestamp)).UTC(), stored.Backend, spans}
				if id, err := otlp.ParseTraceID(text); err == nil && (traces == nil || traces[id] != nil) && !slices.Contains(recalls[id], recall) {
					recalls[id] = append(recalls[id], recall)
				}
			}
			return true
		})
	}
	return recalls, errors.Join(err, failure)
}
