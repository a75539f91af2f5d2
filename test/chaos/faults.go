package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"math/rand/v2"
	"time"

	"github.com/tailrace/tailrace/internal/platform/loop"
)

const (
	rulesKey       = "sampler:rules"
	sessionTimeout = 4 * time.Second
	exportTimeout  = 3 * time.Second
	// grace is what Kubernetes gives a pod after SIGTERM.
	grace = 30 * time.Second
)

// A fault breaks something, and mends it before it returns.
type fault struct {
	name string
	do   func(context.Context, *rand.Rand) error
}

// inflict causes all the faults in a random order before it repeats any, so that a short run
// has every kind. Between two it pauses for about the given calm, so that commits can advance.
func inflict(ctx context.Context, deadline time.Time, stream uint64, calm time.Duration, faults []fault) error {
	random := rand.New(rand.NewPCG(*seed, stream))
	running, cancel := context.WithDeadline(ctx, deadline)
	defer cancel()
	for {
		for _, i := range random.Perm(len(faults)) {
			if !linger(running, random, 0, 2*calm) {
				return ctx.Err()
			}
			log.Print("  ", faults[i].name)
			if err := faults[i].do(ctx, random); err != nil {
				return fmt.Errorf("%s: %w", faults[i].name, err)
			}
		}
	}
}

func linger(ctx context.Context, random *rand.Rand, least, most time.Duration) bool {
	return loop.Sleep(ctx, least+time.Duration(random.Int64N(int64(most-least))))
}

func (f *fleet) brokerFaults() []fault {
	kafka := f.world.kafka
	restart := func(end func()) func(context.Context, *rand.Rand) error {
		return func(ctx context.Context, _ *rand.Rand) error {
			defer f.world.repeats.interrupt(f.replicas()...)()
			end()
			return kafka.Restart(ctx)
		}
	}
	return []fault{
		{"kill the broker", restart(func() { kafka.Kill() })},
		{"restart the broker", restart(func() { _ = kafka.Stop(grace) })}, // the JVM exits with 143
	}
}

// faults are those of the replicas and of Redis.
func (f *fleet) faults() []fault {
	const mostReplicas = 4
	w := f.world
	replace := func(end func(*replica)) func(context.Context, *rand.Rand) error {
		return func(ctx context.Context, random *rand.Rand) error {
			f.retire(f.pick(random), end)
			linger(ctx, random, 0, 2*time.Second)
			return f.add(ctx)
		}
	}
	kill := fault{"kill -9 a replica", replace(func(r *replica) {
		defer w.repeats.interrupt(r)()
		r.Kill()
	})}
	return []fault{
		kill, kill,
		{"SIGTERM a replica", replace(f.terminate)},
		{"scale up", func(ctx context.Context, _ *rand.Rand) error {
			if len(f.replicas()) == mostReplicas {
				return nil
			}
			return f.add(ctx)
		}},
		{"scale down", func(_ context.Context, random *rand.Rand) error {
			if len(f.replicas()) > 1 {
				f.retire(f.pick(random), f.terminate)
			}
			return nil
		}},
		{"freeze a replica past its session", func(ctx context.Context, random *rand.Rand) error {
			r := f.pick(random)
			defer w.repeats.interrupt(r)()
			if err := r.Freeze(); err != nil {
				return err
			}
			linger(ctx, random, sessionTimeout+time.Second, 3*sessionTimeout)
			return r.Thaw()
		}},
		{"change the rules", func(ctx context.Context, _ *rand.Rand) error { return w.changeRules(ctx) }},
		{"replace a replica while Redis is down, and another while it is empty", func(ctx context.Context, random *rand.Rand) error {
			deploy := replace(f.terminate)
			w.redis.Kill()
			if err := errors.Join(deploy(ctx, random), w.redis.Restart(ctx), deploy(ctx, random)); err != nil {
				return err
			}
			linger(ctx, random, *window, 2**window) // long enough for verdicts under whichever rules they took
			return w.changeRules(ctx)
		}},
	}
}
