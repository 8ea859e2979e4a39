# Run by `promtool test rules alerts.test.yml`. A sample a minute; each check lists all the alerts that fire then.
rule_files: [alerts.yml]
evaluation_interval: 1m

tests:
  - name: no process is scraped
    interval: 1m
    input_series:
      - {series: 'up{job="penstock", instance="a"}', values: 0x9}
    promql_expr_test:
      - expr: &firing count by (alertname, namespace, role, measure, call) (ALERTS{alertstate="firing"})
        eval_time: 1m
      - expr: *firing
        eval_time: 3m
        exp_samples:
          - {labels: '{alertname="PenstockProcessDown"}', value: 1}
      - expr: *firing
        eval_time: 6m
        exp_samples:
          - {labels: '{alertname="PenstockProcessDown"}', value: 1}
          - {labels: '{alertname="PenstockNotScraped"}', value: 1}

  - name: the last worker goes; a restart of ingest is quiet
    interval: 1m
    input_series:
      - {series: 'penstock_info{environment="prod", role="worker"}', values: 1x9 stale}
      - {series: 'penstock_info{environment="prod", role="ingest"}', values: 1x9 stale 1x20}
    promql_expr_test:
      - {expr: *firing, eval_time: 11m}
      - expr: *firing
        eval_time: 13m
        exp_samples:
          - {labels: '{alertname="PenstockRoleMissing", role="worker"}', value: 1}

  - name: pressure stays high, or only peaks
    interval: 1m
    input_series:
      - &alive {series: 'penstock_info{environment="prod", role="query"}', values: 1x99}
      - {series: 'penstock_pressure_ratio{environment="prod", measure="memory"}', values: 0.9x20}
      - {series: 'penstock_pressure_ratio{environment="prod", measure="delay"}', values: 2x4 0.1x15}
    promql_expr_test:
      - {expr: *firing, eval_time: 9m}
      - expr: *firing
        eval_time: 11m
        exp_samples:
          - {labels: '{alertname="PenstockPressureHigh", measure="memory"}', value: 1}

  - name: one disk fills in hours, another in years
    interval: 1m
    input_series:
      - *alive
      - {series: 'penstock_disk_free_bytes{environment="prod", instance="a"}', values: 1000000-1000x90}
      - {series: 'penstock_disk_free_bytes{environment="prod", instance="b"}', values: 1000000-1x90}
    promql_expr_test:
      - {expr: *firing, eval_time: 50m}
      - expr: *firing
        eval_time: 70m
        exp_samples:
          - {labels: '{alertname="PenstockDiskFilling"}', value: 1}

  - name: calls time out for long; retries and one failure are quiet
    interval: 1m
    input_series:
      - *alive
      - {series: 'penstock_backend_setbacks_total{environment="prod", call="store.swap", outcome="timed_out"}', values: 0+1x20}
      - {series: 'penstock_backend_setbacks_total{environment="prod", call="store.read", outcome="retried"}', values: 0+9x20}
      - {series: 'penstock_backend_setbacks_total{environment="prod", call="log.append", outcome="failed"}', values: 0 1x20}
    promql_expr_test:
      - {expr: *firing, eval_time: 4m}
      - expr: *firing
        eval_time: 7m
        exp_samples:
          - {labels: '{alertname="PenstockBackendFailing", call="store.swap"}', value: 1}

  - name: writes are refused
    interval: 1m
    input_series:
      - *alive
      - {series: 'penstock_ingest_requests_refused_total{environment="prod", namespace="ada", status="503"}', values: 0+5x30}
      - {series: 'penstock_ingest_requests_refused_total{environment="prod", namespace="bo", status="429"}', values: 0+5x30}
      - {series: 'penstock_ingest_requests_refused_total{environment="prod", namespace="cy", status="400"}', values: 0+5x30}
    promql_expr_test:
      - {expr: *firing, eval_time: 3m}
      - expr: *firing
        eval_time: 5m
        exp_samples:
          - {labels: '{alertname="PenstockWritesFailing", namespace="ada"}', value: 1}
      - expr: *firing
        eval_time: 17m
        exp_samples:
          - {labels: '{alertname="PenstockWritesFailing", namespace="ada"}', value: 1}
          - {labels: '{alertname="PenstockWritesLimited", namespace="bo"}', value: 1}

  - name: acknowledgements become slow
    interval: 1m
    input_series:
      - *alive
      - {series: 'penstock_ingest_acknowledge_seconds_bucket{environment="prod", le="0.8192"}', values: 0+100x20 2050+50x20}
      - {series: 'penstock_ingest_acknowledge_seconds_bucket{environment="prod", le="3.2768"}', values: 0+100x41}
      - {series: 'penstock_ingest_acknowledge_seconds_bucket{environment="prod", le="+Inf"}', values: 0+100x41}
    promql_expr_test:
      - {expr: *firing, eval_time: 20m}
      - expr: *firing
        eval_time: 35m
        exp_samples:
          - {labels: '{alertname="PenstockWritesSlow"}', value: 1}

  - name: one namespace rejects much, another little
    interval: 1m
    input_series:
      - *alive
      - {series: 'penstock_ingest_events_accepted_total{environment="prod", namespace="ada"}', values: 0+100x30}
      - {series: 'penstock_ingest_events_accepted_total{environment="prod", namespace="bo"}', values: 0+100x30}
      - {series: 'penstock_ingest_events_rejected_total{environment="prod", namespace="ada"}', values: 0+6x30}
      - {series: 'penstock_ingest_events_rejected_total{environment="prod", namespace="bo"}', values: 0+4x30}
    promql_expr_test:
      - {expr: *firing, eval_time: 14m}
      - expr: *firing
        eval_time: 17m
        exp_samples:
          - {labels: '{alertname="PenstockEventsRejected", namespace="ada"}', value: 1}

  - name: a quota is nearly used
    interval: 1m
    input_series:
      - *alive
      - {series: 'penstock_namespace_stored_bytes{environment="prod", namespace="ada"}', values: 95x20}
      - {series: 'penstock_namespace_stored_bytes{environment="prod", namespace="bo"}', values: 80x20}
      - {series: 'penstock_namespace_quota_bytes{environment="prod", namespace="ada"}', values: 100x20}
      - {series: 'penstock_namespace_quota_bytes{environment="prod", namespace="bo"}', values: 100x20}
    promql_expr_test:
      - {expr: *firing, eval_time: 14m}
      - expr: *firing
        eval_time: 16m
        exp_samples:
          - {labels: '{alertname="PenstockQuotaNearlyFull", namespace="ada"}', value: 1}

  - name: reads begin to fail
    interval: 1m
    input_series:
      - *alive
      - {series: 'penstock_query_requests_total{environment="prod", status="404"}', values: 0+5x20}
      - {series: 'penstock_query_requests_total{environment="prod", status="503"}', values: 0x9 1+1x10}
    promql_expr_test:
      - {expr: *firing, eval_time: 9m}
      - expr: *firing
        eval_time: 16m
        exp_samples:
          - {labels: '{alertname="PenstockReadsFailing"}', value: 1}

  - name: a partition stops being stored, and catches up
    interval: 1m
    input_series:
      - *alive
      - {series: 'penstock_partition_lag_seconds{environment="prod", namespace="ada", partition="3"}', values: 0+60x5 0x5}
      - {series: 'penstock_partition_lag_seconds{environment="prod", namespace="bo", partition="3"}', values: 10x11}
    promql_expr_test:
      - {expr: *firing, eval_time: 3m}
      - expr: *firing
        eval_time: 4m
        exp_samples:
          - {labels: '{alertname="PenstockLagging", namespace="ada"}', value: 1}
      - {expr: *firing, eval_time: 6m}
    alert_rule_test:
      - alertname: PenstockLagging
        eval_time: 4m
        exp_alerts:
          - exp_labels: {environment: prod, namespace: ada, severity: critical}
            exp_annotations:
              summary: Events of ada have waited 4m 0s to be stored
              runbook: docs/runbook.md#penstocklagging

  - name: one query process cannot measure, then neither can
    interval: 1m
    input_series:
      - *alive
      - {series: 'penstock_survey_stale_seconds{environment="prod", instance="a"}', values: 0+60x20}
      - {series: 'penstock_survey_stale_seconds{environment="prod", instance="b"}', values: 0x9 60+60x10}
    promql_expr_test:
      - {expr: *firing, eval_time: 9m}
      - expr: *firing
        eval_time: 14m
        exp_samples:
          - {labels: '{alertname="PenstockLagUnknown"}', value: 1}

  - name: a partition halts, between tries too
    interval: 1m
    input_series:
      - *alive
      - {series: 'penstock_worker_partitions_halted{environment="prod"}', values: 0 1 0 1 0x9}
    promql_expr_test:
      - {expr: *firing, eval_time: 0m}
      - expr: *firing
        eval_time: 2m
        exp_samples:
          - {labels: '{alertname="PenstockPartitionHalted"}', value: 1}
      - {expr: *firing, eval_time: 10m}

  - name: a record is parked, and a break is counted before the first scrape
    interval: 1m
    input_series:
      - *alive
      - {series: 'penstock_worker_records_parked_total{environment="prod"}', values: 0x9 1x90}
      - {series: 'penstock_worker_log_breaks_total{environment="prod"}', values: 1x99}
    promql_expr_test:
      - expr: *firing
        eval_time: 1m
        exp_samples:
          - {labels: '{alertname="PenstockLogBroken"}', value: 1}
      - expr: *firing
        eval_time: 65m
        exp_samples:
          - {labels: '{alertname="PenstockRecordParked"}', value: 1}
      - {expr: *firing, eval_time: 75m}

  - name: leases move once, and later all the time
    interval: 1m
    input_series:
      - *alive
      - {series: 'penstock_worker_lease_moves_total{environment="prod"}', values: 0 16x39 17+1x40}
    promql_expr_test:
      - {expr: *firing, eval_time: 35m}
      - expr: *firing
        eval_time: 75m
        exp_samples:
          - {labels: '{alertname="PenstockLeasesFlapping"}', value: 1}

  - name: one partition takes all; in a small namespace that is quiet
    interval: 1m
    input_series:
      - *alive
      - {series: 'penstock_partition_events_stored_total{environment="prod", namespace="ada", partition="0"}', values: 0+600000x50}
      - {series: 'penstock_partition_events_stored_total{environment="prod", namespace="bo", partition="0"}', values: 0+600x50}
      - {series: 'penstock_partition_events_stored_total{environment="prod", namespace="cy", partition="0"}', values: 0+600000x50}
      - {series: 'penstock_partition_events_stored_total{environment="prod", namespace="cy", partition="1"}', values: 0+600000x50}
      - {series: 'penstock_namespace_partitions{environment="prod", namespace="ada"}', values: 16x50}
      - {series: 'penstock_namespace_partitions{environment="prod", namespace="bo"}', values: 16x50}
      - {series: 'penstock_namespace_partitions{environment="prod", namespace="cy"}', values: 4x50}
    promql_expr_test:
      - {expr: *firing, eval_time: 29m}
      - expr: *firing
        eval_time: 40m
        exp_samples:
          - {labels: '{alertname="PenstockPartitionSkewed", namespace="ada"}', value: 1}

  - name: webhooks fail, and are then given up on
    interval: 1m
    input_series:
      - *alive
      - {series: 'penstock_webhooks_failed_tries_total{environment="prod"}', values: 0+1x40}
      - {series: 'penstock_webhooks_dropped_total{environment="prod"}', values: 0x29 1x10}
    promql_expr_test:
      - {expr: *firing, eval_time: 15m}
      - expr: *firing
        eval_time: 25m
        exp_samples:
          - {labels: '{alertname="PenstockWebhooksFailing"}', value: 1}
      - expr: *firing
        eval_time: 31m
        exp_samples:
          - {labels: '{alertname="PenstockWebhooksFailing"}', value: 1}
          - {labels: '{alertname="PenstockWebhooksLost"}', value: 1}

  - name: rules run out of room
    interval: 1m
    input_series:
      - *alive
      - {series: 'penstock_rules_overflows_total{environment="prod"}', values: 0 0 5}
    promql_expr_test:
      - {expr: *firing, eval_time: 1m}
      - expr: *firing
        eval_time: 2m
        exp_samples:
          - {labels: '{alertname="PenstockWebhooksLost"}', value: 1}

  - name: rules miss records
    interval: 1m
    input_series:
      - *alive
      - {series: 'penstock_rules_records_missed_total{environment="prod"}', values: 0 0 5}
    promql_expr_test:
      - {expr: *firing, eval_time: 1m}
      - expr: *firing
        eval_time: 2m
        exp_samples:
          - {labels: '{alertname="PenstockWebhooksLost"}', value: 1}
