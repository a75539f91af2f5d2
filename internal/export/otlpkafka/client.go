// Package otlpkafka is the transport that writes traces to a Kafka topic: a
// record for each trace, keyed and placed as by the collector's exporter.
package otlpkafka

import (
	"context"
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
	"github.com/tailrace/tailrace/internal/export/transport"
	"github.com/tailrace/tailrace/internal/kafka"
	"github.com/tailrace/tailrace/internal/kafka/partitioner"
	"github.com/tailrace/tailrace/internal/otlp"
)

var codecs = map[string]kgo.CompressionCodec{
	api.CompressionNone: kgo.NoCompression(), api.CompressionGzip: kgo.GzipCompression(), api.CompressionZstd: kgo.ZstdCompression(),
}

type client struct {
	transport.Polling
	config     api.Backend
	headers    *transport.Headers
	kafka      *kgo.Client
	abort      context.CancelFunc
	compressor *kafka.Compressor
	stored     stored
	topicID    atomic.Pointer[[16]byte] // as last described
	healthy    atomic.Bool              // the last attempt was accepted

	// Requests share record batches, and Kafka refuses a batch as a whole. So they are
	// written under the read lock, and a refused one is written again under the write lock.
	alone sync.RWMutex
}

// New returns a transport to the backend's topic.
func New(config api.Backend, log *slog.Logger) (transport.Transport, error) {
	headers, err := transport.NewHeaders(config, log)
	if err != nil {
		return nil, err
	}
	options, err := kafka.Options(api.Kafka{Brokers: config.Brokers, ClientID: "tailrace", TLS: &config.TLS, Auth: api.KafkaAuth{SASL: config.Auth.SASL}}, log.With("backend", config.Name))
	if err != nil {
		return nil, err
	}
	compressor, err := kafka.NewCompressor(codecs[config.Compression])
	if err != nil {
		return nil, err
	}
	const framing = 32 << 10 // of a produce request, which by default stays within the 1 MB of Azure Event Hubs
	maxBatch := int32(min(config.MaxRequestBytes, 64<<20))
	ctx, abort := context.WithCancel(context.Background())
	producer, err := kgo.NewClient(append(options,
		kgo.WithContext(ctx),
		kgo.DefaultProduceTopic(config.Topic),
		kgo.RequiredAcks(kgo.AllISRAcks()),
		kgo.RecordPartitioner(partitioner.Partitioner()),
		kgo.WithCompressor(compressor),
		kgo.ProducerBatchMaxBytes(maxBatch),
		kgo.BrokerMaxWriteBytes(maxBatch+framing),
		kgo.MaxBufferedRecords(math.MaxInt32), // the exporter limits the requests in flight
		kgo.AllowIdempotentProduceCancellation(),
		kgo.MetadataMinAge(250*time.Millisecond), // a leader's move must fit within the timeout
		kgo.MetadataMaxAge(30*time.Second),
	)...)
	if err != nil {
		abort()
		return nil, err
	}
	c := &client{config: config, headers: headers, kafka: producer, compressor: compressor, abort: abort}
	c.Polling = c.Send
	return c, nil
}

func (c *client) Send(ctx context.Context, request transport.Request) transport.Answer {
	ctx, cancel := context.WithTimeout(ctx, c.config.Timeout.Std())
	defer cancel()
	return c.headers.With(ctx, request.Tenant, func(headers map[string]string) transport.Answer {
		a := c.send(ctx, request, headers)
		c.healthy.Store(a.Class == transport.Accepted)
		return a
	})
}

