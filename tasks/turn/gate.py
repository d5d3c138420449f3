"""Lets a turn's requests out no faster, and no more at once, than the domain and the crawl allow."""

import dataclasses
import math
import threading
from collections.abc import Callable

from models import clock
from models.database import DATABASE_ERRORS
from models.options import request_interval
from models.records import CrawlSettings, HostState, Reply, Update
from tasks.politeness import breaker, pacing
from tasks.turn.passes import Pass

LONGEST_WAIT = 2.0  # a turn gives up its slot rather than wait longer for its next request
_ASK_AHEAD = 0.05  # how long before the domain is ready a ticket is asked for
_TICKET_GRACE = 0.25  # a ticket that is used late would bunch up with others, so it lapses


Wanted = Callable[[float], bool]  # whether a request is still wanted, if it has to wait so many seconds more


class TurnOver(Exception):
    """No more requests in this turn. The URLs that it holds go back to the frontier."""

    def __init__(self, wait: float = 0.0) -> None:
        self.wait = wait  # until the next request could have started, if that is the cause


class Gate:
    is_guest = False

    def __init__(self, domain: str, host: HostState, terms: CrawlSettings, ask_writer: Callable[[], None]) -> None:
        self.domain, self.host, self.terms = domain, host, terms
        self.changed = threading.Condition()
        self.valid_until = 0.0
        self.closing = False  # only a chain of requests that is under way may go on
        self.closed = False
        self.requests = 0
        self._ask_writer = ask_writer
        self._saved = dataclasses.replace(host)
        self._in_flight = self._waiting = 0
        self._granted_lanes: int | None = 1
        self._tickets: list[float] = []
        self._wants_ticket = self._asked_for_ticket = False
        self._unshared: int | None = None  # once there are guests: the requests in flight from before
        self._passes: dict[int, Pass] = {}  # by thread

    @property
    def concurrency(self) -> int:
        caps = (self.terms.concurrency, self._granted_lanes, self.terms.options.total_concurrency)
        return min(cap for cap in caps if cap is not None)

    @property
    def gap(self) -> float:
        return pacing.gap(self.host, self.terms.interval)

    @property
    def is_alone(self) -> bool:
        """Whether no guest and no limit on the whole crawl has a say in its requests."""
        options = self.terms.options
        totals = (options.total_rate_limit, options.total_concurrency, options.max_pages)
        return self._unshared is None and totals == (None, None, None)

    @property
    def is_shut(self) -> bool:
        return self.closed or clock.now() >= self.valid_until

    def enter(self, *, patient: bool = False, probe: bool = False, wanted: Wanted | None = None) -> bool:
        """Waits until a request may start; `leave` must follow. Returns False instead when the breaker is open."""
        with self.changed:
            if not self._admit(patient, probe, wanted):
                return False
            if self._unshared is None:
                return True
        self._passes[threading.get_ident()] = own = Pass(self.domain, self.host, is_guest=self.is_guest)
        # Those ahead in line have each reserved a time.
        leeway = self.terms.concurrency * self.gap
        try:
            own.wait(self.gap, self.terms.concurrency, lambda wait: self._check(wait, patient, wanted, leeway))
        except BaseException as error:
            self.leave()
            if isinstance(error, DATABASE_ERRORS) and not self.is_guest:
                raise TurnOver from None
            raise
        return True

    def _check(self, wait: float, patient: bool, wanted: Wanted | None, leeway: float = 0.0) -> None:
        is_too_long = not patient and (self.closing or wait > LONGEST_WAIT + leeway)
        if self.is_shut or is_too_long or (wanted and not wanted(wait)):
            raise TurnOver(wait)

    def _admit(self, patient: bool, probe: bool, wanted: Wanted | None) -> bool:
        self._waiting += 1
        try:
            while True:
                now = clock.now()
                is_barred = breaker.is_open(self.host) and not probe
                wait = 0.0 if is_barred else pacing.next_request_at(self.host, self.terms.interval) - now
                self._check(wait, patient, wanted)
                if is_barred:
                    return False
                if self._in_flight >= self.concurrency:
                    wait = math.inf
                elif wait <= _ASK_AHEAD:
                    wait = max(wait, self._wait_for_ticket(now))
                elif self.terms.options.total_rate_limit:
                    wait -= _ASK_AHEAD
                if wait <= 0:
                    del self._tickets[:1]
                    pacing.note_request(self.host, self.terms.interval, now)
                    self._in_flight += 1
                    self.requests += 1
                    return True
                self.changed.wait(min(wait, 1.0))
        finally:
            self._waiting -= 1

    def leave(self) -> None:
        if own := self._passes.pop(threading.get_ident(), None):
            own.hand_back()
        with self.changed:
            self._in_flight -= 1
            if self._unshared and not own:
                self._unshared -= 1
                self._ask_writer()
            if self._waiting:
                self.changed.notify_all()

    def _wait_for_ticket(self, now: float) -> float:
        if not request_interval(self.terms.options.total_rate_limit):
            return 0.0
        self._tickets = [ticket for ticket in self._tickets if ticket > now - _TICKET_GRACE]
        if self._tickets:
            return self._tickets[0] - now
        if not self._wants_ticket:
            self._wants_ticket = True
            self._ask_writer()
        return math.inf

    def close(self, *, at_once: bool) -> None:
        with self.changed:
            self.closing = True
            self.closed |= at_once
            self.changed.notify_all()

    def tickets_wanted(self) -> int:
        with self.changed:
            self._asked_for_ticket = self._wants_ticket
            if not self._wants_ticket:
                return 0
            # A paced domain could use only one before the others lapsed.
            return 1 if self.gap > _ASK_AHEAD else max(1, min(self._waiting, self.concurrency - self._in_flight))

    def fill(self, update: Update) -> None:
        """Guests may go ahead once `unshared` is committed, so the time of the last request goes with it."""
        with self.changed:
            update.unshared = self._unshared
            if (update.refresh or update.ending or self._unshared is not None) and self.host != self._saved:
                update.host = self._saved = dataclasses.replace(self.host)

    def apply(self, reply: Reply, valid_until: float) -> None:
        with self.changed:
            self.valid_until = valid_until
            news = self._asked_for_ticket or reply.lanes != self._granted_lanes or reply.terms not in (None, self.terms)
            self.terms = reply.terms or self.terms
            self._granted_lanes = reply.lanes
            if self.terms.has_guests and self._unshared is None:
                self._unshared = self._in_flight
                self._ask_writer()
            self._tickets += reply.tickets
            if self._asked_for_ticket:
                self._wants_ticket = self._asked_for_ticket = False
                if not reply.tickets and request_interval(self.terms.options.total_rate_limit):
                    # A patient request asks again when its wait times out.
                    news = not self.closing
                    self.closing = True
            if news:
                self.changed.notify_all()

    def rest(self) -> float:
        """Seconds before the next turn should start: a little ahead of its first request."""
        # A turn that got no request in comes back sooner, so that two crawls take turns on a slow domain.
        lead = LONGEST_WAIT / 2 if self.requests else LONGEST_WAIT * 0.8
        return pacing.next_request_at(self.host, self.terms.interval) - clock.now() - lead
