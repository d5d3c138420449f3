"""The URLs that a turn holds, from their lease to their commit."""

import threading
from collections import deque

from models import clock
from models.records import Lease, Link, Result

_MOST_AHEAD = 500
_MOST_LINKS_AHEAD = 100


class Ledger:
    def __init__(self) -> None:
        self._changed = threading.Condition()
        self._ready: deque[Lease] = deque()
        self._held: set[str] = set()  # ready, being visited, or awaiting their commit
        self._results: list[Result] = []
        self._sent_ahead = 0  # the results whose links have been
        self._idle_lanes = 0
        self._closed = False

    @property
    def ready(self) -> int:
        return len(self._ready)

    @property
    def held(self) -> int:
        return len(self._held)

    @property
    def unserved(self) -> int:
        """Ready URLs beyond those that idle lanes are about to take."""
        return len(self._ready) - self._idle_lanes

    def take(self) -> Lease | None:
        """The next URL to visit. None once all are committed and the frontier gave no more."""
        with self._changed:
            self._idle_lanes += 1
            self._changed.wait_for(lambda: self._ready or self._closed or not self._held)
            self._idle_lanes -= 1
            if self._ready and not self._closed:
                return self._ready.popleft()
            self._closed = True
            self._changed.notify_all()
            return None

    def report(self, result: Result) -> None:
        with self._changed:
            self._results.append(result)

    def links_ahead(self, patience: float) -> list[Link]:
        """A few links that every lane waits for, unless their results have waited too long for their own commit."""
        with self._changed:
            results, self._sent_ahead = self._results[self._sent_ahead :], len(self._results)
            if self._ready or self._closed or not 0 < sum(len(result.links) for result in results) <= _MOST_LINKS_AHEAD:
                return []
            is_overdue = clock.now() - (self._results[0].times.reported or 0) > patience
            return [] if is_overdue else [link for result in results for link in result.links]

    def collect(self, lanes: int, gap: float) -> tuple[list[Result], int]:
        """The results to commit, and how many URLs to lease so that no lane waits for the next commit."""
        with self._changed:
            results, self._results, self._sent_ahead = self._results, [], 0
            ahead = min(2 * lanes + 3 * len(results), _MOST_AHEAD)
            if gap and all(result.fetch for result in results):
                ahead = min(ahead, 2 + int(1 / gap))
            return results, 0 if self._closed else max(0, ahead - len(self._ready))

    def settle(self, committed: list[Result], leases: list[Lease]) -> None:
        with self._changed:
            self._held.difference_update(result.lease.digest for result in committed)
            # After a commit of unknown outcome, all of the turn's leases come again.
            fresh = [lease for lease in leases if lease.digest not in self._held]
            self._held.update(lease.digest for lease in fresh)
            self._ready.extend(fresh)
            if self._held:
                self._changed.notify(len(fresh))
            else:
                self._changed.notify_all()

    def close(self) -> None:
        with self._changed:
            self._closed = True
            self._changed.notify_all()
