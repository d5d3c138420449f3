"""Reading a crawl's results: first the keys of a selection, and then the rows of a few keys at a time."""

from collections.abc import Iterator, Sequence
from datetime import datetime
from typing import NamedTuple

from sqlalchemy import text

from models.database import AnyRow, Database, to_json
from models.queries import listing


class Filter(NamedTuple):
    crawl: str
    changed_run: int | None = None
    since: datetime | None = None
    distinct: bool = False
    fetched_run: int | None = None

    @property
    def is_about_changes(self) -> bool:
        return self.changed_run is not None or self.since is not None

    @property
    def condition(self) -> str:
        parts = {
            "f.crawl = :crawl": True,
            "f.changed_run = :changed_run": self.changed_run is not None,
            "f.changed_at >= :since": self.since is not None,
            """NOT EXISTS (SELECT FROM engine.copies c
                           WHERE (c.crawl, c.domain, c.digest) = (f.crawl, f.domain, f.digest))""": self.distinct,
            """(SELECT run FROM engine.fetches WHERE (crawl, domain, digest, id)
                    = (f.crawl, f.domain, f.digest, coalesce(f.extracted_id, f.fetch_id)))
               = :fetched_run""": self.fetched_run is not None,
        }
        return " AND ".join(part for part, applies in parts.items() if applies)


class Key(NamedTuple):
    domain: str
    digest: str


# A page stays in an export while a later run has yet to reach it.
_HAS_RECORD = """(f.state IN ('done', 'failed') OR f.change <> 'removed'
                  OR (f.state <> 'skipped' AND f.fetch_id IS NOT NULL))"""
_IS_SEED = "f.depth = 0 AND f.hops = 0 AND f.reason IS DISTINCT FROM 'not_reached'"
_URL_KEYS = """
    SELECT f.domain, f.digest::text, count(*) OVER () AS total FROM frontier f WHERE {condition} ORDER BY f.id
"""
_ITEM_KEYS = """
    SELECT f.domain, f.digest::text, i.fetch_id, i.position, pg_column_size(i.data) AS size, count(*) OVER () AS total
    FROM frontier f LEFT JOIN engine.items i
        ON (i.crawl, i.domain, i.digest) = (f.crawl, f.domain, f.digest) AND {which}
    WHERE {condition} AND (i.position IS NOT NULL OR {also}) ORDER BY {order}, i.position
"""

_PAGES = text("""
    SELECT f.url, f.method, f.state, f.depth, f.seed, f.parent, f.reason, f.detail, f.change, f.domain, f.digest::text,
           p.status, p.title, p.content_type, p.charset, p.fetched_at, p.location, p.sha256, p.size, p.run,
           p.rendered, p.content_id, octet_length(p.screenshot) AS screenshot_size,
           CASE WHEN :headers THEN p.headers END AS headers,
           CASE WHEN :links THEN octet_length(p.links::text) END AS links_size,
           CASE WHEN :request THEN p.request_headers END AS request_headers,
           CASE WHEN :request THEN f.body END AS request_body, d.canonical, d.duplicate_of
    FROM ROWS FROM (json_to_recordset(:keys) AS (domain text, digest uuid)) WITH ORDINALITY AS k(domain, digest, place)
    CROSS JOIN LATERAL (SELECT * FROM frontier WHERE (crawl, domain, digest) = (:crawl, k.domain, k.digest) OFFSET 0) f
    LEFT JOIN LATERAL (
        SELECT * FROM engine.current_fetches WHERE (crawl, domain, digest) = (f.crawl, f.domain, f.digest) OFFSET 0
    ) p ON true
    LEFT JOIN LATERAL (
        SELECT canonical, (SELECT duplicate_of FROM engine.copies
                           WHERE (crawl, domain, digest) = (f.crawl, f.domain, f.digest)) AS duplicate_of
        FROM engine.documents WHERE :copies AND (crawl, domain, digest) = (f.crawl, f.domain, f.digest) OFFSET 0
    ) d ON true
    ORDER BY k.place
""")

