"""The events that wait to be delivered. Each is added in the transaction that makes it true."""

from collections.abc import Sequence

from sqlalchemy import Connection, delete, insert, text, update

from models.database import AnyRow
from models.queries import ago, crawls_in
from models.tables.jobs import jobs, webhook_events

# Pages may pass one another. Any other event waits for all before it, and holds back all behind it.
_NEXT = """
    SELECT e.id FROM engine.webhook_events e,
        (SELECT id, type FROM engine.webhook_events WHERE crawl = {crawl} ORDER BY id LIMIT 1) oldest
    WHERE e.crawl = {crawl} AND e.due_at <= now() AND (e.id = oldest.id OR e.type = 'page' AND oldest.type = 'page')
    ORDER BY e.id LIMIT 1
"""

_DUE = text(f"""
    SELECT j.crawl, j.kind, j.webhook
    FROM {crawls_in("engine.webhook_events", "true", "id")} waiting JOIN engine.jobs j USING (crawl)
    WHERE ({_NEXT.format(crawl="j.crawl")}) IS NOT NULL ORDER BY random()
""")

_TAKE = text(f"""
    WITH taken AS (
        UPDATE engine.webhook_events SET due_at = now() + make_interval(secs => :seconds)
        WHERE crawl = :crawl AND id = ({_NEXT.format(crawl=":crawl")} FOR UPDATE OF e SKIP LOCKED)
        RETURNING *
    )
    SELECT t.crawl, t.id, t.webhook_id::text, t.type, t.attempts, coalesce(t.error, r.error) AS error, r.document, r.url
    FROM taken t LEFT JOIN engine.job_results r USING (crawl, url_id)
""")


def add(connection: Connection, crawl: str, kind: str, url_id: int | None = None, error: str | None = None) -> None:
    connection.execute(insert(webhook_events).values(crawl=crawl, type=kind, url_id=url_id, error=error))


def due_jobs(connection: Connection) -> Sequence[AnyRow]:
    return connection.execute(_DUE).all()


def take(connection: Connection, crawl: str, seconds: float) -> AnyRow | None:
    """If its sender dies, it is due again after the seconds, and has lost no attempt."""
    return connection.execute(_TAKE, {"crawl": crawl, "seconds": seconds}).first()


def postpone(connection: Connection, event: AnyRow, seconds: float) -> None:
    own = update(webhook_events).filter_by(crawl=event.crawl, id=event.id)
    connection.execute(own.values(due_at=ago(-seconds), attempts=event.attempts + 1))


def remove(connection: Connection, event: AnyRow) -> None:
    connection.execute(delete(webhook_events).filter_by(crawl=event.crawl, id=event.id))


def give_up(connection: Connection, event: AnyRow) -> None:
    connection.execute(update(jobs).filter_by(crawl=event.crawl).values(undelivered=jobs.c.undelivered + 1))
    remove(connection, event)
