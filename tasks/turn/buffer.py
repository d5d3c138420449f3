"""The URLs that a turn holds, from their lease to their commit. Its threads and the writer meet here."""

import threading
from collections import deque
from collections.abc import Callable
from typing import NamedTuple

from models.records import Lease, Link, Result, Times
from tasks.politeness.limiter import TurnOver
from tasks.system import clock

_MOST_AHEAD = 500
_MOST_LINKS_AHEAD = 100


class Collected(NamedTuple):
    results: list[Result]
    links: list[Link]
    suspect: str | None
    urls_wanted: int


class UrlBuffer:
    def __init__(self, ask_writer: Callable[[], None]) -> None:
        self.is_closed = False  # no thread gets another URL
        self.suspect: str | None = None  # the digest of the URL to blame if the worker dies now
        self._ask_writer = ask_writer
        lock = threading.Lock()
        self._has_urls, self._has_committed = threading.Condition(lock), threading.Condition(lock)
        self._ready: deque[tuple[Lease, float]] = deque()  # each with the time of its lease
        self._held: set[str] = set()  # ready, being visited, or awaiting their commit
        self._results: list[Result] = []
        self._links: list[Link] = []
        self._sent_ahead = 0  # how many of the results have had their links sent ahead
        self._idle_threads = 0
        # Collections are numbered, so that a thread can wait for the next one to be committed.
        self._collected = self._committed = self._awaited = 0
        self._unsettled = 0  # results of the last collection, which may be committed in parts
        self._is_abandoned = False

    @property
    def ready(self) -> int:
        return len(self._ready)

    @property
    def held(self) -> int:
        return len(self._held)

    @property
    def unserved(self) -> int:
        """Ready URLs beyond those that idle threads are about to take."""
        return len(self._ready) - self._idle_threads

    @property
    def has_results(self) -> bool:
        """Whether any await their commit."""
        with self._has_urls:
            return bool(self._results or self._unsettled) and not self._is_abandoned

    def take(self) -> tuple[Lease, float] | None:
        """The next URL, and when it was leased. None once all are committed and the frontier gave no more."""
        with self._has_urls:
            self._idle_threads += 1
            self._has_urls.wait_for(lambda: self._ready or self.is_closed or not self._held)
            self._idle_threads -= 1
            if self._ready and not self.is_closed:
                return self._ready.popleft()
            self.is_closed = True
            self._has_urls.notify_all()
            return None

    def report(self, result: Result) -> None:
        with self._has_urls:
            self._results.append(result)

    def untake(self, lease: Lease) -> None:
        """For one that was taken, but has to wait for a later turn. The buffer must be closed."""
        with self._has_urls:
            self._ready.append((lease, clock.now()))

    def hand_back(self) -> None:
        """Reports the URLs that no thread has as pending, so that they are not blamed when the lease runs out."""
        with self._has_urls:
            while self._ready:
                lease, leased_at = self._ready.popleft()
                self._results.append(Result(lease, "pending", times=Times(leased_at)))

    def flush(self, links: list[Link]) -> None:
        """Returns once the links, the suspect and all earlier results are in Postgres."""
        with self._has_committed:
            self._links += links
            self._awaited = awaited = self._collected + 1
        self._ask_writer()
        with self._has_committed:
            self._has_committed.wait_for(lambda: self._is_abandoned or self._committed >= awaited)
            if self._is_abandoned:
                raise TurnOver

    def close(self, *, abandon: bool = False) -> None:
        """`abandon`: nothing more will be committed either."""
        with self._has_urls:
            self.is_closed = True
            self._is_abandoned |= abandon
            self._has_urls.notify_all()
            self._has_committed.notify_all()

    # The writer's thread calls the rest.

    def links_ahead(self, patience: float) -> list[Link]:
        """A few links that every thread waits for, unless their results have waited too long for their own commit."""
        with self._has_urls:
            results, self._sent_ahead = self._results[self._sent_ahead :], len(self._results)
            if self._ready or self.is_closed or self.suspect or self._awaited > self._committed:
                return []
            if not 0 < sum(len(result.links) for result in results) <= _MOST_LINKS_AHEAD:
                return []
            is_overdue = clock.now() - (self._results[0].times.reported or 0) > patience
            return [] if is_overdue else [link for result in results for link in result.links]

    def collect(self, threads: int, gap: float) -> Collected:
        """What there is to commit, and how many URLs to lease so that no thread waits for the next commit."""
        with self._has_urls:
            results, links, self._results, self._links = self._results, self._links, [], []
            self._collected, self._unsettled, self._sent_ahead = self._collected + 1, len(results), 0
            ahead = min(2 * threads + 3 * len(results), _MOST_AHEAD)
            if gap and all(result.fetch for result in results):
                ahead = min(ahead, 2 + int(1 / gap))
            return Collected(results, links, self.suspect, 0 if self.is_closed else max(0, ahead - len(self._ready)))

    def put_back(self, results: list[Result], links: list[Link]) -> None:
        """For the next collection. The last one does not count as committed."""
        with self._has_urls:
            self._results[:0], self._links[:0] = results, links
            self._unsettled += len(links)

    def settle(self, committed: list[Result], leases: list[Lease]) -> None:
        now = clock.now()
        with self._has_urls:
            self._held.difference_update(result.lease.digest for result in committed)
            # After a commit of unknown outcome, all of the turn's leases come again.
            fresh = [lease for lease in leases if lease.digest not in self._held]
            self._held.update(lease.digest for lease in fresh)
            jumps_line = fresh and self._ready and fresh[0].priority > self._ready[-1][0].priority
            self._ready.extend((lease, now) for lease in fresh)
            if jumps_line:
                self._ready = deque(sorted(self._ready, key=lambda ready: -ready[0].priority))
            self._has_urls.notify(len(fresh) if self._held else self._idle_threads)
            self._unsettled -= len(committed)
            if not self._unsettled:
                self._committed = self._collected
                self._has_committed.notify_all()
