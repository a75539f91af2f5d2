package main

import (
	"context"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	commonpb "go.opentelemetry.io/proto/otlp/common/v1"
	tracepb "go.opentelemetry.io/proto/otlp/trace/v1"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"

	"github.com/tailrace/tailrace/api"
	"github.com/tailrace/tailrace/internal/demo/fakes"
	"github.com/tailrace/tailrace/internal/demo/shop"
	"github.com/tailrace/tailrace/internal/otlp"
	"github.com/tailrace/tailrace/internal/testbed"
	"github.com/tailrace/tailrace/internal/tools/lookup"
	"github.com/tailrace/tailrace/internal/window/journal"
)

// amend replaces some text in the site's config.
func (s *site) amend(old, replacement string) {
	text, err := os.ReadFile(filepath.Join(s.dir, "sampler.yaml"))
	testbed.Check(s.t, err)
	s.file("sampler.yaml", strings.Replace(string(text), old, replacement, 1))
}

// visitor makes requests of a lookup service, each with the same headers.
type visitor struct {
	t       *testing.T
	url     string
	headers []string // names and values
}

// lookup serves the site, with further settings of that section.
func (s *site) lookup(settings string) visitor {
	text, err := os.ReadFile(filepath.Join(s.dir, "sampler.yaml"))
	testbed.Check(s.t, err)
	cfg, err := api.ParseConfig(fmt.Appendf(text, "\nlookup: {listen: '127.0.0.1:0', %s}", settings), s.dir)
	testbed.Check(s.t, err)
	server, err := lookup.New(s.t.Context(), cfg, "test", newLogger(s.t.Output(), cfg.Log))
	testbed.Check(s.t, err)
	ended := make(chan error)
	go func() { ended <- server.Run(s.t.Context()) }()
	s.t.Cleanup(func() { testbed.Check(s.t, <-ended) })
	return visitor{t: s.t, url: "http://" + server.Addr()}
}

func (v visitor) with(headers ...string) visitor {
	v.headers = slices.Concat(v.headers, headers)
	return v
}

// ask takes a method and a path.
func (v visitor) ask(line string) (status int, body string) {
	v.t.Helper()
	method, path, _ := strings.Cut(line, " ")
	request, err := http.NewRequestWithContext(v.t.Context(), method, v.url+path, nil)
	testbed.Check(v.t, err)
	for pair := range slices.Chunk(v.headers, 2) {
		request.Header.Set(pair[0], pair[1])
	}
	request.Host = request.Header.Get("Host")
	response, err := http.DefaultClient.Do(request)
	testbed.Check(v.t, err)
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	testbed.Check(v.t, err)
	return response.StatusCode, string(text)
}

// expect wants a status, and a body that has each text, or lacks it if it starts with "!".
func (v visitor) expect(line string, want int, texts ...string) string {
	v.t.Helper()
	status, body := v.ask(line)
	if status != want {
		v.t.Fatalf("%s with %q: got %d, want %d: %.500s", line, v.headers, status, want, body)
	}
	for _, text := range texts {
		if text, unwanted := strings.CutPrefix(text, "!"); strings.Contains(body, text) == unwanted {
			v.t.Errorf("%s with %q: %q is there: %t, in %.3000s", line, v.headers, text, unwanted, body)
		}
	}
	return body
}

// expectWhole wants each of a trace's spans once.
func (v visitor) expectWhole(trace shop.Trace) {
	v.t.Helper()
	var data tracepb.TracesData
	testbed.Check(v.t, proto.Unmarshal([]byte(v.with("Accept", "application/protobuf").expect("GET /api/traces/"+trace.ID.String(), http.StatusOK)), &data))
	ledger := new(fakes.Ledger)
	ledger.Enter(data.GetResourceSpans())
	if audit := ledger.Audit([]shop.Trace{trace}); !audit.Clean() {
		v.t.Errorf("%s: %v", trace.ID, audit)
	}
}

