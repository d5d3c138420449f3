"""The time and bytes that one response may take, and the bytes of all the bodies that a worker holds at once."""

import contextlib
import io
import tempfile
import threading
from collections.abc import Callable, Iterator
from typing import IO, NamedTuple

from requests import exceptions

from tasks.fetch.failures import TooLarge
from tasks.system import clock, liveness

FREE_BYTES = 128 * 1024  # most pages fit in this, and never touch the lock
SLOWEST_BYTES_PER_SECOND = 100
_DRIPS = 4  # a server that pauses once to think is not dripping


class ByteBudget:
    def __init__(self, limit: int) -> None:
        self.limit = limit
        self.used = 0
        self.changed = threading.Condition()
        # One body may go on past the limit. Otherwise two that each hold a part would wait for each other.
        self.overdrawn_by: Hold | None = None


class Hold:
    """One request's share of the budget."""

    def __init__(self, budget: ByteBudget) -> None:
        self._budget = budget
        self._free = FREE_BYTES
        self._taken = 0
        self._pulse = liveness.pulse()

    def take(self, size: int, seconds: float | None = None) -> bool:
        """False if there is no room within `seconds`."""
        if size <= self._free:
            self._free -= size
            return True
        budget = self._budget
        deadline = None if seconds is None else clock.now() + seconds
        with budget.changed:
            while budget.used + size > budget.limit and (ahead := budget.overdrawn_by) and ahead is not self:
                # A wait for a thread of the same turn is no sign of life, since that one may be stuck.
                with contextlib.nullcontext() if ahead._pulse is self._pulse else liveness.waiting():
                    if not budget.changed.wait(None if deadline is None else deadline - clock.now()):
                        return False
            if budget.used + size > budget.limit:
                budget.overdrawn_by = self
            budget.used += size
        self._taken += size
        return True

    def release(self) -> None:
        if not self._taken:
            return
        budget = self._budget
        with budget.changed:
            budget.used -= self._taken
            if budget.overdrawn_by is self:
                budget.overdrawn_by = None
            budget.changed.notify_all()
        self._taken = 0


class Larger(NamedTuple):
    """A higher limit, for a body whose first bytes pass the test."""

    max_bytes: int
    applies: Callable[[bytes], bool]


class Allowance:
    def __init__(
        self,
        seconds: float,
        max_bytes: int,
        hold: Hold | None = None,
        *,
        truncate: bool = False,
        larger: Larger | None = None,
    ) -> None:
        self._seconds, self._max_bytes, self._hold = seconds, max_bytes, hold
        self._truncate, self._larger = truncate, larger
        self.restart()

    def restart(self) -> None:
        self._began = clock.now()

    def _spent(self) -> float:
        return clock.now() - self._began

    def time_left(self) -> float:
        return self._seconds - self._spent()

    def check_length(self, length: int | None) -> None:
        most = max(self._max_bytes, self._larger.max_bytes if self._larger else 0)
        if length is not None and length > most and not self._truncate:
            raise TooLarge(f"the body has {length} bytes, more than {self._max_bytes}")

    def _without_drip(self, pieces: Iterator[bytes]) -> Iterator[bytes]:
        """Gives up after a third of the time on a body that keeps coming, but hardly moves."""
        since, size, reads = self._spent(), 0, 0
        for piece in pieces:
            size, reads = size + len(piece), reads + 1
            if reads >= _DRIPS and (seconds := self._spent() - since) > self._seconds / 3:
                if size < SLOWEST_BYTES_PER_SECOND * seconds:
                    raise exceptions.Timeout(f"the body drips: {size} bytes in {seconds:.1f} s")
                since, size, reads = since + seconds, 0, 0
            yield piece

    def accept(self, body: bytes) -> bytes:
        """For one that is in memory already."""
        if len(body) > self._max_bytes:
            return self.download(iter([body]))
        if self._hold:
            self._hold.take(len(body))
        return body

    def download(self, pieces: Iterator[bytes]) -> bytes:
        """A large body waits in a file until it is whole, so that a server that stalls holds none of the memory."""
        with tempfile.SpooledTemporaryFile(FREE_BYTES) as file:
            size = sum(self._copy(self._without_drip(pieces), file))
            if self._hold:
                self._hold.take(size)
            file.seek(0)
            return file.read()

    def collect(self, pieces: Iterator[bytes]) -> bytes:
        """For what is decompressed."""
        buffer = io.BytesIO()
        for size in self._copy(pieces, buffer):
            if self._hold:
                self._hold.take(size)
        return buffer.getvalue()

    def _copy(self, pieces: Iterator[bytes], file: IO[bytes]) -> Iterator[int]:
        total = 0
        for piece in pieces:
            yield file.write(piece)
            if (total := total + len(piece)) > self._max_bytes and self._larger:
                file.seek(0)
                if self._larger.applies(file.read(2**16)):
                    self._max_bytes = max(self._max_bytes, self._larger.max_bytes)
                self._larger = None
                file.seek(total)
            if total > self._max_bytes:
                if not self._truncate:
                    raise TooLarge(f"the body has more than {self._max_bytes} bytes")
                return
