package gateway

import (
	"bytes"
	"context"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/testutil"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	tracepb "go.opentelemetry.io/proto/otlp/trace/v1"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/mem"
	"google.golang.org/grpc/status"

	"github.com/tailrace/tailrace/api"
	"github.com/tailrace/tailrace/internal/demo/shop"
	"github.com/tailrace/tailrace/internal/kafka"
	"github.com/tailrace/tailrace/internal/otlp"
	"github.com/tailrace/tailrace/internal/testbed"
	"github.com/tailrace/tailrace/internal/testbed/servers"
)

func TestEveryProtocolReachesKafkaKeyedByTrace(t *testing.T) {
	t.Parallel()
	f := start(t)
	var all []shop.Trace
	for name, send := range senders {
		traces, request := traffic(uint64(len(all)), 30, 0)
		all = append(all, traces...)
		if got := send(f, request); got != (result{outcome: accepted}) {
			t.Errorf("%s: %+v", name, got)
		}
	}
	f.want(nil, accepted, "")
	ledger := f.stored()
	if audit := ledger.Audit(all); !audit.Clean() || testutil.ToFloat64(f.metrics.spans) != float64(ledger.Totals().Spans) || f.producer.claimed.Load() != 0 {
		t.Errorf("%v; %v spans counted; %d bytes claimed", audit, testutil.ToFloat64(f.metrics.spans), f.producer.claimed.Load())
	}
}

func TestBadSpansCostOnlyThemselves(t *testing.T) {
	t.Parallel()
	f := start(t)
	var all []shop.Trace
	for name, send := range senders {
		traces, _ := traffic(uint64(len(all)), 2, 0)
		all = append(all, traces...)
		traces[0].Fragments[0].Spans()[0].TraceId = nil
		for i, fragment := range traces[1].Fragments { // more than one record holds
			fragment.Spans()[0].Name = strings.Repeat("x", []int{100_000, 60_000}[min(i, 1)])
		}
		if got := send(f, encode(traces)); got.outcome != accepted || got.rejected != 2 || got.message == "" {
			t.Errorf("%s: %+v", name, got)
		}
	}
	if audit := f.stored().Audit(all); audit.Lost != 2*len(senders) || audit.Stray+audit.Repeated != 0 || f.producer.claimed.Load() != 0 {
		t.Error(audit, f.producer.claimed.Load())
	}
}

func TestRefusals(t *testing.T) {
	t.Parallel()
	f := start(t)
	oneSpan := func(edit func(*tracepb.ResourceSpans)) []byte {
		resource := &tracepb.ResourceSpans{ScopeSpans: []*tracepb.ScopeSpans{{Spans: []*tracepb.Span{{EndTimeUnixNano: 1, TraceId: []byte("0123456789abcdef")}}}}}
		edit(resource)
		return shop.Encode(shop.Fragment{ResourceSpans: resource})
	}
	f.want([]byte("\xffgarbage"), invalid, "not valid")
	f.want(oneSpan(func(r *tracepb.ResourceSpans) { r.ScopeSpans[0].Spans[0].TraceId = nil }), invalid, "trace ID")
	f.want(oneSpan(func(r *tracepb.ResourceSpans) { r.SchemaUrl = strings.Repeat("x", maxRequest/2) }), tooLarge, "max_message_bytes")
	f.want(oneSpan(func(r *tracepb.ResourceSpans) { r.SchemaUrl = strings.Repeat("x", maxRequest) }), tooLarge, "max")
	f.want(oneSpan(func(r *tracepb.ResourceSpans) {
		r.SchemaUrl = strings.Repeat("x", 50_000)
		for i := range byte(200) {
			r.ScopeSpans[0].Spans = append(r.ScopeSpans[0].Spans, &tracepb.Span{EndTimeUnixNano: 1, TraceId: append([]byte("0123456789abcde"), i)})
		}
	}), tooLarge, "resources repeated")

	_, request := traffic(1, 1, 0)
	for _, c := range []struct {
		send    sender
		want    outcome
		message string
	}{
		{overHTTP("text/plain", "", plain), unsupported, "Content-Type"},
		{overHTTP(typeProtobuf, "br", plain), unsupported, "Content-Encoding"},
		{overHTTP(typeProtobuf, "gzip", plain), invalid, "gzip"},
		{overHTTP(typeProtobuf, "", gzipped), invalid, "the request is compressed with gzip"},
		{overHTTP(typeProtobuf, "", asJSON), invalid, "the request is JSON where protobuf"},
		{overHTTP(typeJSON, "", plain), invalid, "the request is protobuf where JSON"},
		{overHTTP(typeJSON, "", func([]byte) []byte { return []byte(`{"resourceLogs": []}`) }), invalid, "OTLP logs"},
	} {
		if got := c.send(f, request); got.outcome != c.want || !strings.Contains(got.message, c.message) {
			t.Errorf("got %+v, want %s and %q", got, c.want.name, c.message)
		}
	}
	if spans := f.stored().Totals().Spans; spans != 0 || f.producer.claimed.Load() != 0 || f.arrivingBytes() != 0 {
		t.Errorf("%d spans stored, %d bytes claimed, %d bytes arriving", spans, f.producer.claimed.Load(), f.arrivingBytes())
	}
}

