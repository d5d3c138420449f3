"""What a person does to a crawl: start it, watch it, pause, resume, cancel, retry and delete it."""

import dataclasses
from typing import Any, NamedTuple

from sqlalchemy import Connection, text

from models.database import to_json
from models.options import OPTION_NAMES, CrawlOptions
from models.queries import terms

ATTENDANCE_SECONDS = 10
_OPTIONS = ", ".join(OPTION_NAMES)
# Not the tallies: the trigger counts them down to nothing, and deleting them would race with beat's folding.
_TABLES_BY_CRAWL = (
    "turns",
    "fetches",
    "bodies",
    "items",
    "unindexed",
    "documents",
    "roots",
    "sightings",
    "cookies",
    "logins",
    "backlogs",
    "wakeups",
    "controls",
)


class Start(NamedTuple):
    run: int
    resumed: bool


_CREATE = text("INSERT INTO crawls (name) VALUES (:crawl) ON CONFLICT DO NOTHING")
_LOCK = text("""
    SELECT state, run, urls.total > 0, urls.pending > 0 FROM crawls, (
        SELECT coalesce(sum(urls), 0) AS total, coalesce(sum(urls) FILTER (WHERE state = 'pending'), 0) AS pending
        FROM engine.tallies WHERE crawl = :crawl
    ) urls
    WHERE name = :crawl FOR UPDATE OF crawls
""")
_CONFIGURE = text(f"""
    UPDATE crawls SET ({_OPTIONS}) = (SELECT {_OPTIONS} FROM json_populate_record(NULL::crawls, :options)),
                      state = 'running', detail = NULL, finished_at = NULL, run = :run,
                      started_at = CASE WHEN :resumed THEN started_at ELSE now() END
    WHERE name = :crawl
""")

# Links to other sites stay skipped, or each of their domains would need a turn to say so again.
# So do nofollow links, because only the page that has them can tell.
_REOPEN = text("""
    UPDATE frontier SET state = 'pending', reason = NULL, detail = NULL, due_at = NULL, attempts = 0, trials = 0
    WHERE crawl = :crawl AND admitted AND state = ANY (:states)
      AND (:everywhere OR reason IS DISTINCT FROM 'out_of_scope')
      AND (:ignore_robots OR reason IS DISTINCT FROM 'nofollow')
      AND (NOT :is_steered OR reason IS DISTINCT FROM 'not_reached')
""")
_START_FROM_SEEDS = text("""
    UPDATE frontier f
    SET state = CASE WHEN :keep_seeds AND depth = 0 AND hops = 0 THEN 'pending' ELSE 'skipped' END,
        reason = CASE WHEN NOT (:keep_seeds AND depth = 0 AND hops = 0) THEN 'not_reached' END,
        detail = NULL, due_at = NULL, attempts = 0, trials = 0, revisit_at = NULL
    WHERE crawl = :crawl AND admitted AND state <> 'leased' AND reason IS DISTINCT FROM 'not_reached'
""")
_RESET_BUDGETS = text("""
    UPDATE engine.backlogs SET pages = 0, seconds = 0, traps = NULL, session = NULL, lessons = NULL
    WHERE crawl = :crawl AND (pages > 0 OR seconds > 0)
""")
_FORGET_SESSIONS = text("UPDATE engine.backlogs SET session = NULL WHERE crawl = :crawl AND session IS NOT NULL")
_FORGET_DOMAIN_LIMITS = text("""
    UPDATE engine.backlogs SET rate_limit = NULL, concurrency = NULL
    WHERE crawl = :crawl AND (rate_limit IS NOT NULL OR concurrency IS NOT NULL)
""")
_SET_DOMAIN_LIMITS = text("""
    INSERT INTO engine.backlogs (domain, crawl, rate_limit, concurrency)
    SELECT domain, :crawl, rate_limit, concurrency
    FROM json_to_recordset(:limits) AS r(domain text, rate_limit text, concurrency int) ORDER BY domain COLLATE "C"
    ON CONFLICT (domain, crawl) DO UPDATE SET rate_limit = excluded.rate_limit, concurrency = excluded.concurrency
""")
_FORGET_ROOTS = text("DELETE FROM engine.roots WHERE crawl = :crawl")
_SEED_AGAIN = text("""
    WITH redirects AS (
        INSERT INTO engine.sightings (crawl, domain, digest, depth)
        SELECT crawl, domain, digest, 0 FROM frontier WHERE crawl = :crawl AND depth = 0 AND state = 'done'
            AND kind IS DISTINCT FROM 'sitemap'
    )
    INSERT INTO frontier (crawl, url, method, body)
    SELECT crawl, url, method, body FROM frontier WHERE crawl = :crawl AND admitted AND depth = 0 AND hops = 0
""")

_SET_ATTENDANCE = text("""
    INSERT INTO engine.controls (crawl, attended_until)
    VALUES (:crawl, clock_timestamp() + make_interval(secs => :seconds))
    ON CONFLICT (crawl) DO UPDATE SET attended_until = excluded.attended_until
""")
# A crawl that has finished, or that `resume` detached, stays free of the command.
_EXTEND_ATTENDANCE = text("""
    UPDATE engine.controls SET attended_until = clock_timestamp() + make_interval(secs => :seconds)
    WHERE crawl = :crawl AND attended_until IS NOT NULL
""")

