package service

import (
	"bytes"
	"context"
	"io"
	"log/slog"
	"math"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/tailrace/tailrace/api"
	"github.com/tailrace/tailrace/internal/deadletter"
	"github.com/tailrace/tailrace/internal/demo/fakes"
	"github.com/tailrace/tailrace/internal/demo/shop"
	"github.com/tailrace/tailrace/internal/platform/lograte"
	"github.com/tailrace/tailrace/internal/testbed"
	"github.com/tailrace/tailrace/internal/testbed/servers"
	"github.com/tailrace/tailrace/internal/window/memory"
)

const (
	topic      = "spans"
	keepErrors = `
decision_wait: 1s
remember_for: 10m
policies: [{name: errors, type: status_code, status_code: {status_codes: [ERROR]}}]`
)

// pipeline is everything around the replicas of one test.
type pipeline struct {
	t        *testing.T
	broker   *fakes.Broker
	backend  *fakes.Backend
	producer *fakes.Producer
	admin    *kadm.Client
	shop     *shop.Generator
	cfg      api.Config
	memory   Memory
	wanted   []shop.Trace
}

func newPipeline(t *testing.T, partitions int32, options ...kfake.Opt) *pipeline {
	t.Helper()
	t.Parallel()
	p := &pipeline{
		t: t, broker: testbed.Broker(t, topic, partitions, options...), backend: testbed.Backend(t, fakes.BackendOptions{}),
		shop: shop.New(shop.Options{Seed: 1, ErrorShare: 0.3}), cfg: api.DefaultConfig(), memory: divide(256 * mib),
	}
	p.producer = testbed.Producer(t, p.broker.ListenAddrs(), topic)
	p.admin = kadm.NewClient(p.producer.Client)

	k := &p.cfg.Kafka
	k.Brokers, k.Topics, k.HeartbeatInterval = p.broker.ListenAddrs(), []string{topic}, api.Duration(100*time.Millisecond)
	backend := api.DefaultBackend(p.backend.Addr)
	backend.Name, backend.TLS.Insecure = "apm", true
	backend.RetryOnFailure.InitialInterval, backend.RetryOnFailure.MaxInterval = api.Duration(50*time.Millisecond), api.Duration(200*time.Millisecond)
	p.cfg.Backends, p.cfg.HTTP.Listen, p.cfg.RulesFile = []api.Backend{backend}, "127.0.0.1:0", filepath.Join(t.TempDir(), "rules.yaml")
	p.setRules(keepErrors)
	return p
}

func (p *pipeline) setRules(document string) {
	testbed.Check(p.t, os.WriteFile(p.cfg.RulesFile+".new", []byte(document), 0o600))
	testbed.Check(p.t, os.Rename(p.cfg.RulesFile+".new", p.cfg.RulesFile))
}

// traces makes n traces, and expects those that fail.
func (p *pipeline) traces(n int) []shop.Trace {
	traces := p.shop.Take(n, time.Now())
	p.wanted = append(p.wanted, shop.Failed(traces)...)
	return traces
}

// send writes n traces, each at once.
func (p *pipeline) send(n int) {
	p.t.Helper()
	testbed.Check(p.t, p.producer.Send(p.t.Context(), p.traces(n)...))
}

func (p *pipeline) write(records ...*kgo.Record) {
	p.t.Helper()
	testbed.Check(p.t, p.producer.SendRecords(p.t.Context(), records...))
}

// expire deletes all the records in a topic's first partition, as retention would.
func (p *pipeline) expire(name string) {
	p.t.Helper()
	testbed.Check(p.t, p.broker.DeleteRecords(name, 0, p.broker.PartitionInfo(name, 0).HighWatermark))
}

// uncommitted counts the records of the input that the group has yet to commit. It gives the largest number if Kafka does not answer.
func (p *pipeline) uncommitted() int64 {
	records, err := testbed.Uncommitted(p.t.Context(), p.admin, p.cfg.Kafka.GroupID, p.cfg.Kafka.Topics...)
	if err != nil {
		return math.MaxInt64
	}
	return records
}

