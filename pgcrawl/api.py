"""Crawling from a script or a notebook."""

import contextlib
import logging
import os
import threading
import time
import weakref
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, Self

from models.database import DATABASE_ERRORS, Database, describe
from models.errors import PgcrawlError, UsageError
from models.queries.admin import crawls
from models.queries.reporting import report
from pgcrawl import status
from pgcrawl.cookiefile import read_cookies
from pgcrawl.export.destination import Destination
from pgcrawl.export.rows import read_table
from pgcrawl.export.selection import Selection
from pgcrawl.export.table import Table
from pgcrawl.job import Job
from pgcrawl.option_checks import given_options
from pgcrawl.patience import OutageWatch
from pgcrawl.seeds.cells import parse_seed
from pgcrawl.seeds.spool import Seeds
from pgcrawl.session import Session, open_session
from pgcrawl.spiders import ChosenSpider
from pgcrawl.stack.protocol import Request
from tasks.spider.host import HOSTED
from tasks.spider.loading import is_scrapy
from tasks.spider.spider import Spider

logger = logging.getLogger(__name__)

_POLL_SECONDS = 0.25


def crawl(
    source: type[Any] | str | Iterable[str],
    *,
    seeds: Iterable[str] = (),
    name: str | None = None,
    arguments: Mapping[str, Any] | None = None,
    settings: Mapping[str, Any] | None = None,
    cookies: str | os.PathLike[str] | None = None,
    **options: Any,
) -> "Crawl":
    """Starts or resumes a crawl of a spider, a URL or some URLs, and returns at once.

    `options` are the flags of `pgcrawl crawl`, with underscores. `seeds` take the place of a spider's own.
    `settings` are for a Scrapy spider, and win over those of its project.
    """
    if HOSTED in os.environ:
        raise UsageError("a spider's file is imported to run it: put pgcrawl.crawl under `if __name__ == '__main__':`")
    if isinstance(source, type) and (issubclass(source, Spider) or is_scrapy(source)):
        spider, urls = ChosenSpider.of(source, arguments or {}, settings or {}), seeds
        for note in spider.notes:
            logger.warning("%s", note)
    elif isinstance(source, Iterable) and not (arguments or seeds or settings):
        spider, urls = None, source
    else:
        raise UsageError("pgcrawl.crawl takes URLs, or a subclass of Spider with its seeds and arguments")
    given, jar = given_options(options), [] if cookies is None else read_cookies(os.fspath(cookies))
    with contextlib.closing(Seeds()) as spool, contextlib.ExitStack() as cleanup:
        for url in [urls] if isinstance(urls, str) else urls:
            spool.add(parse_seed(str(url)))
        job = Job(spool, name, given, spider, jar)
        session = cleanup.enter_context(open_session(Request.CRAWLERS))
        job.inherit_options(session.database)
        start = job.start(session.database, attended=True, advance=lambda _: None)
        return Crawl(job.name, start.run, job.options.spider is not None, _Attendant(session, job, cleanup.pop_all()))


def open(name: str) -> "Crawl":
    """The handle of a crawl that exists. It neither starts nor resumes it, and closing it does not stop it."""
    if not isinstance(name, str):
        raise UsageError(f"pgcrawl.open takes a crawl's name, and not {name!r}: `pgcrawl status` lists them")
    with contextlib.ExitStack() as cleanup:
        session = cleanup.enter_context(open_session())
        with session.database.transaction() as connection:
            found = status.find_crawl(connection, name)
        session.database.close()
        return Crawl(name, found.run, found.spider is not None, _Reader(name, cleanup.pop_all()))


class _Halted(PgcrawlError):
    """A run is not over, and nothing takes it further."""


class _Reader:
    """Looks on, while another process may run the crawl."""

    def __init__(self, name: str, cleanup: contextlib.ExitStack) -> None:
        self._name, self.leave = name, cleanup.close

    def begin(self, _: "Crawl") -> None:
        pass

    def is_over_within(self, handle: "Crawl", seconds: float) -> bool:
        with handle._database() as database, database.transaction() as connection:
            if status.is_over(found := status.find_crawl(connection, self._name)):
                return True
            if found.state in ("interrupted", "paused"):
                raise _Halted(f"the run of {self._name} is not over: it is {found.state}")
            if not (found.attended or report.list_workers(connection)):
                raise _Halted(f"the run of {self._name} is not over, and no worker is running")
        time.sleep(seconds)
        return False


