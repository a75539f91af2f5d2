//go:build real

package real_test

import (
	"fmt"
	"testing"
	"time"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/exporters/otlp/otlptrace/otlptracegrpc"
	"go.opentelemetry.io/otel/sdk/resource"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/trace"

	"github.com/tailrace/tailrace/internal/demo/fakes"
	"github.com/tailrace/tailrace/internal/demo/shop"
	"github.com/tailrace/tailrace/internal/otlp"
	"github.com/tailrace/tailrace/internal/testbed"
	"github.com/tailrace/tailrace/internal/testbed/servers"
)

// SDK -> collector -> Kafka -> sampler, with rules in Redis -> collector -> ledger.
func TestFailedTracesCrossARealPipelineWhole(t *testing.T) {
	kafka, rules := sharedKafka(t), startRedis(t)
	topic := newTopic(t, kafka, 6)
	ledger := testbed.Backend(t, fakes.BackendOptions{})

	tier1, tier3 := servers.FreeAddr(), servers.FreeAddr()
	startCollector(t, servers.Launch{Config: fmt.Sprintf(`
receivers:
  otlp/applications: {protocols: {grpc: {endpoint: %q}}}
  otlp/sampled: {protocols: {grpc: {endpoint: %q}}}
exporters:
  kafka: {brokers: [%q], traces: {topic: %q}, partition_traces_by_id: true}
  otlp_grpc: {endpoint: %q, tls: {insecure: true}}
service:
  pipelines:
    traces/in: {receivers: [otlp/applications], exporters: [kafka]}
    traces/out: {receivers: [otlp/sampled], exporters: [otlp_grpc]}
`, tier1, tier3, kafka.Addr, topic, ledger.Addr)})

	testbed.Check(t, redisAdmin(t, rules, "").Set(t.Context(), "sampler:rules", `
decision_wait: 5s
policies:
  - {name: errors, type: status_code, status_code: {status_codes: [ERROR]}}
`, 0).Err())
	sampler := startSampler(t, fmt.Sprintf(`
kafka: {brokers: [%q], topics: [%[2]q], group_id: %[2]q}
redis: {url: %q}
backends: [{endpoint: %q, tls: {insecure: true}}]
`, kafka.Addr, topic, rules.URL, tier3))
	testbed.Check(t, sampler.AwaitReady(t.Context()))

	const orders = 200
	failed := takeOrders(t, tier1, orders)

	awaitSettled(t, sampler, 3*orders)
	testbed.Eventually(t, "the collector to pass the failed traces on", func() bool { return ledger.Has(failed...) })
	testbed.Check(t, sampler.Stop(10*time.Second))
	if audit := ledger.Audit(failed); !audit.Clean() {
		t.Error(audit)
	}
}

// takeOrders is an application of two services. Each order has three spans, and
// in every tenth the innermost fails. It returns those traces.
func takeOrders(t *testing.T, endpoint string, orders int) (failed []shop.Trace) {
	t.Helper()
	service := func(name string) (trace.Tracer, func()) {
		exporter, err := otlptracegrpc.New(t.Context(), otlptracegrpc.WithEndpoint(endpoint), otlptracegrpc.WithInsecure())
		testbed.Check(t, err)
		provider := sdktrace.NewTracerProvider(sdktrace.WithBatcher(exporter),
			sdktrace.WithResource(resource.NewSchemaless(attribute.String("service.name", name))))
		return provider.Tracer(name), func() { testbed.Check(t, provider.Shutdown(t.Context())) }
	}
	frontend, flushFrontend := service("frontend")
	defer flushFrontend()
	payment, flushPayment := service("payment")
	defer flushPayment()

	for order := range orders {
		ctx, root := frontend.Start(t.Context(), "POST /checkout")
		ctx, call := frontend.Start(ctx, "charge")
		_, charge := payment.Start(ctx, "charge")
		sent := shop.Trace{ID: otlp.TraceID(root.SpanContext().TraceID())}
		fails := order%10 == 0
		if fails {
			charge.SetStatus(codes.Error, "card declined")
		}
		for _, span := range []trace.Span{charge, call, root} {
			span.End()
			sent.SpanIDs = append(sent.SpanIDs, shop.SpanID(span.SpanContext().SpanID()))
		}
		if fails {
			failed = append(failed, sent)
		}
	}
	return failed
}