_LINKS = text("""
    SELECT (SELECT links FROM engine.current_fetches WHERE (crawl, domain, digest) = (:crawl, k.domain, k.digest))
    FROM ROWS FROM (json_to_recordset(:keys) AS (domain text, digest uuid)) WITH ORDINALITY AS k(domain, digest, place)
    ORDER BY k.place
""")

_ITEMS = text("""
    SELECT f.url, f.change, i.data, i.run, i.fetched_at
    FROM ROWS FROM (json_to_recordset(:keys) AS (domain text, digest uuid, fetch_id bigint, position int))
        WITH ORDINALITY AS k(domain, digest, fetch_id, position, place)
    CROSS JOIN LATERAL (SELECT * FROM frontier WHERE (crawl, domain, digest) = (:crawl, k.domain, k.digest) OFFSET 0) f
    LEFT JOIN LATERAL (
        SELECT i.data, x.run, x.fetched_at FROM engine.items i
        JOIN engine.fetches x ON (x.crawl, x.domain, x.digest, x.id) = (i.crawl, i.domain, i.digest, i.fetch_id)
        WHERE (i.crawl, i.domain, i.digest, i.fetch_id, i.position)
            = (:crawl, k.domain, k.digest, k.fetch_id, k.position) OFFSET 0
    ) i ON true
    WHERE i.data IS NOT NULL OR k.position IS NULL
    ORDER BY k.place
""")


def page_keys(database: Database, chosen: Filter) -> Iterator[Sequence[AnyRow]]:
    """In the order of discovery. Each key has the `total` of all."""
    condition = chosen.condition if chosen.is_about_changes else f"{chosen.condition} AND {_HAS_RECORD}"
    return listing.batches(database, _URL_KEYS.format(condition=condition), chosen._asdict())


def seed_keys(database: Database, chosen: Filter) -> Iterator[Sequence[AnyRow]]:
    return listing.batches(database, _URL_KEYS.format(condition=f"{chosen.condition} AND {_IS_SEED}"), chosen._asdict())


def item_keys(database: Database, chosen: Filter, *, history: bool) -> Iterator[Sequence[AnyRow]]:
    """Among changes, a page that has lost all its items has one key, without a position."""
    query = _ITEM_KEYS.format(
        which="true" if history else "i.fetch_id = f.extracted_id",
        condition=chosen.condition,
        also="(f.change <> 'added' AND f.items_digest IS NOT NULL)" if chosen.is_about_changes else "false",
        order="i.fetch_id" if history else "f.id",
    )
    return listing.batches(database, query, chosen._asdict())


def pages(
    database: Database,
    crawl: str,
    keys: Sequence[AnyRow] | Sequence[Key],
    *,
    headers: bool = False,
    links: bool = False,
    request: bool = False,
    copies: bool = False,
) -> Sequence[AnyRow]:
    listed = to_json([{"domain": key[0], "digest": key[1]} for key in keys])
    wanted = {"headers": headers, "links": links, "request": request, "copies": copies}
    with database.short_transaction() as connection:
        return connection.execute(_PAGES, wanted | {"crawl": crawl, "keys": listed}).all()


def links(database: Database, crawl: str, pages: Sequence[AnyRow]) -> Sequence[list[str] | None]:
    """Apart from `pages`, which gives only their size, since a page may have very many."""
    listed = to_json([{"domain": page.domain, "digest": page.digest} for page in pages])
    with database.short_transaction() as connection:
        return connection.scalars(_LINKS, {"crawl": crawl, "keys": listed}).all()


def items(database: Database, crawl: str, keys: Sequence[AnyRow]) -> Sequence[AnyRow]:
    with database.short_transaction() as connection:
        return connection.execute(_ITEMS, {"crawl": crawl, "keys": to_json([key._asdict() for key in keys])}).all()