func (c *client) send(ctx context.Context, request transport.Request, headers map[string]string) transport.Answer {
	// A record that cannot be written only times out, whereas this names the cause.
	if !c.healthy.Load() {
		if err := c.describeTopic(ctx); err != nil {
			return classify(err, false)
		}
	}
	var arena partitioner.Arena
	records, err := c.records(&arena, request, headers)
	if err != nil {
		return transport.Answer{Class: transport.Failed, Code: kerr.InvalidRecord.Message, Message: transport.Shorten(err.Error()), Hint: "the spans", Reached: true, BlamesData: true}
	}
	pending, written := c.stored.take(records, request.Tenant)

	c.alone.RLock()
	more, failed, err := c.write(ctx, pending)
	c.alone.RUnlock()
	if err == nil { // after a failure, the client may still be reading some records
		arena.Free()
		return classify(nil, true)
	}
	written = append(written, more...)
	if refused(err) {
		c.alone.Lock()
		more, _, err = c.write(ctx, failed)
		c.alone.Unlock()
		written = append(written, more...)
	}
	if err != nil {
		c.compressor.FallBack(err)
		c.stored.add(written, request.Tenant)
	}
	return classify(err, true)
}

// describeTopic reports why the topic cannot be used.
func (c *client) describeTopic(ctx context.Context) error {
	request := kmsg.NewPtrMetadataRequest()
	request.Topics, request.IncludeTopicAuthorizedOperations = []kmsg.MetadataRequestTopic{{Topic: &c.config.Topic}}, true
	response, err := request.RequestWith(ctx, c.kafka)
	if err != nil {
		return err
	}
	for _, topic := range response.Topics {
		err := kerr.ErrorForCode(topic.ErrorCode)
		// A broker that does not say what we may do gives a negative number, or zero.
		if allowed := topic.AuthorizedOperations; err == nil && allowed > 0 && allowed&(1<<kmsg.ACLOperationWrite) == 0 {
			err = kerr.TopicAuthorizationFailed
		}
		if err != nil {
			return fmt.Errorf("topic %s: %w", c.config.Topic, err)
		}
		if topic.TopicID == [16]byte{} { // a cluster hides the ID for a while during an upgrade
			continue
		}
		// The Kafka client would keep to the ID of a topic that was deleted and created again.
		if known := c.topicID.Swap(&topic.TopicID); known != nil && *known != topic.TopicID {
			go c.kafka.PurgeTopicsFromProducing(c.config.Topic) // it may wait longer than an attempt should
		}
	}
	return nil
}

func (c *client) records(arena *partitioner.Arena, request transport.Request, headers map[string]string) ([]*kgo.Record, error) {
	var extra []kgo.RecordHeader
	maxValue := c.config.MaxRequestBytes - partitioner.Framing
	for name, value := range headers {
		const lengths = 10 // two varints
		extra, maxValue = append(extra, kgo.RecordHeader{Key: name, Value: []byte(value)}), maxValue-len(name)-len(value)-lengths
	}
	var records []*kgo.Record
	var scanner otlp.Scanner
	for _, part := range request.Body {
		traces, err := scanner.Scan(part)
		if err != nil {
			return nil, err
		}
		for i := range traces {
			for r := range arena.Records(&traces[i], maxValue) {
				r.Headers = append(r.Headers, extra...)
				records = append(records, r)
			}
		}
	}
	return records, nil
}

// write produces records, and sorts them by the outcome. If ctx ends first, those
// with no outcome yet are in neither list. A refusal is reported only if nothing else failed.
func (c *client) write(ctx context.Context, records []*kgo.Record) (written, failed []*kgo.Record, err error) {
	results := make(chan kgo.ProduceResult, len(records))
	for _, r := range records {
		c.kafka.Produce(ctx, r, func(r *kgo.Record, err error) { results <- kgo.ProduceResult{Record: r, Err: err} })
	}
	for range records {
		select {
		case result := <-results:
			if result.Err == nil {
				written = append(written, result.Record)
				continue
			}
			// The client may still be reading a record that failed, so another try gets a copy.
			r := result.Record
			failed = append(failed, &kgo.Record{Key: slices.Clone(r.Key), Value: slices.Clone(r.Value), Headers: slices.Clone(r.Headers)})
			if err == nil || refused(err) {
				err = result.Err
			}
		case <-ctx.Done():
			return written, failed, ctx.Err()
		}
	}
	return written, failed, err
}

func (c *client) Close() {
	c.abort() // or Close would wait for a broker that may be gone
	c.kafka.Close()
}
