# promtool test rules deploy/prometheus/rules_test.yml
rule_files: [recording.yml, alerts.yml]
evaluation_interval: 1m
group_eval_order: [pgcrawl-signals, pgcrawl-burn-rates, pgcrawl-objectives, pgcrawl-causes]

tests:
  - name: a busy fleet within its objectives raises nothing
    interval: 1m
    input_series:
      - &availability {series: 'pgcrawl_objective_target_ratio{objective="availability"}', values: 0.995x150}
      - &latency {series: 'pgcrawl_objective_target_ratio{objective="latency"}', values: 0.95x150}
      - &freshness {series: 'pgcrawl_objective_target_ratio{objective="freshness"}', values: 0.9x150}
      - {series: pgcrawl_database_up, values: 1x150}
      - &attempts {series: 'pgcrawl_attempts_total{version="1", kind="new"}', values: 0+1200x150}
      - &timed {series: 'pgcrawl_url_duration_seconds_count{version="1"}', values: 0+1200x150}
      - {series: 'pgcrawl_workers{version="1"}', values: 2x150}
      - &connections {series: pgcrawl_database_connections_limit, values: 100x150}
      - {series: 'pgcrawl_failed_attempts_total{version="1"}', values: 0+3x150}
      - {series: 'pgcrawl_errors_total{version="1", kind="5xx"}', values: 0+3x150}
      - {series: 'pgcrawl_slow_urls_total{version="1"}', values: 0+30x150}
      - {series: 'pgcrawl_url_duration_seconds_bucket{le="0.5"}', values: 0+1200x150}
      - {series: 'pgcrawl_url_duration_seconds_bucket{le="+Inf"}', values: 0+1200x150}
      - {series: 'pgcrawl_objective_actual_ratio{objective="freshness"}', values: 0.93x150}
      - {series: pgcrawl_frontier_depth, values: 100+1000x150}
      - {series: pgcrawl_frontier_lag_seconds, values: 60x150}
      - {series: pgcrawl_index_lag_seconds, values: 60x150}
      - {series: pgcrawl_domains_down, values: 3x150}
      - {series: 'pgcrawl_pool_turns{version="1"}', values: 200x150}
      - {series: pgcrawl_database_connections, values: 40x150}
      - {series: 'pgcrawl_workers_strained{cause="cpu"}', values: 2x150}
      - {series: pgcrawl_urls_awaiting_browser, values: 0x150}
      - {series: pgcrawl_beat_up, values: 1x150}
      - {series: pgcrawl_broker_up, values: 1x150}
    promql_expr_test:
      - {expr: 'count_over_time(ALERTS[2h])', eval_time: 2h}
      - expr: round(pgcrawl:burn_rate:1h, 0.25)
        eval_time: 2h
        exp_samples: [{labels: '{objective="availability"}', value: 0.5}, {labels: '{objective="latency"}', value: 0.5}]
      - {expr: 'round(sum(pgcrawl:attempts:rate5m))', eval_time: 2h, exp_samples: [{value: 20}]}
      - {expr: 'round(60 * sum(pgcrawl:errors:rate5m))', eval_time: 2h, exp_samples: [{value: 3}]}
      - {expr: 'round(1000 * pgcrawl:url_duration_seconds:p95_rate5m)', eval_time: 2h, exp_samples: [{value: 475}]}

  - name: a spike of errors pages at once, burns the budget, and is over once the errors are
    interval: 1m
    input_series:
      - *availability
      - *attempts
      - {series: 'pgcrawl_failed_attempts_total{version="1"}', values: 0x60 600+600x14 9000x70}
    alert_rule_test:
      - {alertname: PgcrawlErrorSpike, eval_time: 60m}
      - alertname: PgcrawlErrorSpike
        eval_time: 66m
        exp_alerts:
          - exp_labels: {severity: page}
            exp_annotations: {summary: 50% of attempts fail, runbook: runbooks.md#error-spike}
      - {alertname: PgcrawlBudgetBurningFast, eval_time: 62m}
      - alertname: PgcrawlBudgetBurningFast
        eval_time: 72m
        exp_alerts:
          - exp_labels: {severity: page, objective: availability}
            exp_annotations:
              summary: At this rate, the month's availability budget is gone within five days
              runbook: runbooks.md#budget-burning
      - {alertname: PgcrawlErrorSpike, eval_time: 82m}
      - {alertname: PgcrawlBudgetBurningFast, eval_time: 110m}

  - name: a few errors in a tiny crawl wake nobody
    interval: 1m
    input_series:
      - *availability
      - {series: pgcrawl_attempts_total, values: 0x10 8x20}
      - {series: pgcrawl_failed_attempts_total, values: 0x10 4x20}
    alert_rule_test:
      - {alertname: PgcrawlErrorSpike, eval_time: 12m}
      - {alertname: PgcrawlBudgetBurningFast, eval_time: 12m}

  - name: a tenth of slow URLs, and stale pages, are tickets
    interval: 1m
    input_series:
      - *latency
      - *freshness
      - *timed
      - {series: 'pgcrawl_slow_urls_total{version="1"}', values: 0+120x150}
      - {series: 'pgcrawl_objective_actual_ratio{objective="freshness"}', values: 0.8x150}
    alert_rule_test:
      - {alertname: PgcrawlBudgetBurningFast, eval_time: 2h}
      - alertname: PgcrawlBudgetBurningSlowly
        eval_time: 2h
        exp_alerts:
          - exp_labels: {severity: ticket, objective: latency}
            exp_annotations:
              summary: At this rate, the latency budget does not last the month
              runbook: runbooks.md#budget-burning
      - alertname: PgcrawlPagesStale
        eval_time: 2h
        exp_alerts:
          - exp_labels: {severity: ticket, objective: freshness}
            exp_annotations: {summary: Only 80% of the pages are fresh, runbook: runbooks.md#pages-stale}

  - name: a late frontier is reported while it grows, and a late index
    interval: 1m
    input_series:
      - {series: pgcrawl_frontier_depth, values: 0+100x40 4000-100x40}
      - {series: pgcrawl_frontier_lag_seconds, values: 1200x80}
      - {series: pgcrawl_index_lag_seconds, values: 0+60x80}
    alert_rule_test:
      - alertname: PgcrawlBacklogRising
        eval_time: 30m
        exp_alerts:
          - exp_labels: {severity: ticket}
            exp_annotations:
              summary: The frontier does not shrink, and a domain has waited 20m 0s for a worker
              runbook: runbooks.md#backlog-rising
      - {alertname: PgcrawlBacklogRising, eval_time: 75m}
      - {alertname: PgcrawlIndexLag, eval_time: 25m}
      - alertname: PgcrawlIndexLag
        eval_time: 40m
        exp_alerts:
          - exp_labels: {severity: ticket}
            exp_annotations: {summary: Search is 40m 0s behind, runbook: runbooks.md#index-lag}

  - name: the database is saturated by connections, then by strained workers, then by slow commits
    interval: 1m
    input_series:
      - *connections
      - {series: pgcrawl_database_connections, values: 95x10 20x70}
      - {series: 'pgcrawl_workers_strained{cause="disk"}', values: 0x19 1x10 0x50}
      - {series: 'pgcrawl_commit_duration_seconds_bucket{le="1.0"}', values: 0+100x40 4000x40}
      - {series: 'pgcrawl_commit_duration_seconds_bucket{le="2.5"}', values: 0+100x80}
      - {series: 'pgcrawl_commit_duration_seconds_bucket{le="+Inf"}', values: 0+100x80}
    alert_rule_test:
      - alertname: PgcrawlDatabaseSaturated
        eval_time: 8m
        exp_alerts: &saturated
          - exp_labels: {severity: page}
            exp_annotations:
              summary: Postgres is short of connections or disk, or commits are slow
              runbook: runbooks.md#database-saturation
      - {alertname: PgcrawlDatabaseSaturated, eval_time: 15m}
      - {alertname: PgcrawlDatabaseSaturated, eval_time: 28m, exp_alerts: *saturated}
      - {alertname: PgcrawlDatabaseSaturated, eval_time: 35m}
      - {alertname: PgcrawlDatabaseSaturated, eval_time: 55m, exp_alerts: *saturated}

  - name: browsers and sites that stay down are reported, but not a browser that restarts
    interval: 1m
    input_series:
      - {series: pgcrawl_urls_awaiting_browser, values: 0 5 5 0x6 7x10}
      - {series: pgcrawl_domains_down, values: 0x9 1x10}
      - {series: 'pgcrawl_pool_turns{version="1"}', values: 1x9 0x10}
    alert_rule_test:
      - {alertname: PgcrawlBrowsersDown, eval_time: 2m}
      - alertname: PgcrawlBrowsersDown
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: page}
            exp_annotations: {summary: "URLs that wait for a browser: 7", runbook: runbooks.md#browsers-down}
      - alertname: PgcrawlSitesDown
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: ticket}
            exp_annotations: {summary: "Domains that have stopped answering: 1", runbook: runbooks.md#error-spike}

  - name: beat, the broker and the workers each stall a crawl, but an idle fleet may be off
    interval: 1m
    input_series:
      - {series: pgcrawl_frontier_depth, values: 50x39 0x20}
      - {series: pgcrawl_beat_up, values: 0x5 1x54}
      - {series: pgcrawl_broker_up, values: 1x14 0x5 1x39}
      - {series: 'pgcrawl_workers{version="1"}', values: 2x29 stale}
    alert_rule_test:
      - alertname: PgcrawlStalled
        eval_time: 4m
        exp_alerts: &stalled
          - exp_labels: {severity: page}
            exp_annotations:
              summary: URLs wait, but nothing fetches them
              runbook: runbooks.md#stalled
      - {alertname: PgcrawlStalled, eval_time: 10m}
      - {alertname: PgcrawlStalled, eval_time: 19m, exp_alerts: *stalled}
      - {alertname: PgcrawlStalled, eval_time: 35m, exp_alerts: *stalled}
      - {alertname: PgcrawlStalled, eval_time: 50m}

  - name: a healthy fleet that cannot serve the only crawl is stalled too
    interval: 1m
    input_series:
      - {series: pgcrawl_frontier_depth, values: 50x40}
      - {series: pgcrawl_frontier_lag_seconds, values: 0+60x40}
      - {series: pgcrawl_attempts_total, values: 7x40}
      - {series: 'pgcrawl_workers{version="1"}', values: 2x40}
    alert_rule_test:
      - {alertname: PgcrawlStalled, eval_time: 14m}
      - {alertname: PgcrawlStalled, eval_time: 20m, exp_alerts: *stalled}
      - alertname: PgcrawlBacklogRising
        eval_time: 30m
        exp_alerts:
          - exp_labels: {severity: ticket}
            exp_annotations:
              summary: The frontier does not shrink, and a domain has waited 30m 0s for a worker
              runbook: runbooks.md#backlog-rising

  - name: losing the database, and then the server, is not mistaken for peace
    interval: 1m
    input_series:
      - {series: pgcrawl_database_up, values: 1x4 0x4 stale}
    alert_rule_test:
      - alertname: PgcrawlDatabaseDown
        eval_time: 8m
        exp_alerts:
          - exp_labels: {severity: page}
            exp_annotations: {summary: "`pgcrawl serve` cannot read the database", runbook: runbooks.md#no-metrics}
      - alertname: PgcrawlNoMetrics
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: page}
            exp_annotations:
              summary: "Prometheus cannot scrape `pgcrawl serve`, so no other alert can fire"
              runbook: runbooks.md#no-metrics
