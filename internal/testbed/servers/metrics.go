package servers

import (
	"bytes"
	"context"
	"fmt"
	"slices"

	dto "github.com/prometheus/client_model/go"
	"github.com/prometheus/common/expfmt"
	"github.com/prometheus/common/model"
)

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

// Sum is like Value, but gives zero if there is no such series. It suits a wait
// for a series to appear. It does not suit a check that something is zero.
func (m Metrics) Sum(name string, labels ...string) float64 {
	sum, _ := m.Value(name, labels...)
	return sum
}

// Value adds up the series of a counter or gauge that have all the labels, each name=value. It fails if there is none.
func (m Metrics) Value(name string, labels ...string) (sum float64, err error) {
	found := false
	for _, series := range m[name].GetMetric() {
		lacks := func(label string) bool {
			return !slices.ContainsFunc(series.GetLabel(), func(pair *dto.LabelPair) bool {
				return pair.GetName()+"="+pair.GetValue() == label
			})
		}
		if !slices.ContainsFunc(labels, lacks) {
			sum += series.GetCounter().GetValue() + series.GetGauge().GetValue()
			found = true
		}
	}
	if !found {
		return 0, fmt.Errorf("the metrics have no series of %s with the labels %q", name, labels)
	}
	return sum, nil
}
