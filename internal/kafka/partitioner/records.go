// Package partitioner turns a request's traces into Kafka records that are keyed and
// placed exactly as by the collector's exporter with partition_traces_by_id,
// so that both can write to one topic and every trace stays in one partition.
package partitioner

import (
	"encoding/hex"
	"hash/fnv"
	"iter"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/tailrace/tailrace/internal/otlp"
)

// The headers of every record. They are for other consumers; the sampler reads the spans.
const (
	HeaderTraceID = "trace_id"  // the same as the key
	HeaderRole    = "span_role" // "root" if a span in the record has no parent, else "child"
)

// Framing is more than a batch of one record needs beyond the record's value,
// with room for a few further headers.
const Framing = 512

var root, child = []byte("root"), []byte("child")

// placeKey is Sarama's way, which the collector has kept.
func placeKey(key []byte, partitions int) int {
	hash := fnv.New32a()
	_, _ = hash.Write(key) // never fails
	p := int(int32(hash.Sum32())) % partitions
	return max(p, -p)
}

// Partitioner places a key where the collector does.
func Partitioner() kgo.Partitioner { return kgo.StickyKeyPartitioner(placeKey) }

// Place is the partition to which the collector sends a trace.
func Place(id otlp.TraceID, partitions int) int32 {
	var key [2 * len(id)]byte
	hex.Encode(key[:], id[:])
	return int32(placeKey(key[:], partitions))
}

// Records yields a copy of a fragment as one record or, if it exceeds maxValue
// bytes, as several. A record is yielded although it is too large if it is a
// single span, or spans with a huge resource or scope.
//
// Every trace's record repeats its resources, so the records of a request can
// be far larger than the request. Fragment.Size tells beforehand.
func Records(f *otlp.Fragment, maxValue int) iter.Seq[*kgo.Record] {
	return func(yield func(*kgo.Record) bool) {
		for part := range parts(f, maxValue) {
			if !yield(fill(new(kgo.Record), part, nil)) {
				return
			}
		}
	}
}

// parts yields a fragment, or the parts of it that fit in records.
func parts(f *otlp.Fragment, maxValue int) iter.Seq[*otlp.Fragment] {
	return func(yield func(*otlp.Fragment) bool) {
		if f.Size() <= maxValue {
			yield(f)
			return
		}
		var scanner otlp.Scanner
		for part := range otlp.Split(f.AppendTo(make([]byte, 0, f.Size())), maxValue) {
			fragments, _ := scanner.Scan(part) // one fragment, since these spans were scanned before
			if !yield(&fragments[0]) {
				return
			}
		}
	}
}

// fill copies a fragment into an empty record, given an empty buffer for its value.
func fill(r *kgo.Record, f *otlp.Fragment, value []byte) *kgo.Record {
	role := child
	if f.HasRoot() {
		role = root
	}
	r.Key, r.Value = hex.AppendEncode(r.Key, f.ID[:]), f.AppendTo(value)
	r.Headers = append(r.Headers, kgo.RecordHeader{Key: HeaderTraceID, Value: r.Key}, kgo.RecordHeader{Key: HeaderRole, Value: role})
	return r
}
