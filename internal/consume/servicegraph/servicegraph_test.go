package servicegraph

import (
	"encoding/binary"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	tracepb "go.opentelemetry.io/proto/otlp/trace/v1"

	"github.com/tailrace/tailrace/api"
	"github.com/tailrace/tailrace/internal/demo/shop"
	"github.com/tailrace/tailrace/internal/otlp"
	"github.com/tailrace/tailrace/internal/testbed"
	"github.com/tailrace/tailrace/internal/window/memory"
	"github.com/tailrace/tailrace/internal/window/spancache"
)

type fixture struct {
	*Graph
	t    testing.TB
	pool *memory.Pool
	reg  *prometheus.Registry
}

func newFixture(t testing.TB, settings string) fixture {
	cfg, err := api.ParseConfig([]byte("service_graph: {enabled: true, "+settings+"}"), "")
	testbed.Check(t, err)
	f := fixture{t: t, pool: memory.NewPool(16<<20, spancache.NewArena(nil, nil)), reg: prometheus.NewRegistry()}
	f.Graph = New(cfg.ServiceGraph, f.pool, slog.New(slog.DiscardHandler), f.reg)
	return f
}

// span is the short form of a span and its resource. Its duration in seconds is its ID.
type span struct {
	service    string // and then further attributes of the resource
	kind       tracepb.Span_SpanKind
	id, parent uint64
	failed     bool
	attributes string
	links      [][2]uint64 // trace and span
}

const (
	clientKind, serverKind     = tracepb.Span_SPAN_KIND_CLIENT, tracepb.Span_SPAN_KIND_SERVER
	producerKind, consumerKind = tracepb.Span_SPAN_KIND_PRODUCER, tracepb.Span_SPAN_KIND_CONSUMER
)

func traceID(n uint64) []byte { return binary.BigEndian.AppendUint64(make([]byte, 8), n) }

func spanID(n uint64) []byte { return traceID(n)[8:] }

func (f fixture) fragment(trace uint64, s span) *otlp.Fragment {
	one := &tracepb.Span{
		TraceId: traceID(trace), SpanId: spanID(s.id), ParentSpanId: spanID(s.parent), Kind: s.kind,
		StartTimeUnixNano: 1, EndTimeUnixNano: 1 + s.id*1e9, Attributes: testbed.Attributes(strings.Fields(s.attributes)...),
	}
	if s.failed {
		one.Status = &tracepb.Status{Code: tracepb.Status_STATUS_CODE_ERROR}
	}
	for _, link := range s.links {
		one.Links = append(one.Links, &tracepb.Span_Link{TraceId: traceID(link[0]), SpanId: spanID(link[1])})
	}
	return &testbed.Scan(f.t, testbed.Fragment("service.name="+s.service, one).Bytes())[0]
}

// settle takes a trace through a partition of its own.
func (f fixture) settle(trace uint64, delivered bool, spans ...span) {
	calls := f.NewCalls()
	for _, s := range spans {
		calls.Add(0, f.fragment(trace, s))
	}
	calls.Settle(0, otlp.TraceID(traceID(trace)), delivered)
	calls.Flush()
}

const prefix = "traces_service_graph_request_"

// want compares the samples that match a pattern, which are written without the prefix.
func (f fixture) want(pattern string, samples ...string) {
	f.t.Helper()
	var whole []string
	for _, sample := range samples {
		whole = append(whole, prefix+sample)
	}
	testbed.WantSamples(f.t, f, pattern, whole...)
}

func (f fixture) wantUnpaired(n int) {
	f.t.Helper()
	testbed.WantSamples(f.t, f.reg, "", fmt.Sprintf("tailrace_service_graph_unpaired_spans_total %d.0", n))
}

