"""Reading a crawl's results in the order of their discovery, without a long transaction."""

from collections.abc import Iterator

from sqlalchemy import text

from models.database import AnyRow, Database, to_json

# WITH HOLD keeps the list of keys after the commit, so that vacuum is not held back while the file is written.
_LIST_KEYS = """
    DECLARE export_keys NO SCROLL CURSOR WITH HOLD FOR
    SELECT domain, digest::text FROM frontier WHERE crawl = :crawl AND state IN ('done', 'failed') ORDER BY id
"""

_RECORDS = text("""
    SELECT f.url, f.depth, f.seed, f.parent, f.reason, f.detail, p.status, p.title, p.content_type, p.charset,
           p.fetched_at, p.location, p.sha256, f.domain,
           CASE WHEN :headers THEN p.headers END AS headers, CASE WHEN :links THEN p.links END AS links
    FROM ROWS FROM (json_to_recordset(:keys) AS (domain text, digest uuid)) WITH ORDINALITY AS k(domain, digest, place)
    CROSS JOIN LATERAL (SELECT * FROM frontier WHERE (crawl, domain, digest) = (:crawl, k.domain, k.digest) OFFSET 0) f
    LEFT JOIN LATERAL (
        SELECT * FROM engine.current_fetches WHERE (crawl, domain, digest) = (f.crawl, f.domain, f.digest) OFFSET 0
    ) p ON true
    ORDER BY k.place
""")

_BODY = text("SELECT data FROM engine.bodies WHERE (crawl, domain, sha256) = (:crawl, :domain, :sha256)")
_BATCH = 500


def records(database: Database, crawl: str, *, headers: bool, links: bool) -> Iterator[AnyRow]:
    with database.transaction() as connection:
        connection.execute(text("CLOSE ALL"))
        connection.execute(text(_LIST_KEYS), {"crawl": crawl})
    while True:
        with database.transaction() as connection:
            keys = [
                {"domain": key[0], "digest": key[1]}
                for key in connection.execute(text(f"FETCH {_BATCH} FROM export_keys"))
            ]
            if not keys:
                return
            rows = connection.execute(
                _RECORDS, {"crawl": crawl, "keys": to_json(keys), "headers": headers, "links": links}
            ).all()
        yield from rows


def compressed_body(database: Database, crawl: str, domain: str, sha256: bytes) -> bytes | None:
    """One at a time, since each may be as large as --max-bytes."""
    with database.transaction() as connection:
        data: bytes | None = connection.scalar(_BODY, {"crawl": crawl, "domain": domain, "sha256": sha256})
    return data
