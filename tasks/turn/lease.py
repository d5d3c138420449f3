"""A turn's lease: the messages that claim, renew and end it, and what their replies change."""

import dataclasses
import threading
from collections import Counter
from collections.abc import Callable
from datetime import datetime

from models.records import Link, Result
from models.turn_messages import Claim, End, Findings, Message, Progress, Reply, TurnId
from tasks.page.steps import PageSteps
from tasks.policy.scope import relevant_domains
from tasks.politeness.limiter import Limiter
from tasks.telemetry.attempts import AttemptRecorder
from tasks.turn.buffer import UrlBuffer

_SLOW_PAGE = 0.025  # for a quicker one, the permits of a shared domain would cost more than help is worth


class TurnLease:
    def __init__(
        self,
        turn: TurnId,
        queue: str | None,
        recorder: AttemptRecorder,
        ask_writer: Callable[..., None],
        on_commit: Callable[[], None],
    ) -> None:
        self.turn = turn
        self.buffer = UrlBuffer(ask_writer)
        self._queue, self._recorder, self._ask_writer, self._on_commit = queue, recorder, ask_writer, on_commit
        self._answered, self._over = threading.Event(), threading.Event()
        # Only the turn's first thread sets these.
        self.steps: PageSteps | None = None
        self._least_rest: float | None = None  # set when the turn is to end
        # Only the writer's thread sets these.
        self.limiter: Limiter | None = None
        self.outcomes: Counter[str] = Counter()
        self.put_back_bytes = 0  # no longer counted in the writer's backlog
        self._claim_reply: Reply | None = None
        self._expires_at: datetime | None = None
        self._leased_ahead: list[str] = []
        self._seconds = self._processing_seconds = 0.0  # for a URL, as moving averages

    @property
    def is_over(self) -> bool:
        return self._over.is_set()

    @property
    def is_busy(self) -> bool:
        """Whether its threads spend more time on parsing, rendering and the spider than on waiting for the site."""
        return self._processing_seconds > max(_SLOW_PAGE, self._seconds / 2)

    def claim(self) -> Reply | None:
        """None if there is no turn to claim."""
        self._ask_writer()
        self._answered.wait()
        reply, self._claim_reply = self._claim_reply, None
        return reply

    def end(self, least_rest: float) -> None:
        """Returns when the last results are committed. No thread may report another."""
        self._least_rest = least_rest
        self.stop(abort=True)
        if not self.is_over:
            self._ask_writer()
            self._over.wait()

    def stop(self, *, at_once: bool = False, abort: bool = False) -> None:
        """Starts no further URL. `at_once` also ends robots.txt's redirects, and `abort` the requests in flight."""
        self.buffer.close()
        if self.limiter:
            self.limiter.close(at_once=at_once or abort)
        if abort and self.steps:
            self.steps.site.close()

    def abandon(self) -> None:
        """Lets go without another word to Postgres: the turn has ended, or its lease is lost or left to run out."""
        self.stop(abort=True)
        self._over.set()
        self.buffer.close(abandon=True)
        self._answered.set()

    # The writer's thread calls the rest.

    def message(self, *, refresh: bool) -> Message:
        """Everything that is ready to commit."""
        # Read first: once it is set, no thread adds a result.
        least_rest, limiter = self._least_rest, self.limiter
        if limiter is None:
            if least_rest is None:
                return Claim(self.turn, self._queue, relevant_domains(self.turn.domain))
            return End(self.turn, self._expires_at, Findings())
        most_threads = limiter.settings.concurrency
        results, links, suspect, urls = self.buffer.collect(most_threads, limiter.gap)
        findings, self._leased_ahead = Findings(results, links, self._leased_ahead), []
        findings.host, unshared = limiter.to_save(is_due=refresh or least_rest is not None)
        if steps := self.steps:
            findings.robots = steps.site.robots.take_unsaved()
            # After the results, so that no redirect is committed ahead of its cookie.
            findings.cookies = steps.site.credentials.jar.take_unsaved()
            findings.spider_news = steps.unsaved_news()
            if steps.login and steps.login.is_borrowed:
                findings.cookies = []  # they could replace those of a login that is under way
            elif refresh and self.is_busy and steps.login:
                findings.session = steps.login.to_save()
        if least_rest is not None:
            end = End(self.turn, self._expires_at, findings, limiter.rest())
            end.handover = steps.handover() if steps and not self.turn.is_extra else end.handover
            end.free_rest = max(least_rest, limiter.address_share.rest if limiter.address_share else 0.0)
            return end
        threads = min(most_threads, self.buffer.held + sum(len(result.links) for result in results))
        slots = limiter.time_slots_wanted()
        is_busy = self.is_busy and not (self.turn.is_extra or self.buffer.is_closed or limiter.is_crowded)
        address = limiter.address_use(refresh=refresh)
        return Progress(
            self.turn, self._expires_at, findings, urls, threads, slots, refresh, suspect, unshared, is_busy, address
        )

    def put_back(self, message: Progress | End, results: list[Result], links: list[Link]) -> Progress:
        """Keeps these for a later commit, and returns the message for this one, which cannot end the turn."""
        self.buffer.put_back(results, links)
        self.put_back_bytes += Findings(results, links).weight()
        rest = message.findings.without(results, links)
        if isinstance(message, End):
            return Progress(self.turn, message.expires_at, rest, refresh=True)
        return dataclasses.replace(message, findings=rest)

    def apply(self, message: Message, reply: Reply | None, valid_until: float) -> None:
        """Once the message is committed."""
        results = [] if isinstance(message, Claim) else message.findings.results
        if reply and results:
            self.outcomes.update(result.state for result in results)
            self._recorder.committed(reply.crawl, self.turn.domain, results)
            self._measure(results)
        if reply and self.steps and self.steps.spider and not isinstance(message, Claim):
            self.steps.spider.note_commit(results)
            if news := message.findings.spider_news:
                self.steps.spider.saved_news = news[1]
        if reply is None or isinstance(message, End):
            self.abandon()
            return
        self._expires_at = reply.expires_at
        # A claim's reply has no settings if the crawl was deleted in that moment.
        if isinstance(message, Claim) and reply.domain_state and reply.settings:
            self.limiter = Limiter(
                self.turn.domain, reply.domain_state.host, reply.settings, self._ask_writer, is_extra=self.turn.is_extra
            )
            self._claim_reply = reply
        if self.limiter:
            if self.steps:
                self.steps.apply(results, reply)
            self.limiter.apply(reply, valid_until)
            if self.limiter.settings.halted:
                self.stop(at_once=True)
            self.buffer.settle(results, reply.leases)
            self._on_commit()
        self._answered.set()

    def _measure(self, results: list[Result]) -> None:
        for result in results:
            if (fetch := result.fetch) and (taken := result.times.taken) and (reported := result.times.reported):
                self._seconds += (reported - taken - self._seconds) / 8
                self._processing_seconds += (reported - fetch.started - fetch.seconds - self._processing_seconds) / 8

    def message_ahead(self, patience: float) -> Progress | None:
        """Only the links that all threads are waiting for. They are saved again together with their pages."""
        limiter, steps = self.limiter, self.steps
        if not (limiter and steps and limiter.is_alone) or limiter.gap >= patience:
            return None
        links = self.buffer.links_ahead(patience)
        # A link must not be stored without the cookies and roots that come with its result.
        is_bound_to_result = any(link.redirected or link.domain != self.turn.domain for link in links)
        if not links or is_bound_to_result or not steps.site.credentials.jar.is_saved or steps.unsaved_news():
            return None
        return Progress(self.turn, self._expires_at, Findings(links=links), urls_wanted=2 * limiter.concurrency)

    def apply_ahead(self, reply: Reply | None) -> None:
        """The commit may yet be lost, so nothing counts on its renewal, and the next full one repeats its leases."""
        if reply and self.steps:
            self._leased_ahead += [lease.digest for lease in reply.leases]
            self.steps.apply([], reply)
            self.buffer.settle([], reply.leases)
        self._ask_writer(urgent=not (reply and reply.leases))
