"""Reading stored responses and bodies."""

from collections.abc import Sequence

from sqlalchemy import Connection, LargeBinary, Text, and_, bindparam, select, true

from models.database import AnyRow
from models.queries import given_rows, looked_up, same_key
from models.records import StoredBody
from models.tables.storage import bodies, fetches

_fetch = fetches.c
_IS_GIVEN = and_(*(_fetch[name] == bindparam(name) for name in ("crawl", "domain", "digest", "id")))
_RESPONSE = (
    select(_fetch.status, _fetch.headers, _fetch.links, bodies.c.data, bodies.c.location)
    .join(bodies, same_key(bodies, fetches, "crawl domain sha256"))
    .where(_IS_GIVEN)
)


def response(connection: Connection, crawl: str, domain: str, digest: str, fetch_id: int) -> AnyRow | None:
    return connection.execute(_RESPONSE, {"crawl": crawl, "domain": domain, "digest": digest, "id": fetch_id}).first()


def screenshot(connection: Connection, crawl: str, page: AnyRow) -> bytes | None:
    """For a row with a `domain`, a `digest`, a `content_id` and a `screenshot_size`."""
    key = {"crawl": crawl, "domain": page.domain, "digest": page.digest, "id": page.content_id}
    return connection.scalar(select(_fetch.screenshot).where(_IS_GIVEN), key) if page.screenshot_size else None


def read_bodies(connection: Connection, crawl: str, rows: Sequence[AnyRow]) -> list[StoredBody | None]:
    """For each row with a `domain` and a `sha256`, in their order."""
    keys = given_rows([(row.domain, row.sha256) for row in rows], domain=Text(), sha256=LargeBinary())
    own = select(bodies.c.data, bodies.c.location).filter_by(crawl=crawl)
    body = looked_up(own.where(same_key(bodies, keys, "domain sha256")))
    found = connection.execute(select(body).outerjoin_from(keys, body, true()).order_by(keys.c.place)) if rows else ()
    return [StoredBody(*row) if row.data is not None or row.location else None for row in found]
