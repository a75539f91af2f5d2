package rulesource

import (
	"bytes"
	"context"
	"fmt"
	"log/slog"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/tailrace/tailrace/api"
	"github.com/tailrace/tailrace/internal/eventtime"
	"github.com/tailrace/tailrace/internal/kafka"
)

const (
	// A record is written in parts, each of which fits in a Kafka record on any broker.
	partSize = 256 << 10
	maxParts = maxRecord / partSize

	// A record that running replicas refresh is never further than this from the end of its partition.
	searchBack = 5 * refreshAfter
)

// topics is the Storage that keeps a group's records in Kafka. Their place is a compacted topic, where they never expire.
// A sampler that may not have that topic uses the first partition of the verdicts topic instead.
type topics struct {
	own, verdicts string // topics
	inputs        []string
	keyPrefix     string // no journal key starts like it, since a topic's name cannot hold #

	log      *kafka.Log
	producer *kafka.Producer
	close    func()
}

// openTopics connects when the topics are first used.
func openTopics(cfg api.Kafka, log *slog.Logger) (*topics, error) {
	connection, err := kafka.Options(cfg, log)
	if err != nil {
		return nil, err
	}
	producer, err := kafka.NewProducer(connection, false)
	if err != nil {
		return nil, err
	}
	ctx, abort := context.WithCancel(context.Background()) // closing a client otherwise waits for its brokers
	client, err := kgo.NewClient(slices.Concat(connection, []kgo.Opt{kgo.WithContext(ctx), kgo.RetryTimeout(2 * time.Second)})...)
	if err != nil {
		abort()
		producer.Close()
		return nil, err
	}
	return &topics{
		own: cfg.RulesTopic(), verdicts: cfg.VerdictsTopic, inputs: cfg.Topics, keyPrefix: "rules#" + cfg.GroupID + "#",
		log:      kafka.NewLog(client, "", kafka.Limits{Fetches: 1, FetchBytes: 1 << 20, BatchBytes: 4 << 20}),
		producer: producer,
		close:    func() { abort(); client.Close(); producer.Close() },
	}, nil
}

func (r *topics) Close() { r.close() }

func (r *topics) Load(ctx context.Context) (map[string]Saved, error) {
	found, err := r.readFrom(ctx, r.own)
	if len(found) == 0 && (err == nil || notOurs(err)) {
		found, err = r.readFrom(ctx, r.verdicts)
	}
	return found, err
}

// notOurs reports whether an error says that the sampler cannot have a topic.
func notOurs(err error) bool {
	return kafka.IsAny(err, kafka.ErrRefused, kerr.TopicAuthorizationFailed, kerr.InvalidTopicException)
}

// readFrom joins the last value of each part of each record, which is also what compaction leaves.
func (r *topics) readFrom(ctx context.Context, topic string) (map[string]Saved, error) {
	parts, written := map[string]*[maxParts][]byte{}, map[string]time.Time{}
	err := r.readTail(ctx, topic, func(k *kafka.Record) {
		name, i, ours := r.parseKey(string(k.Key))
		if !ours || len(k.Value) > partSize {
			return
		}
		if parts[name] == nil {
			parts[name] = new([maxParts][]byte)
		}
		parts[name][i], written[name] = bytes.Clone(k.Value), time.Unix(0, int64(k.Timestamp))
	})
	if err != nil {
		return nil, fmt.Errorf("reading the rules in topic %s: %w", topic, err)
	}
	found := map[string]Saved{}
	for name := range parts {
		found[name] = Saved{slices.Concat(parts[name][:]...), written[name]}
	}
	return found, nil
}

// key names a part of a record: the prefix, then the record's name and # unless it is the main one, then the part's number.
func (r *topics) key(name string, part int) []byte {
	if name != mainRecord {
		name += "#"
	}
	return fmt.Append([]byte(r.keyPrefix+name), part)
}

func (r *topics) parseKey(key string) (name string, part uint64, ours bool) {
	number, ours := strings.CutPrefix(key, r.keyPrefix)
	if before, after, named := strings.Cut(number, "#"); named {
		name, number = before, after
	}
	part, err := strconv.ParseUint(number, 10, 32)
	return name, part, ours && err == nil && part < maxParts
}

// readTail visits the latest records of a topic's first partition. It goes back twice by searchBack, since
// after a long stop the first step may reach only the few records that a replica has refreshed so far.
func (r *topics) readTail(ctx context.Context, topic string, visit func(*kafka.Record)) error {
	if exists, err := r.log.Exists(ctx, topic); !exists {
		return err
	}
	p := kafka.Partition{Topic: topic}
	only := []kafka.Partition{p}
	starts, err := r.log.Starts(ctx, only)
	if err != nil {
		return err
	}
	ends, err := r.log.Ends(ctx, only)
	if err != nil || ends[p] <= starts[p] {
		return err
	}
	from := ends[p]
	for steps := 0; steps < 2 && from > starts[p]; steps++ {
		if from, err = r.stepBack(ctx, p, from); err != nil {
			return err
		}
	}
	return r.log.ReadTo(ctx, &kafka.Cursor{Partition: p, Offset: max(from, starts[p])}, ends[p], func(k *kafka.Record) bool {
		visit(k)
		return true
	})
}

// stepBack returns the first offset within searchBack of the record before an offset.
func (r *topics) stepBack(ctx context.Context, p kafka.Partition, offset int64) (int64, error) {
	var last eventtime.Instant // zero if compaction has taken that record, which leads to the start
	err := r.log.ReadTo(ctx, &kafka.Cursor{Partition: p, Offset: offset - 1}, offset, func(k *kafka.Record) bool {
		last = k.Timestamp
		return true
	})
	if err != nil {
		return 0, err
	}
	recent, err := r.log.Since(ctx, []kafka.Partition{p}, time.Unix(0, int64(last.Add(-searchBack))))
	return recent[p], err
}

func (r *topics) Save(ctx context.Context, name string, packed []byte) error {
	topic, err := r.ensureTopic(ctx)
	if err != nil {
		return err
	}
	for i, part := range slices.Collect(slices.Chunk(packed, partSize)) {
		// One at a time, or the client would join them in a batch that the topic may refuse.
		if err := r.producer.Write(ctx, &kgo.Record{Topic: topic, Key: r.key(name, i), Value: part}); err != nil {
			return err
		}
	}
	return nil
}

func (r *topics) ensureTopic(ctx context.Context) (string, error) {
	if _, err := r.log.EnsureCompacted(ctx, r.own, 1, r.inputs); !notOurs(err) {
		return r.own, err
	}
	input, err := r.log.Partitions(ctx, r.inputs...)
	if err == nil {
		_, err = r.log.Ensure(ctx, r.verdicts, len(input), r.inputs) // as wide as the journal would make it
	}
	return r.verdicts, err
}
