package otlphttp

import (
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"io"
	"log/slog"
	"net"
	"net/http"
	"net/http/httptest"
	"net/url"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	sigv4 "github.com/aws/aws-sdk-go-v2/aws/signer/v4"

	"github.com/tailrace/tailrace/api"
	"github.com/tailrace/tailrace/internal/demo/fakes"
	"github.com/tailrace/tailrace/internal/export/transport"
	"github.com/tailrace/tailrace/internal/testbed"
)

var oneResource = transport.Request{Body: [][]byte{{0x0a, 0}}}

func serve(t *testing.T, handler http.HandlerFunc) api.Backend {
	server := httptest.NewServer(handler)
	t.Cleanup(server.Close)
	config := api.DefaultBackend(server.Listener.Addr().String())
	config.TracesEndpoint = server.URL + api.TracesPath
	return config
}

// connect takes every name to mean these addresses, or 127.0.0.1.
func connect(t *testing.T, config api.Backend, ips ...string) *client {
	t.Helper()
	if ips == nil {
		ips = []string{"127.0.0.1"}
	}
	c, err := New(config, func(context.Context, string) ([]string, error) { return ips, nil }, slog.Default())
	testbed.Check(t, err)
	t.Cleanup(c.Close)
	return c.(*client)
}

func TestClassify(t *testing.T) {
	now := time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)
	const json, later = "application/json; charset=utf-8", "Tue, 01 Jan 2030 00:01:00 GMT"
	type answer = transport.Answer
	for _, c := range []struct {
		status  int
		headers []string
		body    string
		want    answer
	}{
		{200, nil, "", answer{Class: transport.Accepted}},
		{202, []string{"Content-Type", "text/plain"}, "Accepted", answer{Class: transport.Accepted}},
		{200, nil, "\x0a\x07\x08\x03\x12\x03old", answer{Class: transport.Accepted, Rejected: 3, Message: "old"}},
		{200, []string{"Content-Type", json}, `{"partialSuccess": {"rejectedSpans": "3"}, "x": 1}`, answer{Class: transport.Accepted, Rejected: 3}},
		{200, []string{"Content-Type", "text/plain"}, "\n<!DOCTYPE html>Sign in", answer{Class: transport.Failed, Message: "web page"}},
		{200, []string{"Content-Type", "application/xhtml+xml"}, "<?xml", answer{Class: transport.Failed, Message: "web page"}},
		{200, []string{"Content-Type", "text/html"}, "<h1>Sign in", answer{Class: transport.Failed, Message: "web page"}},
		{307, []string{"Location", "https://u:p@other/in?key=k"}, "", answer{Class: transport.Failed, Message: "to https://other/in"}},
		{400, []string{"Content-Type", contentType}, "\x08\x03\x12\x03bad", answer{Class: transport.Failed, BlamesData: true, Message: "bad"}},
		{400, nil, "http: request body too large", answer{Class: transport.TooLarge}},
		{401, []string{"Content-Type", json}, `{"error": "no key"}`, answer{Class: transport.Failed, Message: "no key"}},
		{404, []string{"Content-Type", "text/html"}, "<h1>\n  gone\xff", answer{Class: transport.Failed, Message: "<h1> gone"}},
		{408, nil, "", answer{Class: transport.Retryable}},
		{413, []string{"Retry-After", "1"}, "", answer{Class: transport.TooLarge, Delay: time.Second}},
		{429, []string{"Retry-After", "7"}, "payload too large for now", answer{Class: transport.Retryable, Delay: 7 * time.Second}},
		{429, []string{"Retry-After", "1"}, "batch size (5 bytes) exceeds ingestion limit", answer{Class: transport.TooLarge, Delay: time.Second}},
		{429, []string{"Retry-After", "99999999999999999999"}, "", answer{Class: transport.Retryable, Delay: transport.MaxDelay}},
		{500, nil, "Permanent error: request responded with HTTP Status Code 413", answer{Class: transport.TooLarge}},
		{500, nil, "", answer{Class: transport.Failed, Message: "Internal Server Error"}},
		{502, []string{"Retry-After", "soon"}, "", answer{Class: transport.Retryable}},
		{503, []string{"Retry-After", later}, "", answer{Class: transport.Retryable, Delay: time.Minute}},
		{504, []string{"Retry-After", later, "Date", "Tue, 01 Jan 2030 00:00:55 GMT"}, "", answer{Class: transport.Retryable, Delay: 5 * time.Second}},
	} {
		header := http.Header{}
		for i := 0; i < len(c.headers); i += 2 {
			header.Set(c.headers[i], c.headers[i+1])
		}
		got, want := classify(c.status, header, []byte(c.body), now), c.want
		if got.Class != want.Class || got.Delay != want.Delay || got.Rejected != want.Rejected || got.BlamesData != want.BlamesData || !strings.Contains(got.Message, want.Message) {
			t.Errorf("%d %q %q: %#v", c.status, c.headers, c.body, got)
		}
	}
}

func FuzzClassify(f *testing.F) {
	f.Add(uint16(329), "application/json", "5", []byte(`{"message": "slow down"}`))
	f.Fuzz(func(t *testing.T, n uint16, mediaType, after string, body []byte) {
		status := 100 + int(n)%900
		a := classify(status, http.Header{"Content-Type": {mediaType}, "Retry-After": {after}, "Location": {after}}, body, time.Now())
		if a.Class == transport.Accepted && status/100 != 2 || a.Delay > transport.MaxDelay || a.Message != transport.Shorten(a.Message) {
			t.Errorf("%#v", a)
		}
	})
}

