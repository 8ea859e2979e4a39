apiVersion: 1
providers:
  - name: penstock
    folder: Penstock
    type: file
    options:
      path: /var/lib/grafana/dashboards
