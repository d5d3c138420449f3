"""The one process that gets all of a run's calls, and so can keep what it knows in memory."""

import contextlib
import threading
import time
from collections.abc import Callable, Iterator
from typing import Any

from models.records import Result, SpiderNews, storable
from tasks.spider import host, numbered
from tasks.spider.log_writer import LogWriter
from tasks.spider.messages import (
    LONGER_WITHOUT_PAGE,
    Call,
    CallbackTimeout,
    Launch,
    Output,
    Prepared,
    Profile,
    Purpose,
    SpiderError,
    SpiderUnavailable,
)
from tasks.spider.runner import Download, SpiderPool, report_of
from tasks.system import clock, liveness
from tasks.system.subprocesses import LastingProcess, ProcessFailed, ProcessPool, ProcessTimeout

_TIMER_SECONDS = 0.1
_TIMERS = "timers"  # stands for them, as a URL does for its calls


class LastingPool(SpiderPool):
    """A spider that remembers what it has seen would drop a page's items the second time, so it never gets one twice.

    An output is kept until its page is committed, and given again if the page is fetched again before that. If a
    committed page comes again, after a failover or for a revisit, the process ends and a new one takes its place.
    """

    def __init__(self, launch: Launch, log: LogWriter, saved: SpiderNews, fatal_urls: set[str]) -> None:
        """`fatal_urls` were in hand when earlier processes of the run died. It is added to."""
        super().__init__(launch, 1, log)
        self._first_version, self._fatal_urls, self._is_closed = saved.state_version, fatal_urls, False
        self.news = self.saved_news = saved
        self.limiters: list[Any] = []  # of the run's turns, which can lend their threads
        self._uncommitted: dict[str, tuple[Purpose, Output]] = {}  # by the URL's digest, as are the next three
        self._committed: set[str] = set()
        self._in_call: set[str] = set()
        self._unsent: dict[str, tuple[Prepared, float]] = {}  # each until it is too old to send
        self._states_before: dict[str, str | None] = {}  # each call that is not committed, oldest first
        self._has_been_called = False
        if self.profile.has_lifecycle and _TIMERS not in fatal_urls:
            threading.Thread(target=self._run_timers, name="spider timers", daemon=True).start()

    def _run_timers(self) -> None:
        """The process runs only when it is asked to. If a timer ends it, the next one runs them only during calls."""
        while not self._is_closed:
            self._has_been_called = False
            time.sleep(_TIMER_SECONDS)
            if self._has_been_called or self._is_closed:
                continue
            try:
                reason = self.processes.call(host.run_timers, seconds=self._seconds)
            except ProcessFailed as failure:
                if not (failure.in_setup or self._is_closed):
                    self._fatal_urls.add(_TIMERS)
                    self.log.add_failure(failure.notes, None, report_of(failure))
                return
            if reason is not None:
                self.close_run(storable(reason))

    def _start(self, setup: Callable[[], Profile], most: int) -> ProcessPool:
        return LastingProcess(setup)

    def call(self, call: Call, *, is_last_try: bool = False) -> Output:
        self._require_open()
        try:
            return self._call(call)
        finally:
            self._require_open()  # a spider that shuts down may have broken the call off

    @property
    def is_open(self) -> bool:
        return not self._is_closed and self.processes.is_alive

    def _require_open(self) -> None:
        if self._is_closed:
            raise SpiderUnavailable("the spider's process takes no more calls")

    def _call(self, call: Call) -> Output:
        self._has_been_called = True
        seconds = self._seconds * (LONGER_WITHOUT_PAGE if call.purpose is Purpose.CLOSE else 1)
        try:
            number, output = self.processes.call(numbered.perform, call, seconds=seconds)
        except ProcessFailed as failure:
            raise self._explain(failure, call) from None
        output = self._checked(call, output)
        with self._changed:
            if output.state is not None and (version := self._first_version + number) > self.news.state_version:
                self.news = self.news._replace(state=output.state, state_version=version)
                self._settle()
        return output

    def _explain(self, failure: ProcessFailed, call: Call) -> Exception:
        """A process may be killed from outside, so the first death is not held against the call."""
        if failure.in_setup or self._is_closed:
            return SpiderUnavailable("the spider's process has ended")
        self.log.add_failure(failure.notes, call, report_of(failure))
        if isinstance(failure, ProcessTimeout):
            return CallbackTimeout(report_of(failure))
        if (url := call.request.url if call.request else call.purpose) in self._fatal_urls:
            return SpiderError(report_of(failure))
        self._fatal_urls.add(url)
        return SpiderUnavailable(report_of(failure))

    def output_for(self, digest: str, call: Call, download: Download) -> Output:
        with self._alone(digest):
            if digest in self._committed:
                self._is_closed = True
                raise SpiderUnavailable("a page came again, and needs a new process")
            unsent, until = self._unsent.pop(digest, (None, 0.0))
            if unsent and call.purpose is Purpose.PREPARE and clock.now() < until:
                return Output(prepared=unsent)
            self.begin(digest)
            purpose, output = self._uncommitted.get(digest) or (call.purpose, self.call(call))
            if call.purpose is Purpose.PREPARE and purpose is not Purpose.PREPARE:
                fresh = self.finish(self.call(call), download)
                if fresh.prepared:
                    return fresh
            while output.token is not None:
                self._uncommitted[digest] = purpose, output  # the turn may end while it waits for them
                try:
                    output = self._resume(output, download)
                except SpiderError:
                    del self._uncommitted[digest]
                    raise
            if output.prepared:
                self._uncommitted.pop(digest, None)
                self.end(digest)
            else:
                self._uncommitted[digest] = purpose, output
            return output

    def note_turn(self, limiter: Any) -> None:
        with self._changed:
            self.limiters = [*(other for other in self.limiters if not other.is_shut), limiter]

    def keep_prepared(self, digest: str, prepared: Prepared, seconds: float) -> None:
        """For the next turn, since a middleware may count requests, or refuse one that it has seen."""
        self._unsent[digest] = prepared, clock.now() + seconds

    def finish(self, output: Output, download: Download) -> Output:
        """Resumes the call until it is over."""
        while output.token is not None:
            output = self._resume(output, download)
        return output

    def _resume(self, output: Output, download: Download) -> Output:
        downloaded = download(output.downloads) if output.downloads else ()
        liveness.note()
        return self.call(Call(Purpose.RESUME, token=output.token, downloaded=downloaded))

    @contextlib.contextmanager
    def _alone(self, digest: str) -> Iterator[None]:
        """A turn that has lost its lease may still be in the call that the next turn is about to make."""
        with liveness.waiting(), self._changed:
            self._changed.wait_for(lambda: digest not in self._in_call)
            self._in_call.add(digest)
        try:
            yield
        finally:
            with self._changed:
                self._in_call.remove(digest)
                self._changed.notify_all()

    def begin(self, key: str) -> None:
        """Until `end`, no later state counts as settled: it may list items as seen that a crash would lose."""
        with self._changed:
            self._states_before.setdefault(key, self.news.state)

    def end(self, key: str) -> None:
        with self._changed:
            self._states_before.pop(key, None)
            self._settle()

    def _settle(self) -> None:
        if (state := next(iter(self._states_before.values()), self.news.state)) is not self.news.settled_state:
            self.news = self.news._replace(settled_state=state)

    def note_commit(self, results: list[Result]) -> None:
        for result in results:
            if result.state == "pending":
                continue
            self.end(result.lease.digest)
            self._unsent.pop(result.lease.digest, None)
            kept = self._uncommitted.pop(result.lease.digest, None)
            if kept and (kept[1].items != b"[]" or kept[1].request_groups):
                self._committed.add(result.lease.digest)

    def close(self, *, shuts_down: bool) -> None:
        """`shuts_down` lets a spider whose run goes on elsewhere write out what it holds. What it yields is dropped."""
        self._is_closed = True
        if shuts_down and self.processes.is_alive:
            with contextlib.suppress(SpiderError, SpiderUnavailable):
                output = self._call(Call(Purpose.CLOSE, reason="shutdown"))
                while output.token is not None and not output.downloads:
                    output = self._call(Call(Purpose.RESUME, token=output.token))
        self.processes.close()
        self.log.flush()
