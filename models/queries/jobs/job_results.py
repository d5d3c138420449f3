"""A job's results. Each document gets its position under the job's lock, so a reader never finds a gap."""

from collections.abc import Sequence
from typing import Any

from sqlalchemy import Connection, Text, func, insert, select

from models.database import AnyRow
from models.reasons import ROBOTS_REFUSALS, Reason
from models.tables.jobs import job_results
from models.tables.public import frontier

_url, _result = frontier.c, job_results.c
_IS_FORBIDDEN = _url.reason.in_([reason.value for reason in ROBOTS_REFUSALS])


def unsettled(connection: Connection, crawl: str, *, only_seeds: bool) -> Sequence[AnyRow]:
    """The URLs that have an outcome but no result. They commit in any order, so no mark could say how far it is."""
    is_refused = (_url.reason == Reason.ADDRESS_REFUSED.value) | (
        (_url.depth == 0) & _url.reason.not_in([Reason.MAX_PAGES.value, Reason.CANCELLED.value])
    )
    query = select(_url.domain, _url.digest.cast(Text).label("digest"), *_url["id", "url", "depth", "hops", "kind"])
    query = query.filter_by(crawl=crawl).where(
        _url.state.in_(["done", "failed"]) | (_url.state == "skipped") & is_refused,
        ~select(_result.url_id).filter_by(crawl=crawl, url_id=_url.id).offset(0).exists(),
    )
    return connection.execute((query.filter_by(hops=0) if only_seeds else query).order_by(_url.id)).all()


def pages(connection: Connection, crawl: str) -> set[str]:
    return set(connection.scalars(select(_result.page).filter_by(crawl=crawl).where(_result.page.is_not(None))))


def add(connection: Connection, rows: list[dict[str, Any]]) -> None:
    """Each has the same keys."""
    connection.execute(insert(job_results), rows)


def documents(connection: Connection, crawl: str, start: int, end: int, most_bytes: int) -> list[bytes]:
    """Compressed. They stay within the bytes, but there is at least one."""
    so_far = func.sum(_result.size).over(order_by=_result.position).label("so_far")
    own = select(_result.position, _result.document, so_far).filter_by(crawl=crawl)
    within = own.where(_result.position >= start, _result.position < end).subquery().c
    query = select(within.document).where((within.so_far <= most_bytes) | (within.position == start))
    return list(connection.scalars(query.order_by(within.position)))


def errors(connection: Connection, crawl: str, skip: int, most: int) -> Sequence[AnyRow]:
    query = select(*_result["url_id", "url", "code", "error", "settled_at"]).filter_by(crawl=crawl)
    query = query.where(_result.error.is_not(None)).order_by(_result.settled_at, _result.url_id)
    return connection.execute(query.offset(skip).limit(most)).all()


def forbidden(connection: Connection, crawl: str, skip: int, most: int) -> list[str]:
    """By robots.txt."""
    query = select(_url.url).filter_by(crawl=crawl).where(_IS_FORBIDDEN, _url.kind.is_distinct_from("sitemap"))
    return list(connection.scalars(query.order_by(_url.id).offset(skip).limit(most)))