class _Attendant:
    """Keeps a crawl running, as a command in the foreground does, until its run is over."""

    def __init__(self, session: Session, job: Job, cleanup: contextlib.ExitStack) -> None:
        self.over = threading.Event()
        self.error: PgcrawlError | None = None
        self._session, self._name, self._cleanup = session, job.name, cleanup
        self._outage, self._job_with_feeds = OutageWatch(job.options), job if job.has_feeds else None
        self._leaving = threading.Event()

    def begin(self, handle: "Crawl") -> None:
        # The thread holds the handle, so a crawl goes on even if nothing else does.
        threading.Thread(target=self._attend, args=(handle,), name="pgcrawl", daemon=True).start()

    def _attend(self, _: "Crawl") -> None:
        try:
            while not self._has_ended():
                if self._leaving.wait(_POLL_SECONDS):
                    raise PgcrawlError("the crawl was closed before its end: start it again to resume")
        except PgcrawlError as error:
            self.error = error
            with contextlib.suppress(*DATABASE_ERRORS), self._session.database.transaction() as connection:
                crawls.attend(connection, self._name, 0)
        finally:
            self.over.set()

    def _has_ended(self) -> bool:
        if self._session.stack:
            self._session.stack.check()
        try:
            with self._session.database.transaction() as connection:
                crawls.attend(connection, self._name)
                if status.is_over(found := status.find_crawl(connection, self._name)):
                    if message := status.lost_session(connection, found):
                        logger.warning("%s", message)
                    return True
                self._outage.look(found, workers := report.list_workers(connection))
                self._outage.require_spider(connection, found, workers)
        except DATABASE_ERRORS as error:
            self._outage.without_database(describe(error))
        return False

    def is_over_within(self, handle: "Crawl", seconds: float) -> bool:
        if (is_over := self.over.wait(seconds)) and self.error:
            raise self.error
        if is_over and (job := self._job_with_feeds):
            self._job_with_feeds = None
            with handle._database() as database:
                job.write_feeds(database)
        return is_over

    def leave(self) -> None:
        self._leaving.set()
        self.over.wait()
        self._cleanup.close()


class Crawl:
    """A crawl that this process started runs until its run is over, the handle is closed, or the process ends."""

    def __init__(self, name: str, run: int, has_spider: bool, attendant: _Attendant | _Reader) -> None:
        self.name, self.run = name, run
        self._has_spider, self._attendant = has_spider, attendant
        self._leave = weakref.finalize(self, attendant.leave)
        attendant.begin(self)

    def __repr__(self) -> str:
        return f"<Crawl {self.name}, run {self.run}>"

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Lets go of the local stack. A run that is not over can be resumed."""
        self._leave()

    @contextlib.contextmanager
    def _database(self) -> Iterator[Database]:
        if not self._leave.alive:
            raise UsageError("the crawl is closed")
        try:
            with contextlib.closing(Database()) as database:
                yield database
        except DATABASE_ERRORS as error:
            raise PgcrawlError(f"the database answered: {describe(error)}") from None

    def wait(self, timeout: float | None = None) -> Self:
        """Raises TimeoutError if the run is not over in time. The crawl then goes on."""
        deadline = time.monotonic() + (float("inf") if timeout is None else timeout)
        while not self._attendant.is_over_within(self, min(_POLL_SECONDS, max(0, deadline - time.monotonic()))):
            if time.monotonic() >= deadline:
                raise TimeoutError(f"{self.name} is still running")
        return self

    def _wait_to_read(self) -> None:
        try:
            self.wait()
        except _Halted as halted:
            logger.warning("%s. These are its results so far.", halted)

    def stats(self) -> dict[str, Any]:
        """The crawl as `pgcrawl status --json` gives it."""
        with self._database() as database, database.transaction() as connection:
            found = status.find_crawl(connection, self.name)
            return status.describe_crawl(connection, found, report.list_workers(connection))

    def items(self, *, wait: bool = True, **selection: Any) -> Iterator[dict[str, Any]]:
        """With `wait=False`, those that there are so far. The other keywords are the flags of `export`."""
        if not self._has_spider:
            raise UsageError("the crawl has no spider, and so no items: call pages()")
        return self._records(Selection.of("items", **selection), wait)

    def pages(
        self, fields: Sequence[str] | str | None = None, *, wait: bool = True, **selection: Any
    ) -> Iterator[dict[str, Any]]:
        """A record for each URL that was requested. The other keywords are the flags of `export`."""
        return self._records(Selection.of("pages", fields, **selection), wait)

    def chunks(
        self, fields: Sequence[str] | str | None = None, *, wait: bool = True, **selection: Any
    ) -> Iterator[dict[str, Any]]:
        """Pieces of each page's Markdown, of at most `chunk_size` characters."""
        return self._records(Selection.of("chunks", fields, **selection), wait)

    def _records(self, selection: Selection, wait: bool) -> Iterator[dict[str, Any]]:
        if wait:
            self._wait_to_read()
        with self._database() as database:
            yield from (table := read_table(database, self.name, selection)).records
        _warn(selection, table)

    def export(self, output: str | os.PathLike[str], format: str | None = None, **selection: Any) -> int:
        """Waits, writes what `pgcrawl export` would with these flags, and returns the number of records."""
        destination = Destination(os.fspath(output), format)
        chosen = destination.fit(Selection.of(**selection), has_spider=self._has_spider)
        self._wait_to_read()
        with self._database() as database:
            written = destination.write(table := read_table(database, self.name, chosen))
        _warn(chosen, table)
        return written


def _warn(selection: Selection, table: Table) -> None:
    if lines := selection.idle_flags() + table.notes():
        logger.warning("%s", "\n".join(lines))
