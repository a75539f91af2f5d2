package kafka

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"math"
	"slices"
	"testing"
	"time"

	"github.com/klauspost/compress/snappy/xerial"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/kversion"

	"github.com/tailrace/tailrace/internal/demo/fakes"
	"github.com/tailrace/tailrace/internal/testbed"
)

var (
	only       = Partition{"spans", 0}
	testLimits = Limits{Fetches: 2, FetchBytes: 1 << 20, BatchBytes: 8 << 20}
	allCodecs  = map[string]kgo.CompressionCodec{
		"none": kgo.NoCompression(), "gzip": kgo.GzipCompression(), "snappy": kgo.SnappyCompression(),
		"lz4": kgo.Lz4Compression(), "zstd": kgo.ZstdCompression(),
	}
)

func newLog(t *testing.T, broker *fakes.Broker, rack string, options ...kgo.Opt) (*Log, *fakes.Producer) {
	t.Helper()
	producer := testbed.Producer(t, broker.ListenAddrs(), only.Topic, options...)
	return NewLog(producer.Client, rack, testLimits), producer
}

func write(t *testing.T, producer *fakes.Producer, values ...string) {
	t.Helper()
	var records []*kgo.Record
	for _, v := range values {
		records = append(records, &kgo.Record{Value: []byte(v)})
	}
	testbed.Check(t, producer.SendRecords(t.Context(), records...))
}

// rest reads to the end, retrying as a reader would. Long values are given as their length.
func rest(t *testing.T, l *Log, c *Cursor) (values []string) {
	t.Helper()
	testbed.Eventually(t, "the end of the log", func() bool {
		return nil == l.ReadTo(t.Context(), c, math.MaxInt64, func(r *Record) bool {
			switch {
			case r.Err != nil:
				values = append(values, "unreadable")
			case len(r.Value) > 20:
				values = append(values, fmt.Sprint(len(r.Value)))
			default:
				values = append(values, string(r.Value))
			}
			return true
		})
	})
	return values
}

func expect(t *testing.T, got []string, want ...string) {
	t.Helper()
	if !slices.Equal(got, want) {
		t.Errorf("read %q, want %q", got, want)
	}
}

func TestEveryCompressionUpToTheLimit(t *testing.T) {
	for name, codec := range allCodecs {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			broker := testbed.Broker(t, only.Topic, 1, kfake.BrokerConfigs(map[string]string{"message.max.bytes": "100000000"}))
			l, producer := newLog(t, broker, "", kgo.ProducerBatchCompression(codec), kgo.ProducerBatchMaxBytes(32<<20))
			for _, size := range []int{1000, 7 << 20, 9 << 20, 2000} {
				write(t, producer, string(make([]byte, size)))
			}
			expect(t, rest(t, l, &Cursor{Partition: only}), "1000", "7340032", "unreadable", "2000")
		})
	}
}

func TestStoppingAndSkippingWithinABatch(t *testing.T) {
	l, producer := newLog(t, testbed.Broker(t, only.Topic, 1), "", kgo.ProducerLinger(time.Second))
	write(t, producer, "0", "1", "2", "3", "4", "5")
	c := &Cursor{Partition: only, Offset: 1}
	var got []string
	testbed.Check(t, l.ReadTo(t.Context(), c, 4, func(r *Record) bool {
		got, c.Offset = append(got, string(r.Value)), max(c.Offset, 3)
		return true
	}))
	expect(t, got, "1", "3")
	expect(t, rest(t, l, c), "4", "5")
}

func TestAbortedAndOpenTransactionsAreHidden(t *testing.T) {
	broker := testbed.Broker(t, only.Topic, 1)
	l, plain := newLog(t, broker, "")
	_, txn := newLog(t, broker, "", kgo.TransactionalID("a"))
	for i, commit := range []kgo.TransactionEndTry{kgo.TryAbort, kgo.TryCommit, kgo.TryAbort, kgo.TryCommit} {
		testbed.Check(t, txn.BeginTransaction())
		write(t, txn, fmt.Sprint("txn ", i))
		write(t, plain, fmt.Sprint("plain ", i))
		if i < 3 {
			testbed.Check(t, txn.EndTransaction(t.Context(), commit))
		}
	}
	expect(t, rest(t, l, &Cursor{Partition: only}), "plain 0", "txn 1", "plain 1", "plain 2")
}

func TestGaps(t *testing.T) {
	broker := testbed.Broker(t, only.Topic, 1)
	l, producer := newLog(t, broker, "")
	write(t, producer, "0", "1", "2", "3")
	testbed.Check(t, broker.DeleteRecords(only.Topic, 0, 2))
	for from, truncated := range map[int64]bool{1: false, 9: true} {
		c := &Cursor{Partition: only, Offset: from}
		_, err := l.Read(t.Context(), c, 1, nil)
		if gap, ok := errors.AsType[*GapError](err); !ok || *gap != (GapError{from, 2}) || gap.Truncated() != truncated {
			t.Errorf("from %d: %v", from, err)
		}
		expect(t, rest(t, l, c), "2", "3")
	}
}

