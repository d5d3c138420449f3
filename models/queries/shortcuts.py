"""Shorter paths to known URLs, which may bring pages back within a crawl's depth limit."""

from collections.abc import Sequence

from sqlalchemy import Connection, text

from models.database import AnyRow

# A leased URL's shortcut waits, because its turn would store links at the old depth afterwards.
_APPLY = text("""
    WITH taken AS MATERIALIZED (
        SELECT s.* FROM engine.shortcuts s CROSS JOIN LATERAL (
            SELECT state FROM frontier WHERE (crawl, domain, digest) = (s.crawl, s.domain, s.digest)
            FOR UPDATE SKIP LOCKED
        ) f
        WHERE f.state <> 'leased' ORDER BY s.id LIMIT 500
    ), orphaned AS MATERIALIZED (
        SELECT id FROM (SELECT * FROM engine.shortcuts ORDER BY id LIMIT 500) s
        WHERE (SELECT 1 FROM frontier WHERE (crawl, domain, digest) = (s.crawl, s.domain, s.digest)) IS NULL
    ), forgotten AS (
        DELETE FROM engine.shortcuts WHERE id = ANY (ARRAY(SELECT id FROM taken UNION ALL SELECT id FROM orphaned))
    ), lowered AS (
        UPDATE frontier f
        SET depth = s.depth, parent = s.parent,
            state = CASE WHEN f.reason = 'max_depth' THEN 'pending' ELSE f.state END,
            reason = nullif(f.reason, 'max_depth')
        FROM (SELECT DISTINCT ON (crawl, domain, digest) * FROM taken ORDER BY crawl, domain, digest, depth) s
        WHERE (f.crawl, f.domain, f.digest) = (s.crawl, s.domain, s.digest) AND s.depth < f.depth
        RETURNING f.crawl, f.domain, f.digest, f.url, f.depth, f.state
    )
    SELECT l.crawl, l.url, l.depth, p.location, p.links FROM lowered l CROSS JOIN LATERAL (
        SELECT location, links FROM engine.current_fetches
        WHERE (crawl, domain, digest) = (l.crawl, l.domain, l.digest) OFFSET 0
    ) p
    WHERE l.state = 'done'
""")


def apply(connection: Connection) -> Sequence[AnyRow]:
    """Lowers depths, and returns the fetched pages among them, whose links are now nearer too."""
    return connection.execute(_APPLY).all()
