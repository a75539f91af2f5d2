package consume

import (
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/testutil"

	"github.com/tailrace/tailrace/api"
	"github.com/tailrace/tailrace/internal/policy"
	"github.com/tailrace/tailrace/internal/testbed"
	"github.com/tailrace/tailrace/internal/window"
)

func TestAnOverrideLeavesNoSeriesBehind(t *testing.T) {
	main, err := policy.Load([]byte("policies: [{name: all, type: always_sample}]"))
	testbed.Check(t, err)
	override, err := policy.CompileOverrides([]api.Override{{ID: "a", Where: []string{"a=1"}, MaxSpansPerSecond: 1, Expires: time.Time{}.Add(time.Hour)}}, main)
	testbed.Check(t, err)
	both, m := main.With(policy.Additions{Overrides: override}), NewMetrics(prometheus.NewRegistry(), nil, nil)
	series := func() int { return testutil.CollectAndCount(m.verdicts) + testutil.CollectAndCount(m.refusals) }

	m.expect(nil, main)
	before := series()
	m.expect(main, both)
	(&meter{Metrics: m}).decided(window.Decision{Refusals: both.Budgets()})
	during := series()
	m.expect(both, main)
	if after := series(); during != before+3 || after != before {
		t.Errorf("%d series before the override, %d with it, and %d after it", before, during, after)
	}
}