// The epoch goes into commits as that of the furthest record that any owner has read.
func TestACursorHasNoEpochWhileItIsBehindAnOwnerWhoStoredNone(t *testing.T) {
	broker := testbed.Broker(t, only.Topic, 1)
	l, producer := newLog(t, broker, "")
	for _, value := range []string{"0", "1"} {
		write(t, producer, value)
	}
	testbed.Check(t, broker.DeleteRecords(only.Topic, 0, 1))
	c := CursorAt(only, Commit{}, 3)
	if _, err := l.Read(t.Context(), c, 1, nil); c.Offset != 1 {
		t.Fatal(err)
	}
	expect(t, rest(t, l, c), "1")
	behind := c.Epoch()
	write(t, producer, "2")
	expect(t, rest(t, l, c), "2")
	if behind != -1 || c.Epoch() != 0 {
		t.Errorf("the epoch was %d, and then %d", behind, c.Epoch())
	}
}

func TestANewLeaderWithAShorterLog(t *testing.T) {
	broker := testbed.Broker(t, only.Topic, 1, kfake.NumBrokers(2))
	l, producer := newLog(t, broker, "")
	write(t, producer, "0", "1", "2")
	c := &Cursor{Partition: only}
	rest(t, l, c)
	broker.ControlKey(int16(kmsg.OffsetForLeaderEpoch), func(request kmsg.Request) (kmsg.Response, error, bool) {
		response, _ := request.ResponseKind().(*kmsg.OffsetForLeaderEpochResponse)
		response.Topics = []kmsg.OffsetForLeaderEpochResponseTopic{{Topic: only.Topic, Partitions: []kmsg.OffsetForLeaderEpochResponseTopicPartition{{EndOffset: 1}}}}
		return response, nil, true
	})
	testbed.Check(t, broker.MoveTopicPartition(only.Topic, 0, 1-broker.LeaderFor(only.Topic, 0)))
	testbed.Eventually(t, "the truncation", func() bool {
		_, err := l.Read(t.Context(), c, 1, nil)
		gap, ok := errors.AsType[*GapError](err)
		return ok && *gap == GapError{3, 1}
	})
}

func TestReadingFromTheRecommendedReplica(t *testing.T) {
	broker := testbed.Broker(t, only.Topic, 1, kfake.NumBrokers(2))
	l, producer := newLog(t, broker, "zone-b")
	write(t, producer, "near")
	follower := 1 - broker.LeaderFor(only.Topic, 0)
	broker.SetFollowers(only.Topic, 0, []int32{follower})
	broker.ControlKey(int16(kmsg.Fetch), func(r kmsg.Request) (kmsg.Response, error, bool) {
		request, _ := r.(*kmsg.FetchRequest)
		response, _ := r.ResponseKind().(*kmsg.FetchResponse)
		response.Topics = []kmsg.FetchResponseTopic{{Partitions: []kmsg.FetchResponseTopicPartition{{PreferredReadReplica: follower}}}}
		return response, nil, request.Rack == "zone-b"
	})
	served := broker.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.Fetch}, Nodes: []int32{follower}, Observe: true, Count: -1})
	expect(t, rest(t, l, &Cursor{Partition: only}), "near")
	if served.Hits() == 0 {
		t.Error("the follower was not asked")
	}
}

// batchOf frames the records section of a batch, with a right checksum.
func batchOf(records []byte, codec kgo.CompressionCodecType) []byte {
	raw := (&kmsg.RecordBatch{Magic: 2, Attributes: int16(codec), LastOffsetDelta: 9, Length: int32(49 + len(records)), Records: records}).AppendTo(nil)
	binary.BigEndian.PutUint32(raw[magicAt+1:], crc32.Checksum(raw[checkedFrom:], castagnoli))
	return raw
}

func recordsOf(values ...string) (section []byte) {
	for i, v := range values {
		r := kmsg.Record{OffsetDelta: int32(i), Value: []byte(v)}
		r.Length = int32(len(r.AppendTo(nil)) - 1)
		section = r.AppendTo(section)
	}
	return section
}

func walked(batches []byte) (values []string, err error) {
	c, last := &Cursor{}, int64(-1)
	w := walker{workspace: workspace{log: &Log{limits: testLimits}}, cursor: c}
	defer w.release()
	w.visit = func(r *Record) bool {
		if r.Offset <= last || c.Offset <= r.Offset {
			panic(fmt.Sprintf("offset %d after %d, with the cursor at %d", r.Offset, last, c.Offset))
		}
		last = r.Offset
		if r.Err == nil {
			values = append(values, string(r.Value))
		}
		return true
	}
	err = w.walk(&kmsg.FetchResponseTopicPartition{RecordBatches: batches})
	return values, err
}

func TestBatchesAsBrokersSendThem(t *testing.T) {
	whole := batchOf(xerial.Encode(nil, recordsOf("from", "java")), kgo.CodecSnappy)
	got, err := walked(slices.Concat(whole, whole[:len(whole)-1]))
	testbed.Check(t, err)
	expect(t, got, "from", "java")

	if _, err := walked(bytes.Replace(whole, []byte("java"), []byte("lava"), 1)); err == nil {
		t.Error("a corrupt batch was read")
	}
}