// settle waits until the group has settled all of the input, and of the by-trace topic if there is one.
func (s *site) settle() {
	s.t.Helper()
	admin := kadm.NewClient(s.producer.Client)
	await := func(group, topic string) {
		s.t.Helper()
		testbed.Eventually(s.t, topic+" to be settled", func() bool {
			ends, err := testbed.ListEnds(s.t.Context(), admin, topic)
			return err == nil && ends.All(s.t.Context(), group, func(p testbed.Position) bool {
				return journal.ParseMetadata(p.Commit, p.Metadata).Resume >= p.End
			})
		})
	}
	await("tail-sampler", "spans")
	if byTrace := "tail-sampler.by-trace"; len(s.broker.PartitionInfos(byTrace)) > 0 {
		await(byTrace, byTrace)
	}
}

func addAttribute(trace shop.Trace, key string, value *commonpb.AnyValue) {
	span := trace.Fragments[0].Spans()[0]
	span.Attributes = append(slices.Clip(span.Attributes), &commonpb.KeyValue{Key: key, Value: value})
}

func stringValue(text string) *commonpb.AnyValue {
	return &commonpb.AnyValue{Value: &commonpb.AnyValue_StringValue{StringValue: text}}
}

func ofTenant(tenant string, fragments ...shop.Fragment) []*kgo.Record {
	records := fakes.Keyed(fragments...)
	for _, r := range records {
		r.Headers = []kgo.RecordHeader{{Key: api.DefaultTenantHeader, Value: []byte(tenant)}}
	}
	return records
}

// Each trace's root comes first, and the rest only once that is settled.
func TestLookupFindsEveryPartOfATrace(t *testing.T) {
	keyed := func(s *site, fragments []shop.Fragment) { s.write(fakes.Keyed(fragments...)...) }
	partitioned := func(by kgo.Partitioner) func(*site, []shop.Fragment) {
		return func(s *site, fragments []shop.Fragment) {
			producer := testbed.Producer(s.t, s.broker.ListenAddrs(), "spans", kgo.RecordPartitioner(by))
			testbed.Check(s.t, producer.SendRecords(s.t.Context(), fakes.Keyed(fragments...)...))
		}
	}
	scattered, murmur2 := partitioned(kgo.RoundRobinPartitioner()), partitioned(kgo.StickyKeyPartitioner(nil))
	for name, c := range map[string]struct {
		kafka       string
		first, rest func(*site, []shop.Fragment)
	}{
		"keyed":                   {"", keyed, keyed},
		"under another hash":      {"", murmur2, murmur2},
		"copied":                  {"", scattered, scattered},
		"judged, and then copied": {"", keyed, scattered},
		"judged in parts":         {"repartition: never", scattered, scattered},
	} {
		t.Run(name, func(t *testing.T) {
			s := newSite(t, c.kafka)
			var roots, rest []shop.Fragment
			for _, trace := range s.traces {
				roots, rest = append(roots, trace.Fragments[0]), append(rest, trace.Fragments[1:]...)
			}
			v := s.lookup("")
			c.first(s, roots)
			s.run()
			s.settle()
			c.rest(s, rest)
			for _, trace := range s.traces[:30] { // while they are unread, being copied, or open
				v.expectWhole(trace)
			}
			s.settle()
			for _, trace := range s.traces[:30] {
				v.expectWhole(trace)
			}
			v.expect("GET /api/v2/traces/"+s.first(true).ID.String(), http.StatusOK, "!PARTIAL")
		})
	}
}

