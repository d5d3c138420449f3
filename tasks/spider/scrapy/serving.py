"""Answers a worker's calls for a Scrapy spider.

Each call is a coroutine on the project's reactor. One that waits, for downloads or for a thread or a timer, gives its
turn up with an Output that has a `token`, and goes on at RESUME. So slow pipelines overlap, as they do under Scrapy.
"""

import contextlib
import contextvars
import hashlib
import itertools
import math
import secrets
import time
from collections.abc import Callable, Coroutine
from typing import Any

from cachetools import LRUCache
from scrapy import signals
from scrapy.utils.asyncio import call_later, sleep
from scrapy.utils.defer import maybe_deferred_to_future
from twisted.internet.defer import Deferred

from tasks.policy.rendering import META_KEY
from tasks.spider.calling import MAX_OUTPUT_BYTES
from tasks.spider.capture import current_url
from tasks.spider.loading import users_traceback
from tasks.spider.messages import (
    LONGER_WITHOUT_PAGE,
    Call,
    CallbackTimeout,
    Downloaded,
    Launch,
    Output,
    Prepared,
    Profile,
    Purpose,
    SpiderError,
    SpiderRequest,
)
from tasks.spider.scrapy.components import leave_out_replaced, runs_in_one_process, set_up_logging
from tasks.spider.scrapy.duplicates import Origin
from tasks.spider.scrapy.engine import Engine, Yield, current_yield
from tasks.spider.scrapy.older_projects import restore_dropped
from tasks.spider.scrapy.queued import Rows, Unsupported, grouped
from tasks.spider.scrapy.reactor import Reactor
from tasks.spider.scrapy.saved_state import SavedState

_TURN_SECONDS, _BUSY_SECONDS, _LONGEST_TURN = 0.005, 0.001, 0.25
_START_BATCH, _START_SECONDS = 500, 1.0
_IDLE_SECONDS = 1.0  # between two `spider_idle` signals that bring nothing
_MOST_PREPARED = 10_000


def _key_of(row: SpiderRequest) -> bytes:
    return hashlib.sha256(f"{row.repeat} {row.method} {row.url}\n".encode() + (row.body or b"")).digest()[:16]


def _text_of(error: BaseException) -> str:
    return str(error) if isinstance(error, Unsupported) else users_traceback(error)


class _Job:
    def __init__(self, call: Call, key: bytes, token: str) -> None:
        self.call, self.key, self.token = call, key, token
        self.produced = Yield(Origin(key))
        self.task: Any = None
        self.is_done = self.has_more = False
        self.prepared: Prepared | None = None
        self.held: str | None = None  # the key of its request in `Rows`
        self.asked: list[tuple[Prepared, Any]] = []  # the downloads that its worker is fetching
        self.waits_since, self.size_then = time.monotonic(), 0

    @property
    def unanswered(self) -> list[tuple[Prepared, Any]]:
        return [(prepared, answered) for prepared, answered in self.asked if not answered.called]


