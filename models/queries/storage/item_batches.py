"""Items that are too many for one commit. They go ahead of their fetch, and nothing shows them without it."""

from typing import Any

from psycopg.types.json import Json
from sqlalchemy import Connection, text

from models.records import ItemPiece

_HELD = "frontier f WHERE f.state = 'leased' AND f.token = CAST(:token AS uuid) AND f.digest = CAST(:digest AS uuid)"
_OF_URL = "(i.crawl, i.domain, i.digest) = (f.crawl, f.domain, f.digest)"

# Items without a fetch are left from an attempt that was cut off.
_BEGIN = text(f"""
    WITH held AS MATERIALIZED (SELECT crawl, domain, digest, extracted_id FROM {_HELD}), leftovers AS (
        DELETE FROM engine.items i USING held f
        WHERE {_OF_URL} AND i.fetch_id > coalesce(f.extracted_id, 0) AND i.fetch_id <> ALL (ARRAY(
            SELECT id FROM engine.fetches WHERE (crawl, domain, digest) = (f.crawl, f.domain, f.digest)))
    )
    SELECT crawl, domain, CAST(digest AS text), nextval('engine.fetches_id_seq') AS fetch_id FROM held
""")
_ADD = text("""
    INSERT INTO engine.items (crawl, domain, digest, fetch_id, position, data)
    SELECT :crawl, :domain, CAST(:digest AS uuid), :fetch_id, :before + position, data
    FROM json_array_elements(:items) WITH ORDINALITY AS item(data, position)
""")
# It may be very large, and Postgres makes several copies of what it takes out of an array.
_ADD_ONE = text("""
    INSERT INTO engine.items (crawl, domain, digest, fetch_id, position, data)
    VALUES (:crawl, :domain, CAST(:digest AS uuid), :fetch_id, :before + 1, :items)
""")
_COUNT = text("""
    SELECT count(*) FROM engine.items
    WHERE (crawl, domain, digest, fetch_id) = (:crawl, :domain, CAST(:digest AS uuid), :fetch_id)
""")

FetchKey = dict[str, Any]  # crawl, domain, digest and fetch_id


def begin(connection: Connection, token: str, digest: str) -> FetchKey | None:
    """Reserves the id of the fetch. None if the turn no longer holds the URL."""
    row = connection.execute(_BEGIN, {"token": token, "digest": digest}).first()
    return row._asdict() if row else None


def add(connection: Connection, fetch: FetchKey, piece: ItemPiece) -> int:
    """Returns their number."""
    statement, data = (_ADD_ONE, piece.items[1:-1]) if piece.is_single else (_ADD, piece.items)
    values = {"before": piece.before, "items": Json(data, dumps=_as_it_is)}
    return connection.execute(statement, fetch | values).rowcount


def _as_it_is(data: bytes) -> bytes:
    return data


def count(connection: Connection, fetch: FetchKey) -> int:
    return int(connection.execute(_COUNT, fetch).scalar_one())
