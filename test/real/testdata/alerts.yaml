# Each case runs for 30 minutes, and then lists every alert that fires.
rule_files: [../../../deploy/helm/files/alerts.yaml]
evaluation_interval: 1m

tests:
  - name: a healthy fleet with an idle partition and old trouble
    interval: 1m
    input_series:
      - {series: 'tailrace_build_info{job="tailrace"}', values: 1x30}
      - {series: 'tailrace_kafka_up{job="tailrace"}', values: 1x30}
      - {series: 'tailrace_rules_loaded{job="tailrace"}', values: 1x30}
      - {series: 'tailrace_rules_stale{job="tailrace"}', values: 0x30}
      - {series: 'tailrace_partitions_owned{job="tailrace"}', values: 2x30}
      - {series: 'tailrace_export_blocked{job="tailrace"}', values: 0x30}
      - {series: 'tailrace_partition_unread_seconds{job="tailrace",partition="idle"}', values: 0x30}
      - {series: 'tailrace_partition_uncommitted_records{job="tailrace",partition="idle"}', values: 0x30}
      - {series: 'tailrace_partition_committed_offset{job="tailrace",partition="idle"}', values: 70x30}
      - {series: 'tailrace_partition_unread_seconds{job="tailrace",partition="busy"}', values: 2x30}
      - {series: 'tailrace_partition_uncommitted_records{job="tailrace",partition="busy"}', values: 9000x30}
      - {series: 'tailrace_partition_committed_offset{job="tailrace",partition="busy"}', values: 0+500x30}
      - {series: 'tailrace_partition_paused{job="tailrace"}', values: 0x30}
      - {series: 'tailrace_memory_pressure{job="tailrace"}', values: 0.7x30}
      - {series: 'tailrace_owed_age_seconds{job="tailrace",backend="apm"}', values: 31x30}
      - {series: 'tailrace_owed_retention_seconds{job="tailrace",backend="apm"}', values: 3569x30}
      - {series: 'tailrace_unread_retention_seconds{job="tailrace"}', values: 3569x30}
      - {series: 'tailrace_traces_forgotten_early_total{job="tailrace"}', values: 0x30}
      - {series: 'tailrace_spans_settled_total{job="tailrace",outcome="sent"}', values: 0+900x30}
      - {series: 'tailrace_spans_settled_total{job="tailrace",outcome="lost"}', values: 0x30}
      - {series: 'tailrace_exceptions_total{job="tailrace"}', values: 0x5 1x24}
      - {series: 'tailrace_dead_letters_total{job="tailrace"}', values: 4x30}
      - {series: 'tailrace_dead_letter_failures_total{job="tailrace"}', values: 2x30}
      - {series: 'tailrace_export_rejected_spans_total{job="tailrace"}', values: 0x30}
      - {series: 'tailrace_gateway_requests_total{job="tailrace-gateway",outcome="accepted"}', values: 0+1000x30}
      - {series: 'tailrace_gateway_requests_total{job="tailrace-gateway",outcome="invalid"}', values: 0+1x30}
      - {series: 'tailrace_gateway_rejected_spans_total{job="tailrace-gateway"}', values: 0x30}
    promql_expr_test:
      - expr: &firing group by (alertname, backend, tenant) (ALERTS{alertstate="firing"})
        eval_time: 30m
        exp_samples: []

  - name: a scrape failed long after some old trouble
    interval: 1m
    input_series:
      - {series: 'tailrace_build_info{job="tailrace"}', values: 1x30}
      - {series: 'tailrace_spans_settled_total{job="tailrace",outcome="lost"}', values: 7x14 stale 7x14}
      - {series: 'tailrace_exceptions_total{job="tailrace",kind="retention"}', values: 7x14 stale 7x14}
      - {series: 'tailrace_exceptions_total{job="tailrace",kind="truncation"}', values: 7x14 stale 7x14}
      - {series: 'tailrace_dead_letters_total{job="tailrace"}', values: 7x14 stale 7x14}
      - {series: 'tailrace_export_rejected_spans_total{job="tailrace"}', values: 7x14 stale 7x14}
      - {series: 'tailrace_gateway_rejected_spans_total{job="tailrace-gateway"}', values: 7x14 stale 7x14}
    promql_expr_test:
      - expr: *firing
        eval_time: 30m
        exp_samples: []

  - name: the last replica goes
    interval: 1m
    input_series:
      - {series: 'tailrace_build_info{job="tailrace"}', values: 1x10 stale}
    promql_expr_test:
      - expr: *firing
        eval_time: 30m
        exp_samples:
          - {labels: '{alertname="TailraceAbsent"}', value: 1}

  - name: Kafka is down
    interval: 1m
    input_series:
      - {series: 'tailrace_build_info{job="tailrace"}', values: 1x30}
      - {series: 'tailrace_kafka_up{job="tailrace"}', values: 1x10 0x19}
    promql_expr_test:
      - expr: *firing
        eval_time: 30m
        exp_samples:
          - {labels: '{alertname="TailraceKafkaDown"}', value: 1}

  - name: Kafka has only just gone down
    interval: 1m
    input_series:
      - {series: 'tailrace_build_info{job="tailrace"}', values: 1x30}
      - {series: 'tailrace_kafka_up{job="tailrace"}', values: 1x27 0x2}
    promql_expr_test:
      - expr: *firing
        eval_time: 30m
        exp_samples: []

  - name: no rules were ever loaded
    interval: 1m
    input_series:
      - {series: 'tailrace_build_info{job="tailrace"}', values: 1x30}
      - {series: 'tailrace_rules_loaded{job="tailrace"}', values: 0x30}
      - {series: 'tailrace_kafka_up{job="tailrace"}', values: 0x30}
      - {series: 'tailrace_partitions_owned{job="tailrace"}', values: 0x30}
    promql_expr_test:
      - expr: *firing
        eval_time: 30m
        exp_samples:
          - {labels: '{alertname="TailraceNoRules"}', value: 1}
          - {labels: '{alertname="TailraceNoPartitions"}', value: 1}

  - name: the rules cannot be refreshed
    interval: 1m
    input_series:
      - {series: 'tailrace_build_info{job="tailrace"}', values: 1x30}
      - {series: 'tailrace_rules_stale{job="tailrace"}', values: 0x10 1x19}
      - {series: 'tailrace_tenant_rules_stale{job="tailrace",tenant="web"}', values: 0x10 1x19}
      - {series: 'tailrace_redis_up{job="tailrace"}', values: 1x10 0x19}
    promql_expr_test:
      - expr: *firing
        eval_time: 30m
        exp_samples:
          - {labels: '{alertname="TailraceRulesStale"}', value: 1}

  - name: one tenant's rules are invalid
    interval: 1m
    input_series:
      - {series: 'tailrace_build_info{job="tailrace"}', values: 1x30}
      - {series: 'tailrace_tenant_rules_stale{job="tailrace",tenant="web"}', values: 0x10 1x19}
      - {series: 'tailrace_tenant_rules_stale{job="tailrace",tenant="bank"}', values: 0x30}
      - {series: 'tailrace_redis_up{job="tailrace"}', values: 1x30}
    promql_expr_test:
      - expr: *firing
        eval_time: 30m
        exp_samples:
          - {labels: '{alertname="TailraceTenantRulesStale",tenant="web"}', value: 1}

  - name: a partition is stuck
    interval: 1m
    input_series:
      - {series: 'tailrace_build_info{job="tailrace"}', values: 1x30}
      - {series: 'tailrace_export_blocked{job="tailrace"}', values: 0x30}
      - {series: 'tailrace_partition_unread_seconds{job="tailrace"}', values: 0+60x30}
      - {series: 'tailrace_partition_uncommitted_records{job="tailrace"}', values: 1+500x30}
      - {series: 'tailrace_partition_committed_offset{job="tailrace"}', values: 70x30}
      - {series: 'tailrace_partition_paused{job="tailrace"}', values: 1x30}
    promql_expr_test:
      - expr: *firing
        eval_time: 30m
        exp_samples:
          - {labels: '{alertname="TailraceFallingBehind"}', value: 1}
          - {labels: '{alertname="TailraceCommitsStalled"}', value: 1}
          - {labels: '{alertname="TailraceMemoryShort"}', value: 1}

  - name: a backend outage names its backend, and raises no alert for the commits that it holds
    interval: 1m
    input_series:
      - {series: 'tailrace_build_info{job="tailrace"}', values: 1x30}
      - {series: 'tailrace_export_blocked{job="tailrace",backend="apm"}', values: 1x30}
      - {series: 'tailrace_export_blocked{job="tailrace",backend="tempo"}', values: 0x30}
      - {series: 'tailrace_owed_age_seconds{job="tailrace",backend="apm"}', values: 0+60x30}
      - {series: 'tailrace_owed_age_seconds{job="tailrace",backend="tempo"}', values: 31x30}
      - {series: 'tailrace_owed_retention_seconds{job="tailrace",backend="apm"}', values: 86400-60x30}
      - {series: 'tailrace_unread_retention_seconds{job="tailrace"}', values: 86400-60x30}
      - {series: 'tailrace_partition_uncommitted_records{job="tailrace"}', values: 1+500x30}
      - {series: 'tailrace_partition_committed_offset{job="tailrace"}', values: 70x30}
    promql_expr_test:
      - expr: *firing
        eval_time: 30m
        exp_samples:
          - {labels: '{alertname="TailraceExportBlocked",backend="apm"}', value: 1}
          - {labels: '{alertname="TailraceBackendBehind",backend="apm"}', value: 1}

  - name: reading falls behind in a backend outage
    interval: 1m
    input_series:
      - {series: 'tailrace_build_info{job="tailrace"}', values: 1x30}
      - {series: 'tailrace_export_blocked{job="tailrace",backend="apm"}', values: 1x30}
      - {series: 'tailrace_partition_unread_seconds{job="tailrace"}', values: 0+60x30}
    promql_expr_test:
      - expr: *firing
        eval_time: 30m
        exp_samples:
          - {labels: '{alertname="TailraceExportBlocked",backend="apm"}', value: 1}
          - {labels: '{alertname="TailraceFallingBehind"}', value: 1}

  - name: a slow backend has used up half of a long retention
    interval: 1m
    input_series:
      - {series: 'tailrace_build_info{job="tailrace"}', values: 1x30}
      - {series: 'tailrace_owed_age_seconds{job="tailrace",backend="apm"}', values: 43000+60x30}
      - {series: 'tailrace_owed_retention_seconds{job="tailrace",backend="apm"}', values: 43400-60x30}
    promql_expr_test:
      - expr: *firing
        eval_time: 30m
        exp_samples:
          - {labels: '{alertname="TailraceBackendBehind",backend="apm"}', value: 1}
          - {labels: '{alertname="TailraceOwedSpansExpiring",backend="apm"}', value: 1}

  - name: a short retention is about to take what is owed
    interval: 1m
    input_series:
      - {series: 'tailrace_build_info{job="tailrace"}', values: 1x30}
      - {series: 'tailrace_owed_age_seconds{job="tailrace",backend="apm"}', values: 0x20 60+60x9}
      - {series: 'tailrace_owed_retention_seconds{job="tailrace",backend="apm"}', values: 2000x20 1940-60x9}
      - {series: 'tailrace_unread_retention_seconds{job="tailrace"}', values: 2000x20 1940-60x9}
    promql_expr_test:
      - expr: *firing
        eval_time: 30m
        exp_samples:
          - {labels: '{alertname="TailraceOwedSpansExpiring",backend="apm"}', value: 1}

  - name: retention is about to take what is unread
    interval: 1m
    input_series:
      - {series: 'tailrace_build_info{job="tailrace"}', values: 1x30}
      - {series: 'tailrace_unread_retention_seconds{job="tailrace"}', values: 3000-60x30}
    promql_expr_test:
      - expr: *firing
        eval_time: 30m
        exp_samples:
          - {labels: '{alertname="TailraceUnreadSpansExpiring"}', value: 1}

  - name: memory is nearly full
    interval: 1m
    input_series:
      - {series: 'tailrace_build_info{job="tailrace"}', values: 1x30}
      - {series: 'tailrace_memory_pressure{job="tailrace"}', values: 0.95x30}
    promql_expr_test:
      - expr: *firing
        eval_time: 30m
        exp_samples:
          - {labels: '{alertname="TailraceMemoryShort"}', value: 1}

  - name: unread spans are lost
    interval: 1m
    input_series:
      - {series: 'tailrace_build_info{job="tailrace"}', values: 1x30}
      - {series: 'tailrace_spans_settled_total{job="tailrace",outcome="lost"}', values: 0x30}
      - {series: 'tailrace_exceptions_total{job="tailrace",kind="retention"}', values: 0x24 1x5}
    promql_expr_test:
      - expr: *firing
        eval_time: 30m
        exp_samples:
          - {labels: '{alertname="TailraceSpansLost"}', value: 1}

  - name: unread spans are lost before a replica's first scrape
    interval: 1m
    input_series:
      - {series: 'tailrace_build_info{job="tailrace"}', values: 1x30}
      - {series: 'tailrace_exceptions_total{job="tailrace",kind="retention"}', values: _x25 1x5}
    promql_expr_test:
      - expr: *firing
        eval_time: 30m
        exp_samples:
          - {labels: '{alertname="TailraceSpansLost"}', value: 1}

  - name: verdicts are forgotten early
    interval: 1m
    input_series:
      - {series: 'tailrace_build_info{job="tailrace"}', values: 1x30}
      - {series: 'tailrace_traces_forgotten_early_total{job="tailrace"}', values: 0+10x30}
    promql_expr_test:
      - expr: *firing
        eval_time: 30m
        exp_samples:
          - {labels: '{alertname="TailraceMemoryShort"}', value: 1}

  - name: spans are lost
    interval: 1m
    input_series:
      - {series: 'tailrace_build_info{job="tailrace"}', values: 1x30}
      - {series: 'tailrace_spans_settled_total{job="tailrace",outcome="lost"}', values: 0x24 5x5}
    promql_expr_test:
      - expr: *firing
        eval_time: 30m
        exp_samples:
          - {labels: '{alertname="TailraceSpansLost"}', value: 1}

  - name: an exception comes before a replica's first scrape
    interval: 1m
    input_series:
      - {series: 'tailrace_build_info{job="tailrace"}', values: 1x30}
      - {series: 'tailrace_exceptions_total{job="tailrace",kind="cannot_repartition"}', values: _x25 1x5}
    promql_expr_test:
      - expr: *firing
        eval_time: 30m
        exp_samples:
          - {labels: '{alertname="TailraceGuaranteeException"}', value: 1}

  - name: a dead letter is stored
    interval: 1m
    input_series:
      - {series: 'tailrace_build_info{job="tailrace"}', values: 1x30}
      - {series: 'tailrace_dead_letters_total{job="tailrace"}', values: 0x24 1x5}
    promql_expr_test:
      - expr: *firing
        eval_time: 30m
        exp_samples:
          - {labels: '{alertname="TailraceDeadLetters"}', value: 1}

  - name: dead letters cannot be stored
    interval: 1m
    input_series:
      - {series: 'tailrace_build_info{job="tailrace"}', values: 1x30}
      - {series: 'tailrace_dead_letter_failures_total{job="tailrace"}', values: 0+3x30}
    promql_expr_test:
      - expr: *firing
        eval_time: 30m
        exp_samples:
          - {labels: '{alertname="TailraceDeadLettersFailing"}', value: 1}

  - name: a backend discards spans
    interval: 1m
    input_series:
      - {series: 'tailrace_build_info{job="tailrace"}', values: 1x30}
      - {series: 'tailrace_export_rejected_spans_total{job="tailrace"}', values: 0+3x30}
    promql_expr_test:
      - expr: *firing
        eval_time: 30m
        exp_samples:
          - {labels: '{alertname="TailraceSpansRejected"}', value: 1}

  - name: the gateway is overloaded
    interval: 1m
    input_series:
      - {series: 'tailrace_build_info{job="tailrace"}', values: 1x30}
      - {series: 'tailrace_gateway_requests_total{job="tailrace-gateway",outcome="accepted"}', values: 0+90x30}
      - {series: 'tailrace_gateway_requests_total{job="tailrace-gateway",outcome="overloaded"}', values: 0+10x30}
    promql_expr_test:
      - expr: *firing
        eval_time: 30m
        exp_samples:
          - {labels: '{alertname="TailraceGatewayRefusing"}', value: 1}

  - name: the gateway leaves spans out
    interval: 1m
    input_series:
      - {series: 'tailrace_build_info{job="tailrace"}', values: 1x30}
      - {series: 'tailrace_gateway_rejected_spans_total{job="tailrace-gateway"}', values: 0+1x30}
    promql_expr_test:
      - expr: *firing
        eval_time: 30m
        exp_samples:
          - {labels: '{alertname="TailraceGatewayRejectingSpans"}', value: 1}
