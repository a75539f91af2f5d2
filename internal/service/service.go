// Package service puts the parts of `sampler run` together.
package service

import (
	"context"
	"errors"
	"log/slog"
	"os"
	"slices"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/twmb/franz-go/pkg/kgo"
	"golang.org/x/sync/errgroup"

	"github.com/tailrace/tailrace/api"
	"github.com/tailrace/tailrace/internal/consume"
	"github.com/tailrace/tailrace/internal/consume/cost"
	"github.com/tailrace/tailrace/internal/consume/keptids"
	"github.com/tailrace/tailrace/internal/consume/servicegraph"
	"github.com/tailrace/tailrace/internal/consume/spanmetrics"
	"github.com/tailrace/tailrace/internal/deadletter"
	"github.com/tailrace/tailrace/internal/export"
	"github.com/tailrace/tailrace/internal/kafka"
	"github.com/tailrace/tailrace/internal/platform/loop"
	"github.com/tailrace/tailrace/internal/rulesource"
	"github.com/tailrace/tailrace/internal/service/httpserver"
	"github.com/tailrace/tailrace/internal/service/status"
	"github.com/tailrace/tailrace/internal/window/memory"
)

// Service is one replica of the sampler.
type Service struct {
	Metrics *prometheus.Registry
	Web     *httpserver.Server
	Replica status.Replica

	cfg      api.Config
	memory   Memory
	logger   *slog.Logger
	cluster  consume.Kafka
	rules    *rulesource.Source
	registry *keptids.Registry
	joined   atomic.Bool
	consumer consume.Config
	closers  []func()
}

// New prepares a replica and binds its ports. It waits for no other system.
func New(cfg api.Config, plan Memory, version string, logger *slog.Logger) (*Service, error) {
	if err := cfg.CheckRunnable(); err != nil {
		return nil, err
	}
	s := &Service{Metrics: httpserver.NewRegistry(version), cfg: cfg, memory: plan, logger: logger}
	if err := s.build(); err != nil {
		s.close()
		return nil, err
	}
	return s, nil
}

func (s *Service) build() (err error) {
	if s.rules, err = rulesource.NewSource(s.cfg, rulesource.Options{MemoryMiB: s.memory.Limit / mib, UseKafka: true}, s.logger, s.Metrics); err != nil {
		return err
	}
	if s.registry, err = keptids.New(s.cfg.Redis, s.logger, s.Metrics); err != nil {
		return err
	}
	if err := s.connectCluster(); err != nil {
		return err
	}
	deadClient, err := s.connect(deadletter.ProducerOptions()...)
	if err != nil {
		return err
	}
	dead := deadletter.NewWriter(deadClient, s.cfg.Kafka.DeadLetterTopic, func(ctx context.Context) error {
		_, err := s.cluster.EnsureLasting(ctx, s.cfg.Kafka.DeadLetterTopic, 1, s.cfg.Kafka.Topics)
		return err
	}, s.logger, s.Metrics)
	exporter, err := export.New(s.cfg, dead, s.logger, s.Metrics)
	if err != nil {
		return err
	}
	s.closers = append(s.closers, exporter.Close)

	arena, unmap, err := mapArena(s.memory.Cache)
	if err != nil {
		return err
	}
	s.closers = append(s.closers, unmap)
	s.memory.publish(s.Metrics)
	pool, jobs := memory.NewPool(s.memory.Pool, arena), s.memory.forJobs(s.cfg.Backends)
	s.consumer = consume.Config{
		Settings: s.cfg, Cluster: s.cluster, Exporter: exporter, DeadLetters: dead, Rules: s.rules.Current,
		Pool: pool, Jobs: jobs, CopyBytes: s.memory.Copies,
		Ready: func() { s.joined.Store(true) }, Sent: s.registry.Record,
		Metrics: consume.NewMetrics(s.Metrics, pool, jobs), Logger: s.logger,
	}
	host, _ := os.Hostname() // the page does without
	s.Replica = status.Replica{
		Name: host, Started: time.Now(), Metrics: s.Metrics, Ready: s.ready,
		Rules: s.rules.Status, InForce: s.rules.Current, Failures: exporter.Failures,
	}
	fromSpans := prometheus.NewRegistry() // apart, so that the status page neither shows nor pays for them
	s.consumer.SpanMetrics = spanmetrics.New(s.cfg.SpanMetrics, pool, s.logger)
	s.consumer.ServiceGraph = servicegraph.New(s.cfg.ServiceGraph, pool, s.logger, fromSpans)
	s.consumer.Cost = cost.New(s.cfg, fromSpans)
	if s.consumer.Cost != nil {
		exporter.Acknowledged = s.consumer.Cost.Sent
	}
	var metrics prometheus.Gatherer = prometheus.Gatherers{s.Metrics, fromSpans, s.consumer.SpanMetrics, s.consumer.ServiceGraph}
	if s.cfg.HasExemplars() {
		metrics = httpserver.WithExemplars{Gatherer: metrics}
	}
	if s.Web, err = httpserver.Listen(s.cfg.HTTP, metrics, s.ready); err != nil {
		return err
	}
	s.Replica.Route(s.Web.Mux)
	return nil
}

