package main

import (
	"context"
	"errors"
	"fmt"
	"os/exec"
	"slices"
	"sync/atomic"
	"time"

	"github.com/prometheus/procfs"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/tailrace/tailrace/internal/demo/fakes"
	"github.com/tailrace/tailrace/internal/platform/loop"
	"github.com/tailrace/tailrace/internal/testbed"
	"github.com/tailrace/tailrace/internal/testbed/servers"
)

const (
	topic = "spans"
	// linger is how much time, by their timestamps, the records of one batch cover.
	linger = 100 * time.Millisecond
	// maxBytes lets any record and any request through.
	maxBytes = 256 << 20
)

var errNoJava = errors.New("it runs Apache Kafka, which needs java and, the first time, mvn")

// A stage is one case's broker, traffic and processes.
type stage struct {
	workload
	name, dir string
	report    *report

	cpus     []uint64 // that this process may use
	corpus   *corpus
	broker   string
	kafka    *servers.Kafka // the broker, if it is a real one
	producer *fakes.Producer
	admin    *kadm.Client
	closers  []func()
}

func (s *stage) start(ctx context.Context) error {
	self, err := procfs.Self()
	if err != nil {
		return err
	}
	status, err := self.NewStatus()
	if err != nil {
		return err
	}
	s.cpus = status.CpusAllowedList
	if s.corpus, err = newCorpus(s.workload); err != nil {
		return err
	}
	if err := s.startBroker(ctx); err != nil {
		return err
	}

	options := []kgo.Opt{kgo.ProducerBatchCompression(s.codec), kgo.ManualFlushing(), kgo.MaxBufferedRecords(1 << 30)}
	if s.whole {
		options = append(options, kgo.RecordPartitioner(kgo.RoundRobinPartitioner()))
	}
	if s.producer, err = fakes.NewProducer([]string{s.broker}, topic, options...); err != nil {
		return err
	}
	s.admin, s.closers = kadm.NewClient(s.producer.Client), append(s.closers, s.producer.Close)
	return nil
}

func (s *stage) startBroker(ctx context.Context) error {
	if !s.endToEnd {
		broker, err := fakes.StartBroker(topic, s.partitions, kfake.BrokerConfigs(map[string]string{"message.max.bytes": fmt.Sprint(maxBytes)}))
		if err == nil {
			s.broker, s.closers = broker.ListenAddrs()[0], append(s.closers, broker.Close)
		}
		return err
	}
	if _, err := exec.LookPath("java"); err != nil {
		return errNoJava
	}
	// Deleted records keep their place on disk, so the logs' size is what was written.
	kafka, err := servers.StartKafka(ctx, s.dir, servers.KafkaOptions{Properties: []string{"log.initial.task.delay.ms=86400000"}})
	if errors.Is(err, exec.ErrNotFound) {
		return errNoJava
	}
	if err != nil {
		return err
	}
	s.kafka, s.broker, s.closers = kafka, kafka.Addr, append(s.closers, kafka.Kill)
	return kafka.CreateTopic(ctx, topic, s.partitions)
}

func (s *stage) close() {
	for _, closer := range slices.Backward(s.closers) {
		closer()
	}
}

func (s *stage) withCollector() bool { return !*samplerOnly && !s.noCollector }

// write sends each batch once its timestamps have come, so a start long ago makes a backlog.
func (s *stage) write(ctx context.Context, start time.Time) error {
	var failure atomic.Pointer[error]
	promise := func(_ *kgo.Record, err error) {
		if err != nil {
			failure.Store(&err)
		}
	}
	due := start.Add(linger)
	for record := range s.corpus.records(start) {
		if record.Timestamp.After(due) {
			loop.Sleep(ctx, time.Until(due))
			if err := s.producer.Flush(ctx); err != nil {
				return err
			}
			due = record.Timestamp.Add(linger)
		}
		s.producer.Produce(ctx, record, promise)
	}
	if err := s.producer.Flush(ctx); err != nil || failure.Load() == nil {
		return err
	}
	return fmt.Errorf("produce: %w", *failure.Load())
}

func (s *stage) writeBacklog(ctx context.Context) error {
	return s.write(ctx, time.Now().Add(-s.corpus.duration(s.corpus.total())-time.Hour))
}

// awaitCommits waits until a contender's group has committed all that a topic holds now.
func (s *stage) awaitCommits(ctx context.Context, c *contender, topic, group string) error {
	ends, err := testbed.ListEnds(ctx, s.admin, topic)
	if err != nil {
		return err
	}
	return c.await(ctx, "commit all of "+topic, func() bool {
		return ends.All(ctx, group, func(p testbed.Position) bool { return p.Commit >= p.End })
	})
}
