"""Puts a spider's log in the database."""

import logging

from models.database import DATABASE_ERRORS, describe, shared_transaction
from models.queries.storage import spider_logs

logger = logging.getLogger(__name__)

_TRIM_EVERY = 1000  # lines


class LogStore:
    def __init__(self, crawl: str, run: int) -> None:
        self._crawl, self._run, self._untrimmed = crawl, run, _TRIM_EVERY

    def __call__(self, lines: list[str]) -> None:
        """Lines that the database does not take are still in the worker's own log."""
        self._untrimmed += len(lines)
        try:
            with shared_transaction() as connection:
                spider_logs.add(connection, self._crawl, self._run, lines)
                if self._untrimmed >= _TRIM_EVERY:
                    spider_logs.trim(connection, self._crawl)
                    self._untrimmed = 0
        except DATABASE_ERRORS as error:
            logger.warning("%d lines of the log of %s are not stored: %s", len(lines), self._crawl, describe(error))