func TestLookupReadsOnlyTheRecordsOfItsTrace(t *testing.T) {
	s := newSite(t, "")
	s.write(fakes.Keyed(shop.Fragments(s.traces...)...)...)
	dropped, kept := shop.New(shop.Options{Seed: 7}).Next(time.Now()), shop.New(shop.Options{Seed: 8, ErrorShare: 1}).Next(time.Now())
	records := fakes.Keyed(shop.Fragments(dropped, kept)...)
	s.write(records...)
	s.run()
	s.settle()
	topics, err := kadm.NewClient(s.producer.Client).ListTopics(t.Context(), "spans")
	testbed.Check(t, err)
	var own, stray atomic.Int64
	s.broker.ControlKey(int16(kmsg.Fetch), func(request kmsg.Request) (kmsg.Response, error, bool) {
		s.broker.KeepControl()
		for _, topic := range request.(*kmsg.FetchRequest).Topics {
			for _, p := range topic.Partitions {
				switch {
				case topic.TopicID != topics["spans"].ID:
				case slices.ContainsFunc(records, func(r *kgo.Record) bool { return r.Partition == p.Partition && r.Offset == p.FetchOffset }):
					own.Add(1)
				default:
					stray.Add(1)
				}
			}
		}
		return nil, nil, false
	})
	v := s.lookup("")
	v.expectWhole(dropped)
	v.expectWhole(kept)
	v.expect("GET /api/traces/ff", http.StatusNotFound)
	if own.Load() == 0 || stray.Load() > 0 {
		t.Errorf("%d fetches of the input were for the traces' records, and %d for others", own.Load(), stray.Load())
	}
}

func TestLookupFindsAnOwedTrace(t *testing.T) {
	s := newSite(t, "")
	s.backend.Close()
	s.write(fakes.Keyed(shop.Fragments(s.traces...)...)...)
	s.run()
	s.settle()
	v, kept := s.lookup("send_without_login: true"), s.first(true)
	v.expectWhole(kept)
	v.expect("GET /page/traces/"+kept.ID.String(), http.StatusOK, `"owed":true`, `"unsent":false`)
}

func TestLookupAnswersAsTempoDoes(t *testing.T) {
	s := newSite(t, "")
	s.traces = shop.New(shop.Options{Seed: 1, IDs: shop.ZeroPaddedIDs}).Take(20, time.Now())
	trace := s.first(false)
	records := fakes.Keyed(trace.Fragments...)
	s.write(records...)
	v, id := s.lookup(""), strings.TrimLeft(trace.ID.String(), "0")
	grafana := v.with("Accept", "application/protobuf")

	v.expect("GET /api/echo", http.StatusOK, "echo")
	v.expectWhole(trace)
	fields := func(path string) map[protowire.Number][]byte {
		all := map[protowire.Number][]byte{}
		for body := []byte(grafana.expect(path, http.StatusOK)); len(body) > 0; {
			number, kind, n := protowire.ConsumeTag(body)
			size := protowire.ConsumeFieldValue(number, kind, body[n:])
			all[number] = body[n : n+size]
			if kind == protowire.BytesType {
				all[number], _ = protowire.ConsumeBytes(body[n:])
			}
			body = body[n+size:]
		}
		return all
	}
	now := time.Now().Unix()
	whole := fields(fmt.Sprintf("GET /api/v2/traces/%s?start=%d&end=%d&span_pruning=true", id, now-60, now+60))
	if otlp.CountSpans(whole[1]) != len(trace.SpanIDs) || whole[3] != nil {
		t.Errorf("%d spans of %d, with status %v", otlp.CountSpans(whole[1]), len(trace.SpanIDs), whole[3])
	}
	inBase64 := base64.StdEncoding.EncodeToString(trace.ID[:])
	v.expect("GET /api/traces/"+id, http.StatusOK, `{"batches":[{"resource"`, `"traceId":"`+inBase64, `"kind":"SPAN_KIND_SERVER"`)
	v.expect("GET /api/v2/traces/"+id, http.StatusOK, `{"trace":{"resourceSpans":[{"resource"`, "!status\":\"")
	for _, path := range []string{"/api/traces/", "/api/v2/traces/"} {
		grafana.expect("GET "+path+"ff", http.StatusNotFound, "trace not found")
		grafana.expect("GET "+path+id+"?start=1000&end=2000", http.StatusNotFound)
		grafana.expect("GET "+path+"nonsense", http.StatusBadRequest, "not a trace ID")
		grafana.expect("GET "+path+id+"?start=yesterday", http.StatusBadRequest, "start")
	}

	// Retention takes the root's record after the verdict.
	s.run()
	s.settle()
	var cut kadm.Offsets
	cut.AddOffset("spans", records[0].Partition, records[0].Offset+1, -1)
	_, err := kadm.NewClient(s.producer.Client).DeleteRecords(t.Context(), cut)
	testbed.Check(t, err)
	if partial := fields("GET /api/v2/traces/" + id); string(partial[3]) != "\x01" || !strings.Contains(string(partial[4]), "retention") {
		t.Errorf("status %v, message %q", partial[3], partial[4])
	}
	v.expect("GET /api/v2/traces/"+id, http.StatusOK, `"status":"PARTIAL"`)
}

