"""The runs whose spider's process this worker hosts."""

import contextlib
import threading
from collections import defaultdict

from models.database import DATABASE_ERRORS, Database, shared_transaction
from models.queries.scheduling import spider_runs
from models.settings import get_settings
from tasks.spider.catalogue import Catalogue
from tasks.system import clock
from tasks.worker.lifecycle import HostedRun

_RENEW_SECONDS = 0.5


class Hosting:
    """The thread that reports the worker's presence attends to it, so a claim lasts as long as the worker does."""

    def __init__(self, worker: str, spiders: Catalogue) -> None:
        self._worker, self._spiders, self._renewed_at = worker, spiders, 0.0
        self._runs: dict[str, HostedRun] = {}
        self._fatal_urls: dict[tuple[str, int], set[str]] = defaultdict(set)  # by crawl and run

    @property
    def is_empty(self) -> bool:
        return not self._runs

    def attend(self, database: Database) -> None:
        """Gives up the runs that have ended here, keeps the others, and takes one that has no host."""
        seconds = get_settings().lease_seconds
        ended = [crawl for crawl, run in self._runs.items() if run.has_ended.is_set()]
        if self._runs and not ended and clock.now() - self._renewed_at < _RENEW_SECONDS:
            return  # which also leaves a new run to a worker that hosts none
        with database.short_transaction() as connection:
            for crawl in ended:
                spider_runs.release(connection, self._runs[crawl].claim)
            if self._runs:
                spider_runs.renew(connection, [run.claim for run in self._runs.values()], seconds)
                self._renewed_at = clock.now()
            claim = spider_runs.claim(connection, self._worker, seconds, list(self._runs))
        for crawl in ended:
            del self._runs[crawl]
        if claim:
            run = HostedRun(claim, self._worker, self._spiders, self._fatal_urls[claim.crawl, claim.run])
            threading.Thread(target=run.run, name=f"spider of {claim.crawl}", daemon=True).start()
            self._runs[claim.crawl] = run

    def stop(self) -> None:
        """Once the worker's turns have ended. Its spiders shut down, and other workers may take their runs at once."""
        runs = list(self._runs.values())
        for run in runs:
            run.must_end = True
        for run in runs:
            run.has_ended.wait()
            with contextlib.suppress(*DATABASE_ERRORS), shared_transaction() as connection:
                spider_runs.release(connection, run.claim)
