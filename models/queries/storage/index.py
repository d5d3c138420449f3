"""The index of pages' text and words, with the marks on duplicates. Commits only queue a page for it."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from sqlalchemy import Connection, text

from models.database import AnyRow
from models.queries import crawls_in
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
# By the catalogue, since a role that may not use the schema cannot even name its tables.
_MAY = """(SELECT has_schema_privilege('engine', 'USAGE') AND bool_and(has_table_privilege(oid, '{}')) FROM pg_class
           WHERE relnamespace = 'engine'::regnamespace AND relname IN ('unindexed', 'documents', 'templates'))"""
IS_WRITABLE = f"{_MAY.format('INSERT')} AND NOT current_setting('transaction_read_only')::boolean"  # as on a standby
_WITH_PAGE = """
    SELECT u.id, u.trace, u.crawl, u.domain, u.digest::text, p.url, p.title, p.content_type, p.charset, p.sha256,
           p.size, p.headers->>'content-type' AS type_header, p.headers->>'link' AS link_header,
           p.headers->>'content-language' AS language_header,
           p.change <> 'removed' AND p.status < 300 AND p.location IS NULL AND p.sha256 IS NOT NULL AS is_present
    FROM u LEFT JOIN LATERAL (
        SELECT * FROM engine.current_fetches WHERE (crawl, domain, digest) = (u.crawl, u.domain, u.digest) OFFSET 0
    ) p ON true
    ORDER BY u.id
"""
_QUEUED = text(f"""
    WITH u AS (SELECT * FROM engine.unindexed WHERE crawl = :crawl AND id <= :last ORDER BY id LIMIT :limit)
    {_WITH_PAGE}
""")
_DEQUEUE = text(f"""
    WITH u AS (DELETE FROM engine.unindexed WHERE crawl = :crawl AND id = ANY (:ids) RETURNING *) {_WITH_PAGE}
""")
_ENQUEUE = text("INSERT INTO engine.unindexed (crawl, domain, digest) VALUES (:crawl, :domain, CAST(:digest AS uuid))")
# A commit queues a page whose body has changed, but a header can name the canonical URL too.
_ENQUEUE_NEW_LINK_HEADERS = text("""
    INSERT INTO engine.unindexed (crawl, domain, digest)
    SELECT crawl, domain, digest FROM engine.fetches WHERE crawl = :crawl AND status < 300
    GROUP BY crawl, domain, digest HAVING count(DISTINCT coalesce(headers->>'link', '')) > 1
                                      AND bool_or(headers->>'link' ILIKE '%canonical%')
""")

# Old entries have no anchors. They wait until the queue is empty, so that none is queued twice.
_HAS_NO_QUEUE = "(SELECT min(id) FROM engine.unindexed WHERE crawl = {}) IS NULL"
_WITH_OLD_ENTRIES = f"""
    SELECT crawl FROM {crawls_in("engine.documents", "anchor_urls IS NULL", "crawl")} old
    WHERE crawl = coalesce(:crawl, crawl) AND {_HAS_NO_QUEUE.format("old.crawl")}
"""
# Originals go first, or a copy would become the original.
ORIGINALS_FIRST = "ORDER BY original_digest IS NOT NULL"
_ENQUEUE_OLD = text(f"""
    INSERT INTO engine.unindexed (crawl, domain, digest)
    SELECT crawl, domain, digest FROM engine.documents
    WHERE anchor_urls IS NULL AND crawl = :crawl AND {_HAS_NO_QUEUE.format(":crawl")} {ORIGINALS_FIRST}, domain
""")
_COUNT_OLD = text(f"""
    SELECT count(*) FROM (
        SELECT FROM engine.documents WHERE anchor_urls IS NULL AND crawl = ANY (ARRAY({_WITH_OLD_ENTRIES}))
        LIMIT {MOST_COUNTED}
    ) old
""")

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
                                  canonical_digest, original_domain, original_digest, stemmer, is_split, title, text,
                                  markdown, description, author, published, language, structured, problem, anchor_urls,
                                  anchor_texts, anchor_rels, meta_robots, meta_description)
    VALUES (:crawl, :domain, CAST(:digest AS uuid), :url, CAST(:words AS tsvector), :sketch, CAST(:bands AS bigint[]),
            :canonical, :canonical_domain, CAST(:canonical_digest AS uuid), :original_domain,
            CAST(:original_digest AS uuid), :stemmer, :is_split, :title, :text, :markdown, :description, :author,
            :published, :language, CAST(:structured AS jsonb), :problem, CAST(:anchor_urls AS text[]),
            CAST(:anchor_texts AS text[]), CAST(:anchor_rels AS text[]), :meta_robots, :meta_description)
""")
_ADD_PASSAGES = text("""
    INSERT INTO engine.passages (crawl, domain, digest, stemmer, start, length, words)
    SELECT :crawl, :domain, CAST(:digest AS uuid), :stemmer, start, length, CAST(words AS tsvector)
    FROM unnest(CAST(:starts AS integer[]), CAST(:lengths AS integer[]), CAST(:vectors AS text[]))
         AS given(start, length, words)
""")

