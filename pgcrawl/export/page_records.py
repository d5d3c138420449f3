"""Frontier rows and their pages as plain records."""

import base64
from collections.abc import Iterable, Iterator, Sequence
from datetime import UTC, datetime
from typing import NamedTuple

from models.database import AnyRow, Database
from models.queries.reporting import export
from models.queries.storage import listing, stored
from pgcrawl.export.downloads import Download, download_of
from pgcrawl.export.fields import CONTENT_FIELDS, COPY_FIELDS, METADATA_FIELDS
from pgcrawl.export.selection import CHUNK_SIZE, Selection
from pgcrawl.export.summary import Summary
from pgcrawl.export.table import Record
from tasks.extract import decoding
from tasks.extract.content import Choice
from tasks.extract.problems import EMPTY, NOT_TEXT
from tasks.extract.readers import read_all
from tasks.extract.reading import Reading, Source, Wanted
from tasks.extract.sniffing import Kind, may_have_text
from tasks.maintain.templates import Templates
from tasks.system.bodystore import BodyStoreError, read_body

_RAW_FIELDS = ("method", "request_headers", "request_body", "body")


class StoredPage(NamedTuple):
    row: AnyRow
    source: Source | None  # if its body is needed
    links: list[str] | None
    is_wanted: bool  # if it has one of the chosen types


def timestamp(moment: datetime | None) -> str | None:
    return moment.astimezone(UTC).isoformat(timespec="milliseconds") if moment else None


def is_good(row: AnyRow) -> bool:
    """Whether it has a body that is neither an error page nor a redirect."""
    return row.sha256 is not None and 200 <= row.status < 300 and row.location is None


def read_sources(database: Database, crawl: str, rows: Sequence[AnyRow | None]) -> Iterator[Source | None]:
    """The bodies of a group of rows. Each is unpacked only when it is reached."""
    wanted = [row for row in rows if row is not None]
    if wanted:
        with database.short_transaction() as connection:
            bodies = iter(stored.read_bodies(connection, crawl, wanted))
    for row in rows:
        if row is None or (body := next(bodies)) is None:
            yield None
        else:
            header, language = (row.headers.get(name) for name in ("content-type", "content-language"))
            yield Source(row.url, read_body(*body), header, row.charset, language)


