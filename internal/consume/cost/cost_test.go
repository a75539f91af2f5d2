package cost

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/prometheus/client_golang/prometheus"
	commonpb "go.opentelemetry.io/proto/otlp/common/v1"
	resourcepb "go.opentelemetry.io/proto/otlp/resource/v1"
	tracepb "go.opentelemetry.io/proto/otlp/trace/v1"
	"google.golang.org/protobuf/proto"

	"github.com/tailrace/tailrace/api"
	"github.com/tailrace/tailrace/internal/export/delivery"
	"github.com/tailrace/tailrace/internal/otlp"
)

// request has some spans of one trace under a resource with the given keys and values.
func request(trace byte, spans int, pairs ...string) []byte {
	resource, scope := new(resourcepb.Resource), new(tracepb.ScopeSpans)
	for pair := range slices.Chunk(pairs, 2) {
		value := &commonpb.AnyValue{Value: &commonpb.AnyValue_StringValue{StringValue: pair[1]}}
		resource.Attributes = append(resource.Attributes, &commonpb.KeyValue{Key: pair[0], Value: value})
	}
	for range spans {
		id := otlp.TraceID{trace}
		scope.Spans = append(scope.Spans, &tracepb.Span{TraceId: id[:], SpanId: []byte("a-spanID"), Name: "GET"})
	}
	encoded, err := proto.Marshal(&tracepb.TracesData{ResourceSpans: []*tracepb.ResourceSpans{{Resource: resource, ScopeSpans: []*tracepb.ScopeSpans{scope}}}})
	if err != nil {
		panic(err)
	}
	return encoded
}

type fixture struct {
	testing.TB
	*Metrics
	registry *prometheus.Registry
}

func newFixture(t testing.TB, maxSeries int) fixture {
	cfg := api.Config{Tenant: api.Tenant{Attribute: "team", Default: "shared"}, CostMetrics: api.CostMetrics{Enabled: true, MaxSeries: maxSeries}}
	registry := prometheus.NewPedanticRegistry()
	return fixture{t, New(cfg, registry), registry}
}

func (f fixture) scan(record []byte) []otlp.Fragment {
	fragments, err := new(otlp.Scanner).Scan(record)
	if err != nil {
		f.Fatal(err)
	}
	return fragments
}

func (f fixture) read(header string, requests ...[]byte) {
	b := f.Borrow()
	b.Add([]byte(header), f.scan(slices.Concat(requests...)))
	b.Release()
}

// counts gives a metric's series by their label values, in the order of the labels' names.
func (f fixture) counts(name string) map[string]int {
	families, err := f.registry.Gather()
	if err != nil {
		f.Fatal(err)
	}
	counts := map[string]int{}
	for _, family := range families {
		if family.GetName() != "tailrace_cost_"+name+"_total" {
			continue
		}
		for _, series := range family.GetMetric() {
			var values []string
			for _, label := range series.GetLabel() {
				values = append(values, label.GetValue())
			}
			counts[strings.Join(values, " ")] = int(series.GetCounter().GetValue())
		}
	}
	return counts
}

func (f fixture) expect(name string, want map[string]int) {
	f.Helper()
	if diff := cmp.Diff(want, f.counts(name)); diff != "" {
		f.Errorf("%s (-want +got):\n%s", name, diff)
	}
}

func TestASeriesSaysWhenItBegan(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f, began := newFixture(t, 10), time.Now()
		f.read("", request(1, 1, "service.name", "web"))
		time.Sleep(time.Minute)
		families, err := f.registry.Gather()
		if err != nil || len(families) != 2 {
			t.Fatal(families, err)
		}
		for _, family := range families {
			if got := family.GetMetric()[0].GetCounter().GetCreatedTimestamp().AsTime(); !got.Equal(began) {
				t.Errorf("%s began at %v, want %v", family.GetName(), got, began)
			}
		}
	})
}

// The resources here are more than the cache holds, and many have one size.
func TestWhatIsReadCountsForItsServiceAndTenant(t *testing.T) {
	f, random := newFixture(t, 10_000), rand.New(rand.NewPCG(1, 2))
	spans, bytes := map[string]int{}, map[string]int{}
	b := f.Borrow()
	for range 20_000 {
		header := []string{"", "", "red", "tan"}[random.IntN(4)]
		var record []byte
		for range 1 + random.IntN(3) {
			service, team := fmt.Sprint("service-", random.IntN(30)), fmt.Sprint("team-", random.IntN(3))
			pairs := [][]string{{"pod", strings.Repeat("x", random.IntN(5)*random.IntN(100))}, {"service.name", service}, {"team", team}}
			if random.IntN(5) == 0 {
				pairs[2][0], team = "mate", "shared"
			}
			if random.IntN(9) == 0 {
				pairs[1][0], service = "service.nick", ""
			}
			if header != "" {
				team = header
			}
			random.Shuffle(3, func(i, j int) { pairs[i], pairs[j] = pairs[j], pairs[i] })
			n := 1 + random.IntN(3)
			one := request(byte(1+random.IntN(2)), n, slices.Concat(pairs...)...)
			record = append(record, one...)
			spans[service+" "+team] += n
			bytes[service+" "+team] += len(one)
		}
		b.Add([]byte(header), f.scan(record))
	}
	b.Add(nil, f.scan(slices.Concat(request(0, 1, "service.name", "invalid"), request(1, 1, "service.name", "valid"))))
	spans["valid shared"], bytes["valid shared"] = 1, len(request(1, 1, "service.name", "valid"))
	b.Release()
	f.expect("read_spans", spans)
	f.expect("read_bytes", bytes)
}

