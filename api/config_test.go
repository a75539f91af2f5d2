package api_test

import (
	"encoding/json"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/tailrace/tailrace/api"
	"github.com/tailrace/tailrace/internal/testbed"
)

func parseConfig(t *testing.T, document string) api.Config {
	t.Helper()
	cfg, err := api.ParseConfig([]byte(document), "/etc/sampler")
	if err != nil {
		t.Fatal(err)
	}
	return cfg
}

func TestAFaultPastTheTenthIsNotReported(t *testing.T) {
	document := "backends: [" + strings.Repeat("{x: 1}, ", 10) + "]\nmemory_limit_mib: ${env:NONE}"
	_, err := api.ParseConfig([]byte(document), "")
	if n := strings.Count(fmt.Sprint(err), "line "); n != 10 {
		t.Errorf("%d faults: %v", n, err)
	}
}

func TestLoadConfigCompletesWhatIsLeftOut(t *testing.T) {
	path := filepath.Join(t.TempDir(), "sampler.yaml")
	const document = `
kafka: {group_id: shop, verdicts_topic: journal}
rules_file: rules.yaml
backends:
  - endpoint: http://tempo:4317/
    headers: {X-Scope-OrgID: 7}
    retry_on_failure: {max_interval: 1s}
  - {name: apm, endpoint: "https://apm.example.com"}
`
	if err := os.WriteFile(path, []byte(document), 0o600); err != nil {
		t.Fatal(err)
	}
	cfg, err := api.LoadConfig(path)
	if err != nil {
		t.Fatal(err)
	}
	kafka := api.DefaultConfig().Kafka
	kafka.GroupID, kafka.VerdictsTopic, kafka.DeadLetterTopic, kafka.ByTraceTopic = "shop", "journal", "shop.dead-letter", "shop.by-trace"
	tempo, apm := api.DefaultBackend("tempo:4317"), api.DefaultBackend("apm.example.com:443")
	tempo.TLS.Insecure, tempo.Headers, apm.Name = true, map[string]api.Secret{"x-scope-orgid": "7"}, "apm"
	tempo.TenantHeader = "" // the static header wins
	tempo.RetryOnFailure = api.Retry{InitialInterval: api.Duration(time.Second), MaxInterval: api.Duration(time.Second)}
	want := []any{kafka, []api.Backend{tempo, apm}, filepath.Join(filepath.Dir(path), "rules.yaml"), (*int)(nil), nil}
	if diff := cmp.Diff(want, []any{cfg.Kafka, cfg.Backends, cfg.RulesFile, cfg.MemoryLimitMiB, cfg.CheckRunnable()}); diff != "" {
		t.Error(diff)
	}
}

