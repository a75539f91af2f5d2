# Prometheus rules. They work as they are for jobs called tailrace and tailrace-gateway;
# the chart replaces those matchers with the release's.
#
# A replica may count a rare event before its first scrape, which increase() would
# miss. "X unless last_over_time(X...)" therefore takes the whole value of a new series.
# It looks back over an hour, so that a failed scrape does not make a series look new.
groups:
  - name: tailrace
    rules:
      - alert: TailraceAbsent
        expr: absent(tailrace_build_info{job="tailrace"})
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No sampler is being scraped.
          runbook_url: https://github.com/tailrace/tailrace/blob/main/docs/operations.md#tailraceabsent

      # A replica that has no rules does not ask Kafka.
      - alert: TailraceKafkaDown
        expr: count by (namespace, job) (tailrace_kafka_up{job="tailrace"} == 0 unless tailrace_rules_loaded{job="tailrace"} == 0)
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $value }} replicas cannot reach Kafka."
          runbook_url: https://github.com/tailrace/tailrace/blob/main/docs/operations.md#tailracekafkadown

      - alert: TailraceNoRules
        expr: count by (namespace, job) (tailrace_rules_loaded{job="tailrace"} == 0)
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $value }} replicas have no valid rules and consume nothing."
          runbook_url: https://github.com/tailrace/tailrace/blob/main/docs/operations.md#tailracenorules

      - alert: TailraceRulesStale
        expr: count by (namespace, job) (tailrace_rules_stale{job="tailrace"} == 1)
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} replicas cannot refresh their rules and run on the last good ones."
          runbook_url: https://github.com/tailrace/tailrace/blob/main/docs/operations.md#tailracerulesstale

      # An outage of Redis makes every tenant's rules stale, and the alert above reports it once.
      - alert: TailraceTenantRulesStale
        expr: |
          count by (namespace, job, tenant) (tailrace_tenant_rules_stale{job="tailrace"} == 1)
          unless on (namespace, job) tailrace_redis_up{job="tailrace"} == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} replicas cannot apply the latest rules of the tenant {{ $labels.tenant }}."
          runbook_url: https://github.com/tailrace/tailrace/blob/main/docs/operations.md#tailracetenantrulesstale

      - alert: TailraceNoPartitions
        expr: sum by (namespace, job) (tailrace_partitions_owned{job="tailrace"}) == 0
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: No replica owns a partition.
          runbook_url: https://github.com/tailrace/tailrace/blob/main/docs/operations.md#tailracenopartitions

      - alert: TailraceExportBlocked
        expr: count by (namespace, job, backend) (tailrace_export_blocked{job="tailrace"} == 1)
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: The backend {{ $labels.backend }} takes no traces from {{ $value }} replicas. They wait in Kafka.
          runbook_url: https://github.com/tailrace/tailrace/blob/main/docs/operations.md#tailraceexportblocked

      - alert: TailraceBackendBehind
        expr: max by (namespace, job, backend) (tailrace_owed_age_seconds{job="tailrace"}) > 900
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The backend {{ $labels.backend }} is owed spans that are {{ $value | humanizeDuration }} old.
          runbook_url: https://github.com/tailrace/tailrace/blob/main/docs/operations.md#tailracebackendbehind

      # Half of the retention is used up, or under 30 minutes are left of it.
      - alert: TailraceOwedSpansExpiring
        expr: |
          min by (namespace, job, backend) (
            tailrace_owed_retention_seconds{job="tailrace"} < clamp_min(tailrace_owed_age_seconds{job="tailrace"}, 1800)
          )
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: In {{ $value | humanizeDuration }}, Kafka may delete spans that the backend {{ $labels.backend }} is owed.
          runbook_url: https://github.com/tailrace/tailrace/blob/main/docs/operations.md#tailraceowedspansexpiring

      # It stays quiet while the alert above asks for the same remedy.
      - alert: TailraceUnreadSpansExpiring
        expr: |
          min by (namespace, job) (tailrace_unread_retention_seconds{job="tailrace"}) < 1800
          unless on (namespace, job) tailrace_owed_retention_seconds{job="tailrace"} < 1800
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: In {{ $value | humanizeDuration }}, Kafka may delete spans that are not yet sampled.
          runbook_url: https://github.com/tailrace/tailrace/blob/main/docs/operations.md#tailraceunreadspansexpiring

      - alert: TailraceFallingBehind
        expr: max by (namespace, job) (tailrace_partition_unread_seconds{job="tailrace"}) > 120
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Reading is {{ $value | humanizeDuration }} behind.
          runbook_url: https://github.com/tailrace/tailrace/blob/main/docs/operations.md#tailracefallingbehind

      - alert: TailraceCommitsStalled
        expr: |
          count by (namespace, job, topic) (
            tailrace_partition_uncommitted_records{job="tailrace"} > 0
            and changes(tailrace_partition_committed_offset{job="tailrace"}[5m]) == 0
          )
          unless on (namespace, job) tailrace_export_blocked{job="tailrace"} == 1
        for: 15m
        labels: {severity: critical}
        annotations:
          summary: Commits have stopped on {{ $value }} partitions of {{ $labels.topic }}.
          runbook_url: https://github.com/tailrace/tailrace/blob/main/docs/operations.md#tailracecommitsstalled

      - alert: TailraceMemoryShort
        expr: |
          count by (namespace, job) (
            tailrace_memory_pressure{job="tailrace"} > 0.9
            or max_over_time(tailrace_partition_paused{job="tailrace"}[2m]) == 1
            or increase(tailrace_traces_forgotten_early_total{job="tailrace"}[5m]) > 0
          )
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Memory is too small, or nearly so, for the window or for remember_for.
          runbook_url: https://github.com/tailrace/tailrace/blob/main/docs/operations.md#tailracememoryshort

      # Spans that were never read cannot be counted, so only the exception shows them.
      - alert: TailraceSpansLost
        expr: |
          sum by (namespace, job) (
            (tailrace_spans_settled_total{job="tailrace",outcome="lost"} unless last_over_time(tailrace_spans_settled_total{job="tailrace",outcome="lost"}[1h] offset 15m))
            or increase(tailrace_spans_settled_total{job="tailrace",outcome="lost"}[15m])
            or (tailrace_exceptions_total{job="tailrace",kind="retention"} unless last_over_time(tailrace_exceptions_total{job="tailrace",kind="retention"}[1h] offset 15m))
            or increase(tailrace_exceptions_total{job="tailrace",kind="retention"}[15m])
          ) > 0
        labels: {severity: critical}
        annotations:
          summary: Spans left Kafka before they could be read or sent.
          runbook_url: https://github.com/tailrace/tailrace/blob/main/docs/operations.md#tailracespanslost

      - alert: TailraceGuaranteeException
        expr: |
          sum by (namespace, job, kind) (
            (tailrace_exceptions_total{job="tailrace",kind!="retention"} unless last_over_time(tailrace_exceptions_total{job="tailrace",kind!="retention"}[1h] offset 15m))
            or increase(tailrace_exceptions_total{job="tailrace",kind!="retention"}[15m])
          ) > 0
        labels: {severity: warning}
        annotations:
          summary: Traces may be lost, split or repeated because of {{ $labels.kind }}.
          runbook_url: https://github.com/tailrace/tailrace/blob/main/docs/operations.md#tailraceguaranteeexception

      - alert: TailraceDeadLetters
        expr: |
          sum by (namespace, job, kind) (
            (tailrace_dead_letters_total{job="tailrace"} unless last_over_time(tailrace_dead_letters_total{job="tailrace"}[1h] offset 15m))
            or increase(tailrace_dead_letters_total{job="tailrace"}[15m])
          ) > 0
        labels: {severity: warning}
        annotations:
          summary: Dead letters of the kind {{ $labels.kind }} were stored.
          runbook_url: https://github.com/tailrace/tailrace/blob/main/docs/operations.md#tailracedeadletters

      - alert: TailraceDeadLettersFailing
        expr: sum by (namespace, job) (increase(tailrace_dead_letter_failures_total{job="tailrace"}[5m])) > 0
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: Dead letters cannot be stored, which holds commits back.
          runbook_url: https://github.com/tailrace/tailrace/blob/main/docs/operations.md#tailracedeadlettersfailing

      - alert: TailraceSpansRejected
        expr: |
          sum by (namespace, job, backend) (
            (tailrace_export_rejected_spans_total{job="tailrace"} unless last_over_time(tailrace_export_rejected_spans_total{job="tailrace"}[1h] offset 15m))
            or increase(tailrace_export_rejected_spans_total{job="tailrace"}[15m])
          ) > 0
        labels: {severity: warning}
        annotations:
          summary: The backend {{ $labels.backend }} discards spans from requests that it acknowledges.
          runbook_url: https://github.com/tailrace/tailrace/blob/main/docs/operations.md#tailracespansrejected

      - alert: TailraceGatewayRefusing
        expr: |
          sum by (namespace, job) (rate(tailrace_gateway_requests_total{job="tailrace-gateway",outcome!="accepted"}[5m]))
          / sum by (namespace, job) (rate(tailrace_gateway_requests_total{job="tailrace-gateway"}[5m])) > 0.01
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The gateway refuses {{ $value | humanizePercentage }} of requests.
          runbook_url: https://github.com/tailrace/tailrace/blob/main/docs/operations.md#tailracegatewayrefusing

      - alert: TailraceGatewayRejectingSpans
        expr: |
          sum by (namespace, job) (
            (tailrace_gateway_rejected_spans_total{job="tailrace-gateway"} unless last_over_time(tailrace_gateway_rejected_spans_total{job="tailrace-gateway"}[1h] offset 15m))
            or increase(tailrace_gateway_rejected_spans_total{job="tailrace-gateway"}[15m])
          ) > 0
        labels: {severity: warning}
        annotations:
          summary: The gateway leaves invalid or oversized spans out of requests that it accepts.
          runbook_url: https://github.com/tailrace/tailrace/blob/main/docs/operations.md#tailracegatewayrejectingspans
