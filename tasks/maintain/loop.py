"""The process that indexes and sweeps. It stands back while workers are short of CPU or the database is slow."""

import contextlib
import itertools
import logging
import os
import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from typing import NoReturn

from models.database import DATABASE_ERRORS, Database
from models.queries.storage import index
from models.settings import get_settings
from tasks.maintain.indexer import Indexer, review
from tasks.maintain.sweep import SWEEP_SECONDS, sweep
from tasks.system.bodystore import BodyStoreError
from tasks.system.service import touch_heartbeat
from tasks.telemetry.outage import OutageLog
from tasks.telemetry.outlet import unblock_output
from tasks.telemetry.saving import Saver

logger = logging.getLogger(__name__)

_IDLE_SECONDS = 2.0
_REVIEW_STEPS = 10


class Maintainer:
    def __init__(self) -> None:
        self._database = Database()
        self._sweep: Iterator[None] = iter(())
        self._sweep_due: float | None = 0.0  # None while one is under way
        self._logs: dict[str, OutageLog] = {}
        self._check: Callable[[], None] = lambda: None

    def run(self, check: Callable[[], None] = lambda: None) -> NoReturn:
        """`check` raises when it is time to stop."""
        self._check = check
        unblock_output()
        os.nice(19)
        saver = Saver(self._database)
        while True:
            check()
            touch_heartbeat()
            saver.save_if_due()
            if not self._step():
                time.sleep(_IDLE_SECONDS)

    @contextlib.contextmanager
    def _surviving(self, activity: str) -> Iterator[None]:
        log = self._logs.setdefault(activity, OutageLog(logger, activity))
        try:
            yield
        except (*DATABASE_ERRORS, BodyStoreError) as error:
            log.failed(error)
        else:
            log.succeeded()

    def _step(self) -> bool:
        """Returns whether there was work."""
        backlogs, worked = None, False
        with self._surviving("Reading the index queue"), self._database.transaction() as connection:
            backlogs = None if index.is_fetching_strained(connection) else index.backlogs(connection, None)
        if backlogs is None:
            return False
        for backlog in backlogs:
            with self._surviving(f"Indexing {backlog.name}"):
                worked |= self._work_through(Indexer(self._database, backlog.name, backlog.last, processes=1).round())
        with self._surviving("Reviewing the index"):
            worked |= self._work_through(itertools.islice(review(self._database, None, processes=1), _REVIEW_STEPS))
        return self._sweep_on() or worked

    def _work_through(self, steps: Iterable[object]) -> bool:
        """Returns whether there were any."""
        worked = False
        for _ in steps:
            self._check()
            touch_heartbeat()
            worked = True
        return worked

    def _sweep_on(self) -> bool:
        if self._sweep_due is not None:
            if time.monotonic() < self._sweep_due:
                return False
            self._sweep, self._sweep_due = sweep(get_settings(), Counter()), None
        with self._surviving("Retention"):
            for _ in self._sweep:
                return True
        self._sweep_due = time.monotonic() + SWEEP_SECONDS
        return False