func TestConfigRefuses(t *testing.T) {
	t.Setenv("EMPTY", "")
	for document, want := range map[string]string{
		"kafka:\n  broker: [a:1]":                     `line 2: kafka: unknown key "broker"; did you mean "brokers"?`,
		"kafka:\n  brokers: [a]":                      "line 2: kafka.brokers[0]: expected host:port",
		"kafka: {brokers: ['a:1,b:1']}":               "expected host:port",
		"kafka: {topics: []}":                         "at least one topic",
		"kafka: {topics: [tail-sampler.by-trace]}":    "named twice",
		"kafka: {topics: ['^(a']}":                    "kafka.topics[0]: error parsing regexp",
		"kafka: {topics: [^o], verdicts_topic: ours}": "end its name with .verdicts",
		"kafka: {topics: [^o, other.by-trace]}":       "along with a pattern",
		"kafka: {group_id: a b}":                      "named after group_id",
		"kafka: {session_timeout: 2s}":                "longer than heartbeat_interval",
		"kafka:\n  tls:\n":                            "line 2: kafka.tls: is empty",
		"kafka: {tls: {cert_file: c}}":                "go together",
		"kafka: {auth: {sasl: {username: u}}}":        "mechanism: is required",
		"memory_limit_mib: 0":                         "less than the minimum, 128",
		"memory_limit_mib: 1Gi":                       "whole number",
		"http: {listen: 8888}":                        "expected host:port",
		"log: {level: loud}":                          "log.level",
		"span_metrics: {buckets: [1s, 1s]}":           "buckets[1]: must be greater",
		"gateway: {bearer_token: '${env:EMPTY}'}":     "is empty",
		"span_metrics: {namespace: 1st}":              "must begin with a letter",
		"span_metrics: {dimensions: [a, {name: a}]}":  "dimensions[1]: is empty or repeated",
		"span_metrics: {exclude_dimensions: [name]}":  "expected one of service.name,",
		"service_graph: {dimensions: [a, a]}":         "dimensions[1]: is empty or repeated",
		"gateway: {tls: {}}":                          "needs cert_file and key_file",

		"span_metrics: {max_series: 1, aggregation_cardinality_limit: 2}":                             "cannot be set together",
		"kafka: {auth: {sasl: {mechanism: PLAIN, username: u}}}":                                      "password: is required",
		"kafka: {auth: {sasl: {mechanism: PLAIN, username: u, password: hunter2, password_file: f}}}": "cannot be set together",
		"kafka: {auth: {sasl: {mechanism: OAUTHBEARER}}}":                                             "either token_file or token_url",
		"kafka: {auth: {sasl: {mechanism: AWS_MSK_IAM_OAUTHBEARER, aws_msk: {region: r}}}}":           "only over TLS",

		"gateway:\n  producer: {linger: 2s}":                                "line 2: gateway.producer.linger: may be at most 1s",
		"span_metrics:\n  enabled: true\n  dimensions: [status_code]":       "line 3: span_metrics.dimensions[0]: would replace the built-in label status_code",
		"span_metrics: {enabled: true, dimensions: [span.name]}":            "add span.name to exclude_dimensions",
		"span_metrics: {enabled: true, dimensions: [le]}":                   "are reserved",
		"span_metrics: {enabled: true, dimensions: [otel.metric.overflow]}": "are reserved",
		"span_metrics: {enabled: true, dimensions: [a.b, a_b]}":             "dimensions[1]: would have the same label",
		"service_graph:\n  enabled: true\n  dimensions: [a.b, a_b]":         "line 3: service_graph.dimensions[1]: would have the same label",

		"redis: {key: k}":                             "redis.url: is required",
		"redis: {url: 'h:6379'}":                      "expected redis://",
		"redis: {url: 'redis://u:hunter2%@h'}":        "percent-encode",
		"redis: {url: 'redis://u:12/hunter2@h'}":      "percent-encode",
		"redis: {url: 'redis://h?password=hunter2'}":  "no ?options",
		"redis: {url: 'redis://h', addresses: [b:1]}": "needs mode",
		"redis: {url: 'redis://h', mode: sentinel}":   "master_name: is required",
		"redis: {url: 'redis://h/1', mode: cluster}":  "only database 0",
		"redis: {url: 'redis://h', key: 'a}'}":        "hash tag",

		"backends: [{name: a}]":                                      "backends[0].endpoint: expected host:port",
		"backends: [{endpoint: 'http://h:4318/v1/traces'}]":          "give the gRPC endpoint",
		"backends: [{endpoint: 'https://u:hunter2@h'}]":              "expected host:port",
		"backends: [{endpoint: 'https://h', tls: {insecure: true}}]": "contradicts",
		"backends: [{endpoint: 'http://h', tls: {ca_file: ca}}]":     "turns TLS off",
		"backends: [{endpoint: 'h:1'}, {endpoint: 'h:1'}]":           "same name",
		"backends: [{endpoint: 'h:1', headers: {a: x, A: y}}]":       "set twice",
		`backends: [{endpoint: 'h:1', headers: {a: "hunter2\nb"}}]`:  "printable ASCII",
		"backends: [{endpoint: 'h:1', headers: {key hunter2: x}}]":   "a header name",
	} {
		_, err := api.ParseConfig([]byte(document), ".")
		testbed.WantError(t, document, err, want)
	}
}

func TestNamesAreSpeltForPrometheus(t *testing.T) {
	for name, want := range map[string]string{"http.route": "http_route", "2fa": "key_2fa", "__name__": "key___name__"} {
		if got := api.PrometheusName(name); got != want {
			t.Errorf("%s: got %s, want %s", name, got, want)
		}
	}
}