func TestRequestsAreFoundInAnyOrder(t *testing.T) {
	call := span{service: "web", kind: clientKind, id: 1, parent: 9}
	serve := span{service: "cart", kind: serverKind, id: 2, parent: 1}
	with := func(s span, attributes string) span {
		s.attributes = attributes
		return s
	}
	for name, c := range map[string]struct {
		settings string
		spans    []span
		want     []string
		unpaired int
	}{
		"a call":                    {"", []span{with(call, "peer.service=other"), serve}, []string{"{client=web,failed=false,server=cart} 1.0"}, 0},
		"a call written twice":      {"", []span{call, serve, call, serve}, []string{"{client=web,failed=false,server=cart} 2.0"}, 0},
		"a call with two answers":   {"", []span{call, serve, serve}, []string{"{client=web,failed=false,server=cart} 2.0"}, 0},
		"a client written twice":    {"", []span{call, serve, call}, []string{"{client=web,failed=false,server=cart} 1.0"}, 0},
		"a server with no client":   {"", []span{serve}, nil, 1},
		"spans of other kinds":      {"", []span{{service: "web", id: 1}, {service: "web", kind: tracepb.Span_SPAN_KIND_INTERNAL, id: 2, parent: 1}}, nil, 0},
		"a span with no service":    {"", []span{{kind: serverKind, id: 1}}, nil, 0},
		"a message that nobody got": {"", []span{{service: "web", kind: producerKind, id: 1}}, nil, 0},
		"a message": {
			"", []span{{service: "web", kind: producerKind, id: 1}, {service: "mail", kind: consumerKind, id: 2, parent: 1}},
			[]string{"{client=web,connection_type=messaging_system,failed=false,server=mail} 1.0"}, 0,
		},
		"a message with two consumers": {
			"", []span{
				{service: "web", kind: producerKind, id: 1},
				{service: "mail", kind: consumerKind, id: 2, parent: 1},
				{service: "audit", kind: consumerKind, id: 3, parent: 1},
			},
			[]string{
				"{client=web,connection_type=messaging_system,failed=false,server=audit} 1.0",
				"{client=web,connection_type=messaging_system,failed=false,server=mail} 1.0",
			}, 0,
		},
		"a consumer with a parent and a link": {
			"", []span{{service: "web", kind: producerKind, id: 1}, {service: "mail", kind: consumerKind, id: 2, parent: 1, links: [][2]uint64{{1, 1}, {0, 0}}}},
			[]string{"{client=web,connection_type=messaging_system,failed=false,server=mail} 1.0"}, 0,
		},
		"a database": {
			"", []span{with(call, "db.system=mysql db.namespace=new db.name=old")},
			[]string{"{client=web,connection_type=database,failed=false,server=old} 1.0"}, 0,
		},
		"a database in the resource": {
			"", []span{{service: "web db.name=shop", kind: clientKind, id: 1}},
			[]string{"{client=web,connection_type=database,failed=false,server=shop} 1.0"}, 0,
		},
		"virtual nodes": {
			"virtual_node_extra_label: true", []span{{service: "web", kind: serverKind, id: 9}, with(call, "db.system=redis peer.service=bank"), {service: "web", kind: clientKind, id: 3}},
			[]string{
				"{client=user,connection_type=virtual_node,failed=false,server=web,virtual_node=client} 1.0",
				"{client=web,connection_type=virtual_node,failed=false,server=bank,virtual_node=server} 1.0",
				"{client=web,connection_type=virtual_node,failed=false,server=unknown,virtual_node=server} 1.0",
			}, 0,
		},
		"a service that is called user": {
			"", []span{{service: "web", kind: serverKind, id: 9}, {service: "user", kind: clientKind, id: 3, attributes: "peer.service=web"}},
			[]string{"{client=user,connection_type=virtual_node,failed=false,server=web} 2.0"}, 0,
		},
		"no virtual nodes": {"virtual_node_peer_attributes: []", []span{{service: "web", kind: serverKind, id: 9}, call}, nil, 0},
		"dimensions": {
			"dimensions: [zone, http.method]",
			[]span{{service: "web zone=a", kind: clientKind, id: 1, attributes: "zone=b"}, with(serve, "http.method=GET zone=c")},
			[]string{"{client=web,client_zone=a,failed=false,server=cart,server_http_method=GET,server_zone=c} 1.0"}, 0,
		},
	} {
		t.Run(name, func(t *testing.T) {
			for i := range c.want {
				c.want[i] = "total" + c.want[i]
			}
			for range 2 {
				f := newFixture(t, c.settings)
				f.settle(1, false, c.spans...)
				f.want("total", c.want...)
				f.wantUnpaired(c.unpaired)
				slices.Reverse(c.spans)
			}
		})
	}
}

