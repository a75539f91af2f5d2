//go:build real

package real_test

import (
	"context"
	"encoding/binary"
	"fmt"
	"math/rand/v2"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
	tracepb "go.opentelemetry.io/proto/otlp/trace/v1"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/tailrace/tailrace/internal/demo/fakes"
	"github.com/tailrace/tailrace/internal/demo/shop"
	"github.com/tailrace/tailrace/internal/testbed"
	"github.com/tailrace/tailrace/internal/testbed/servers"
)

// The traces are so many that neither their bytes nor their summaries would fit in memory.
func TestOneOfTwoBackendsIsDownForTenTimesTheMemory(t *testing.T) {
	const (
		limit     = 128 << 20
		spanBytes = 3 << 10
		steps     = 20
		perStep   = 10*limit/spanBytes/steps + 1 // traces
	)
	broker := testbed.Broker(t, "spans", 4)
	down, up := testbed.Backend(t, fakes.BackendOptions{}), testbed.Backend(t, fakes.BackendOptions{})
	down.SetHook(func(context.Context, *fakes.Request) error { return status.Error(codes.Unavailable, "down") })
	config := fmt.Sprintf(`
kafka: {brokers: [%q], topics: [spans], group_id: outage}
rules_file: %q
backends:
  - {name: down, endpoint: "http://%s", compression: none, retry_on_failure: {initial_interval: 100ms, max_interval: 1s}}
  - {name: up, endpoint: "http://%s", compression: none}
memory_limit_mib: %d
`, broker.ListenAddrs()[0], writeFile(t, filepath.Join(t.TempDir(), "rules.yaml"),
		"{decision_wait: 500ms, remember_for: 1s, policies: [{name: all, type: always_sample}]}"), down.Addr, up.Addr, limit>>20)
	producer := testbed.Producer(t, broker.ListenAddrs(), "spans", kgo.ProducerBatchCompression(kgo.SnappyCompression()))
	uncommitted := func() int {
		records, err := testbed.Uncommitted(t.Context(), kadm.NewClient(producer.Client), "outage", "spans")
		testbed.Check(t, err)
		return int(records)
	}
	peak := func(s *servers.Sampler) uint64 {
		usage, err := s.Usage()
		testbed.Check(t, err)
		return usage.PeakRSS
	}
	stop := func(s *servers.Sampler) {
		t.Helper()
		t.Logf("a replica ends with a peak of %d MiB", peak(s)>>20)
		if exceptions := metric(t, s, "exceptions_total"); exceptions != 0 || peak(s) > limit {
			t.Errorf("%v exceptions, and a peak of %d of %d MiB", exceptions, peak(s)>>20, limit>>20)
		}
		testbed.Check(t, s.Stop(30*time.Second))
	}

	// The writer stays at most two steps ahead of the backend that works, so no window holds much of the backlog.
	sampler, random := startSampler(t, config), rand.New(rand.NewPCG(1, 1))
	var written []shop.Trace
	var peakHalfway uint64
	for step := range steps {
		traces, records := oneSpanTraces(perStep, spanBytes, random)
		testbed.Check(t, producer.SendRecords(t.Context(), records...))
		testbed.Eventually(t, "the backend that works to keep up", func() bool { return up.Totals().Spans >= len(written) })
		written = append(written, traces...)
		if step == steps/2 {
			peakHalfway = peak(sampler)
		}
	}
	testbed.Eventually(t, "the backend that works to get everything", func() bool { return up.Totals().Spans >= len(written) })
	t.Logf("the peak was %d MiB halfway through the outage", peakHalfway>>20)
	if peak(sampler) > peakHalfway+limit/10 {
		t.Errorf("the second half of the outage took the peak from %d to %d MiB", peakHalfway>>20, peak(sampler)>>20)
	}
	if n := len(written) - uncommitted(); n != 0 {
		t.Errorf("the commits have passed %d records that a backend is owed", n)
	}
	stop(sampler)

	// The next replica learns from the journal what is owed, and is itself replaced while it catches up.
	sampler = startSampler(t, config)
	testbed.Eventually(t, "the metrics to show which backend is owed", func() bool {
		return scrape(t, sampler).Sum("tailrace_owed_age_seconds", "backend=down") > 1 && metric(t, sampler, "export_blocked", "backend=down") == 1 &&
			metric(t, sampler, "owed_age_seconds", "backend=up") == 0 && metric(t, sampler, "export_blocked", "backend=up") == 0
	})
	down.SetHook(nil)
	testbed.Eventually(t, "a third of what is owed", func() bool { return down.Totals().Spans > len(written)/3 })
	stop(sampler)
	sampler = startSampler(t, config)
	testbed.Eventually(t, "the commits to reach the end", func() bool { return uncommitted() == 0 })
	stop(sampler)

	for name, backend := range map[string]*fakes.Backend{"that was down": down, "that worked": up} {
		if audit := backend.Audit(written); !audit.Clean() {
			t.Errorf("the backend %s: %v", name, audit)
		}
	}
}

// oneSpanTraces returns the IDs of new traces, and their records. A span's bulk is one
// long name, which costs the test little to encode, to store compressed and to decode.
func oneSpanTraces(n, spanBytes int, random *rand.Rand) ([]shop.Trace, []*kgo.Record) {
	name := strings.Repeat("x", spanBytes)
	traces, fragments := make([]shop.Trace, n), make([]shop.Fragment, n)
	for i := range traces {
		trace := &traces[i]
		binary.BigEndian.PutUint64(trace.ID[:], random.Uint64())
		binary.BigEndian.PutUint64(trace.ID[8:], random.Uint64())
		trace.SpanIDs = []shop.SpanID{{1}}
		span := &tracepb.Span{TraceId: trace.ID[:], SpanId: trace.SpanIDs[0][:], Name: name}
		fragments[i] = shop.Fragment{TraceID: trace.ID, ResourceSpans: &tracepb.ResourceSpans{ScopeSpans: []*tracepb.ScopeSpans{{Spans: []*tracepb.Span{span}}}}}
	}
	return traces, fakes.Keyed(fragments...)
}