func TestLookupShowsACallerOnlyItsTenantsRedacted(t *testing.T) {
	s := newSite(t, "")
	s.amend("name: apm,", `name: apm, trace_statements: ['set(span.attributes["user.email"], "hidden") where span.attributes["user.email"] != nil'],`)
	s.file("live.yaml", "decision_wait: 1s\npolicies: [{name: vip, type: string_attribute, string_attribute: {key: user.email, values: ['^vip'], enabled_regex_matching: true}}]")
	shared, theirs, vip := s.first(false), s.first(true), shop.New(shop.Options{Seed: 9}).Next(time.Now())
	addAttribute(shared, "user.email", stringValue("ada@example.com"))
	addAttribute(vip, "user.email", stringValue("vip@example.com"))
	addAttribute(shared, "customer.id", stringValue("42"))
	addAttribute(theirs, "customer.id", stringValue("42"))
	shared.Fragments[1].Spans()[0].Name = "of the bank"
	s.write(slices.Concat(ofTenant("web", shared.Fragments[0]), ofTenant("web", vip.Fragments...), ofTenant("bank", shared.Fragments[1:]...), ofTenant("bank", theirs.Fragments...))...)
	s.run()
	s.settle()
	nobody := s.lookup(`proxy: {header: X-Groups, networks: [127.0.0.1/32]}, callers: [
		{name: web, token: token-of-the-web-team, tenants: [web]}, {name: admin, token: token-of-the-admins, tenants: ["*"], send: true},
		{name: readers, tenants: [bank]}, {name: web-senders, tenants: [web], send: true}]`)
	web, admin := nobody.with("Authorization", "Bearer token-of-the-web-team"), nobody.with("Authorization", "Basic "+base64.StdEncoding.EncodeToString([]byte("any:token-of-the-admins")))
	search := fmt.Sprintf("GET /page/search?start=%d&where=", time.Now().Unix()-60)

	for _, path := range []string{"GET /api/traces/", "GET /api/v2/traces/", "GET /page/traces/"} {
		nobody.expect(path+shared.ID.String(), http.StatusUnauthorized)
		nobody.with("Authorization", "Bearer token-of-the-web").expect(path+shared.ID.String(), http.StatusUnauthorized)
		nobody.with("X-Groups", "admin").expect(path+shared.ID.String(), http.StatusForbidden) // a caller with a token is not the proxy's to name
		web.expect(path+shared.ID.String(), http.StatusOK, "hidden", "!ada@", "!of the bank")
		web.with(api.DefaultTenantHeader, "bank").expect(path+shared.ID.String(), http.StatusNotFound)
		admin.expect(path+shared.ID.String(), http.StatusOK, "!ada@", "of the bank")
		admin.with(api.DefaultTenantHeader, "web").expect(path+shared.ID.String(), http.StatusOK, "!of the bank")
		if web.expect(path+theirs.ID.String(), http.StatusNotFound) != web.expect(path+"ff", http.StatusNotFound) {
			t.Error("the answer tells that another tenant's trace exists")
		}
	}
	web.expect("GET /page/traces/"+vip.ID.String(), http.StatusOK, `"stance":"keep"`, "!vip@")
	web.expect(search+"customer.id=42", http.StatusOK, shared.ID.String(), "!"+theirs.ID.String())
	admin.expect(search+"customer.id=42", http.StatusOK, shared.ID.String(), theirs.ID.String())
	admin.expect(search+"user.email=ada@example.com", http.StatusOK, `"hits":[]`)
	s.lookup(`proxy: {header: X-Groups, networks: [127.0.0.2/32]}, callers: [{name: readers, tenants: [bank]}]`).
		with("X-Groups", "readers").expect("GET /api/echo", http.StatusForbidden)

	send := func(trace shop.Trace) string { return "POST /page/traces/" + trace.ID.String() + "/send" }
	groups := nobody.with("X-Groups", "staff, readers, web-senders", "Tailrace-Send", "1")
	groups.expect("GET /api/traces/"+theirs.ID.String(), http.StatusOK)
	groups.expect(send(theirs), http.StatusForbidden) // one group sees it, and only another may send
	web.with("Tailrace-Send", "1").expect(send(shared), http.StatusForbidden, "right")
	admin.expect(send(shared), http.StatusForbidden, "Tailrace-Send")
	groups.with("Sec-Fetch-Site", "cross-site").expect(send(shared), http.StatusForbidden)
	if audit := s.backend.Audit([]shop.Trace{vip}); !audit.Clean() {
		t.Fatal(audit)
	}
	groups.expect(send(shared), http.StatusOK, `"recalled"`)
	groups.expect(send(shared), http.StatusOK, "already recalled")
	if audit := s.backend.Audit([]shop.Trace{vip, shared}); audit.Lost+audit.Stray+audit.Repeated > 0 { // a request never mixes tenants
		t.Error(audit)
	}
}