func TestWhatIsSentCountsForItsPolicyAndBackend(t *testing.T) {
	f := newFixture(t, 100)
	cart, shop := request(1, 2, "service.name", "cart"), request(1, 3, "service.name", "shop")
	f.Sent("apm", []delivery.Sent{{Request: slices.Concat(cart, shop), Policy: "errors"}, {Request: cart, Tenant: "red", Policy: "errors"}, {Request: cart, Policy: "slow"}})
	f.Sent("vendor", []delivery.Sent{{Request: cart, Policy: "slow"}})
	f.expect("sent_spans", map[string]int{"apm errors cart shared": 2, "apm errors shop shared": 3, "apm errors cart red": 2, "apm slow cart shared": 2, "vendor slow cart shared": 2})
	if got := f.counts("sent_bytes")["apm errors shop shared"]; got != len(shop) {
		t.Errorf("%d bytes, want %d", got, len(shop))
	}
}

func TestSeriesAreBoundedAndIdleOnesMakeRoom(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFixture(t, 4)
		for i := range 50 {
			f.read("loud", request(1, 1, "service.name", fmt.Sprint(i)))
		}
		f.read("late", request(1, 1, "service.name", "cart"))
		f.expect("read_spans", map[string]int{"0 loud": 1, "1 loud": 1, "2 loud": 1, "(overflow) loud": 47, "(overflow) (overflow)": 1})
		time.Sleep(2 * staleAfter)
		f.read("loud", request(1, 1, "service.name", "0"))
		f.counts("read_spans")
		f.read("late", request(1, 1, "service.name", "cart"))
		f.read("loud", request(1, 1, "service.name", "1"))
		f.expect("read_spans", map[string]int{"0 loud": 2, "1 loud": 1, "cart late": 1})
	})
}

func TestNamesAreText(t *testing.T) {
	f := newFixture(t, 100)
	f.read("a\xff\"\n", request(1, 1, "service.name", "x"+strings.Repeat("é", 5000)))
	f.expect("read_spans", map[string]int{"x" + strings.Repeat("é", 74) + "? a?\"\n": 1})
}

// BenchmarkRead scans keyed records of two spans, from 2,000 pods of 100 services. Each resource has 20
// attributes, of which service.name is the last. Counting costs what a case takes beyond "off".
func BenchmarkRead(b *testing.B) {
	const spans, perFetch = 2, 500
	for _, mode := range []string{"off", "no tenants", "tenant header", "tenant attribute"} {
		b.Run(mode, func(b *testing.B) {
			f, random := newFixture(b, 2000), rand.New(rand.NewPCG(1, 2))
			switch mode {
			case "off":
				f.Metrics = nil
			case "no tenants":
				f.Metrics.read.tenants.Attribute = ""
			}
			records, headers := make([][]byte, 2000), make([][]byte, 2000)
			for i := range records {
				service := random.IntN(100)
				name, team := fmt.Sprint(strings.Repeat("s", 3+service%17), service), fmt.Sprint("team-", service%12)
				pairs := []string{"k8s.pod.name", fmt.Sprintf("%s-%08d", name, i), "team", team}
				for j := range 17 {
					pairs = append(pairs, fmt.Sprint("some.attribute.", j), "a-usual-value")
				}
				records[i] = request(1, spans, append(pairs, "service.name", name)...)
				if mode == "tenant header" {
					headers[i] = []byte(team)
				}
			}
			b.ReportAllocs()
			var scanner otlp.Scanner
			for at := 0; b.Loop(); at = (at + perFetch) % len(records) {
				batch := f.Borrow()
				for i := at; i < at+perFetch; i++ {
					fragments, _ := scanner.Scan(records[i])
					batch.Add(headers[i], fragments)
				}
				batch.Release()
			}
			b.ReportMetric(float64(b.Elapsed().Nanoseconds())/float64(b.N*perFetch*spans), "ns/span")
		})
	}
}
