"""What `status`, `why` and the progress line read. None of it scans the frontier."""

from collections.abc import Sequence

from sqlalchemy import Connection, text

from models.database import AnyRow, to_json
from models.queries.fleet import BEAT_LOCK, IS_ALIVE

_CRAWLS = text("""
    SELECT c.name, c.run, c.detail, c.started_at, c.finished_at, c.total_rate_limit, c.total_concurrency,
           CASE WHEN c.state = 'running' AND k.attended_until <= now() THEN 'interrupted' ELSE c.state END AS state,
           k.attended_until > now() AS attended,
           (SELECT coalesce(json_agg(json_build_array(state, reason, urls) ORDER BY urls DESC), '[]') FROM (
                SELECT state, reason, sum(urls) AS urls FROM engine.tallies WHERE crawl = c.name
                GROUP BY 1, 2 HAVING sum(urls) <> 0) totals) AS tallies
    FROM crawls c LEFT JOIN engine.controls k ON k.crawl = c.name
    WHERE c.name = coalesce(:crawl, c.name) ORDER BY c.started_at, c.name
""")

_WORKERS = text(f"""
    SELECT name, version, queues, slots, max_slots, pressure,
           (SELECT count(*) FROM engine.turns t WHERE t.worker = w.name) AS turns
    FROM engine.workers w WHERE {IS_ALIVE} ORDER BY name
""")

_BEAT_LEADS = text(f"""
    SELECT EXISTS (SELECT FROM pg_locks WHERE locktype = 'advisory' AND objid = {BEAT_LOCK} AND granted
                   AND database = (SELECT oid FROM pg_database WHERE datname = current_database()))
""")

_DOMAINS = text("""
    SELECT b.domain, b.crawl, d.rate_limit, d.concurrency, d.queue, coalesce(d.paused, false) AS paused,
           t.worker, t.crawl AS turn_crawl, t.claim IS NULL AND t.dispatched_at IS NOT NULL AS queued,
           extract(epoch FROM b.due_at - now())::float AS due_in,
           coalesce(h.crawl_delay, 0) AS crawl_delay, coalesce(h.slowdown, 0) AS slowdown,
           extract(epoch FROM h.blocked_until - now())::float AS blocked_for,
           extract(epoch FROM now() - h.down_since)::float AS down_for,
           (SELECT json_agg(json_build_array(c.name, c.rate_limit, c.concurrency))
            FROM engine.backlogs o JOIN crawls c ON c.name = o.crawl
            WHERE o.domain = b.domain AND o.due_at IS NOT NULL
              AND (o.crawl = b.crawl OR o.crawl IN (SELECT name FROM engine.active_crawls))) AS crawls
    FROM (SELECT * FROM engine.backlogs WHERE crawl = :crawl AND due_at IS NOT NULL ORDER BY due_at LIMIT :limit) b
    LEFT JOIN domains d ON d.name = b.domain
    LEFT JOIN engine.turns t ON t.domain = b.domain
    LEFT JOIN engine.hosts h ON h.domain = b.domain
    ORDER BY b.due_at
""")

# A domain that has been due for a while, that a worker could serve, and whose turn has not begun.
_WAITS_FOR_WORKER = text("""
    SELECT EXISTS (
        SELECT FROM engine.backlogs b
        WHERE b.crawl = :crawl AND b.due_at < now() - interval '1 second'
          AND NOT EXISTS (SELECT FROM engine.turns t WHERE t.domain = b.domain AND t.claim IS NOT NULL)
          AND NOT EXISTS (SELECT FROM domains d WHERE d.name = b.domain AND d.paused))
""")

_AT_TOTAL_CAP = text("""
    SELECT c.total_concurrency <= (SELECT sum(lanes) FROM engine.turns WHERE crawl = c.name)
           OR (c.total_rate_limit IS NOT NULL AND c.next_ticket_at > now())
    FROM engine.active_crawls c WHERE c.name = :crawl
""")

_URL = text("""
    SELECT f.crawl, f.url, f.state, f.reason, f.detail, f.depth, f.parent, f.attempts, f.crashes, f.due_at, f.domain,
           coalesce((SELECT paused FROM domains WHERE name = f.domain), false) AS domain_paused,
           (SELECT worker FROM engine.turns t WHERE t.domain = f.domain AND t.token = f.token) AS worker,
           (SELECT coalesce(json_agg(x ORDER BY x.id), '[]') FROM (
                SELECT id, run, fetched_at, status, error, location FROM engine.fetches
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


def beat_leads(connection: Connection) -> bool:
    return bool(connection.scalar(_BEAT_LEADS))


def domains(connection: Connection, crawl: str, limit: int) -> Sequence[AnyRow]:
    """The crawl's domains that have URLs left, soonest first."""
    return connection.execute(_DOMAINS, {"crawl": crawl, "limit": limit}).all()


def waits_for_worker(connection: Connection, crawl: str) -> bool:
    return bool(connection.scalar(_WAITS_FOR_WORKER, {"crawl": crawl}))


def at_total_cap(connection: Connection, crawl: str) -> bool:
    return bool(connection.scalar(_AT_TOTAL_CAP, {"crawl": crawl}))


def url_rows(connection: Connection, domain: str, digests: dict[str, str], spellings: list[str]) -> Sequence[AnyRow]:
    """A URL's row in every crawl, by its digest there. Seeds that were not admitted are found by their spelling.

    So are requests with another method or a body, but only as a last resort, since that reads all the domain's rows.
    """
    values = {"domain": domain, "digests": to_json(digests), "spellings": spellings}
    found = connection.execute(_URL, values | {"by_text": ""}).all()
    return found or connection.execute(_URL, values | {"by_text": domain}).all()
