"""The life of one run's spider process: START, the crawl's calls, IDLE and CLOSE."""

import contextlib
import itertools
import logging
import math
import threading
import time
from collections.abc import Callable
from typing import TypeVar

from models.database import DATABASE_ERRORS, AnyRow, Connection, Lender, describe, is_refusal
from models.per_process import per_process
from models.queries.frontier import commit, lifecycle_items
from models.queries.scheduling import caps, crawl_settings, roots, spider_runs
from models.records import CrawlSettings, HostState, Link, SpiderNews, storable
from models.turn_messages import Reply
from tasks.page.links import LinkMaker
from tasks.page.prepared import Downloads
from tasks.policy import urls
from tasks.policy.scope import Scope, root_of
from tasks.politeness.limiter import Limiter, TurnOver
from tasks.spider.catalogue import Catalogue
from tasks.spider.messages import Call, Downloaded, Output, Prepared, Purpose, SpiderError, SpiderUnavailable
from tasks.system import clock
from tasks.turn.ahead import link_pieces

logger = logging.getLogger(__name__)

T = TypeVar("T")

_POLL_SECONDS, _SLOW_POLL_SECONDS, _OUTAGE_SECONDS = 0.05, 0.25, 0.5
_CALLS = "lifecycle"  # stands for its calls, as a digest does for those about a URL
_LONGEST_FAULT = 4000
_FEW_URLS = 20
_MOST_OPEN_URLS = 10_000  # beyond these, an endless START waits for the crawl
_lender = per_process(lambda: Lender(2))


class _Over(Exception):
    """This process has no further part in the run."""


