"""Frontier rows and their pages as plain records."""

import base64
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime

from models.database import AnyRow, Database
from models.queries.reporting import export
from models.queries.storage import listing, stored
from models.records import StoredBody
from pgcrawl.export.converter import markdown
from pgcrawl.export.fields import BODY_FIELDS, COPY_FIELDS
from pgcrawl.export.table import Record
from tasks.extract import decoding
from tasks.extract.document import visible_text
from tasks.extract.xhtml import as_html
from tasks.maintain.indexer import has_text
from tasks.system.bodystore import read_body

_RAW_FIELDS = ("method", "request_headers", "request_body", "body")


def timestamp(moment: datetime | None) -> str | None:
    return moment.astimezone(UTC).isoformat(timespec="milliseconds") if moment else None


class RecordMaker:
    def __init__(self, database: Database, crawl: str, fields: tuple[str, ...], *, raw: bool = False) -> None:
        self._database, self._crawl, self._raw = database, crawl, raw
        self._fields = fields + _RAW_FIELDS if raw else fields
        self._needs_text = any(name in fields for name in BODY_FIELDS)

    def rows(self, keys: Sequence[AnyRow] | Sequence[export.Key]) -> Sequence[AnyRow]:
        return export.read_pages(
            self._database,
            self._crawl,
            keys,
            headers="headers" in self._fields or self._needs_text,
            links="links" in self._fields,
            request=self._raw,
            duplicates=any(name in self._fields for name in COPY_FIELDS),
        )

    def _needs_body(self, row: AnyRow) -> bool:
        return row.sha256 is not None and (self._raw or (self._needs_text and has_text(row)))

    def _size(self, row: AnyRow) -> int:
        return int(row.size if self._needs_body(row) else 0) + int(row.links_size or 0)

    def records(self, rows: Sequence[AnyRow]) -> Iterator[Record]:
        """For an archive, only those with a body."""
        for group in listing.by_size(rows, self._size):
            has_links = "links" in self._fields
            links = export.read_links(self._database, self._crawl, group) if has_links else [None] * len(group)
            bodies: Iterator[StoredBody | None] = iter(())
            if wanted := [row for row in group if self._needs_body(row)]:
                with self._database.short_transaction() as connection:
                    bodies = iter(stored.read_bodies(connection, self._crawl, wanted))
            for row, own_links in zip(group, links, strict=True):
                body = next(bodies) if self._needs_body(row) else None
                if body or not self._raw:
                    yield self._record(row, read_body(*body) if body else None, own_links)

    def _record(self, row: AnyRow, body: bytes | None, links: list[str] | None) -> Record:
        values = row._asdict() | {"fetched_at": timestamp(row.fetched_at), "body": body, "links": links}
        values["error"] = f"{row.reason}: {row.detail}" if row.reason and row.detail else row.reason
        if "screenshot" in self._fields and row.screenshot_size:
            with self._database.short_transaction() as connection:
                values["screenshot"] = base64.b64encode(stored.screenshot(connection, self._crawl, row) or b"").decode()
        if body is not None and self._needs_text and row.charset:
            values["html"] = source = decoding.decode(body, row.charset)
            html = as_html(source, row.content_type)
            values["text"] = visible_text(html) if "text" in self._fields else None
            values["markdown"] = markdown(html, row.url) if "markdown" in self._fields else None
        elif body is not None and self._needs_text:
            values["text"] = values["markdown"] = decoding.decode_text(body, row.headers.get("content-type"))
        return {name: values.get(name) for name in self._fields}