func TestLookupIsSafeAndBoundedByDefault(t *testing.T) {
	s := newSite(t, "")
	s.traces = shop.New(shop.Options{Seed: 1, Padding: 300}).Take(400, time.Now())
	for _, trace := range s.traces {
		addAttribute(trace, "region", stringValue("north"))
	}
	s.write(fakes.Keyed(shop.Fragments(s.traces...)...)...)
	v, trace := s.lookup(""), s.first(false)
	v.expect("GET /", http.StatusOK, `href="palette.css"`)
	v.expect("GET /palette.css", http.StatusOK, "--page:")
	v.with("Host", "rebound.example").expect("GET /api/traces/"+trace.ID.String(), http.StatusForbidden)
	v.with("Tailrace-Send", "1").expect("POST /page/traces/"+trace.ID.String()+"/send", http.StatusForbidden)
	v.expect("GET /page/search?where=region=north", http.StatusBadRequest, "start")
	var found struct{ Hits []json.RawMessage }
	testbed.Check(t, json.Unmarshal([]byte(v.expect("GET /page/search?start=1&where=region=north", http.StatusOK, "stopped at 100")), &found))
	if len(found.Hits) != 100 {
		t.Errorf("%d hits", len(found.Hits))
	}
	small := s.lookup(fmt.Sprintf("max_searches: 0, max_trace_bytes: %d", len(shop.Encode(trace.Fragments...))-1))
	small.expect("GET /api/v2/traces/"+trace.ID.String(), http.StatusOK, "PARTIAL", "max_trace_bytes")
	small.expect("GET /page/search?start=1&where=region=north", http.StatusForbidden)

	hurried := s.lookup("timeout: 200ms")
	stalled, release := context.WithCancel(t.Context())
	defer release()
	s.broker.ControlKey(int16(kmsg.Fetch), func(kmsg.Request) (kmsg.Response, error, bool) {
		s.broker.KeepControl()
		s.broker.SleepControl(func() { <-stalled.Done() })
		return nil, nil, false
	})
	hurried.expect("GET /api/traces/"+trace.ID.String(), http.StatusGatewayTimeout, "lookup.timeout")
	hurried.expect("GET /page/search?start=1&where=region=north", http.StatusOK, "ran out of time")

	for settings, want := range map[string]string{
		"listen: ':3200'": "no login",
		"callers: [{name: a, token: '', tenants: [a]}]":    "at least 16",
		"callers: [{name: a, tenants: [a]}]":               "needs a token",
		"callers: [{name: a, token_file: hunter2}]":        "needs tenants",
		"proxy: {header: X-User}":                          "both header and networks",
		"proxy: {header: X-User, networks: [127.0.0.1/8]}": "needs lookup.callers",
	} {
		s.file("bad.yaml", "kafka: {brokers: ['127.0.0.1:1']}\nlookup: {"+settings+"}")
		_, err := api.LoadConfig(filepath.Join(s.dir, "bad.yaml"))
		testbed.WantError(t, settings, err, want)
	}
}

