//go:build real

package real_test

import (
	"errors"
	"fmt"
	"io"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"go.yaml.in/yaml/v4"

	"github.com/tailrace/tailrace/internal/testbed"
	"github.com/tailrace/tailrace/internal/testbed/servers"
)

const chart = "deploy/helm"

func chartValues(name string) string { return chart + "/ci/" + name + "-values.yaml" }

// manifest has the fields that tests read, of any kind of object.
type manifest struct {
	Kind     string
	Metadata objectMeta
	Data     map[string]string
	Spec     struct {
		// A Deployment.
		Replicas *int
		Template struct {
			Metadata objectMeta
			Spec     podSpec
		}
		// A Service.
		Type  string
		Ports []struct{ Name string }
		// An Ingress.
		TLS   []struct{ Hosts []string }
		Rules []struct {
			HTTP struct {
				Paths []struct {
					Backend struct {
						Service struct{ Port struct{ Name string } }
					}
				}
			}
		}
		// A ScaledObject.
		MinReplicas int `yaml:"minReplicaCount"`
		MaxReplicas int `yaml:"maxReplicaCount"`
		Triggers    []struct {
			Type, Name string
			Metadata   map[string]string
		}
		// A ServiceMonitor.
		Endpoints []struct{ Interval string }
		// A PrometheusRule.
		Groups []struct{ Rules []alertRule }
	}
}

type objectMeta struct {
	Name                string
	Labels, Annotations map[string]string
}

type alertRule struct {
	Alert, Expr, For string
	Labels           map[string]string
}

type podSpec struct {
	ServiceAccount string `yaml:"serviceAccountName"`
	Containers     []container
	InitContainers []container `yaml:"initContainers"`
	Volumes        []struct {
		Name      string
		ConfigMap struct{ Name string } `yaml:"configMap"`
	}
}

type container struct {
	Name, Image string
	Args        []string
	Env         []struct{ Name, Value string }
	EnvFrom     []struct{} `yaml:"envFrom"`
	Ports       []struct {
		Name string
		Port int `yaml:"containerPort"`
	}
	Mounts []struct {
		Name string
		Path string `yaml:"mountPath"`
	} `yaml:"volumeMounts"`
	Liveness  httpProbe `yaml:"livenessProbe"`
	Readiness httpProbe `yaml:"readinessProbe"`
}

type httpProbe struct {
	Get struct{ Path, Port string } `yaml:"httpGet"`
}

// render returns, by Kind/name, the objects of a release called tailrace in the
// namespace tracing. Settings are arguments to --set, on top of the named values.
func render(t *testing.T, values string, settings ...string) map[string]manifest {
	t.Helper()
	decoder := yaml.NewDecoder(strings.NewReader(run(t, "helm", templateArgs(values, settings...)...)))
	objects := map[string]manifest{}
	for {
		var object manifest
		err := decoder.Decode(&object)
		if errors.Is(err, io.EOF) {
			return objects
		}
		testbed.Check(t, err)
		objects[object.Kind+"/"+object.Metadata.Name] = object
	}
}

func templateArgs(values string, settings ...string) []string {
	args := []string{"template", "tailrace", chart, "--namespace", "tracing", "--values", chartValues(values)}
	for _, setting := range settings {
		args = append(args, "--set", setting)
	}
	return args
}

func TestChartLints(t *testing.T) {
	run(t, "helm", "lint", chart)
	for _, values := range []string{"minimal", "full"} {
		run(t, "helm", "lint", "--strict", chart, "--values", chartValues(values))
	}
}

// yamlExamples returns the blocks of a page that are marked as yaml.
func yamlExamples(t *testing.T, page string) []string {
	t.Helper()
	var examples []string
	for _, match := range regexp.MustCompile("(?s)```yaml\n(.*?)```").FindAllStringSubmatch(readFile(t, checkout, page), -1) {
		examples = append(examples, match[1])
	}
	if len(examples) == 0 {
		t.Fatalf("%s has no examples", page)
	}
	return examples
}

// renderText returns the manifests for a values file's text, on top of the minimal values.
func renderText(t *testing.T, values string) string {
	t.Helper()
	return run(t, "helm", append(templateArgs("minimal"), "--values", writeFile(t, filepath.Join(t.TempDir(), "values.yaml"), values))...)
}

