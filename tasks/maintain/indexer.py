"""Indexes queued pages for search, and marks those that repeat another."""

from collections.abc import Iterator
from typing import Any

from requests.utils import parse_header_links

from models.database import AnyRow, Connection, Database
from models.queries.scheduling import crawl_settings
from models.queries.storage import index, listing, stored
from models.records import StoredBody
from tasks.extract import content, decoding, similarity
from tasks.extract.xhtml import as_html
from tasks.policy.identity import digest_of
from tasks.policy.urls import MAX_URL_LENGTH, Resolver, normalise
from tasks.system import clock
from tasks.system.bodystore import read_body
from tasks.telemetry.outputs import tracer

INDEXED_BYTES = 300_000  # a tsvector holds at most a megabyte
_COMPARED_CHARACTERS = 2_000_000


def has_text(row: AnyRow) -> bool:
    """Only HTML has a charset stored."""
    return bool(row.charset) or row.content_type in decoding.PROSE_TYPES


def content_of(row: AnyRow, body: StoredBody | None) -> content.Content:
    if body is None:
        return content.Content("", None)
    data = read_body(*body)
    if row.charset:
        return content.read_content(as_html(decoding.decode(data, row.charset), row.content_type))
    text = decoding.decode_text(data, row.type_header)
    return content.Content(" ".join(text.replace("\0", "").split()), None)


def indexed_part(text: str) -> str:
    """Postgres would take what stands in angle brackets for a tag, and pass over it."""
    return text[:INDEXED_BYTES].encode()[:INDEXED_BYTES].decode(errors="ignore").replace("<", " ")


def _canonical(row: AnyRow, stated: str | None, ignored: tuple[str, ...]) -> dict[str, Any]:
    in_header = (link["url"] for link in parse_header_links(row.link_header or "") if link.get("rel") == "canonical")
    own, stated = normalise(row.url), stated or next(in_header, None)
    target = Resolver(own).resolve(stated) if own and stated else None
    target = target if target and len(target.href) <= MAX_URL_LENGTH else None
    digest = digest_of(target, ignored) if target else None
    # All the hash routes of an app come with the canonical link of its one document.
    is_other = target not in (None, own) and digest != row.digest.replace("-", "")
    return {
        "canonical": target.href if target else None,
        "canonical_domain": target.domain if target and is_other else None,
        "canonical_digest": digest if is_other else None,
    }


def _add(connection: Connection, crawl: str, row: AnyRow, found: content.Content, ignored: tuple[str, ...]) -> bool:
    """Returns whether the page repeats another."""
    # What has no text, or too much to compare, is a copy only of the very same bytes.
    is_comparable = 0 < len(found.text) <= _COMPARED_CHARACTERS
    own = similarity.fingerprint(found.text if is_comparable else row.sha256.hex(), crawl)
    document = _canonical(row, found.canonical, ignored)
    others = index.candidates(
        connection, crawl, row.digest, own.bands, has_canonical=bool(document["canonical_digest"])
    )
    original = next((o for o in others if similarity.likeness(own.sketch, o.sketch) >= similarity.SIMILAR), None)
    document |= {
        "crawl": crawl,
        "domain": row.domain,
        "digest": row.digest,
        "url": row.url,
        "title": indexed_part(row.title or ""),
        "text": indexed_part(found.text),
        "sketch": own.sketch,
        "bands": None if original else own.bands,
        "original_domain": original and original.domain,
        "original_digest": original and original.digest,
    }
    index.add(connection, document)
    return original is not None


def index_some(database: Database, crawl: str) -> int | None:
    """One short transaction. Returns the last id that it took from the queue."""
    spans = tracer()
    with database.transaction() as connection:
        index.lock(connection, crawl)
        options = crawl_settings.crawl_options(connection, {crawl}).get(crawl)
        rows = next(listing.by_size(index.queued(connection, crawl), lambda row: has_text(row) and row.size), None)
        if not rows or options is None:
            return None
        pages = list({row.digest: row for row in rows}.values())
        bodies = iter(stored.read_bodies(connection, crawl, [row for row in pages if has_text(row)]))
        for row in pages:
            began, body = clock.now(), next(bodies) if has_text(row) else None
            index.forget(connection, crawl, row.domain, row.digest)
            if row.is_present and row.sha256:
                is_copy = _add(connection, crawl, row, content_of(row, body), options.ignore_params)
                if spans and row.trace:
                    spans.trace_indexing(row.trace, began, clock.now(), is_copy=is_copy)
        index.dequeue(connection, crawl, [row.id for row in rows])
        return int(rows[-1].id)


def catch_up(database: Database, crawl: str | None) -> Iterator[float]:
    """Indexes what is queued now, and yields the share that is done."""
    # The second pass is for the copies of pages that the first one found changed.
    for _ in range(2):
        with database.transaction() as connection:
            backlogs = index.backlogs(connection, crawl)
        for number, backlog in enumerate(backlogs):
            while (reached := index_some(database, backlog.name)) is not None and reached < backlog.last:
                yield (number + max(0, reached - backlog.first) / (backlog.last - backlog.first + 1)) / len(backlogs)
