"""Deleting old fetches and moving old bodies. Candidates are listed first, and then changed a few at a time."""

from collections.abc import Iterator, Sequence

from sqlalchemy import Connection, FromClause, delete, exists, func, select, true, update
from sqlalchemy.types import BigInteger, LargeBinary, Text, Uuid

from models.database import AnyRow, Database
from models.queries import ago, given_rows, same_key
from models.queries.storage import listing
from models.tables.public import crawls, frontier
from models.tables.storage import bodies, fetches, items

_SWEEP_LOCK = 0x70676373  # an advisory lock's key


def try_to_sweep(connection: Connection) -> bool:
    """Until the connection closes. It needs `Database.one_session`."""
    return bool(connection.scalar(select(func.pg_try_advisory_lock(_SWEEP_LOCK))))


def crawl_names(connection: Connection) -> list[str]:
    return list(connection.scalars(select(crawls.c.name).order_by(crawls.c.name)))


def old_fetches(database: Database, crawl: str, seconds: float) -> Iterator[Sequence[AnyRow]]:
    """A URL keeps its current fetch, the one that a 304 stands for, the one with its items, and its newest."""
    old, url, other = fetches.c, frontier.c, fetches.alias()
    is_reused = exists().where(same_key(other, fetches), other.c.id == url.fetch_id, other.c.reuses == old.id)
    has_newer = exists().where(same_key(other, fetches), other.c.id > old.id)
    query = (
        select(old.domain, old.digest, old.id)
        .outerjoin(frontier, same_key(frontier, fetches))
        .where(old.crawl == crawl, old.fetched_at < ago(seconds), ~is_reused, url.crawl.is_(None) | has_newer)
        .where(old.id.is_distinct_from(url.fetch_id), old.id.is_distinct_from(url.extracted_id))
    )
    return listing.batches(database, query)


def delete_fetches(connection: Connection, crawl: str, keys: Sequence[AnyRow]) -> None:
    given = given_rows(keys, domain=Text(), digest=Uuid(), id=BigInteger())
    for own, fetch_id in ((fetches, fetches.c.id), (items, items.c.fetch_id)):
        is_given = same_key(own, given, "domain digest") & (fetch_id == given.c.id)
        connection.execute(delete(own).where(own.c.crawl == crawl, is_given))


def unused_bodies(database: Database, crawl: str) -> Iterator[Sequence[AnyRow]]:
    is_used = exists().where(same_key(fetches, bodies, "crawl domain sha256"))
    own = select(*bodies.c["domain", "sha256", "stored_at"]).filter_by(crawl=crawl)
    return listing.batches(database, own.where(~is_used))


def _lock_bodies(crawl: str, given: FromClause, names: str) -> FromClause:
    """SKIP LOCKED, since a commit holds several bodies in an order of its own. One that is skipped comes next time."""
    own = select(bodies.c.domain).filter_by(crawl=crawl).where(same_key(bodies, given, names))
    locked = select(given).join(own.with_for_update(skip_locked=True).lateral(), true())
    return locked.cte().prefix_with("MATERIALIZED")


def delete_bodies(connection: Connection, crawl: str, keys: Sequence[AnyRow]) -> list[str | None]:
    """Returns their locations. A commit that uses a body again changes its stored_at, and the body then stays."""
    given = given_rows(keys, domain=Text(), sha256=LargeBinary(), stored_at=bodies.c.stored_at.type)
    unused = _lock_bodies(crawl, given, "domain sha256 stored_at")
    deletion = delete(bodies).filter_by(crawl=crawl).where(same_key(bodies, unused, "domain sha256"))
    return list(connection.scalars(deletion.returning(bodies.c.location)))


def old_bodies(database: Database, crawl: str, seconds: float) -> Iterator[Sequence[AnyRow]]:
    body = bodies.c
    own = select(body.domain, body.sha256, func.octet_length(body.data).label("size")).filter_by(crawl=crawl)
    return listing.batches(database, own.where(body.data.is_not(None), body.stored_at < ago(seconds)))


def mark_moved(connection: Connection, crawl: str, rows: list[tuple[str, bytes, str]]) -> int:
    """Each row is a domain, a digest and a location."""
    given = given_rows(rows, domain=Text(), sha256=LargeBinary(), location=Text())
    moved = _lock_bodies(crawl, given, "domain sha256")
    change = update(bodies).filter_by(crawl=crawl).where(same_key(bodies, moved, "domain sha256"))
    return connection.execute(change.values(data=None, location=moved.c.location)).rowcount


def has_moved_bodies(connection: Connection, crawl: str) -> bool:
    return bool(connection.scalar(select(exists().where(bodies.c.crawl == crawl, bodies.c.location.is_not(None)))))


def moved_bodies(database: Database, crawl: str) -> Iterator[Sequence[AnyRow]]:
    own = select(*bodies.c["domain", "sha256", "stored_at", "location"]).filter_by(crawl=crawl)
    return listing.batches(database, own.where(bodies.c.location.is_not(None)))


def count_moved(connection: Connection) -> int:
    return connection.execute(select(func.count()).where(bodies.c.data.is_(None))).scalar_one()


def some_locations(connection: Connection, limit: int) -> list[str]:
    moved = select(bodies.c.location).where(bodies.c.data.is_(None))
    return list(connection.scalars(moved.order_by(func.random()).limit(limit)))
