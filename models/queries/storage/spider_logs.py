"""What a crawl's spider printed or logged."""

from collections.abc import Sequence

from sqlalchemy import Connection, delete, func, select, text

from models.database import AnyRow
from models.tables.storage import logs

KEPT_LINES = 50_000
_LOCK = 0x7067636C  # an advisory lock's key
_READ_AT_ONCE = 1000

_ADD = text("""
    INSERT INTO engine.logs (crawl, run, logged_at, level, url, message)
    SELECT :crawl, :run, to_timestamp((line ->> 0)::float), line ->> 1, line ->> 2, line ->> 3
    FROM jsonb_array_elements(CAST(:lines AS jsonb)) AS line WHERE EXISTS (SELECT FROM crawls WHERE name = :crawl)
""")


def _lock(connection: Connection, crawl: str) -> None:
    """Lines commit in the order of their ids, so a reader that follows misses none. And none outlives its crawl."""
    connection.execute(select(func.pg_advisory_xact_lock(_LOCK, func.hashtext(crawl))))


def add(connection: Connection, crawl: str, run: int, lines: list[str]) -> None:
    """Each line is a JSON array of a time, a level, a URL and a text."""
    _lock(connection, crawl)
    connection.execute(_ADD, {"crawl": crawl, "run": run, "lines": f"[{','.join(lines)}]"})


def trim(connection: Connection, crawl: str) -> None:
    newest = select(logs.c.id).filter_by(crawl=crawl).order_by(logs.c.id.desc())
    first_to_go = newest.offset(KEPT_LINES).limit(1).correlate(None).scalar_subquery()
    connection.execute(delete(logs).filter_by(crawl=crawl).where(logs.c.id <= first_to_go))


def forget(connection: Connection, crawl: str) -> None:
    _lock(connection, crawl)
    connection.execute(delete(logs).filter_by(crawl=crawl))


def last_id(connection: Connection, crawl: str) -> int:
    return connection.scalar(select(func.max(logs.c.id)).where(logs.c.crawl == crawl)) or 0


def last_fault(connection: Connection, crawl: str, after: int) -> str | None:
    """The newest error that belongs to no URL."""
    errors = select(logs.c.message).filter_by(crawl=crawl, level="ERROR", url=None).where(logs.c.id > after)
    fault: str | None = connection.scalar(errors.order_by(logs.c.id.desc()).limit(1))
    return fault


def read(connection: Connection, crawl: str, after: int) -> Sequence[AnyRow]:
    newer = select(logs).filter_by(crawl=crawl).where(logs.c.id > after)
    return connection.execute(newer.order_by(logs.c.id).limit(_READ_AT_ONCE)).all()
