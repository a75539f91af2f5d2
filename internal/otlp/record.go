package otlp

import (
	"cmp"
	"sync"
)

// RecordReader splits the values of Kafka records by trace.
type RecordReader struct {
	scanner   Scanner
	json      bool
	converted []byte
}

// A reader's scratch space grows to its largest record, so they are shared
// rather than kept by each of hundreds of partitions.
var recordReaders = sync.Pool{New: func() any { return new(RecordReader) }}

// BorrowReader returns a reader of protobuf, or of OTLP/JSON. Release it when done.
func BorrowReader(json bool) *RecordReader {
	r, _ := recordReaders.Get().(*RecordReader)
	r.json = json
	return r
}

// Release ends the life of the reader and of all it returned.
func (r *RecordReader) Release() { recordReaders.Put(r) }

// Read is Scanner.Scan for a value in the reader's encoding. A tombstone has no pieces.
func (r *RecordReader) Read(value []byte) ([]Piece, error) {
	if r.json && len(value) > 0 {
		converted, err := FromJSON(r.converted[:0], value)
		if err != nil {
			return nil, err
		}
		r.converted, value = converted, converted
	}
	pieces, err := r.scanner.Scan(value)
	if err != nil {
		return nil, cmp.Or(Diagnose(value), err)
	}
	return pieces, nil
}

// Bundle is Scanner.Bundle for the last value read.
func (r *RecordReader) Bundle(place func(TraceID) int32) []Piece { return r.scanner.Bundle(place) }
