// Package kafka is how the sampler talks to Kafka: connection settings, reading
// any range of a partition, group membership and commits, and its own topics.
package kafka

import (
	"context"
	"errors"
	"fmt"
	"math"
	"sync"
	"time"
	"weak"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/tailrace/tailrace/internal/platform/loop"
)

// Partition names one partition of a topic.
type Partition struct {
	Topic string
	Index int32
}

func (p Partition) String() string { return fmt.Sprintf("%s/%d", p.Topic, p.Index) }

// Limits bound the memory of a Log.
type Limits struct {
	Fetches    int // how many may be in flight or being read
	FetchBytes int // the size of each, unless it takes the place of several; a single larger batch still comes whole
	BatchBytes int // the largest batch, once decompressed
}

// Log reads committed records from any offset of any partition. Following a
// topic, re-reading it and loading the journal all go through it.
//
// It sends its own fetch requests, because a polling client decompresses a
// whole response at once, which no setting bounds, and cannot stop or skip
// within it. Fetches never wait at the broker, so a few connections serve all
// partitions; Ends says when there is something to read.
type Log struct {
	client    *kgo.Client
	rack      string
	limits    Limits
	slots     *slots
	conns     *conns
	responses [1 + mostExtra]sync.Pool // of *[]byte, by the slots that they stand for

	lookupsMu sync.Mutex
	lookups   map[string]*lookup // the latest, by topic

	// The lock order is large, then any lock of a visitor's, then largeRecord. A visitor may also take
	// its lock last, provided that no other goroutine waits for largeRecord while it holds that lock.
	large       sync.Mutex // held while a batch outgrows the pooled buffers
	largeRecord sync.Mutex // held by a bounded reader while it has the fragments of an unusually large record
	// oversized is the last response that needed large. It serves the next, unless it has been collected.
	oversized weak.Pointer[[]byte]
}

// NewLog returns a Log that is safe for concurrent use. With a rack, it reads
// from the replica that the leader recommends.
func NewLog(client *kgo.Client, rack string, limits Limits) *Log {
	return &Log{client: client, rack: rack, limits: limits, slots: newSlots(limits.Fetches), conns: newConns(client), lookups: map[string]*lookup{}}
}

// Cursor is a reader's place in a partition. It is not safe for concurrent use.
type Cursor struct {
	Partition
	// Offset is the next to read. A visitor may raise it to skip ahead.
	Offset int64

	route   *route // nil until looked up, and after any error
	failed  bool   // the last read failed, so cached metadata may be stale
	read    furthestRead
	topicID [16]byte // the last that metadata gave
	extra   int      // how many further fetches' worth of bytes the next fetch would like
	empty   int      // fetches in a row that brought nothing, short of the end
}

// CursorAt returns a cursor at a commit, whose writer had read the records before seen. If the commit
// has an epoch, the first read returns a GapError if the log has lost any of those in the meantime.
func CursorAt(p Partition, c Commit, seen int64) *Cursor {
	return &Cursor{Partition: p, Offset: c.Offset, read: furthestRead{epoch: c.leaderEpoch(), next: seen}}
}

// Epoch is the leader epoch of the furthest batch that has been read, or -1 if that is not known.
func (c *Cursor) Epoch() int32 {
	if c.read.next == 0 {
		return -1
	}
	return c.read.epoch
}

// furthestRead is the leader epoch of a batch and the offset after it, which is zero before the first.
// It stays when the cursor goes back, since the reader still relies on what it has read.
type furthestRead struct {
	epoch int32
	next  int64
}

// Extent is what a fetch learned.
type Extent struct {
	End   int64 // the offset before which all transactions are decided
	Bytes int   // as transferred
}

// GapError says that the log lacks the offsets between From, which the reader had come to, and To.
// The cursor now stands at To, unless it had gone back to before a truncation.
type GapError struct{ From, To int64 }

// Truncated reports whether the log lost its end, in an unclean election or
// by being created again. Otherwise retention took its start.
func (e *GapError) Truncated() bool { return e.To < e.From }

func (e *GapError) Error() string {
	if e.Truncated() {
		return fmt.Sprintf("the log was truncated from offset %d to %d", e.From, e.To)
	}
	return fmt.Sprintf("retention deleted offsets %d to %d", e.From, e.To-1)
}

// Read fetches once, at most maxBytes if that is below the Log's limits, and
// visits the records from the cursor on until visit returns false. A record is
// valid only during its visit, which holds one of the Log's fetches and so must not block.
func (l *Log) Read(ctx context.Context, c *Cursor, maxBytes int, visit func(*Record) bool) (Extent, error) {
	extent, err := l.read(ctx, c, maxBytes, visit)
	if err != nil {
		c.route, c.failed = nil, true
		return Extent{}, fmt.Errorf("reading %s: %w", c.Partition, err)
	}
	return extent, nil
}

