package kafka

import (
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"math"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kbin"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/tailrace/tailrace/internal/eventtime"
)

// The layout of a record batch, as far as we must know it to find the next.
const (
	lengthAt, lengthEnd = 8, 12
	magicAt             = 16
	checkedFrom         = 21

	codecBits        = 0x07
	logAppendTimeBit = 0x08
	transactionalBit = 0x10
	controlBit       = 0x20
)

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// walk visits the records of a fetch that are at or past the cursor and not aborted.
func (w *walker) walk(fetched *kmsg.FetchResponseTopicPartition) error {
	c, aborted := w.cursor, fetched.AbortedTransactions
	for rest := fetched.RecordBatches; len(rest) > magicAt; {
		size := lengthEnd + int(binary.BigEndian.Uint32(rest[lengthAt:]))
		if size > len(rest) {
			break // brokers cut the last batch at the size asked for
		}
		if rest[magicAt] != 2 {
			return fmt.Errorf("message format %d is from before Kafka 0.11", rest[magicAt])
		}
		raw, b := rest[:size], &w.batch
		rest = rest[size:]
		if err := b.UnsafeReadFrom(raw); err != nil {
			return fmt.Errorf("the batch at offset %d: %w", c.Offset, err)
		}
		next := b.FirstOffset + int64(b.LastOffsetDelta) + 1
		if next >= c.read.next {
			c.read = furthestRead{b.PartitionLeaderEpoch, next}
		}
		covers := func(t kmsg.FetchResponseTopicPartitionAbortedTransaction) bool {
			return t.ProducerID == b.ProducerID && t.FirstOffset < next
		}
		switch {
		case b.Attributes&controlBit != 0: // a marker ends its producer's transaction
			aborted = slices.DeleteFunc(aborted, covers)
		case next <= c.Offset || b.Attributes&transactionalBit != 0 && slices.ContainsFunc(aborted, covers):
		case crc32.Checksum(raw[checkedFrom:], castagnoli) != uint32(b.CRC):
			return fmt.Errorf("the batch at offset %d fails its checksum", b.FirstOffset)
		case !w.visitBatch(raw, next):
			return nil
		}
		c.Offset = max(c.Offset, next)
	}
	return nil
}

// walker holds what one walk reuses from record to record.
type walker struct {
	workspace
	cursor *Cursor
	visit  func(*Record) bool
	batch  kmsg.RecordBatch
	record Record
	// stopped says that the walk ended before the fetch did.
	stopped bool
}

// visitBatch reports whether to go on to the next batch.
func (w *walker) visitBatch(raw []byte, next int64) bool {
	b, c := &w.batch, w.cursor
	records, err := w.inflate(b.Records, kgo.CompressionCodecType(b.Attributes&codecBits))
	if errors.Is(err, errBusy) {
		w.stopped = true
		return false // the next fetch starts here, and may wait
	}
	w.visiting = true
	opens, appendTime := true, b.Attributes&logAppendTimeBit != 0
	record := &w.record
	*record = Record{LogAppendTime: appendTime, LeaderEpoch: b.PartitionLeaderEpoch, Compressed: b.Attributes&codecBits != 0, largeRecord: &w.log.largeRecord}
	// At under two spans to a record, kmsg's decoder would show in the profile: it opens every header.
	all := kbin.Reader{Src: records}
	// Unless compaction has left gaps, a record's place in the batch tells its offset, and skipping it takes only its length.
	dense := int64(b.NumRecords) == next-b.FirstOffset
	for place := b.FirstOffset; err == nil && len(all.Src) > 0 && c.Offset < next; place++ {
		r := kbin.Reader{Src: all.VarintBytes()}
		if dense && place < c.Offset && all.Ok() {
			continue
		}
		r.Int8() // unused
		millis, offset := b.FirstTimestamp+r.Varlong(), b.FirstOffset+int64(r.Varint())
		if r.Ok() && (offset < c.Offset || offset >= next) {
			continue
		}
		key, value := r.VarintBytes(), r.VarintBytes()
		if !r.Ok() {
			err = errors.New("a malformed record")
			break
		}
		if appendTime {
			millis = b.MaxTimestamp
		}
		record.Offset, record.Timestamp, record.OpensBatch = offset, timestamp(millis), opens
		record.Key, record.Value, record.Headers = key, value, r.Src
		c.Offset, opens = offset+1, false
		if !w.visit(record) {
			w.stopped = true
			return false
		}
	}
	if err == nil {
		return true
	}
	// One record stands for the rest of the batch.
	w.record = Record{
		Offset: max(c.Offset, b.FirstOffset), Timestamp: timestamp(b.MaxTimestamp), LogAppendTime: appendTime, LeaderEpoch: b.PartitionLeaderEpoch,
		Value: raw, OpensBatch: opens, Err: fmt.Errorf("the batch of offsets %d to %d: %w", b.FirstOffset, next-1, err),
	}
	c.Offset = next
	w.stopped = !w.visit(&w.record)
	return !w.stopped
}

// timestamp keeps any producer's idea of the time within what arithmetic can take.
func timestamp(millis int64) eventtime.Instant {
	return eventtime.Instant(min(max(millis, 0), math.MaxInt64/2/int64(time.Millisecond)) * int64(time.Millisecond))
}
