//go:build real

package real_test

import (
	"context"
	"fmt"
	"log/slog"
	"math"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/chromedp/cdproto/emulation"
	"github.com/chromedp/chromedp"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/tailrace/tailrace/api"
	"github.com/tailrace/tailrace/internal/demo/fakes"
	"github.com/tailrace/tailrace/internal/demo/shop"
	"github.com/tailrace/tailrace/internal/platform/loop"
	"github.com/tailrace/tailrace/internal/rulesource"
	"github.com/tailrace/tailrace/internal/testbed"
)

// tab is a page in headless Chromium.
type tab struct {
	t   *testing.T
	ctx context.Context
}

// openTab leaves it to chromedp to turn the sandbox off, which it does only for root.
func openTab(t *testing.T, url string) tab {
	t.Helper()
	chromium, err := exec.LookPath("chromium")
	testbed.Check(t, err)
	ctx, stopBrowser := chromedp.NewExecAllocator(context.Background(), append(chromedp.DefaultExecAllocatorOptions[:],
		chromedp.ExecPath(chromium), chromedp.DisableGPU, chromedp.Flag("disable-quic", true), chromedp.Flag("disable-component-update", true),
		chromedp.Flag("host-resolver-rules", "MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"))...)
	t.Cleanup(stopBrowser)
	ctx, closeTab := chromedp.NewContext(ctx)
	t.Cleanup(closeTab)
	testbed.Check(t, chromedp.Do(ctx, chromedp.EmulateViewport(1200, 800), chromedp.Navigate(url)))
	return tab{t, ctx}
}

func (b tab) evaluate(expression string) string {
	b.t.Helper()
	result, err := chromedp.Run(b.ctx, chromedp.Evaluate[string]("String("+expression+")"))
	testbed.Check(b.t, err)
	return result
}

// text is the visible text of the elements, with single spaces.
func (b tab) text(selector string) string {
	b.t.Helper()
	text := b.evaluate(fmt.Sprintf("[...document.querySelectorAll(%q)].filter(e => e.checkVisibility()).map(e => e.innerText).join(' ')", selector))
	return strings.Join(strings.Fields(text), " ")
}

// await waits until the elements' text matches a pattern.
func (b tab) await(selector, pattern string) {
	b.t.Helper()
	text, matched := "", false
	defer func() {
		if !matched {
			b.t.Logf("%s shows %q", selector, text)
		}
	}()
	testbed.Eventually(b.t, selector+" to show "+pattern, func() bool {
		text = b.text(selector)
		matched = regexp.MustCompile(pattern).MatchString(text)
		return matched
	})
}

// inspect checks the page as it is now, on a desktop and on a phone, in light and dark, and saves pictures of it.
func (b tab) inspect(name string) {
	b.t.Helper()
	script := readFile(b.t, "testdata", "legibility.js")
	for _, view := range []struct {
		width  int64
		scheme string
	}{{320, "dark"}, {1200, "light"}} {
		testbed.Check(b.t, chromedp.Do(b.ctx, chromedp.EmulateViewport(view.width, 800)))
		_, err := chromedp.Call(b.ctx, emulation.SetEmulatedMedia, emulation.SetEmulatedMediaParams{
			Features: []*emulation.MediaFeature{{Name: "prefers-color-scheme", Value: view.scheme}},
		})
		testbed.Check(b.t, err)
		if faults := b.evaluate(script); faults != "" {
			b.t.Errorf("%s, %v:\n%s", name, view, faults)
		}
		picture, err := chromedp.Run(b.ctx, chromedp.FullScreenshot(100))
		testbed.Check(b.t, err)
		testbed.Check(b.t, os.WriteFile(filepath.Join(b.t.ArtifactDir(), fmt.Sprintf("%s-%d.png", name, view.width)), picture, 0o600))
	}
}

// standInConfig is a sampler's config for stand-ins, which a test can slow down or break.
func standInConfig(broker *fakes.Broker, backend *fakes.Backend, rulesFile string) string {
	return fmt.Sprintf("kafka: {brokers: [%q], topics: [spans]}\nrules_file: %q\nbackends: [{name: apm, endpoint: 'http://%s'}]",
		broker.ListenAddrs()[0], rulesFile, backend.Addr)
}

