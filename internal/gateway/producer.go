package gateway

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/tailrace/tailrace/api"
	"github.com/tailrace/tailrace/internal/kafka"
	"github.com/tailrace/tailrace/internal/kafka/partitioner"
	"github.com/tailrace/tailrace/internal/platform/loop"
)

// kafkaTimeout is under the 10 s that SDKs wait, so that they hear our answer.
const kafkaTimeout = 8 * time.Second

var codecs = map[string]kgo.CompressionCodec{
	"none": kgo.NoCompression(), "gzip": kgo.GzipCompression(), "snappy": kgo.SnappyCompression(),
	"lz4": kgo.Lz4Compression(), "zstd": kgo.ZstdCompression(),
}

// A producer writes records within a budget of bytes.
type producer struct {
	// The client is replaced as we learn what the cluster takes, and when the topic has been created again.
	client      atomic.Pointer[kgo.Client]
	connecting  sync.Mutex // held to replace it; guards options and idempotence
	options     []kgo.Opt
	idempotence kgo.Opt

	compressor *kafka.Compressor
	linger     *linger
	abort      context.CancelFunc
	log        *slog.Logger
	topic      string
	maxValue   int
	budget     int64
	claimed    atomic.Int64
	found      atomic.Bool // the topic has been seen

	// takesLarge is signalled once the cluster is known to accept large requests. Azure Event Hubs is
	// the only service we know of that does not, and it also refuses every codec but gzip. So a batch
	// that was stored with another codec shows that the cluster is not Event Hubs.
	takesLarge loop.Signal
}

func newProducer(cfg api.Config, budget int, log *slog.Logger) (*producer, error) {
	connection, err := kafka.Options(cfg.Kafka, log)
	if err != nil {
		return nil, err
	}
	settings, topic := cfg.Gateway.Producer, cfg.Kafka.Topics[0]
	compressor, err := kafka.NewCompressor(codecs[settings.Compression])
	if err != nil {
		return nil, fmt.Errorf("gateway.producer: %w", err)
	}
	ctx, abort := context.WithCancel(context.Background())
	p := &producer{
		compressor: compressor, abort: abort, log: log.With("topic", topic), topic: topic,
		maxValue: settings.MaxMessageBytes - partitioner.Framing, budget: int64(budget), takesLarge: loop.NewSignal(),
	}
	p.linger = newLinger(settings.Linger.Std(), min(lingerBytes, budget/4), p.flush)
	p.options = slices.Concat(connection, []kgo.Opt{
		kgo.WithContext(ctx),
		kgo.DefaultProduceTopic(topic),
		kgo.AllowAutoTopicCreation(), // as the collector does; it is the broker's choice
		kgo.RequiredAcks(kgo.AllISRAcks()),
		kgo.RecordPartitioner(partitioner.Partitioner()),
		kgo.WithCompressor(compressor),
		kgo.ProducerBatchMaxBytes(int32(min(settings.MaxMessageBytes, math.MaxInt32))),
		kgo.ProducerLinger(settings.Linger.Std()), // p.linger mostly ends it sooner
		kgo.MaxBufferedRecords(math.MaxInt32),     // the budget is the limit, and refuses where this would block
		kgo.RecordDeliveryTimeout(kafkaTimeout),
		kgo.MetadataMinAge(250 * time.Millisecond), // a leader's move must fit within the timeout
		kgo.MetadataMaxAge(30 * time.Second),       // until added partitions are seen, replicas disagree on a trace's place
	})
	if settings.MaxMessageBytes < kafka.MaxRequest {
		p.options = append(p.options, kgo.BrokerMaxWriteBytes(kafka.MaxRequest))
	}
	p.idempotence = kgo.AllowIdempotentProduceCancellation()
	if err := p.connect(); err != nil { // nothing else has p yet
		abort()
		return nil, fmt.Errorf("gateway.producer: %w", err)
	}
	return p, nil
}

// connect replaces the client. The caller holds connecting.
func (p *producer) connect() error {
	client, err := kgo.NewClient(append(slices.Clip(p.options), p.idempotence)...)
	if err != nil {
		return err
	}
	if previous := p.client.Swap(client); previous != nil {
		time.AfterFunc(2*kafkaTimeout, previous.Close) // by then no request waits for it
	}
	return nil
}

