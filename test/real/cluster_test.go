//go:build real

package real_test

import (
	"errors"
	"flag"
	"fmt"
	"os/exec"
	"regexp"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/tailrace/tailrace/api"
	"github.com/tailrace/tailrace/internal/testbed"
	"github.com/tailrace/tailrace/internal/testbed/servers"
	"github.com/tailrace/tailrace/internal/testbed/soak"
)

var rounds = flag.Int("rounds", 1, "how often the test of three brokers kills one and stops another")

// Two groups, one keyed and one repartitioning, share the cluster and its failures. In each, one
// replica reads from the leaders and the other from the rack of the broker that is killed.
func TestOfThreeBrokersOneIsKilledAndAnotherStopped(t *testing.T) {
	nodes, err := servers.StartKafkaCluster(t.Context(), t.TempDir(), 3, servers.KafkaOptions{
		Properties: []string{"broker.session.timeout.ms=4000", "replica.selector.class=org.apache.kafka.common.replica.RackAwareReplicaSelector"},
		Debug:      []string{"kafka.server.ReplicaManager"}, // which says where it sends a reader
	})
	testbed.Check(t, err)
	for _, node := range nodes {
		t.Cleanup(func() { finish(t, node.Process) })
	}
	keyed, unkeyed := newDrill(t, nodes[0]), newDrill(t, nodes[0])
	admin := kadm.NewClient(testbed.Producer(t, []string{nodes[0].Addr}, keyed.topic, kgo.MetadataMinAge(100*time.Millisecond)).Client)
	// Each broker leads some partitions of each topic, and the one to kill also coordinates a group.
	var coordinator kadm.FindCoordinatorResponse
	testbed.Eventually(t, "a coordinator", func() bool {
		coordinator = admin.FindGroupCoordinators(t.Context(), keyed.topic)[keyed.topic]
		return coordinator.Err == nil
	})
	killed, stopped, steady := nodes[coordinator.NodeID], nodes[(coordinator.NodeID+1)%3], nodes[(coordinator.NodeID+2)%3]

	brokers := fmt.Sprintf("brokers: [%q, %q, %q]", killed.Addr, stopped.Addr, steady.Addr)
	var replicas []*servers.Sampler
	traffic := map[*drill]*soak.Run{}
	for d, placement := range map[*drill]soak.Placement{keyed: soak.Keyed, unkeyed: soak.Unkeyed} {
		t.Logf("group %s reads %s records", d.topic, placement)
		repartition := map[*drill]string{keyed: "repartition: auto", unkeyed: "repartition: always"}[d]
		d.session = api.DefaultConfig().Kafka.SessionTimeout.Std()
		plain := startSampler(t, d.configWith(brokers, repartition))
		racked := startSampler(t, d.configWith(brokers, repartition, "rack_id: "+killed.Rack, "client_id: "+d.topic))
		d.awaitOwning(drillPartitions/2, plain, racked)
		replicas, traffic[d] = append(replicas, plain, racked), d.startTraffic(placement)
	}
	awaitSampling := func() {
		t.Helper()
		awaitCommitsPastTheEnd(t, admin, keyed.topic, unkeyed.topic+".by-trace")
	}

	// The broker that was killed comes back as a follower of all. A leader that names a follower gives no records itself.
	var leadersLog string
	awaitSampling()
	for round := range *rounds {
		if round > 0 {
			testbed.Check(t, stopped.Restart(t.Context()))
		}
		awaitPreferredLeaders(t, admin, len(nodes))
		killed.Kill()
		awaitSampling()

		beforeSteady, beforeStopped := len(steady.Log()), len(stopped.Log())
		testbed.Check(t, killed.Restart(t.Context()))
		awaitEveryPartition(t, admin, "all replicas to be in sync", func(p kadm.PartitionDetail) bool { return len(p.ISR) == len(nodes) })
		// The JVM ends with the status of the signal, once its shutdown hook is done.
		if exit, ok := errors.AsType[*exec.ExitError](stopped.Stop(testbed.Patience)); !ok || exit.ExitCode() != 128+int(syscall.SIGTERM) {
			t.Fatalf("the broker did not stop cleanly: %v", exit)
		}
		awaitSampling()
		if round == 0 {
			leadersLog = steady.Log()[beforeSteady:] + stopped.Log()[beforeStopped:]
		}
		t.Logf("round %d ends at %s", round+1, time.Now().Format(time.TimeOnly))
	}

	var finishing sync.WaitGroup
	for d, run := range traffic {
		finishing.Go(func() {
			if tally := d.finish(run); tally.Repeated > 0 {
				t.Errorf("no replica was killed, yet group %s repeated %d spans", d.topic, tally.Repeated)
			}
		})
	}
	finishing.Wait()
	for d := range traffic {
		redirect := regexp.MustCompile(fmt.Sprintf(`preferred replica %d for .*clientId='%s'`, killed.ID, d.topic))
		if !redirect.MatchString(leadersLog) {
			t.Errorf("no leader sent the replica of %s to the broker that came back", d.topic)
		}
	}
	for _, r := range replicas {
		if n := metric(t, r, "exceptions_total"); n != 0 {
			t.Errorf("%s counts %v exceptions", r.LogFile, n)
		}
	}
}

// awaitCommitsPastTheEnd waits until records yet to be written are settled, in
// every partition of some topics. Each is read by the group of the same name.
func awaitCommitsPastTheEnd(t *testing.T, admin *kadm.Client, topics ...string) {
	t.Helper()
	ends := map[string]testbed.Ends{}
	for _, topic := range topics {
		testbed.Eventually(t, "every partition of "+topic+" to have a leader", func() bool {
			var err error
			ends[topic], err = testbed.ListEnds(t.Context(), admin, topic)
			return err == nil
		})
	}
	for _, topic := range topics {
		testbed.Eventually(t, "every commit of "+topic+" to pass the end", func() bool {
			return ends[topic].All(t.Context(), topic, func(p testbed.Position) bool { return p.Commit > p.End })
		})
	}
}

// awaitPreferredLeaders waits until all replicas are in sync, and each partition is led by the broker that first led it.
func awaitPreferredLeaders(t *testing.T, admin *kadm.Client, replicas int) {
	t.Helper()
	awaitEveryPartition(t, admin, "the preferred leaders, with all replicas in sync", func(p kadm.PartitionDetail) bool {
		if len(p.ISR) == replicas && p.Leader != p.Replicas[0] {
			_, _ = admin.ElectLeaders(t.Context(), kadm.ElectPreferredReplica, nil) // the next look tells whether it worked
		}
		return len(p.ISR) == replicas && p.Leader == p.Replicas[0]
	})
}

func awaitEveryPartition(t *testing.T, admin *kadm.Client, what string, condition func(kadm.PartitionDetail) bool) {
	t.Helper()
	testbed.Eventually(t, what, func() bool {
		topics, err := admin.ListTopicsWithInternal(t.Context())
		holds := err == nil
		topics.EachPartition(func(p kadm.PartitionDetail) { holds = holds && condition(p) })
		return holds
	})
}
