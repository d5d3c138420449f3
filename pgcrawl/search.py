"""Ranked full-text search over the indexed pages."""

from typing import Any

from models.database import Database
from models.errors import UsageError
from models.queries import index, stored
from tasks.maintain.indexer import content_of, indexed_part


def search(database: Database, words: str, crawl: str | None, limit: int) -> list[dict[str, Any]]:
    with database.transaction() as connection:
        if not index.has_terms(connection, words):
            raise UsageError(f"{words!r} has nothing to look for: very common words, like 'the', are not indexed")
        rows = index.search(connection, words, crawl, limit)
    hits = []
    for row in rows:
        with database.transaction() as connection:
            text = indexed_part(content_of(row, stored.bodies(connection, row.crawl, [row])[0]).text)
            snippet = " ".join(index.snippet(connection, words, text).split())
        hits.append({"crawl": row.crawl, "url": row.url, "title": row.title, "score": row.score, "snippet": snippet})
    return hits