// renew replaces a client that keeps to the ID of a deleted topic, unless that has been done. Purging the topic
// from the client instead would restart its sequence numbers, and the broker could then take new records for repeats.
func (p *producer) renew(stale *kgo.Client) {
	p.connecting.Lock()
	defer p.connecting.Unlock()
	if p.client.Load() == stale {
		_ = p.connect() // the same options have made a client before
	}
}

func (p *producer) close() {
	p.abort() // or Close would wait for a broker that may be gone
	p.client.Load().Close()
}

// produce writes records, whose total size is bytes, and calls promise once for each. If the broker
// refuses the codec, it writes them again uncompressed. It does not use the request's context,
// because cancelling one record also fails other requests' records for the same partition.
func (p *producer) produce(records []*kgo.Record, bytes int, promise func(error)) {
	client, now := p.client.Load(), time.Now()
	written := func(r *kgo.Record, err error) {
		if err != nil && p.compressor.FallBack(err) {
			client.TryProduce(context.Background(), r, func(_ *kgo.Record, err error) { promise(err) })
			return
		}
		if errors.Is(err, kerr.UnknownTopicID) {
			p.renew(client)
		}
		if err == nil && kgo.CompressionCodecType(r.Attrs.CompressionType()) > kgo.CodecGzip {
			p.takesLarge.Notify()
		}
		promise(err)
	}
	for _, record := range records {
		record.Timestamp = now
		client.Produce(context.Background(), record, written)
	}
	p.linger.add(bytes)
}

// flush starts to send what the client holds, and waits for no broker.
func (p *producer) flush() {
	ended, end := context.WithCancel(context.Background())
	end()
	_ = p.client.Load().Flush(ended) // each record's promise has its result
}

// learn finds the topic, and fits the client to the cluster. It returns when there is no more to learn, or ctx ends.
func (p *producer) learn(ctx context.Context) error {
	p.awaitTopic(ctx)
	// The client applies its request limit before compression, so kafka.MaxRequest leads to many small
	// writes. A higher limit avoids that. The client keeps several buffers as large as the limit,
	// though, so the limit must stay a small share of the budget.
	large := int32(min(2*lingerBytes, p.budget/8))
	if current, _ := p.client.Load().OptValue(kgo.BrokerMaxWriteBytes).(int32); large <= current {
		return nil
	}
	if !p.takesLarge.Wait(ctx) {
		return nil
	}
	p.connecting.Lock()
	defer p.connecting.Unlock()
	p.options = append(p.options, kgo.BrokerMaxWriteBytes(large))
	return p.connect()
}

// awaitTopic returns once records can be written, or ctx has ended.
func (p *producer) awaitTopic(ctx context.Context) {
	p.found.Store(loop.Retry(ctx, p.log, "waiting for Kafka and the topic", func(ctx context.Context) error {
		request := kmsg.NewPtrMetadataRequest()
		request.Topics, request.AllowAutoTopicCreation = []kmsg.MetadataRequestTopic{{Topic: &p.topic}}, true
		metadata, err := request.RequestWith(ctx, p.client.Load())
		if err != nil {
			return err
		}
		if len(metadata.Topics) == 0 {
			return kerr.UnknownTopicOrPartition
		}
		if err := kerr.ErrorForCode(metadata.Topics[0].ErrorCode); err != nil {
			return err
		}
		return p.checkIdempotence(ctx)
	}))
}

// checkIdempotence does without idempotent writes if the cluster has none, or does not allow them to us.
func (p *producer) checkIdempotence(ctx context.Context) error {
	_, _, err := p.client.Load().ProducerID(ctx)
	if answer, answered := errors.AsType[*kerr.Error](err); !answered || answer.Retriable {
		return err
	}
	p.log.Warn("Kafka refuses idempotent writes, so a write that is retried may be stored twice", "error", err)
	p.connecting.Lock()
	defer p.connecting.Unlock()
	p.idempotence = kgo.DisableIdempotentWrite()
	return p.connect()
}
