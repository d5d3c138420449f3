"""What a server does for jobs between requests: it collects their pages, sends their events, and expires them."""

import contextlib
import functools
import logging
import threading
import uuid
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor

from models.database import DATABASE_ERRORS, Database, Lender
from models.queries.jobs import job_rows, webhook_events
from pgcrawl.server.jobs import lifetime
from pgcrawl.server.jobs.collector import Collector
from pgcrawl.server.jobs.webhooks import Webhooks
from pgcrawl.server.policy import Policy
from tasks.extract.readers import MOST_BYTES, start_readers
from tasks.system import clock
from tasks.system.subprocesses import ProcessPool

logger = logging.getLogger(__name__)

_THREADS = 2  # so that a page which is slow to convert holds up only its own job
_BUSY_SECONDS, _IDLE_SECONDS, _TROUBLE_SECONDS = 0.1, 1.0, 2.0
_LEASE_SECONDS, _EXPIRY_SECONDS, _PARSER_IDLE_SECONDS = 5.0, 10.0, 30.0
_GRACE_SECONDS = 3600  # after a start, since a job may have stalled only because everything was stopped


class JobKeeper:
    """Any number of servers may run one. Its parsers are its own, so that no scrape waits behind a job's pages."""

    def __init__(self, policy: Policy) -> None:
        self._id, self._over, self._woken = str(uuid.uuid4()), threading.Event(), threading.Event()
        self._webhooks = Webhooks(policy.defaults, self._over)
        self._threads, self._lender = ThreadPoolExecutor(_THREADS), Lender(_THREADS)
        self._collectors: dict[str, Collector] = {}
        self._working: dict[str, Future[bool]] = {}

    @functools.cached_property
    def _parsers(self) -> ProcessPool:
        return start_readers(_THREADS, MOST_BYTES, _PARSER_IDLE_SECONDS)

    def wake(self) -> None:
        self._woken.set()

    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        for loop in (self._look_again_and_again, self._expire_again_and_again):
            threading.Thread(target=loop, name="jobs", daemon=True).start()
        try:
            yield
        finally:
            self._over.set()
            self.wake()
            self._threads.shutdown(wait=False, cancel_futures=True)
            if "_parsers" in vars(self):
                self._parsers.close()

    def _survives(self, work: Callable[[], object]) -> bool:
        """Returns whether it went well. What failed is done again later."""
        try:
            work()
        except Exception as error:
            if not (isinstance(error, (*DATABASE_ERRORS, lifetime.JobRefused)) or self._over.is_set()):
                logger.exception("The work on jobs failed, and is tried again")
            self._over.wait(_TROUBLE_SECONDS)
            return False
        return True

    def _look_again_and_again(self) -> None:
        with contextlib.closing(Database()) as database:
            while not self._over.is_set():
                self._survives(lambda: self._look(database))

    def _look(self, database: Database) -> None:
        self._woken.clear()
        self._working = {name: work for name, work in self._working.items() if not work.done()}
        with database.short_transaction(durable=False) as connection:
            jobs, due = job_rows.hold(connection, self._id, _LEASE_SECONDS), webhook_events.due_jobs(connection)
        self._webhooks.send_due(due)
        for name in self._collectors.copy().keys() - {job.crawl for job in jobs} - self._working.keys():
            del self._collectors[name]
        for job in jobs:
            collector = self._collectors.get(job.crawl)
            if job.crawl not in self._working and (collector is None or collector.has_work(job)):
                work = functools.partial(self._collect, job.crawl, self._parsers)
                self._working[job.crawl] = self._threads.submit(self._survives, work)
                self._working[job.crawl].add_done_callback(lambda _: self.wake())
        self._woken.wait(_BUSY_SECONDS if jobs or due else _IDLE_SECONDS)

    def _collect(self, name: str, parsers: ProcessPool) -> None:
        with self._lender.lend() as database:
            if (collector := self._collectors.get(name)) is None:
                with database.short_transaction() as connection:
                    collector = self._collectors[name] = Collector(connection, name, self._over)
            collector.work(database, parsers)

    def _expire_again_and_again(self) -> None:
        began = clock.now()

        def expire_all() -> None:
            with contextlib.closing(Database()) as database:
                if clock.now() - began > _GRACE_SECONDS:
                    lifetime.fail_stalled(database)
                while lifetime.expire(database) and not self._over.is_set():
                    pass

        while not self._over.is_set():
            self._survives(expire_all)
            self._over.wait(_EXPIRY_SECONDS)
