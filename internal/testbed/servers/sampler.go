package servers

import (
	"bytes"
	"context"
	"errors"
	"slices"
	"strings"

	dto "github.com/prometheus/client_model/go"
	"github.com/prometheus/common/expfmt"
	"github.com/prometheus/common/model"
)

const listenVariable = "TESTBED_HTTP_LISTEN"

// HTTPListen stands for the sampler's address in a config that has an http section of its own.
const HTTPListen = "${env:" + listenVariable + "}"

// Sampler is a `sampler run` process.
type Sampler struct {
	*Process
	Addr string // of its HTTP server
	URL  string // the same, with http://
}

// StartSampler runs the checkout's sampler with a config, to which it adds
// http.listen, and with extra environment variables. It returns once /healthz answers.
func StartSampler(ctx context.Context, dir, config string, env ...string) (*Sampler, error) {
	if !strings.Contains(config, HTTPListen) {
		config += "\nhttp:\n  listen: " + HTTPListen + "\n"
	}
	binary, errBinary := SamplerBinary()
	file, errFile := writeNew(dir, "sampler-*.yaml", config)
	if err := errors.Join(errBinary, errFile); err != nil {
		return nil, err
	}
	addr := FreeAddr()
	process, err := Start(dir, append([]string{listenVariable + "=" + addr}, env...), binary, "run", "--config", file)
	if err != nil {
		return nil, err
	}
	s := &Sampler{Process: process, Addr: addr, URL: "http://" + addr}
	if err := s.Await(ctx, Answers(s.URL+"/healthz")); err != nil {
		return nil, err
	}
	return s, nil
}

// AwaitReady waits until the sampler has rules and has joined its group.
func (s *Sampler) AwaitReady(ctx context.Context) error {
	return s.Await(ctx, Answers(s.URL+"/readyz"))
}

// Metrics is one scrape, by metric name.
type Metrics map[string]*dto.MetricFamily

// Scrape reads the Prometheus metrics at baseURL/metrics.
func Scrape(ctx context.Context, baseURL string) (Metrics, error) {
	body, err := Get(ctx, baseURL+"/metrics")
	if err != nil {
		return nil, err
	}
	parser := expfmt.NewTextParser(model.UTF8Validation)
	return parser.TextToMetricFamilies(bytes.NewReader(body))
}

// Sum adds up the series of a counter or gauge that have all the labels, each name=value.
func (m Metrics) Sum(name string, labels ...string) float64 {
	var sum float64
	for _, series := range m[name].GetMetric() {
		lacks := func(label string) bool {
			return !slices.ContainsFunc(series.GetLabel(), func(pair *dto.LabelPair) bool {
				return pair.GetName()+"="+pair.GetValue() == label
			})
		}
		if !slices.ContainsFunc(labels, lacks) {
			sum += series.GetCounter().GetValue() + series.GetGauge().GetValue()
		}
	}
	return sum
}
