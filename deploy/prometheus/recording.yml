groups:
  - name: pgcrawl-signals
    rules:
      - record: pgcrawl:attempts:rate5m
        expr: sum by (version, kind) (rate(pgcrawl_attempts_total[5m]))
      - record: pgcrawl:errors:rate5m
        expr: sum by (version, kind) (rate(pgcrawl_errors_total[5m]))
      - record: pgcrawl:failed_attempts:ratio_rate5m
        expr: sum(rate(pgcrawl_failed_attempts_total[5m])) / sum(rate(pgcrawl_attempts_total[5m]))
      - record: pgcrawl:url_duration_seconds:p95_rate5m
        expr: histogram_quantile(0.95, sum by (le) (rate(pgcrawl_url_duration_seconds_bucket[5m])))
      - record: pgcrawl:search_duration_seconds:p95_rate5m
        expr: histogram_quantile(0.95, sum by (le) (rate(pgcrawl_search_duration_seconds_bucket[5m])))
      - record: pgcrawl:commit_duration_seconds:p95_rate5m
        expr: histogram_quantile(0.95, sum by (le) (rate(pgcrawl_commit_duration_seconds_bucket[5m])))

  # At a burn rate of 1, an error budget lasts exactly its 30 days. The targets come from pgcrawl's settings.
  - name: pgcrawl-burn-rates
    rules:
      - record: pgcrawl:error_budget:ratio
        expr: 1 - max by (objective) (pgcrawl_objective_target_ratio)

      - record: pgcrawl:burn_rate:5m
        labels: {objective: availability}
        expr: >-
          sum(rate(pgcrawl_failed_attempts_total[5m])) / sum(rate(pgcrawl_attempts_total[5m]))
          / on () pgcrawl:error_budget:ratio{objective="availability"}
      - record: pgcrawl:burn_rate:30m
        labels: {objective: availability}
        expr: >-
          sum(rate(pgcrawl_failed_attempts_total[30m])) / sum(rate(pgcrawl_attempts_total[30m]))
          / on () pgcrawl:error_budget:ratio{objective="availability"}
      - record: pgcrawl:burn_rate:1h
        labels: {objective: availability}
        expr: >-
          sum(rate(pgcrawl_failed_attempts_total[1h])) / sum(rate(pgcrawl_attempts_total[1h]))
          / on () pgcrawl:error_budget:ratio{objective="availability"}
      - record: pgcrawl:burn_rate:6h
        labels: {objective: availability}
        expr: >-
          sum(rate(pgcrawl_failed_attempts_total[6h])) / sum(rate(pgcrawl_attempts_total[6h]))
          / on () pgcrawl:error_budget:ratio{objective="availability"}
      - record: pgcrawl:burn_rate:3d
        labels: {objective: availability}
        expr: >-
          sum(rate(pgcrawl_failed_attempts_total[3d])) / sum(rate(pgcrawl_attempts_total[3d]))
          / on () pgcrawl:error_budget:ratio{objective="availability"}
      - record: pgcrawl:bad_events:increase1h
        labels: {objective: availability}
        expr: sum(increase(pgcrawl_failed_attempts_total[1h]))

      - record: pgcrawl:burn_rate:5m
        labels: {objective: latency}
        expr: >-
          sum(rate(pgcrawl_slow_urls_total[5m])) / sum(rate(pgcrawl_url_duration_seconds_count[5m]))
          / on () pgcrawl:error_budget:ratio{objective="latency"}
      - record: pgcrawl:burn_rate:30m
        labels: {objective: latency}
        expr: >-
          sum(rate(pgcrawl_slow_urls_total[30m])) / sum(rate(pgcrawl_url_duration_seconds_count[30m]))
          / on () pgcrawl:error_budget:ratio{objective="latency"}
      - record: pgcrawl:burn_rate:1h
        labels: {objective: latency}
        expr: >-
          sum(rate(pgcrawl_slow_urls_total[1h])) / sum(rate(pgcrawl_url_duration_seconds_count[1h]))
          / on () pgcrawl:error_budget:ratio{objective="latency"}
      - record: pgcrawl:burn_rate:6h
        labels: {objective: latency}
        expr: >-
          sum(rate(pgcrawl_slow_urls_total[6h])) / sum(rate(pgcrawl_url_duration_seconds_count[6h]))
          / on () pgcrawl:error_budget:ratio{objective="latency"}
      - record: pgcrawl:burn_rate:3d
        labels: {objective: latency}
        expr: >-
          sum(rate(pgcrawl_slow_urls_total[3d])) / sum(rate(pgcrawl_url_duration_seconds_count[3d]))
          / on () pgcrawl:error_budget:ratio{objective="latency"}
      - record: pgcrawl:bad_events:increase1h
        labels: {objective: latency}
        expr: sum(increase(pgcrawl_slow_urls_total[1h]))
