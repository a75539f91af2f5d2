//go:build real

package real_test

import (
	"bytes"
	"crypto/rand"
	"flag"
	"fmt"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/chromedp/chromedp"
	"github.com/twmb/franz-go/pkg/kgo"
	tracepb "go.opentelemetry.io/proto/otlp/trace/v1"

	"github.com/tailrace/tailrace/api"
	"github.com/tailrace/tailrace/internal/demo/fakes"
	"github.com/tailrace/tailrace/internal/demo/shop"
	"github.com/tailrace/tailrace/internal/otlp"
	"github.com/tailrace/tailrace/internal/testbed"
	"github.com/tailrace/tailrace/internal/testbed/servers"
)

const lookupRules = "decision_wait: 1s\npolicies: [{name: errors, type: status_code, status_code: {status_codes: [ERROR]}}]"

func startLookup(t testing.TB, config, settings string) *servers.Sampler {
	t.Helper()
	lookup, err := servers.Launch{Dir: t.TempDir(), Config: config}.Lookup(t.Context(), settings)
	testbed.Check(t, err)
	t.Cleanup(func() { finish(t, lookup.Process) })
	return lookup
}

func TestLookupPageInChromium(t *testing.T) {
	const markup = `<img src=x onerror="document.title='run'"><script>document.title='run'</script>`
	kafka, redis, backend := sharedKafka(t), startRedis(t), testbed.Backend(t, fakes.BackendOptions{})
	topic := newTopic(t, kafka, 4)
	testbed.Check(t, redisAdmin(t, redis, "").Set(t.Context(), "sampler:rules", lookupRules, 0).Err())
	config := fmt.Sprintf(`
kafka: {brokers: [%q], topics: [%[2]q], group_id: %[2]q}
redis: {url: %q}
backends: [{name: apm, endpoint: "http://%s", trace_statements: ['delete_key(span.attributes, "user.email")']}]`, kafka.Addr, topic, redis.URL, backend.Addr)
	sampler := startSampler(t, config)
	lookup := startLookup(t, config, "callers: [{name: web, token: token-of-the-web-team, tenants: [web], send: true}, {name: bank, token: token-of-the-bank, tenants: [bank]}]")

	traces := slices.DeleteFunc(shop.New(shop.Options{Seed: 1}).Take(50, time.Now()), func(t shop.Trace) bool { return len(t.Fragments) < 3 })
	ours, theirs := traces[0], traces[1]
	producer := testbed.Producer(t, []string{kafka.Addr}, topic)
	for tenant, trace := range map[string]shop.Trace{"web": ours, "bank": theirs} {
		root := trace.Fragments[0].Spans()[0]
		root.Name, root.Attributes = markup, testbed.Attributes("<b>key="+markup, "customer.id=42", "user.email=ada@example.com")
		root.Events = []*tracepb.Span_Event{{Name: "<i>retry", TimeUnixNano: root.GetStartTimeUnixNano() + 1e6}}
		records := fakes.Keyed(trace.Fragments...)
		for _, r := range records {
			r.Headers = []kgo.RecordHeader{{Key: api.DefaultTenantHeader, Value: []byte(tenant)}}
		}
		testbed.Check(t, producer.SendRecords(t.Context(), records...))
	}
	awaitSettled(t, sampler, len(ours.SpanIDs)+len(theirs.SpanIDs))

	// The address stands in for the browser's own login dialog.
	page := openTab(t, "http://:token-of-the-web-team@"+lookup.Addr)
	enter := func(query string) {
		page.await("#ask", "Look up")
		testbed.Check(t, chromedp.Do(page.ctx, chromedp.Navigate(lookup.URL)))
		page.evaluate(fmt.Sprintf(`document.querySelector("#query").value = %q, setTimeout(() => document.querySelector("#ask button").click())`, query))
		page.awaitAddress(`\?`)
	}
	enter(theirs.ID.String())
	page.await("#message", "(?i)^trace not found")
	enter("customer.id=42")
	page.await("#hits tbody", "^"+ours.ID.String()+` \S+ `+regexp.QuoteMeta(markup)+" [^<]*$")
	page.evaluate(`setTimeout(() => document.querySelector("#hits a").click())`)
	page.awaitAddress(`\?trace=` + ours.ID.String() + "$")

	page.await("#title", "^"+regexp.QuoteMeta(markup)+"$")
	page.await(".verdict", "(?i)^Dropped dropped, as no policy kept it. Send it after all$")
	page.await("#votes tbody", "^errors no match no span has status ERROR$")
	page.evaluate(`document.querySelector("summary").click()`)
	page.await(".detail", regexp.QuoteMeta("<b>key "+markup+" customer.id 42 Event <i>retry, at 1 ms")+".*service.name")
	got := page.evaluate(`[document.querySelectorAll("details").length, document.querySelectorAll("main :is(script, img, b, i)").length, document.title, document.body.innerText.includes("ada@")]`)
	if want := fmt.Sprintf("%d,0,Trace %s,false", len(ours.SpanIDs), ours.ID); got != want {
		t.Errorf("the spans, the elements from markup, the title and the redacted value: got %s, want %s", got, want)
	}
	page.inspect("lookup")

	// Another origin posts a form, with the login that the browser now holds.
	testbed.Check(t, chromedp.Do(page.ctx, chromedp.Navigate(sampler.URL+"/healthz")))
	page.evaluate(fmt.Sprintf(`setTimeout(() => document.body.appendChild(Object.assign(document.createElement("form"), {method: "post", action: "%s/page/traces/%s/send"})).submit())`, lookup.URL, ours.ID))
	page.awaitAddress("/send$")
	page.await("body", "cross-origin request detected")
	if spans := backend.Totals().Spans; spans > 0 {
		t.Fatalf("the backend has %d spans before the button is pressed", spans)
	}

	testbed.Check(t, chromedp.Do(page.ctx, chromedp.Navigate(lookup.URL+"/?trace="+ours.ID.String())))
	page.await("#send", "Send")
	page.evaluate(`document.querySelector("#send").click()`)
	page.await(".verdict", `^Sent after all .* Sent to apm at [^S]*$`)
	if audit := backend.Audit([]shop.Trace{ours}); !audit.Clean() {
		t.Error(audit)
	}

	bank := openTab(t, "http://:token-of-the-bank@"+lookup.Addr+"/?trace="+theirs.ID.String())
	bank.await(".verdict", `^Dropped .* you do not have the right to send it, which .* gives\.$`)
}

