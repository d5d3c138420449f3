"""Lets a domain's requests out no faster, and no more at once, than the domain and the crawl allow.

Usually only one turn talks to a domain, so the limiter keeps count in memory. Postgres has a say in two cases. A crawl
with total limits, or an IP address that several domains use, gives each turn time slots and threads through its
commits. And when a scrape or an extra turn wants the domain too, every request takes a permit.
"""

import dataclasses
import math
import threading
from collections.abc import Callable

from models.database import DATABASE_ERRORS
from models.options import CrawlOptions, request_interval
from models.records import CrawlSettings, HostState
from models.turn_messages import AddressShare, AddressUse, Reply
from tasks.politeness import breaker, pacing
from tasks.politeness.permits import Permit
from tasks.system import clock, liveness

LONGEST_WAIT = 2.0  # a turn makes way for another rather than wait longer for its next request
_ASK_AHEAD = 0.05  # how long before the domain is ready a time slot is asked for
_SLOT_GRACE = 0.25  # a time slot that is used late would bunch up with others, so it lapses
_ADDRESS_MARGIN = 0.1  # of its rate, so that slots which are used this many seconds late still keep within it

Wanted = Callable[[float], bool]  # whether a request is still wanted, if it has to wait so many seconds more


class TurnOver(Exception):
    """No more requests in this turn. The URLs that it holds go back to the frontier."""

    def __init__(self, wait: float = 0.0) -> None:
        self.wait = wait  # until the next request could have started, if that is the cause


