package main

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"github.com/tailrace/tailrace/api"
	"github.com/tailrace/tailrace/internal/demo/fakes"
	"github.com/tailrace/tailrace/internal/platform/loop"
	"github.com/tailrace/tailrace/internal/testbed/servers"
)

// A contender is a sampler or a collector, pinned to one core.
type contender struct {
	*servers.Process
	name, group string
	backend     *fakes.Backend
	startUp     time.Duration // the CPU that it had used before it could see any work

	// The sampler's.
	url, profiler string
	redis         *fakes.Redis
	unwanted      atomic.Int64 // requests that workload.wants turned down
}

// pinned runs a program on one core, counted from the last. Go sizes its scheduler by that.
func (s *stage) pinned(core int, config string) servers.Launch {
	cpu := s.cpus[len(s.cpus)-1-core%len(s.cpus)]
	return servers.Launch{Dir: s.dir, Config: config, Under: []string{"taskset", "--cpu-list", fmt.Sprint(cpu)}}
}

// enter makes a program that has come up the contender's.
func (s *stage) enter(c *contender, process *servers.Process) error {
	c.Process, s.closers = process, append(s.closers, process.Kill)
	usage, err := c.Usage()
	c.startUp = usage.CPU
	return err
}

func (s *stage) newContender(name, group string) (*contender, error) {
	backend, err := fakes.StartBackend(fakes.BackendOptions{Protocol: s.protocol, MaxRequestBytes: maxBytes})
	if err != nil {
		return nil, err
	}
	s.closers = append(s.closers, backend.Close)
	return &contender{name: name, group: group, backend: backend}, nil
}

// samplerCommand is Launch.Sampler or Launch.Gateway.
type samplerCommand func(servers.Launch, context.Context) (*servers.Sampler, error)

func (s *stage) launchSampler(ctx context.Context, c *contender, core int, command samplerCommand, config string) error {
	sampler, err := command(s.pinned(core, fmt.Sprint(config, "\nmemory_limit_mib: ", s.memoryMiB)), ctx)
	if err != nil {
		return err
	}
	c.url, c.profiler = sampler.URL, sampler.Profiler
	return s.enter(c, sampler.Process)
}

// collectorCommand is Launch.Collector or Launch.Balancer.
type collectorCommand func(servers.Launch, context.Context) (*servers.Process, error)

// launchCollector runs the collector with a pipeline of traces. Any further pipelines follow that one, with their names.
func (s *stage) launchCollector(ctx context.Context, c *contender, core int, command collectorCommand, config, pipeline string) error {
	launch := s.pinned(core, config+"\nservice: {pipelines: {traces: "+pipeline+"}}")
	launch.Env = []string{fmt.Sprint("GOGC=", *gogc)}
	process, err := command(launch, ctx)
	if err != nil {
		return err
	}
	return s.enter(c, process)
}

func (s *stage) encoding() string {
	if s.json {
		return "otlp_json"
	}
	return "otlp_proto"
}

// rules returns settings that both read, to go inside braces.
func (s *stage) rules(window time.Duration) string {
	policies := strings.Join(strings.Fields(strings.Join(s.policies, ", ")), " ")
	rules := fmt.Sprintf("decision_wait: %v, sample_on_first_match: true, policies: [%s]", window, policies)
	if s.links {
		rules += ", follow_links: true"
	}
	return rules
}

// statementList returns the statements as a YAML list.
func (s *stage) statementList() string {
	quoted := make([]string, len(s.statements))
	for i, statement := range s.statements {
		quoted[i] = strconv.Quote(statement)
	}
	return "[" + strings.Join(quoted, ", ") + "]"
}

// startSampler returns a sampler that reads nothing until it is given rules.
func (s *stage) startSampler(ctx context.Context, group string, core int) (*contender, error) {
	c, err := s.newContender("sampler", group)
	if err != nil {
		return nil, err
	}
	if c.redis, err = fakes.StartRedis(); err != nil {
		return nil, err
	}
	s.closers = append(s.closers, c.redis.Close)
	for i := 0; s.tenantRules != nil && i < s.tenants; i++ {
		if err := c.redis.Set(fmt.Sprint("{rules}:tenant:team-", i), "policies: ["+strings.Join(s.tenantRules, ", ")+"]"); err != nil {
			return nil, err
		}
	}
	c.backend.SetHook(func(ctx context.Context, request *fakes.Request) error {
		if s.wants != nil && !s.wants(ctx, request) {
			c.unwanted.Add(1)
		}
		return nil
	})
	return c, s.launchSampler(ctx, c, core, servers.Launch.Sampler, fmt.Sprintf(`
kafka: {brokers: [%q], topics: [%s], group_id: %s, encoding: %s, heartbeat_interval: 500ms}
redis: {url: %q, key: rules}
backends: [{endpoint: "http://%s", compression: %s, protocol: %s, trace_statements: %s}]
%s`, s.broker, topic, group, s.encoding(), c.redis.URL, c.backend.Addr, s.export, s.protocol, s.statementList(), s.config))
}

