"""A turn: the sole, leased right to fetch from one domain, exercised by one thread for each request at once."""

import itertools
import logging
import threading
import uuid
from collections import Counter
from datetime import datetime
from typing import Protocol

from models import clock
from models.reasons import Reason
from models.records import Access, CrawlSettings, Lease, Reply, Result, RobotsFile, Update, weight
from tasks.fetch.memory import ByteBudget, Hold
from tasks.policy.scope import relevant_domains
from tasks.spider.catalogue import Catalogue
from tasks.spider.messages import SpiderUnavailable
from tasks.spider.processes import SpiderPool
from tasks.telemetry.attempts import AttemptRecorder
from tasks.turn.gate import Gate, TurnOver
from tasks.turn.ledger import Ledger
from tasks.turn.outbox import Outbox
from tasks.turn.visit import Visitor

logger = logging.getLogger(__name__)

_FIRST_URLS = 8
_REST_WITHOUT_SPIDER, _REST_WITHOUT_BROWSER = 1.0, 2.0
_LINKS_PER_COMMIT = 2000
_CRASHES_BEFORE_TRIAL, _TRIALS_TO_FAIL = 4, 2
_trial_lock = threading.Lock()  # a worker has one suspect at a time, so that a crash has one to blame


class Writer(Protocol):
    """What a turn needs of its worker. The writer answers through `Turn.collect` and `Turn.apply`."""

    def ask(self, turn: "Turn", *, urgent: bool) -> None: ...
    def make_room(self, size: int) -> None: ...


