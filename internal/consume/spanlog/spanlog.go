// Package spanlog reads the records of the input and of the by-trace topic as
// spans. It is the one place that knows how each of them is encoded.
package spanlog

import (
	"bytes"
	"context"
	"errors"
	"slices"

	"github.com/tailrace/tailrace/api"
	"github.com/tailrace/tailrace/internal/kafka"
	"github.com/tailrace/tailrace/internal/otlp"
	"github.com/tailrace/tailrace/internal/repartition"
)

// Log is safe for concurrent use.
type Log struct {
	Fetcher
	Encoding     otlp.Encoding // of the input
	ByTraceTopic string
	TenantHeader string
}

// New returns the log that a config describes.
func New(f Fetcher, cfg api.Config) *Log {
	return &Log{Fetcher: f, Encoding: kafka.EncodingOf(cfg.Kafka), ByTraceTopic: cfg.Kafka.ByTraceTopic, TenantHeader: cfg.Tenant.Header}
}

// maxTenant is well above the longest valid name, so a longer header stays invalid when it is cut.
const maxTenant = 1 << 10

// Record is a decoded record. It is valid only during its visit.
type Record struct {
	Raw *kafka.Record
	// Header has the tenant and the time of writing. Its other fields are set only in the by-trace topic.
	repartition.Header
	Fragments []otlp.Fragment
	Reader    *otlp.RecordReader // that the fragments belong to
	// Err says why the record cannot be read.
	Err error
	// Gone says that the record refers to spans that the input no longer has.
	Gone bool
}

// Read fetches once, and visits the records from the cursor on until visit returns false. If
// wanted is not nil, it is asked first, and the records that it refuses are not decoded.
// It may move the cursor forward. Neither function may block.
func (l *Log) Read(ctx context.Context, c *kafka.Cursor, maxBytes int, wanted func(*kafka.Record) bool, visit func(*Record) bool) (kafka.Extent, error) {
	var (
		record    Record
		reference *kafka.Record
		visited   bool
	)
	extent, err := Fetch(ctx, l.Fetcher, c, maxBytes, func(r *kafka.Record) bool {
		if wanted != nil && !wanted(r) {
			return true
		}
		l.decode(&record, c.Topic, r)
		if record.Kind != repartition.Reference {
			visited = true
			return visit(&record)
		}
		// Following it takes another fetch, and the visitor may hold a lock from its first visit until Read returns.
		c.Offset = r.Offset
		if !visited {
			reference = &kafka.Record{
				Offset: r.Offset, LeaderEpoch: r.LeaderEpoch, Timestamp: r.Timestamp, OpensBatch: true,
				Value: bytes.Clone(r.Value), Headers: bytes.Clone(r.Headers),
			}
		}
		return false
	})
	if record.Reader != nil {
		record.Reader.Release()
	}
	if reference != nil && err == nil {
		if err = l.follow(ctx, reference, visit); err == nil {
			c.Offset = reference.Offset + 1
		}
	}
	return extent, err
}

// decode fills a record, and keeps its reader for the next.
func (l *Log) decode(into *Record, topic string, r *kafka.Record) {
	encoding := otlp.Protobuf
	*into = Record{Raw: r, Reader: into.Reader}
	if topic == l.ByTraceTopic {
		into.Header = repartition.HeaderOf(r)
	} else {
		tenant := r.Headers.Get(l.TenantHeader)
		into.Kind, into.Written, into.Tenant = repartition.Spans, r.Timestamp, tenant[:min(len(tenant), maxTenant)]
		encoding = l.Encoding
	}
	if into.Kind == repartition.Spans {
		if into.Reader == nil {
			into.Reader = otlp.BorrowBoundedReader(encoding)
		}
		into.Fragments, into.Err = r.Split(into.Reader)
	}
}

// follow visits a reference as if it held the spans that it stands for.
func (l *Log) follow(ctx context.Context, reference *kafka.Record, visit func(*Record) bool) error {
	header, listed := repartition.HeaderOf(reference), repartition.Referenced(reference.Value)
	cursor, found := &kafka.Cursor{Partition: header.Source, Offset: header.Offset}, false
	_, err := Fetch(ctx, l.Fetcher, cursor, 1, func(r *kafka.Record) bool {
		found = r.Offset == header.Offset
		if found {
			var original Record
			l.decode(&original, header.Source.Topic, r)
			defer original.Reader.Release()
			fragments := slices.DeleteFunc(original.Fragments, func(f otlp.Fragment) bool { return !listed(f.ID) })
			visit(&Record{Raw: reference, Header: header, Fragments: fragments, Gone: len(fragments) == 0})
		}
		return false
	})
	_, gap := errors.AsType[*kafka.GapError](err)
	switch {
	case found:
		return nil
	case gap || kafka.IsMissingTopic(err) || err == nil && cursor.Offset > header.Offset:
		visit(&Record{Raw: reference, Header: header, Gone: true})
		return nil
	case err == nil:
		return kafka.ErrNothingSent
	}
	return err
}
