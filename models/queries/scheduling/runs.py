"""Ending a run, and reopening one that got new URLs."""

from collections.abc import Sequence

from sqlalchemy import Connection, text

from models.database import AnyRow
from models.queries import crawls_in

OPEN_URLS = (
    "coalesce((SELECT sum(urls) FROM engine.tallies WHERE crawl = c.name AND state IN ('pending', 'leased')), 0)"
)
IS_IDLE = f"""{OPEN_URLS} = 0 AND NOT EXISTS (SELECT FROM engine.turns WHERE crawl = c.name)
                                AND NOT EXISTS (SELECT FROM engine.sightings WHERE crawl = c.name)"""
IS_FULL = "c.max_pages <= (SELECT sum(urls) FROM engine.tallies WHERE crawl = c.name AND state = 'done')"
_MAY_FINISH = f"""{IS_IDLE} AND (NOT c.has_lifecycle OR c.spider IS NULL
    OR EXISTS (SELECT FROM engine.spider_runs WHERE crawl = c.name AND phase = 'closed'))"""

# Each of these reads a partial index, so crawls that have finished for good cost nothing.
_WATCHED = f"""
    SELECT name FROM crawls WHERE state = 'running' OR recrawl_seconds IS NOT NULL
    UNION SELECT crawl FROM engine.tallies WHERE state IN ('pending', 'leased')
    UNION SELECT crawl FROM engine.controls WHERE recrawl_seconds IS NOT NULL OR rescheduling IS NOT NULL
    UNION {crawls_in("engine.roots", "reviews_left > 0", "reviews_left")}"""

_NEEDING_CARE = text(f"""
    SELECT * FROM (
        SELECT c.name, c.state, c.scope, {IS_IDLE} AS is_idle,
               {OPEN_URLS} AS open_urls,
               coalesce((SELECT max(reviews_left) FROM engine.roots WHERE crawl = c.name AND reviews_left > 0), 0)
                   AS reviews_left,
               {IS_FULL} AS is_full, {_MAY_FINISH} AS may_finish,
               (SELECT close_reason FROM engine.spider_runs WHERE crawl = c.name) IS NOT NULL AS is_closed,
               coalesce((SELECT sum(urls) FROM engine.tallies WHERE crawl = c.name AND reason = 'deferred'), 0)
                   AS deferred,
               c.recrawl_seconds IS NOT NULL AND (
                   SELECT min(revisit_at) FROM frontier WHERE crawl = c.name AND revisit_at IS NOT NULL) <= now()
                   AS has_revisits,
               k.releasing, c.recrawl_seconds,
               c.recrawl_seconds IS DISTINCT FROM k.recrawl_seconds OR k.rescheduling IS NOT NULL AS is_rescheduling,
               CASE WHEN c.recrawl_seconds IS NOT DISTINCT FROM k.recrawl_seconds THEN k.rescheduling END AS place
        FROM ({_WATCHED}) watched
        CROSS JOIN LATERAL (SELECT * FROM crawls WHERE name = watched.name AND state <> 'paused' OFFSET 0) c
        LEFT JOIN LATERAL (SELECT * FROM engine.controls WHERE crawl = c.name OFFSET 0) k ON true
    ) c
    WHERE CASE c.state
        WHEN 'running' THEN is_idle OR is_full OR is_closed OR reviews_left > 1 OR has_revisits OR is_rescheduling
                            OR deferred > 0 AND (releasing OR deferred = open_urls)
        WHEN 'finished' THEN open_urls > 0 OR reviews_left > 0 OR has_revisits OR is_rescheduling
        ELSE open_urls > 0 END
    ORDER BY name <= :after, name
""")


# Both skip a row that a user's open transaction holds, and check again under the lock.
_LOCK_CRAWL = text("SELECT state FROM crawls WHERE name = :crawl FOR UPDATE SKIP LOCKED")
_FINISH = text(f"""
    UPDATE crawls c SET state = 'finished', finished_at = now(),
        detail = (SELECT coalesce(fault, 'the spider was closed early: ' || close_reason)
                  FROM engine.spider_runs WHERE crawl = c.name)
    WHERE name = :crawl AND {_MAY_FINISH}
""")
_REOPEN = text("UPDATE crawls SET state = 'running', detail = NULL, finished_at = NULL WHERE name = :crawl")
_DETACH = text("UPDATE engine.controls SET attended_until = NULL WHERE crawl = :crawl")

_PAUSE_ALL = text("""
    UPDATE crawls SET state = 'paused', detail = :detail
    WHERE name = ANY (ARRAY(SELECT name FROM crawls WHERE state = 'running' FOR UPDATE SKIP LOCKED))
    RETURNING name
""")
_RESUME_ALL = text("""
    UPDATE crawls SET state = 'running', detail = NULL
    WHERE name = ANY (ARRAY(SELECT name FROM crawls WHERE state = 'paused' AND detail = :detail FOR UPDATE SKIP LOCKED))
    RETURNING name
""")


def crawls_needing_care(connection: Connection, after: str = "") -> Sequence[AnyRow]:
    """By name, beginning after the given one and going round."""
    return connection.execute(_NEEDING_CARE, {"after": after}).all()


def finish(connection: Connection, crawl: str) -> bool:
    values = {"crawl": crawl}
    if connection.scalar(_LOCK_CRAWL, values) != "running" or not connection.execute(_FINISH, values).rowcount:
        return False
    # Seeds that arrive later must not wait for the command that watched this run.
    connection.execute(_DETACH, values)
    return True


def reopen(connection: Connection, crawl: str) -> None:
    if connection.scalar(_LOCK_CRAWL, {"crawl": crawl}) == "finished":
        connection.execute(_REOPEN, {"crawl": crawl})


def pause_all(connection: Connection, detail: str) -> list[str]:
    return list(connection.scalars(_PAUSE_ALL, {"detail": detail}))


def resume_all(connection: Connection, detail: str) -> list[str]:
    """Resumes the crawls that were paused with this detail."""
    return list(connection.scalars(_RESUME_ALL, {"detail": detail}))
