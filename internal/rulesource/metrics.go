package rulesource

import (
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"

	"github.com/tailrace/tailrace/api"
)

type metrics struct {
	info                             *prometheus.GaugeVec
	loaded, stale, redisUp, recorded prometheus.Gauge
	tenantStale                      *prometheus.GaugeVec
	overrides                        prometheus.Gauge
	reloads, refusals                prometheus.Counter
}

func newMetrics(reg prometheus.Registerer, usesRedis bool) *metrics {
	with := promauto.With(reg)
	m := &metrics{
		info: with.NewGaugeVec(prometheus.GaugeOpts{
			Name: "tailrace_rules_info", Help: "The origin and version of the rules in force.",
		}, []string{"origin", "version"}),
		loaded: with.NewGauge(prometheus.GaugeOpts{
			Name: "tailrace_rules_loaded", Help: "1 once there are valid rules. Until then nothing is consumed.",
		}),
		stale: with.NewGauge(prometheus.GaugeOpts{
			Name: "tailrace_rules_stale", Help: "1 while the source of the rules is unreachable, missing or invalid.",
		}),
		reloads: with.NewCounter(prometheus.CounterOpts{
			Name: "tailrace_rules_reloads_total", Help: "Rules documents applied, the first included.",
		}),
		refusals: with.NewCounter(prometheus.CounterOpts{
			Name: "tailrace_rules_refusals_total", Help: "Rules documents refused as invalid.",
		}),
		tenantStale: with.NewGaugeVec(prometheus.GaugeOpts{
			Name: "tailrace_tenant_rules_stale", Help: "For each tenant with rules, 1 while their source is unreachable, missing or invalid.",
		}, []string{"tenant"}),
		overrides: with.NewGauge(prometheus.GaugeOpts{Name: "tailrace_overrides", Help: "Overrides in force."}),
		redisUp: prometheus.NewGauge(prometheus.GaugeOpts{
			Name: "tailrace_redis_up", Help: "1 if the last read of the rules from Redis succeeded. Absent without Redis.",
		}),
		recorded: prometheus.NewGauge(prometheus.GaugeOpts{
			Name: "tailrace_rules_recorded", Help: "1 if the last attempt to record the rules in Kafka succeeded. Absent without Redis.",
		}),
	}
	if usesRedis {
		reg.MustRegister(m.redisUp, m.recorded)
	}
	return m
}

func (m *metrics) applied(status api.RulesStatus) {
	m.info.Reset()
	m.info.WithLabelValues(status.Origin, status.Version).Set(1)
	m.reloads.Inc()
}
