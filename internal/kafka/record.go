package kafka

import (
	"iter"
	"strings"
	"sync"

	"github.com/twmb/franz-go/pkg/kbin"

	"github.com/tailrace/tailrace/api"
	"github.com/tailrace/tailrace/internal/eventtime"
	"github.com/tailrace/tailrace/internal/otlp"
)

// Record is a record as Log.Read lends it.
type Record struct {
	Offset    int64
	Timestamp eventtime.Instant
	// Compressed says that reading the record again means decompressing its batch again.
	Compressed bool
	// LogAppendTime says that the broker set Timestamp as it stored the record. Otherwise the producer chose it.
	LogAppendTime bool
	// LeaderEpoch is that of the leader that stored the record, or negative if the cluster keeps none.
	LeaderEpoch int32
	Key, Value  []byte
	Headers     Headers
	OpensBatch  bool // it is the first of its batch to be visited
	// Err, if set, says why the rest of a batch cannot be opened. Value is then the batch as Kafka stores it.
	Err error

	largeRecord sync.Locker // the lending Log's, for bounded readers
}

// EncodingOf returns the encoding of the input topics' records.
func EncodingOf(cfg api.Kafka) otlp.Encoding {
	if cfg.Encoding == api.EncodingJSON {
		return otlp.JSON
	}
	return otlp.Protobuf
}

// Split returns the record's spans by trace. Of the bounded readers of one Log, only one at a time has an unusually large record.
func (r *Record) Split(reader *otlp.RecordReader) ([]otlp.Fragment, error) {
	if r.Err != nil {
		return nil, r.Err
	}
	return reader.ReadLocking(r.Value, r.largeRecord)
}

// Headers are a record's headers as Kafka encodes them. Few readers want them.
type Headers []byte

// Get returns the value of a header, whatever the letter case of its key, or nil if there is none.
// Of several with that key it returns the last, as Kafka's own clients do.
func (h Headers) Get(key string) (value []byte) {
	for k, v := range h.All() {
		if len(k) == len(key) && (string(k) == key || strings.EqualFold(string(k), key)) {
			value = v
		}
	}
	return value
}

// All yields the keys and values, as far as they are well formed.
func (h Headers) All() iter.Seq2[[]byte, []byte] {
	return func(yield func(key, value []byte) bool) {
		r := kbin.Reader{Src: h}
		for n := r.Varint(); n > 0; n-- {
			if key, value := r.VarintBytes(), r.VarintBytes(); !r.Ok() || !yield(key, value) {
				return
			}
		}
	}
}
