"""The time and bytes that one response may take."""

import io
import tempfile
from collections.abc import Callable, Iterator
from typing import IO, NamedTuple

from requests import exceptions

from tasks.fetch.failures import TooLarge
from tasks.fetch.memory import FREE_BYTES, Hold
from tasks.system import clock

SLOWEST_BYTES_PER_SECOND = 100
_DRIPS = 4  # a server that pauses once to think is not dripping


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
        self.truncated = False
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
                self.truncated = True
                return