class Limiter:
    is_outside = False  # it belongs to no turn

    def __init__(
        self,
        domain: str,
        host: HostState,
        settings: CrawlSettings,
        ask_writer: Callable[[], None],
        *,
        is_extra: bool = False,
    ) -> None:
        self.domain, self.host, self.settings, self.is_extra = domain, host, settings, is_extra
        self.changed = threading.Condition()  # guards `host` too
        self.valid_until = 0.0
        self.requests = 0
        self._ask_writer = ask_writer
        self._closing = False  # only a chain of requests that is under way may go on
        self._closed = False
        self._saved = dataclasses.replace(host)
        self._in_flight = self._waiting = 0
        self._granted_threads: int | None = 1
        self._lent: set[int] = set()  # the threads that use one of those for a request to another domain
        self._time_slots: list[float] = []
        self._wants_slot = self._asked_for_slot = False
        self._unshared: int | None = None  # once the domain is shared: the requests in flight from before
        self._permits: dict[int, Permit] = {}  # by thread
        self._address: str | None = None
        self.address_share: AddressShare | None = None

    @property
    def options(self) -> CrawlOptions:
        return self.settings.options

    @property
    def concurrency(self) -> int:
        caps = [self.settings.concurrency, self._granted_threads, self.options.total_concurrency]
        if self._address:
            caps.append(self.address_share.threads if self.address_share else 0)
        return min(cap for cap in caps if cap is not None)

    @property
    def _has_spare_thread(self) -> bool:
        """Of the turn's share of the crawl's total concurrency."""
        caps = (self._granted_threads, self.options.total_concurrency)
        return all(cap is None or self._in_flight + len(self._lent) < cap for cap in caps)

    @property
    def _paced_by(self) -> str | None:
        """The crawl in which a permit has to book a time slot. A turn gets its slots through its commits."""
        return None

    @property
    def is_contested(self) -> bool:
        return self.settings.contested or bool(self.address_share and self.address_share.is_contested)

    @property
    def is_crowded(self) -> bool:
        """Whether other domains are being fetched from its address."""
        return bool(self.address_share and self.address_share.is_crowded)

    @property
    def _address_interval(self) -> float:
        """Never stricter than the domain's own."""
        return min(request_interval(self.options.address_rate_limit) * (1 + _ADDRESS_MARGIN), self.settings.interval)

    @property
    def _needs_slots(self) -> bool:
        return bool(request_interval(self.options.total_rate_limit) or (self.is_crowded and self._address_interval))

    @property
    def gap(self) -> float:
        return pacing.gap(self.host, self.settings.interval)

    @property
    def is_alone(self) -> bool:
        """Whether nothing outside the turn, and no limit on the whole crawl, has a say in its requests."""
        totals = (self.options.total_rate_limit, self.options.total_concurrency, self.options.max_pages)
        return self._unshared is None and not self.is_crowded and totals == (None, None, None)

    @property
    def _is_turned_away(self) -> bool:
        return self.address_share is not None and not self.address_share.threads

    @property
    def is_shut(self) -> bool:
        return self._closed or clock.now() >= self.valid_until

    def use_address(self, address: str) -> None:
        """No further request starts until the turn has a share of the address."""
        with self.changed:
            self._address = self._address or address
        self._ask_writer()

    def acquire(self, *, patient: bool = False, probe: bool = False, wanted: Wanted | None = None) -> bool:
        """Waits until a request may start; `release` must follow. Returns False instead when the breaker is open."""
        with self.changed:
            if not self._admit(patient, probe, wanted):
                return False
            if self._unshared is None:
                return True
        self._permits[threading.get_ident()] = permit = Permit(
            self.domain, self.host, is_outside=self.is_outside or self.is_extra, paced_by=self._paced_by
        )
        # Those ahead in line have each reserved a time.
        leeway = self.settings.concurrency * self.gap
        try:
            with liveness.waiting():
                permit.wait(
                    self.gap, self.settings.concurrency, lambda wait: self._check(wait, patient, wanted, leeway)
                )
        except BaseException as error:
            self.release()
            if isinstance(error, DATABASE_ERRORS) and not self.is_outside:
                raise TurnOver from None
            raise
        return True

    def release(self) -> None:
        if permit := self._permits.pop(threading.get_ident(), None):
            permit.hand_back()
        with self.changed:
            self._in_flight -= 1
            if self._unshared and not permit:
                self._unshared -= 1
                self._ask_writer()
            if self._waiting:
                self.changed.notify_all()

    def lend_thread(self, seconds: float) -> bool:
        """For a page's request to another domain. False if none is spare in time; otherwise `take_back` must follow."""
        with self.changed:
            self._waiting += 1
            if is_spare := self.changed.wait_for(lambda: self._has_spare_thread, seconds):
                self._lent.add(threading.get_ident())
            self._waiting -= 1
            return is_spare

    def take_back(self) -> None:
        with self.changed:
            self._lent.discard(threading.get_ident())
            self.changed.notify_all()

    def close(self, *, at_once: bool) -> None:
        with self.changed:
            self._closing = True
            self._closed |= at_once
            self.changed.notify_all()

    def _admit(self, patient: bool, probe: bool, wanted: Wanted | None) -> bool:
        self._waiting += 1
        try:
            while True:
                now = clock.now()
                is_barred = breaker.is_open(self.host) and not probe
                wait = 0.0 if is_barred else pacing.next_request_at(self.host, self.settings.interval) - now
                self._check(wait, patient, wanted)
                if is_barred:
                    return False
                if self._in_flight < self.concurrency or not self._in_flight:  # else it may wait for a stuck thread
                    liveness.note()
                if self._in_flight >= self.concurrency or (self._lent and not self._has_spare_thread):
                    wait = math.inf
                elif wait <= _ASK_AHEAD:
                    wait = max(wait, self._wait_for_slot(now))
                elif self._needs_slots:
                    wait -= _ASK_AHEAD
                if wait <= 0:
                    del self._time_slots[:1]
                    pacing.note_request(self.host, self.settings.interval, now)
                    self._in_flight += 1
                    self.requests += 1
                    return True
                self.changed.wait(min(wait, 1.0))
        finally:
            self._waiting -= 1

    def _check(self, wait: float, patient: bool, wanted: Wanted | None, leeway: float = 0.0) -> None:
        is_too_long = not patient and (self._closing or wait > LONGEST_WAIT + leeway)
        if self.is_shut or is_too_long or (wanted and not wanted(wait)):
            raise TurnOver(wait)

    def _wait_for_slot(self, now: float) -> float:
        if not self._needs_slots:
            return 0.0
        grace = _ADDRESS_MARGIN if self.is_crowded else _SLOT_GRACE
        self._time_slots = [slot for slot in self._time_slots if slot > now - grace]
        if self._time_slots:
            return self._time_slots[0] - now
        if not self._wants_slot:
            self._wants_slot = True
            self._ask_writer()
        return math.inf

    # The writer's thread calls the rest.

    def time_slots_wanted(self) -> int:
        with self.changed:
            self._asked_for_slot = self._wants_slot
            if not self._wants_slot:
                return 0
            # A paced domain could use only one before the others lapsed.
            return 1 if self.gap > _ASK_AHEAD else max(1, min(self._waiting, self.concurrency - self._in_flight))

    def address_use(self, *, refresh: bool) -> AddressUse | None:
        """A domain that has its address to itself asks only once a second."""
        if self._address is None or self._is_turned_away or (self.address_share and not (refresh or self.is_crowded)):
            return None
        own = self.settings.concurrency
        return AddressUse(self._address, self._address_interval, max(self.options.address_concurrency, own), own)

    def to_save(self, *, is_due: bool) -> tuple[HostState | None, int | None]:
        """The host's state if it changed, and `unshared`. Others start once that is committed, so both go together."""
        with self.changed:
            if (is_due or self._unshared is not None) and self.host != self._saved and not self.is_extra:
                self._saved = dataclasses.replace(self.host)
                return self._saved, self._unshared
            return None, self._unshared

    def apply(self, reply: Reply, valid_until: float) -> None:
        with self.changed:
            settings = reply.settings or self.settings
            is_news = self._asked_for_slot or reply.threads != self._granted_threads or settings != self.settings
            self.valid_until, self.settings, self._granted_threads = valid_until, settings, reply.threads
            if reply.address and reply.address != self.address_share and not self._is_turned_away:
                self.address_share, is_news = reply.address, True
                self._closed |= self._is_turned_away
            if settings.is_shared and self._unshared is None:
                self._unshared = self._in_flight
                self._ask_writer()
            self._time_slots += reply.time_slots
            if self._asked_for_slot:
                self._wants_slot = self._asked_for_slot = False
                if not reply.time_slots and self._needs_slots:
                    # A patient request asks again when its wait times out.
                    is_news = not self._closing or self._closed
                    self._closing = True
            if is_news:
                self.changed.notify_all()

    def rest(self) -> float:
        """Seconds before the next turn should start: a little ahead of its first request."""
        # A turn that got no request in comes back sooner, so that two crawls take turns on a slow domain.
        lead = LONGEST_WAIT / 2 if self.requests else LONGEST_WAIT * 0.8
        return pacing.next_request_at(self.host, self.settings.interval) - clock.now() - lead
