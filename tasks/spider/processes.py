"""Runs a spider in processes of its own, so that a callback that hangs, crashes or leaks costs only its own URL."""

import contextlib
import socket
import subprocess
import sys
import tempfile
import threading
import time
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

from tasks.spider.messages import Call, CallbackTimeout, Launch, Output, Profile, Source, SpiderError, SpiderUnavailable
from tasks.system import cores

_GROW_AFTER = 0.5  # a new process takes about this long to start
_IDLE_SECONDS = 30.0
_MOST_CALLS = 50_000
_LONGEST_REPORT = 4000
_OWN_FILES = str(Path(__file__).parent)


class _Died(SpiderError):
    pass


class _Process:
    def __init__(self, launch: Launch) -> None:
        self._seconds, self.calls, self.used_at = launch.seconds, 0, time.monotonic()
        self._last_words = tempfile.TemporaryFile()  # noqa: SIM115
        ours, theirs = socket.socketpair()
        self._channel = Connection(ours.detach())
        with theirs, cores.unpinned():
            shared = [theirs.fileno(), self._last_words.fileno()]
            # -P keeps the current folder off the path. What a spider prints must not mix with an export on stdout.
            command = [sys.executable, "-P", "-u", "-m", "tasks.spider.host", *map(str, shared)]
            self._process = subprocess.Popen(
                command, stdin=subprocess.DEVNULL, stdout=2, pass_fds=shared, start_new_session=True
            )
        try:
            self.greeting = self.ask(launch)
        except BaseException as error:
            self.close()
            raise SpiderUnavailable(str(error)) if isinstance(error, SpiderError) else error from None

    @property
    def is_alive(self) -> bool:
        return self._process.poll() is None

    def ask(self, message: Launch | Call) -> Any:
        try:
            self._channel.send(message)
            # The process ends itself when it is late. This covers one that is stopped, or whose child has the socket.
            deadline = time.monotonic() + max(self._seconds, 60) + 10
            while not self._channel.poll(1):
                if not self.is_alive or time.monotonic() > deadline:
                    raise EOFError
            reply = self._channel.recv()
        except (EOFError, OSError):
            raise self._cause_of_death() from None
        self.calls, self.used_at = self.calls + 1, time.monotonic()
        if isinstance(reply, Exception):
            raise type(reply)(str(reply)[-_LONGEST_REPORT:])
        return reply

    def _cause_of_death(self) -> SpiderError:
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._process.wait(1)
        self._process.kill()
        status = self._process.wait()
        self._last_words.seek(0)
        dump = self._last_words.read(10**5).decode(errors="replace")
        # The main thread comes last, with its innermost frame first.
        main_thread = dump.rpartition("(most recent call first):")[2].splitlines()
        frames = [line for line in main_thread if line.startswith("  File") and _OWN_FILES not in line]
        stack = "\n".join(frame for frame in reversed(frames) if "<frozen" not in frame)[-_LONGEST_REPORT:]
        where = f"Traceback (most recent call last):\n{stack}\n" if stack else ""
        if dump.startswith("Timeout"):
            return CallbackTimeout(f"{where}It did not finish within {self._seconds:g} s")
        return _Died(f"{where}Its process {f'died of signal {-status}' if status < 0 else f'exited with {status}'}")

    def close(self) -> None:
        self._channel.close()
        self._last_words.close()
        self._process.kill()
        self._process.wait()


def spider_names(source: Source) -> list[str]:
    with contextlib.closing(_Process(Launch(source, None, {}, 60))) as process:
        return list(process.greeting)


class SpiderPool:
    """It starts with one process, and adds another whenever a call has to wait."""

    def __init__(self, launch: Launch, most: int) -> None:
        self._launch, self._most = launch, most
        self._changed = threading.Condition()
        self._idle = [_Process(launch)]
        self.profile: Profile = self._idle[0].greeting
        self._count, self._grown_at = 1, time.monotonic()

    def call(self, call: Call) -> Output:
        """A process may be killed from outside, so a call whose process dies is made once more."""
        with contextlib.suppress(_Died):
            return self._call(call)
        return self._call(call)

    def _call(self, call: Call) -> Output:
        process = self._take()
        try:
            process = process or _Process(self._launch)
            output: Output = process.ask(call)
            return output
        finally:
            self._put_back(process)

    def _take(self) -> _Process | None:
        """None is the right to start one."""
        began = time.monotonic()
        with self._changed:
            while not self._idle:
                is_late = time.monotonic() - max(began, self._grown_at) >= _GROW_AFTER
                if self._count == 0 or (is_late and self._count < self._most):
                    self._count, self._grown_at = self._count + 1, time.monotonic()
                    return None
                self._changed.wait(_GROW_AFTER / 5)
            process = self._idle.pop()
            if process.is_alive:
                return process
        process.close()
        return None

    def _put_back(self, process: _Process | None) -> None:
        if process and not (process.is_alive and process.calls < _MOST_CALLS):
            process.close()
            process = None
        with self._changed:
            self._idle += [process] if process else []
            self._count -= process is None
            self._changed.notify()

    def retire_idle(self, seconds: float = _IDLE_SECONDS) -> bool:
        """Returns whether the pool is empty."""
        with self._changed:
            retired = [process for process in self._idle if time.monotonic() - process.used_at >= seconds]
            self._idle = [process for process in self._idle if process not in retired]
            self._count -= len(retired)
        for process in retired:
            process.close()
        return self._count == 0
