"""What `status`, `why` and the progress line read. Only the summary of a spider's run scans the frontier."""

from collections.abc import Sequence

from sqlalchemy import Connection, text

from models.database import AnyRow, to_json
from models.queries.fleet import HAS_SPIDER, IS_ALIVE
from models.queries.terms import OFFER
from models.reasons import SPIDER_FAULTS

MOST_BACKLOG = 10_000
_SAMPLE = 20_000

_CRAWLS = text("""
    SELECT c.name, c.run, c.detail, c.started_at, c.finished_at, c.total_rate_limit, c.total_concurrency,
           c.spider, c.recrawl_seconds, c.render,
           CASE WHEN c.state = 'running' AND k.attended_until <= now() THEN 'interrupted' ELSE c.state END AS state,
           k.attended_until > now() AS attended,
           (SELECT coalesce(json_agg(json_build_array(state, reason, urls) ORDER BY urls DESC), '[]') FROM (
                SELECT state, reason, sum(urls) AS urls FROM engine.tallies WHERE crawl = c.name
                GROUP BY 1, 2 HAVING sum(urls) <> 0) totals) AS tallies
    FROM crawls c LEFT JOIN engine.controls k ON k.crawl = c.name
    WHERE c.name = coalesce(:crawl, c.name) ORDER BY c.started_at, c.name
""")

_WORKERS = text(f"""
    SELECT name, version, queues, slots, max_slots, pressure, cpu, memory,
           ARRAY(SELECT s FROM unnest(spiders) s WHERE NOT starts_with(s, 'crawl:')) AS spiders,
           (SELECT count(*) FROM engine.turns t WHERE t.worker = w.name) AS turns
    FROM engine.workers w WHERE {IS_ALIVE} ORDER BY name
""")

_DOMAIN_COLUMNS = f"""w.domain, w.crawl, d.rate_limit, d.concurrency, d.queue, coalesce(d.paused, false) AS paused,
           t.worker, t.crawl AS turn_crawl, t.claim IS NULL AND t.dispatched_at IS NOT NULL AS queued,
           extract(epoch FROM w.due_at - now())::float AS due_in,
           coalesce(h.crawl_delay, 0) AS crawl_delay, coalesce(h.slowdown, 0) AS slowdown,
           extract(epoch FROM h.blocked_until - now())::float AS blocked_for,
           extract(epoch FROM now() - h.down_since)::float AS down_for,
           (SELECT json_agg({OFFER}) FROM engine.backlogs b JOIN crawls c ON c.name = b.crawl
            WHERE b.domain = w.domain AND b.due_at IS NOT NULL
              AND (b.crawl = w.crawl OR b.crawl IN (SELECT name FROM engine.active_crawls))) AS crawls"""
_DOMAIN_JOINS = """LEFT JOIN domains d ON d.name = w.domain
    LEFT JOIN engine.turns t ON t.domain = w.domain
    LEFT JOIN engine.hosts h ON h.domain = w.domain"""
_DOMAINS = text(f"""
    SELECT {_DOMAIN_COLUMNS}
    FROM (SELECT * FROM engine.backlogs WHERE crawl = :crawl AND due_at IS NOT NULL ORDER BY due_at LIMIT :limit) w
    {_DOMAIN_JOINS}
    ORDER BY w.due_at
""")

