"""Link updates: a new link may change the fate of a known URL. Commits log it in `engine.sightings`, and beat acts."""

from collections.abc import Sequence
from typing import Any

from sqlalchemy import Connection, text

from models.database import AnyRow, to_json

# A leased URL's update waits, because its turn would store a result from before the change.
_TAKE = text("""
    WITH taken AS MATERIALIZED (
        SELECT s.* FROM engine.sightings s CROSS JOIN LATERAL (
            SELECT state FROM frontier WHERE (crawl, domain, digest) = (s.crawl, s.domain, s.digest)
            FOR UPDATE SKIP LOCKED
        ) f
        WHERE f.state <> 'leased' ORDER BY s.id LIMIT 500
    ), orphaned AS MATERIALIZED (
        SELECT id FROM (SELECT * FROM engine.sightings ORDER BY id LIMIT 500) s
        WHERE (SELECT 1 FROM frontier WHERE (crawl, domain, digest) = (s.crawl, s.domain, s.digest)) IS NULL
    ), forgotten AS (
        DELETE FROM engine.sightings WHERE id = ANY (ARRAY(SELECT id FROM taken UNION ALL SELECT id FROM orphaned))
    )
    SELECT s.crawl, s.domain, s.digest::text, s.depth AS seen_depth, s.parent AS seen_on, s.followed, s.redirected_to,
           s.is_asset, s.unsafe, p.sha256, f.repeat, f.detail, f.callback,
           f.url, f.method, f.state, f.reason, f.kind, f.depth, f.hops, f.parent, f.headers, p.status, p.location,
           CASE WHEN s.depth < f.depth AND (SELECT max_depth FROM crawls WHERE name = s.crawl) IS NOT NULL
                THEN p.links END AS links,
           CASE WHEN p.location IS NOT NULL THEN (
               SELECT count(*) FROM engine.fetches x
               WHERE (x.crawl, x.domain, x.digest, x.run) = (s.crawl, s.domain, s.digest, p.run)
                 AND x.location IS NOT NULL) END AS laps,
           p.location IS NOT NULL AND EXISTS (
               SELECT FROM string_to_array(s.domain, '.') labels, generate_subscripts(labels, 1) n, engine.cookies k
               WHERE k.crawl = s.crawl AND k.domain = array_to_string(labels[n:], '.')
                 AND k.changed_at > p.fetched_at - interval '1 second') AS has_new_cookie
    FROM (
        SELECT DISTINCT ON (crawl, domain, digest) crawl, domain, digest, depth, parent,
               bool_or(followed) OVER same AS followed, max(redirected_to) OVER same AS redirected_to,
               bool_or(kind = 'asset') OVER same AS is_asset, max(unsafe) OVER same AS unsafe
        FROM taken WINDOW same AS (PARTITION BY crawl, domain, digest) ORDER BY crawl, domain, digest, depth, id
    ) s
    CROSS JOIN LATERAL (SELECT * FROM frontier WHERE (crawl, domain, digest) = (s.crawl, s.domain, s.digest) OFFSET 0) f
    LEFT JOIN LATERAL (
        SELECT * FROM engine.current_fetches WHERE (crawl, domain, digest) = (s.crawl, s.domain, s.digest) OFFSET 0
    ) p ON f.state = 'done'
""")

_CHANGE = text("""
    UPDATE frontier f
    SET (url, state, reason, kind, depth, hops, parent) = (r.url, r.state, r.reason, r.kind, r.depth, r.hops, r.parent),
        detail = coalesce(r.detail, CASE WHEN r.state = f.state THEN f.detail END),
        headers = coalesce(r.headers, f.headers)
    FROM json_to_recordset(:rows) AS r(crawl text, domain text, digest uuid, url text, state text, reason text,
                                       kind text, depth int, hops int, parent text, headers jsonb, detail text)
    WHERE (f.crawl, f.domain, f.digest) = (r.crawl, r.domain, r.digest)
""")

_LOG_IF_NEARER = text("""
    INSERT INTO engine.sightings (crawl, domain, digest, depth, parent)
    SELECT * FROM json_to_recordset(:links) AS l(crawl text, domain text, digest uuid, depth int, parent text)
    WHERE l.depth < (SELECT depth FROM frontier f WHERE (f.crawl, f.domain, f.digest) = (l.crawl, l.domain, l.digest))
""")

_REDIRECT = text("""
    SELECT x.location FROM frontier f
    JOIN engine.fetches x ON (x.crawl, x.domain, x.digest, x.id) = (f.crawl, f.domain, f.digest, f.fetch_id)
    WHERE (f.crawl, f.domain, f.digest) = (:crawl, :domain, CAST(:digest AS uuid))
      AND f.state = 'done' AND x.status >= 300
""")


def take(connection: Connection) -> Sequence[AnyRow]:
    """Locks some URLs that have updates, and returns each once, with its nearest link and its current page."""
    return connection.execute(_TAKE).all()


def change(connection: Connection, rows: list[dict[str, Any]]) -> None:
    if rows:
        connection.execute(_CHANGE, {"rows": to_json(rows)})


def log_if_nearer(connection: Connection, links: list[dict[str, Any]]) -> None:
    if links:
        connection.execute(_LOG_IF_NEARER, {"links": to_json(links)})


def redirect_of(connection: Connection, crawl: str, domain: str, digest: str) -> str | None:
    location: str | None = connection.scalar(_REDIRECT, {"crawl": crawl, "domain": domain, "digest": digest})
    return location
