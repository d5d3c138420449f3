apiVersion: 1
providers:
  - name: pgcrawl
    type: file
    options:
      path: /etc/grafana/dashboards
