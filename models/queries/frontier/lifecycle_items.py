"""The items that a spider yields as it starts, idles or closes.

Items belong to a frontier row and a fetch, so a crawl gets one row for these, with one fetch for each run. The row is
no URL: it is never admitted, it has no page, and the tallies leave it out.
"""

from collections.abc import Iterable
from typing import Any

from sqlalchemy import Connection, text

from models.queries.storage import item_batches
from models.records import ItemPiece, Items, Kind, ManyItems

_KEY = {"domain": "", "digest": "00000000-0000-0000-0000-000000000000"}
_OWN = "(crawl, domain, digest) = (:crawl, :domain, CAST(:digest AS uuid))"

_FETCH = text(f"SELECT max(id) FROM engine.fetches WHERE {_OWN} AND run = :run")
_ADD_ROW = text(f"""
    INSERT INTO frontier (crawl, domain, digest, url, state, kind, hops)
    SELECT name, :domain, CAST(:digest AS uuid), 'spider:' || spider, 'skipped', '{Kind.LIFECYCLE}', 1
    FROM crawls WHERE name = :crawl
    ON CONFLICT DO NOTHING
""")
_ADD_FETCH = text(f"""
    WITH fetched AS (
        INSERT INTO engine.fetches (crawl, domain, digest, run, fetched_at, seconds, worker)
        VALUES (:crawl, :domain, CAST(:digest AS uuid), :run, now(), 0, :worker) RETURNING id
    )
    UPDATE frontier SET extracted_id = (TABLE fetched) WHERE {_OWN} RETURNING extracted_id
""")
_RUN = text("SELECT run FROM crawls WHERE name = :crawl")
_CURRENT = text(f"""
    SELECT data FROM engine.items WHERE {_OWN} AND fetch_id = (SELECT extracted_id FROM frontier WHERE {_OWN})
    ORDER BY position
""")
_CUT = text(f"DELETE FROM engine.items WHERE {_OWN} AND fetch_id = :fetch_id AND position > :kept")

# A run that was cut short has not shown that the items of the last one are gone.
_COMPARE = text(f"""
    WITH found AS (
        SELECT md5(string_agg(md5(data::text), '' ORDER BY position))::uuid AS items_digest FROM engine.items
        WHERE {_OWN} AND fetch_id = :fetch_id
    )
    UPDATE frontier f
    SET items_digest = coalesce(found.items_digest, f.items_digest), extracted_id = :fetch_id,
        changed_run = :run, changed_at = now(),
        change = CASE WHEN found.items_digest IS NULL THEN 'removed'
                      WHEN coalesce(f.change = 'removed', true) THEN 'added' ELSE 'changed' END
    FROM found
    WHERE {_OWN} AND (found.items_digest IS NOT NULL OR :is_whole)
      AND found.items_digest IS DISTINCT FROM CASE WHEN f.change <> 'removed' THEN f.items_digest END
""")


def _fetch(connection: Connection, crawl: str, run: int) -> item_batches.FetchKey:
    values = _KEY | {"crawl": crawl, "run": run}
    return values | {"fetch_id": connection.scalar(_FETCH, values)}


def count(connection: Connection, crawl: str, run: int) -> int:
    return item_batches.count(connection, _fetch(connection, crawl, run))


def put(connection: Connection, crawl: str, run: int, worker: str, kept: int, items: Items) -> int:
    """After the run's first `kept` items, and in place of any others, so it can be repeated. Returns the new count."""
    fetch = _fetch(connection, crawl, run)
    if fetch["fetch_id"] is not None:
        connection.execute(_CUT, fetch | {"kept": kept})
    if items == b"[]":
        return kept
    if fetch["fetch_id"] is None:
        connection.execute(_ADD_ROW, fetch)
        fetch["fetch_id"] = connection.scalar(_ADD_FETCH, fetch | {"worker": worker})
    pieces = items.pieces if isinstance(items, ManyItems) else [ItemPiece(0, items)]
    return kept + sum(item_batches.add(connection, fetch, one._replace(before=kept + one.before)) for one in pieces)


def current(connection: Connection, crawl: str) -> list[dict[str, Any]]:
    return list(connection.scalars(_CURRENT, _KEY | {"crawl": crawl}))


def replace(connection: Connection, crawl: str, outputs: Iterable[Items]) -> int:
    """Those of the latest run, for `reextract`. Returns their number."""
    run, kept = connection.scalar(_RUN, {"crawl": crawl}), 0
    for items in outputs:
        kept = put(connection, crawl, run, "reextract", kept, items)
    return kept


def compare(connection: Connection, crawl: str, run: int, *, is_whole: bool) -> None:
    """With those of the last run, once this one has closed."""
    connection.execute(_COMPARE, _fetch(connection, crawl, run) | {"is_whole": is_whole})
