package consume

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kbin"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/tailrace/tailrace/internal/eventtime"
	"github.com/tailrace/tailrace/internal/kafka"
)

const simBrokers = 3

// simLog is one partition of the simulated Kafka.
type simLog struct {
	records []simRecord
	end     int64
}

type simRecord struct {
	kafka.Record
	spans  []*simSpan
	stored time.Time
}

// from returns the records from an offset on.
func (l *simLog) from(offset int64) []simRecord {
	i, _ := slices.BinarySearchFunc(l.records, offset, func(r simRecord, offset int64) int { return cmp.Compare(r.Offset, offset) })
	return l.records[i:]
}

// store appends a record. The caller holds the world's lock.
func (w *world) store(p kafka.Partition, r simRecord) int64 {
	l := w.topics[p.Topic][p.Index]
	r.Offset, r.stored, r.OpensBatch = l.end, time.Now(), true
	l.records, l.end = append(l.records, r), l.end+pick[int64](w, 1, 1, 1, 1, 2, 40) // transaction markers leave gaps
	return r.Offset
}

func (w *world) grow(topic string, partitions int) {
	for len(w.topics[topic]) < partitions {
		w.topics[topic] = append(w.topics[topic], new(simLog))
	}
}

func (w *world) logOf(p kafka.Partition) *simLog {
	if int(p.Index) >= len(w.topics[p.Topic]) {
		return nil
	}
	return w.topics[p.Topic][p.Index]
}

func (w *world) partitionsOf(topics ...string) (all []kafka.Partition) {
	for _, topic := range topics {
		for i := range w.topics[topic] {
			all = append(all, kafka.Partition{Topic: topic, Index: int32(i)})
		}
	}
	return all
}

var errDown = errors.New("the broker does not answer")

// anyBroker stands for a request that any broker can answer, or the group's coordinator.
const anyBroker = -1

func (w *world) isDown(broker int32) bool {
	if broker == anyBroker {
		return !slices.Contains(w.down[:], false)
	}
	return w.down[broker%simBrokers]
}

// call makes a request to a broker, which takes time on the way there and back. Do runs under the world's lock.
func (r *replica) call(ctx context.Context, broker int32, do func() error) error {
	travel := func() error {
		r.mu.Lock()
		delay := r.within(4 * time.Millisecond)
		if r.chance(r.slowShare) {
			r.seen["slow answer"]++
			delay = r.within(wait * 3 / 4)
		}
		r.mu.Unlock()
		return r.await(ctx, delay)
	}
	if err := travel(); err != nil {
		return err
	}
	r.mu.Lock()
	err := errDown
	if !r.isDown(broker) && !r.killed {
		err = do()
	}
	r.mu.Unlock()
	return cmp.Or(travel(), err)
}

// await sleeps, and goes on sleeping while the replica is frozen.
func (r *replica) await(ctx context.Context, delay time.Duration) error {
	for delay > 0 || ctx.Err() != nil {
		select {
		case <-time.After(delay):
		case <-ctx.Done():
			return ctx.Err()
		}
		r.mu.Lock()
		delay = time.Until(r.frozenUntil)
		r.mu.Unlock()
	}
	return nil
}

func (r *replica) Read(ctx context.Context, c *kafka.Cursor, maxBytes int, visit func(*kafka.Record) bool) (extent kafka.Extent, err error) {
	var records []simRecord
	next := c.Offset
	err = r.call(ctx, c.Index, func() error {
		l := r.logOf(c.Partition)
		if l == nil {
			return kerr.UnknownTopicOrPartition
		}
		all := l.from(c.Offset)
		n := min(len(all), 1+r.rng.IntN(min(maxBytes, 60)))
		records, extent.End, next = all[:n], l.end, max(l.end, c.Offset)
		if n < len(all) {
			next = all[n].Offset
		}
		return nil
	})
	if err != nil {
		return extent, err
	}
	extent.Bytes = len(records)
	for _, record := range records {
		if record.Offset < c.Offset {
			continue
		}
		c.Offset = record.Offset + 1
		if !visit(&record.Record) {
			return extent, nil
		}
	}
	c.Offset = max(c.Offset, next)
	return extent, nil
}

