"""Output that never makes its writer wait. What a reader is too slow for is dropped, in whole lines, and counted."""

import atexit
import contextlib
import functools
import logging
import os
import select
import stat
import threading
import time
from collections.abc import Callable

from models.per_process import per_process
from tasks.telemetry.counts import recorder

logger = logging.getLogger(__name__)

_BUFFER_BYTES = 4 * 10**6
_LONGEST_LINE = 2**16
_LINE_END_MS = 200  # how long the start of a line waits for the rest
_FLUSH_SECONDS = 1.0

_flushers = per_process(list[Callable[[float], None]])


def write_lines(descriptor: int, text: bytes) -> None:
    """A write for each line keeps the lines of several processes whole."""
    for line in text.splitlines(keepends=True):
        while line:
            line = line[os.write(descriptor, line) :]


class Outlet:
    """A bounded buffer, and a thread that passes it on to `write`. An OSError from that loses the lines."""

    def __init__(self, name: str, write: Callable[[bytes], None]) -> None:
        self._name, self._write = name, write
        self._changed = threading.Condition()
        self._buffer = bytearray()  # it keeps what is being written, too
        self._dropped = 0
        threading.Thread(target=self._run, name="output", daemon=True).start()
        _flushers().append(self._flush)

    def put(self, lines: bytes) -> None:
        with self._changed:
            if len(self._buffer) < _BUFFER_BYTES:
                self._buffer += lines
                self._changed.notify_all()
            else:
                self._drop(lines)

    def _drop(self, lines: bytes) -> None:
        count = lines.count(b"\n")
        self._dropped += count
        with recorder() as batch:
            batch.add("dropped_lines", count)

    def _run(self) -> None:
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._buffer)
                lines = bytes(self._buffer)
            try:
                self._write(lines)
                is_written = True
            except OSError:
                is_written = False
            with self._changed:
                del self._buffer[: len(lines)]
                self._changed.notify_all()
                if not is_written:
                    self._drop(lines)
                    continue
                dropped, self._dropped = self._dropped, 0
            if dropped:
                logger.warning("%d lines of %s were dropped, since they could not be written", dropped, self._name)

    def _flush(self, deadline: float) -> None:
        with self._changed:
            self._changed.wait_for(lambda: not self._buffer, deadline - time.monotonic())


class _Relay:
    """Puts a pipe of our own in a descriptor's place. So it also gets what libraries and subprocesses write."""

    def __init__(self, descriptor: int, name: str) -> None:
        self._outlet = Outlet(name, functools.partial(write_lines, os.dup(descriptor)))
        self._source, inlet = os.pipe()
        os.set_blocking(self._source, False)
        os.dup2(inlet, descriptor, os.get_inheritable(descriptor))
        os.close(inlet)
        self._lock, self._unfinished = threading.Lock(), b""
        threading.Thread(target=self._run, name="output", daemon=True).start()
        _flushers().append(lambda _: self._pass_on(whole_lines=False))

    def _run(self) -> None:
        poll = select.poll()
        poll.register(self._source, select.POLLIN)
        while True:
            ready = poll.poll(_LINE_END_MS if self._unfinished else None)
            self._pass_on(whole_lines=bool(ready) and len(self._unfinished) < _LONGEST_LINE)
            if ready and ready[0][1] == select.POLLHUP:
                return

    def _pass_on(self, *, whole_lines: bool) -> None:
        with self._lock:
            text = self._unfinished
            with contextlib.suppress(BlockingIOError):
                text += os.read(self._source, 2**20)
            end = text.rfind(b"\n") + 1 if whole_lines else len(text)
            self._outlet.put(text[:end])
            self._unfinished = text[end:]


@per_process
def unblock_output() -> None:
    """For standard output, standard error and the log. A file has no reader to wait for, and is written directly."""
    names = {1: "standard output", 2: "standard error"}
    for handler in logging.getLogger().handlers:
        if isinstance(handler, logging.FileHandler) and handler.stream:
            names[handler.stream.fileno()] = "the log"
    for descriptor, name in names.items():
        with contextlib.suppress(OSError):  # it may be closed
            mode = os.fstat(descriptor).st_mode
            if stat.S_ISFIFO(mode) or stat.S_ISSOCK(mode) or os.isatty(descriptor):
                _Relay(descriptor, name)


@atexit.register
def flush_output() -> None:
    """Gives the last lines a moment to get out. Call it before `os._exit`."""
    deadline = time.monotonic() + _FLUSH_SECONDS
    for flush in reversed(_flushers()):  # a later one may write to an earlier one
        flush(deadline)