func TestTheManualsValuesRender(t *testing.T) {
	t.Parallel()
	for _, example := range yamlExamples(t, "docs/kubernetes.md") {
		renderText(t, example)
	}
}

func TestChartTakesTheManualsBackends(t *testing.T) {
	t.Parallel()
	for _, example := range yamlExamples(t, "docs/backends.md") {
		manifests := renderText(t, "config:\n  "+strings.ReplaceAll(example, "\n", "\n  "))
		for _, endpoint := range regexp.MustCompile(`endpoint: \S+`).FindAllString(example, -1) {
			if !strings.Contains(manifests, endpoint) {
				t.Errorf("the config lacks %q", endpoint)
			}
		}
	}
}

func TestChartTakesReferencesToSecrets(t *testing.T) {
	t.Parallel()
	for _, setting := range []string{
		"headers.authorization=Api-Token ${KEY:-}",
		"header_files.token=/etc/secrets/a/token",
		"header_files.password=../secrets/a/password",
		"header_files.token=${env:DIR}/token",
		"header_files.token=${env:FILE:-/etc/secrets/a/token}",
	} {
		config := render(t, "full", "config.backends[0]."+setting)["ConfigMap/tailrace"].Data["sampler.yaml"]
		if _, value, _ := strings.Cut(setting, "="); !strings.Contains(config, value) {
			t.Errorf("%s is not in the config:\n%s", setting, config)
		}
	}
}

func TestChartRefusesMistakesByName(t *testing.T) {
	t.Parallel()
	for setting, want := range map[string]string{
		"replica=3":                                                           "replica",
		"resources.limits.memory=null":                                        "memory",
		"resources.requests.cpu=null":                                         "resources.requests.cpu",
		"autoscaling.memoryPressure=100":                                      "memoryPressure",
		"autoscaling.minReplicas=0":                                           "minReplicas",
		"autoscaling.partitions=null":                                         "autoscaling.partitions",
		"autoscaling.prometheus.serverAddress=":                               "serverAddress",
		"terminationGracePeriodSeconds=5":                                     "terminationGracePeriodSeconds",
		"config.kafka.auth.sasl.password=hunter2":                             "config.kafka.auth.sasl.password holds a secret",
		"config.lookup.callers=null":                                          "config.lookup.callers is required",
		"config.lookup.callers[0].token=hunter2":                              "callers.0.token holds a secret",
		"config.redis.password=${env:X:-hunter2}":                             "config.redis.password holds a secret",
		"config.redis.url=redis://:hunter2@redis:6379":                        "config.redis.url holds a secret",
		"config.backends[0].headers.X-API-Key=Bearer hunter2":                 "headers.X-API-Key holds a secret",
		"config.backends[0].endpoint=https://hunter2@apm":                     "endpoint holds a secret",
		"config.backends[0].traces_endpoint=https://apm/v1?api_key=hunter2":   "traces_endpoint holds a secret",
		"config.kafka.auth.sasl.oauthbearer.endpoint_params.password=hunter2": "endpoint_params.password holds a secret",
		"autoscaling.trigger=kafka,config.kafka.group_id=${env:GROUP}":        "KEDA cannot expand",

		"config.backends[0].headers.authorization=Api-Token hunter2":           "headers.authorization holds a secret",
		"config.backends[0].headers.authorization=Api-Token ${env:X:-hunter2}": "headers.authorization holds a secret",
		"config.backends[0].headers.authorization=my-hunter2 ":                 "headers.authorization holds a secret",
		"config.backends[0].headers.token=/hunter2":                            "headers.token holds a secret",
		"config.backends[0].header_files.token=hunter2":                        "header_files.token holds a secret",
		"config.backends[0].header_files.token=${env:X:-hunter2}":              "header_files.token holds a secret",

		"config.kafak.brokers={kafka:9092}":             "kafak",
		"config.kafka.auth.sasl.pasword=hunter2":        "pasword",
		"config.backends[2].name=nowhere":               "traces_endpoint",
		"config.backends[0].tls.insecur=true":           "insecur",
		"config.tenant_rules_dir=/etc/teams":            "tenantRules and config.tenant_rules_dir",
		"tenantRules._web=decision_wait: 5s":            "_web",
		"gateway.extraContainer[0].name=agent":          "extraContainer",
		"gateway.ingress.enabled=true":                  "/gateway/ingress",
		"image.digest=v1.2.3":                           "digest",
		"serviceAccountName=ours":                       "serviceAccountAnnotations would have no effect",
		"gateway.autoscaling.minReplicas=11":            "above maxReplicas",
		"gateway.resources.requests.cpu=null":           "gateway.resources.requests.cpu",
		"gateway.service.loadBalancerSourceRanges=null": "could let anyone write to Kafka",
		"lookup.ingress.host=":                          "lookup.ingress.host is required",
		"lookup.proxyPort=null":                         "forged config.lookup.proxy.header",

		"monitoring.prometheusRule.alerts.TailraceAbsnt.enabled=false": "TailraceAbsnt: there is no such alert",
	} {
		_, err := servers.Run(t.Context(), checkout, "helm", templateArgs("full", setting)...)
		if err == nil {
			t.Errorf("%s was accepted", setting)
			continue
		}
		_, said, _ := strings.Cut(err.Error(), "\n") // the first line is the command
		if !strings.Contains(said, want) || strings.Contains(said, "hunter2") {
			t.Errorf("%s: want %q and no secret in:\n%s", setting, want, said)
		}
	}
	render(t, "full", "config.redis.url=redis://sampler:${env:PASSWORD}@redis:6379")
}

