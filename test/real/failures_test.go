//go:build real

package real_test

import (
	"context"
	"fmt"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/tailrace/tailrace/internal/demo/fakes"
	"github.com/tailrace/tailrace/internal/demo/shop"
	"github.com/tailrace/tailrace/internal/testbed"
	"github.com/tailrace/tailrace/internal/testbed/servers"
	"github.com/tailrace/tailrace/internal/testbed/soak"
)

const drillPartitions = 4

// drillTiming remembers verdicts for longer than any drill's outage lasts.
var drillTiming = soak.Timing{Window: 3 * time.Second, Remember: 3 * time.Minute}

// A drill is a topic, a backend and rules, for replicas that are to meet a failure.
type drill struct {
	t       *testing.T
	kafka   *servers.Kafka
	topic   string // and group
	backend *fakes.Backend
	rules   string // the file
	timing  soak.Timing
	session time.Duration
}

func newDrill(t *testing.T, kafka *servers.Kafka) *drill {
	t.Helper()
	return &drill{
		t: t, kafka: kafka, topic: newTopic(t, kafka, drillPartitions), backend: testbed.Backend(t, fakes.BackendOptions{}),
		rules: writeFile(t, filepath.Join(t.TempDir(), "rules.yaml"), drillTiming.Rules(0)), timing: drillTiming, session: 3 * time.Second,
	}
}

// config is for a replica on the plain listener.
func (d *drill) config() string { return d.configWith(fmt.Sprintf("brokers: [%q]", d.kafka.Addr)) }

// configWith takes further entries of the kafka block, among them the brokers.
func (d *drill) configWith(kafka ...string) string {
	return fmt.Sprintf(`
kafka: {%s, topics: [%[2]q], group_id: %[2]q, session_timeout: %v, heartbeat_interval: 300ms}
rules_file: %q
backends: [{endpoint: "http://%s", retry_on_failure: {initial_interval: 100ms, max_interval: 1s}}]
memory_limit_mib: 128
`, strings.Join(kafka, ", "), d.topic, d.session, d.rules, d.backend.Addr)
}

// pair starts two replicas and waits until they share the partitions.
func (d *drill) pair() (a, b *servers.Sampler) {
	d.t.Helper()
	a, b = startSampler(d.t, d.config()), startSampler(d.t, d.config())
	d.awaitOwning(drillPartitions/2, a, b)
	return a, b
}

func (d *drill) awaitOwning(partitions float64, replicas ...*servers.Sampler) {
	d.t.Helper()
	for _, r := range replicas {
		testbed.Eventually(d.t, fmt.Sprint("a replica to own ", partitions, " partitions"), func() bool {
			return metric(d.t, r, "partitions_owned") == partitions
		})
	}
}

func (d *drill) startTraffic(placement soak.Placement) *soak.Run {
	d.t.Helper()
	traffic, err := soak.Start(soak.Options{
		Broker: d.kafka.Addr, Topic: d.topic, Group: d.topic, Backends: []soak.Backend{{Name: "the backend", Ledger: d.backend.Ledger}},
		Seed: 1, TracesPerSecond: 300, Timing: d.timing, Placement: placement, MostExcused: 1.0 / 3,
	})
	testbed.Check(d.t, err)
	d.t.Cleanup(traffic.Close)
	return traffic
}

// awaitProgress waits until the commits of all partitions have passed more wanted traces.
func (d *drill) awaitProgress(traffic *soak.Run) {
	d.t.Helper()
	before := traffic.Tally().Wanted
	testbed.Eventually(d.t, "the commits to move", func() bool { return traffic.Tally().Wanted > before })
}

// finish fails the test on a lost span, a stray or a commit that went back.
func (d *drill) finish(traffic *soak.Run) soak.Tally {
	d.t.Helper()
	ctx, cancel := context.WithTimeout(d.t.Context(), testbed.Patience)
	defer cancel()
	tally, err := traffic.Finish(ctx)
	d.t.Logf("group %s: %v", d.topic, tally)
	if err != nil {
		d.t.Error(err)
	}
	return tally
}

func TestAFrozenReplicaWakesAfterLosingItsPartitions(t *testing.T) {
	t.Parallel()
	d := newDrill(t, sharedKafka(t))
	sleeper, other := d.pair()
	traffic := d.startTraffic(soak.Keyed)
	d.awaitProgress(traffic)

	testbed.Check(t, sleeper.Freeze())
	d.awaitOwning(drillPartitions, other)
	d.awaitProgress(traffic) // so whatever the sleeper would commit is now behind
	testbed.Check(t, sleeper.Thaw())
	d.awaitOwning(drillPartitions/2, other, sleeper)
	d.finish(traffic)
	if !strings.Contains(sleeper.Log(), "partitions lost") {
		t.Error("the replica did not say that it had lost its partitions")
	}
}

