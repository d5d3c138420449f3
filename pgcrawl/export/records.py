"""A crawl's results as plain records."""

from collections.abc import Iterator
from datetime import UTC
from typing import Any

from models.compression import decompress
from models.database import Database
from models.queries import export
from tasks.extract.decoding import decode
from tasks.extract.document import visible_text


def records(database: Database, crawl: str, fields: tuple[str, ...]) -> Iterator[dict[str, Any]]:
    """One for each URL that is done or has failed."""
    needs_body = "html" in fields or "text" in fields
    for row in export.records(database, crawl, headers="headers" in fields, links="links" in fields):
        values = row._asdict()
        values["fetched_at"] = row.fetched_at and row.fetched_at.astimezone(UTC).isoformat(timespec="milliseconds")
        values["error"] = f"{row.reason}: {row.detail}" if row.reason and row.detail else row.reason
        # Only HTML has a charset stored.
        stored = export.compressed_body(database, crawl, row.domain, row.sha256) if needs_body and row.charset else None
        values["html"] = html = decode(decompress(stored), row.charset) if stored else None
        values["text"] = visible_text(html) if html is not None and "text" in fields else None
        yield {name: values[name] for name in fields}
