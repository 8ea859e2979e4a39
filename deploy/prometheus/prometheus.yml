# Prometheus adds any external_labels to each remote read as matchers, and Penstock's series do not have them.
# If you set some, also set `filter_external_labels: false` under remote_read.
global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files:
  - alerts.yml

alerting:
  alertmanagers:
    - static_configs:
        - targets: ["alertmanager:9093"]

scrape_configs:
  - job_name: penstock
    authorization:
      credentials_file: /run/secrets/metrics-token
    # Each name has an address for every replica.
    dns_sd_configs:
      - names: [ingest, worker, query]
        type: A
        port: 8080
        refresh_interval: 10s

# The telemetry of the token's namespace, for the fleet dashboard.
remote_read:
  - url: http://query:8080/v1/prometheus/read
    authorization:
      credentials_file: /run/secrets/read-token
    read_recent: true
    # Every query asks here too, so this is also the most that a frozen query process can hold up a rule.
    remote_timeout: 20s