func TestAReplicaIsKilledWhileItRepartitions(t *testing.T) {
	t.Parallel()
	d := newDrill(t, sharedKafka(t))
	victim, survivor := d.pair()
	traffic := d.startTraffic(soak.Unkeyed)
	d.awaitProgress(traffic)
	d.awaitOwning(drillPartitions/2, victim, survivor)
	if metric(t, victim, "repartitioning") != 1 {
		t.Fatal("the replica does not repartition")
	}
	victim.Kill()
	d.awaitOwning(drillPartitions, survivor)
	d.finish(traffic)
}

func TestRepartitioningComesAndGoesUnderLoad(t *testing.T) {
	t.Parallel()
	d := newDrill(t, sharedKafka(t))
	d.timing = soak.Timing{Window: 2 * time.Second, Remember: 8 * time.Second}
	writeFile(t, d.rules, d.timing.Rules(0))
	a, b := d.pair()
	traffic := d.startTraffic(soak.Mixed)
	for _, cause := range []string{"another hash", "unkeyed records"} {
		for _, replicas := range []float64{2, 0} {
			testbed.Eventually(t, fmt.Sprintf("%v replicas to repartition after %s", replicas, cause), func() bool {
				return metric(t, a, "repartitioning")+metric(t, b, "repartitioning") == replicas
			})
		}
	}
	if tally := d.finish(traffic); tally.Repeated > 0 {
		t.Errorf("no replica was killed, yet %d spans were repeated", tally.Repeated)
	}
	if n := metric(t, a, "exceptions_total") + metric(t, b, "exceptions_total"); n != 0 {
		t.Errorf("the replicas count %v exceptions", n)
	}
}

func TestTheBrokerIsKilledAndComesBack(t *testing.T) {
	t.Parallel()
	d := newDrill(t, startKafka(t, "broker.session.timeout.ms=3000"))
	d.pair()
	traffic := d.startTraffic(soak.Keyed)
	d.awaitProgress(traffic)
	testbed.Check(t, d.kafka.Restart(t.Context()))
	d.awaitProgress(traffic)
	d.finish(traffic)
}

// The broker recompresses what the producers send, so the bytes are those of Kafka's own codecs.
func TestAbortedTransactionsUnderEachOfKafkasCodecs(t *testing.T) {
	t.Parallel()
	d := newDrill(t, sharedKafka(t))
	generator := shop.New(shop.Options{Seed: 1, ErrorShare: 0.3})
	producers := [2]*fakes.Producer{}
	for i := range producers {
		producers[i] = testbed.Producer(t, []string{d.kafka.Addr}, d.topic, kgo.TransactionalID(fmt.Sprint(d.topic, i)))
	}
	admin := kadm.NewClient(producers[0].Client)

	var wanted []shop.Trace
	for round, codec := range []string{"uncompressed", "gzip", "snappy", "lz4", "zstd"} {
		altered, err := admin.AlterTopicConfigs(t.Context(), []kadm.AlterConfig{{Name: "compression.type", Value: &codec}}, d.topic)
		testbed.Check(t, err)
		testbed.Check(t, altered[0].Err)
		// The change takes a moment to reach the log, so write until it shows.
		testbed.Eventually(t, "batches in "+codec, func() bool {
			committing, aborting := producers[round%2], producers[1-round%2]
			testbed.Check(t, committing.BeginTransaction())
			testbed.Check(t, aborting.BeginTransaction())
			var last []*kgo.Record
			for range 2 {
				testbed.Check(t, aborting.Send(t.Context(), generator.Take(100, time.Now())...))
				traces := generator.Take(100, time.Now())
				last, wanted = fakes.Keyed(shop.Fragments(traces...)...), append(wanted, shop.Failed(traces)...)
				testbed.Check(t, committing.SendRecords(t.Context(), last...))
			}
			testbed.Check(t, aborting.EndTransaction(t.Context(), kgo.TryAbort))
			testbed.Check(t, committing.EndTransaction(t.Context(), kgo.TryCommit))
			return storedCodec(t, d.kafka.Addr, last[0]) == round // they are listed in the order of their numbers
		})
	}

	sampler := startSampler(t, d.config())
	ends, err := admin.ListEndOffsets(t.Context(), d.topic)
	testbed.Check(t, err)
	testbed.Eventually(t, "the commit to pass the last marker", func() bool {
		committed := scrape(t, sampler).Sum("tailrace_partition_committed_offset")
		ends.Each(func(end kadm.ListedOffset) { committed -= float64(end.Offset) })
		return committed >= 0
	})
	if audit := d.backend.Audit(wanted); !audit.Clean() {
		t.Error(audit)
	}
}

func storedCodec(t *testing.T, broker string, r *kgo.Record) int {
	t.Helper()
	client, err := kgo.NewClient(kgo.SeedBrokers(broker),
		kgo.ConsumePartitions(map[string]map[int32]kgo.Offset{r.Topic: {r.Partition: kgo.NewOffset().At(r.Offset)}}))
	testbed.Check(t, err)
	defer client.Close()
	ctx, cancel := context.WithTimeout(t.Context(), testbed.Patience)
	defer cancel()
	fetches := client.PollRecords(ctx, 1)
	testbed.Check(t, fetches.Err())
	return int(fetches.Records()[0].Attrs.CompressionType())
}
