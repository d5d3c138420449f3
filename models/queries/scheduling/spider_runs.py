"""Which worker hosts the process of a spider's run, and how far that run's lifecycle has come."""

from collections.abc import Sequence
from typing import Any

from sqlalchemy import Connection, text

from models.database import AnyRow, to_json
from models.pipeline import Executor
from models.queries.scheduling.fleet import HAS_SPIDER, IS_ALIVE
from models.queries.scheduling.runs import IS_FULL, IS_IDLE, OPEN_URLS
from models.records import SpiderNews

# The turns of the last process must have ended, so that the next one starts from the last state that they saved.
NEEDS_HOST = f"""
    c.state = 'running' AND c.spider IS NOT NULL AND (c.has_lifecycle OR c.one_process)
    AND EXISTS (SELECT FROM engine.active_crawls WHERE name = c.name)
    AND NOT EXISTS (SELECT FROM engine.spider_runs s WHERE s.crawl = c.name AND (
        s.expires_at > now() OR s.phase = 'closed' AND (s.close_reason IS NOT NULL OR {OPEN_URLS} = 0)))
    AND NOT (c.one_process AND EXISTS (SELECT FROM engine.turns WHERE crawl = c.name AND claim IS NOT NULL))"""

# The key keeps two workers from hosting one run. A worker with queues of its own leaves it to one that serves all.
_CLAIM = text(f"""
    INSERT INTO engine.spider_runs AS s (crawl, worker, token, expires_at)
    SELECT c.name, w.name, gen_random_uuid(), clock_timestamp() + make_interval(secs => :seconds)
    FROM crawls c JOIN engine.workers w ON w.name = :worker AND {HAS_SPIDER}
    WHERE {NEEDS_HOST} AND c.name <> ALL (CAST(:hosted AS text[])) AND (w.queues IS NULL OR NOT EXISTS (
        SELECT FROM engine.workers w WHERE w.queues IS NULL AND {IS_ALIVE} AND {HAS_SPIDER}))
    ORDER BY random() LIMIT 1
    ON CONFLICT (crawl) DO UPDATE
    SET (worker, token, expires_at) = (excluded.worker, excluded.token, excluded.expires_at),
        phase = CASE s.phase WHEN 'closed' THEN 'crawling' ELSE s.phase END
    WHERE (s.expires_at > now()) IS NOT TRUE
    RETURNING crawl, token::text, phase, idle_calls, state, state_version, settled_state, fault,
              (SELECT run FROM crawls WHERE name = s.crawl) AS run
""")

_RENEW = text("""
    UPDATE engine.spider_runs s SET expires_at = clock_timestamp() + make_interval(secs => :seconds)
    FROM json_to_recordset(:runs) AS r(crawl text, token uuid) WHERE (s.crawl, s.token) = (r.crawl, r.token)
""")

_HELD = "s.crawl = :crawl AND s.token = CAST(:token AS uuid)"
_RELEASE = text(f"UPDATE engine.spider_runs s SET (worker, token, expires_at) = (NULL, NULL, NULL) WHERE {_HELD}")

_STATUS = text(f"""
    SELECT {OPEN_URLS} AS open_urls,
           {IS_IDLE} AND NOT EXISTS (SELECT FROM engine.roots WHERE crawl = c.name AND reviews_left > 0) AS is_idle,
           c.state = 'cancelled' OR EXISTS (SELECT FROM engine.active_crawls WHERE name = c.name) AS may_go_on,
           CASE WHEN c.state = 'cancelled' THEN 'cancelled'
                ELSE coalesce(s.close_reason, CASE WHEN {IS_FULL} THEN 'max_pages' END) END AS close_reason
    FROM engine.spider_runs s JOIN crawls c ON c.name = s.crawl
    WHERE {_HELD} AND c.state <> 'finished' AND NOT EXISTS (
        SELECT FROM engine.controls WHERE crawl = c.name AND attended_until < now() - interval '10 minutes')
""")

_ADVANCE = text(f"""
    UPDATE engine.spider_runs s
    SET phase = coalesce(:phase, phase), idle_calls = :idle_calls, fault = coalesce(fault, :fault)
    WHERE {_HELD}
""")

# A turn of the last run may still commit when the next has begun. Turns may also commit states out of order.
_SAVE_NEWS = text("""
    INSERT INTO engine.spider_runs AS s (crawl, state, state_version, settled_state, close_reason)
    SELECT DISTINCT ON (crawl) crawl, n.state, state_version, settled_state, max(close_reason) OVER (PARTITION BY crawl)
    FROM json_to_recordset(:news) AS n(
        crawl text, run int, state text, state_version bigint, settled_state text, close_reason text)
    WHERE run = (SELECT run FROM crawls WHERE name = n.crawl)
    ORDER BY crawl, state_version DESC
    ON CONFLICT (crawl) DO UPDATE
    SET state = CASE WHEN excluded.state_version > s.state_version THEN excluded.state ELSE s.state END,
        settled_state = CASE WHEN excluded.state_version >= s.state_version THEN excluded.settled_state
                             ELSE s.settled_state END,
        state_version = greatest(s.state_version, excluded.state_version),
        close_reason = coalesce(s.close_reason, excluded.close_reason)
""")


def claim(connection: Connection, worker: str, seconds: float, hosted: list[str]) -> AnyRow | None:
    """A run whose spider the worker has announced, and that no worker hosts."""
    return connection.execute(_CLAIM, {"worker": worker, "seconds": seconds, "hosted": hosted}).first()


def renew(connection: Connection, claims: Sequence[AnyRow], seconds: float) -> None:
    runs = [{"crawl": held.crawl, "token": held.token} for held in claims]
    connection.execute(_RENEW, {"runs": to_json(runs), "seconds": seconds})


def _key(held: AnyRow) -> dict[str, Any]:
    return {"crawl": held.crawl, "token": held.token}


def release(connection: Connection, held: AnyRow) -> None:
    connection.execute(_RELEASE, _key(held))


def status(connection: Connection, held: AnyRow) -> AnyRow | None:
    """None if the claim is lost, the run is over, or its command was interrupted long ago."""
    return connection.execute(_STATUS, _key(held)).first()


def advance(connection: Connection, held: AnyRow, phase: str | None, idle_calls: int, fault: str | None) -> bool:
    """Returns whether the claim still holds. If not, the transaction must be rolled back."""
    values = _key(held) | {"phase": phase, "idle_calls": idle_calls, "fault": fault}
    return connection.execute(_ADVANCE, values).rowcount > 0


def save_news(connection: Executor, news: list[tuple[str, int, SpiderNews]]) -> None:
    """Each with its crawl and run."""
    if news:
        rows = [one._asdict() | {"crawl": crawl, "run": run} for crawl, run, one in news]
        connection.execute(_SAVE_NEWS, {"news": to_json(rows)})