func TestChartTakesEverySpellingThatTheSamplerTakes(t *testing.T) {
	t.Parallel()
	render(t, "minimal", "config.backends[0].endpoint=apm:4317,config.backends[0].compression=GZIP,config.backends[0].headers.any-name=1",
		"config.span_metrics.dimensions=http.route,config.memory_limit_mib=${env:MIB},config.redis=null")
}

func TestChartTakesBackendsThatHaveNoEndpoint(t *testing.T) {
	t.Parallel()
	render(t, "full", "config.backends[2].protocol=http/protobuf,config.backends[2].traces_endpoint=https://apm.example.com/in",
		"config.backends[3].protocol=kafka,config.backends[3].topic=kept")
}

// A key with nothing after it is null to Helm, which then removes the default.
func TestChartTakesEmptiedValues(t *testing.T) {
	t.Parallel()
	render(t, "full", "labels=null,annotations=null,podLabels=null,podAnnotations=null,serviceAccountAnnotations=null,sampler=null,tenantRules=null",
		"env=null,secrets=null,gateway.env=null,gateway.secrets=null,monitoring.prometheusRule.alerts=null,monitoring.prometheusRule.alertLabels=null")
}

func TestPodsRollForConfigButNotForRules(t *testing.T) {
	checksum := func(settings ...string) string {
		return render(t, "minimal", settings...)["Deployment/tailrace"].Spec.Template.Metadata.Annotations["checksum/config"]
	}
	before := checksum()
	if checksum("config.kafka.group_id=other") == before {
		t.Error("a config change leaves the pods as they are")
	}
	if checksum("rules=decision_wait: 5s") != before {
		t.Error("a rules change restarts the pods")
	}
	if checksum("tenantRules.web=policies: []") != checksum("tenantRules.bank=policies: []") {
		t.Error("a change of the tenants' rules restarts the pods")
	}
}

func TestAStoppingReplicaIsScrapedOnceMoreIfItCountsSpans(t *testing.T) {
	for setting, want := range map[string]string{
		"config.span_metrics.enabled=false":                                      "15s",
		"config.span_metrics.enabled=true":                                       "5s",
		"config.service_graph.enabled=true":                                      "5s",
		"config.span_metrics.enabled=true,monitoring.serviceMonitor.interval=1m": "1m",
	} {
		if got := render(t, "full", setting)["ServiceMonitor/tailrace"].Spec.Endpoints[0].Interval; got != want {
			t.Errorf("with %s, the interval is %s, want %s", setting, got, want)
		}
	}
}