_SET_STATE = text("""
    UPDATE crawls SET state = :state, detail = NULL, finished_at = CASE WHEN :state = 'cancelled' THEN now() END
    WHERE name = :crawl
""")
_UNFINISH = text("UPDATE crawls SET state = 'running', finished_at = NULL WHERE name = :crawl AND state = 'finished'")
_UNCANCEL = text("UPDATE frontier SET state = 'pending', reason = NULL WHERE crawl = :crawl AND reason = 'cancelled'")
_RETRY = text("""
    UPDATE frontier SET state = 'pending', reason = NULL, detail = NULL, attempts = 0, trials = 0
    WHERE crawl = :crawl AND state = 'failed'
""")
_HAS_LIVE_TURN = text("""
    SELECT EXISTS (SELECT FROM engine.turns WHERE crawl = :crawl AND claim IS NOT NULL AND expires_at > now())
""")
_CHANGE_DOMAIN = text("""
    INSERT INTO domains AS d (name, rate_limit, concurrency, paused)
    SELECT :domain, rate_limit, concurrency, coalesce(paused, false)
    FROM json_populate_record(NULL::domains, :changes)
    ON CONFLICT (name) DO UPDATE SET (rate_limit, concurrency, paused)
        = (SELECT rate_limit, concurrency, paused FROM json_populate_record(d, :changes))
""")


def stored_options(connection: Connection, name: str) -> CrawlOptions | None:
    return terms.crawl_options(connection, {name}).get(name)


def start(connection: Connection, name: str, options: CrawlOptions, *, has_seeds: bool) -> Start:
    """Resumes the crawl's unfinished run, or else starts its next one. It stands still until `release`."""
    crawl = {"crawl": name}
    connection.execute(_CREATE, crawl)
    state, run, has_urls, has_pending = connection.execute(_LOCK, crawl).one()
    before = stored_options(connection, name)
    assert before is not None
    resumed = has_urls and (state in ("running", "paused") or (state == "finished" and has_pending))
    run += has_urls and not resumed
    values = {"options": to_json(dataclasses.asdict(options)), "run": run, "resumed": resumed}
    connection.execute(_CONFIGURE, crawl | values)
    if has_urls and not resumed and options.is_steered:
        connection.execute(_START_FROM_SEEDS, crawl | {"keep_seeds": not has_seeds})
    elif has_urls and (not resumed or options != before):
        states = ["skipped"] if resumed else ["skipped", "done", "failed"]
        reach = {
            "everywhere": options.scope == "any" or options.check_links,
            "ignore_robots": options.ignore_robots,
            "is_steered": options.is_steered,
        }
        connection.execute(_REOPEN, crawl | {"states": states} | reach)
        if options.scope != before.scope:
            connection.execute(_FORGET_ROOTS, crawl)
            connection.execute(_SEED_AGAIN, crawl)
    connection.execute(_FORGET_SESSIONS if resumed else _RESET_BUDGETS, crawl)
    connection.execute(_SET_ATTENDANCE, crawl | {"seconds": 0})
    return Start(run, resumed)


def set_domain_limits(connection: Connection, name: str, limits: list[dict[str, Any]]) -> None:
    """Each has a domain, and may have a rate_limit and a concurrency."""
    connection.execute(_FORGET_DOMAIN_LIMITS, {"crawl": name})
    connection.execute(_SET_DOMAIN_LIMITS, {"crawl": name, "limits": to_json(limits)})


def release(connection: Connection, name: str, *, attended: bool) -> None:
    """Once the seeds are in. Beat may have found nothing to do meanwhile, and called the run finished."""
    connection.execute(_UNFINISH, {"crawl": name})
    connection.execute(_SET_ATTENDANCE, {"crawl": name, "seconds": ATTENDANCE_SECONDS if attended else None})


def attend(connection: Connection, name: str, seconds: float = ATTENDANCE_SECONDS) -> None:
    """Lets a crawl that was started in the foreground run for this much longer."""
    connection.execute(_EXTEND_ATTENDANCE, {"crawl": name, "seconds": seconds})


def pause(connection: Connection, name: str) -> None:
    connection.execute(_SET_STATE, {"crawl": name, "state": "paused"})


def cancel(connection: Connection, name: str) -> None:
    connection.execute(_SET_STATE, {"crawl": name, "state": "cancelled"})


def resume(connection: Connection, name: str, *, detach: bool) -> None:
    connection.execute(_SET_STATE, {"crawl": name, "state": "running"})
    connection.execute(_UNCANCEL, {"crawl": name})
    if detach:
        connection.execute(_SET_ATTENDANCE, {"crawl": name, "seconds": None})


def retry(connection: Connection, name: str) -> int:
    connection.execute(_FORGET_SESSIONS, {"crawl": name})
    return connection.execute(_RETRY, {"crawl": name}).rowcount


def has_live_turn(connection: Connection, name: str) -> bool:
    return bool(connection.scalar(_HAS_LIVE_TURN, {"crawl": name}))


def delete(connection: Connection, name: str) -> None:
    """Turns go first, so that no worker can commit into what is being deleted."""
    first, *others = (f"engine.{table}" for table in _TABLES_BY_CRAWL)
    for table in (first, "frontier", *others):
        connection.execute(text(f"DELETE FROM {table} WHERE crawl = :crawl"), {"crawl": name})
    connection.execute(text("DELETE FROM crawls WHERE name = :crawl"), {"crawl": name})


def change_domain(connection: Connection, domain: str, changes: dict[str, Any]) -> None:
    """Of rate_limit, concurrency and paused."""
    connection.execute(_CHANGE_DOMAIN, {"domain": domain, "changes": to_json(changes)})
