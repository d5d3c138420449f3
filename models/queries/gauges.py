"""How full and how far behind the whole system is, right now. Nothing here reads more than a sample of the frontier."""

from sqlalchemy import Connection, text

from models.database import AnyRow

MOST_DOMAINS_COUNTED = 10_000
_FRESHNESS_SAMPLE = 5_000

_URLS = text("SELECT state, sum(urls)::bigint FROM engine.tallies GROUP BY 1")

# A domain that is being served, or that a pause or a crawl's total limits hold back, is not late.
_FRONTIER = text(f"""
    SELECT coalesce(sum(urls) FILTER (WHERE state IN ('pending', 'leased')), 0)::bigint AS depth,
           coalesce(sum(urls) FILTER (WHERE reason = 'no_browser' AND state IN ('pending', 'leased')), 0)::bigint
               AS awaiting_browser,
           (SELECT coalesce(extract(epoch FROM now() - min(b.due_at)), 0)::float
            FROM engine.active_crawls c CROSS JOIN LATERAL (
                SELECT due_at FROM engine.backlogs b WHERE b.crawl = c.name AND b.due_at < now()
                  AND (SELECT claim FROM engine.turns t WHERE t.domain = b.domain) IS NULL
                  AND (SELECT paused FROM domains d WHERE d.name = b.domain) IS NOT TRUE
                ORDER BY due_at LIMIT 1) b
            WHERE c.total_rate_limit IS NULL AND c.total_concurrency IS NULL) AS lag,
           (SELECT count(*) FROM engine.turns WHERE claim IS NULL) AS queued_turns,
           (SELECT count(*) FROM (
                SELECT domain FROM engine.hosts WHERE down_since IS NOT NULL
                ORDER BY down_since DESC LIMIT {MOST_DOMAINS_COUNTED}) h
            WHERE (SELECT 1 FROM engine.backlogs b WHERE b.domain = h.domain AND b.due_at IS NOT NULL
                     AND b.crawl IN (SELECT name FROM engine.active_crawls) LIMIT 1) IS NOT NULL) AS domains_down
    FROM engine.tallies WHERE crawl IN (SELECT name FROM engine.active_crawls)
""")

_DATABASE = text("""
    SELECT (SELECT sum(numbackends)::int FROM pg_stat_database) AS connections,
           current_setting('max_connections')::int AS connections_limit,
           pg_database_size(current_database()) AS size_bytes,
           count(*) FILTER (WHERE wait_event_type = 'Lock') AS lock_waits,
           greatest(extract(epoch FROM now() - min(xact_start)), 0)::float AS oldest_transaction_seconds
    FROM pg_stat_activity WHERE datname = current_database() AND backend_type = 'client backend'
""")

# Nobody expects a crawl that was made once, and is over, to stay fresh.
_KEPT_FRESH = """
    SELECT name FROM crawls WHERE state <> 'cancelled' AND (state <> 'finished' OR run > 1 OR recrawl_seconds > 0)
"""
_FRONTIER_SIZE = text(f"""
    SELECT sum(urls)::bigint, sum(urls) FILTER (WHERE state <> 'skipped' AND crawl IN ({_KEPT_FRESH}))::bigint
    FROM engine.tallies
""")
_FRESH_SHARE = text(f"""
    SELECT avg((x.fetched_at > now() - make_interval(secs => :seconds))::int)::float
    FROM frontier f TABLESAMPLE SYSTEM (:percent) CROSS JOIN LATERAL (
        SELECT fetched_at FROM engine.fetches
        WHERE (crawl, domain, digest, id) = (f.crawl, f.domain, f.digest, f.fetch_id) OFFSET 0
    ) x
    WHERE f.change <> 'removed' AND f.crawl = ANY (ARRAY({_KEPT_FRESH}))
""")
_MOST_ROWS_SAMPLED = 200_000

_LIMIT_TIME = text("SELECT set_config('statement_timeout', :milliseconds, true), set_config('jit', 'off', true)")


def urls_by_state(connection: Connection) -> dict[str, int]:
    return dict(connection.execute(_URLS).all())


def frontier(connection: Connection) -> AnyRow:
    return connection.execute(_FRONTIER).one()


def database(connection: Connection) -> AnyRow:
    return connection.execute(_DATABASE).one()


def fresh_share(connection: Connection, seconds: float) -> float | None:
    """Of the pages of the crawls that are to stay fresh, or of a sample if there are many."""
    rows, wanted = connection.execute(_FRONTIER_SIZE).one()
    if not wanted:
        return None
    percent = 100 * min(1, _FRESHNESS_SAMPLE / wanted, _MOST_ROWS_SAMPLED / rows)
    share: float | None = connection.scalar(_FRESH_SHARE, {"seconds": seconds, "percent": percent})
    return share


def limit_time(connection: Connection, seconds: float) -> None:
    """For each statement of this transaction."""
    connection.execute(_LIMIT_TIME, {"milliseconds": str(int(seconds * 1000))})
