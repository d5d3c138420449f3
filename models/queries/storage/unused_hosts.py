"""Forgetting the hosts that no crawl knows: those of scrapes, of rendered pages' requests, and of deleted crawls."""

from collections.abc import Iterator, Sequence
from datetime import timedelta

from sqlalchemy import ColumnElement, Connection, delete, exists, func, select

from models.database import AnyRow, Database
from models.queries import ago
from models.queries.storage import listing
from models.tables.public import domains
from models.tables.scheduling import backlogs, hosts, permits, robots

_QUIET_SECONDS = 24 * 3600  # a stored robots.txt is not used for longer


def _is_unused() -> ColumnElement[bool]:
    """Whatever could hold a request back has been over for a day. An operator's rate may be slower than that."""
    host = hosts.c
    paced_until = host.last_request_at + func.greatest(host.crawl_delay, host.slowdown) * timedelta(seconds=1)
    last = func.greatest(paced_until, host.blocked_until, host.shared_until)
    return (
        func.coalesce(last < ago(_QUIET_SECONDS), True)
        & ~exists().where(backlogs.c.domain == host.domain)
        & ~exists().where(domains.c.name == host.domain, domains.c.rate_limit.is_not(None))
        & ~exists().where(robots.c.domain == host.domain, robots.c.fetched_at > ago(_QUIET_SECONDS))
    )


def listed(database: Database) -> Iterator[Sequence[AnyRow]]:
    return listing.batches(database, select(hosts.c.domain).where(_is_unused()))


def forget(connection: Connection, names: list[str]) -> int:
    """Looks again under the host's lock, which a request takes before it reads robots.txt or joins the line."""
    unused = select(hosts.c.domain).where(hosts.c.domain.in_(names), _is_unused()).with_for_update(skip_locked=True)
    gone = list(connection.scalars(unused))
    for table in (robots, permits, hosts):
        connection.execute(delete(table).where(table.c.domain.in_(gone)))
    return len(gone)
