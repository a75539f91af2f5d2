//go:build real

// Package real_test tests against real servers on loopback. See .ci/run for what it needs.
package real_test

import (
	"context"
	"crypto/rand"
	"log"
	"os"
	"sync"
	"testing"

	"github.com/tailrace/tailrace/internal/testbed"
	"github.com/tailrace/tailrace/internal/testbed/servers"
)

// shared is the broker of every test that does not disturb it.
var shared struct {
	once  sync.Once
	dir   string
	kafka *servers.Kafka
	err   error
}

func TestMain(m *testing.M) {
	var err error
	if shared.dir, err = os.MkdirTemp("", "tailrace-real-"); err != nil {
		log.Fatal(err)
	}
	defer os.RemoveAll(shared.dir)
	m.Run()
	if shared.kafka != nil {
		shared.kafka.Kill()
	}
}

// sharedKafka starts the shared broker on first use. A test that stops or
// reconfigures its broker calls startKafka instead.
func sharedKafka(t testing.TB) *servers.Kafka {
	t.Helper()
	shared.once.Do(func() {
		shared.kafka, shared.err = servers.StartKafka(context.Background(), shared.dir, servers.KafkaOptions{})
	})
	testbed.Check(t, shared.err)
	return shared.kafka
}

// newTopic creates a topic with a name of its own, which also serves as a group ID.
func newTopic(t testing.TB, kafka *servers.Kafka, partitions int32) string {
	t.Helper()
	topic := "spans-" + rand.Text()[:8]
	testbed.Check(t, kafka.CreateTopic(t.Context(), topic, partitions))
	return topic
}

func startKafka(t *testing.T, properties ...string) *servers.Kafka {
	t.Helper()
	kafka, err := servers.StartKafka(t.Context(), t.TempDir(), servers.KafkaOptions{Properties: properties})
	testbed.Check(t, err)
	t.Cleanup(func() { finish(t, kafka.Process) })
	return kafka
}

func startRedis(t *testing.T, args ...string) *servers.Redis {
	t.Helper()
	redis, err := servers.StartRedis(t.Context(), t.TempDir(), args...)
	testbed.Check(t, err)
	t.Cleanup(func() { finish(t, redis.Process) })
	return redis
}

func startCollector(t *testing.T, launch servers.Launch) *servers.Process {
	t.Helper()
	launch.Dir = t.TempDir()
	collector, err := launch.Collector(t.Context())
	testbed.Check(t, err)
	t.Cleanup(func() { finish(t, collector) })
	return collector
}

func startSampler(t testing.TB, config string, env ...string) *servers.Sampler {
	t.Helper()
	sampler, err := servers.Launch{Dir: t.TempDir(), Config: config, Env: env}.Sampler(t.Context())
	testbed.Check(t, err)
	t.Cleanup(func() { finish(t, sampler.Process) })
	return sampler
}

func scrape(t testing.TB, sampler *servers.Sampler) servers.Metrics {
	t.Helper()
	metrics, err := servers.Scrape(t.Context(), sampler.URL)
	testbed.Check(t, err)
	return metrics
}

// metric returns tailrace_<name>, and fails the test if the sampler has no such series.
func metric(t testing.TB, sampler *servers.Sampler, name string, labels ...string) float64 {
	t.Helper()
	value, err := scrape(t, sampler).Value("tailrace_"+name, labels...)
	testbed.Check(t, err)
	return value
}

func awaitSettled(t testing.TB, sampler *servers.Sampler, spans int) {
	t.Helper()
	testbed.Eventually(t, "every span to be settled and committed", func() bool {
		metrics := scrape(t, sampler)
		uncommitted, err := metrics.Value("tailrace_partition_uncommitted_records")
		return metrics.Sum("tailrace_spans_settled_total") == float64(spans) && err == nil && uncommitted == 0
	})
}

// finish kills a process, and shows the end of its log if the test failed.
func finish(t testing.TB, process *servers.Process) {
	t.Helper()
	process.Kill()
	if t.Failed() {
		t.Logf("%s ends:\n%s", process.LogFile, process.LogTail())
	}
}
