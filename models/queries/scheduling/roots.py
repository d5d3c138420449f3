"""The places that seeds put in a crawl's scope."""

from sqlalchemy import Connection, text

from models.database import to_json
from models.pipeline import Executor
from models.records import Root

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


_IS_TRUSTED = text("""
    SELECT EXISTS (
        SELECT FROM engine.roots WHERE (crawl, domain, port, secure) = (:crawl, :domain, :port, :secure) AND trusted)
""")


def add(connection: Executor, roots: list[tuple[str, Root]]) -> None:
    if roots:
        rows = [root._asdict() | {"crawl": crawl} for crawl, root in set(roots)]
        connection.execute(_ADD, {"roots": to_json(rows), "crawls": to_json(list({crawl for crawl, _ in roots}))})


def is_trusted(connection: Connection, crawl: str, root: Root) -> bool:
    """Whether one of the operator's own seeds has the same origin."""
    return bool(connection.scalar(_IS_TRUSTED, {"crawl": crawl, **root._asdict()}))
