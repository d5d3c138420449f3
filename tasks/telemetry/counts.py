"""What a process counts until it is saved, and how the saved counts are read. A count's name is `family:label`."""

import bisect
import heapq
import itertools
import threading
import zlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

from models.per_process import per_process

Counts = Mapping[str, float]

ATTEMPT_KINDS = ("new", "recrawl", "retry")
STATUS_CLASSES = ("2xx", "3xx", "4xx", "5xx")
ERROR_KINDS = (
    *("4xx", "5xx", "timeout", "network", "response"),
    *("parse", "spider", "render", "database", "internal", "lease"),
)
BOUNDS = (0.005, 0.01, 0.025, 0.05, 0.1, 0.15, 0.25, 0.35, 0.5, 0.75, 1.0, 1.5, 2.5, 5.0, 10.0, 30.0, 60.0)
_BUCKETS = (*map(str, BOUNDS), "inf")
_CENTRES = (*((low + high) / 2 for low, high in itertools.pairwise((0.0, *BOUNDS))), BOUNDS[-1])
_WIDE_FROM = 1.0  # the buckets beyond it are so wide that they also note where in them the times lie

OTHER_SITES, NO_SITE = "*", ""
_SITES_KEPT = 64


@dataclass
class Batch:
    counts: dict[str, float] = field(default_factory=dict)
    sites: dict[str, list[float]] = field(default_factory=dict)  # attempts, errors, and the seconds of the others

    def add(self, name: str, amount: float = 1) -> None:
        self.counts[name] = self.counts.get(name, 0) + amount

    def observe(self, family: str, seconds: float) -> None:
        place = bisect.bisect_left(BOUNDS, seconds)
        self.add(f"{family}:{_BUCKETS[place]}")
        self.add(f"{family}:sum", seconds)
        if seconds > _WIDE_FROM:
            self.add(f"{family}_offset:{_BUCKETS[place]}", seconds - _CENTRES[place])

    def add_to_site(self, domain: str, attempts: float, errors: float, seconds: float) -> None:
        known = self.sites.get(domain, (0, 0, 0))
        self.sites[domain] = [known[0] + attempts, known[1] + errors, known[2] + seconds]

    def add_own_error(self, kind: str) -> None:
        """One that no URL has to answer for."""
        self.add(f"errors:{kind}")
        self.add_to_site(NO_SITE, 0, 1, 0)

    def merge(self, other: "Batch") -> None:
        for name, amount in other.counts.items():
            self.add(name, amount)
        for domain, values in other.sites.items():
            self.add_to_site(domain, *values)

    def bound_sites(self) -> None:
        """Chosen by hash, so that all workers keep the same ones apart."""
        named = self.sites.keys() - {OTHER_SITES, NO_SITE}
        for domain in named - set(heapq.nsmallest(_SITES_KEPT, named, key=lambda name: zlib.crc32(name.encode()))):
            self.add_to_site(OTHER_SITES, *self.sites.pop(domain))


class Recorder:
    """`with recorder() as batch` lends the batch to one thread."""

    def __init__(self) -> None:
        self._lock, self._batch = threading.Lock(), Batch()

    def __enter__(self) -> Batch:
        self._lock.acquire()
        return self._batch

    def __exit__(self, *_: object) -> None:
        self._lock.release()

    def take(self, *, with_sites: bool) -> Batch:
        with self._lock:
            taken, self._batch = self._batch, Batch()
            if not with_sites:
                taken.sites, self._batch.sites = {}, taken.sites
        return taken


recorder = per_process(Recorder)


def total(counts: Counts, family: str) -> float:
    return sum(value for name, value in counts.items() if name.startswith(f"{family}:") and name != f"{family}:sum")


class Histogram:
    """Within a bucket, times count as evenly spread around their mean. Without one, that is the bucket's centre."""

    def __init__(self, counts: Counts, family: str) -> None:
        self.buckets = [counts.get(f"{family}:{bucket}", 0.0) for bucket in _BUCKETS]
        self.count, self.seconds = sum(self.buckets), counts.get(f"{family}:sum", 0.0)
        self._offsets = [counts.get(f"{family}_offset:{bucket}", 0.0) for bucket in _BUCKETS]

    def _ranges(self) -> Iterator[tuple[float, float, float]]:
        for low, high, count, offset in zip((0.0, *BOUNDS), BOUNDS, self.buckets, self._offsets, strict=False):
            if count:
                shift = 2 * offset / count
                yield min(low + max(shift, 0), high), max(high + min(shift, 0), low), count

    def over(self, seconds: float) -> float:
        """How many took longer than this."""
        return self.buckets[-1] + sum(
            count if seconds <= low else count * (high - seconds) / (high - low)
            for low, high, count in self._ranges()
            if seconds < high
        )

    def quantile(self, share: float) -> float | None:
        rank = share * self.count
        for low, high, count in self._ranges():
            if rank <= count:
                return low + (high - low) * rank / count
            rank -= count
        return BOUNDS[-1] + self._offsets[-1] / (self.buckets[-1] or 1) if self.count else None