_LAG = text(f"""
    SELECT count(*), coalesce(extract(epoch FROM now() - min(since)), 0)::float
    FROM (SELECT since FROM engine.unindexed WHERE crawl = :crawl ORDER BY id LIMIT {MOST_COUNTED}) waiting
""")
_IS_FETCHING_STRAINED = text(f"""
    SELECT EXISTS (SELECT FROM engine.workers w WHERE {IS_ALIVE} AND pressure IN ('cpu', 'database', 'disk')
                   AND EXISTS (SELECT FROM engine.turns t WHERE t.worker = w.name))
""")


def lock(connection: Connection, crawl: str) -> None:
    """Keeps indexers, retention and the crawl's deletion apart. No worker takes it."""
    connection.execute(_LOCK, {"crawl": crawl})


def backlogs(connection: Connection, crawl: str | None) -> list[AnyRow]:
    """The crawls that have pages queued, with the first and the last id."""
    return [row for row in connection.execute(_BACKLOGS, {"crawl": crawl}) if row.first is not None]


def is_readable(connection: Connection) -> bool:
    return bool(connection.scalar(text(f"SELECT {_MAY.format('SELECT')}")))


def is_writable(connection: Connection) -> bool:
    return bool(connection.scalar(text(f"SELECT {IS_WRITABLE}")))


def queued(connection: Connection, crawl: str, last: int, limit: int) -> Sequence[AnyRow]:
    return connection.execute(_QUEUED, {"crawl": crawl, "last": last, "limit": limit}).all()


def dequeue(connection: Connection, crawl: str, ids: list[int]) -> dict[int, AnyRow]:
    """Returns those that were still queued, with their pages as they are now."""
    return {row.id: row for row in connection.execute(_DEQUEUE, {"crawl": crawl, "ids": ids})}


def enqueue(connection: Connection, crawl: str, domain: str, digest: str) -> None:
    connection.execute(_ENQUEUE, {"crawl": crawl, "domain": domain, "digest": digest})


def enqueue_new_link_headers(connection: Connection, crawl: str) -> None:
    connection.execute(_ENQUEUE_NEW_LINK_HEADERS, {"crawl": crawl})


def crawls_with_old_entries(connection: Connection, crawl: str | None) -> list[str]:
    return list(connection.scalars(text(_WITH_OLD_ENTRIES), {"crawl": crawl}))


def enqueue_old_entries(connection: Connection, crawl: str) -> None:
    connection.execute(_ENQUEUE_OLD, {"crawl": crawl})


def forget(connection: Connection, crawl: str, domain: str, digest: str) -> None:
    connection.execute(_FORGET, {"crawl": crawl, "domain": domain, "digest": digest})


def candidates(
    connection: Connection, crawl: str, digest: str, bands: list[int], *, has_canonical: bool
) -> list[AnyRow]:
    values = {"crawl": crawl, "digest": digest, "bands": bands, "has_canonical": has_canonical}
    return list(connection.execute(_CANDIDATES, values)) if bands else []


def add(connection: Connection, document: dict[str, Any], passages: Sequence[tuple[int, int, str]]) -> None:
    """Each passage is a start, a length and a tsvector. A page that has only one keeps it in its own row."""
    starts, lengths, vectors = map(list, zip(*passages, strict=True))
    connection.execute(_ADD, document | {"words": vectors[0], "is_split": len(passages) > 1})
    if len(passages) > 1:
        connection.execute(_ADD_PASSAGES, document | {"starts": starts, "lengths": lengths, "vectors": vectors})


def count_waiting(connection: Connection, crawl: str | None) -> int:
    """At least so many pages are not indexed as they should be."""
    queued_pages = sum(lag(connection, backlog.name).pages for backlog in backlogs(connection, crawl))
    return queued_pages + int(connection.scalar(_COUNT_OLD, {"crawl": crawl}))


def lag(connection: Connection, crawl: str) -> Lag:
    return Lag(*connection.execute(_LAG, {"crawl": crawl}).one())


def is_fetching_strained(connection: Connection) -> bool:
    return bool(connection.scalar(_IS_FETCHING_STRAINED))