func TestScalerStaysWithinThePartitions(t *testing.T) {
	objects := render(t, "full", "autoscaling.partitions=6,autoscaling.minReplicas=8,autoscaling.maxReplicas=20")
	if spec := objects["ScaledObject/tailrace"].Spec; spec.MinReplicas != 6 || spec.MaxReplicas != 6 {
		t.Errorf("%d to %d replicas for 6 partitions", spec.MinReplicas, spec.MaxReplicas)
	}
	if objects["Deployment/tailrace"].Spec.Replicas != nil {
		t.Error("an upgrade would undo the scaler's replica count")
	}
}

func TestKafkaTriggerWatchesEveryGroup(t *testing.T) {
	// The by-trace group may have no topic and no commits yet, which must count as no lag.
	const input, byTrace = "tail-sampler otlp_spans 3500000 earliest ;", "tail-sampler.by-trace  3500000 latest true;"
	for setting, want := range map[string]string{
		"config.kafka.repartition=never,autoscaling.kafka.decisionWaitSeconds=10": "tail-sampler otlp_spans 1500000 earliest ;",
		"config.kafka.repartition=auto":                                           input + byTrace,
		"config.kafka.repartition=always":                                         input + byTrace,
		"autoscaling.kafka.repartitioned=true":                                    input + byTrace,
		"config.kafka.topics={a,b}":                                               "tail-sampler  3500000 earliest ;" + byTrace,
		"config.kafka.topics={^spans-.*}":                                         "tail-sampler  3500000 earliest ;" + byTrace,
	} {
		var got strings.Builder
		for _, trigger := range render(t, "full", "autoscaling.trigger=kafka", setting)["ScaledObject/tailrace"].Spec.Triggers {
			if m := trigger.Metadata; trigger.Type == "kafka" {
				fmt.Fprintf(&got, "%s %s %s %s %s;", m["consumerGroup"], m["topic"], m["lagThreshold"], m["offsetResetPolicy"], m["scaleToZeroOnInvalidOffset"])
			}
		}
		if got.String() != want {
			t.Errorf("%s: got %q, want %q", setting, got.String(), want)
		}
	}
}

func TestScalerWatchesMemoryWhereverItHasPrometheus(t *testing.T) {
	for setting, want := range map[string]string{
		"autoscaling.memoryPressure=50":                                   "memory-pressure 50;unread-records 500000;",
		"autoscaling.trigger=kafka":                                       "memory-pressure 60;",
		"autoscaling.trigger=kafka,autoscaling.prometheus.serverAddress=": "",
	} {
		var got strings.Builder
		for _, trigger := range render(t, "full", setting)["ScaledObject/tailrace"].Spec.Triggers {
			if trigger.Type == "prometheus" {
				fmt.Fprintf(&got, "%s %s;", trigger.Name, trigger.Metadata["threshold"])
			}
		}
		if got.String() != want {
			t.Errorf("%s: got %q, want %q", setting, got.String(), want)
		}
	}
}

func TestChartRefusesServiceKeysThatTheTypeCannotHave(t *testing.T) {
	t.Parallel()
	for _, key := range []struct {
		name, value string
		types       []string
	}{
		{"loadBalancerSourceRanges", "{192.0.2.0/24}", []string{"LoadBalancer"}},
		{"loadBalancerClass", "example.com/internal", []string{"LoadBalancer"}},
		{"externalTrafficPolicy", "Local", []string{"LoadBalancer", "NodePort"}},
	} {
		for _, serviceType := range []string{"ClusterIP", "NodePort", "LoadBalancer"} {
			manifests, err := servers.Run(t.Context(), checkout, "helm", templateArgs("minimal",
				"gateway.enabled=true,config.gateway.bearer_token_file=/etc/secrets/gateway/token",
				"gateway.service.type="+serviceType, "gateway.service."+key.name+"="+key.value)...)
			if slices.Contains(key.types, serviceType) {
				if err != nil || !strings.Contains(manifests, key.name+":") {
					t.Errorf("a %s lacks %s: %v", serviceType, key.name, err)
				}
			} else if want := key.name + " cannot be set with the type " + serviceType; err == nil || !strings.Contains(err.Error(), want) {
				t.Errorf("got %v, want %q", err, want)
			}
		}
	}
}