func (l *Log) read(ctx context.Context, c *Cursor, maxBytes int, visit func(*Record) bool) (Extent, error) {
	if c.route == nil || time.Now().After(c.route.expires) {
		if err := l.locate(ctx, c); err != nil {
			return Extent{}, err
		}
	}
	taken, release, err := l.slots.acquire(ctx, c.route.replica, min(c.extra, (maxBytes-1)/l.limits.FetchBytes))
	if err != nil {
		return Extent{}, err
	}
	defer release()
	w := walker{workspace: workspace{log: l, slots: taken}, cursor: c, visit: visit}
	defer w.release()
	began, from := time.Now(), c.Offset
	fetched, err := l.fetch(ctx, c, min(maxBytes, taken*l.limits.FetchBytes), &w.workspace)
	if err != nil {
		return Extent{}, err
	}
	took, extent := time.Since(began), Extent{End: fetched.LastStableOffset, Bytes: len(fetched.RecordBatches)}
	if err := w.walk(fetched); err != nil {
		return Extent{}, err
	}
	behind := c.Offset < extent.End && !w.stopped
	c.resize(behind, took)
	return extent, c.checkProgress(behind && c.Offset == from, extent.End)
}

const (
	// slowFetch is far more than a broker takes to serve a fetch from its own disks.
	slowFetch = 100 * time.Millisecond
	mostExtra = 15
)

// resize doubles the fetches of a cursor that is behind on a slow broker, where
// a fetch costs about the same whatever its size. WarpStream and tiered storage are such.
func (c *Cursor) resize(behind bool, took time.Duration) {
	switch {
	case !behind:
		c.extra = 0
	case took >= slowFetch:
		c.extra = min(2*c.extra+1, mostExtra)
	default: // it was slow only for a moment, as when our own process is busy
		c.extra /= 2
	}
}

// checkProgress fails once several fetches in a row were empty short of the end, which no broker reports as an error.
func (c *Cursor) checkProgress(empty bool, end int64) error {
	const tolerated = 2
	if !empty {
		c.empty = 0
		return nil
	}
	c.empty++
	if c.empty <= tolerated {
		return nil
	}
	return emptyFetchError(c.Offset, end)
}

func emptyFetchError(offset, end int64) error {
	return fmt.Errorf("%w: at offset %d of %d; if that part is in tiered storage, the broker's read of it is timing out", ErrNothingSent, offset, end)
}

const (
	readUncommitted, readCommitted = 0, 1

	// The versions of Fetch that we speak. The later one needs the topic's ID (KIP-516), which some clusters lack.
	fetchByName, fetchByID = 12, 13
)

func (l *Log) fetch(ctx context.Context, c *Cursor, maxBytes int, space *workspace) (*kmsg.FetchResponseTopicPartition, error) {
	partition := kmsg.NewFetchRequestTopicPartition()
	partition.Partition, partition.FetchOffset, partition.PartitionMaxBytes = c.Index, c.Offset, int32(maxBytes)
	partition.CurrentLeaderEpoch = c.route.epoch
	request := kmsg.NewPtrFetchRequest()
	request.ReplicaID, request.IsolationLevel, request.MaxBytes, request.Rack = -1, readCommitted, int32(maxBytes), l.rack
	// With no minimum size nothing waits, but for a read from tiered storage, which older brokers end at this time.
	request.MaxWaitMillis = 5000
	request.Version = fetchByID
	if c.route.topicID == noTopicID {
		request.Version = fetchByName
	}
	request.Topics = []kmsg.FetchRequestTopic{{Topic: c.Topic, TopicID: c.route.topicID, Partitions: []kmsg.FetchRequestTopicPartition{partition}}}

	address, known := c.route.addresses[c.route.replica]
	if !known {
		return nil, kerr.BrokerNotAvailable
	}
	response := kmsg.NewPtrFetchResponse()
	if err := l.conns.call(ctx, address, request, response, space.forResponse); err != nil {
		return nil, err
	}
	if err := kerr.ErrorForCode(response.ErrorCode); err != nil {
		return nil, err
	}
	if len(response.Topics) == 0 && response.ThrottleMillis > 0 { // over a quota
		if !loop.Sleep(ctx, time.Duration(response.ThrottleMillis)*time.Millisecond) {
			return nil, ctx.Err()
		}
		return l.fetch(ctx, c, maxBytes, space)
	}
	if len(response.Topics) != 1 || len(response.Topics[0].Partitions) != 1 {
		return nil, errors.New("the broker's answer left the partition out")
	}
	fetched, fromLeader := &response.Topics[0].Partitions[0], c.route.replica == c.route.leader
	switch err := kerr.ErrorForCode(fetched.ErrorCode); {
	case errors.Is(err, kerr.OffsetOutOfRange):
		return nil, l.outOfRange(ctx, c)
	case err != nil:
		return nil, err
	case fromLeader && fetched.PreferredReadReplica >= 0 && fetched.PreferredReadReplica != c.route.leader:
		c.route.replica = fetched.PreferredReadReplica // KIP-392
		return l.fetch(ctx, c, maxBytes, space)
	}
	return fetched, nil
}

// ReadTo reads on until the cursor reaches an offset, or the log's end if that
// comes first, or visit returns false. After a GapError it can be called again.
func (l *Log) ReadTo(ctx context.Context, c *Cursor, end int64, visit func(*Record) bool) error {
	for more := true; more && c.Offset < end; {
		before := c.Offset
		extent, err := l.Read(ctx, c, math.MaxInt, func(r *Record) bool {
			more = r.Offset < end
			if !more {
				c.Offset = r.Offset // not visited, so still to be read
				return false
			}
			more = visit(r)
			return more
		})
		if err != nil || c.Offset >= extent.End {
			return err
		}
		if more && c.Offset == before {
			return fmt.Errorf("reading %s: %w", c.Partition, emptyFetchError(c.Offset, extent.End))
		}
	}
	return nil
}