func TestARedirectIsNotFollowed(t *testing.T) {
	other := serve(t, func(http.ResponseWriter, *http.Request) { t.Error("the redirect was followed") })
	config := serve(t, http.RedirectHandler(other.TracesEndpoint, http.StatusTemporaryRedirect).ServeHTTP)
	if a := connect(t, config).Send(t.Context(), oneResource); a.Class != transport.Failed || a.BlamesData {
		t.Errorf("%#v", a)
	}
}

func TestASuccessThatIsCutShortIsNoAcknowledgement(t *testing.T) {
	config := serve(t, func(w http.ResponseWriter, _ *http.Request) { w.Header().Set("Content-Length", "100") })
	if a := connect(t, config).Send(t.Context(), oneResource); a.Class != transport.Retryable {
		t.Errorf("%#v", a)
	}
}

func TestSecretsThatAnAnswerRepeatsAreHidden(t *testing.T) {
	config := serve(t, func(w http.ResponseWriter, r *http.Request) {
		http.Error(w, "Cannot POST "+r.RequestURI+" with "+r.Header.Get("Cookie")+" and "+r.Header.Get("X-Auth"), http.StatusNotFound)
	})
	config.TracesEndpoint += "/hunter2hunter2hunter2?key=hunter2hunter2hunter3"
	config.Headers = map[string]api.Secret{"cookie": "session=hunter2hunter4; lb=1", "x-auth": "user=bob,pw=hunter2"}
	if a := connect(t, config).Send(t.Context(), oneResource); !strings.Contains(a.Message, "/v1/traces/") || strings.Contains(a.Message, "hunter") {
		t.Errorf("%#v", a)
	}
}

func TestNoAnswer(t *testing.T) {
	config := serve(t, func(_ http.ResponseWriter, r *http.Request) {
		_, _ = io.Copy(io.Discard, r.Body)
		<-r.Context().Done()
	})
	config.TracesEndpoint += "?key=hunter2"
	config.Timeout = api.Duration(time.Second)
	if a := connect(t, config).Send(t.Context(), oneResource); a.Class != transport.TimedOut || strings.Contains(a.Message, "hunter2") {
		t.Errorf("%#v", a)
	}
}

func TestAProxyCarriesTheRequest(t *testing.T) {
	var asked atomic.Pointer[url.URL]
	proxy := serve(t, func(_ http.ResponseWriter, r *http.Request) { asked.Store(r.URL) })
	t.Setenv("HTTP_PROXY", proxy.Endpoint)
	t.Setenv("NO_PROXY", "none.test")
	config := proxy
	config.TracesEndpoint = "http://apm.test/v1/traces"
	if a := connect(t, config).Send(t.Context(), oneResource); a.Class != transport.Accepted || asked.Load().String() != config.TracesEndpoint {
		t.Errorf("%v; the proxy was asked for %v", a, asked.Load())
	}
}

func TestSigV4SignsWhatIsSent(t *testing.T) {
	testbed.StaticAWSCredentials(t)
	config := serve(t, func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		sum := sha256.Sum256(body)
		at, _ := time.Parse("20060102T150405Z", r.Header.Get("X-Amz-Date"))
		again := httptest.NewRequestWithContext(r.Context(), r.Method, "http://"+r.Host+r.RequestURI, bytes.NewReader(body))
		again.Header = r.Header.Clone()
		again.Header.Del("Accept-Encoding") // net/http adds it after the signing
		again.Header.Del("Content-Length")
		err := sigv4.NewSigner().SignHTTP(r.Context(), aws.Credentials{AccessKeyID: "TESTKEY", SecretAccessKey: "test"}, again, hex.EncodeToString(sum[:]), "xray", "eu-west-1", at)
		if got := r.Header.Get("Authorization"); err != nil || got != again.Header.Get("Authorization") {
			http.Error(w, got, http.StatusForbidden)
		}
	})
	config.Auth.SigV4 = &api.SigV4{Region: "eu-west-1", Service: "xray"}
	if a := connect(t, config).Send(t.Context(), oneResource); a.Class != transport.Accepted {
		t.Error(a)
	}
}

func TestAnAnswerThatRepeatsTheSessionTokenDoesNotShowIt(t *testing.T) {
	const token = "a-session-token-for-tests"
	testbed.StaticAWSCredentials(t)
	t.Setenv("AWS_SESSION_TOKEN", token)
	config := serve(t, func(w http.ResponseWriter, r *http.Request) {
		http.Error(w, "expected to sign "+r.Header.Get("X-Amz-Security-Token"), http.StatusForbidden)
	})
	config.Auth.SigV4 = &api.SigV4{Region: "eu-west-1", Service: "xray"}
	if a := connect(t, config).Send(t.Context(), oneResource); a.Message != "expected to sign [redacted]" {
		t.Error(a)
	}
}

func TestNewConnectionsGoRoundTheAddressesThatAnswer(t *testing.T) {
	a := testbed.Backend(t, fakes.BackendOptions{Protocol: api.ProtocolHTTP})
	_, port, _ := net.SplitHostPort(a.Addr)
	b, err := fakes.StartBackend(fakes.BackendOptions{Protocol: api.ProtocolHTTP, Addr: "127.0.0.2:" + port})
	if err != nil {
		t.Skip("no second loopback address:", err)
	}
	defer b.Close()
	c := connect(t, a.Config(), "127.0.0.1", "127.0.0.2")
	for i := range 6 {
		if i == 4 {
			b.Close()
		}
		c.pool.since = time.Time{} // as if replaceEvery had passed
		if answer := c.Send(t.Context(), oneResource); answer.Class != transport.Accepted {
			t.Error(answer)
		}
	}
	if a.Totals().Requests != 4 || b.Totals().Requests != 2 {
		t.Error(a.Totals(), b.Totals())
	}
}