// hangUp closes every connection to an address, until the listener is closed.
func hangUp(t *testing.T, addr string) net.Listener {
	listener, err := new(net.ListenConfig).Listen(t.Context(), "tcp", addr)
	testbed.Check(t, err)
	t.Cleanup(func() { listener.Close() })
	go func() {
		for {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			conn.Close()
		}
	}()
	return listener
}

// Each state follows from the one before, since starting Kafka and Chromium takes longer than any of them.
func TestStatusPageInChromium(t *testing.T) {
	t.Parallel()
	const markup = `<img src=x onerror=document.title=1>`
	kafka, redis := startKafka(t), startRedis(t)
	topic, admin := newTopic(t, kafka, 12), redisAdmin(t, redis, "")
	apm, other := testbed.Backend(t, fakes.BackendOptions{}), testbed.Backend(t, fakes.BackendOptions{})
	config := fmt.Sprintf(`
kafka: {brokers: [%q], topics: [%s]}
redis: {url: %q, key: rules}
backends:
  - {name: apm, endpoint: "http://%s", retry_on_failure: &retry {initial_interval: 100ms, max_interval: 500ms}}
  - {name: %q, endpoint: "http://%s", retry_on_failure: *retry}`, kafka.Addr, topic, redis.URL, apm.Addr, markup, other.Addr)
	sampler := startSampler(t, config)
	page := openTab(t, sampler.URL)
	set := func(document string) { testbed.Check(t, admin.Set(t.Context(), "rules", document, 0).Err()) }
	push := func(rest string) {
		t.Helper()
		document := "decision_wait: 300ms\n" + rest
		set(document)
		page.await("#rules-origin", "^"+rulesource.Version(document))
	}

	page.await("#health", "^No rules$")
	push(`policies: [{name: "<script>", type: always_sample}]`)
	producer := testbed.Producer(t, []string{kafka.Addr}, topic)
	selling, closeShop := context.WithCancel(t.Context())
	defer closeShop()
	traffic := shop.New(shop.Options{ErrorShare: 0.2})
	go loop.Every(selling, 200*time.Millisecond, func() {
		_ = producer.Send(selling, traffic.Take(20, time.Now())...) // the page shows it if nothing arrives
	})
	page.await("#health", "^Sampling$")
	host, _ := os.Hostname()
	page.await("#name", "^"+regexp.QuoteMeta(host)+"$")
	page.await("#partition-count", "^12 current$")
	page.await("#policies", `^<script> kept 100\.0% [1-9]`)
	page.await("#backends", "^"+regexp.QuoteMeta(markup)+` ok [1-9].* apm ok [1-9]`)
	page.await("#rules", "name: <script>")
	page.await("#memory", `^Resident [1-9]\d* / [\d,]+ MiB Pool \S+ / \S+ MiB tables \S+ MiB cache \S+ MiB Export`)
	page.await("#in-peak", `^peak [1-9]`)

	// One policy turns from keep to drop, and the busy one comes after ten idle ones.
	list := []string{`{name: "<script>", type: drop, drop: {drop_sub_policy: [{name: s, type: span_count, span_count: {min_spans: 9999}}]}}`}
	for i := range 10 {
		list = append(list, fmt.Sprintf("{name: idle-%d, type: latency, latency: {threshold_ms: 600000}}", i))
	}
	policies := fmt.Sprintf("policies: [%s, {name: %q, type: status_code, status_code: {status_codes: [ERROR]}}]", strings.Join(list, ", "), markup)
	push(policies)
	page.await("#kept-share", "% of judged")
	shown := page.text("#kept-share, #policies")
	var sent, dropped, kept float64
	_, err := fmt.Sscanf(strings.Replace(shown, markup, "errors", 1), "%f%% of judged no policy matched dropped %f%% %s errors kept %f%%", &sent, &dropped, new(string), &kept)
	if err != nil || sent != kept || kept > 50 || math.Abs(dropped+kept-100) > 0.11 || strings.Count(shown, "<script>") != 1 || !strings.Contains(shown, "<script> vetoed") {
		t.Errorf("the first shares after a push are %q: %v", shown, err)
	}

	cfg, err := api.ParseConfig([]byte(config), "")
	testbed.Check(t, err)
	store, err := rulesource.OpenStore(cfg, slog.New(slog.DiscardHandler))
	testbed.Check(t, err)
	defer store.Close()
	override, err := store.AddOverride(t.Context(), api.Override{Where: []string{"user=" + markup}, MaxSpansPerSecond: 1000}, time.Hour)
	testbed.Check(t, err)
	page.await("#overrides", "^Override "+override.Policy()+" keeps traces with user="+regexp.QuoteMeta(markup)+`.* ends in (59|60) min, at \d\d:\d\d`)
	page.await("#policies", override.Policy()+" kept")
	page.inspect("sampling")
	testbed.Check(t, store.CancelOverride(t.Context(), override))
	page.await("#overrides", "^$")

	set("policies: [{name: p, type: latncy}]")
	page.await("#health", "^Last good rules apply$")
	page.await("#problems", `^Sampling goes on under the last good rules.*line 1.*latncy`)
	push("enforce_percentage: 0\n" + policies)
	page.await("#health", "^Sending everything$")
	page.await("#kept-share", `^100\.0%`)
	page.await("#policies", "^no policy matched sent anyway")
	if text := page.text("body"); strings.Contains(text, "latncy") {
		t.Errorf("the refusal stays after a good push: %s", text)
	}
	page.inspect("unenforced")
	push(policies)

	// The other backend closes every connection, and meanwhile apm fails in each way that it can.
	other.Close()
	listener := hangUp(t, other.Addr)
	page.await("#problems", "Backend "+regexp.QuoteMeta(markup)+` is blocked\. Its last error, \d+ s ago: Unavailable: .*It is owed kept traces of the last \d+ s`)
	page.await("#health", "^A backend is blocked$")
	page.await("#backends", `> blocked .* \d+ s [1-9]\d* apm ok `)
	answer := func(err error) { apm.SetHook(func(context.Context, *fakes.Request) error { return err }) }
	answer(status.Error(codes.Unavailable, "ann@example.com"))
	page.await("#problems", `Backend apm is \w+\. Its last error, \d+ s ago: Unavailable; the log has its words`)
	answer(status.Error(codes.Unauthenticated, markup))
	page.await("#problems", `Backend apm is \w+\. Its last error, \d+ s ago: Unauthenticated: `+regexp.QuoteMeta(markup))
	page.inspect("blocked")
	listener.Close()
	testbed.Backend(t, fakes.BackendOptions{Addr: other.Addr})
	answer(status.Error(codes.InvalidArgument, "ann@example.com"))
	page.await("#problems", `Backend apm is \w+\. Its last error, \d+ s ago: InvalidArgument; the log has its words`)
	answer(fakes.PartialSuccess{Rejected: 1000, Message: "ann@example.com"})
	page.await("#problems", `^Backend apm is rejecting\. .*it rejected 1,000 spans[^<]*$`)
	page.await("#health", "^A backend is rejecting$")
	apm.SetHook(nil)

	testbed.Check(t, sampler.Freeze())
	page.await("#problems", `^The replica does not answer.*The last contact was at \d\d:\d\d:\d\d`)
	page.await("#partition-count", "^12 unknown$")
	page.inspect("frozen")
	testbed.Check(t, sampler.Thaw())
	page.await("#health", "^Sampling$")

	closeShop()
	kafka.Kill()
	page.await("#health", "^Kafka is down$")
	page.await("#problems", `^Kafka last answered in full at \d\d:\d\d:\d\d`)
	page.await("#partitions", `^\S+ / \d+ unknown – – – `)

	if got := page.evaluate(`[document.querySelectorAll("script, main img, ul img").length, document.title]`); got != "1,Tailrace "+host {
		t.Errorf("a name became markup: the scripts and images, and the title, are %s", got)
	}
	if got := page.evaluate(`performance.getEntriesByType("resource").filter(r => !r.name.startsWith(location.origin)).map(r => r.name)`); got != "" {
		t.Errorf("the page loaded %s", got)
	}
}
