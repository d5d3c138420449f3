"""Reading stored responses and bodies."""

from collections.abc import Sequence
from typing import NamedTuple

from sqlalchemy import Connection, text

from models import bodystore
from models.database import AnyRow, Database, to_json

_RESPONSE = text("""
    SELECT x.status, x.headers, x.links, b.data, b.location
    FROM engine.fetches x JOIN engine.bodies b ON (b.crawl, b.domain, b.sha256) = (x.crawl, x.domain, x.sha256)
    WHERE (x.crawl, x.domain, x.digest, x.id) = (:crawl, :domain, CAST(:digest AS uuid), :id)
""")

_BODIES = text("""
    SELECT b.data, b.location
    FROM ROWS FROM (json_to_recordset(:keys) AS (domain text, sha256 text)) WITH ORDINALITY AS k(domain, sha256, place)
    LEFT JOIN LATERAL (
        SELECT * FROM engine.bodies WHERE (crawl, domain, sha256) = (:crawl, k.domain, decode(k.sha256, 'hex')) OFFSET 0
    ) b ON true
    ORDER BY k.place
""")


_SCREENSHOT = text("""
    SELECT screenshot FROM engine.fetches
    WHERE (crawl, domain, digest, id) = (:crawl, :domain, CAST(:digest AS uuid), :id)
""")


class StoredBody(NamedTuple):
    data: bytes | None
    location: str | None

    def read(self) -> bytes:
        return bodystore.read_body(self.data, self.location)


class StoredResponse(NamedTuple):
    status: int
    headers: dict[str, str]
    links: list[str] | None
    body: StoredBody


def response(database: Database, crawl: str, domain: str, digest: str, fetch_id: int) -> StoredResponse | None:
    with database.short_transaction() as connection:
        row = connection.execute(
            _RESPONSE, {"crawl": crawl, "domain": domain, "digest": digest, "id": fetch_id}
        ).first()
    return StoredResponse(row.status, row.headers, row.links, StoredBody(row.data, row.location)) if row else None


def screenshot(connection: Connection, crawl: str, page: AnyRow) -> bytes | None:
    """For a row with a `domain`, a `digest`, a `content_id` and a `screenshot_size`."""
    key = {"crawl": crawl, "domain": page.domain, "digest": page.digest, "id": page.content_id}
    return connection.scalar(_SCREENSHOT, key) if page.screenshot_size else None


def bodies(connection: Connection, crawl: str, rows: Sequence[AnyRow]) -> list[StoredBody | None]:
    """For each row with a `domain` and a `sha256`, in their order."""
    keys = [{"domain": row.domain, "sha256": row.sha256 and row.sha256.hex()} for row in rows]
    found = connection.execute(_BODIES, {"crawl": crawl, "keys": to_json(keys)}) if keys else ()
    return [StoredBody(*row) if row.data is not None or row.location else None for row in found]
