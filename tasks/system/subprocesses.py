"""Runs functions in other processes, so that one that hangs, crashes or leaks costs only its own call.

Spiders' callbacks, scrapes' parsing and pages that are suspected of crashing workers all run here.
"""

import contextlib
import faulthandler
import math
import os
import select
import socket
import subprocess
import sys
import tempfile
import threading
from collections.abc import Callable
from multiprocessing.connection import Connection
from typing import Any, TypeVar

from tasks.system import clock, cores

T = TypeVar("T")

_SETUP_SECONDS = 60.0
_GRACE_SECONDS = 60.0
_MOST_CALLS = 50_000


class ProcessFailed(Exception):
    """Its text says what the process did, such as "died of signal 11"."""

    def __init__(self, what: str, frames: list[str] | None = None, message: str = "") -> None:
        super().__init__(what)
        self.frames = frames or []  # where it was, outermost first
        self.message = message  # of the exception, if the function raised one
        self.in_setup = False


class ProcessTimeout(ProcessFailed):
    pass


class _Process:
    def __init__(self, setup: Callable[[], Any] | None) -> None:
        self.calls, self.used_at, self.setup_result = 0, clock.now(), None
        self._dump = tempfile.TemporaryFile()  # noqa: SIM115
        ours, theirs = socket.socketpair()
        self._channel = Connection(ours.detach())
        with theirs, cores.unpinned():
            shared = [theirs.fileno(), self._dump.fileno()]
            # -P keeps the current folder off the path. What is printed must not mix with an export on stdout.
            command = [sys.executable, "-P", "-u", "-m", __name__, *map(str, shared)]
            self.child = subprocess.Popen(
                command, stdin=subprocess.DEVNULL, stdout=2, pass_fds=shared, start_new_session=True
            )
        self._is_setting_up = setup is not None
        if setup:
            self._send(setup, (), _SETUP_SECONDS)

    @property
    def is_alive(self) -> bool:
        return self.child.poll() is None

    def await_setup(self, deadline: float = math.inf) -> Any:
        if self._is_setting_up:
            try:
                self.setup_result, self._is_setting_up = self._receive(_SETUP_SECONDS, deadline), False
            except ProcessFailed as failure:
                failure.in_setup = True
                raise
        return self.setup_result

    def call(self, function: Callable[..., Any], arguments: tuple[Any, ...], seconds: float, deadline: float) -> Any:
        self.await_setup(deadline)
        seconds = max(min(seconds, deadline - clock.now()), 0.001)
        self._send(function, arguments, seconds)
        return self._receive(seconds, deadline)

    def _send(self, *call: object) -> None:
        with contextlib.suppress(OSError):  # it has died, as `_receive` will find
            self._channel.send(call)

    def _receive(self, seconds: float, deadline: float) -> Any:
        # The process ends itself when it is late. This covers one that is stopped, or whose child has the socket.
        give_up_at = min(clock.now() + seconds + _GRACE_SECONDS, deadline)
        try:
            while not self._channel.poll(min(1.0, max(0.0, give_up_at - clock.now()))):
                if clock.now() >= deadline:
                    raise ProcessTimeout("did not finish")
                if not self.is_alive or clock.now() >= give_up_at:
                    raise EOFError
            value, error = self._channel.recv()
        except (EOFError, OSError):
            raise self._cause_of_death(seconds) from None
        self.calls, self.used_at = self.calls + 1, clock.now()
        if error:
            raise ProcessFailed(f"raised {error[0]}", message=error[1])
        return value

    def _cause_of_death(self, seconds: float) -> ProcessFailed:
        with contextlib.suppress(subprocess.TimeoutExpired):
            self.child.wait(1)
        self.child.kill()
        status = self.child.wait()
        self._dump.seek(0)
        dump = self._dump.read(10**5).decode(errors="replace")
        # The main thread comes last, with its innermost frame first.
        lines = reversed(dump.rpartition("(most recent call first):")[2].splitlines())
        frames = [
            line for line in lines if line.startswith("  File") and "<frozen" not in line and __file__ not in line
        ]
        if dump.startswith("Timeout"):
            return ProcessTimeout(f"did not finish within {seconds:g} s", frames)
        return ProcessFailed(f"died of signal {-status}" if status < 0 else f"exited with {status}", frames)

    def close(self) -> None:
        self._channel.close()
        self._dump.close()
        self.child.kill()
        self.child.wait()