# Each list comes from an index, and the backlog is counted only for those that are shown.
_IS_OPEN = "b.due_at IS NOT NULL AND b.crawl = ANY (:crawls)"
_PENDING = "SELECT FROM frontier WHERE crawl = w.crawl AND domain = w.domain AND state = 'pending' AND admitted"
_NOTABLE_DOMAINS = text(f"""
    WITH candidates AS (
        (SELECT 1 AS rank, b.crawl, b.domain, b.due_at FROM (
            SELECT domain FROM engine.hosts WHERE down_since IS NOT NULL ORDER BY down_since DESC LIMIT 1000
         ) h JOIN engine.backlogs b USING (domain) WHERE :prefix = '' AND {_IS_OPEN} LIMIT :limit / 2)
        UNION ALL
        (SELECT 2, b.crawl, b.domain, b.due_at FROM engine.turns JOIN engine.backlogs b USING (domain, crawl)
         WHERE :prefix = '' AND {_IS_OPEN} ORDER BY claimed_at LIMIT :limit)
        UNION ALL
        (SELECT 3, b.* FROM unnest(CAST(:crawls AS text[])) AS c(name) CROSS JOIN LATERAL (
            SELECT crawl, domain, due_at FROM engine.backlogs WHERE crawl = c.name AND due_at IS NOT NULL
            ORDER BY due_at LIMIT :limit
         ) b WHERE :prefix = '')
        UNION ALL
        (SELECT 4, b.crawl, b.domain, b.due_at FROM engine.backlogs b
         WHERE :prefix <> '' AND b.domain >= :prefix AND b.domain < :prefix || '~' AND {_IS_OPEN}
         ORDER BY b.domain LIMIT :limit)
    )
    SELECT {_DOMAIN_COLUMNS},
           (SELECT count(*) FROM (
                ({_PENDING} AND due_at IS NULL ORDER BY priority DESC, depth, id LIMIT {MOST_BACKLOG})
                UNION ALL ({_PENDING} AND due_at IS NOT NULL ORDER BY due_at LIMIT {MOST_BACKLOG})
                UNION ALL SELECT FROM frontier WHERE state = 'leased' AND token = t.token AND t.crawl = w.crawl
            ) urls) AS backlog
    FROM (SELECT crawl, domain, due_at FROM candidates GROUP BY 1, 2, 3 ORDER BY min(rank), due_at LIMIT :limit) w
    {_DOMAIN_JOINS}
    ORDER BY h.down_since IS NULL, w.domain, w.crawl
""")

_HAS_SPIDER = text(f"""
    SELECT EXISTS (SELECT FROM crawls c, engine.workers w WHERE c.name = :crawl AND {IS_ALIVE} AND {HAS_SPIDER})
""")

_FRESH_SHARE = text("""
    SELECT avg((x.fetched_at > now() - make_interval(secs => :seconds))::int)::float
    FROM frontier f TABLESAMPLE SYSTEM (:percent) CROSS JOIN LATERAL (
        SELECT fetched_at FROM engine.fetches
        WHERE (crawl, domain, digest, id) = (f.crawl, f.domain, f.digest, f.fetch_id) OFFSET 0
    ) x
    WHERE f.crawl = :crawl AND f.change <> 'removed'
""")

_ITEM_COUNT = text("""
    SELECT count(*) AS total, count(*) FILTER (WHERE run < (SELECT run FROM crawls WHERE name = :crawl)) AS older
    FROM items WHERE crawl = :crawl
""")
_FIRST_SPIDER_FAILURE = text("""
    SELECT url, detail FROM frontier WHERE crawl = :crawl AND reason = ANY (:reasons) AND state = 'failed'
    ORDER BY id LIMIT 1
""")

# A domain that has been due for a while, that a worker could serve, and whose turn has not begun.
_WAITS_FOR_WORKER = text("""
    SELECT EXISTS (
        SELECT FROM engine.backlogs b
        WHERE b.crawl = :crawl AND b.due_at < now() - interval '1 second'
          AND NOT EXISTS (SELECT FROM engine.turns t WHERE t.domain = b.domain AND t.claim IS NOT NULL)
          AND NOT EXISTS (SELECT FROM domains d WHERE d.name = b.domain AND d.paused))
""")

_WHY_NO_BROWSER = text("""
    SELECT f.detail FROM (
        SELECT domain FROM engine.backlogs WHERE crawl = :crawl AND due_at IS NOT NULL ORDER BY due_at LIMIT 100
    ) b CROSS JOIN LATERAL (
        SELECT reason, detail FROM frontier
        WHERE crawl = :crawl AND domain = b.domain AND state = 'pending' AND admitted AND due_at IS NOT NULL
        ORDER BY due_at LIMIT 10
    ) f
    WHERE f.reason = 'no_browser' LIMIT 1
""")

_AT_TOTAL_CAP = text("""
    SELECT c.total_concurrency <= (SELECT sum(lanes) FROM engine.turns WHERE crawl = c.name)
           OR (c.total_rate_limit IS NOT NULL AND c.next_ticket_at > now())
    FROM engine.active_crawls c WHERE c.name = :crawl
""")

