"""What a person does to a crawl: start it, watch it, pause, resume, cancel, retry and delete it."""

import dataclasses
from datetime import timedelta
from typing import Any, NamedTuple

from sqlalchemy import ColumnElement, Connection, delete, exists, func, null, select, update
from sqlalchemy.dialects.postgresql import insert

from models.options import CrawlOptions
from models.queries import total
from models.queries.frontier import requeue
from models.queries.scheduling import crawl_settings
from models.queries.storage import spider_logs
from models.reasons import Reason
from models.tables import Time
from models.tables.jobs import jobs
from models.tables.public import crawls, domains
from models.tables.scheduling import backlogs, controls, link_updates, roots, spider_runs, tallies, turns, wakeups
from models.tables.storage import (
    bodies,
    cache_exclusions,
    cookies,
    documents,
    fetches,
    items,
    logins,
    omissions,
    templates,
    unindexed,
)

ATTENDANCE_SECONDS = 10


class Start(NamedTuple):
    run: int
    resumed: bool


def stored_options(connection: Connection, name: str) -> CrawlOptions | None:
    return crawl_settings.crawl_options(connection, {name}).get(name)


def _change(connection: Connection, name: str, *conditions: ColumnElement[bool], **values: Any) -> None:
    connection.execute(update(crawls).filter_by(name=name).where(*conditions).values(values))


def _change_backlogs(connection: Connection, name: str, condition: ColumnElement[bool], **values: Any) -> None:
    connection.execute(update(backlogs).filter_by(crawl=name).where(condition).values(values))


def _forget_sessions(connection: Connection, name: str) -> None:
    _change_backlogs(connection, name, backlogs.c.session.is_not(None), session=None)


def _from_now(seconds: float | None) -> ColumnElement[Any]:
    return null() if seconds is None else func.clock_timestamp(type_=Time) + timedelta(seconds=seconds)


def _set_attendance(connection: Connection, name: str, seconds: float | None) -> None:
    until = {"attended_until": _from_now(seconds)}
    connection.execute(
        insert(controls).values(crawl=name, **until).on_conflict_do_update(index_elements=["crawl"], set_=until)
    )


def create(connection: Connection, name: str, options: CrawlOptions) -> bool:
    """Returns whether the name was free."""
    row = insert(crawls).values(name=name, **dataclasses.asdict(options)).on_conflict_do_nothing()
    return connection.scalar(row.returning(crawls.c.name)) is not None


def start(connection: Connection, name: str, options: CrawlOptions, *, has_seeds: bool) -> Start:
    """Resumes the crawl's unfinished run, or else starts its next one. It stands still until `release`."""
    connection.execute(insert(crawls).values(name=name).on_conflict_do_nothing())
    state, run = connection.execute(select(crawls.c.state, crawls.c.run).filter_by(name=name).with_for_update()).one()
    is_pending = tallies.c.state == "pending"
    is_shut_out = (tallies.c.state == "failed") & (tallies.c.reason == Reason.SESSION_ENDED.value)
    counts = select(
        total(tallies.c.urls) > 0, total(tallies.c.urls, is_pending) > 0, total(tallies.c.urls, is_shut_out) > 0
    )
    has_urls, has_pending, lost_session = connection.execute(counts.where(tallies.c.crawl == name)).one()
    has_urls = has_urls or bool(connection.scalar(select(exists().where(spider_runs.c.crawl == name))))
    before = stored_options(connection, name)
    assert before is not None
    resumed = has_urls and (state in ("running", "paused") or (state == "finished" and (has_pending or lost_session)))
    run += has_urls and not resumed
    values = dataclasses.asdict(options) | ({} if resumed else {"started_at": func.now()})
    _change(connection, name, **values, state="running", detail=None, finished_at=None, run=run)
    if has_urls and not resumed and options.is_steered:
        requeue.start_from_seeds(connection, name, keep_seeds=not (has_seeds or options.has_lifecycle))
    elif has_urls and (not resumed or options != before):
        requeue.reopen(connection, name, options, ["skipped"] if resumed else ["skipped", "done", "failed"])
        if options.scope != before.scope:
            connection.execute(delete(roots).filter_by(crawl=name))
            requeue.seed_again(connection, name)
    if resumed and lost_session:
        requeue.reopen_after_session(connection, name)
    if resumed:
        _forget_sessions(connection, name)
    else:
        has_spent = (backlogs.c.pages > 0) | (backlogs.c.seconds > 0)
        _change_backlogs(connection, name, has_spent, pages=0, seconds=0, traps=None, session=None, lessons=None)
    _set_attendance(connection, name, 0)
    if resumed:  # a new command gets a new process, and so the code as it is now
        connection.execute(update(spider_runs).filter_by(crawl=name).values(worker=None, token=None, expires_at=None))
    else:
        connection.execute(delete(spider_runs).filter_by(crawl=name))
    return Start(run, resumed)