class RecordMaker:
    def __init__(
        self, database: Database, chosen: export.Filter, fields: tuple[str, ...], selection: Selection, summary: Summary
    ) -> None:
        self._database, self._crawl, self._raw, self._summary = database, chosen.crawl, selection.raw, summary
        self._chosen, self._types = chosen, selection.type
        self._fields = fields + _RAW_FIELDS if selection.raw else fields
        self._wants_content = any(name in fields for name in CONTENT_FIELDS)
        self.wanted = Wanted(
            markdown="markdown" in fields or ("problem" in fields and not {"text", "main_text"} & set(fields)),
            main_text="main_text" in fields,
            text="text" in fields,
            metadata=any(name in fields for name in METADATA_FIELDS),
            choice=Choice(not selection.whole_page, selection.select, selection.remove),
            chunk_size=(selection.chunk_size or CHUNK_SIZE) if selection.rows == "chunks" else None,
        )
        self._reads_all = self._wants_content or self.wanted.metadata
        self._reads_titles = "title" in fields
        self._needs_only_titles = not (self._reads_all or self._raw or self._types or "html" in fields)
        is_main = (self.wanted.markdown or self.wanted.main_text) and not (selection.whole_page or selection.select)
        self.templates = Templates(database, chosen.crawl) if is_main else None

    def rows(self, keys: Sequence[AnyRow] | Sequence[export.Key]) -> Sequence[AnyRow]:
        return export.read_pages(
            self._database,
            self._crawl,
            keys,
            links="links" in self._fields,
            request=self._raw,
            duplicates=self._chosen.distinct or any(name in self._fields for name in COPY_FIELDS),
        )

    def _needs_reading(self, row: AnyRow) -> bool:
        """The crawl stores the title of a web page, but a document has to be opened for its own."""
        lacks_title = self._reads_titles and not row.charset and row.content_type not in decoding.PROSE_TYPES
        return (self._reads_all or lacks_title) and may_have_text(row.content_type, row.charset)

    def _needs_body(self, row: AnyRow) -> bool:
        return row.sha256 is not None and bool(
            self._raw or self._types or ("html" in self._fields and row.charset) or self._needs_reading(row)
        )

    def _size(self, row: AnyRow) -> int:
        return int(row.size if self._needs_body(row) else 0) + int(row.links_size or 0)

    def expect(self, rows: Sequence[AnyRow]) -> None:
        if self.templates and rows:
            self.templates.expect(row.domain for row in rows)

    def load(self, rows: Sequence[AnyRow]) -> Iterator[StoredPage]:
        self.expect(rows)
        for group in listing.by_size(rows, self._size):
            has_links = "links" in self._fields
            links = export.read_links(self._database, self._crawl, group) if has_links else [None] * len(group)
            for row, source, own in zip(group, self._sources(group), links, strict=True):
                yield StoredPage(row, source, own, self._is_wanted(row, source))

    def _sources(self, rows: Sequence[AnyRow]) -> Iterator[Source | None]:
        """A list of URLs does not fail for want of some titles."""
        sources = read_sources(self._database, self._crawl, [row if self._needs_body(row) else None for row in rows])
        for _ in rows:
            try:
                yield next(sources, None)
            except BodyStoreError as error:
                if not self._needs_only_titles:
                    raise
                self._reads_titles = False
                self._summary.warn(f"Documents may lack their titles: {error}")
                yield None

    def _is_wanted(self, row: AnyRow, source: Source | None) -> bool:
        """A page that was removed is judged by what it was, and kept if retention has deleted that."""
        if self._types and row.change == "removed" and self._chosen.is_about_changes:
            [row] = export.read_earlier(self._database, self._chosen, [export.Key(row.domain, row.digest)])
            if row.content_id is None:
                return True
            [source] = read_sources(self._database, self._crawl, [row if row.sha256 else None])
        self._summary.note_type(matches=(matches := self.has_type(row, source)))
        return matches

    def has_type(self, row: AnyRow, source: Source | None) -> bool:
        return not self._types or (source is not None and is_good(row) and _download(row, source).has_type(self._types))

    def job(self, page: StoredPage) -> tuple[StoredPage, Source | None, Wanted]:
        """What `read_all` is to do for it."""
        row, source, wanted = page.row, page.source, self.wanted
        if source is None or not (page.is_wanted and self._needs_reading(row)):
            return page, None, wanted
        if not _has_stored_title(row, source):
            wanted = wanted._replace(title="title" in self._fields)
        if source.kind is Kind.HTML and self.templates:
            wanted = wanted._replace(template=self.templates.current(row.domain, row.url))
        return page, source, wanted

    def records(self, batches: Iterable[Sequence[AnyRow]]) -> Iterator[Record | None]:
        """One for each row, or None if it is left out. The readers work ahead, from one batch into the next."""
        for page, reading in read_all(self.job(page) for rows in batches for page in self.load(rows)):
            yield self.record(page, reading) if page.is_wanted else None

    def record(self, page: StoredPage, reading: Reading | None) -> Record:
        row, source, links, _ = page
        values = row._asdict() | {"fetched_at": timestamp(row.fetched_at), "body": source and source.body}
        values["links"] = links
        values["error"] = f"{row.reason}: {row.detail}" if row.reason and row.detail else row.reason
        if "screenshot" in self._fields and row.screenshot_size:
            with self._database.short_transaction() as connection:
                values["screenshot"] = base64.b64encode(stored.screenshot(connection, self._crawl, row) or b"").decode()
        if "html" in self._fields and source and row.charset and source.kind is Kind.HTML:
            values["html"] = decoding.decode(source.body, row.charset)
        if "download" in self._fields and source and is_good(row):
            values["download"] = _download(row, source)
        if reading:
            stated = reading.metadata or {}
            values |= {name: stated.get(name) for name in METADATA_FIELDS} | {"headline": stated.get("title")}
            values |= {"markdown": reading.markdown, "main_text": reading.main_text, "text": reading.text}
            if reading.unmatched is not None:
                self._summary.note_unmatched(reading.unmatched)
            if source and not _has_stored_title(row, source):
                values["title"] = stated.get("title")
        if self._wants_content and is_good(row) and (problem := _problem(reading)):
            values["problem"] = problem
            self._summary.note_problem(problem)
        return {name: values.get(name) for name in self._fields}


def _has_stored_title(row: AnyRow, source: Source) -> bool:
    """Only if both the crawl and the bytes say that it is a web page."""
    return bool(row.charset) and source.kind is Kind.HTML


def _download(row: AnyRow, source: Source) -> Download:
    return download_of(source, row.headers.get("content-disposition"))


def _problem(reading: Reading | None) -> str | None:
    if reading is None:
        return NOT_TEXT
    texts = (reading.markdown, reading.main_text, reading.text)
    return reading.problem or (None if any(text and not text.isspace() for text in texts) else EMPTY)