func TestTLSAndBearerToken(t *testing.T) {
	t.Parallel()
	certificate, err := servers.NewCertificate(t.TempDir())
	testbed.Check(t, err)
	file := filepath.Join(t.TempDir(), "token")
	testbed.Check(t, os.WriteFile(file, []byte("sesame\r\n"), 0o600))
	f := start(t, func(g *api.Gateway) {
		g.TLS, g.BearerTokenFile = &api.ServerTLS{CertFile: certificate.CertFile, KeyFile: certificate.KeyFile}, file
	})
	traces, request := traffic(1, 1, 0)
	for _, f.bearer = range []string{"", "Bearer", "sesame", "Basic sesame", "Bearer sesame2"} {
		f.want(request, unauthenticated, "bearer token")
	}
	f.bearer = "bearer sesame"
	f.want(request, accepted, "")
	if got := f.stored().Receipt(traces[0].ID).Requests; got != len(senders) {
		t.Errorf("%d records", got)
	}
}

func TestRecordsCarryTheirRequestsTenant(t *testing.T) {
	t.Parallel()
	f := start(t)
	longest := strings.Repeat("t", api.MaxTenantBytes)
	want := map[string]string{} // by key
	for i, tenants := range [][]string{{"payments"}, nil, {longest}, {""}, {"a|b c"}} {
		traces, request := traffic(uint64(i), 1, 0)
		f.tenants, want[traces[0].ID.String()] = tenants, strings.Join(tenants, "")
		f.want(request, accepted, "")
	}
	_, request := traffic(9, 1, 0)
	for message, tenants := range map[string][]string{"1 to 150 bytes": {longest + "t"}, "may have one": {"a", "b"}} {
		f.tenants = tenants
		f.want(request, invalid, message)
	}
	records := 0
	_, err := testbed.ReadTopic(testbed.Context(t), f.broker.ListenAddrs()[0], topic, func(r *kgo.Record) {
		records++
		got := ""
		for _, h := range r.Headers {
			if h.Key == "X-Scope-OrgID" {
				got = string(h.Value)
			}
		}
		if got != want[string(r.Key)] {
			t.Errorf("tenant %q, want %q", got, want[string(r.Key)])
		}
	})
	if err != nil || records != len(want)*len(senders) {
		t.Errorf("%d records: %v", records, err)
	}
}

func TestAStalledKafkaMeansOverloadAndNoEarlyAnswer(t *testing.T) {
	t.Parallel()
	// Small, so that even a busy machine is done long before the gateway gives up on Kafka.
	traces, request := traffic(1, 5, 4000)
	f := start(t, func(g *api.Gateway) { g.MaxRequestBytes = len(request) * 3 / 2 }) // which is the budget too
	resume := f.stall()
	first := make(chan result, 1)
	go func() { first <- overGRPC()(f, request) }()
	testbed.Eventually(t, "the first request", func() bool { return f.producer.claimed.Load() > 0 && f.arrivingBytes() == 0 })
	f.want(request, overloaded, "waiting for Kafka")

	go f.stop()
	testbed.Eventually(t, "shutdown to begin", func() bool { return f.Ready() != nil })
	if len(first) > 0 {
		t.Fatalf("answered %+v before Kafka did", <-first)
	}
	resume()
	if got, audit := testbed.Receive(t, "the first answer", first), f.stored().Audit(traces); got.outcome != accepted || !audit.Clean() {
		t.Errorf("%+v; %v", got, audit)
	}
}

