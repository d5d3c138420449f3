"""Runs the HTML parser for a turn, and knows when it has hung."""

import contextlib
import threading
from collections.abc import Iterator

from models import clock
from models.settings import get_settings
from tasks.extract import document
from tasks.extract.isolated import read_document_isolated

_LARGE_PAGE = 512 * 1024
# A tree takes many times its page's size, so a worker builds one large tree at a time.
_large_page_lock = threading.Lock()


class Parser:
    def __init__(self) -> None:
        self._started: dict[int, float] = {}

    def read(
        self, body: bytes, content_type: str | None, *, with_content: bool, with_assets: bool, isolated: bool
    ) -> document.Document:
        with self.watching(len(body), can_hang=not isolated):
            if isolated:
                return read_document_isolated(
                    body, content_type, with_content, with_assets, get_settings().parse_seconds
                )
            return document.read_document(body, content_type, with_content, with_assets)

    @contextlib.contextmanager
    def watching(self, size: int, *, can_hang: bool = True) -> Iterator[None]:
        # The timeout keeps a parser that has hung from stopping every other large page.
        is_locked = size > _LARGE_PAGE and _large_page_lock.acquire(timeout=get_settings().parse_seconds)
        try:
            if can_hang:
                self._started[threading.get_ident()] = clock.now()
            yield
        finally:
            self._started.pop(threading.get_ident(), None)
            if is_locked:
                _large_page_lock.release()

    def is_stuck(self) -> bool:
        oldest = min(self._started.copy().values(), default=None)
        return oldest is not None and clock.now() - oldest > get_settings().parse_seconds
