"""A job's own row: starting it, reading its progress, ending it and expiring it."""

from collections.abc import Sequence
from typing import Any

from sqlalchemy import ColumnElement, Connection, delete, exists, func, insert, select, update

from models.database import AnyRow
from models.queries import ago, total
from models.tables.jobs import jobs, webhook_events
from models.tables.public import crawls
from models.tables.scheduling import tallies
from models.tables.storage import fetches

SCRAPING = "scraping"

_job, _tally = jobs.c, tallies.c
_IS_ACTIVE = _job.status == SCRAPING


def _urls(*conditions: ColumnElement[bool]) -> ColumnElement[int]:
    return select(total(_tally.urls)).where(_tally.crawl == _job.crawl, *conditions).scalar_subquery()


_PROGRESS = select(
    *_job["crawl", "kind", "page_limit", "status", "settled", "documents", "errors", "undelivered", "changed_at"],
    *crawls.c["state", "detail", "max_pages", "finished_at"],
    _urls(_tally.state == "done").label("done"),
    _urls(_tally.state == "failed").label("failed"),
    _urls(_tally.state.in_(["pending", "leased"])).label("open"),
    _urls(_tally.state == "pending", _tally.reason.is_not(None)).label("postponed"),
    _urls(_tally.reason == "max_pages").label("capped"),
    _urls(_tally.reason.in_(["robots_disallowed", "crawl_delay_too_long"])).label("forbidden"),
).join_from(jobs, crawls)


def count_active(connection: Connection) -> int:
    """Other starts wait from here on, so that neither the limit nor an idempotency key is passed in a race."""
    connection.execute(select(func.pg_advisory_xact_lock(func.hashtext("pgcrawl jobs"))))
    active = select(func.count()).join_from(jobs, crawls).where(_IS_ACTIVE, crawls.c.state != "cancelled")
    return int(connection.scalar(active) or 0)


def with_key(connection: Connection, key: str) -> AnyRow | None:
    return connection.execute(select(_job.crawl, _job.request_digest).filter_by(idempotency_key=key)).first()


def create(connection: Connection, **columns: Any) -> None:
    connection.execute(insert(jobs).values(columns))


def change(connection: Connection, crawl: str, **columns: Any) -> None:
    connection.execute(update(jobs).filter_by(crawl=crawl).values(**columns, changed_at=func.now()))


def lock(connection: Connection, crawl: str) -> AnyRow | None:
    """Returns its progress, read by a second statement, which sees what the lock's last holder committed."""
    connection.execute(select(_job.crawl).filter_by(crawl=crawl).with_for_update(key_share=True))
    return progress(connection, crawl)


def progress(connection: Connection, crawl: str) -> AnyRow | None:
    return connection.execute(_PROGRESS.where(_job.crawl == crawl)).first()


def as_asked(connection: Connection, crawl: str) -> AnyRow | None:
    return connection.execute(select(*_job["request", "urls", "webhook"]).filter_by(crawl=crawl)).first()


def active_crawls(connection: Connection) -> Sequence[AnyRow]:
    query = select(_job.crawl, _job.request, _job.urls, crawls.c.started_at).join_from(jobs, crawls)
    query = query.where(_IS_ACTIVE, _job.kind == "crawl", crawls.c.state != "cancelled")
    return connection.execute(query.order_by(crawls.c.started_at)).all()


def hold(connection: Connection, server: str, seconds: float) -> Sequence[AnyRow]:
    """The progress of the jobs that this server collects. The lease only saves work: `lock` keeps results right."""
    is_due = (_job.held_until < func.now()) | (_job.server == server) & (_job.held_until < ago(-seconds / 2))
    due = select(_job.crawl).where(_IS_ACTIVE, _job.server.is_(None) | is_due)
    due = due.with_for_update(key_share=True, skip_locked=True).correlate(None)
    connection.execute(update(jobs).where(_job.crawl.in_(due)).values(server=server, held_until=ago(-seconds)))
    return connection.execute(_PROGRESS.where(_IS_ACTIVE, _job.server == server)).all()


def raise_max_pages(connection: Connection, crawl: str, pages: int) -> None:
    connection.execute(update(crawls).filter_by(name=crawl).where(crawls.c.max_pages < pages).values(max_pages=pages))


def stalled(connection: Connection, seconds: float) -> Sequence[AnyRow]:
    """Those whose crawl runs, and yet has fetched nothing for so long."""
    is_fetching = exists().where(fetches.c.crawl == _job.crawl, fetches.c.fetched_at > ago(seconds))
    query = select(_job.crawl, _job.webhook).join_from(jobs, crawls).where(_IS_ACTIVE, crawls.c.state == "running")
    query = query.where(_job.changed_at < ago(seconds), ~is_fetching)
    return connection.execute(query.with_for_update(of=jobs, skip_locked=True)).all()


def keep_paused(connection: Connection) -> None:
    """A pause is the operator's wish, so its time does not count as a stall."""
    paused = select(_job.crawl).join_from(jobs, crawls).where(_IS_ACTIVE, crawls.c.state == "paused")
    paused = paused.with_for_update(of=jobs, skip_locked=True).correlate(None)
    connection.execute(update(jobs).where(_job.crawl.in_(paused)).values(changed_at=func.now()))


def take_expired(connection: Connection, seconds: float, seconds_with_events: float) -> AnyRow | None:
    """Deletes one job, but not its crawl. That `is_adopted` if the operator has since run it again or set it going."""
    has_events = exists().where(webhook_events.c.crawl == _job.crawl)
    is_left = (crawls.c.run == 1) & (crawls.c.finished_at <= _job.changed_at) & crawls.c.recrawl_seconds.is_(None)
    query = select(_job.crawl, is_left.is_not(True).label("is_adopted")).join_from(jobs, crawls)
    query = query.where(_job.status.in_(["completed", "cancelled", "failed"]), _job.changed_at < ago(seconds))
    query = query.where(~has_events | (_job.changed_at < ago(seconds_with_events)))
    if found := connection.execute(query.limit(1).with_for_update(of=jobs, skip_locked=True)).first():
        connection.execute(delete(jobs).filter_by(crawl=found.crawl))
    return found
