"""A turn: the sole, leased right to fetch from one domain. It has one thread for each request at once."""

import errno
import logging
import threading
import uuid
from collections.abc import Callable

from models.reasons import Reason
from models.records import Lease, ManyItems, Result, weight
from models.settings import get_settings
from models.turn_messages import TurnId
from tasks.fetch.allowance import ByteBudget, Hold
from tasks.fetch.network import SHORTAGES
from tasks.page.steps import PageSteps
from tasks.page.visit import held_back
from tasks.politeness.limiter import TurnOver
from tasks.spider.catalogue import Catalogue
from tasks.spider.messages import SpiderUnavailable
from tasks.system import clock, liveness
from tasks.system.disk import NoDiskRoom
from tasks.telemetry.attempts import AttemptRecorder
from tasks.turn import ahead
from tasks.turn.lease import TurnLease
from tasks.turn.outages import outages
from tasks.turn.writer import Writer

logger = logging.getLogger(__name__)

_REST_WITHOUT_SPIDER, _REST_WITHOUT_BROWSER = 1.0, 2.0
_REST_WITHOUT_ROOM = 20.0  # longer than for other outages, because the site has to send the page again
_CRASHES_BEFORE_TRIAL, _TRIALS_TO_FAIL = 4, 2
_TIMEOUTS_IN_A_REQUEST = 3  # the lookup, the connection and the response each have their own
_trial_lock = threading.Lock()  # a worker has one suspect at a time, so that a crash has one to blame


