"""The search index, and the marks on duplicates. Commits only queue a page for it."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from sqlalchemy import Connection, text

from models.database import AnyRow
from models.queries.scheduling.fleet import IS_ALIVE

MOST_COUNTED = 100_000
_STORAGE_LOCK = 0x70676369  # with a hash of the crawl's name, an advisory lock's key


class Lag(NamedTuple):
    pages: int  # up to MOST_COUNTED
    seconds: float


# The plans must suit the tables when they have grown.
_LOCK = text(f"""
    SELECT pg_advisory_xact_lock({_STORAGE_LOCK}, hashtext(:crawl)), set_config('enable_seqscan', 'off', true),
           set_config('jit', 'off', true)
""")
_BACKLOGS = text("""
    SELECT name, (SELECT min(id) FROM engine.unindexed WHERE crawl = c.name) AS first,
           (SELECT max(id) FROM engine.unindexed WHERE crawl = c.name) AS last
    FROM crawls c WHERE name = coalesce(:crawl, name) ORDER BY name
""")
_QUEUED = text("""
    SELECT u.id, u.trace, u.domain, u.digest::text, p.url, p.title, p.content_type, p.charset, p.sha256, p.size,
           p.headers->>'content-type' AS type_header, p.headers->>'link' AS link_header,
           p.change <> 'removed' AND p.status < 300 AND p.location IS NULL AS is_present
    FROM (SELECT * FROM engine.unindexed WHERE crawl = :crawl ORDER BY id LIMIT 50) u
    LEFT JOIN LATERAL (
        SELECT * FROM engine.current_fetches WHERE (crawl, domain, digest) = (u.crawl, u.domain, u.digest) OFFSET 0
    ) p ON true
    ORDER BY u.id
""")
_DEQUEUE = text("DELETE FROM engine.unindexed WHERE crawl = :crawl AND id = ANY (:ids)")

# Only originals have bands, and a band's value includes its crawl. A page that names a canonical URL may be left
# out itself, so it stands in only for others that do.
_CANDIDATES = text("""
    SELECT domain, digest::text, sketch FROM (
        SELECT * FROM engine.documents WHERE bands && CAST(:bands AS bigint[]) OFFSET 0
    ) d
    WHERE crawl = :crawl AND digest <> CAST(:digest AS uuid) AND (:has_canonical OR canonical_digest IS NULL)
    ORDER BY (SELECT count(*) FROM unnest(bands) band WHERE band = ANY (CAST(:bands AS bigint[]))) DESC, url LIMIT 20
""")
# What was a copy of the page's old text is judged again.
_FORGET = text("""
    WITH copies AS (
        UPDATE engine.documents SET original_domain = NULL, original_digest = NULL
        WHERE crawl = :crawl AND original_digest = CAST(:digest AS uuid) RETURNING crawl, domain, digest
    ), requeued AS (
        INSERT INTO engine.unindexed (crawl, domain, digest) TABLE copies
    )
    DELETE FROM engine.documents WHERE (crawl, domain, digest) = (:crawl, :domain, CAST(:digest AS uuid))
""")
_ADD = text("""
    INSERT INTO engine.documents (crawl, domain, digest, url, words, sketch, bands, canonical, canonical_domain,
                                  canonical_digest, original_domain, original_digest)
    VALUES (:crawl, :domain, CAST(:digest AS uuid), :url,
            setweight(to_tsvector('english', :title), 'A') || to_tsvector('english', :text), :sketch,
            CAST(:bands AS bigint[]), :canonical, :canonical_domain, CAST(:canonical_digest AS uuid),
            :original_domain, CAST(:original_digest AS uuid))
""")

_LAG = text(f"""
    SELECT count(*), coalesce(extract(epoch FROM now() - min(since)), 0)::float
    FROM (SELECT since FROM engine.unindexed WHERE crawl = :crawl ORDER BY id LIMIT {MOST_COUNTED}) waiting
""")
_IS_FETCHING_STRAINED = text(f"""
    SELECT EXISTS (SELECT FROM engine.workers w WHERE {IS_ALIVE} AND pressure IN ('cpu', 'database', 'disk')
                   AND EXISTS (SELECT FROM engine.turns t WHERE t.worker = w.name))
""")

_SEARCH = text("""
    SELECT d.crawl, d.url, d.score, p.title, d.domain, p.sha256, p.content_type, p.charset,
           p.headers->>'content-type' AS type_header
    FROM (
        SELECT crawl, domain, digest, url, ts_rank(words, query, 1) AS score
        FROM engine.documents, websearch_to_tsquery('english', :words) query
        WHERE words @@ query AND crawl = coalesce(:crawl, crawl) ORDER BY score DESC, url, crawl LIMIT :limit
    ) d
    CROSS JOIN LATERAL (
        SELECT * FROM engine.current_fetches WHERE (crawl, domain, digest) = (d.crawl, d.domain, d.digest) OFFSET 0
    ) p
    ORDER BY d.score DESC, d.url, d.crawl
""")
_HAS_TERMS = text("SELECT querytree(websearch_to_tsquery('english', :words)) NOT IN ('', 'T')")
_SNIPPET = text("""
    SELECT ts_headline('english', :text, websearch_to_tsquery('english', :words),
                       'StartSel=**, StopSel=**, MaxFragments=2, MaxWords=20, MinWords=8, FragmentDelimiter=" ... "')
""")


def lock(connection: Connection, crawl: str) -> None:
    """Keeps indexers, retention and the crawl's deletion apart. No worker takes it."""
    connection.execute(_LOCK, {"crawl": crawl})


def backlogs(connection: Connection, crawl: str | None) -> list[AnyRow]:
    """The crawls that have pages queued, with the first and the last id."""
    return [row for row in connection.execute(_BACKLOGS, {"crawl": crawl}) if row.first is not None]


def queued(connection: Connection, crawl: str) -> Sequence[AnyRow]:
    return connection.execute(_QUEUED, {"crawl": crawl}).all()


def dequeue(connection: Connection, crawl: str, ids: list[int]) -> None:
    connection.execute(_DEQUEUE, {"crawl": crawl, "ids": ids})


def forget(connection: Connection, crawl: str, domain: str, digest: str) -> None:
    connection.execute(_FORGET, {"crawl": crawl, "domain": domain, "digest": digest})


def candidates(
    connection: Connection, crawl: str, digest: str, bands: list[int], *, has_canonical: bool
) -> list[AnyRow]:
    values = {"crawl": crawl, "digest": digest, "bands": bands, "has_canonical": has_canonical}
    return list(connection.execute(_CANDIDATES, values)) if bands else []


def add(connection: Connection, document: dict[str, Any]) -> None:
    connection.execute(_ADD, document)


def lag(connection: Connection, crawl: str) -> Lag:
    return Lag(*connection.execute(_LAG, {"crawl": crawl}).one())


def is_fetching_strained(connection: Connection) -> bool:
    return bool(connection.scalar(_IS_FETCHING_STRAINED))


def has_terms(connection: Connection, words: str) -> bool:
    """Whether anything is left to look up, without stop words and exclusions."""
    return bool(connection.scalar(_HAS_TERMS, {"words": words}))


def search(connection: Connection, words: str, crawl: str | None, limit: int) -> Sequence[AnyRow]:
    return connection.execute(_SEARCH, {"words": words, "crawl": crawl, "limit": limit}).all()


def snippet(connection: Connection, words: str, text: str) -> str:
    return str(connection.scalar(_SNIPPET, {"words": words, "text": text}))