func (c *contender) setRules(rules string) error { return c.redis.Set("rules", "{"+rules+"}") }

// startCollector returns one that reads the topic in large fetches.
func (s *stage) startCollector(ctx context.Context, core int) (*contender, error) {
	return s.startTailSampling(ctx, core, "kafka", fmt.Sprintf(`
    brokers: [%q]
    traces: {topics: [%s], encoding: %s}
    group_id: %s
    initial_offset: earliest
    heartbeat_interval: 500ms
    max_fetch_size: 16777216
    autocommit: {interval: 250ms}
    message_marking: {after: true}
    header_extraction: {extract_headers: %t, headers: [%s]}`, s.broker, topic, s.encoding(), collectorGroup, s.tenants > 0, tenantHeader))
}

const collectorGroup = "collector"

// startTailSampling runs a collector behind a receiver, and gives it what it
// needs to be fast and to lose nothing while it runs: room for every trace,
// caches for late spans, batched exports, and a queue that blocks rather than drops.
func (s *stage) startTailSampling(ctx context.Context, core int, receiver, settings string) (*contender, error) {
	c, err := s.newContender("collector", collectorGroup)
	if err != nil {
		return nil, err
	}
	traces := s.corpus.copies * s.corpus.traces
	processors, exporter, endpoint := "tail_sampling", "otlp_grpc", c.backend.Addr
	if s.statements != nil {
		processors += ", transform"
	}
	if s.protocol == api.ProtocolHTTP {
		exporter, endpoint = "otlp_http", "http://"+endpoint
	}
	pipelines, forMetrics := fmt.Sprintf("{receivers: [%s], processors: [%s], exporters: [%s]}", receiver, processors, exporter), ""
	if s.connectors {
		pipelines += `, traces/all: {receivers: [` + receiver + `], exporters: [span_metrics, service_graph]},
  metrics: {receivers: [span_metrics, service_graph], exporters: [prometheus]}`
		// The default store holds 1,000 halves of requests, and drops the rest.
		forMetrics = fmt.Sprintf(`  prometheus: {endpoint: %q}
connectors:
  span_metrics: {%s}
  service_graph: {store: {max_items: %d}}
`, servers.FreeAddr(), spanMetrics, s.corpus.total())
	}
	return c, s.launchCollector(ctx, c, core, servers.Launch.Collector, fmt.Sprintf(`
receivers:
  %s: %s
processors:
  tail_sampling: {%s, num_traces: %d, decision_cache: {sampled_cache_size: %[4]d, non_sampled_cache_size: %[4]d}}
  transform: {trace_statements: %s}
exporters:
  %s:
    endpoint: %q
    tls: {insecure: true}
    compression: %s
    timeout: 60s
    sending_queue:
      block_on_overflow: true
      sizer: items
      queue_size: 500000
      batch: {sizer: items, min_size: 1024, flush_timeout: 200ms}
`, receiver, settings, s.rules(s.window+s.theirWindow), traces+1, s.statementList(), exporter, endpoint, s.export)+forMetrics, pipelines)
}

// await waits for a condition. Its error says that the contender "did not", followed by the argument what.
func (c *contender) await(ctx context.Context, what string, condition func() bool) error {
	ctx, cancel := context.WithTimeout(ctx, time.Duration(max(1, *scale)*float64(2*time.Minute)))
	defer cancel()
	for !condition() {
		select {
		case <-c.Exited():
			return fmt.Errorf("the %s ended:\n%s", c.name, c.LogTail())
		default:
		}
		if !loop.Sleep(ctx, 50*time.Millisecond) {
			return fmt.Errorf("the %s did not %s: %w", c.name, what, ctx.Err())
		}
	}
	return nil
}

// spent returns the cost since start-up.
func (c *contender) spent() (cost, error) {
	usage, err := c.Usage()
	return cost{usage.CPU - c.startUp, usage.PeakRSS}, err
}

// profile saves a CPU profile of the coming time if profiles are wanted. The function returned waits for it.
func (s *stage) profile(ctx context.Context, c *contender, length time.Duration) func() error {
	done := make(chan error, 1)
	if *profiles == "" {
		close(done)
	} else {
		go func() {
			profile, err := servers.Get(ctx, fmt.Sprint(c.profiler, "/debug/pprof/profile?seconds=", int(length.Seconds())+1))
			if err == nil {
				err = os.WriteFile(filepath.Join(*profiles, s.name+".pprof"), profile, 0o600)
			}
			done <- err
		}()
	}
	return func() error { return <-done }
}
