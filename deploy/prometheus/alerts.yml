# Each `runbook` is a place in pgcrawl's docs.
groups:
  - name: pgcrawl-objectives
    rules:
      # The long window shows that it matters, and the short one that it still goes on.
      - alert: PgcrawlBudgetBurningFast
        expr: >-
          ((pgcrawl:burn_rate:1h > 14.4 and pgcrawl:burn_rate:5m > 14.4)
            or (pgcrawl:burn_rate:6h > 6 and pgcrawl:burn_rate:30m > 6))
          and pgcrawl:bad_events:increase1h >= 10
        labels: {severity: page}
        annotations:
          summary: "At this rate, the month's {{ $labels.objective }} budget is gone within five days"
          runbook: runbooks.md#budget-burning
      - alert: PgcrawlBudgetBurningSlowly
        expr: pgcrawl:burn_rate:3d > 1 and pgcrawl:burn_rate:6h > 1
        for: 1h
        labels: {severity: ticket}
        annotations:
          summary: "At this rate, the {{ $labels.objective }} budget does not last the month"
          runbook: runbooks.md#budget-burning
      - alert: PgcrawlPagesStale
        expr: pgcrawl_objective_actual_ratio{objective="freshness"} < pgcrawl_objective_target_ratio
        for: 1h
        labels: {severity: ticket}
        annotations:
          summary: "Only {{ $value | humanizePercentage }} of the pages are fresh"
          runbook: runbooks.md#pages-stale

  - name: pgcrawl-causes
    rules:
      - alert: PgcrawlErrorSpike
        expr: pgcrawl:failed_attempts:ratio_rate5m > 0.1 and sum(increase(pgcrawl_failed_attempts_total[5m])) >= 10
        labels: {severity: page}
        annotations:
          summary: "{{ $value | humanizePercentage }} of attempts fail"
          runbook: runbooks.md#error-spike
      # An open breaker lets so few requests through that their errors make no spike.
      - alert: PgcrawlSitesDown
        expr: max(pgcrawl_domains_down) > 0.25 * sum(pgcrawl_pool_turns)
        for: 3m
        labels: {severity: ticket}
        annotations:
          summary: "Domains that have stopped answering: {{ $value }}"
          runbook: runbooks.md#error-spike
      - alert: PgcrawlBacklogRising
        expr: pgcrawl_frontier_lag_seconds > 900 and delta(pgcrawl_frontier_depth[30m]) >= 0
        for: 10m
        labels: {severity: ticket}
        annotations:
          summary: "The frontier does not shrink, and a domain has waited {{ $value | humanizeDuration }} for a worker"
          runbook: runbooks.md#backlog-rising
      - alert: PgcrawlIndexLag
        expr: pgcrawl_index_lag_seconds > 900
        for: 15m
        labels: {severity: ticket}
        annotations:
          summary: "Search is {{ $value | humanizeDuration }} behind"
          runbook: runbooks.md#index-lag
      - alert: PgcrawlDatabaseSaturated
        expr: >-
          max(pgcrawl_database_connections / pgcrawl_database_connections_limit) > 0.85
          or sum(pgcrawl_workers_strained{cause=~"database|disk"}) > 0
          or pgcrawl:commit_duration_seconds:p95_rate5m > 1
        for: 5m
        labels: {severity: page}
        annotations:
          summary: Postgres is short of connections or disk, or commits are slow
          runbook: runbooks.md#database-saturation
      - alert: PgcrawlBrowsersDown
        expr: pgcrawl_urls_awaiting_browser > 0
        for: 3m
        labels: {severity: page}
        annotations:
          summary: "URLs that wait for a browser: {{ $value }}"
          runbook: runbooks.md#browsers-down
      - alert: PgcrawlStalled
        expr: >-
          max(pgcrawl_frontier_depth) > 0
          and on () (absent(pgcrawl_workers) or pgcrawl_beat_up == 0 or pgcrawl_broker_up == 0
            or (pgcrawl_frontier_lag_seconds > 900 and on () sum(rate(pgcrawl_attempts_total[15m])) == 0))
        for: 2m
        labels: {severity: page}
        annotations:
          summary: URLs wait, but nothing fetches them
          runbook: runbooks.md#stalled
      - alert: PgcrawlDatabaseDown
        expr: pgcrawl_database_up == 0
        for: 1m
        labels: {severity: page}
        annotations:
          summary: "`pgcrawl serve` cannot read the database"
          runbook: runbooks.md#no-metrics
      - alert: PgcrawlNoMetrics
        expr: absent(pgcrawl_database_up)
        for: 3m
        labels: {severity: page}
        annotations:
          summary: "Prometheus cannot scrape `pgcrawl serve`, so no other alert can fire"
          runbook: runbooks.md#no-metrics
