global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files: [recording.yml, alerts.yml]

alerting:
  alertmanagers:
    - static_configs:
        - targets: ["alertmanager:9093"]

scrape_configs:
  # Every `pgcrawl serve` gives the figures of the whole fleet, so scrape one address and not each replica.
  - job_name: pgcrawl
    authorization:
      credentials_file: /run/secrets/api_key
    static_configs:
      - targets: ["serve:3002"]