func TestWhatKafkaRefusesIsTheClientsToRetry(t *testing.T) {
	t.Parallel()
	f := start(t)
	f.broker.ControlKey(kmsg.Produce.Int16(), func(request kmsg.Request) (kmsg.Response, error, bool) {
		f.broker.KeepControl()
		answer := request.ResponseKind().(*kmsg.ProduceResponse)
		for _, asked := range request.(*kmsg.ProduceRequest).Topics {
			refused := kmsg.ProduceResponseTopic{Topic: asked.Topic, TopicID: asked.TopicID}
			for _, partition := range asked.Partitions {
				refused.Partitions = append(refused.Partitions, kmsg.ProduceResponseTopicPartition{Partition: partition.Partition, ErrorCode: kerr.TopicAuthorizationFailed.Code})
			}
			answer.Topics = append(answer.Topics, refused)
		}
		return answer, nil, true
	})
	_, request := traffic(1, 5, 0)
	f.want(request, overloaded, "TOPIC_AUTHORIZATION_FAILED")
	if got := testutil.ToFloat64(f.metrics.requests.WithLabelValues("http", kafkaFailed.name)); got != 3 || f.producer.claimed.Load() != 0 {
		t.Errorf("%v failures counted, %d bytes claimed", got, f.producer.claimed.Load())
	}
}

func TestTheTopicIsCreatedAgain(t *testing.T) {
	t.Parallel()
	f := start(t, func(g *api.Gateway) { g.Producer.Compression = "none" }) // or the first write would bring a new client by itself
	_, before := traffic(1, 30, 0)
	f.want(before, accepted, "")
	testbed.Check(t, f.broker.DeleteTopic(topic))
	testbed.Check(t, f.broker.CreateTopic(topic, 12, nil))
	traces, after := traffic(2, 30, 0)
	testbed.Eventually(t, "a request to be accepted", func() bool { return senders["gRPC"](f, after).outcome == accepted })
	if audit := f.stored().Audit(traces); audit.Lost+audit.Stray > 0 {
		t.Error(audit)
	}
}

func TestStalledClientsDelayNoOtherAndGiveWayWhenMemoryIsShort(t *testing.T) {
	t.Parallel()
	for name, stall := range map[string]func(*fixture) bool{
		"gRPC": func(f *fixture) bool {
			stream, err := f.conn.NewStream(f.t.Context(), &grpc.StreamDesc{ClientStreams: true}, exportPath)
			return err == nil && status.Code(stream.RecvMsg(new(mem.BufferSlice))) == codes.Unavailable
		},
		"HTTP": func(f *fixture) bool {
			body, never := io.Pipe()
			context.AfterFunc(f.t.Context(), func() { never.CloseWithError(io.ErrClosedPipe) })
			post, _ := http.NewRequestWithContext(f.t.Context(), http.MethodPost, f.url, body)
			post.Header.Set("Content-Type", typeProtobuf)
			answer, err := f.client.Do(post)
			return err == nil && answer.Body.Close() == nil && answer.StatusCode == http.StatusServiceUnavailable
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			const places = maxRequest / headBytes
			f, toldToRetry := start(t), make(chan bool, places)
			_, request := traffic(1, 1, 0)
			for stalled := 1; stalled <= places; stalled++ {
				f.want(request, accepted, "")
				go func() { toldToRetry <- stall(f) }()
				testbed.Eventually(t, "the stalled request", func() bool { return f.arrivingBytes() == stalled*headBytes })
			}
			if len(toldToRetry) > 0 {
				t.Fatal("a slow client was evicted while there was room")
			}
			testbed.Eventually(t, "a place", func() bool { return overGRPC()(f, request).outcome == accepted })
			if !testbed.Receive(t, "the evicted client's answer", toldToRetry) {
				t.Error("the evicted client was not told to retry")
			}
		})
	}
}

func TestLargeRequestsArriveWholeWithOrWithoutALength(t *testing.T) {
	t.Parallel()
	f := start(t)
	chunked := func(f *fixture, request []byte) result {
		post, _ := http.NewRequestWithContext(t.Context(), http.MethodPost, f.url, io.MultiReader(bytes.NewReader(request)))
		post.Header.Set("Content-Type", typeProtobuf)
		answer, err := f.client.Do(post)
		testbed.Check(t, err)
		defer answer.Body.Close()
		return result{outcome: find(func(o outcome) bool { return o.http == answer.StatusCode })}
	}
	var all []shop.Trace
	for _, send := range []sender{senders["gRPC"], senders["HTTP"], chunked} {
		traces, request := traffic(uint64(len(all)), 15, 4000)
		all = append(all, traces...)
		if got := send(f, request); got.outcome != accepted || len(request) < 4*headBytes {
			t.Errorf("%d bytes: %+v", len(request), got)
		}
	}
	if got := chunked(f, make([]byte, maxRequest+1)); got.outcome != tooLarge {
		t.Errorf("over the limit: %+v", got)
	}
	if audit := f.stored().Audit(all); !audit.Clean() || f.arrivingBytes() != 0 {
		t.Error(audit, f.arrivingBytes())
	}
}

