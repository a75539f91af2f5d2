package demo

import (
	"context"
	"embed"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"math/rand/v2"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"syscall"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/tailrace/tailrace/api"
	"github.com/tailrace/tailrace/internal/demo/fakes"
	"github.com/tailrace/tailrace/internal/demo/shop"
	"github.com/tailrace/tailrace/internal/export"
	"github.com/tailrace/tailrace/internal/gateway"
	"github.com/tailrace/tailrace/internal/rulesource"
	"github.com/tailrace/tailrace/internal/service"
	"github.com/tailrace/tailrace/internal/tools/lookup"
	"github.com/tailrace/tailrace/internal/yamldoc"
)

const (
	topic      = "otlp_spans"
	partitions = 4
	// retention is how far back the tools can look, and what bounds the broker's memory.
	retention = 5 * time.Minute

	configFile, firstRulesFile, otherRulesFile = "sampler.yaml", "rules.yaml", "checkouts.yaml"
)

//go:embed rules.yaml checkouts.yaml
var samples embed.FS

// environment is the sampler and all that surrounds it.
type environment struct {
	dir      string // holds the config and the sample rules
	cfg      api.Config
	traffic  shop.Options
	broker   *fakes.Broker
	backend  *fakes.Backend
	producer *fakes.Producer
	gateway  *gateway.Gateway
	lookup   *lookup.Server
	sampler  *service.Service
	closers  []func()
}

// start runs the stand-ins and binds every port. Call close even if it fails.
func (s *environment) start(ctx context.Context, o Options, log *slog.Logger) (err error) {
	s.traffic = shop.Typical(rand.Uint64()) // a user's backend may still have an earlier run's IDs
	if s.dir, err = os.MkdirTemp("", "tailrace-demo-"); err != nil {
		return err
	}
	s.closers = append(s.closers, func() { os.RemoveAll(s.dir) })
	if s.broker, err = fakes.StartBroker(topic, partitions, kfake.BrokerConfigs(map[string]string{
		"log.retention.ms":  strconv.FormatInt(retention.Milliseconds(), 10),
		"log.segment.bytes": "262144", // only whole segments are freed
	})); err != nil {
		return err
	}
	s.closers = append(s.closers, s.broker.Close)
	redis, err := fakes.StartRedis()
	if err != nil {
		return err
	}
	ticking, stopTime := context.WithCancel(context.WithoutCancel(ctx))
	go redis.KeepTime(ticking)
	s.closers = append(s.closers, redis.Close, stopTime)
	if s.backend, err = fakes.StartBackend(fakes.BackendOptions{}); err != nil {
		return err
	}
	s.closers = append(s.closers, s.backend.Close)
	if s.producer, err = fakes.NewProducer(s.broker.ListenAddrs(), topic, kgo.ProducerBatchCompression(kgo.ZstdCompression())); err != nil {
		return err
	}
	s.closers = append(s.closers, s.producer.Close)

	if err := s.configure(ctx, redis.URL, o.Backend); err != nil {
		return err
	}
	if err := s.pushFirstRules(ctx, log); err != nil {
		return err
	}
	return s.listen(ctx, o, log)
}

func (s *environment) close() {
	for _, closer := range slices.Backward(s.closers) {
		closer()
	}
}

func (s *environment) path(name string) string { return filepath.Join(s.dir, name) }

const config = `# The demo's config, for the other commands. It is deleted when the demo ends.
kafka:
  brokers: [%q]
  topics: [%s]
redis:
  url: %s
http:
  listen: 127.0.0.1:0
gateway:
  grpc: {endpoint: "127.0.0.1:0"}
  http: {endpoint: "127.0.0.1:0"}
lookup:
  listen: 127.0.0.1:0
  send_without_login: true
memory_limit_mib: 512
span_metrics:
  enabled: true
service_graph:
  enabled: true
backends:
  - name: embedded
    endpoint: http://%s
`

// configure writes the files, and loads the config as the other commands will.
func (s *environment) configure(ctx context.Context, redisURL, ownBackend string) (err error) {
	text := fmt.Sprintf(config, s.broker.ListenAddrs()[0], topic, redisURL, s.backend.Addr)
	if ownBackend != "" {
		text += fmt.Sprintf("  - endpoint: %q\n", plainIfLocal(ownBackend))
	}
	if err := errors.Join(os.CopyFS(s.dir, samples), os.WriteFile(s.path(configFile), []byte(text), 0o600)); err != nil {
		return err
	}
	s.cfg, err = api.LoadConfig(s.path(configFile))
	if fault, ok := errors.AsType[*yamldoc.Error](err); ok && ownBackend != "" {
		return fmt.Errorf("--backend: %s", fault.Cause)
	} else if err != nil {
		return err
	}
	for _, own := range s.cfg.Backends[1:] {
		if err := export.Probe(ctx, own); err != nil {
			return fmt.Errorf("--backend %s: %w", own.Endpoint, err)
		}
	}
	return nil
}

// plainIfLocal turns TLS off for a bare loopback address, where a Jaeger or a Tempo has none.
func plainIfLocal(endpoint string) string {
	host, _, _ := net.SplitHostPort(endpoint) // loading the config reports a bad one
	if api.IsLoopback(host) {
		return "http://" + endpoint
	}
	return endpoint
}

func (s *environment) pushFirstRules(ctx context.Context, log *slog.Logger) error {
	document, err := fs.ReadFile(samples, firstRulesFile)
	if err != nil {
		return err
	}
	store, err := rulesource.OpenStore(s.cfg, log)
	if err != nil {
		return err
	}
	defer store.Close()
	_, err = store.Push(ctx, string(document), rulesource.Edit{Author: "demo", Note: "the starting rules"})
	return err
}

func (s *environment) listen(ctx context.Context, o Options, log *slog.Logger) error {
	memory := service.PlanMemory(s.cfg) // not enforced, since the broker shares the heap
	usual := s.cfg
	usual.HTTP.Listen, usual.Lookup.Listen = o.Ports.Status, o.Ports.Lookup
	// Some systems would let the gateway take the port of the user's backend, and receive its own output.
	if last := s.cfg.Backends[len(s.cfg.Backends)-1]; !reaches(last.Endpoint, o.Ports.GRPC) {
		usual.Gateway.GRPC.Endpoint, usual.Gateway.HTTP.Endpoint = o.Ports.GRPC, o.Ports.HTTP
	}
	bind := func(try func(api.Config) error) error {
		if err := try(usual); !errors.Is(err, syscall.EADDRINUSE) {
			return err
		}
		return try(s.cfg)
	}
	return errors.Join(
		bind(func(cfg api.Config) (err error) {
			s.gateway, err = gateway.New(cfg, memory.Limit, log, prometheus.NewRegistry())
			return err
		}),
		bind(func(cfg api.Config) (err error) {
			s.sampler, err = service.New(cfg, memory, o.Version, log)
			return err
		}),
		bind(func(cfg api.Config) (err error) {
			s.lookup, err = lookup.New(ctx, cfg, o.Version, log)
			return err
		}),
	)
}

// reaches reports whether a connection to an endpoint could arrive at a listener on loopback. Each is host:port.
func reaches(endpoint, listener string) bool {
	host, port, _ := net.SplitHostPort(endpoint)
	_, listenerPort, _ := net.SplitHostPort(listener)
	local := api.IsLoopback(host) || host == "" || net.ParseIP(host).IsUnspecified() // a dial takes the last two for this machine
	return local && port == listenerPort
}
