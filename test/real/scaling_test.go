//go:build real

package real_test

import (
	"context"
	"path/filepath"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/tailrace/tailrace/internal/demo/fakes"
	"github.com/tailrace/tailrace/internal/demo/shop"
	"github.com/tailrace/tailrace/internal/testbed"
)

// throttleFetches makes the broker, while the flag is set, give each fetch one batch after a second.
func throttleFetches(broker *fakes.Broker) *atomic.Bool {
	throttled := new(atomic.Bool)
	broker.ControlKey(kmsg.Fetch.Int16(), func(request kmsg.Request) (kmsg.Response, error, bool) {
		if throttled.Load() {
			request.(*kmsg.FetchRequest).MaxBytes = 1
			broker.SleepControl(func() { time.Sleep(time.Second) })
		}
		return nil, nil, false
	})
	return throttled
}

// keepSending writes about 450 records a second until the test ends.
func keepSending(t *testing.T, producer *fakes.Producer) {
	var sending sync.WaitGroup
	t.Cleanup(sending.Wait)
	sending.Go(func() {
		traffic := shop.New(shop.Options{ErrorShare: 0.1})
		for range time.Tick(100 * time.Millisecond) {
			if err := producer.Send(t.Context(), traffic.Take(20, time.Now())...); t.Context().Err() != nil {
				return
			} else if err != nil {
				t.Error(err)
			}
		}
	})
}

// The autoscaler multiplies the replica count by the chart's query over the threshold.
func TestScalingSignalFollowsWhatReplicasCanCure(t *testing.T) {
	const threshold = 400
	broker, backend := testbed.Broker(t, "spans", 2), testbed.Backend(t, fakes.BackendOptions{})
	throttled := throttleFetches(broker)
	sampler := startSampler(t, standInConfig(broker, backend, writeFile(t, filepath.Join(t.TempDir(), "rules.yaml"),
		"{decision_wait: 4s, policies: [{name: errors, type: status_code, status_code: {status_codes: [ERROR]}}]}")))
	testbed.Check(t, sampler.AwaitReady(t.Context()))
	p, query := startPrometheus(t, map[string][]string{"tailrace": {sampler.Addr}}), scalerQuery(t, threshold)
	keepSending(t, testbed.Producer(t, broker.ListenAddrs(), "spans"))

	one := func(expression string) float64 {
		t.Helper()
		values := p.query(t, expression)
		if len(values) != 1 {
			t.Fatalf("KEDA needs one value, and got %v from %s", values, expression)
		}
		return values[0]
	}
	signal := func() float64 { return one(query) }
	committedLag := func() float64 { return one("sum(tailrace_partition_uncommitted_records) or vector(0)") }
	awaitSteadyState := func() {
		t.Helper()
		var calmSince time.Time
		testbed.Eventually(t, "three seconds with the signal near zero, and committed lag above the threshold", func() bool {
			if calmSince.IsZero() || backend.Totals().Traces == 0 || committedLag() <= threshold || signal() > threshold/4 {
				calmSince = time.Now()
			}
			return time.Since(calmSince) > 3*time.Second
		})
		t.Logf("steady: signal %v, committed lag %v", signal(), committedLag())
	}

	awaitSteadyState()

	throttled.Store(true)
	testbed.Eventually(t, "an overload to ask for more replicas", func() bool { return signal() > threshold })
	first := signal()
	testbed.Eventually(t, "the signal to go on rising", func() bool { return signal() > first+threshold })
	t.Logf("overloaded: signal %v, committed lag %v", signal(), committedLag())
	throttled.Store(false)
	awaitSteadyState()

	backend.SetHook(func(context.Context, *fakes.Request) error { return status.Error(codes.Unavailable, "down") })
	before := committedLag()
	// A machine that stalls for a second also raises the signal, but only until the sampler has caught up.
	var highSince time.Time
	testbed.Eventually(t, "the outage to show", func() bool {
		got := signal()
		switch {
		case got <= threshold:
			highSince = time.Time{}
		case highSince.IsZero():
			highSince = time.Now()
		case time.Since(highSince) > 3*time.Second:
			t.Fatalf("in a backend outage the signal has asked for more replicas for three seconds, and is %v", got)
		}
		return got <= threshold && one("tailrace_export_blocked") == 1 && committedLag() > before+3*threshold
	})
	t.Logf("outage: signal %v, committed lag %v", signal(), committedLag())
	if pressure := one(triggerQuery(t, "memory-pressure")); pressure <= 0 || pressure > 10 {
		t.Errorf("memory pressure is %v%% under a light load, with a backend down", pressure)
	}

	// Reading goes on through an outage, so an overload then is still one that replicas can cure.
	throttled.Store(true)
	testbed.Eventually(t, "an overload during the outage to ask for more replicas", func() bool { return signal() > threshold })
}
