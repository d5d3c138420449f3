"""Beat's steps within a run. Each takes one batch, so that a tick stays short."""

from sqlalchemy import Connection, text

from models.queries.results import NEVER

_BATCH = 5000

_REOPEN_REVISITS = text(f"""
    WITH due AS MATERIALIZED (
        SELECT crawl, domain, digest, state NOT IN ('pending', 'leased') AS is_closed FROM frontier
        WHERE crawl = :crawl AND revisit_at <= now() ORDER BY revisit_at LIMIT {_BATCH} FOR UPDATE SKIP LOCKED
    )
    UPDATE frontier f SET revisit_at = NULL, state = CASE WHEN is_closed THEN 'pending' ELSE f.state END,
        reason = CASE WHEN NOT is_closed THEN f.reason END, detail = CASE WHEN NOT is_closed THEN f.detail END,
        attempts = CASE WHEN is_closed THEN 0 ELSE f.attempts END
    FROM due WHERE (f.crawl, f.domain, f.digest) = (due.crawl, due.domain, due.digest)
""")

# The flag carries on into the next batch, although the URLs of this one are open by then.
_RELEASE_DEFERRED = text(f"""
    WITH held AS MATERIALIZED (
        SELECT crawl, domain, digest FROM frontier
        WHERE crawl = :crawl AND state = 'pending' AND admitted AND due_at IS NOT NULL AND reason = 'deferred'
        ORDER BY domain, due_at LIMIT {_BATCH} FOR UPDATE SKIP LOCKED
    ), released AS (
        UPDATE frontier f SET reason = NULL, due_at = nullif(f.due_at, {NEVER})
        FROM held WHERE (f.crawl, f.domain, f.digest) = (held.crawl, held.domain, held.digest)
    )
    INSERT INTO engine.controls (crawl, releasing) SELECT :crawl, count(*) = {_BATCH} FROM held
    ON CONFLICT (crawl) DO UPDATE SET releasing = excluded.releasing
""")

# A run that was cut short, or whose spider failed, has not shown that the pages that it missed are gone.
# Nor has one in which a URL failed with no last page to go on from: they may lie behind it, unless it was
# already failing when they were last reached.
_REMOVE_UNREACHED = text(f"""
    WITH gone AS MATERIALIZED (
        SELECT crawl, domain, digest FROM frontier f
        WHERE crawl = :crawl AND reason = 'not_reached' AND change <> 'removed' AND NOT EXISTS (
            SELECT FROM engine.tallies WHERE crawl = :crawl AND reason IN (
                'callback_error', 'callback_timeout', 'login_failed', 'crashed', 'store_refused', 'internal_error',
                'max_pages', 'max_pages_per_domain', 'max_seconds_per_domain', 'cancelled', 'address_refused')
            GROUP BY reason HAVING sum(urls) > 0)
          AND (SELECT sum(urls) FROM engine.tallies WHERE crawl = :crawl AND state = 'done') > 0
          AND (SELECT run FROM engine.fetches
               WHERE (crawl, domain, digest, id) = (f.crawl, f.domain, f.digest, f.fetch_id))
           >= (SELECT coalesce(max(failing_since_run), 0) FROM frontier WHERE crawl = :crawl AND state = 'failed'
               AND coalesce(change = 'removed', true) AND kind IS DISTINCT FROM 'asset')
        LIMIT {_BATCH} FOR UPDATE SKIP LOCKED
    ), unindexed AS (
        INSERT INTO engine.unindexed (crawl, domain, digest) TABLE gone
    )
    UPDATE frontier f SET change = 'removed', changed_at = now(), extracted_id = NULL,
        changed_run = (SELECT run FROM crawls WHERE name = :crawl)
    FROM gone WHERE (f.crawl, f.domain, f.digest) = (gone.crawl, gone.domain, gone.digest)
""")


def reopen_revisits(connection: Connection, crawl: str) -> None:
    connection.execute(_REOPEN_REVISITS, {"crawl": crawl})


def release_deferred(connection: Connection, crawl: str) -> None:
    connection.execute(_RELEASE_DEFERRED, {"crawl": crawl})


def remove_unreached(connection: Connection, crawl: str) -> bool:
    """Returns whether there were any."""
    return connection.execute(_REMOVE_UNREACHED, {"crawl": crawl}).rowcount > 0
