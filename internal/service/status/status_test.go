package status

import (
	"encoding/json"
	"errors"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"

	"github.com/tailrace/tailrace/api"
	"github.com/tailrace/tailrace/internal/policy"
	"github.com/tailrace/tailrace/internal/rulesource"
	"github.com/tailrace/tailrace/internal/testbed"
)

func newReplica(metrics prometheus.Gatherer, rules api.RulesStatus) Replica {
	return Replica{
		Metrics: metrics, Rules: func() api.RulesStatus { return rules }, Ready: func() error { return errors.New("waiting") },
		InForce: func() *policy.Rules { return nil }, Failures: func() map[string]*api.BackendFailure { return nil },
	}
}

func request(t *testing.T, r Replica, method, path string) *httptest.ResponseRecorder {
	mux, response := http.NewServeMux(), httptest.NewRecorder()
	r.Route(mux)
	mux.ServeHTTP(response, httptest.NewRequestWithContext(t.Context(), method, path, nil))
	return response
}

func TestPartitionsAreInOrderWithTheirState(t *testing.T) {
	reg := prometheus.NewRegistry()
	gauge := func(name string) func(...string) prometheus.Gauge {
		return promauto.With(reg).NewGaugeVec(prometheus.GaugeOpts{Name: "tailrace_partition_" + name}, []string{"topic", "partition"}).WithLabelValues
	}
	promauto.With(reg).NewGauge(prometheus.GaugeOpts{Name: "tailrace_kafka_up", Help: "Up."}).Set(1)
	lag, paused := gauge("unread_seconds"), gauge("paused")
	lag("a", "2").Set(0.5)
	lag("a", "10").Set(30)
	lag("b", "0").Set(30)
	paused("b", "0").Set(1)

	var got api.ReplicaStatus
	testbed.Check(t, json.NewDecoder(request(t, newReplica(reg, api.RulesStatus{}), "GET", "/api/status").Body).Decode(&got))
	if diff := cmp.Diff([]api.PartitionStatus{
		{Topic: "a", Partition: 2, State: api.PartitionCurrent, UnreadSeconds: 0.5},
		{Topic: "a", Partition: 10, State: api.PartitionBehind, UnreadSeconds: 30},
		{Topic: "b", Partition: 0, State: api.PartitionPaused, UnreadSeconds: 30},
	}, got.Partitions); diff != "" || got.Waiting != "waiting" {
		t.Errorf("waiting for %q; (-want +got):\n%s", got.Waiting, diff)
	}
}

func TestOnlyTheVerdictsOfTheRulesInForceAreShown(t *testing.T) {
	reg := prometheus.NewRegistry()
	verdicts := promauto.With(reg).NewCounterVec(prometheus.CounterOpts{Name: "tailrace_verdicts_total", Help: "Verdicts."}, []string{"outcome", "policy"})
	verdicts.WithLabelValues("kept", "p").Add(2)
	verdicts.WithLabelValues("vetoed", "p").Add(3)
	verdicts.WithLabelValues("refused", "p").Add(4)
	verdicts.WithLabelValues("refused", "max_bytes_per_second").Add(5)
	rules, err := policy.Load([]byte("{max_bytes_per_second: 9, policies: [{name: p, type: rate_limiting, rate_limiting: {spans_per_second: 9}}]}"))
	testbed.Check(t, err)
	r := newReplica(reg, api.RulesStatus{})
	r.InForce = func() *policy.Rules { return rules }
	got, err := r.Status()
	testbed.Check(t, err)
	want := []api.VerdictCount{
		{Policy: "p", Outcome: "kept", Traces: 2}, {Policy: "p", Outcome: "refused", Traces: 4},
		{Policy: "max_bytes_per_second", Outcome: "refused", Traces: 5}, {Outcome: "unmatched"},
	}
	if diff := cmp.Diff(want, got.Verdicts); diff != "" {
		t.Error(diff)
	}
}

func TestNoSecretFromARulesFileIsShown(t *testing.T) {
	const (
		secret   = "S3cret-T0ken"
		policies = "policies: [{name: shown, type: always_sample}]"
	)
	t.Setenv("TOKEN", secret)
	for name, c := range map[string]struct{ file, shown string }{
		"a collector's config": {"exporters: {otlp: {headers: {key: " + secret + "}}}\nprocessors: {tail_sampling: {" + policies + "}}", "name: shown"},
		"a comment":            {"# key: " + secret + "\n" + policies, "name: shown"},
		"an x- key":            {"x-auth: " + secret + "\n" + policies, "name: shown"},
		"a wrapped x- key":     {"tail_sampling: {x-auth: " + secret + ", " + policies + "}", "name: shown"},
		"a variable":           {"policies: [{name: p, type: string_attribute, string_attribute: {key: k, values: ['${env:TOKEN}']}}]", "${env:TOKEN}"},
		"a refused variable":   {"decision_wait: ${env:TOKEN}\n" + policies, "line 1: decision_wait"},
		"a refused value":      {policies + "\ndecision_wait: " + secret, "line 2: decision_wait"},
		"the wrong file":       {"{Bearer " + secret + "}", "found no rules"},
		"a stray key":          {policies + "\nBearer " + secret + ": 1", "unknown key"},
		"a ConfigMap":          {"data:\n  a: |\n    key: " + secret + "\n    tail_sampling: {" + policies + "}", "name: shown"},
		"a broken exporter":    {"exporters: {headers: {" + secret + ", " + secret + "}}", "already set"},
		"a misspelling":        {"decision_wai: 1s\n" + policies, `decision_wai\"; did you mean`},
	} {
		cfg := api.DefaultConfig()
		cfg.RulesFile = filepath.Join(t.TempDir(), "rules.yaml")
		testbed.Check(t, os.WriteFile(cfg.RulesFile, []byte(c.file), 0o600))
		_, status, _ := rulesource.Current(t.Context(), cfg, slog.New(slog.DiscardHandler))
		r := newReplica(prometheus.NewRegistry(), status)
		all := request(t, r, "GET", "/api/status").Body.String() + request(t, r, "GET", "/api/rules").Body.String()
		if strings.Contains(all, secret) || !strings.Contains(all, c.shown) {
			t.Errorf("%s: want %s and no secret in %s", name, c.shown, all)
		}
	}
}

func TestAnOverrideIsShownWithoutItsAuthorAndNote(t *testing.T) {
	status := api.RulesStatus{Overrides: []api.Override{{ID: "shown", Author: "private", Note: "private"}}}
	if body := request(t, newReplica(prometheus.NewRegistry(), status), "GET", "/api/status").Body.String(); strings.Contains(body, "private") || !strings.Contains(body, "shown") {
		t.Error(body)
	}
}

func TestThePageIsReadOnlyAndConfined(t *testing.T) {
	r := newReplica(prometheus.NewRegistry(), api.RulesStatus{})
	for _, path := range []string{"/", "/page.js", "/page.css", "/palette.css", "/icon.svg", "/api/status", "/api/rules"} {
		if got := request(t, r, "GET", path); got.Code != http.StatusOK || !strings.HasPrefix(got.Header().Get("Content-Security-Policy"), "default-src 'none'") {
			t.Errorf("GET %s: %d, %v", path, got.Code, got.Header())
		}
		if got := request(t, r, "POST", path); got.Code != http.StatusMethodNotAllowed {
			t.Errorf("POST %s: %d", path, got.Code)
		}
	}
	if got := request(t, r, "GET", "/readyzz"); got.Code != http.StatusNotFound {
		t.Errorf("a misspelt probe gets %d", got.Code)
	}
}