class Turn:
    def __init__(
        self,
        domain: str,
        token: str,
        queue: str | None,
        writer: Writer,
        memory: ByteBudget,
        spiders: Catalogue,
        witness: AttemptRecorder,
    ) -> None:
        self.domain, self.token, self.claim = domain, token, str(uuid.uuid4())
        self.thread = threading.get_native_id()
        self.began = clock.now()
        self.outcomes: Counter[str] = Counter()
        self.gate: Gate | None = None
        self.visitor: Visitor | None = None
        self.spider: SpiderPool | None = None
        self._writer, self._memory, self._spiders, self._witness = writer, memory, spiders, witness
        self._queue, self._least_rest = queue, 0.0
        self._ledger = Ledger()
        self._outbox = Outbox(lambda: writer.ask(self, urgent=True))
        self._robots: list[RobotsFile] = []
        self._lanes = 1
        self._lanes_changed = threading.Condition()
        self._answered, self._over = threading.Event(), threading.Event()
        self._first_reply: Reply | None = None
        self._leased_ahead: list[str] = []
        self._expires_at: datetime | None = None
        self._ending = self._stopping = False

    def run(self) -> None:
        self._writer.ask(self, urgent=True)
        self._answered.wait()
        try:
            if self._first_reply and self._first_reply.briefing and self.gate and self._load_spider(self.gate.terms):
                # Parsing a stored robots.txt can take long, so it is done here and not by the writer.
                self.visitor = Visitor(
                    self.domain, self.gate, self._first_reply.briefing, self._robots.append, self.spider
                )
                self.visitor.client.credentials.load(self._first_reply.access or Access([], {}))
                self._first_reply = None
                self._lane(self.visitor)
                with self._lanes_changed:
                    self._lanes_changed.wait_for(lambda: self._lanes == 0)
        finally:
            if self.visitor:
                self.visitor.client.close()
            self._ending = True
            if not self._over.is_set():
                self._writer.ask(self, urgent=True)
                self._over.wait()

    def _load_spider(self, terms: CrawlSettings) -> bool:
        """Without its spider, a turn leaves the URLs alone."""
        try:
            self.spider = self._spiders.pool(terms.crawl, terms.run, terms.options) if terms.options.spider else None
        except SpiderUnavailable:
            self._least_rest = _REST_WITHOUT_SPIDER
            return False
        return True

    def _lane(self, visitor: Visitor) -> None:
        try:
            while not self._stopping and (lease := self._ledger.take()):
                self._add_lane(visitor)
                (self._visit if lease.crashes < _CRASHES_BEFORE_TRIAL else self._try_suspect)(visitor, lease)
        except TurnOver:
            self.stop()
        finally:
            with self._lanes_changed:
                self._lanes -= 1
                self._lanes_changed.notify_all()

    def _visit(self, visitor: Visitor, lease: Lease) -> None:
        hold, taken = Hold(self._memory), clock.now()
        try:
            try:
                result, links = visitor.visit(lease, hold)
                result.links = list(itertools.islice(links, _LINKS_PER_COMMIT))
                result.times.compared = result.times.parsed and clock.now()
                # The rest go ahead of the done-mark, in pieces that keep no other turn waiting for long.
                while more := list(itertools.islice(links, _LINKS_PER_COMMIT)):
                    self._writer.make_room(weight(more))
                    self._outbox.commit(more)
            except TurnOver:
                raise
            except Exception as error:
                logger.exception("Visiting %s failed", lease.url)
                result = Result(lease, "failed", Reason.INTERNAL_ERROR, ascii(error)[:500], charged=True)
            self._writer.make_room(weight(result.links, result.size))
        finally:
            hold.release()
        result.times.taken = taken
        self._report(result)
        if result.reason is Reason.NO_BROWSER:
            self._least_rest = _REST_WITHOUT_BROWSER
            self.stop()

    def _report(self, result: Result) -> None:
        result.times.reported = clock.now()
        self._witness.sample(result)
        self._ledger.report(result)
        self._writer.ask(self, urgent=self._ledger.ready < self._lanes)

    def _try_suspect(self, visitor: Visitor, lease: Lease) -> None:
        """For a URL whose workers keep dying although it is parsed apart. So do its neighbours', through no fault."""
        if lease.trials >= _TRIALS_TO_FAIL:
            self._report(Result(lease, "failed", Reason.CRASHED, "workers died while they handled it", charged=True))
            return
        while not _trial_lock.acquire(timeout=0.25):
            if self._stopping:
                raise TurnOver
        try:
            self._outbox.suspect = lease.digest
            self._outbox.commit([])
            self._visit(visitor, lease)
        finally:
            self._outbox.suspect = None
            try:
                self._outbox.commit([])
            finally:
                _trial_lock.release()

    def _add_lane(self, visitor: Visitor) -> None:
        assert self.gate is not None
        if self._lanes >= self.gate.concurrency or self._ledger.unserved <= 0:
            return
        with self._lanes_changed:
            if 0 < self._lanes < self.gate.concurrency:
                try:
                    threading.Thread(
                        target=self._lane, args=(visitor,), name=f"lane {self.domain}", daemon=True
                    ).start()
                except RuntimeError:
                    return  # the process is at its limit of threads; the lanes that it has go on
                self._lanes += 1

    def stop(self, *, at_once: bool = False, abort: bool = False) -> None:
        """Starts no further URL. `at_once` also ends robots.txt's redirects, and `abort` the requests in flight."""
        self._stopping = True
        self._ledger.close()
        if self.gate:
            self.gate.close(at_once=at_once or abort)
        if abort and self.visitor:
            self.visitor.client.close()

    @property
    def has_progressed(self) -> bool:
        return bool(self.outcomes or (self.gate and self.gate.requests))

    @property
    def is_stopping(self) -> bool:
        return self._stopping or self._ending

    def collect_ahead(self, patience: float) -> Update | None:
        """Called by the writer: only the links that the lanes are waiting for. They come again with their results."""
        gate = self.gate
        if gate is None or gate.gap >= patience or self.is_stopping or not (gate.is_alone and self._outbox.is_idle):
            return None
        links = self._ledger.links_ahead(patience)
        # A link must not be stored without the cookies and roots that come with its result.
        has_new_cookies = self.visitor is None or not self.visitor.client.credentials.jar.is_saved
        if not links or has_new_cookies or any(link.redirected or link.domain != self.domain for link in links):
            return None
        wanted = 2 * gate.concurrency
        return Update(self.domain, self.token, self.claim, self._expires_at, links=links, urls_wanted=wanted)

    def apply_ahead(self, reply: Reply | None) -> None:
        """The commit may yet be lost, so nothing counts on its renewal, and the next full one repeats its leases."""
        if reply is not None and self.visitor:
            self._leased_ahead += [lease.digest for lease in reply.leases]
            if reply.access:
                self.visitor.client.credentials.load(reply.access)
            self._ledger.settle([], reply.leases)
        self._writer.ask(self, urgent=not (reply and reply.leases))

    def collect(self, *, refresh: bool) -> Update:
        """Called by the writer: everything that is ready to commit."""
        update = Update(self.domain, self.token, self.claim, self._expires_at)
        if self.gate is None and not self._ending:
            update.root_domains, update.urls_wanted = relevant_domains(self.domain), _FIRST_URLS
            update.refresh = update.reload = True
            update.queue = self._queue
            return update
        # Read first: once it is set, no lane adds a result.
        update.ending = self._ending
        update.leased_ahead, self._leased_ahead = self._leased_ahead, []
        self._outbox.fill(update)  # before the results, so that those reported earlier are in its commit
        if self.gate is not None:
            wanted = self.gate.terms.concurrency
            update.results, update.urls_wanted = self._ledger.collect(wanted, self.gate.gap)
            update.lanes_wanted = min(wanted, self._ledger.held + sum(len(r.links) for r in update.results))
            update.tickets_wanted, update.refresh = self.gate.tickets_wanted(), refresh
            update.robots = [self._robots.pop(0) for _ in range(len(self._robots))]
            self.gate.fill(update)
            update.rest = max(self.gate.rest(), self._least_rest) if update.ending else 0.0
        if self.visitor is not None:
            # After the results, so that no redirect is committed ahead of its cookie.
            update.cookies = self.visitor.client.credentials.jar.take_unsaved()
            update.traps = self.visitor.traps.to_save() if update.ending else None
            update.session = self.visitor.login.to_save() if update.ending and self.visitor.login else None
            update.lessons = self.visitor.lessons.to_save() if update.ending else None
        return update

    def apply(self, update: Update, reply: Reply | None, valid_until: float) -> None:
        """Called by the writer once the update is committed."""
        if reply is not None and update.results:
            self.outcomes.update(result.state for result in update.results)
            self._witness.committed(reply.crawl, self.domain, update.results)
        if reply is None or update.ending:
            self.abandon()
            return
        self._expires_at = reply.expires_at
        if self.gate is None:
            if reply.briefing is None or reply.terms is None:
                self._answered.set()
                return
            self._first_reply = reply
            self.gate = Gate(self.domain, reply.briefing.host, reply.terms, lambda: self._writer.ask(self, urgent=True))
        if self.visitor:
            self.visitor.links.remember([link for result in update.results for link in result.links])
            if reply.access:
                self.visitor.client.credentials.load(reply.access)
            if reply.terms and reply.terms.options != self.gate.terms.options:
                self.visitor.client.configure(reply.terms.options)
        self.gate.apply(reply, valid_until)
        if self.gate.terms.halted:
            self.stop(at_once=True)
        self._ledger.settle(update.results, reply.leases)
        self._outbox.committed(update)
        if self.visitor:
            self._add_lane(self.visitor)  # every lane may be waiting for a slow page
        self._answered.set()

    def abandon(self) -> None:
        """Lets go without another word to Postgres: the turn has ended, or its lease is lost or left to run out."""
        self.stop(abort=True)
        self._over.set()
        self._outbox.close()
        self._answered.set()

    @property
    def is_over(self) -> bool:
        return self._over.is_set()
