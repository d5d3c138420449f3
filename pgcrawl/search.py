"""Ranked full-text search over the indexed pages."""

from collections.abc import Callable
from typing import Any, NamedTuple

from models.database import Database
from models.errors import UsageError
from models.queries.reporting import gauges
from models.queries.storage import index, stored
from tasks.maintain.indexer import catch_up, content_of, indexed_part
from tasks.system import clock
from tasks.telemetry.counts import recorder


class Found(NamedTuple):
    hits: list[dict[str, Any]]
    not_indexed: int


def catch_up_and_search(
    database: Database,
    words: str,
    crawl: str | None,
    limit: int,
    indexing_seconds: float,
    advance: Callable[[float], None] = lambda _: None,
    patience: float = 0,
) -> Found:
    """Indexes for a while first, unless that would slow a crawl. A `patience` of 0 waits for good."""
    deadline = clock.now() + indexing_seconds
    with database.transaction() as connection:
        is_strained = index.is_fetching_strained(connection)
    for share in () if is_strained else catch_up(database, crawl):
        advance(share)
        if clock.now() > deadline:
            break
    began = clock.now()
    try:
        hits = search(database, words, crawl, limit, patience)
    finally:
        with recorder() as batch:
            batch.observe("search_seconds", clock.now() - began)
    with database.transaction() as connection:
        return Found(hits, sum(index.lag(connection, own.name).pages for own in index.backlogs(connection, crawl)))


def search(database: Database, words: str, crawl: str | None, limit: int, patience: float = 0) -> list[dict[str, Any]]:
    with database.transaction() as connection:
        if patience:
            gauges.limit_time(connection, patience)
        if not index.has_terms(connection, words):
            raise UsageError(f"{words!r} has nothing to look for: very common words, like 'the', are not indexed")
        rows = index.search(connection, words, crawl, limit)
    hits = []
    for row in rows:
        with database.transaction() as connection:
            text = indexed_part(content_of(row, stored.read_bodies(connection, row.crawl, [row])[0]).text)
            snippet = " ".join(index.snippet(connection, words, text).split())
        hits.append({"crawl": row.crawl, "url": row.url, "title": row.title, "score": row.score, "snippet": snippet})
    return hits
