"""Exports over HTTP. A response that fails half way is broken off, so that no client takes it for a whole file."""

import asyncio
import base64
import codecs
import concurrent.futures
import contextlib
import hashlib
import io
import logging
import re
import secrets
import shutil
import tempfile
import threading
from collections.abc import Callable, Iterable, Iterator
from typing import Annotated, Any, BinaryIO, Literal, cast
from urllib.parse import quote

from cryptography.fernet import Fernet, InvalidToken
from fastapi import APIRouter, Query, Response
from pydantic import BaseModel, ConfigDict, Field
from starlette.types import Receive, Scope, Send

from models.database import DATABASE_ERRORS, Connection, Database, describe
from models.errors import PgcrawlError
from models.settings import get_settings
from pgcrawl.export.destination import Destination
from pgcrawl.export.folder import LAYOUTS
from pgcrawl.export.rows import read_table
from pgcrawl.export.selection import Selection
from pgcrawl.export.table import Record
from pgcrawl.server.auth import refusal
from pgcrawl.server.dashboard_data import crawl_named
from pgcrawl.server.database_slots import DatabaseSlots
from pgcrawl.server.orders import Storable
from pgcrawl.server.replies import DownloadLink

logger = logging.getLogger(__name__)

LINK_PATH = "/api/download"
_LINK_SECONDS, _STALL_SECONDS = 60, 120.0
_AT_ONCE, _PIECE = 4, 64 * 1024
_BUSY = f"{_AT_ONCE} downloads are under way: try again when one has finished"
_FILE: dict[int | str, dict[str, Any]] = {
    200: {"content": {"application/octet-stream": {"schema": {"type": "string", "format": "binary"}}}}
}


class Export(BaseModel):
    """As in `pgcrawl export`. The formats markdown and files come as a zip archive."""

    model_config = ConfigDict(extra="forbid")

    crawl: Storable = Field(max_length=100)
    format: Literal["jsonl", "json", "csv", "parquet", "warc", "warc.gz", "markdown", "files"] = "jsonl"
    rows: Literal["pages", "items", "history", "seeds", "broken", "chunks"] | None = None
    fields: Storable | None = Field(default=None, max_length=2000, description="Names, with commas between them.")
    changed: bool = False
    distinct: bool = False
    byte_order_mark: bool = Field(default=False, description="For csv. Without it, Excel misreads all but ASCII.")

    def file_name(self) -> str:
        stem = re.sub(r"[^\w.-]+", "_", self.crawl).strip("._") or "crawl"
        if self.format in LAYOUTS:
            return f"{stem}-{self.format}.zip"
        return f"{stem}{f'-{self.rows}' if self.rows else ''}.{self.format}"

    def prepare(self, connection: Connection, file: BinaryIO) -> tuple[Destination, Selection]:
        destination = Destination("-", self.format, stream=file)
        selection = Selection.of(self.rows, self.fields, changed=self.changed, distinct=self.distinct)
        return destination, destination.fit(
            selection, has_spider=crawl_named(connection, self.crawl).spider is not None
        )


class _Outlet(io.RawIOBase):
    """Passes on what is written, in pieces. Once it is cut, it drops all."""

    def __init__(self, pass_on: Callable[[bytes], object]) -> None:
        self._pass_on, self._held, self._written = pass_on, bytearray(), 0
        self.is_cut = False

    def writable(self) -> bool:
        return True

    def tell(self) -> int:
        return self._written

    def write(self, data: Any) -> int:
        self._held += data
        self._written += len(data)
        if len(self._held) >= _PIECE:
            self.drain()
        return len(data)

    def drain(self) -> None:
        held, self._held = self._held, bytearray()
        for start in range(0, len(held), _PIECE):
            if not self.is_cut:
                self._pass_on(bytes(held[start : start + _PIECE]))

    def guard(self, records: Iterator[Record]) -> Iterator[Record]:
        """As an error passes them, the writers of zip and Parquet add an ending that makes a part look whole."""
        try:
            for record in records:
                if self.is_cut:
                    raise BrokenPipeError
                yield record
        except Exception:
            self.is_cut = True
            raise


