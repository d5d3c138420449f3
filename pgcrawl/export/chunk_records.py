"""A record for each chunk of each page, or for each chunk that a run added or removed."""

import hashlib
import uuid
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from models.database import AnyRow, Database
from models.errors import UsageError
from models.queries.reporting import export
from models.queries.storage import listing
from pgcrawl.export.fields import CHUNK_FIELDS
from pgcrawl.export.page_records import RecordMaker, StoredPage, is_good, read_sources
from pgcrawl.export.selection import Selection
from pgcrawl.export.summary import Summary
from pgcrawl.export.table import Record
from tasks.extract.chunks import Chunk
from tasks.extract.readers import read_all
from tasks.extract.reading import Reading, Source, Wanted
from tasks.extract.sniffing import may_have_text
from tasks.extract.template import Template


class _Past(NamedTuple):
    """What a page was before the changes."""

    fetch: AnyRow | None = None  # None if it had no chunks
    is_lost: bool = False  # retention has deleted what it was
    is_doubtful: bool = False  # it may have been removed by then, in a way that leaves no fetch


class _Change(NamedTuple):
    row: AnyRow
    is_present: bool
    past: _Past


class ChunkMaker:
    def __init__(self, database: Database, chosen: export.Filter, selection: Selection, summary: Summary) -> None:
        self._database, self._chosen, self._summary = database, chosen, summary
        self._fields = selection.columns
        of_page = (name for name in self._fields if name not in CHUNK_FIELDS)
        self._pages = RecordMaker(database, chosen, (*of_page, "markdown"), selection, summary)

    def records(self, batches: Iterable[Sequence[AnyRow]]) -> Iterator[Record]:
        pages = (page for keys in batches for page in self._pages.load(self._present(keys)))
        for page, reading in read_all(map(self._pages.job, pages)):
            yield from self._records(page, reading, self._chunks(page.row, reading))
            self._summary.advance()

    def _is_present(self, row: AnyRow) -> bool:
        return row.change != "removed" and is_good(row) and not (self._chosen.distinct and row.duplicate_of)

    def _present(self, keys: Sequence[AnyRow]) -> list[AnyRow]:
        rows = list(filter(self._is_present, self._pages.rows(keys)))
        self._summary.advance(len(keys) - len(rows))
        return rows

    def _chunks(self, row: AnyRow, reading: Reading | None) -> dict[str, tuple[int, Chunk]]:
        """With their positions, by their ids. An id is a UUID, since some vector stores take no other."""
        seen, found = Counter[str](), {}
        for position, chunk in enumerate((reading and reading.chunks) or ()):
            seen[chunk.text] += 1
            digest = hashlib.sha256(f"{row.domain} {row.digest} {seen[chunk.text]} {chunk.text}".encode()).digest()
            found[str(uuid.UUID(bytes=digest[:16], version=5))] = position, chunk
        return found

    def _records(
        self, page: StoredPage, reading: Reading | None, chunks: dict[str, tuple[int, Chunk]]
    ) -> Iterator[Record]:
        values = self._pages.record(page, reading) if page.is_wanted else {}
        values["change"] = "added" if self._chosen.is_about_changes else page.row.change
        for chunk_id, (position, chunk) in chunks.items():
            values |= {"id": chunk_id, "position": position, "text": chunk.text}
            values |= {"headings": list(chunk.headings), "anchor": chunk.anchor}
            yield {name: values[name] for name in self._fields}

    def changes(self, batches: Iterable[Sequence[AnyRow]]) -> Iterator[Record]:
        """Each page is read as it was and as it is, if its body or its site's template differs."""
        readings = read_all(job for keys in batches for job in self._jobs(self._differing(keys)))
        for ((change, _), earlier), ((_, page), reading) in zip(readings, readings, strict=True):
            old, new = self._chunks(change.row, earlier), self._chunks(change.row, reading)
            if change.past.is_lost and "url" not in self._fields:
                advice = "its chunks can be deleted only by their URL: add url to --fields"
                raise UsageError(f"retention has deleted the earlier body of {change.row.url}, so {advice}")
            self._summary.note_lost(int(change.past.is_lost))
            for chunk_id in [None] if change.past.is_lost else [own for own in old if own not in new]:
                values = {"id": chunk_id, "url": change.row.url, "change": "removed"}
                yield {name: values.get(name) for name in self._fields}
            if page:
                added = {own: chunk for own, chunk in new.items() if change.past.is_doubtful or own not in old}
                yield from self._records(page, reading, added)
            self._summary.advance()

    def _differing(self, keys: Sequence[AnyRow]) -> list[_Change]:
        rows, earlier = self._pages.rows(keys), export.read_earlier(self._database, self._chosen, keys)
        self._pages.expect(rows)
        changes = [
            _Change(row, self._is_present(row), self._past(then)) for row, then in zip(rows, earlier, strict=True)
        ]
        differing = list(filter(self._differs, changes))
        self._summary.advance(len(keys) - len(differing))
        return differing

    def _past(self, then: AnyRow) -> _Past:
        is_added, is_gone = then.change == "added" and then.is_changed, then.change == "removed" and not then.is_changed
        # A page is added at most once in a run, but since a moment it may have been removed and added again.
        if is_gone or then.was_duplicate or (is_added and self._chosen.since is None):
            return _Past()
        if then.content_id is None:
            return _Past(is_lost=not (is_added or then.is_new))
        # A later change hides that it came back, but not that a run went by without it.
        was_away = self._chosen.since is not None and then.is_changed and then.missed_a_run
        return _Past(then, is_doubtful=was_away or (is_added and not then.went_since)) if is_good(then) else _Past()

    def _differs(self, change: _Change) -> bool:
        row, is_present, (then, is_lost, is_doubtful) = change
        if then is None or not is_present or is_doubtful:
            return is_present or is_lost or then is not None
        if _identity(row) != _identity(then):
            return True
        templates = self._pages.templates
        return bool(templates and row.charset and templates.current(row.domain, row.url) != self._template_of(then))

    def _template_of(self, then: AnyRow) -> Template:
        templates, chosen = self._pages.templates, self._chosen
        if templates is None or not then.charset:
            return Template()
        return templates.earlier(then.domain, then.url, run=chosen.changed_run, moment=chosen.since)

    def _jobs(
        self, changes: list[_Change]
    ) -> Iterator[tuple[tuple[_Change, StoredPage | None], Source | None, Wanted]]:
        """Two for each page."""
        for group in listing.by_size(changes, lambda change: change.past.fetch.size if change.past.fetch else 0):
            fetches = [change.past.fetch for change in group]
            readable = [then if then and may_have_text(then.content_type, then.charset) else None for then in fetches]
            sources = read_sources(self._database, self._chosen.crawl, readable)
            pages = self._pages.load([change.row for change in group if change.is_present])
            for change, then, source in zip(group, readable, sources, strict=True):
                wanted = self._pages.wanted._replace(metadata=False, text=False, main_text=False)
                if then and source and self._pages.has_type(then, source):
                    yield (change, None), source, wanted._replace(template=self._template_of(then))
                else:
                    is_lost = then is not None and source is None
                    yield (change._replace(past=_Past(is_lost=True)) if is_lost else change, None), None, wanted
                page, source, wanted = self._pages.job(next(pages)) if change.is_present else (None, None, wanted)
                yield (change, page), source, wanted


def _identity(fetch: AnyRow) -> tuple[object, ...]:
    """All that a page's Markdown comes from, apart from its URL and its site's template."""
    return fetch.sha256, fetch.charset, fetch.headers.get("content-type")