func (r *replica) Written(ctx context.Context, partitions []kafka.Partition) (map[kafka.Partition]int64, error) {
	ends := map[kafka.Partition]int64{}
	if err := r.call(ctx, partitions[0].Index, func() error {
		for _, p := range partitions {
			if r.logOf(p) == nil {
				return kerr.UnknownTopicOrPartition
			}
			ends[p] = r.logOf(p).end
		}
		return nil
	}); err != nil {
		return nil, err
	}
	return ends, nil
}

func (r *replica) Partitions(ctx context.Context, topics ...string) (all []kafka.Partition, err error) {
	err = r.call(ctx, anyBroker, func() error {
		if all = r.partitionsOf(topics...); all == nil {
			return kerr.UnknownTopicOrPartition
		}
		return nil
	})
	return all, err
}

func (r *replica) ByLeader(_ context.Context, partitions []kafka.Partition) [][]kafka.Partition {
	byLeader := map[int32][]kafka.Partition{}
	for _, p := range partitions {
		byLeader[p.Index%simBrokers] = append(byLeader[p.Index%simBrokers], p)
	}
	return slices.Collect(maps.Values(byLeader))
}

func (r *replica) Retention(context.Context, string) (time.Duration, error) { return time.Hour, nil }

func (r *replica) Ensure(ctx context.Context, topic string, partitions int, _ []string) (existing int, err error) {
	err = r.call(ctx, anyBroker, func() error {
		if r.topics[topic] == nil {
			r.grow(topic, partitions)
		}
		existing = len(r.topics[topic])
		return nil
	})
	return existing, err
}

// Write stores each broker's records apart, as Kafka does. They may land after the writer
// has given up, and now and then the writer does not hear that they did.
func (r *replica) Write(ctx context.Context, records ...*kgo.Record) error {
	type answer struct {
		offsets map[*kgo.Record]int64
		err     error
	}
	byBroker := map[int32][]*kgo.Record{}
	for _, record := range records {
		byBroker[record.Partition%simBrokers] = append(byBroker[record.Partition%simBrokers], record)
	}
	answers := make(chan answer, len(byBroker))
	for broker, some := range byBroker {
		r.background.Go(func() {
			offsets := map[*kgo.Record]int64{}
			err := r.call(context.WithoutCancel(ctx), broker, func() error {
				for _, record := range some {
					offsets[record] = r.storeOwn(record)
				}
				if r.chance(r.lostShare) {
					r.seen["write stored twice"]++
					return errDown
				}
				return nil
			})
			answers <- answer{offsets, err}
		})
	}
	for range byBroker {
		select {
		case a := <-answers:
			if a.err != nil {
				return a.err
			}
			for record, offset := range a.offsets {
				record.Offset = offset
			}
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	return nil
}

func (r *replica) storeOwn(record *kgo.Record) int64 {
	headers := kbin.AppendVarint(nil, int32(len(record.Headers)))
	for _, h := range record.Headers {
		headers = kbin.AppendVarintBytes(kbin.AppendVarintString(headers, h.Key), h.Value)
	}
	stored := simRecord{Record: kafka.Record{Timestamp: eventtime.Instant(time.Now().UnixNano()), Key: record.Key, Value: slices.Clone(record.Value), Headers: headers}}
	p := kafka.Partition{Topic: record.Topic, Index: record.Partition}
	if p.Topic == r.config.Kafka.ByTraceTopic {
		stored.spans = r.copied(r, p, &stored.Record)
	}
	return r.store(p, stored)
}

func (r *replica) Committed(ctx context.Context, group string, partitions []kafka.Partition, _ bool) (map[kafka.Partition]kafka.Commit, error) {
	commits := map[kafka.Partition]kafka.Commit{}
	if err := r.call(ctx, anyBroker, func() error {
		for _, p := range partitions {
			commits[p] = cmp.Or(r.groups[group].commits[p], kafka.Commit{Offset: -1})
		}
		return nil
	}); err != nil {
		return nil, err
	}
	return commits, nil
}

// Starts gives zero for every partition, since no retention deletes the input.
func (r *replica) Starts(context.Context, []kafka.Partition) (map[kafka.Partition]int64, error) {
	return map[kafka.Partition]int64{}, nil
}

func (r *replica) HasMembers(context.Context, string) (bool, error) {
	return false, errors.New("only an older release's commits call for this")
}
