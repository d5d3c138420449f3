"""Ranked full-text search over the indexed pages."""

import itertools
import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from models.database import AnyRow, Database
from models.errors import UsageError
from models.queries.reporting import gauges
from models.queries.storage import full_text, index, stored
from models.queries.storage.full_text import GAP, MARK, Place
from tasks.extract.readers import read_all
from tasks.extract.reading import Source, Wanted
from tasks.maintain.entries import composed, storable
from tasks.maintain.indexer import catch_up
from tasks.maintain.passages import LONGEST_PASSAGE, searchable
from tasks.system import clock
from tasks.system.bodystore import read_body
from tasks.telemetry.counts import recorder

_OLD_ENTRY_CHARACTERS = 300_000  # 0.2.0 indexed no more of a page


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
    after: Place | None = None,
) -> Found:
    """Indexes for a while first, unless that would slow a crawl. A `patience` of 0 waits for good."""
    deadline = clock.now() + indexing_seconds
    with database.transaction() as connection:
        may_index = indexing_seconds and index.is_writable(connection) and not index.is_fetching_strained(connection)
    for share in catch_up(database, crawl) if may_index else ():
        advance(share)
        if clock.now() > deadline:
            break
    began = clock.now()
    try:
        hits = search(database, words, crawl, limit, patience, after)
    finally:
        with recorder() as batch:
            batch.observe("search_seconds", clock.now() - began)
    with database.transaction() as connection:
        return Found(hits, index.count_waiting(connection, crawl))


def search(
    database: Database, words: str, crawl: str | None, limit: int, patience: float = 0, after: Place | None = None
) -> list[dict[str, Any]]:
    with database.transaction() as connection:
        if patience:
            gauges.limit_time(connection, patience)
        if not (queries := full_text.queries(connection, searchable(composed(words) or ""), crawl)):
            raise UsageError(f"{words!r} has nothing to look for: very common words, like 'the', are not indexed")
        rows = full_text.search(connection, queries, crawl, limit, after)
    hits = []
    for row, text in _texts(database, rows):
        stemmer, plain = row.stemmer or full_text.DEFAULT_STEMMER, searchable(text)
        with database.transaction() as connection:
            parts = _parts(full_text.headline(connection, stemmer, list(queries)[row.query], plain), plain, text)
        hit = {"crawl": row.crawl, "url": row.url, "title": row.title, "score": row.score}
        hits.append(hit | {"snippet": "**".join(parts), "snippet_parts": parts})
    return hits


def _texts(database: Database, rows: Sequence[AnyRow]) -> Iterator[tuple[AnyRow, str]]:
    """The part of each page that matched. Only one that 0.2.0 indexed has to be read from its body."""

    def source_of(row: AnyRow) -> Source | None:
        with database.transaction() as connection:
            (body,) = stored.read_bodies(connection, row.crawl, [row])
        return body and Source(row.url, read_body(*body), row.type_header, row.charset)

    for row, reading in read_all(
        (row, None if row.stemmer else source_of(row), Wanted(main_text=True)) for row in rows
    ):
        if reading:
            text = storable(reading.main_text) or ""
            yield row, text[:_OLD_ENTRY_CHARACTERS]
        else:
            with database.transaction() as connection:
                text = full_text.matched_text(connection, row, LONGEST_PASSAGE)
            yield row, text


def _parts(headline: str, plain: str, text: str) -> list[str]:
    """The headline in the page's own characters: what is around the matches, and the matches, by turns."""
    parts = [""]
    for number, fragment in enumerate(headline.split(GAP)):
        pieces = fragment.split(MARK)
        if (place := plain.find("".join(pieces))) >= 0:  # Postgres leaves out a word that is far too long
            ends = itertools.accumulate(map(len, pieces), initial=place)
            pieces = [text[start:end] for start, end in itertools.pairwise(ends)]
        parts[-1] += f" ... {pieces[0]}" if number else pieces[0].lstrip()
        parts += pieces[1:]
    parts[-1] = parts[-1].rstrip()
    return [re.sub(r"\s+", " ", part) for part in parts]
