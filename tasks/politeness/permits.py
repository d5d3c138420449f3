"""A request's place in the line that Postgres keeps for a shared domain."""

import contextlib
import threading
import time
from collections.abc import Callable

from models.database import DATABASE_ERRORS, Connection, Database, shared_transaction
from models.per_process import per_process
from models.queries.scheduling import caps, shared_domains
from models.records import HostState
from models.settings import get_settings
from tasks.politeness import pacing
from tasks.system import clock

_POLL_SECONDS, _LONGEST_POLL = 0.02, 0.25
_LATEST_START = 0.5  # a request that starts later than it was booked would bunch up with the next
_handed_back = threading.Condition()


class NoTimeSlot(Exception):
    """The crawl's total rate has no room yet."""

    def __init__(self, wait: float) -> None:
        self.wait = wait


class Permit:
    def __init__(self, domain: str, host: HostState, *, is_outside: bool, paced_by: str | None = None) -> None:
        """`paced_by` is a crawl whose total rate the request has to keep to as well."""
        self.domain, self.is_outside, self._paced_by = domain, is_outside, paced_by
        self.id: int | None = None
        self._stored_slowdown = 0.0
        self._host, self._strain = host, (host.blocked_until, host.slowdown)

    def wait(self, gap: float, concurrency: int, check: Callable[[float], None]) -> None:
        """Returns when the request may start. `check` gets the least time still to wait, and raises to give up."""
        _held().add(self)
        seconds = get_settings().short_lease_seconds
        while True:
            with shared_transaction() as connection:
                place = shared_domains.queue(connection, self.domain, self.id, seconds, outside=self.is_outside)
                self.id, behind = place.id, max(0, place.ahead - concurrency + 1)
                wait = max(0.0, pacing.next_request_at(place.host, gap))
                self._host.slowdown = max(self._host.slowdown, place.host.slowdown)
                self._stored_slowdown = place.host.slowdown
                self._strain = (self._host.blocked_until, self._host.slowdown)
                # A turn keeps its place however long the line, or a stream of scrapes would stop its crawl.
                check(wait + self.is_outside * max(0, behind - 1) * gap)
                if is_granted := place.is_open and not behind:
                    wait = self._within_total_rate(connection, wait)
                    shared_domains.reserve(connection, self.domain, wait)
                    starts_at = clock.now() + wait
            if not is_granted:
                with _handed_back:
                    _handed_back.wait(min(_POLL_SECONDS * (1 + behind), _LONGEST_POLL))
                continue
            while (left := starts_at - clock.now()) > 0:
                time.sleep(min(left, _LONGEST_POLL))
                check(0)
            if -left < _LATEST_START and not (wait > _POLL_SECONDS and self._is_blocked()):
                return

    def _within_total_rate(self, connection: Connection, wait: float) -> float:
        """Booked together with the domain's time, since either would lapse while the request waited for the other."""
        if self._paced_by is None:
            return wait
        is_booked, seconds = caps.book_time_slot(connection, self._paced_by, clock.now() + wait, clock.now)
        if not is_booked:
            raise NoTimeSlot(seconds)
        return max(wait, seconds)

    def _is_blocked(self) -> bool:
        """By a Retry-After that came while this request waited for its time."""
        with shared_transaction() as connection:
            return shared_domains.is_blocked(connection, self.domain)

    def hand_back(self) -> None:
        """One that cannot be handed back runs out."""
        _held().discard(self)
        if self.id is None:
            return
        until, slowdown = strain = self._host.blocked_until, self._host.slowdown
        with contextlib.suppress(*DATABASE_ERRORS), shared_transaction() as connection:
            if strain != self._strain:
                shared_domains.save_strain(
                    connection, self.domain, until and until - clock.now(), slowdown, self._stored_slowdown
                )
            shared_domains.hand_back(connection, self.domain, self.id)
        with _handed_back:
            _handed_back.notify_all()


@per_process
def _held() -> set[Permit]:
    threading.Thread(target=_renew, name="permits", daemon=True).start()
    return set()


def _renew() -> None:
    """On a connection of its own, so that a wait for one domain does not let the permits of others run out."""
    seconds, database = get_settings().short_lease_seconds, Database()
    while True:
        time.sleep(seconds / 4)
        if held := _held().copy():
            with contextlib.suppress(*DATABASE_ERRORS):
                with database.short_transaction(durable=False) as connection:
                    shared_domains.renew(connection, [(own.domain, own.id) for own in held if own.id], seconds)
                # One at a time, since a commit locks its hosts in an order of its own.
                for domain in {own.domain for own in held if own.is_outside}:
                    with database.short_transaction(durable=False) as connection:
                        shared_domains.mark(connection, domain, seconds)