class HostedSpider:
    def __init__(self, crawler: Any, launch: Launch) -> None:
        settings, spider = crawler.settings, crawler.spider
        self.profile = Profile(
            one_process=runs_in_one_process(settings), prepares=True, has_lifecycle=True, handles_http=True
        )
        self._crawler, self._seconds = crawler, launch.seconds
        if settings["JOBDIR"]:
            spider.state = {}
        leave_out_replaced(settings)
        restore_dropped(spider)
        set_up_logging(settings, launch.name)
        crawler.install_reactor()
        self._reactor, self._rows = Reactor(settings), Rows(spider, may_hold=self.profile.one_process)
        self._tokens = map(f"{secrets.token_hex(4)}-{{}}".format, itertools.count())
        self._jobs: dict[str, _Job] = {}  # those that wait for RESUME
        self._prepared = LRUCache[bytes, tuple[Any, str | None]](_MOST_PREPARED)
        self._started = Yield(Origin(b"start"), may_read_files=True)
        self._starting: Any = None
        self._has_more_to_start, self._batch_wanted, self._batch_ready = True, Deferred(), Deferred()
        self._open_error: BaseException | None = None
        self._is_built = self._is_open = False
        self._opening = self._reactor.spawn(self._open(launch), contextvars.Context())
        self._reactor.run_until(lambda: self._is_open or (self._is_built and bool(self._engine.wanted)), math.inf)
        if self._open_error:
            raise self._open_error

    async def _open(self, launch: Launch) -> None:
        """If it needs a download, the first call asks for that."""
        try:
            self._crawler.build_extensions()
            self._engine = self._crawler.engine = Engine(self._crawler, self._reactor.wake)
            self._state, self._is_built = SavedState(self._crawler, self._rows.tags), True
            self._engine.on_cookies = self._state.note_cookies
            if launch.state:
                self._state.restore(launch.state, launch.settled_state)
            await self._engine.open()
        except (Exception, SystemExit) as error:
            self._open_error = error
        self._is_open = True
        self._reactor.wake()

    def perform(self, call: Call) -> Output | SpiderError:
        if call.purpose is Purpose.RESUME:
            if (job := self._jobs.get(call.token or "")) is None:
                return SpiderError("The spider's process ended while this call was waiting")
            if job.asked:
                asked, job.asked, job.waits_since = job.asked, [], time.monotonic()
                for (_, answered), downloaded in zip(asked, call.downloaded, strict=False):
                    if not answered.called:
                        answered.callback(downloaded)
            return self._advance(job)
        key = _key_of(call.request) if call.request else f"{call.purpose} {call.position}".encode()
        job = _Job(call, key, next(self._tokens))
        job.task = self._spawn(self._run(job), job.produced)
        return self._advance(job)

    def run_timers(self) -> str | None:
        """Between calls. What they yield goes with the next call. Returns the reason to close, if there is one."""
        self._reactor.run_until(bool, _TURN_SECONDS)
        return self._engine.close_reason

    def _spawn(self, coroutine: Coroutine[Any, Any, None], produced: Yield) -> Any:
        (context := contextvars.Context()).run(current_yield.set, produced)
        return self._reactor.spawn(coroutine, context)

    def _advance(self, job: _Job) -> Output | SpiderError:
        engine, is_alone = self._engine, self.profile.one_process
        while True:
            self._take_turn(job)
            if job.produced.size > MAX_OUTPUT_BYTES:
                return self._give_up(job, SpiderError(f"One call yielded more than {MAX_OUTPUT_BYTES:,} bytes"))
            if not (job.is_done or engine.wanted or engine.paused) and self._is_overdue(job):
                # It may wait for a file that another page asked for first, and whose worker has gone.
                engine.wanted += [each for other in self._jobs.values() for each in other.unanswered]
                if not engine.wanted:
                    stuck = f"It yielded nothing for {self._seconds:g} s, and did not finish"
                    return self._give_up(job, CallbackTimeout(stuck))
            if engine.wanted and not is_alone:
                wanted, engine.wanted = engine.wanted, []
                for _, answered in wanted:
                    answered.errback(Unsupported("engine.download and the files pipeline need PGCRAWL_ONE_PROCESS"))
            elif job.is_done and not engine.wanted:
                self._jobs.pop(job.token, None)
                return self._output_of(job)
            elif is_alone:
                job.asked, engine.wanted, self._jobs[job.token] = engine.wanted, [], job
                return Output(downloads=tuple(prepared for prepared, _ in job.asked), token=job.token)

    def _take_turn(self, job: _Job) -> None:
        """Until the call ends or only waits. A long one keeps going as long as it yields, a turn at a time."""
        began, used = time.monotonic(), -math.inf
        while time.thread_time() - used > _BUSY_SECONDS and time.monotonic() - began < _LONGEST_TURN:
            used = time.thread_time()
            if self._reactor.run_until(lambda: job.is_done or bool(self._engine.wanted), _TURN_SECONDS):
                break
        if job.produced.size != job.size_then:
            job.waits_since, job.size_then = time.monotonic(), job.produced.size

    def _is_overdue(self, job: _Job) -> bool:
        seconds = self._seconds * (1 if job.call.request else LONGER_WITHOUT_PAGE)
        return time.monotonic() - job.waits_since > seconds

    def _give_up(self, job: _Job, error: SpiderError) -> SpiderError:
        self._jobs.pop(job.token, None)
        job.task.cancel()
        return error

    async def _run(self, job: _Job) -> None:
        steps: dict[Purpose, Callable[[_Job], Coroutine[Any, Any, None]]] = {
            Purpose.PREPARE: self._prepare,
            Purpose.START: self._start,
            Purpose.IDLE: self._idle,
            Purpose.CLOSE: self._close,
        }
        current_url.set(job.call.request.url if job.call.request else None)
        try:
            while not self._is_open:
                await sleep(_TURN_SECONDS)
            if self._open_error:
                raise self._open_error
            await steps.get(job.call.purpose, self._receive)(job)
            await self._engine.settle_local_requests()
        except (Exception, SystemExit) as error:
            job.produced.error = error
        finally:
            job.is_done = True
            self._reactor.wake()

    async def _prepare(self, job: _Job) -> None:
        row = job.call.request
        assert row is not None
        request, job.held = self._rows.request_of(row)
        if job.call.attempts:
            request.meta["retry_times"] = max(job.call.attempts, request.meta.get("retry_times", 0))
        job.produced.origin = Origin(b"prepare" + job.key)
        job.prepared = await self._engine.prepare(request, is_rendered=META_KEY in (row.meta or ""))
        if job.prepared:
            self._prepared[job.key] = request, job.held

    async def _receive(self, job: _Job) -> None:
        """Middlewares leave notes on a request, so they see it first if they have not in this process."""
        call = job.call
        if job.key not in self._prepared and (call.answer or call.prepared):
            await self._prepare(job)
            if not job.prepared:
                return
            job.prepared, job.produced.origin = None, Origin(job.key)
        assert call.request is not None
        is_prepared = job.key in self._prepared
        request, job.held = self._prepared.pop(job.key) if is_prepared else self._rows.request_of(call.request)
        await self._engine.receive(request, Downloaded(call.answer, call.reason, call.detail), call.seconds)

    async def _keep_starting(self) -> None:
        """Runs the spider's `start` a batch at a time."""
        count, began = 0, time.monotonic()
        try:
            async for _ in self._engine.start():
                count += 1
                if count == _START_BATCH or time.monotonic() - began > _START_SECONDS or self._engine.close_reason:
                    self._batch_wanted = wanted = Deferred()
                    _fire(self._batch_ready)
                    await maybe_deferred_to_future(wanted)
                    count, began = 0, time.monotonic()
        except SystemExit as error:
            self._started.error = error
        finally:
            self._has_more_to_start = False
            _fire(self._batch_ready)

    async def _start(self, job: _Job) -> None:
        """`start` may wait for something that only the crawl brings about, so this does not wait for a whole batch."""
        if self._has_more_to_start and not self._engine.close_reason:
            self._batch_ready = ready = Deferred()
            timer = call_later(_START_SECONDS, _fire, ready)
            if self._starting is None:
                self._starting = self._spawn(self._keep_starting(), self._started)
            else:
                self._crawler.signals.send_catch_log(signals.scheduler_empty)
                _fire(self._batch_wanted)
            await maybe_deferred_to_future(ready)
            with contextlib.suppress(ValueError):  # Twisted's way to say that it has run
                timer.cancel()
        job.produced.take_from(self._started)
        job.has_more = self._has_more_to_start and not self._engine.close_reason

    async def _idle(self, job: _Job) -> None:
        job.produced.take_from(self._started)
        job.produced.take_from(self._engine.loose)
        if job.produced.requests or job.produced.local_requests:
            job.has_more = True
            return
        job.has_more = self._engine.is_kept_open() or bool(job.produced.requests or job.produced.local_requests)
        until = time.monotonic() + min(_IDLE_SECONDS, self._seconds / 2)
        while job.has_more and time.monotonic() < until:
            if job.produced.requests or job.produced.local_requests or self._engine.loose.requests:
                break
            await sleep(0.02)

    async def _close(self, job: _Job) -> None:
        for other in self._jobs.values():  # their workers gave them up, and Scrapy would wait for their items
            if other is not job:
                other.task.cancel()
        self._engine.scraper.slot.itemproc_size = 0
        reason = job.call.reason or "finished"
        await self._engine.close(self._engine.close_reason or reason)

    def _changed_state(self, *, is_last: bool = False) -> str | None:
        return self._state.if_changed(is_last=is_last) if self.profile.one_process else None

    def _output_of(self, job: _Job) -> Output:
        produced, engine = job.produced, self._engine
        produced.is_handed_over = True
        if job.prepared:
            engine.loose.take_from(produced)
            return Output(prepared=job.prepared)
        produced.take_from(engine.loose)
        rows = []
        for request, href, repeat in produced.requests:
            try:
                rows.append((self._rows.row_for(request, href, repeat), href))
            except Exception as error:
                produced.error = produced.error or error
        output = Output(
            produced.item_list().finish(),
            grouped(rows),
            has_more=job.has_more,
            error=None if produced.error is None else _text_of(produced.error),
        )
        self._rows.release(job.held)
        state = self._changed_state(is_last=job.call.purpose is Purpose.CLOSE)
        return output._replace(state=state, close_reason=engine.close_reason)


def _fire(deferred: Any) -> None:
    if not deferred.called:
        deferred.callback(None)
