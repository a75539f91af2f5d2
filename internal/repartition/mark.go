package repartition

import (
	"encoding/binary"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/tailrace/tailrace/internal/kafka"
)

// Mark is the time that a record of the repartitioned topic carries.
type Mark struct {
	// Time, since the Unix epoch, is no earlier than when the record's spans were first written.
	Time time.Duration
	// A Watermark has no spans. It says that all those written before Time come earlier in the partition.
	Watermark bool
}

const markHeader = "tailrace"

// The header's first byte, which is also its version.
const kindSpans, kindWatermark = 1, 2

func (m Mark) header() kgo.RecordHeader {
	kind := byte(kindSpans)
	if m.Watermark {
		kind = kindWatermark
	}
	return kgo.RecordHeader{Key: markHeader, Value: binary.BigEndian.AppendUint64([]byte{kind}, uint64(m.Time))}
}

// MarkOf reads a record's mark, and reports false if it has none.
func MarkOf(r *kafka.Record) (Mark, bool) {
	for key, v := range r.Headers.All() {
		if string(key) == markHeader && len(v) == 9 && (v[0] == kindSpans || v[0] == kindWatermark) {
			return Mark{Time: time.Duration(binary.BigEndian.Uint64(v[1:])), Watermark: v[0] == kindWatermark}, true
		}
	}
	return Mark{}, false
}
