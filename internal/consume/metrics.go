package consume

import (
	"log/slog"
	"math"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"

	"github.com/tailrace/tailrace/internal/consume/driver"
	"github.com/tailrace/tailrace/internal/kafka"
	"github.com/tailrace/tailrace/internal/platform/metric"
	"github.com/tailrace/tailrace/internal/policy"
	"github.com/tailrace/tailrace/internal/window/memory"
)

// exception is a way in which the promises can fail to hold.
type exception string

// The exceptions, as docs/guarantees.md explains them.
const (
	retention         exception = "retention"
	truncation        exception = "truncation"
	cannotRepartition exception = "cannot_repartition"
	earlyDecision     exception = "early_decision"
	journalExpired    exception = "journal_expired"
)

// Metrics are the consumer's. They are registered before it runs, so that they show while it waits for rules.
type Metrics struct {
	read, late, rescued, rescuedTraces, forgotten, reread prometheus.Counter
	sent, dropped, deadLettered, lost, handedOver         prometheus.Counter
	linksFollowed, linksOverLimit                         prometheus.Counter
	deferred, resumed, byTimestamps                       prometheus.Counter
	hits, misses, commitsOK, commitsFailed, unmatched     prometheus.Counter
	verdicts, refusals, exceptions                        *prometheus.CounterVec
	owedAge, owedRetention                                *prometheus.GaugeVec
	held, owned, kafkaUp, repartitioning, unreadRetention prometheus.Gauge
	kafkaContact                                          prometheus.Gauge
	age                                                   prometheus.Histogram
	perPartition                                          [partitionGauges]*prometheus.GaugeVec
}

const (
	unreadRecords = iota
	unreadSeconds
	uncommittedRecords
	openTraces
	paused
	committedOffset
	partitionGauges
)

// NewMetrics registers the consumer's metrics.
func NewMetrics(reg prometheus.Registerer, pool *memory.Pool, jobs *driver.Memory) *Metrics {
	f := promauto.With(prometheus.WrapRegistererWithPrefix("tailrace_", reg))
	counter := func(name, help string) prometheus.Counter {
		return f.NewCounter(prometheus.CounterOpts{Name: name, Help: help})
	}
	counters := func(name, help string, labels ...string) *prometheus.CounterVec {
		return f.NewCounterVec(prometheus.CounterOpts{Name: name, Help: help}, labels)
	}
	gauge := func(name, help string) prometheus.Gauge {
		return f.NewGauge(prometheus.GaugeOpts{Name: name, Help: help})
	}
	byPartition := func(name, help string) *prometheus.GaugeVec {
		return f.NewGaugeVec(prometheus.GaugeOpts{Name: "partition_" + name, Help: help}, []string{"topic", "partition"})
	}
	byBackend := func(name, help string) *prometheus.GaugeVec {
		return f.NewGaugeVec(prometheus.GaugeOpts{Name: name, Help: help}, []string{"backend"})
	}
	settled := counters("spans_settled_total", "Spans by what became of them.", "outcome").WithLabelValues
	lookups := counters("cache_lookups_total", "Kept traces, by whether the cache had all their bytes.", "result").WithLabelValues
	commits := counters("commits_total", "Rounds of journalling and committing.", "result").WithLabelValues
	links := counters("links_total", "Links of traces that were kept for what is in them, by whether follow_links asked for the linked trace.", "result").WithLabelValues
	m := &Metrics{
		read:            counter("spans_read_total", "Spans read that no earlier owner had settled."),
		late:            counter("late_spans_total", "Spans read after their trace's window had closed."),
		rescued:         counter("spans_rescued_total", "Spans that had been dropped and were brought back by a late span or a link."),
		rescuedTraces:   counter("traces_rescued_total", "Traces that had been dropped and were brought back by a late span or a link."),
		forgotten:       counter("traces_forgotten_early_total", "Verdicts forgotten before remember_for, for want of memory."),
		reread:          counter("reread_bytes_total", "Bytes fetched from Kafka a second time."),
		byTimestamps:    counter("traces_judged_by_timestamps_total", "Traces that were judged to make room, a window after their first record by their producers' timestamps."),
		deferred:        counter("spans_deferred_total", "Kept spans that were written to the journal as owed to a backend."),
		resumed:         counter("spans_resumed_total", "Owed spans that were read from the journal and offered to their backend."),
		owedAge:         byBackend("owed_age_seconds", "Age of the oldest span that the backend is owed."),
		owedRetention:   byBackend("owed_retention_seconds", "Time until retention deletes the oldest span that the backend is owed."),
		unreadRetention: gauge("unread_retention_seconds", "Time until retention deletes the oldest record that is unread or unsettled."),
		repartitioning:  gauge("repartitioning", "Whether the group is copying its input to the by-trace topic."),
		sent:            settled("sent"), dropped: settled("dropped"), deadLettered: settled("dead_lettered"),
		lost: settled("lost"), handedOver: settled("handed_over"),
		linksFollowed: links("followed"), linksOverLimit: links("over_limit"),
		hits: lookups("hit"), misses: lookups("miss"),
		commitsOK: commits("ok"), commitsFailed: commits("failed"),
		verdicts:     counters("verdicts_total", "Traces judged, by outcome and by the policy that decided.", "outcome", "policy"),
		refusals:     counters("budget_refusals_total", "Traces that were not kept, by each budget that had no room for them.", "policy", "sub_policy"),
		exceptions:   counters("exceptions_total", "Events that are exceptions to the guarantees.", "kind"),
		held:         gauge("spans_held", "Spans read and not yet settled."),
		owned:        gauge("partitions_owned", "Input partitions that this replica reads."),
		kafkaUp:      gauge("kafka_up", "Whether every partition's leader answered the last request for its end offset."),
		kafkaContact: gauge("kafka_last_contact_timestamp_seconds", "When kafka_up was last found to be 1."),
		age: f.NewHistogram(prometheus.HistogramOpts{
			Name: "export_age_seconds", Help: "Time from a kept trace's first record to its acknowledgement.",
			Buckets: []float64{2, 5, 10, 20, 30, 35, 45, 60, 90, 120, 300, 900, 3600},
		}),
		perPartition: [...]*prometheus.GaugeVec{
			unreadRecords:      byPartition("unread_records", "Records known to be in the log and not yet read."),
			unreadSeconds:      byPartition("unread_seconds", "Age of the last record read, while there are unread ones."),
			uncommittedRecords: byPartition("uncommitted_records", "Records between the commit and the log's end."),
			openTraces:         byPartition("open_traces", "Traces within their window."),
			paused:             byPartition("paused", "Whether reading has stopped for want of memory."),
			committedOffset:    byPartition("committed_offset", "The offset last committed."),
		},
	}
	m.unmatched = m.verdicts.WithLabelValues(policy.Unmatched.String(), "")
	m.refusals.WithLabelValues("", "") // so that the metric exists under rules with no budget
	for _, kind := range []exception{retention, truncation, cannotRepartition, earlyDecision, journalExpired} {
		m.exception(kind, 0)
	}
	m.unreadRetention.Set(math.Inf(1))
	cached := func() int {
		used, _ := pool.Arena().Usage()
		return used
	}
	for use, bytes := range map[string]func() int{"cache": cached, "tables": pool.Tables, "export": jobs.InUse} {
		f.NewGaugeFunc(prometheus.GaugeOpts{Name: "memory_bytes", Help: "Memory in use.", ConstLabels: prometheus.Labels{"use": use}},
			func() float64 { return float64(bytes()) })
	}
	f.NewGaugeFunc(prometheus.GaugeOpts{Name: "memory_pressure", Help: "The share of the pool that open traces and verdicts within remember_for need."},
		func() float64 { return min(1, float64(pool.Needed())/float64(pool.Limit())) })
	return m
}