_URL = text("""
    SELECT f.crawl, f.url, f.state, f.reason, f.detail, f.depth, f.parent, f.attempts, f.crashes, f.due_at, f.domain,
           f.method, f.callback, f.change, f.changed_run, f.revisit_at,
           (SELECT duplicate_of FROM engine.copies WHERE (crawl, domain, digest) = (f.crawl, f.domain, f.digest)),
           coalesce((SELECT paused FROM domains WHERE name = f.domain), false) AS domain_paused,
           (SELECT worker FROM engine.turns t WHERE t.domain = f.domain AND t.token = f.token) AS worker,
           (SELECT coalesce(json_agg(x ORDER BY x.id), '[]') FROM (
                SELECT id, run, fetched_at, seconds, worker, status, error, location, rendered FROM engine.fetches
                WHERE (crawl, domain, digest) = (f.crawl, f.domain, f.digest) ORDER BY id DESC LIMIT 10) x) AS fetches
    FROM (
        SELECT f.* FROM json_each_text(:digests) AS c(name, digest) JOIN frontier f
            ON f.crawl = c.name AND f.domain = :domain AND f.digest = c.digest::uuid
        UNION ALL
        SELECT f.* FROM crawls c JOIN frontier f
            ON f.crawl = c.name AND f.domain = :by_text AND f.url = ANY (:spellings)
    ) f
    ORDER BY f.crawl
""")


def crawls(connection: Connection, name: str | None = None) -> Sequence[AnyRow]:
    return connection.execute(_CRAWLS, {"crawl": name}).all()


def workers(connection: Connection) -> Sequence[AnyRow]:
    return connection.execute(_WORKERS).all()


def domains(connection: Connection, crawl: str, limit: int) -> Sequence[AnyRow]:
    """The crawl's domains that have URLs left, soonest first."""
    return connection.execute(_DOMAINS, {"crawl": crawl, "limit": limit}).all()


def notable_domains(connection: Connection, crawls: list[str], prefix: str, limit: int) -> Sequence[AnyRow]:
    """Those that begin with the prefix; without one, those that are down, being served, or next."""
    return connection.execute(_NOTABLE_DOMAINS, {"crawls": crawls, "prefix": prefix, "limit": limit}).all()


def waits_for_worker(connection: Connection, crawl: str) -> bool:
    return bool(connection.scalar(_WAITS_FOR_WORKER, {"crawl": crawl}))


def why_no_browser(connection: Connection, crawl: str) -> str | None:
    """As a worker put it."""
    detail: str | None = connection.scalar(_WHY_NO_BROWSER, {"crawl": crawl})
    return detail


def at_total_cap(connection: Connection, crawl: str) -> bool:
    return bool(connection.scalar(_AT_TOTAL_CAP, {"crawl": crawl}))


def any_worker_has_spider(connection: Connection, crawl: str) -> bool:
    return bool(connection.scalar(_HAS_SPIDER, {"crawl": crawl}))


def fresh_share(connection: Connection, crawl: str, seconds: float, pages: int) -> float | None:
    """Of the crawl's pages, or of a sample if there are many."""
    percent = min(100, 100 * _SAMPLE / max(pages, 1))
    share: float | None = connection.scalar(_FRESH_SHARE, {"crawl": crawl, "seconds": seconds, "percent": percent})
    return share


def item_count(connection: Connection, crawl: str) -> AnyRow:
    return connection.execute(_ITEM_COUNT, {"crawl": crawl}).one()


def first_spider_failure(connection: Connection, crawl: str) -> AnyRow | None:
    return connection.execute(_FIRST_SPIDER_FAILURE, {"crawl": crawl, "reasons": list(map(str, SPIDER_FAULTS))}).first()


def url_rows(connection: Connection, domain: str, digests: dict[str, str], spellings: list[str]) -> Sequence[AnyRow]:
    """A URL's row in every crawl, by its digest there. Seeds that were not admitted are found by their spelling.

    So are requests with another method or a body, but only as a last resort, since that reads all the domain's rows.
    """
    values = {"domain": domain, "digests": to_json(digests), "spellings": spellings}
    found = connection.execute(_URL, values | {"by_text": ""}).all()
    return found or connection.execute(_URL, values | {"by_text": domain}).all()
