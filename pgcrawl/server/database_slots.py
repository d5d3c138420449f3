"""Database work for routes: on a few threads of its own, and never for long."""

import asyncio
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from models.database import DATABASE_ERRORS, Connection, Database, describe, is_refusal
from models.errors import PgcrawlError, UsageError
from models.queries.reporting import gauges

T = TypeVar("T")

PATIENCE = 8.0  # within the 10 s that Prometheus waits


class DatabaseSlots:
    def __init__(self, threads: int, patience: float = PATIENCE) -> None:
        self._threads, self._own, self._patience = ThreadPoolExecutor(threads), threading.local(), patience

    async def run(self, work: Callable[[Database], T]) -> T:
        try:
            return await asyncio.wait_for(asyncio.wrap_future(self._threads.submit(self._run, work)), self._patience)
        except TimeoutError:
            raise PgcrawlError("the database did not answer in time") from None

    async def ask(self, work: Callable[[Connection], T]) -> T:
        def in_transaction(database: Database) -> T:
            with database.transaction() as connection:
                gauges.limit_time(connection, self._patience)
                return work(connection)

        return await self.run(in_transaction)

    def _run(self, work: Callable[[Database], T]) -> T:
        database: Database = vars(self._own).setdefault("database", Database())
        was_open = database.is_open
        try:
            return work(database)
        except DATABASE_ERRORS as error:
            if is_refusal(error):
                raise UsageError(f"the database refused it: {describe(error)}") from None
            if was_open and not database.is_open:  # it broke while it was idle
                return self._run(work)
            raise PgcrawlError(f"the database does not answer: {describe(error)}") from None