class Turn:
    def __init__(
        self,
        name: str,
        token: str,
        queue: str | None,
        writer: Writer,
        memory: ByteBudget,
        spiders: Catalogue,
        recorder: AttemptRecorder,
    ) -> None:
        turn = TurnId(name, token, str(uuid.uuid4()))
        self.lease = TurnLease(turn, queue, recorder, self._ask_writer, on_commit=self._add_thread)
        self.began, self.first_thread = clock.now(), threading.get_native_id()
        self._writer, self._memory, self._spiders, self._recorder = writer, memory, spiders, recorder
        self._threads, self._threads_changed = 1, threading.Condition()
        self._least_rest = 0.0
        self._pulse, self._still_seconds, self._has_let_go = liveness.Pulse(), 0.0, False
        self._releases: set[Callable[[], None]] = set()  # of what its threads hold, and other turns may wait for

    def run(self) -> None:
        self._pulse.adopt_thread()
        self._writer.join(self.lease)
        try:
            if steps := self._begin():
                self._work(steps)
                with self._threads_changed:
                    self._threads_changed.wait_for(lambda: self._threads == 0 or self._has_let_go)
                if steps.spider:
                    steps.spider.log.flush()  # while the turn keeps the run from ending
        except SpiderUnavailable:
            self._least_rest = _REST_WITHOUT_SPIDER
        finally:
            self.lease.end(self._least_rest)
            self._writer.leave(self.lease)

    def let_go_if_stuck(self, seconds: float) -> bool:
        """The worker's watchdog calls it, with the time that has passed. Returns whether it has let go.

        A thread cannot be killed. The others finish first, so that beat counts a crash only for a URL that is stuck.
        """
        limiter, steps, buffer = self.lease.limiter, self.lease.steps, self.lease.buffer
        if limiter is None or not self._threads:
            return False
        seconds = 0.0 if buffer.has_results else seconds  # a user's transaction may hold them
        self._still_seconds = 0.0 if self._pulse.has_moved() else self._still_seconds + seconds
        patience = _TIMEOUTS_IN_A_REQUEST * limiter.options.timeout + get_settings().parse_seconds
        is_still, hung = self._still_seconds > patience, steps.watchdog.hung_threads() if steps else 0
        if not (is_still or hung):
            return False
        self.lease.stop()
        if not is_still and self._threads > hung:
            return False
        buffer.hand_back()
        if buffer.has_results:
            return False
        self.lease.abandon()
        self._writer.leave(self.lease)
        for release in self._releases.copy():
            self._release(release)
        with self._threads_changed:
            self._has_let_go = True
            self._threads_changed.notify_all()
        return True

    def _release(self, release: Callable[[], None]) -> None:
        """Only once, since a stuck thread may yet wake."""
        try:
            self._releases.remove(release)
        except KeyError:
            return
        release()

    def _begin(self) -> PageSteps | None:
        if not ((claimed := self.lease.claim()) and (limiter := self.lease.limiter)):
            return None
        options = limiter.options
        with liveness.waiting():
            spider = self._spiders.pool(claimed.crawl, limiter.settings.run, options) if options.spider else None
        # Parsing a stored robots.txt can take long, so it is done here and not by the writer.
        self.lease.steps = PageSteps(limiter, claimed, spider)
        return self.lease.steps

    def _work(self, steps: PageSteps) -> None:
        self._pulse.adopt_thread()
        try:
            while taken := self.lease.buffer.take():
                liveness.note()
                self._add_thread()
                (self._visit if taken[0].crashes < _CRASHES_BEFORE_TRIAL else self._try_suspect)(steps, *taken)
        except TurnOver:
            self.lease.stop()
            if taken:
                self.lease.buffer.untake(taken[0])
        finally:
            with self._threads_changed:
                self._threads -= 1
                self._threads_changed.notify_all()

    def _visit(self, steps: PageSteps, url: Lease, leased_at: float) -> None:
        hold, taken_at = Hold(self._memory), clock.now()
        self._releases.add(hold.release)
        try:
            try:
                result, links = steps.run(url, hold)
                pieces = ahead.link_pieces(links)
                result.links = next(pieces, [])
                result.times.compared = result.times.parsed and clock.now()
                for more in pieces:
                    self._writer.make_room(weight(more))
                    self.lease.buffer.flush(more)
                    liveness.note()
                if isinstance(result.items, ManyItems):
                    result = ahead.store_items(self.lease, result, result.items)
            except (TurnOver, NoDiskRoom):
                raise
            except Exception as error:
                result = _after_error(url, error)
            self._writer.make_room(weight(result.links, result.size))
        except NoDiskRoom as error:
            result = held_back(url, str(error), _REST_WITHOUT_ROOM)
        finally:
            self._release(hold.release)
        result.times.taken = taken_at
        self._report(result, leased_at)
        outages.note(steps.site.limiter.settings.crawl, result)
        if result.reason is Reason.LOCAL_OUTAGE:
            self._least_rest = result.retry_in or 0.0
            self.lease.stop()
        elif result.reason is Reason.NO_BROWSER:
            self._least_rest = _REST_WITHOUT_BROWSER
            self.lease.stop()

    def _try_suspect(self, steps: PageSteps, url: Lease, leased_at: float) -> None:
        """For a URL whose workers keep dying although it is parsed apart. So do its neighbours', through no fault."""
        if url.trials >= _TRIALS_TO_FAIL:
            failure = Result(url, "failed", Reason.CRASHED, "workers died while they handled it", charged=True)
            self._report(failure, leased_at)
            return
        buffer = self.lease.buffer
        while not _trial_lock.acquire(timeout=0.25):
            liveness.note()
            if buffer.is_closed:
                raise TurnOver
        self._releases.add(release := lambda: _trial_lock.release())
        try:
            buffer.suspect = url.digest
            buffer.flush([])
            self._visit(steps, url, leased_at)
        finally:
            buffer.suspect = None
            try:
                buffer.flush([])
            finally:
                self._release(release)

    def _report(self, result: Result, leased_at: float) -> None:
        result.times.leased, result.times.reported = leased_at, clock.now()
        self._recorder.sample(result)
        self.lease.buffer.report(result)
        self._ask_writer(urgent=self.lease.buffer.ready < self._threads)

    def _ask_writer(self, *, urgent: bool = True) -> None:
        self._writer.ask(self.lease, urgent=urgent)

    def _add_thread(self) -> None:
        """The writer calls it too, since every thread may be waiting for a slow page."""
        limiter, steps, buffer = self.lease.limiter, self.lease.steps, self.lease.buffer
        if not (limiter and steps) or buffer.unserved <= 0 or buffer.is_closed:
            return
        if self._threads >= (most := steps.most_threads):
            return
        with self._threads_changed:
            if 0 < self._threads < most:
                try:
                    threading.Thread(target=self._work, args=(steps,), name=limiter.domain, daemon=True).start()
                except RuntimeError:
                    return  # the process is at its limit of threads; those that the turn has go on
                self._threads += 1


def _after_error(url: Lease, error: Exception) -> Result:
    if isinstance(error, OSError) and error.errno in (*SHORTAGES, errno.EAGAIN):  # the last is for a fork
        return held_back(url, f"this machine is short of resources: {error.strerror}", _REST_WITHOUT_ROOM)
    logger.error("Visiting %s failed", url.url, exc_info=error)
    return Result(url, "failed", Reason.INTERNAL_ERROR, ascii(error)[:500], charged=True)
