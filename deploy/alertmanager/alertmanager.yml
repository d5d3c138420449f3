route:
  receiver: tickets
  group_by: [alertname]
  group_wait: 1m
  repeat_interval: 1d
  routes:
    - matchers: [severity="page"]
      receiver: pager
      group_wait: 5s
      repeat_interval: 4h

# One fault is one page.
inhibit_rules:
  - source_matchers: [alertname="PgcrawlErrorSpike"]
    target_matchers: [alertname=~"PgcrawlBudgetBurning.*", objective="availability"]
  - source_matchers: [alertname="PgcrawlBudgetBurningFast"]
    target_matchers: [alertname="PgcrawlBudgetBurningSlowly"]
    equal: [objective]
  - source_matchers: [alertname=~"PgcrawlStalled|PgcrawlDatabaseSaturated"]
    target_matchers: [alertname=~"PgcrawlBacklogRising|PgcrawlIndexLag"]

# Until you give each a destination, like `webhook_configs: [{url: ...}]`, alerts show only on Alertmanager's page.
receivers:
  - name: pager
  - name: tickets