def call_once(function: Callable[..., T], *arguments: Any, seconds: float) -> T:
    """In a new process."""
    with contextlib.closing(_Process(None)) as process:
        value: T = process.call(function, arguments, seconds, math.inf)
        return value


class ProcessPool:
    """It starts with one process, and adds another when a call has waited for `grow_after` seconds.

    Each process runs `setup` first. One that fails, or grows past `retire_bytes`, is replaced.
    """

    def __init__(self, setup: Callable[[], Any], most: int, grow_after: float, retire_bytes: int | None = None) -> None:
        self._setup, self._most, self._grow_after, self._retire_bytes = setup, most, grow_after, retire_bytes
        self._changed = threading.Condition()
        self._idle = [_Process(setup)]
        self._count, self._grown_at = 1, clock.now()

    def setup_result(self) -> Any:
        """Before the first call, this waits for the first process's setup."""
        return self._idle[0].await_setup()

    def call(
        self, function: Callable[..., T], *arguments: Any, seconds: float = math.inf, deadline: float = math.inf
    ) -> T:
        """`seconds` bounds the function's own time, and `deadline` the wait for a process too. Raises ProcessFailed."""
        process, is_reusable = self._take(deadline), False
        try:
            process = process or _Process(self._setup)
            value: T = process.call(function, arguments, seconds, deadline)
            is_reusable = process.calls < _MOST_CALLS and not self._is_bloated(process)
            return value
        finally:
            if process and not is_reusable:
                process.close()
            with self._changed:
                self._idle += [process] if process and is_reusable else []
                self._count -= not is_reusable
                self._changed.notify()

    def _take(self, deadline: float) -> _Process | None:
        """None is the right to start one."""
        began = clock.now()
        with self._changed:
            while not self._idle:
                is_late = clock.now() - max(began, self._grown_at) >= self._grow_after
                if self._count == 0 or (is_late and self._count < self._most):
                    self._count, self._grown_at = self._count + 1, clock.now()
                    return None
                if clock.now() > deadline:
                    raise ProcessTimeout("had no time for it")
                self._changed.wait(max(self._grow_after / 5, 0.05))
            process = self._idle.pop()
            if process.is_alive:
                return process
        process.close()
        return None

    def _is_bloated(self, process: _Process) -> bool:
        if self._retire_bytes is None:
            return False
        import psutil  # not in the processes themselves, which run this module too

        return bool(psutil.Process(process.child.pid).memory_info().rss > self._retire_bytes)

    def retire_idle(self, seconds: float) -> bool:
        """Returns whether the pool is empty."""
        with self._changed:
            retired = [process for process in self._idle if clock.now() - process.used_at >= seconds]
            self._idle = [process for process in self._idle if process not in retired]
            self._count -= len(retired)
        for process in retired:
            process.close()
        return self._count == 0

    def close(self) -> None:
        self.retire_idle(0)


def _exit_on_hang_up(channel: Connection) -> None:
    watch = select.poll()
    watch.register(channel, select.POLLHUP)
    watch.poll()
    os._exit(0)


def _serve(channel: Connection, dump: int) -> None:
    faulthandler.enable(dump, all_threads=False)
    threading.Thread(target=_exit_on_hang_up, args=(channel,), daemon=True).start()
    while True:
        function, arguments, seconds = channel.recv()
        # This timer needs no GIL, so it also ends a runaway regex.
        faulthandler.dump_traceback_later(seconds, file=dump, exit=True)
        answer: tuple[Any, tuple[str, str] | None]
        try:
            answer = function(*arguments), None
        except Exception as error:
            answer = None, (ascii(error)[:200], str(error))
        faulthandler.cancel_dump_traceback_later()
        channel.send(answer)
        del arguments, answer  # they may be large


if __name__ == "__main__":
    with contextlib.suppress(EOFError, OSError):
        _serve(Connection(int(sys.argv[1])), int(sys.argv[2]))
    os._exit(0)