// awaitAddress waits for a navigation, during which nothing can be evaluated.
func (b tab) awaitAddress(pattern string) {
	b.t.Helper()
	testbed.Eventually(b.t, "the address "+pattern, func() bool {
		address, err := chromedp.Run(b.ctx, chromedp.Evaluate[string](`document.readyState == "complete" ? location.href : ""`))
		return err == nil && regexp.MustCompile(pattern).MatchString(address)
	})
}

var (
	lookupSpans      = flag.Int("lookup-spans", 1_000_000, "measure lookups by ID among up to this many spans, which all go to disk")
	lookupPartitions = flag.Int("lookup-partitions", 12, "the partitions for -lookup-spans")
)

// BenchmarkLookupAmongManySpans reports at a quarter, a half and all of the spans. Run it with -benchtime 20x.
func BenchmarkLookupAmongManySpans(b *testing.B) {
	kafka, backend := sharedKafka(b), testbed.Backend(b, fakes.BackendOptions{})
	topic := newTopic(b, kafka, int32(*lookupPartitions))
	config := fmt.Sprintf("kafka: {brokers: [%q], topics: [%[2]q], group_id: %[2]q}\nrules_file: %q\nbackends: [{endpoint: 'http://%s'}]",
		kafka.Addr, topic, writeFile(b, filepath.Join(b.TempDir(), "rules.yaml"), lookupRules), backend.Addr)
	sampler, lookup := startSampler(b, config), startLookup(b, config, "")
	producer := testbed.Producer(b, []string{kafka.Addr}, topic, kgo.ProducerBatchCompression(kgo.SnappyCompression()), kgo.ProducerLinger(20*time.Millisecond))

	// Generating traces costs more than all the rest, so a few thousand are written again and again under new IDs.
	models := shop.New(shop.Options{Seed: 1, ErrorShare: 0.002, HealthShare: 0.1}).Take(5000, time.Now())
	encoded := make([][]*kgo.Record, len(models))
	for i, model := range models {
		encoded[i] = fakes.Keyed(model.Fragments...)
	}
	var probes []shop.Trace
	spans, traces := 0, 0
	for _, size := range []int{*lookupSpans / 4, *lookupSpans / 2, *lookupSpans} {
		for spans < size {
			var records []*kgo.Record
			for i, model := range models {
				var id otlp.TraceID
				_, _ = rand.Read(id[:])
				for _, r := range encoded[i] {
					records = append(records, &kgo.Record{Key: []byte(id.String()), Value: bytes.ReplaceAll(r.Value, model.ID[:], id[:])})
				}
				if spans, traces = spans+len(model.SpanIDs), traces+1; i == len(probes)%len(models) && len(probes) < traces/len(models)+1 {
					probes = append(probes, shop.Trace{ID: id, SpanIDs: model.SpanIDs})
				}
			}
			testbed.Check(b, producer.SendRecords(b.Context(), records...))
		}
		awaitSettled(b, sampler, spans)

		b.Run(fmt.Sprint("spans=", size), func(b *testing.B) { timeLookups(b, lookup.URL, probes) })
	}
}

// timeLookups asks in turn for twenty traces from all parts of the topic, and then once for a trace that does not exist.
func timeLookups(b *testing.B, url string, probes []shop.Trace) {
	const samples = 20
	var hits []time.Duration
	for b.Loop() {
		probe, began := probes[len(hits)%samples*(len(probes)-1)/(samples-1)], time.Now()
		body, err := servers.Get(b.Context(), url+"/api/traces/"+probe.ID.String())
		hits = append(hits, time.Since(began))
		if testbed.Check(b, err); strings.Count(string(body), `"startTimeUnixNano"`) != len(probe.SpanIDs) {
			b.Fatalf("%s is not whole: %s", probe.ID, body)
		}
	}
	began := time.Now()
	_, err := servers.Get(b.Context(), url+"/api/traces/ff")
	missing := time.Since(began)
	testbed.WantError(b, "a trace that does not exist", err, "404")

	slices.Sort(hits)
	for unit, d := range map[string]time.Duration{"median-ms": hits[len(hits)/2], "slowest-ms": hits[len(hits)-1], "missing-ms": missing} {
		b.ReportMetric(float64(d.Milliseconds()), unit)
	}
}