func (s *Service) connectCluster() (err error) {
	c := &s.cluster
	c.Config, c.Logger = s.cfg.Kafka, s.logger
	if c.Connection, err = kafka.Options(s.cfg.Kafka, s.logger); err != nil {
		return err
	}
	client, err := s.connect()
	if err != nil {
		return err
	}
	c.Log = kafka.NewLog(client, s.cfg.Kafka.RackID, s.memory.Fetch)
	if c.Journal, err = kafka.NewProducer(c.Connection, false); err != nil {
		return err
	}
	s.closers = append(s.closers, c.Journal.Close)
	if c.Copies, err = kafka.NewProducer(c.Connection, true); err != nil {
		return err
	}
	s.closers = append(s.closers, c.Copies.Close)
	return nil
}

func (s *Service) connect(options ...kgo.Opt) (*kgo.Client, error) {
	// Closing a client otherwise waits for a broker that may be gone.
	ctx, cancel := context.WithCancel(context.Background())
	client, err := kgo.NewClient(slices.Concat(s.cluster.Connection, options, []kgo.Opt{kgo.WithContext(ctx), kgo.RetryTimeout(2 * time.Second)})...)
	if err != nil {
		cancel()
		return nil, err
	}
	s.closers = append(s.closers, client.Close, cancel)
	return client, nil
}

func (s *Service) close() {
	for _, closer := range slices.Backward(s.closers) {
		closer()
	}
}

// Rules is where the replica gets its rules.
func (s *Service) Rules() *rulesource.Source { return s.rules }

// ready stays true through outages, which taking the pod out of service would not help.
func (s *Service) ready() error {
	switch {
	case s.rules.Current() == nil:
		return errors.New("waiting for valid rules")
	case !s.joined.Load():
		return errors.New("waiting to join the Kafka consumer group")
	}
	return nil
}

// Run samples until ctx ends, hands its partitions over, and frees everything.
func (s *Service) Run(ctx context.Context) error {
	defer s.close()
	s.logger.Info("starting", "http", s.Web.Addr(), "topics", s.cfg.Kafka.Topics, "group", s.cfg.Kafka.GroupID, "memory_limit_mib", s.memory.Limit/mib)
	// What surrounds the sampling lasts until the handover is done, but leaves itself time to end.
	const outlast = 7 * time.Second
	around, done := loop.Outlast(ctx, outlast)
	parts, ctx := errgroup.WithContext(ctx)
	parts.Go(func() error { return s.Web.Serve(around) })
	parts.Go(func() error {
		s.rules.Run(around)
		return nil
	})
	parts.Go(func() error {
		s.registry.Run(around)
		return nil
	})
	parts.Go(func() error {
		defer done()
		if s.rules.Wait(ctx) != nil || !loop.Retry(ctx, s.logger, "waiting for Kafka", s.setInitialOffsets) {
			return nil // being told to stop is no failure
		}
		err := consume.Run(ctx, s.consumer)
		if s.cfg.SpanMetrics.Enabled || s.cfg.ServiceGraph.Enabled { // no other replica will count what this one has
			s.Web.AwaitScrape(around, outlast)
		}
		return err
	})
	return parts.Wait()
}

func (s *Service) setInitialOffsets(ctx context.Context) error {
	k := s.cfg.Kafka
	if k.InitialOffset != api.OffsetLatest {
		return nil
	}
	return s.cluster.StartAtEnd(ctx, k.GroupID, k.Topics)
}