class _Download(Response):
    """A thread writes the export, and waits for the client to take each piece."""

    def __init__(self, export: Export, room: threading.Semaphore) -> None:
        super().__init__(media_type="application/octet-stream")
        self._export, self._room, self._has_begun = export, room, False
        del self.headers["Content-Length"]
        self.headers["Content-Disposition"] = f"attachment; filename*=UTF-8''{quote(export.file_name())}"
        self.headers.update({"X-Content-Type-Options": "nosniff", "Cache-Control": "no-store"})

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if not self._room.acquire(blocking=False):
            return await refusal(503, "no_slot", _BUSY, 10)(scope, receive, send)
        loop, over = asyncio.get_running_loop(), concurrent.futures.Future[None]()

        async def send_piece(piece: bytes, *, more: bool = True) -> None:
            if not self._has_begun:
                self._has_begun = True
                await send({"type": "http.response.start", "status": 200, "headers": self.raw_headers})
            await send({"type": "http.response.body", "body": piece, "more_body": more})

        def pass_on(piece: bytes) -> None:
            try:
                asyncio.run_coroutine_threadsafe(asyncio.wait_for(send_piece(piece), _STALL_SECONDS), loop).result()
            except TimeoutError:
                outlet.is_cut = True

        def work() -> None:
            try:
                # HTTP/1.0, which some proxies speak, can only tell a part from the whole by a length.
                (self._write_with_length if scope["http_version"] == "1.0" else self._write)(outlet)
                outlet.drain()
                over.set_result(None)
            except Exception as error:
                over.set_exception(error)
            finally:
                self._room.release()

        async def cut_when_client_leaves() -> None:
            while (await receive())["type"] != "http.disconnect":
                pass
            outlet.is_cut = True

        outlet, watching = _Outlet(pass_on), asyncio.ensure_future(cut_when_client_leaves())
        over.set_running_or_notify_cancel()
        threading.Thread(target=work, daemon=True).start()
        try:
            await asyncio.wrap_future(over)
            if not outlet.is_cut:
                await send_piece(b"", more=False)
        except BrokenPipeError:
            pass
        except PgcrawlError as error:
            logger.warning("The download of %s failed: %s", self._export.file_name(), error)
            if not self._has_begun:
                raise
        finally:
            outlet.is_cut = True
            watching.cancel()
        return None

    def _write(self, outlet: _Outlet, file: BinaryIO | None = None) -> None:
        file = file or cast("BinaryIO", outlet)
        if self._export.byte_order_mark and self._export.format == "csv":
            file.write(codecs.BOM_UTF8)
        try:
            with contextlib.closing(Database()) as database:
                with database.transaction() as connection:
                    destination, selection = self._export.prepare(connection, file)
                table = read_table(database, self._export.crawl, selection)
                destination.write(table._replace(records=outlet.guard(self._of_one_crawl(database, table.records))))
        except DATABASE_ERRORS as error:
            raise PgcrawlError(f"the database does not answer: {describe(error)}") from None

    def _of_one_crawl(self, database: Database, records: Iterable[Record]) -> Iterator[Record]:
        """If the crawl is deleted meanwhile, its records just end."""
        yield from records
        with database.transaction() as connection:
            crawl_named(connection, self._export.crawl)

    def _write_with_length(self, outlet: _Outlet) -> None:
        with tempfile.TemporaryFile() as spool:
            self._write(outlet, cast("BinaryIO", spool))
            self.headers["Content-Length"] = str(spool.tell())
            spool.seek(0)
            shutil.copyfileobj(spool, outlet)


def routes() -> APIRouter:
    router, slots, room = APIRouter(), DatabaseSlots(1), threading.Semaphore(_AT_ONCE)
    # Servers that share a key honour each other's links.
    secret = get_settings().api_key or secrets.token_hex()
    tickets = Fernet(base64.urlsafe_b64encode(hashlib.sha256(f"download {secret}".encode()).digest()))

    @router.get("/api/export", response_class=Response, responses=_FILE)
    async def export(wanted: Annotated[Export, Query()]) -> Response:
        """A crawl's results as a file. If it fails half way, the connection is closed before the response's end."""
        return _Download(wanted, room)

    @router.post("/api/downloads", response_model=DownloadLink)
    async def link(wanted: Export) -> DownloadLink | Response:
        """A link to an export, for a browser, which cannot send the key when it saves a file."""
        await slots.ask(lambda connection: wanted.prepare(connection, io.BytesIO()))
        if not room.acquire(blocking=False):
            return refusal(503, "no_slot", _BUSY, 10)
        room.release()
        ticket = tickets.encrypt(wanted.model_dump_json().encode()).decode()
        return DownloadLink(url=f"{LINK_PATH[1:]}?ticket={quote(ticket)}", file_name=wanted.file_name())

    @router.get(LINK_PATH, response_class=Response, responses=_FILE)
    async def download(ticket: str = "") -> Response:
        """What a link from /api/downloads stands for."""
        try:
            return _Download(Export.model_validate_json(tickets.decrypt(ticket.encode(), _LINK_SECONDS)), room)
        except InvalidToken:
            return refusal(401, "unauthorized", "this link has run out: start the download again")

    return router
