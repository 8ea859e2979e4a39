# The receivers send nothing until you give them a way to: alerts show in Alertmanager and Grafana meanwhile.
# Add, for example:
#   webhook_configs:
#     - url: https://example.com/alerts
receivers:
  - name: page
  - name: ticket

route:
  receiver: ticket
  group_by: [environment, alertname]
  repeat_interval: 24h
  routes:
    - matchers: ['severity="critical"']
      receiver: page
      repeat_interval: 2h

# With no worker at all, every namespace lags: one page is enough.
inhibit_rules:
  - source_matchers: ['alertname="PenstockRoleMissing"', 'role="worker"']
    target_matchers: ['alertname="PenstockLagging"']
    equal: [environment]
