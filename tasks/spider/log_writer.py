"""Stores a spider's log. A busy spider's lines go in a few transactions each second, and a silent one causes none."""

import logging
import threading

from models.database import DATABASE_ERRORS, describe, shared_transaction
from models.queries.storage import spider_logs
from tasks.spider.capture import log_line
from tasks.spider.messages import Call

logger = logging.getLogger(__name__)

_GATHER_SECONDS = 0.25
_MOST_WAITING = 4 * 10**6  # bytes
_TRIM_EVERY = 1000  # lines


class LogWriter:
    """Without a crawl, it stores nothing."""

    def __init__(self, crawl: str | None = None, run: int = 0) -> None:
        self._crawl, self._run = crawl, run
        self._waiting: list[str] = []
        self._size, self._untrimmed = 0, _TRIM_EVERY
        self._adding, self._writing = threading.Lock(), threading.Lock()

    def add_failure(self, log: str, call: Call | None, report: str) -> None:
        self.add(log + log_line("ERROR", call.request.url if call and call.request else None, report))

    def add(self, log: str) -> None:
        if not (log and self._crawl):
            return
        with self._adding:
            self._waiting.append(log)
            self._size += len(log)
            is_first, is_full = len(self._waiting) == 1, self._size > _MOST_WAITING
        if is_full:
            self.flush()
        elif is_first:
            timer = threading.Timer(_GATHER_SECONDS, self.flush)
            timer.daemon = True
            timer.start()

    def flush(self) -> None:
        """Lines that the database does not take are still in the worker's own log."""
        with self._writing:
            with self._adding:
                logs, self._waiting, self._size = self._waiting, [], 0
            if not (self._crawl and (lines := "".join(logs).splitlines())):
                return
            self._untrimmed += len(lines)
            try:
                with shared_transaction() as connection:
                    spider_logs.add(connection, self._crawl, self._run, lines)
                    if self._untrimmed >= _TRIM_EVERY:
                        spider_logs.trim(connection, self._crawl)
                        self._untrimmed = 0
            except DATABASE_ERRORS as error:
                logger.warning("%d lines of the log of %s are not stored: %s", len(lines), self._crawl, describe(error))