// FuzzWalk holds the reader against franz-go's own.
func FuzzWalk(f *testing.F) {
	for _, codec := range allCodecs {
		compressor, err := kgo.DefaultCompressor(codec)
		testbed.Check(f, err)
		section, kind := recordsOf("one", "two"), kgo.CodecNone
		if compressor != nil {
			section, kind = compressor.Compress(new(bytes.Buffer), section)
		}
		f.Add(section, uint8(kind))
	}
	f.Fuzz(func(t *testing.T, section []byte, codec uint8) {
		_, _ = walked(section) // as batches, it must only not panic
		raw := batchOf(section, kgo.CompressionCodecType(codec&codecBits))
		got, err := walked(raw)
		testbed.Check(t, err)
		if len(got) == 0 {
			return
		}
		binary.BigEndian.PutUint32(raw[57:], math.MaxInt32) // the record count, which we do not need
		theirs, _ := kgo.ProcessFetchPartition(kgo.ProcessFetchPartitionOpts{DisableCRCValidation: true},
			&kmsg.FetchResponseTopicPartition{RecordBatches: raw}, kgo.DefaultDecompressor(), nil)
		var want []string
		for _, r := range theirs.Records {
			if r.Offset > 9 {
				return // outside its batch: we pass over it
			}
			want = append(want, string(r.Value))
		}
		if theirs.Err == nil && (len(want) > len(got) || !slices.Equal(got[:len(want)], want)) {
			t.Fatalf("read %q, franz-go %q", got, want)
		}
	})
}

func TestAQuotaIsWaitedOut(t *testing.T) {
	broker := testbed.Broker(t, only.Topic, 1)
	l, producer := newLog(t, broker, "")
	write(t, producer, "0")
	broker.ControlKey(int16(kmsg.Fetch), func(request kmsg.Request) (kmsg.Response, error, bool) {
		response, _ := request.ResponseKind().(*kmsg.FetchResponse)
		response.ThrottleMillis = 10
		return response, nil, true
	})
	c := &Cursor{Partition: only}
	if _, err := l.Read(t.Context(), c, 1, func(*Record) bool { return true }); err != nil || c.Offset != 1 {
		t.Errorf("at %d: %v", c.Offset, err)
	}
}

func TestAClusterWithoutTopicIDs(t *testing.T) {
	broker := testbed.Broker(t, only.Topic, 1)
	versions := kversion.Stable()
	versions.SetMaxKeyVersion(int16(kmsg.Metadata), 9) // tells no IDs, although fetches could take them
	versions.SetMaxKeyVersion(int16(kmsg.Produce), 12)
	l, producer := newLog(t, broker, "", kgo.MaxVersions(versions))
	write(t, producer, "by name")
	expect(t, rest(t, l, &Cursor{Partition: only}), "by name")
}

// A broker that reads from tiered storage gives up when the fetch's wait is over.
func TestAFetchAllowsForTieredStorageYetWaitsForNoRecords(t *testing.T) {
	broker := testbed.Broker(t, only.Topic, 1)
	l, _ := newLog(t, broker, "")
	asked := make(chan kmsg.FetchRequest, 1)
	broker.ControlKey(int16(kmsg.Fetch), func(r kmsg.Request) (kmsg.Response, error, bool) {
		request, _ := r.(*kmsg.FetchRequest)
		asked <- *request
		return nil, nil, false
	})
	_, err := l.Read(t.Context(), &Cursor{Partition: only}, 1, nil)
	testbed.Check(t, err)
	if request := <-asked; request.MinBytes != 0 || request.MaxWaitMillis < 1000 {
		t.Errorf("asked for at least %d bytes within %d ms", request.MinBytes, request.MaxWaitMillis)
	}
}

func TestATopicCreatedAgainIsReadFromItsStart(t *testing.T) {
	broker := testbed.Broker(t, only.Topic, 1)
	l, producer := newLog(t, broker, "")
	write(t, producer, "old")
	c := &Cursor{Partition: only}
	rest(t, l, c)
	testbed.Check(t, broker.DeleteTopic(only.Topic))
	testbed.Check(t, broker.CreateTopic(only.Topic, 1, nil))
	_, producer = newLog(t, broker, "")
	write(t, producer, "new", "and longer")
	expect(t, rest(t, l, c), "new", "and longer")
}

// A visitor may hold a lock that the holder of the large buffers is waiting for.
func TestAVisitorNeverWaitsForTheLargeBuffers(t *testing.T) {
	l, producer := newLog(t, testbed.Broker(t, only.Topic, 1), "", kgo.ProducerBatchCompression(kgo.ZstdCompression()), kgo.ProducerBatchMaxBytes(32<<20))
	write(t, producer, "small")
	write(t, producer, string(make([]byte, 3<<20)))
	c := &Cursor{Partition: only}
	l.large.Lock()
	_, err := l.Read(t.Context(), c, math.MaxInt, func(*Record) bool { return true })
	l.large.Unlock()
	if err != nil || c.Offset != 1 {
		t.Fatalf("at %d: %v", c.Offset, err)
	}
	expect(t, rest(t, l, c), "3145728")
}
