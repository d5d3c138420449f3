"""Folding the triggers' logs into what beat reads, so that it never scans the frontier."""

from sqlalchemy import Connection, text

from models.database import AnyRow
from models.queries.scheduling.spider_runs import NEEDS_HOST


def same_backlog(target: str, given: str) -> str:
    """A join condition that can only be looked up, like `frontier.same_url`."""
    return f"{target}.domain = ANY (ARRAY[{given}.domain]) AND {target}.crawl = {given}.crawl"


_CHORES = text(f"""
    SELECT (SELECT id FROM frontier WHERE state = 'pending' AND NOT admitted ORDER BY id LIMIT 1) IS NOT NULL AS seeds,
           EXISTS (SELECT FROM engine.sightings) AS link_updates,
           EXISTS (SELECT FROM engine.wakeups) AS wakeups,
           EXISTS (SELECT FROM engine.turns WHERE expires_at < now()) AS expired,
           EXISTS (SELECT FROM engine.strays) AS strays,
           EXISTS (SELECT FROM crawls c WHERE {NEEDS_HOST}) AS unhosted,
           EXISTS (SELECT FROM crawls WHERE state = 'running') AS running
""")

# Sorted as ending turns sort their locks. The backlog's own rest outlasts a wake-up.
_FOLD_NEW_URLS = text("""
    WITH taken AS (
        DELETE FROM engine.wakeups WHERE id = ANY (ARRAY(
            SELECT id FROM engine.wakeups WHERE due_at IS NOT NULL ORDER BY id LIMIT 10000 FOR UPDATE SKIP LOCKED))
        RETURNING *
    )
    INSERT INTO engine.backlogs AS b (domain, crawl, due_at)
    SELECT domain, crawl, min(due_at) FROM taken GROUP BY domain, crawl ORDER BY domain, crawl
    ON CONFLICT (domain, crawl) DO UPDATE SET due_at = greatest(excluded.due_at, b.not_before)
    WHERE b.due_at IS NULL OR greatest(excluded.due_at, b.not_before) < b.due_at
""")

# A rest was worked out under the old limit. The next turn works it out again from the host's last request.
_FOLD_NEW_LIMITS = text(f"""
    WITH taken AS (
        DELETE FROM engine.wakeups WHERE id = ANY (ARRAY(
            SELECT id FROM engine.wakeups WHERE due_at IS NULL ORDER BY id LIMIT 10000 FOR UPDATE SKIP LOCKED))
        RETURNING *
    ), resting AS (
        SELECT DISTINCT b.* FROM taken CROSS JOIN LATERAL (
            SELECT domain, crawl FROM engine.backlogs WHERE domain = taken.domain AND not_before > now()
            UNION ALL
            SELECT domain, crawl FROM engine.backlogs
            WHERE crawl = taken.crawl AND due_at > now() AND not_before > now() OFFSET 0
        ) b
    )
    UPDATE engine.backlogs b SET not_before = NULL, due_at = CASE WHEN b.due_at IS NOT NULL THEN now() END
    FROM resting WHERE {same_backlog("b", "resting")}
""")

_FOLD_TALLIES_OF = """
    WITH taken AS (
        DELETE FROM engine.tallies WHERE crawl = ANY (ARRAY(
            SELECT crawl FROM engine.tallies WHERE {crawls}
            GROUP BY crawl HAVING count(*) > count(DISTINCT (state, reason))))
        RETURNING *
    )
    INSERT INTO engine.tallies (crawl, state, reason, urls)
    SELECT crawl, state, reason, sum(urls) FROM taken GROUP BY 1, 2, 3 HAVING sum(urls) <> 0
"""
_FOLD_ALL_TALLIES = text(_FOLD_TALLIES_OF.format(crawls="true"))
# A URL that is fetched has been open, and that tally stays until it is folded.
_IS_AT_WORK = "crawl = ANY (ARRAY(SELECT DISTINCT crawl FROM engine.tallies WHERE state IN ('pending', 'leased')))"
_FOLD_TALLIES = text(_FOLD_TALLIES_OF.format(crawls=_IS_AT_WORK))


def chores(connection: Connection) -> AnyRow:
    """Which of beat's steps have anything to do."""
    return connection.execute(_CHORES).one()


def fold_wakeups(connection: Connection) -> None:
    connection.execute(_FOLD_NEW_URLS)
    connection.execute(_FOLD_NEW_LIMITS)


def fold_tallies(connection: Connection) -> None:
    connection.execute(_FOLD_TALLIES)


def fold_all_tallies(connection: Connection) -> None:
    """Also those of crawls that have finished, which only a user changes."""
    connection.execute(_FOLD_ALL_TALLIES)