class HostedRun:
    """It has a thread of its own. Once it has ended, any worker may claim the run and start another process."""

    def __init__(self, claim: AnyRow, worker: str, spiders: Catalogue, fatal_urls: set[str]) -> None:
        self.claim, self.has_ended, self.must_end = claim, threading.Event(), False
        self._worker, self._spiders, self._fatal_urls = worker, spiders, fatal_urls
        self._crawl, self._run, self._idle_calls = claim.crawl, claim.run, claim.idle_calls
        self._fault: str | None = claim.fault
        self._items = 0  # that the lifecycle's calls have stored in this run

    def run(self) -> None:
        try:
            with contextlib.suppress(_Over, SpiderUnavailable, TurnOver):
                self._host()
        except Exception:
            logger.exception("Hosting the spider of %s failed", self._crawl)
            time.sleep(_OUTAGE_SECONDS)
        finally:
            self.has_ended.set()

    def _host(self) -> None:
        found = self._transact(lambda connection: crawl_settings.crawl_options(connection, {self._crawl}))
        if (options := found.get(self._crawl)) is None:
            return
        self._options, claim = options, self.claim
        self._pool = self._spiders.lasting_pool(
            self._crawl,
            self._run,
            options,
            SpiderNews(claim.state, claim.state_version, claim.settled_state),
            self._fatal_urls,
        )
        self._needs_close = options.has_lifecycle
        try:
            if options.has_lifecycle:
                is_started = self._start()
                self._close(self._idle(), is_started)
            else:
                self._spiders.offer(self._crawl, self._run, self._pool)
                self._wait(lambda status: status.close_reason == "cancelled")
        finally:
            self._spiders.withdraw(self._crawl)
            self._pool.close(shuts_down=self._needs_close)

    def _start(self) -> bool:
        """Returns whether START came to its end.

        A spider may set itself up in START, so every process gets it. Once its requests are stored they are not taken
        again, since they may differ from one time to the next.
        """
        is_ending = self._wait(lambda _: True).close_reason is not None
        is_stored = self.claim.phase != "starting"
        if is_stored or is_ending:
            self._items = self._transact(lambda connection: lifecycle_items.count(connection, self._crawl, self._run))
        for position in itertools.count():
            output = self._ask(Call(Purpose.START, position=position))
            if not (is_stored or is_ending):
                self._spiders.offer(self._crawl, self._run, self._pool)
                self._save(output, depth=0, phase=None if output.has_more else "crawling")
            if not output.has_more:
                break
            if not output.request_groups and output.items == b"[]":
                time.sleep(_POLL_SECONDS)
            if self._wait(lambda now: is_stored or now.close_reason or now.open_urls < _MOST_OPEN_URLS).close_reason:
                break
        self._pool.end(_CALLS)
        self._spiders.offer(self._crawl, self._run, self._pool)
        return is_stored or not (output.has_more or is_ending)

    def _idle(self) -> str:
        """Returns the reason to close."""
        while (reason := self._wait(lambda status: status.is_idle).close_reason) is None:
            output = self._ask(Call(Purpose.IDLE, position=self._idle_calls))
            self._idle_calls += 1
            # Pages may have chosen these URLs, so they are no seeds, and open no private network.
            status = self._save(output, depth=1)
            if not (status.open_urls or status.close_reason):
                if not output.has_more:
                    return "finished"
                time.sleep(_POLL_SECONDS)
        return str(reason)

    def _close(self, reason: str, is_started: bool) -> None:
        self._spiders.withdraw(self._crawl)
        self._needs_close = False
        output = self._ask(Call(Purpose.CLOSE, reason=reason))._replace(request_groups=())
        if reason == "cancelled":  # it may yet be resumed
            self._save(output, depth=1)
            return
        if not is_started:  # so that the run counts as cut short, although no URL was skipped
            self._pool.close_run(reason)
        self._save(output, depth=1, phase="closed", is_whole=reason == "finished" and self._fault is None)

    def _ask(self, call: Call) -> Output:
        # Until a response has reached the spider, only its own code can have chosen a URL.
        are_seeds = call.purpose is Purpose.START and call.position == 0

        def download(wanted: tuple[Prepared, ...]) -> tuple[Downloaded, ...]:
            nonlocal are_seeds
            wanted, are_seeds = tuple(one._replace(is_seed=one.is_seed or are_seeds) for one in wanted), False
            return self._download(wanted, lambda: self._is_wanted(call))

        self._pool.begin(_CALLS)
        try:
            output = self._pool.finish(self._pool.call(call), download)
        except SpiderError as error:
            output = Output(error=str(error))
        if output.error:
            self._note_fault(f"the spider failed in its {call.purpose} call:\n{output.error[-_LONGEST_FAULT:]}")
        if self._pool.processes.is_alive or not output.error:
            return output
        # The call would end every other process too.
        self._pool.close_run(f"{call.purpose}_failed")
        self._pool.log.flush()
        self._save(Output(), depth=1, phase="closed")
        raise _Over

    def _download(self, wanted: tuple[Prepared, ...], is_wanted: Callable[[], bool]) -> tuple[Downloaded, ...]:
        """Within the crawl's total limits, with threads that are reserved for them, or else with a turn's."""
        crawl, options, token = self._crawl, self._options, self.claim.token
        threads = min(len(wanted), options.concurrency, options.total_concurrency or options.concurrency)
        settings = CrawlSettings(crawl, options, 0.0, threads, halted=False, contested=False)
        own = Limiter("", HostState(), settings, lambda: None)
        own.apply(Reply(crawl, threads=threads), math.inf)

        def limiter() -> Limiter:
            """A turn gives threads back only by ending, and its pages may wait for these very downloads."""
            if not self._transact(lambda connection: caps.is_overbooked(connection, crawl, clock.now)):
                return own
            lenders: list[Limiter] = [turn for turn in self._pool.limiters if not turn.is_shut]
            if not lenders:
                raise TurnOver
            return lenders[0]

        self._transact(lambda connection: caps.reserve_threads(connection, token, threads))
        try:
            return Downloads(crawl, options, is_wanted, limiter, handles_http=self._pool.profile.handles_http)(wanted)
        finally:
            self._transact(lambda connection: caps.reserve_threads(connection, token, 0))

    def _note_fault(self, fault: str) -> None:
        logger.error("In the crawl %s, %s", self._crawl, fault)
        self._fault = self._fault or storable(fault)

    def _save(self, output: Output, *, depth: int, phase: str | None = None, is_whole: bool = False) -> AnyRow:
        """In one transaction, which does no harm if it is repeated. Returns the run's status after it."""
        crawl, run, news = self._crawl, self._run, self._pool.news

        def save(connection: Connection) -> tuple[int, AnyRow]:
            maker = LinkMaker(crawl, "", Scope("", []))
            for links in link_pieces(maker.without_page(output.request_groups, depth, self._options)):
                self._add(connection, links)
            items = lifecycle_items.put(connection, crawl, run, self._worker, self._items, output.items)
            if phase == "closed":
                lifecycle_items.compare(connection, crawl, run, is_whole=is_whole)
            if not spider_runs.advance(connection, self.claim, phase, self._idle_calls, self._fault):
                raise _Over
            spider_runs.save_news(connection, [(crawl, run, news)])
            return items, self._status(connection)

        try:
            self._items, status = self._transact(save)
        except DATABASE_ERRORS as error:
            if output == Output():
                raise
            self._note_fault(f"Postgres refused what the spider yielded: {describe(error)}")
            return self._save(Output(), depth=depth, phase=phase)
        if not (depth == 0 and output.has_more and self._items):  # or a crash would have START give them again
            self._pool.end(_CALLS)
        return status

    def _add(self, connection: Connection, links: list[Link]) -> None:
        seeds = filter(None, (urls.split_routed(link.url) for link in links if link.depth == 0))
        roots.add(connection, [(self._crawl, root_of(seed, self._options.scope, trusted=True)) for seed in seeds])
        commit.add_links(connection, links, set(), {self._crawl})

    def _status(self, connection: Connection) -> AnyRow:
        if (status := spider_runs.status(connection, self.claim)) is None:
            raise _Over
        return status

    def _is_wanted(self, call: Call) -> bool:
        """A download may wait for good, as for a paused domain, and must not keep the spider from closing."""
        status = self._transact(lambda connection: spider_runs.status(connection, self.claim))
        if status is None or self.must_end:
            return False
        return call.purpose is Purpose.CLOSE or status.close_reason != "cancelled"

    def _wait(self, condition: Callable[[AnyRow], object]) -> AnyRow:
        """Also waits while the crawl is paused or interrupted."""
        while self._pool.is_open and not self.must_end:
            status = self._transact(self._status)
            if status.may_go_on and condition(status):
                return status
            may_end_soon = status.may_go_on and status.open_urls <= _FEW_URLS
            time.sleep(_POLL_SECONDS if may_end_soon else _SLOW_POLL_SECONDS)
        raise _Over

    def _transact(self, work: Callable[[Connection], T]) -> T:
        """Waits out an outage, since the process holds what no other would know. The presence thread logs it."""
        while True:
            try:
                with _lender().lend() as database, database.short_transaction() as connection:
                    return work(connection)
            except DATABASE_ERRORS as error:
                if is_refusal(error):
                    raise
                time.sleep(_OUTAGE_SECONDS)
