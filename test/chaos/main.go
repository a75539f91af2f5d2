// Command chaos runs samplers against real Kafka and Redis and two backends, and
// breaks all of them at random. It fails if a wanted span is lost, an unwanted one
// is sent, one is repeated that no fault explains, a commit goes back, or a replica
// exceeds its memory or counts an exception that no fault explains. With
// -mixed it also fails if repartitioning never stops. It needs Linux, java, mvn and redis-server.
package main

import (
	"context"
	"errors"
	"flag"
	"log"
	"os"
	"os/signal"
	"runtime/metrics"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/tailrace/tailrace/internal/platform/loop"
	"github.com/tailrace/tailrace/internal/testbed/soak"
)

var (
	duration   = flag.Duration("duration", 2*time.Minute, "how long to write traffic and break things")
	seed       = flag.Uint64("seed", uint64(time.Now().Unix()), "fixes the traffic and the order of the faults, though not their exact timing")
	unkeyed    = flag.Bool("unkeyed", false, "mix traces in each record, so that the samplers must repartition")
	mixed      = flag.Bool("mixed", false, "have one producer misplace spans now and then, so that repartitioning starts and stops")
	rate       = flag.Int("rate", 1500, "traces a second")
	window     = flag.Duration("window", 6*time.Second, "decision_wait")
	partitions = flag.Int("partitions", 8, "partitions of the input topic")
	limitMiB   = flag.Uint64("memory-limit-mib", 128, "each replica's memory_limit_mib")
)

const (
	topic, group = "spans", "chaos"
	// patience is how long the samplers get to catch up once nothing is broken.
	patience = 3 * time.Minute
)

func main() {
	flag.Parse()
	log.SetFlags(log.Ltime)
	log.SetOutput(os.Stdout)
	placement := soak.Keyed
	switch {
	case *unkeyed && *mixed:
		log.Fatal("choose one of -unkeyed and -mixed")
	case *unkeyed:
		placement = soak.Unkeyed
	case *mixed:
		placement = soak.Mixed
	}
	dir, err := os.MkdirTemp("", "tailrace-chaos-")
	if err != nil {
		log.Fatal(err)
	}
	log.Printf("seed %d; logs in %s", *seed, dir)
	if err := run(dir, placement); err != nil {
		log.Fatalf("FAIL with seed %d; the logs and Kafka's data stay in %s\n%v", *seed, dir, err)
	}
	os.RemoveAll(dir)
	log.Print("PASS")
}

func run(dir string, placement soak.Placement) error {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	defer stop()
	w := &world{dir: dir, repeats: newRepeatAudit(), timing: soak.Timing{Window: *window, Remember: 3 * time.Minute}}
	if placement == soak.Mixed {
		w.timing.Remember = 4 * *window // which is how long repartitioning outlasts its cause
	}
	defer w.close()
	if err := w.start(ctx); err != nil {
		return err
	}
	replicas := &fleet{world: w}
	defer replicas.close()
	if err := errors.Join(replicas.add(ctx), replicas.add(ctx)); err != nil {
		return err
	}
	traffic, err := soak.Start(soak.Options{
		Broker: w.kafka.Addr, Topic: topic, Group: group, Backends: []soak.Backend{w.backends[0].Backend, w.backends[1].Backend},
		Seed: *seed, TracesPerSecond: *rate, Timing: w.timing, Placement: placement, MostExcused: 0.25,
	})
	if err != nil {
		return err
	}
	defer traffic.Close()
	go report(ctx, traffic, replicas)

	// The faults of each part overlap with those of the others, as they do in an incident.
	var parts errgroup.Group
	deadline := time.Now().Add(*duration)
	parts.Go(func() error { return inflict(ctx, deadline, 1, 6**window, replicas.brokerFaults()) })
	parts.Go(func() error { return inflict(ctx, deadline, 2, *window, replicas.faults()) })
	parts.Go(func() error { return inflict(ctx, deadline, 3, 3**window, w.backends[0].faults()) })
	parts.Go(func() error { return inflict(ctx, deadline, 4, 3**window, w.backends[1].faults()) })
	errFaults := parts.Wait()

	// Each handover restarts the wait that ends repartitioning, so the faults may have prevented every stop.
	var errCopying error
	if placement == soak.Mixed && errFaults == nil {
		errCopying = replicas.awaitCopyingStop(ctx, patience+2*w.timing.Cycle())
	}

	log.Print("no more faults; waiting for the commits")
	settling, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	tally, errTraffic := traffic.Finish(settling)
	replicas.close()
	log.Print(tally)
	log.Printf("%d spans that %s always fails became dead letters; commits went back %d times", tally.DeadLettered, w.backends[1].Name, tally.Rewinds)
	repeats, errRepeats := w.repeats.check()
	log.Print(repeats)
	log.Print(replicas.summary())
	return errors.Join(errFaults, errTraffic, errRepeats, errCopying, errors.Join(replicas.failures...))
}

func report(ctx context.Context, traffic *soak.Run, replicas *fleet) {
	own := []metrics.Sample{{Name: "/gc/heap/live:bytes"}}
	for loop.Sleep(ctx, 10*time.Second) {
		metrics.Read(own)
		tally := traffic.Tally()
		log.Printf("%v; %d traces pending; resident MiB:%s; own heap %d MiB", tally, tally.Pending, replicas.resident(), own[0].Value.Uint64()>>20)
	}
}