func TestBackendFromTheSDKVariables(t *testing.T) {
	t.Setenv("OTEL_EXPORTER_OTLP_ENDPOINT", "")
	testbed.WantError(t, "no variables", parseConfig(t, "").CheckRunnable(), "no backend")
	testbed.WantError(t, "no variables", parseConfig(t, "").CheckRunnable(), "no source of rules")

	t.Setenv("OTEL_EXPORTER_OTLP_ENDPOINT", "https://general:1")
	t.Setenv("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT", "http://traces:2")
	t.Setenv("OTEL_EXPORTER_OTLP_HEADERS", "Authorization=Basic%20a+b==, tenant = t,")
	t.Setenv("OTEL_EXPORTER_OTLP_TIMEOUT", "2500")
	t.Setenv("OTEL_EXPORTER_OTLP_COMPRESSION", "none")
	want := api.DefaultBackend("traces:2")
	want.Name, want.TLS.Insecure, want.Compression, want.Timeout = "otlp", true, "none", api.Duration(2500*time.Millisecond)
	want.Headers = map[string]api.Secret{"authorization": "Basic a+b==", "tenant": "t"}
	if diff := cmp.Diff([]api.Backend{want}, parseConfig(t, "").Backends); diff != "" {
		t.Error(diff)
	}
	if diff := cmp.Diff([]api.Backend{api.DefaultBackend("h:1")}, parseConfig(t, "backends: [{endpoint: 'h:1'}]").Backends); diff != "" {
		t.Errorf("the variables reached a configured backend:\n%s", diff)
	}

	t.Setenv("OTEL_EXPORTER_OTLP_PROTOCOL", "http/protobuf")
	for traces, want := range map[string]string{"http://traces:2/in": "http://traces:2/in", "": "https://general:1/v1/traces"} {
		t.Setenv("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT", traces)
		if b := parseConfig(t, "").Backends[0]; b.Protocol != api.ProtocolHTTP || b.TracesEndpoint != want {
			t.Errorf("got %s at %s, want %s", b.Protocol, b.TracesEndpoint, want)
		}
	}
	t.Setenv("OTEL_EXPORTER_OTLP_PROTOCOL", "http/json")
	testbed.WantError(t, "JSON", parseConfig(t, "").CheckRunnable(), "OTEL_EXPORTER_OTLP_PROTOCOL: must be grpc or http/protobuf")
}

func TestAMistypedSecretIsNotQuoted(t *testing.T) {
	for _, settings := range []string{
		"headers: {api-key:hunter2}", "headers: {authorization=Bearer hunter2}", "auth: {basicauth: {username: u, password: abc,hunter2}}",
	} {
		_, err := api.ParseConfig([]byte("backends: [{endpoint: 'h:1', "+settings+"}]"), ".")
		if err == nil || strings.Contains(err.Error(), "hunter2") || !strings.Contains(err.Error(), "has no value") {
			t.Errorf("%s: %v", settings, err)
		}
	}
}

func TestASecretFromAVariableLosesItsNewline(t *testing.T) {
	t.Setenv("TOKEN", "hunter2\r\n")
	cfg := parseConfig(t, "gateway: {bearer_token: '${env:TOKEN}'}\nredis: {url: 'redis://h', password: '${env:TOKEN}'}")
	if got := string(cfg.Gateway.BearerToken + cfg.Redis.Password); got != "hunter2hunter2" {
		t.Errorf("got %q", got)
	}
}

func TestPrintingAConfigShowsNoSecret(t *testing.T) {
	cfg := parseConfig(t, `
kafka: {auth: {sasl: {mechanism: plain, username: u, password: hunter2}}}
redis: {url: "redis://:hunter2@h"}
backends: [{endpoint: "h:1", headers: {key: hunter2}}]
gateway: {bearer_token: hunter2}
`)
	var out strings.Builder
	fmt.Fprintf(&out, "%v %+[1]v %#[1]v %[2]q %[2]s", cfg, cfg.Redis.URL)
	slog.New(slog.NewJSONHandler(&out, nil)).Info("", "config", cfg, "url", cfg.Redis.URL)
	slog.New(slog.NewTextHandler(&out, nil)).Info("", "config", cfg, "url", cfg.Redis.URL)
	if err := json.NewEncoder(&out).Encode(cfg); err != nil {
		t.Fatal(err)
	}
	if strings.Contains(out.String(), "hunter2") || string(cfg.Kafka.Auth.SASL.Password) != "hunter2" {
		t.Error(out.String())
	}
}

func TestTheDocumentedConfigsLoad(t *testing.T) {
	t.Setenv("APM_KEY", "key")
	for _, page := range []string{"backends.md", "configuration.md", "security.md"} {
		text, err := os.ReadFile("../docs/" + page)
		examples := regexp.MustCompile("(?s)```yaml\n(.*?)```").FindAllSubmatch(text, -1)
		if len(examples) == 0 {
			t.Fatalf("%s has no examples: %v", page, err)
		}
		for _, example := range examples {
			if _, err := api.ParseConfig(example[1], "."); err != nil {
				t.Errorf("%s: %v in\n%s", page, err, example[1])
			}
		}
	}
}