// awaitPolls waits until the broker has had n more requests for end offsets. Windows close only on their answers.
func (p *pipeline) awaitPolls(n int) {
	p.t.Helper()
	polls := p.broker.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.ListOffsets}, Observe: true, Count: -1})
	defer polls.Remove()
	testbed.Check(p.t, polls.Wait(testbed.Context(p.t), n))
}

// settle waits for all that is wanted and for the commit, and audits the backend.
func (p *pipeline) settle() fakes.Audit {
	p.t.Helper()
	testbed.Eventually(p.t, "the wanted traces", func() bool { return p.backend.Has(p.wanted...) })
	testbed.Eventually(p.t, "the commit", func() bool { return p.uncommitted() == 0 })
	return p.backend.Audit(p.wanted)
}

func (p *pipeline) expectClean() {
	p.t.Helper()
	if audit := p.settle(); !audit.Clean() {
		p.t.Fatal(audit)
	}
}

func (p *pipeline) deadLetters(n int) (letters []deadletter.Letter) {
	p.t.Helper()
	reader, err := kgo.NewClient(kgo.SeedBrokers(p.cfg.Kafka.Brokers...), kgo.ConsumeTopics(p.cfg.Kafka.DeadLetterTopic))
	testbed.Check(p.t, err)
	defer reader.Close()
	ctx := testbed.Context(p.t)
	var decoder deadletter.Decoder
	for len(letters) < n {
		fetches := reader.PollFetches(ctx)
		testbed.Check(p.t, fetches.Err())
		for _, record := range fetches.Records() {
			letter, whole, err := decoder.Decode(record)
			if testbed.Check(p.t, err); whole {
				letters = append(letters, letter)
			}
		}
	}
	return letters
}

// replica is a running service.
type replica struct {
	t    *testing.T
	url  string
	pool *memory.Pool
	stop func()

	mu  sync.Mutex
	log bytes.Buffer
}

func (r *replica) Write(line []byte) (int, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.log.Write(line)
}

func (p *pipeline) start() *replica {
	p.t.Helper()
	r := &replica{t: p.t}
	s, err := New(p.cfg, p.memory, "test", slog.New(lograte.Handler(slog.NewTextHandler(io.MultiWriter(r, p.t.Output()), nil))))
	testbed.Check(p.t, err)
	r.pool = s.consumer.Pool
	ctx, cancel := context.WithCancel(context.Background())
	ended := make(chan error)
	go func() { ended <- s.Run(ctx) }()
	r.url, r.stop = "http://"+s.Web.Addr(), sync.OnceFunc(func() {
		cancel()
		if err := <-ended; err != nil {
			p.t.Error(err)
		}
	})
	p.t.Cleanup(r.stop)
	return r
}

func (r *replica) metrics() servers.Metrics {
	r.t.Helper()
	metrics, err := servers.Scrape(r.t.Context(), r.url)
	testbed.Check(r.t, err)
	return metrics
}

// metric fails the test if the replica has no such series.
func (r *replica) metric(name string, labels ...string) float64 {
	r.t.Helper()
	value, err := r.metrics().Value("tailrace_"+name, labels...)
	testbed.Check(r.t, err)
	return value
}

func (r *replica) await(atLeast float64, name string, labels ...string) {
	r.t.Helper()
	testbed.Eventually(r.t, name, func() bool { return r.metrics().Sum("tailrace_"+name, labels...) >= atLeast })
}

func (r *replica) awaitLog(text string) {
	r.t.Helper()
	testbed.Eventually(r.t, "a log line with "+text, func() bool {
		r.mu.Lock()
		defer r.mu.Unlock()
		return strings.Contains(r.log.String(), text)
	})
}

func (r *replica) expectNoExceptions() {
	r.t.Helper()
	if n := r.metric("exceptions_total"); n > 0 {
		r.t.Errorf("%v exceptions to the guarantees", n)
	}
}

func spansIn(traces []shop.Trace) (spans float64) {
	for _, trace := range traces {
		spans += float64(len(trace.SpanIDs))
	}
	return spans
}
