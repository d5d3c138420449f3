"""Deleting old fetches and moving old bodies. Candidates are listed first, and then changed a few at a time."""

from collections.abc import Iterator, Sequence

from sqlalchemy import Connection, text

from models.database import AnyRow, Database, to_json
from models.queries import listing

_SWEEP_LOCK = 0x70676373  # an advisory lock's key

# A URL keeps its current fetch, the one that a 304 stands for, the one with its items, and its newest.
_OLD_FETCHES = """
    SELECT x.domain, x.digest::text, x.id FROM engine.fetches x
    LEFT JOIN frontier f ON (f.crawl, f.domain, f.digest) = (x.crawl, x.domain, x.digest)
    WHERE x.crawl = :crawl AND x.fetched_at < now() - make_interval(secs => :seconds)
      AND x.id IS DISTINCT FROM f.fetch_id AND x.id IS DISTINCT FROM f.extracted_id
      AND NOT EXISTS (
          SELECT FROM engine.fetches y
          WHERE (y.crawl, y.domain, y.digest, y.id, y.reuses) = (x.crawl, x.domain, x.digest, f.fetch_id, x.id))
      AND (f.crawl IS NULL OR EXISTS (
          SELECT FROM engine.fetches y
          WHERE (y.crawl, y.domain, y.digest) = (x.crawl, x.domain, x.digest) AND y.id > x.id))
"""
_DELETE_FETCHES = text("""
    WITH deleted AS (
        DELETE FROM engine.fetches x USING json_to_recordset(:keys) AS k(domain text, digest uuid, id bigint)
        WHERE (x.crawl, x.domain, x.digest, x.id) = (:crawl, k.domain, k.digest, k.id) RETURNING k.*
    )
    DELETE FROM engine.items i USING deleted k
    WHERE (i.crawl, i.domain, i.digest, i.fetch_id) = (:crawl, k.domain, k.digest, k.id)
""")

_UNUSED_BODIES = """
    SELECT domain, encode(sha256, 'hex') AS sha256, stored_at::text FROM engine.bodies b
    WHERE crawl = :crawl AND NOT EXISTS (
        SELECT FROM engine.fetches x WHERE (x.crawl, x.domain, x.sha256) = (b.crawl, b.domain, b.sha256))
"""
# A commit that uses a body again changes its stored_at, and the body then stays.
_DELETE_BODIES = text("""
    WITH unused AS MATERIALIZED (
        SELECT b.* FROM json_to_recordset(:keys) AS k(domain text, sha256 text, stored_at timestamptz)
        CROSS JOIN LATERAL (
            SELECT domain, sha256 FROM engine.bodies
            WHERE (crawl, domain, sha256, stored_at) = (:crawl, k.domain, decode(k.sha256, 'hex'), k.stored_at)
            FOR UPDATE SKIP LOCKED
        ) b
    )
    DELETE FROM engine.bodies b USING unused
    WHERE (b.crawl, b.domain, b.sha256) = (:crawl, unused.domain, unused.sha256) RETURNING b.location
""")

_OLD_BODIES = """
    SELECT domain, sha256, octet_length(data) AS size FROM engine.bodies
    WHERE crawl = :crawl AND data IS NOT NULL AND stored_at < now() - make_interval(secs => :seconds)
"""
# SKIP LOCKED, since a commit holds several bodies in an order of its own. One that is skipped moves next time.
_MARK_MOVED = text("""
    WITH moved AS MATERIALIZED (
        SELECT b.*, k.location FROM json_to_recordset(:keys) AS k(domain text, sha256 text, location text)
        CROSS JOIN LATERAL (
            SELECT domain, sha256 FROM engine.bodies
            WHERE (crawl, domain, sha256) = (:crawl, k.domain, decode(k.sha256, 'hex')) FOR UPDATE SKIP LOCKED
        ) b
    )
    UPDATE engine.bodies b SET data = NULL, location = moved.location FROM moved
    WHERE (b.crawl, b.domain, b.sha256) = (:crawl, moved.domain, moved.sha256)
""")
_LOCATIONS = text("SELECT location FROM engine.bodies WHERE crawl = :crawl AND location IS NOT NULL")


def try_to_sweep(connection: Connection) -> bool:
    """Until the connection closes. It needs `Database.one_session`."""
    return bool(connection.scalar(text(f"SELECT pg_try_advisory_lock({_SWEEP_LOCK})")))


def crawl_names(connection: Connection) -> list[str]:
    return list(connection.scalars(text("SELECT name FROM crawls ORDER BY name")))


def old_fetches(database: Database, crawl: str, seconds: float) -> Iterator[Sequence[AnyRow]]:
    return listing.batches(database, _OLD_FETCHES, {"crawl": crawl, "seconds": seconds})


def delete_fetches(connection: Connection, crawl: str, keys: Sequence[AnyRow]) -> None:
    connection.execute(_DELETE_FETCHES, {"crawl": crawl, "keys": to_json([key._asdict() for key in keys])})


def unused_bodies(database: Database, crawl: str) -> Iterator[Sequence[AnyRow]]:
    return listing.batches(database, _UNUSED_BODIES, {"crawl": crawl})


def delete_bodies(connection: Connection, crawl: str, keys: Sequence[AnyRow]) -> list[str | None]:
    """Returns their locations."""
    return list(connection.scalars(_DELETE_BODIES, {"crawl": crawl, "keys": to_json([key._asdict() for key in keys])}))


def old_bodies(database: Database, crawl: str, seconds: float) -> Iterator[Sequence[AnyRow]]:
    return listing.batches(database, _OLD_BODIES, {"crawl": crawl, "seconds": seconds})


def mark_moved(connection: Connection, crawl: str, moved: list[dict[str, str]]) -> int:
    return connection.execute(_MARK_MOVED, {"crawl": crawl, "keys": to_json(moved)}).rowcount


def locations(connection: Connection, crawl: str) -> Iterator[str]:
    return iter(connection.scalars(_LOCATIONS.execution_options(yield_per=1000), {"crawl": crawl}))
