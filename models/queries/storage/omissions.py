"""Which pages `--distinct` has left out of exports of chunks, and when. The index knows only what is a copy now."""

from sqlalchemy import Connection, exists, func, insert, literal, select, update

from models.queries import same_key
from models.queries.storage import index
from models.tables.storage import omissions
from models.tables.views import copies


def note(connection: Connection, crawl: str, run: int) -> bool:
    """Returns whether it could write."""
    if not index.is_writable(connection):
        return False
    index.lock(connection, crawl)
    is_open, is_same = (omissions.c.crawl == crawl) & omissions.c.until.is_(None), same_key(omissions, copies)
    connection.execute(
        update(omissions).where(is_open, ~exists().where(is_same)).values(until=func.now(), until_run=run)
    )
    new = select(*copies.c["crawl", "domain", "digest"], func.now(), literal(run))
    new = new.where(copies.c.crawl == crawl, ~exists().where(is_open, is_same))
    connection.execute(insert(omissions).from_select(["crawl", "domain", "digest", "since", "run"], new))
    return True