func TestRecallByAttributeIsRecordedForEachBackend(t *testing.T) {
	s := newSite(t, "")
	other := testbed.Backend(t, fakes.BackendOptions{})
	s.amend("backends: [", fmt.Sprintf("backends: [{name: other, endpoint: 'http://%s'}, ", other.Addr))
	s.traces = shop.New(shop.Options{Seed: 1}).Take(50, time.Now())
	wanted := s.traces[:2]
	addAttribute(wanted[0], "customer.id", stringValue("42"))
	addAttribute(wanted[1], "customer.id", &commonpb.AnyValue{Value: &commonpb.AnyValue_IntValue{IntValue: 42}})
	addAttribute(s.traces[2], "customer.id", stringValue("420"))
	s.write(fakes.Keyed(shop.Fragments(s.traces...)...)...)
	s.run()
	s.settle()

	s.expect("recall --where customer.id", "error: --where: expected key=value")
	s.expect("recall --where customer.id=42 --backend nope", `error: the config has no backend named "nope"`)
	s.expect("recall --where customer.id=42 --limit 1", "error: more than 1 trace")
	s.expect("recall --where customer.id=42 --dry-run", "Would send 2 traces", wanted[0].ID.String(), wanted[1].ID.String())
	s.expect("recall --where customer.id=42 --backend other", "Sent 2 traces")
	if audit := other.Audit(wanted); !audit.Clean() || s.backend.Totals().Spans > 0 {
		t.Fatal(audit, s.backend.Totals())
	}
	s.expect("explain "+wanted[0].ID.String(), "Recalled to other at", "To send it after all")
	s.expect("recall --where customer.id=42", "Sent 2 traces")
	s.expect("recall --where customer.id=42", "Sent nothing", "already recalled")
	if out := s.expect("explain "+wanted[0].ID.String(), "Recalled to apm at"); strings.Contains(out, "To send it") {
		t.Error("explain advises a recall that would send nothing")
	}
	for _, backend := range []*fakes.Backend{s.backend, other} {
		if audit := backend.Audit(wanted); !audit.Clean() {
			t.Error(audit)
		}
	}
}

func TestTheAdviceOfExplainWorks(t *testing.T) {
	s := newSite(t, "")
	s.amend("name: apm,", "name: apm, only: {policies: [errors]},")
	trace := s.first(false)
	s.write(fakes.Keyed(trace.Fragments...)...)
	s.run()
	s.settle()
	_, advice, _ := strings.Cut(s.expect("explain --since 1h "+trace.ID.String(), "sampler recall --config "), "To send it after all: sampler ")
	s.expect(advice, "Sent 1 trace")
	if audit := s.backend.Audit([]shop.Trace{trace}); !audit.Clean() {
		t.Error(audit)
	}
}
