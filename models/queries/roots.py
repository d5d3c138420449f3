"""The places that seeds put in a crawl's scope."""

from sqlalchemy import Connection, text

from models.database import to_json
from models.records import Root
from models.tables.public import URL_TARGET

# A prefix can pass the size of an index entry, so the key holds a digest. A crawl that has skipped nothing, and has
# no turn that could be about to, needs no review.
_ADD = text("""
    WITH busy AS MATERIALIZED (
        SELECT name FROM json_array_elements_text(:crawls) AS c(name)
        WHERE EXISTS (SELECT FROM engine.turns WHERE crawl = c.name)
           OR EXISTS (SELECT FROM engine.tallies WHERE crawl = c.name AND reason = 'out_of_scope')
    )
    INSERT INTO engine.roots (crawl, domain, digest, port, prefix, trusted, secure, reviews_left)
    SELECT crawl, domain,
           encode(substr(sha256(convert_to(concat(port, prefix, trusted, secure), 'UTF8')), 1, 16), 'hex')::uuid,
           port, prefix, trusted, secure, CASE WHEN crawl IN (TABLE busy) THEN 2 ELSE 0 END
    FROM json_to_recordset(:roots) AS r(
        crawl text, domain text, port text, prefix text, trusted boolean, secure boolean)
    ORDER BY 1, 2, 3
    ON CONFLICT DO NOTHING
""")


# A link may have been skipped before the root that covers it arrived. This reopens each one that a new root might
# cover, and its turn judges it. A commit can slip past the first review, so the last is made when the crawl is idle.
_REVIEW = text(f"""
    WITH fresh AS MATERIALIZED (
        SELECT crawl, domain, digest FROM engine.roots
        WHERE crawl = :crawl AND reviews_left > 0 AND reviews_left > :leave
        LIMIT 2000 FOR UPDATE SKIP LOCKED
    ), reviewed AS (
        UPDATE engine.roots r SET reviews_left = :leave FROM fresh
        WHERE (r.crawl, r.domain, r.digest) = (fresh.crawl, fresh.domain, fresh.digest)
        RETURNING r.*, reverse(regexp_replace(r.domain, '^www[.]', '')) AS tail,
                  left(rtrim(r.prefix, '/'), 100) AS start
    ), covered AS MATERIALIZED (
        SELECT f.* FROM reviewed r CROSS JOIN LATERAL (
            SELECT crawl, domain, digest FROM frontier
            WHERE crawl = r.crawl AND reason = 'out_of_scope' AND reverse(domain) = reverse(r.domain)
              AND {URL_TARGET} BETWEEN r.start AND r.start || '@'
              AND substr({URL_TARGET}, length(r.start) + 1, 1) IN ('', '/', '?') OFFSET 0
        ) f
        UNION
        SELECT f.* FROM reviewed r CROSS JOIN LATERAL (
            SELECT crawl, domain, digest FROM frontier
            WHERE crawl = r.crawl AND reason = 'out_of_scope' AND reverse(domain) BETWEEN r.tail AND r.tail || '/'
              AND starts_with(reverse(domain) || '.', r.tail || '.') AND :scope = 'subdomains' OFFSET 0
        ) f
    )
    UPDATE frontier f SET state = 'pending', reason = NULL FROM covered
    WHERE (f.crawl, f.domain, f.digest) = (covered.crawl, covered.domain, covered.digest)
""")

_IS_TRUSTED = text("""
    SELECT EXISTS (
        SELECT FROM engine.roots WHERE (crawl, domain, port, secure) = (:crawl, :domain, :port, :secure) AND trusted)
""")


def add(connection: Connection, roots: list[tuple[str, Root]]) -> None:
    if roots:
        rows = [root._asdict() | {"crawl": crawl} for crawl, root in set(roots)]
        connection.execute(_ADD, {"roots": to_json(rows), "crawls": to_json(list({crawl for crawl, _ in roots}))})


def review(connection: Connection, crawl: str, scope: str, *, last: bool) -> None:
    connection.execute(_REVIEW, {"crawl": crawl, "scope": scope, "leave": 0 if last else 1})


def is_trusted(connection: Connection, crawl: str, root: Root) -> bool:
    """Whether one of the operator's own seeds has the same origin."""
    return bool(connection.scalar(_IS_TRUSTED, {"crawl": crawl, **root._asdict()}))
