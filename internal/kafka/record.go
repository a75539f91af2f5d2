package kafka

import (
	"encoding/binary"
	"iter"
	"time"

	"github.com/tailrace/tailrace/internal/otlp"
)

// Record is a record as Log.Read lends it.
type Record struct {
	Offset     int64
	Timestamp  time.Duration // since the Unix epoch
	Key, Value []byte
	Headers    Headers
	OpensBatch bool // it is the first of its batch to be visited
	// Err, if set, says why the rest of a batch cannot be opened. Value is then the batch as Kafka stores it.
	Err error
}

// Split returns the record's spans by trace.
func (r *Record) Split(reader *otlp.RecordReader) ([]otlp.Piece, error) {
	if r.Err != nil {
		return nil, r.Err
	}
	return reader.Read(r.Value)
}

// Headers are a record's headers as Kafka encodes them. Few readers want them.
type Headers []byte

// All yields the keys and values, as far as they are well formed.
func (h Headers) All() iter.Seq2[[]byte, []byte] {
	return func(yield func(key, value []byte) bool) {
		w := wireRecord{rest: h}
		for n := w.varint(); n > 0; n-- {
			if key, value := w.bytes(), w.bytes(); w.malformed || !yield(key, value) {
				return
			}
		}
	}
}

// wireRecord is a record within a batch. At under two spans to a record, kmsg's general decoder shows in the profile.
type wireRecord struct {
	offsetDelta, timestampDelta int64
	key, value                  []byte
	rest                        []byte // the headers, once the others are read
	malformed                   bool
}

// cut reads the first of some records, and returns the others.
func (w *wireRecord) cut(records []byte) (others []byte) {
	w.rest, w.malformed = records, false
	record := w.bytes()
	if len(record) == 0 {
		w.malformed = true
		return nil
	}
	others, w.rest = w.rest, record[1:] // past an unused byte
	w.timestampDelta, w.offsetDelta = w.varint(), w.varint()
	w.key, w.value = w.bytes(), w.bytes()
	return others
}

func (w *wireRecord) varint() int64 {
	v, n := binary.Varint(w.rest)
	if n <= 0 {
		w.malformed = true
		return 0
	}
	w.rest = w.rest[n:]
	return v
}

// bytes reads a length and that many bytes. A negative length stands for nil.
func (w *wireRecord) bytes() (b []byte) {
	switch n := w.varint(); {
	case n > int64(len(w.rest)):
		w.malformed = true
	case n >= 0:
		b, w.rest = w.rest[:n:n], w.rest[n:]
	}
	return b
}
