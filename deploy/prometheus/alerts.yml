# docs/runbook.md has an entry for each alert, and alerts.test.yml a test.
#
# `x > 0 unless x == x offset 1h` means that the counter moved in the last hour. Unlike `increase`, it also sees
# a count that a process made before its first scrape.
groups:
  - name: penstock-processes
    rules:
      - alert: PenstockNotScraped
        expr: absent(penstock_info)
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "Prometheus gets metrics from no Penstock process"
          runbook: docs/runbook.md#penstocknotscraped

      - alert: PenstockProcessDown
        expr: up{job="penstock"} == 0
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} does not answer scrapes"
          runbook: docs/runbook.md#penstockprocessdown

      - alert: PenstockRoleMissing
        expr: |
          count by (environment, role) (max_over_time(penstock_info[1d]))
          unless count by (environment, role) (penstock_info)
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "No process has the role {{ $labels.role }}"
          runbook: docs/runbook.md#penstockrolemissing

      - alert: PenstockPressureHigh
        expr: max by (environment, measure) (penstock_pressure_ratio) > 0.8
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The measure {{ $labels.measure }} is at {{ $value | humanizePercentage }} of its limit"
          runbook: docs/runbook.md#penstockpressurehigh

      - alert: PenstockDiskFilling
        expr: predict_linear(penstock_disk_free_bytes[3h], 86400) < 0
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: "The disk of {{ $labels.instance }} will be full within a day"
          runbook: docs/runbook.md#penstockdiskfilling

      - alert: PenstockBackendFailing
        expr: sum by (environment, call) (rate(penstock_backend_setbacks_total{outcome!="retried"}[2m])) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Calls to {{ $labels.call }} keep failing or timing out"
          runbook: docs/runbook.md#penstockbackendfailing

  - name: penstock-requests
    rules:
      - alert: PenstockWritesFailing
        expr: |
          sum by (environment, namespace) (rate(penstock_ingest_requests_refused_total{status=~"5.."}[2m])) > 0
        for: 3m
        labels: {severity: critical}
        annotations:
          summary: "Writes to {{ $labels.namespace }} get 5xx"
          runbook: docs/runbook.md#penstockwritesfailing

      - alert: PenstockWritesLimited
        expr: sum by (environment, namespace) (rate(penstock_ingest_requests_refused_total{status="429"}[5m])) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Writes to {{ $labels.namespace }} are over a rate limit or its quota"
          runbook: docs/runbook.md#penstockwriteslimited

      - alert: PenstockWritesSlow
        expr: |
          histogram_quantile(0.99, sum by (environment, le) (rate(penstock_ingest_acknowledge_seconds_bucket[5m]))) > 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "1% of writes wait over {{ $value | humanizeDuration }}"
          runbook: docs/runbook.md#penstockwritesslow

      - alert: PenstockEventsRejected
        expr: |
          sum by (environment, namespace) (rate(penstock_ingest_events_rejected_total[10m]))
          > 0.05 * sum by (environment, namespace) (rate(penstock_ingest_events_accepted_total[10m]))
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.namespace }} rejects more than one record for every 20 that it accepts"
          runbook: docs/runbook.md#penstockeventsrejected

      - alert: PenstockQuotaNearlyFull
        expr: |
          max by (environment, namespace) (penstock_namespace_stored_bytes / penstock_namespace_quota_bytes) > 0.9
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.namespace }} has used {{ $value | humanizePercentage }} of its quota"
          runbook: docs/runbook.md#penstockquotanearlyfull

      - alert: PenstockReadsFailing
        expr: sum by (environment) (rate(penstock_query_requests_total{status=~"5.."}[2m])) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Reads get 5xx"
          runbook: docs/runbook.md#penstockreadsfailing

  - name: penstock-partitions
    rules:
      - alert: PenstockLagging
        expr: max by (environment, namespace) (penstock_partition_lag_seconds) > 120
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "Events of {{ $labels.namespace }} have waited {{ $value | humanizeDuration }} to be stored"
          runbook: docs/runbook.md#penstocklagging

      - alert: PenstockLagUnknown
        expr: min by (environment) (penstock_survey_stale_seconds) > 120
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "No process can measure all partitions, so the figures for lag are old"
          runbook: docs/runbook.md#penstocklagunknown

      - alert: PenstockPartitionHalted
        expr: sum by (environment) (max_over_time(penstock_worker_partitions_halted[5m])) > 0
        labels: {severity: critical}
        annotations:
          summary: "A partition has met data that it cannot read"
          runbook: docs/runbook.md#penstockpartitionhalted

      - alert: PenstockRecordParked
        expr: |
          penstock_worker_records_parked_total > 0
          unless penstock_worker_records_parked_total == penstock_worker_records_parked_total offset 1h
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} set a corrupt record aside, and its events cannot be read"
          runbook: docs/runbook.md#penstockrecordparked

      - alert: PenstockLogBroken
        expr: |
          penstock_worker_log_breaks_total > 0
          unless penstock_worker_log_breaks_total == penstock_worker_log_breaks_total offset 1h
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} found a gap or a rewind in the log"
          runbook: docs/runbook.md#penstocklogbroken

      - alert: PenstockLeasesFlapping
        expr: sum by (environment) (rate(penstock_worker_lease_moves_total[5m])) > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "Partitions keep moving between workers"
          runbook: docs/runbook.md#penstockleasesflapping

      - alert: PenstockPartitionSkewed
        expr: |
          max by (environment, namespace) (rate(penstock_partition_events_stored_total[10m]) > 1000)
          > 4 * sum by (environment, namespace) (rate(penstock_partition_events_stored_total[10m]))
          / max by (environment, namespace) (penstock_namespace_partitions)
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "A partition of {{ $labels.namespace }} takes over 4 times its share of events"
          runbook: docs/runbook.md#penstockpartitionskewed

  - name: penstock-webhooks
    rules:
      - alert: PenstockWebhooksFailing
        expr: sum by (environment) (rate(penstock_webhooks_failed_tries_total[10m])) > 0
        for: 20m
        labels: {severity: warning}
        annotations:
          summary: "A receiver keeps failing to take webhooks"
          runbook: docs/runbook.md#penstockwebhooksfailing

      - alert: PenstockWebhooksLost
        expr: |
          (penstock_webhooks_dropped_total > 0
            unless penstock_webhooks_dropped_total == penstock_webhooks_dropped_total offset 1h)
          or (penstock_rules_overflows_total > 0
            unless penstock_rules_overflows_total == penstock_rules_overflows_total offset 1h)
          or (penstock_rules_records_missed_total > 0
            unless penstock_rules_records_missed_total == penstock_rules_records_missed_total offset 1h)
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} gave up on webhooks, or its rules passed over events"
          runbook: docs/runbook.md#penstockwebhookslost