func TestABrokerThatRefusesCompressionAndIdempotence(t *testing.T) {
	t.Parallel()
	const attributes = 22 // where a batch has its codec
	for _, idempotent := range []bool{true, false} {
		broker := testbed.Broker(t, topic, 12)
		noIDs := broker.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.InitProducerID}, Err: kerr.ClusterAuthorizationFailed, Count: -1})
		if idempotent {
			noIDs.Remove()
		}
		broker.ControlKey(kmsg.Produce.Int16(), func(request kmsg.Request) (kmsg.Response, error, bool) {
			broker.KeepControl()
			asked, compressed := request.(*kmsg.ProduceRequest).Topics[0], false
			refused := kmsg.ProduceResponseTopic{Topic: asked.Topic, TopicID: asked.TopicID}
			for _, partition := range asked.Partitions {
				compressed = compressed || partition.Records[attributes]&7 != 0
				refused.Partitions = append(refused.Partitions, kmsg.ProduceResponseTopicPartition{Partition: partition.Partition, ErrorCode: kerr.UnsupportedForMessageFormat.Code})
			}
			answer := request.ResponseKind().(*kmsg.ProduceResponse)
			answer.Topics = append(answer.Topics, refused)
			return answer, nil, compressed
		})
		f := startOn(t, broker)
		traces, request := traffic(1, 30, 0)
		got := overGRPC()(f, request)
		noIDs.Remove()
		if audit := f.stored().Audit(traces); got.outcome != accepted || !audit.Clean() {
			t.Errorf("%+v; %v", got, audit)
		}
	}
}

func TestRequestsGrowOnlyOnceTheBrokerHasTakenACodecThatEventHubsRefuses(t *testing.T) {
	t.Parallel()
	for codec, grows := range map[string]bool{"snappy": true, "gzip": false, "none": false} {
		broker := testbed.Broker(t, topic, 12)
		noIDs := broker.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.InitProducerID}, Err: kerr.ClusterAuthorizationFailed, Count: -1}) // which a new client must remember
		f := startOn(t, broker, func(g *api.Gateway) { g.Producer.Compression, g.MaxRequestBytes = codec, 16<<20 })
		large := func() bool {
			return f.producer.client.Load().OptValue(kgo.BrokerMaxWriteBytes) != int32(kafka.MaxRequest)
		}
		if large() {
			t.Errorf("%s: large requests from the start", codec)
		}
		_, request := traffic(1, 5, 0)
		f.want(request, accepted, "")
		testbed.Eventually(t, "the size of requests with "+codec, func() bool { return large() == grows })
		f.want(request, accepted, "")
		noIDs.Remove()
		totals := f.stored().Totals()
		if got, want := totals.Spans+totals.Repeats, 2*len(senders)*otlp.CountSpans(request); got != want {
			t.Errorf("%s: %d spans stored, want %d", codec, got, want)
		}
		if large() != grows { // the wait above ends at once if requests must stay small
			t.Errorf("%s: once the records are stored, large requests are %t, want %t", codec, large(), grows)
		}
	}
}

func TestSettingsThatCannotWork(t *testing.T) {
	t.Parallel()
	f := start(t)
	for want, edit := range map[string]func(*api.Config){
		"kafka.encoding":        func(c *api.Config) { c.Kafka.Encoding = api.EncodingJSON },
		"pattern":               func(c *api.Config) { c.Kafka.Topics = []string{"^spans"} },
		"max_request_bytes":     func(c *api.Config) { c.Gateway.MaxRequestBytes = 1 << 30 },
		"gateway.http.endpoint": func(c *api.Config) { c.Gateway.HTTP.Endpoint = f.HTTPAddr() },
	} {
		cfg := configFor(f.broker.ListenAddrs())
		edit(&cfg)
		if _, err := New(cfg, 128<<20, f.log, prometheus.NewRegistry()); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}
