"""The places that seeds put in a crawl's scope."""

from sqlalchemy import Connection, text

from models.database import to_json
from models.records import Root

# A prefix can pass the size of an index entry, so the key holds a digest.
_ADD = text("""
    INSERT INTO engine.roots (crawl, domain, digest, port, prefix, trusted)
    SELECT crawl, domain, encode(substr(sha256(convert_to(concat(port, prefix, trusted), 'UTF8')), 1, 16), 'hex')::uuid,
           port, prefix, trusted
    FROM json_to_recordset(:roots) AS r(crawl text, domain text, port text, prefix text, trusted boolean)
    ORDER BY 1, 2, 3
    ON CONFLICT DO NOTHING
""")

# A link may have been skipped before the root that covers it arrived. This reopens each one that a new root
# might cover, and its turn judges it. It runs while the crawl is idle, so no commit can slip past it.
_SETTLE = text("""
    WITH fresh AS MATERIALIZED (
        SELECT crawl, domain, digest FROM engine.roots WHERE crawl = :crawl AND NOT settled
        LIMIT 5000 FOR UPDATE SKIP LOCKED
    ), settled AS (
        UPDATE engine.roots r SET settled = true FROM fresh
        WHERE (r.crawl, r.domain, r.digest) = (fresh.crawl, fresh.domain, fresh.digest)
        RETURNING r.*, reverse(regexp_replace(r.domain, '^www[.]', '')) AS tail
    ), covered AS MATERIALIZED (
        SELECT DISTINCT f.crawl, f.domain, f.digest FROM settled r CROSS JOIN LATERAL (
            SELECT crawl, domain, digest, url FROM frontier
            WHERE crawl = r.crawl AND reason = 'out_of_scope' AND reverse(domain) BETWEEN r.tail AND r.tail || '/'
            OFFSET 0
        ) f
        WHERE CASE WHEN :scope = 'subdomains' THEN starts_with(reverse(f.domain) || '.', r.tail || '.')
                   ELSE f.domain = r.domain AND strpos(f.url, rtrim(r.prefix, '/')) > 0 END
    ), reopened AS (
        UPDATE frontier f SET state = 'pending', reason = NULL FROM covered
        WHERE (f.crawl, f.domain, f.digest) = (covered.crawl, covered.domain, covered.digest)
    )
    SELECT count(*) FROM fresh
""")


def add(connection: Connection, roots: list[tuple[str, Root]]) -> None:
    if roots:
        rows = [root._asdict() | {"crawl": crawl} for crawl, root in set(roots)]
        connection.execute(_ADD, {"roots": to_json(rows)})


def settle(connection: Connection, crawl: str, scope: str) -> bool:
    """Returns whether any root was new."""
    return bool(connection.scalar(_SETTLE, {"crawl": crawl, "scope": scope}))