// exception counts n of a kind.
func (m *Metrics) exception(kind exception, n int) {
	m.exceptions.WithLabelValues(string(kind)).Add(float64(n))
}

// gap counts records that went from the log before they were read.
func (m *Metrics) gap(gap *kafka.GapError, log *slog.Logger) {
	if gap.Truncated() {
		m.exception(truncation, 1)
		log.Error("Kafka lost records that had been read", "error", gap)
	} else {
		m.exception(retention, int(gap.To-gap.From))
		log.Error("records were deleted before they were read", "error", gap)
	}
}

func (m *Metrics) kafkaAnswered(ok bool) {
	m.kafkaUp.Set(metric.OneIf(ok))
	if ok {
		m.kafkaContact.SetToCurrentTime()
	}
}

func (m *Metrics) committed(ok bool) {
	if ok {
		m.commitsOK.Inc()
	} else {
		m.commitsFailed.Inc()
	}
}

// expect gives each policy its series before its first verdict, and removes those of policies and budgets that are gone.
func (m *Metrics) expect(previous, rules *policy.Rules) {
	credits := map[policy.Verdict]bool{}
	for _, credit := range rules.Credits() {
		credits[credit] = true
		m.verdicts.WithLabelValues(credit.Outcome.String(), credit.Policy)
	}
	if previous == nil {
		return
	}
	for _, credit := range previous.Credits() {
		if !credits[credit] {
			m.verdicts.DeleteLabelValues(credit.Outcome.String(), credit.Policy)
		}
	}
	budgets, budgeted := map[policy.Part]bool{}, map[string]bool{}
	for _, budget := range rules.Budgets() {
		budgets[budget], budgeted[budget.Policy] = true, true
	}
	for _, budget := range previous.Budgets() {
		if !budgets[budget] {
			m.refusals.DeleteLabelValues(budget.Policy, budget.SubPolicy)
		}
		if !budgeted[budget.Policy] {
			m.verdicts.DeleteLabelValues(policy.Refused, budget.Policy)
		}
	}
}