def set_domain_limits(connection: Connection, name: str, limits: list[dict[str, Any]]) -> None:
    """Each has a domain, a rate_limit and a concurrency. The last two may be None."""
    has_limits = backlogs.c.rate_limit.is_not(None) | backlogs.c.concurrency.is_not(None)
    _change_backlogs(connection, name, has_limits, rate_limit=None, concurrency=None)
    if limits:
        row = insert(backlogs).values(crawl=name)
        new = {"rate_limit": row.excluded.rate_limit, "concurrency": row.excluded.concurrency}
        upsert = row.on_conflict_do_update(index_elements=["domain", "crawl"], set_=new)
        connection.execute(upsert, sorted(limits, key=lambda own: own["domain"]))


def release(connection: Connection, name: str, *, attended: bool) -> None:
    """Once the seeds are in. Beat may have found nothing to do meanwhile, and called the run finished."""
    _change(connection, name, crawls.c.state == "finished", state="running", finished_at=None)
    _set_attendance(connection, name, ATTENDANCE_SECONDS if attended else None)


def attend(connection: Connection, name: str, seconds: float = ATTENDANCE_SECONDS) -> None:
    """Lets a crawl in the foreground run for this much longer. One that has finished, or was detached, stays free."""
    own = update(controls).filter_by(crawl=name).where(controls.c.attended_until.is_not(None))
    connection.execute(own.values(attended_until=_from_now(seconds)))


def pause(connection: Connection, name: str) -> None:
    _change(connection, name, state="paused", detail=None, finished_at=None)


def cancel(connection: Connection, name: str) -> None:
    _change(connection, name, state="cancelled", detail=None, finished_at=func.now())


def resume(connection: Connection, name: str, *, detach: bool) -> None:
    _change(connection, name, state="running", detail=None, finished_at=None)
    requeue.uncancel(connection, name)
    if detach:
        _set_attendance(connection, name, None)


def retry(connection: Connection, name: str) -> int:
    retried = requeue.retry_failed(connection, name)  # first: it may wait for a user, and beat for the backlogs
    _forget_sessions(connection, name)
    return retried


def has_live_turn(connection: Connection, name: str) -> bool:
    live = exists().where(turns.c.crawl == name, turns.c.claim.is_not(None), turns.c.expires_at > func.now())
    return bool(connection.scalar(select(live)))


def delete_crawl(connection: Connection, name: str) -> None:
    """Turns go before URLs, so that no worker can commit into what is being deleted.

    The tallies stay: the trigger counts them down to nothing, and deleting them would race with beat's folding.
    """
    connection.execute(delete(jobs).filter_by(crawl=name))  # a server locks its job before the crawl
    connection.execute(delete(turns).filter_by(crawl=name))
    requeue.delete_urls(connection, name)
    stored = (fetches, bodies, items, unindexed, documents, templates, omissions)
    for own in (*stored, roots, link_updates, cookies, logins, backlogs, wakeups, controls, spider_runs):
        connection.execute(delete(own).filter_by(crawl=name))
    connection.execute(delete(cache_exclusions).filter_by(crawl=name))  # after the cookies, whose trigger adds some
    connection.execute(delete(crawls).filter_by(name=name))
    spider_logs.forget(connection, name)


def change_domain(connection: Connection, domain: str, changes: dict[str, Any]) -> None:
    """Of rate_limit, concurrency and paused."""
    values = changes | {"name": domain}
    connection.execute(insert(domains).values(values).on_conflict_do_update(index_elements=["name"], set_=values))
