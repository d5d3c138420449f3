"""Opening and closing URLs outside a turn. Beat's steps each take one batch, so that a tick stays short."""

from typing import Any

from sqlalchemy import ColumnElement, Connection, case, delete, false, select, text, tuple_, update
from sqlalchemy.dialects.postgresql import insert

from models.options import CrawlOptions
from models.queries.frontier import IS_SEED, NEVER, same_url
from models.reasons import REL_NOFOLLOW, Reason
from models.tables.public import URL_TARGET, frontier
from models.tables.scheduling import link_updates

_BATCH = 5000
_AFRESH = {"state": "pending", "reason": None, "detail": None, "attempts": 0, "trials": 0, "revisit_at": None}

_REOPEN_REVISITS = text(f"""
    WITH due AS MATERIALIZED (
        SELECT crawl, domain, digest, state NOT IN ('pending', 'leased') AS is_closed FROM frontier
        WHERE crawl = :crawl AND revisit_at <= now() ORDER BY revisit_at LIMIT {_BATCH} FOR UPDATE SKIP LOCKED
    )
    UPDATE frontier f SET revisit_at = NULL, state = CASE WHEN is_closed THEN 'pending' ELSE f.state END,
        reason = CASE WHEN NOT is_closed THEN f.reason END, detail = CASE WHEN NOT is_closed THEN f.detail END,
        attempts = CASE WHEN is_closed THEN 0 ELSE f.attempts END, trials = CASE WHEN is_closed THEN 0 ELSE f.trials END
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
# already failing when they were last reached. A spider with a lifecycle is never given a last page.
_REMOVE_UNREACHED = text(f"""
    WITH gone AS MATERIALIZED (
        SELECT crawl, domain, digest FROM frontier f
        WHERE crawl = :crawl AND reason = 'not_reached' AND change <> 'removed' AND NOT EXISTS (
            SELECT FROM engine.tallies WHERE crawl = :crawl AND reason IN (
                'callback_error', 'callback_timeout', 'login_failed', 'crashed', 'store_refused', 'internal_error',
                'max_pages', 'max_pages_per_domain', 'max_seconds_per_domain', 'cancelled', 'address_refused',
                'crawl_delay_too_long', 'session_ended', 'login_required')
            GROUP BY reason HAVING sum(urls) > 0)
          AND NOT EXISTS (SELECT FROM engine.spider_runs WHERE crawl = :crawl AND num_nonnulls(close_reason, fault) > 0)
          AND (SELECT sum(urls) FROM engine.tallies WHERE crawl = :crawl AND state = 'done') > 0
          AND (SELECT run FROM engine.fetches
               WHERE (crawl, domain, digest, id) = (f.crawl, f.domain, f.digest, coalesce(f.fetch_id, f.extracted_id)))
           >= (SELECT coalesce(max(failing_since_run), 0) FROM frontier u WHERE crawl = :crawl AND state = 'failed'
               AND (coalesce(change = 'removed', true) OR (SELECT has_lifecycle FROM crawls WHERE name = :crawl)
                    OR (SELECT status < 400 FROM engine.fetches
                        WHERE (crawl, domain, digest, id) = (u.crawl, u.domain, u.digest, u.fetch_id)) IS NOT TRUE)
               AND kind IS DISTINCT FROM 'asset')
        LIMIT {_BATCH} FOR UPDATE SKIP LOCKED
    ), unindexed AS (
        INSERT INTO engine.unindexed (crawl, domain, digest) TABLE gone
    )
    UPDATE frontier f SET change = 'removed', changed_at = now(), extracted_id = NULL,
        changed_run = (SELECT run FROM crawls WHERE name = :crawl)
    FROM gone WHERE (f.crawl, f.domain, f.digest) = (gone.crawl, gone.domain, gone.digest)
""")


_SKIP_PENDING = text("""
    WITH ready AS MATERIALIZED (
        SELECT crawl, domain, digest FROM frontier
        WHERE crawl = :crawl AND state = 'pending' AND admitted AND due_at IS NULL
        ORDER BY domain, priority DESC LIMIT 5000 FOR UPDATE SKIP LOCKED
    ), delayed AS MATERIALIZED (
        SELECT crawl, domain, digest FROM frontier
        WHERE crawl = :crawl AND state = 'pending' AND admitted AND due_at IS NOT NULL
        ORDER BY domain, due_at LIMIT 5000 FOR UPDATE SKIP LOCKED
    )
    UPDATE frontier f SET state = 'skipped', reason = :reason, detail = NULL, due_at = NULL
    FROM (TABLE ready UNION ALL TABLE delayed) p WHERE (f.crawl, f.domain, f.digest) = (p.crawl, p.domain, p.digest)
""")

# A link may have been skipped before the root that covers it arrived. This reopens each one that a new root might
# cover, and its turn judges it. A commit can slip past the first review, so the last is made when the crawl is idle.
# A root stays to be reviewed while another transaction holds one of its links.
_REVIEW_ROOTS = text(f"""
    WITH fresh AS MATERIALIZED (
        SELECT crawl, domain, digest, reverse(regexp_replace(domain, '^www[.]', '')) AS tail,
               left(rtrim(prefix, '/'), 100) AS start
        FROM engine.roots WHERE crawl = :crawl AND reviews_left > 0 AND reviews_left > :leave
        LIMIT 2000 FOR UPDATE SKIP LOCKED
    ), covered AS MATERIALIZED (
        SELECT f.*, r.domain AS root_domain, r.digest AS root FROM fresh r CROSS JOIN LATERAL (
            SELECT crawl, domain, digest FROM frontier
            WHERE crawl = r.crawl AND reason = 'out_of_scope' AND reverse(domain) = reverse(r.domain)
              AND {URL_TARGET} BETWEEN r.start AND r.start || '@'
              AND substr({URL_TARGET}, length(r.start) + 1, 1) IN ('', '/', '?') OFFSET 0
        ) f
        UNION
        SELECT f.*, r.domain AS root_domain, r.digest AS root FROM fresh r CROSS JOIN LATERAL (
            SELECT crawl, domain, digest FROM frontier
            WHERE crawl = r.crawl AND reason = 'out_of_scope' AND reverse(domain) BETWEEN r.tail AND r.tail || '/'
              AND starts_with(reverse(domain) || '.', r.tail || '.') AND :scope = 'subdomains' OFFSET 0
        ) f
    ), tried AS MATERIALIZED (
        SELECT c.*, (SELECT reason = 'out_of_scope' FROM frontier
                     WHERE (crawl, domain, digest) = (c.crawl, c.domain, c.digest) FOR UPDATE SKIP LOCKED) AS is_free
        FROM covered c
    ), reviewed AS (
        UPDATE engine.roots r SET reviews_left = :leave
        FROM (SELECT crawl, domain, digest FROM fresh
              EXCEPT SELECT crawl, root_domain, root FROM tried WHERE is_free IS NULL) done
        WHERE {same_url("r", "done")}
    )
    UPDATE frontier f SET state = 'pending', reason = NULL FROM tried WHERE is_free AND {same_url("f", "tried")}
""")

# A seed's redirect finds its target again, unless that was a login page which a fresh session does not lead to.
_FORGET_LOGIN_PAGES = text("""
    DELETE FROM frontier WHERE crawl = :crawl AND reason = 'session_ended' AND depth = 0 AND hops > 0
      AND fetch_id IS NULL AND kind IS NULL
""")
# Redirects and refusals may be from after the session's end, and before it was noticed.
_REOPEN_REFUSED = text("""
    UPDATE frontier f
    SET state = 'pending', reason = NULL, detail = NULL, attempts = 0, trials = 0, revisit_at = NULL, due_at = NULL
    WHERE crawl = :crawl AND state <> 'leased' AND (reason IN ('session_ended', 'login_required') OR (
        SELECT location IS NOT NULL OR status IN (401, 403) FROM engine.fetches
        WHERE (crawl, domain, digest, id) = (f.crawl, f.domain, f.digest, f.fetch_id) AND f.state = 'done')
        OR (reason = 'http_error' AND detail IN ('HTTP 401', 'HTTP 403')))
""")


def reopen_revisits(connection: Connection, crawl: str) -> None:
    connection.execute(_REOPEN_REVISITS, {"crawl": crawl})


def release_deferred(connection: Connection, crawl: str) -> None:
    connection.execute(_RELEASE_DEFERRED, {"crawl": crawl})


def remove_unreached(connection: Connection, crawl: str) -> bool:
    """Returns whether there were any."""
    return connection.execute(_REMOVE_UNREACHED, {"crawl": crawl}).rowcount > 0


def skip_pending(connection: Connection, crawl: str, reason: Reason) -> None:
    connection.execute(_SKIP_PENDING, {"crawl": crawl, "reason": reason.value})


def review_roots(connection: Connection, crawl: str, scope: str, *, last: bool) -> None:
    connection.execute(_REVIEW_ROOTS, {"crawl": crawl, "scope": scope, "leave": 0 if last else 1})


def _change(connection: Connection, crawl: str, *conditions: ColumnElement[bool], **values: Any) -> int:
    return connection.execute(update(frontier).filter_by(crawl=crawl).where(*conditions).values(values)).rowcount


def retry_failed(connection: Connection, crawl: str) -> int:
    return _change(connection, crawl, frontier.c.state == "failed", **_AFRESH)


def reopen_after_session(connection: Connection, crawl: str) -> None:
    for statement in (_FORGET_LOGIN_PAGES, _REOPEN_REFUSED):
        connection.execute(statement, {"crawl": crawl})


def uncancel(connection: Connection, crawl: str) -> None:
    _change(connection, crawl, frontier.c.reason == "cancelled", state="pending", reason=None)


def reopen_capped(connection: Connection, crawl: str, most: int) -> None:
    """After max_pages was raised: those that would have been fetched next."""
    url = frontier.c
    best = select(url.domain, url.digest).filter_by(crawl=crawl, state="skipped", reason=Reason.MAX_PAGES.value)
    best = best.order_by(url.priority.desc(), url.depth, url.id).limit(most).correlate(None)
    _change(connection, crawl, tuple_(url.domain, url.digest).in_(best), state="pending", reason=None)


def reopen(connection: Connection, crawl: str, options: CrawlOptions, states: list[str]) -> None:
    """For a new run, or new options."""
    may_leave = options.check_links or options.external_links
    stays_skipped = {
        "out_of_scope": options.scope != "any" and not may_leave,  # each domain would need a turn to say so
        "unsafe": not options.follow_unsafe,  # only the page that has the link can tell
        "not_reached": options.is_steered,
    }
    others = [frontier.c.reason.is_distinct_from(reason) for reason, stays in stays_skipped.items() if stays]
    is_obeyed = case((frontier.c.detail == REL_NOFOLLOW, options.obey_nofollow), else_=not options.ignore_robots)
    others.append(frontier.c.reason.is_distinct_from("nofollow") | ~is_obeyed)
    _change(connection, crawl, frontier.c.admitted, frontier.c.state.in_(states), *others, **_AFRESH, due_at=None)


def start_from_seeds(connection: Connection, crawl: str, *, keep_seeds: bool) -> None:
    """For a spider's new run, in which every other URL waits until the spider asks for it."""
    url, is_kept = frontier.c, IS_SEED if keep_seeds else false()
    closed = {"state": case((is_kept, "pending"), else_="skipped"), "reason": case((~is_kept, "not_reached"))}
    reached = (url.admitted, url.state != "leased", url.reason.is_distinct_from("not_reached"))
    _change(connection, crawl, *reached, **_AFRESH | closed, due_at=None)


def seed_again(connection: Connection, crawl: str) -> None:
    """Has beat make the roots of the seeds and of their redirects anew, for another scope."""
    url, key = frontier.c, ("crawl", "domain", "digest", "depth")
    request = ("crawl", "url", "method", "body", "repeat")
    fetched = (
        select(*url[key]).filter_by(crawl=crawl, depth=0, state="done").where(url.kind.is_distinct_from("sitemap"))
    )
    connection.execute(insert(link_updates).from_select(key, fetched))
    seeds = select(*url[request]).filter_by(crawl=crawl).where(url.admitted, IS_SEED)
    connection.execute(insert(frontier).from_select(request, seeds))


def delete_urls(connection: Connection, crawl: str) -> None:
    connection.execute(delete(frontier).filter_by(crawl=crawl))
