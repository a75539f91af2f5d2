package gateway

import (
	"bytes"
	"compress/gzip"
	"context"
	"crypto/tls"
	"errors"
	"io"
	"log/slog"
	"net/http"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"go.opentelemetry.io/collector/pdata/ptrace"
	coltracepb "go.opentelemetry.io/proto/otlp/collector/trace/v1"
	"google.golang.org/genproto/googleapis/rpc/errdetails"
	statuspb "google.golang.org/genproto/googleapis/rpc/status"
	"google.golang.org/grpc"
	"google.golang.org/grpc/mem"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"

	"github.com/tailrace/tailrace/api"
	"github.com/tailrace/tailrace/internal/demo/fakes"
	"github.com/tailrace/tailrace/internal/demo/shop"
	"github.com/tailrace/tailrace/internal/otlp/rawgrpc"
	"github.com/tailrace/tailrace/internal/platform/secure"
	"github.com/tailrace/tailrace/internal/testbed"
)

const (
	topic      = "spans"
	maxRequest = 1 << 20
	exportPath = coltracepb.TraceService_Export_FullMethodName
)

// A fixture is a running gateway with the least memory it takes, its broker and a client of each kind.
type fixture struct {
	*Gateway
	t      testing.TB
	broker *fakes.Broker
	stop   func()

	conn    *grpc.ClientConn
	client  *http.Client
	url     string
	bearer  string
	tenants []string // the values of the tenant header
}

func configFor(brokers []string) api.Config {
	cfg := api.DefaultConfig()
	cfg.Kafka.Brokers, cfg.Kafka.Topics = brokers, []string{topic}
	cfg.Gateway.GRPC.Endpoint, cfg.Gateway.HTTP.Endpoint = "127.0.0.1:0", "127.0.0.1:0"
	cfg.Gateway.MaxRequestBytes, cfg.Gateway.Producer.MaxMessageBytes = maxRequest, 100_000
	return cfg
}

func start(t testing.TB, edits ...func(*api.Gateway)) *fixture {
	return startOn(t, testbed.Broker(t, topic, 12), edits...)
}

func startOn(t testing.TB, broker *fakes.Broker, edits ...func(*api.Gateway)) *fixture {
	f := &fixture{t: t, broker: broker}
	cfg, log := configFor(f.broker.ListenAddrs()), slog.New(slog.DiscardHandler)
	for _, edit := range edits {
		edit(&cfg.Gateway)
	}
	var err error
	f.Gateway, err = New(cfg, 8*cfg.Gateway.MaxRequestBytes, log, prometheus.NewPedanticRegistry())
	testbed.Check(t, err)
	ctx, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	running.Go(func() {
		if err := f.Run(ctx); err != nil {
			t.Error(err)
		}
	})
	f.stop = func() {
		cancel()
		running.Wait()
	}
	t.Cleanup(f.stop)
	testbed.Eventually(t, "readiness", func() bool { return f.Ready() == nil })

	trust := api.ClientTLS{Insecure: true}
	transport := &http.Transport{ForceAttemptHTTP2: true}
	f.client, f.url = &http.Client{Transport: transport}, "http://"+f.HTTPAddr()+"/v1/traces"
	if cfg.Gateway.TLS != nil {
		trust, f.url = api.ClientTLS{CAFile: cfg.Gateway.TLS.CertFile}, "https://"+f.HTTPAddr()+"/v1/traces"
		var current func() *tls.Config
		current, err = secure.ClientTLS(trust, log)
		testbed.Check(t, err)
		transport.TLSClientConfig = current().Clone()
	}
	credentials, err := secure.GRPCCredentials(trust, log)
	testbed.Check(t, err)
	f.conn, err = grpc.NewClient(f.GRPCAddr(), grpc.WithTransportCredentials(credentials), grpc.WithDefaultCallOptions(grpc.ForceCodecV2(rawgrpc.Codec{})))
	testbed.Check(t, err)
	t.Cleanup(func() {
		transport.CloseIdleConnections()
		f.conn.Close()
	})
	return f
}

// arrivingBytes is what requests hold of the two budgets.
func (f *fixture) arrivingBytes() int {
	limits, _ := limitsFor(8*f.config.MaxRequestBytes, f.config.MaxRequestBytes)
	held := limits.heads + limits.tails
	for _, b := range []*budget{f.heads, f.tails} {
		b.mu.Lock()
		held -= b.free
		b.mu.Unlock()
	}
	return held
}

// A result is an answer of either protocol.
type result struct {
	outcome    outcome // the first with this code
	message    string
	rejected   int64
	retryAfter bool
}

type sender func(f *fixture, request []byte) result

func overGRPC(options ...grpc.CallOption) sender {
	return func(f *fixture, request []byte) (r result) {
		var body mem.BufferSlice
		ctx := metadata.NewOutgoingContext(f.t.Context(), metadata.MD{"authorization": {f.bearer}, "x-scope-orgid": f.tenants})
		st := status.Convert(f.conn.Invoke(ctx, exportPath, &mem.BufferSlice{mem.SliceBuffer(request)}, &body, options...))
		defer body.Free()
		var reply response
		if err := proto.Unmarshal(body.Materialize(), &reply); err != nil {
			f.t.Error(err)
		}
		return result{
			outcome:  find(func(o outcome) bool { return o.grpc == st.Code() }),
			message:  st.Message() + reply.GetPartialSuccess().GetErrorMessage(),
			rejected: reply.GetPartialSuccess().GetRejectedSpans(),
			retryAfter: slices.ContainsFunc(st.Details(), func(detail any) bool {
				info, ok := detail.(*errdetails.RetryInfo)
				return ok && info.RetryDelay.AsDuration() > 0
			}),
		}
	}
}