func TestEachSideHasItsDurationAndEitherCanFail(t *testing.T) {
	f := newFixture(t, "latency_histogram_buckets: [2s]")
	f.settle(1, false, span{service: "a", kind: clientKind, id: 3, failed: true}, span{service: "b", kind: serverKind, id: 2, parent: 3})
	f.settle(2, true, span{service: "a", kind: clientKind, id: 4}, span{service: "b", kind: serverKind, id: 1, parent: 4, failed: true})
	const labels, exemplar = "{client=a,failed=true,server=b", " # {trace_id=00000000000000000000000000000002} "
	f.want("sum|bucket",
		"client_seconds_sum"+labels+"} 7.0", "client_seconds_bucket"+labels+",le=2.0} 0", "client_seconds_bucket"+labels+",le=+Inf} 2"+exemplar+"4.0",
		"server_seconds_sum"+labels+"} 3.0", "server_seconds_bucket"+labels+",le=2.0} 2"+exemplar+"1.0", "server_seconds_bucket"+labels+",le=+Inf} 2")
	f.want("failed_total", "failed_total"+labels+"} 2.0"+exemplar+"4.0")
}

func TestLinksPairAcrossPartitionsAndEachSideHasItsOwnExemplar(t *testing.T) {
	f := newFixture(t, "latency_histogram_buckets: [1h]")
	batch := span{service: "mail", kind: consumerKind, id: 5, links: [][2]uint64{{1, 1}, {2, 1}}}
	f.settle(1, false, span{service: "web", kind: producerKind, id: 1})
	f.settle(3, true, batch)
	f.settle(2, false, span{service: "web", kind: producerKind, id: 1})
	f.settle(4, false, batch)
	const labels = "{client=web,connection_type=messaging_system,failed=false,server=mail,le=3600.0} 4"
	f.want("le=3600", "client_seconds_bucket"+labels, "server_seconds_bucket"+labels+" # {trace_id=00000000000000000000000000000003} 5.0")
}

func TestMessagesThatWaitAreBounded(t *testing.T) {
	f, batch := newFixture(t, ""), span{service: "mail", kind: consumerKind, id: 1}
	for i := range uint64(50_000) {
		batch.links = append(batch.links, [2]uint64{2, i + 1})
	}
	f.settle(1, false, batch)
	if held := f.pool.Needed(); held == 0 || held > f.pool.Limit()/30 {
		t.Errorf("the messages hold %d bytes of %d", held, f.pool.Limit())
	}
	waiting := len(f.messages.newer.consumers) + len(f.messages.older.consumers)
	f.wantUnpaired(len(batch.links) - waiting)
}

func TestOnlySettledTracesCountAndForgottenOnesTakeNoMemory(t *testing.T) {
	const first, traces = 1<<32 - 100, 1000 // so that the numbers wrap around
	f, dice := newFixture(t, "dimensions: [n]"), rand.New(rand.NewPCG(1, 1))
	calls, base := f.NewCalls(), uint32(first)
	calls.Forget(base)
	for _, kind := range []tracepb.Span_SpanKind{serverKind, clientKind} {
		for _, i := range dice.Perm(traces) {
			calls.Add(base+uint32(i), f.fragment(uint64(i+1), span{service: "a", kind: kind, id: 1, parent: 1, attributes: fmt.Sprint("n=", i/300)}))
		}
	}
	if held := calls.Footprint(); held < 50*traces || held > 100*traces {
		t.Errorf("%d traces of two spans take %d bytes", traces, held)
	}
	for i := range uint32(500) {
		calls.Settle(base+i, otlp.TraceID(traceID(uint64(i+1))), false)
		calls.Forget(base + i + 1)
	}
	calls.Forget(base + traces)
	calls.Flush()
	f.want("total", "total{client=a,client_n=0,failed=false,server=a,server_n=0} 300.0", "total{client=a,client_n=1,failed=false,server=a,server_n=1} 200.0")
	if held := calls.Footprint(); held != 0 {
		t.Errorf("%d bytes are left", held)
	}
}

func BenchmarkAddAndSettle(b *testing.B) {
	traces, spans := shop.New(shop.Typical(1)).Take(200, time.Now()), 0
	records := make([][]otlp.Fragment, len(traces))
	for i, trace := range traces {
		for _, fragment := range trace.Fragments {
			records[i], spans = append(records[i], testbed.Scan(b, fragment.Bytes())...), spans+len(fragment.Spans())
		}
	}
	calls, n := newFixture(b, "").NewCalls(), uint32(0)
	b.ReportAllocs()
	for b.Loop() {
		for i, fragments := range records {
			for j := range fragments {
				calls.Add(n+uint32(i), &fragments[j])
			}
		}
		for i := range records {
			calls.Settle(n+uint32(i), traces[i].ID, i%12 == 0)
		}
		n += uint32(len(records))
		calls.Forget(n - 1) // as in live traffic, the window is never empty
		calls.Flush()
	}
	b.ReportMetric(float64(b.Elapsed())/float64(b.N*spans), "ns/span")
}