func find(match func(outcome) bool) outcome {
	if i := slices.IndexFunc(outcomes, match); i >= 0 {
		return outcomes[i]
	}
	return outcome{name: "unexpected"}
}

func overHTTP(contentType, coding string, encode func([]byte) []byte) sender {
	return func(f *fixture, request []byte) result {
		post, _ := http.NewRequestWithContext(f.t.Context(), http.MethodPost, f.url, bytes.NewReader(encode(request)))
		post.Header = http.Header{"Content-Type": {contentType}, "Content-Encoding": {coding}, "Authorization": {f.bearer}, "x-scope-orgid": f.tenants}
		answer, err := f.client.Do(post)
		if err != nil {
			return result{message: err.Error()}
		}
		defer answer.Body.Close()
		body, err := io.ReadAll(answer.Body)
		unmarshal := proto.Unmarshal
		if strings.Contains(strings.ToLower(contentType), "json") {
			unmarshal = protojson.Unmarshal
		}
		var reply response
		var st statuspb.Status
		if answer.StatusCode == http.StatusOK {
			err = errors.Join(err, unmarshal(body, &reply))
		} else {
			err = errors.Join(err, unmarshal(body, &st))
		}
		if err != nil {
			f.t.Error(err)
		}
		return result{
			outcome:    find(func(o outcome) bool { return o.http == answer.StatusCode }),
			message:    st.Message + reply.GetPartialSuccess().GetErrorMessage(),
			rejected:   reply.GetPartialSuccess().GetRejectedSpans(),
			retryAfter: answer.Header.Get("Retry-After") != "",
		}
	}
}

func plain(b []byte) []byte { return b }

func gzipped(b []byte) []byte {
	var out bytes.Buffer
	w := gzip.NewWriter(&out)
	_, _ = w.Write(b)
	w.Close()
	return out.Bytes()
}

// asJSON leaves what is not OTLP as it is.
func asJSON(request []byte) []byte {
	traces, err := new(ptrace.ProtoUnmarshaler).UnmarshalTraces(request)
	if err != nil {
		return request
	}
	document, _ := new(ptrace.JSONMarshaler).MarshalTraces(traces)
	return document
}

var senders = map[string]sender{
	"gRPC":      overGRPC(),
	"gRPC gzip": overGRPC(grpc.UseCompressor("gzip")),
	"gRPC zstd": overGRPC(grpc.UseCompressor("zstd")),
	"HTTP":      overHTTP(typeProtobuf, "", plain),
	"HTTP gzip": overHTTP(typeProtobuf, "GZIP", gzipped),
	"HTTP JSON": overHTTP("Application/JSON; charset=utf-8", "gzip", func(b []byte) []byte { return gzipped(asJSON(b)) }),
}

// want sends a request in every way, and checks the answers.
func (f *fixture) want(request []byte, o outcome, message string) {
	f.t.Helper()
	for name, send := range senders {
		if got := send(f, request); got.outcome != o || !strings.Contains(got.message, message) || got.retryAfter != (o == overloaded) {
			f.t.Errorf("%s: got %+v, want %s and %q", name, got, o.name, message)
		}
	}
}

// stored reads the whole topic, and checks that each record is where the collector would have put it.
func (f *fixture) stored() *fakes.Ledger {
	var twins []*kgo.Record
	var placed []int32
	ledger, err := testbed.ReadTopic(testbed.Context(f.t), f.broker.ListenAddrs()[0], topic, func(record *kgo.Record) {
		key := testbed.Scan(f.t, record.Value)[0].ID.String()
		twins, placed = append(twins, &kgo.Record{Key: []byte(key)}), append(placed, record.Partition)
	})
	testbed.Check(f.t, err)
	testbed.Check(f.t, testbed.Producer(f.t, f.broker.ListenAddrs(), topic).SendRecords(f.t.Context(), twins...))
	if !slices.EqualFunc(twins, placed, func(twin *kgo.Record, partition int32) bool { return twin.Partition == partition }) {
		f.t.Error("a record is in the wrong partition")
	}
	return ledger
}

// stall makes the broker sit on produce requests until the returned function is called.
func (f *fixture) stall() (resume func()) {
	resumed := make(chan struct{})
	f.broker.ControlKey(kmsg.Produce.Int16(), func(request kmsg.Request) (kmsg.Response, error, bool) {
		if acks := request.(*kmsg.ProduceRequest).Acks; acks != -1 {
			f.t.Errorf("acks is %d", acks)
		}
		f.broker.SleepControl(func() { <-resumed })
		return nil, nil, false
	})
	resume = sync.OnceFunc(func() { close(resumed) })
	f.t.Cleanup(resume)
	return resume
}

func traffic(seed uint64, n, padding int) ([]shop.Trace, []byte) {
	traces := shop.New(shop.Options{Seed: seed, Padding: padding}).Take(n, time.Unix(1e9, 0))
	return traces, encode(traces)
}

func encode(traces []shop.Trace) []byte { return shop.Encode(shop.Fragments(traces...)...) }
