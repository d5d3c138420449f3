"""Runs functions in other processes, so that one that hangs, crashes or leaks costs only its own call.

Spiders' callbacks, the reading of content, and pages that are suspected of crashing workers all run here.
"""

import contextlib
import faulthandler
import importlib
import math
import os
import pickle
import select
import signal
import socket
import struct
import subprocess
import sys
import tempfile
import threading
import time
from collections import deque
from collections.abc import Callable
from multiprocessing.connection import Connection
from typing import Any, TypeVar

from tasks.system import clock, cores, liveness, platforms

T = TypeVar("T")

_SETUP_SECONDS = 60.0
_MESSAGE_SECONDS = 60
_MOST_CALLS = 50_000
_QUICK_CALL = 0.01  # such calls go to a process in batches
_MOST_IN_BATCH, _BATCH_SECONDS = 16, 0.25
_REST_SKIPPED = b"skipped"
_DUMP_AND_EXIT = signal.SIGUSR2
_NOTE = "\x1e"  # begins a line of the dump that the function left there
_LONGEST_DUMP = 300_000
_own_dump: list[int] = []


class ProcessFailed(Exception):
    """Its text says what the process did, such as "died of signal 11"."""

    def __init__(self, what: str, frames: list[str] | None = None, message: str = "") -> None:
        super().__init__(what)
        self.frames = frames or []  # where it was, outermost first
        self.message = message  # of the exception, if the function raised one
        self.in_setup = False
        self.notes = ""  # from `leave_note`


def leave_note(line: str) -> None:
    """For the parent to find, should this process hang, die or raise before `clear_notes`."""
    for dump in _own_dump:
        with contextlib.suppress(OSError):
            os.write(dump, (_NOTE + line).encode())


def clear_notes() -> None:
    for dump in _own_dump:
        os.ftruncate(dump, 0)
        os.lseek(dump, 0, os.SEEK_SET)


class ProcessTimeout(ProcessFailed):
    pass


class Call:
    def __init__(
        self, function: Callable[..., Any], arguments: tuple[Any, ...], seconds: float, deadline: float
    ) -> None:
        self.message = pickle.dumps((function, arguments), pickle.HIGHEST_PROTOCOL)
        self.seconds, self.deadline = seconds, deadline
        self._value: Any = None
        self._error: BaseException | None = None
        self._unfinished = threading.Lock()  # far cheaper than an event
        self._unfinished.acquire()

    def finish(self, value: Any = None, error: BaseException | None = None) -> None:
        self._value, self._error = value, error
        self._unfinished.release()

    def wait(self, seconds: float = -1) -> bool:
        return self._unfinished.acquire(timeout=seconds)

    def result(self) -> Any:
        if self._error:
            raise self._error
        return self._value


class _Process:
    def __init__(self) -> None:
        self.calls, self.call_seconds = 0, 0.0  # the second is a moving average of the process's own measure
        self._dump = tempfile.TemporaryFile()  # noqa: SIM115
        (ours, theirs), (self._lifeline, their_lifeline) = socket.socketpair(), socket.socketpair()
        for option in (socket.SO_SNDTIMEO, socket.SO_RCVTIMEO):  # it may freeze in the middle of a message
            ours.setsockopt(socket.SOL_SOCKET, option, struct.pack("ll", _MESSAGE_SECONDS, 0))
        self._channel, self._poll = Connection(ours.detach()), select.poll()
        self._poll.register(self._channel, select.POLLIN)
        with theirs, their_lifeline, cores.unpinned():
            shared = [theirs.fileno(), their_lifeline.fileno(), self._dump.fileno()]
            # -P keeps the current folder off the path. What is printed must not mix with an export on stdout.
            command = [sys.executable, "-P", "-u", "-m", __name__, *map(str, shared)]
            self.child = subprocess.Popen(
                command, stdin=subprocess.DEVNULL, stdout=2, pass_fds=shared, start_new_session=True
            )

    def run(self, batch: deque[Call], hand_back: Callable[[list[Call]], None] = lambda _: None) -> None:
        """Takes each call off the batch when it is finished. If it raises ProcessFailed, the first is to blame.

        The process begins no further call after `start_by`, so those behind a slow one can safely go elsewhere.
        """
        start_by, has_handed_back = time.monotonic() + _BATCH_SECONDS, False
        with contextlib.suppress(OSError):  # it has died, as reading will show
            self._channel.send_bytes(pickle.dumps(([call.message for call in batch], start_by)))
        while batch:
            call, began = batch[0], time.monotonic()
            while True:
                now = time.monotonic()
                left = min(began + call.seconds - now, call.deadline - clock.now())
                if self._poll.poll(1000 * max(0.0, min(left, _BATCH_SECONDS))):
                    break
                if self.child.poll() is not None:  # a child of its own may have the socket
                    raise self._cause_of_death()
                if now > start_by and len(batch) > 1:
                    hand_back([batch.pop() for _ in range(len(batch) - 1)][::-1])
                    has_handed_back = True
                if left <= 0:
                    raise self._time_out(call.seconds)
            try:
                answer = self._channel.recv_bytes()
            except (EOFError, OSError):
                raise self._cause_of_death() from None
            if answer == _REST_SKIPPED:
                return
            value, error, seconds = pickle.loads(answer)
            if error:
                raise ProcessFailed(f"raised {error[0]}", message=error[1])
            # The first two calls are the setup and one that finds nothing cached.
            self.call_seconds += (seconds - self.call_seconds) / 16 if self.calls > 1 else 0
            self.calls += 1
            batch.popleft().finish(value)
        if has_handed_back:
            with contextlib.suppress(EOFError, OSError):
                self._channel.recv_bytes()  # the word that it has skipped them

    def _time_out(self, seconds: float) -> ProcessTimeout:
        self.child.send_signal(_DUMP_AND_EXIT)
        limit = f" within {seconds:g} s" if seconds < math.inf else ""
        return ProcessTimeout(f"did not finish{limit}", self._cause_of_death().frames)

    def _cause_of_death(self) -> ProcessFailed:
        with contextlib.suppress(subprocess.TimeoutExpired):
            self.child.wait(1)
        self.child.kill()
        status = self.child.wait()
        dump = "\n".join(line for line in self._dumped() if not line.startswith(_NOTE))
        # The main thread comes last, with its innermost frame first.
        lines = reversed(dump.rpartition("(most recent call first):")[2].splitlines())
        frames = [
            line for line in lines if line.startswith("  File") and "<frozen" not in line and __file__ not in line
        ]
        return ProcessFailed(f"died of signal {-status}" if status < 0 else f"exited with {status}", frames)

    def _dumped(self) -> list[str]:
        """Whole lines only."""
        return os.pread(self._dump.fileno(), _LONGEST_DUMP, 0).decode(errors="replace").split("\n")[:-1]

    def notes(self) -> str:
        return "".join(f"{line[1:]}\n" for line in self._dumped() if line.startswith(_NOTE))

    def close(self) -> None:
        self.child.kill()
        self.child.wait()
        for file in (self._channel, self._lifeline, self._dump):
            file.close()


def call_once(function: Callable[..., T], *arguments: Any, seconds: float) -> T:
    """In a new process, whose start does not count towards the `seconds`."""
    with liveness.waiting(), contextlib.closing(_Process()) as process:
        process.run(deque([Call(callable, (function,), _SETUP_SECONDS, math.inf)]))  # which imports it
        process.run(deque([call := Call(function, arguments, seconds, math.inf)]))
    value: T = call.result()
    return value


class ProcessPool:
    """It starts with one process, and adds another when a call has waited for `grow_after` seconds.

    Each process runs `setup` first, and has a thread that feeds it. One that fails or grows past `retire_bytes` is
    replaced, and one that has had no call for `idle_seconds` ends.
    """

    _most_calls: float = _MOST_CALLS

    def __init__(
        self,
        setup: Callable[[], Any],
        most: int,
        grow_after: float,
        idle_seconds: float | None = None,
        retire_bytes: int | None = None,
    ) -> None:
        self._setup, self._most, self._grow_after = setup, most, grow_after
        self._idle_seconds, self._retire_bytes = idle_seconds, retire_bytes
        self._changed = threading.Condition()
        self._queue: deque[Call] = deque()
        self._processes: set[_Process] = set()
        self._grown_at = self._quick_at = -math.inf
        self._idle_reading = -math.inf, 0.0  # when, and the idle seconds of all cores until then
        self._first_setup = self._grow()

    @property
    def is_empty(self) -> bool:
        return not self._processes

    @property
    def is_alive(self) -> bool:
        return any(process.child.poll() is None for process in self._processes.copy())

    def setup_result(self) -> Any:
        """Of the first process. It can be asked for once."""
        self._first_setup.wait()
        return self._first_setup.result()

    def call(
        self,
        function: Callable[..., T],
        *arguments: Any,
        seconds: float = math.inf,
        deadline: float = math.inf,
        is_wanted: Callable[[], bool] | None = None,
    ) -> T:
        """`seconds` bounds the function's own time, and `deadline` the wait for a process too. Raises ProcessFailed."""
        value: T = self.result(self.submit(function, *arguments, seconds=seconds, deadline=deadline), is_wanted)
        return value

    def submit(
        self, function: Callable[..., Any], *arguments: Any, seconds: float = math.inf, deadline: float = math.inf
    ) -> Call:
        """Does not wait. Either `result` or `cancel` must follow."""
        call = Call(function, arguments, seconds, deadline)
        with self._changed:
            if not self._processes:
                self._grow()
            self._queue.append(call)
            self._changed.notify()
        return call

    def result(self, call: Call, is_wanted: Callable[[], bool] | None = None, *, grows: bool = True) -> Any:
        began = clock.now()
        while not call.wait(max(self._grow_after / 2, 0.05)):
            liveness.note()
            if is_wanted and not is_wanted():
                call.deadline = -math.inf
            with self._changed:
                if call not in self._queue:
                    continue
                if clock.now() > call.deadline:
                    self._queue.remove(call)
                    raise ProcessTimeout("had no time for it")
                has_room = grows and len(self._processes) < self._most
                if not self._processes or (has_room and self._would_another_help(began)):
                    self._grow()
        return call.result()

    def cancel(self, call: Call) -> None:
        """One that has begun runs on, within its seconds."""
        with self._changed, contextlib.suppress(ValueError):
            self._queue.remove(call)

    def grow(self) -> None:
        """Adds a process, if there is room and work for one."""
        with self._changed:
            if self._queue and len(self._processes) < self._most:
                self._grow()

    def _would_another_help(self, waiting_since: float) -> bool:
        """With quick calls only if a core is idle, since starting a process costs as much as hundreds of them."""
        import psutil  # not in the processes themselves, which run this module too

        now, (read_at, idle_then) = clock.now(), self._idle_reading
        if now - max(waiting_since, self._grown_at) < self._grow_after:
            return False
        if now - self._quick_at >= self._grow_after:
            return True
        if now - read_at < self._grow_after:
            return False
        self._idle_reading = now, psutil.cpu_times().idle
        return now - read_at < 4 * self._grow_after and self._idle_reading[1] - idle_then > 0.7 * (now - read_at)

    def _grow(self) -> Call:
        process, setup = _Process(), Call(self._setup, (), _SETUP_SECONDS, math.inf)
        threading.Thread(target=self._feed, args=(process, setup), name="subprocess", daemon=True).start()
        self._processes.add(process)
        self._grown_at = clock.now()
        return setup

    def _feed(self, process: _Process, setup: Call) -> None:
        batch = deque([setup])
        try:
            while batch:
                process.run(batch, self._hand_back)
                self._hand_back(list(batch))
                batch.clear()
                if process.calls < self._most_calls and not self._is_bloated(process):
                    batch = self._take(process)
        except Exception as error:
            if isinstance(error, ProcessFailed):
                error.notes = process.notes()
            if isinstance(error, ProcessFailed) and not process.calls:
                error.in_setup = True
                with self._changed:  # or the calls would wait for good for a setup that works
                    if self._queue:
                        self._queue.popleft().finish(error=error)
            if batch:
                batch.popleft().finish(error=error)
            self._hand_back(list(batch))
        finally:
            with self._changed:
                self._processes.discard(process)
            process.close()

    def _take(self, process: _Process) -> deque[Call]:
        """Empty if the process is to end."""
        with self._changed:
            is_quick = process.call_seconds < _QUICK_CALL
            self._quick_at = clock.now() if is_quick else self._quick_at
            if not self._changed.wait_for(lambda: self._queue or process not in self._processes, self._idle_seconds):
                self._processes.discard(process)
            if process not in self._processes or process.child.poll() is not None:
                return deque()
            return deque(self._queue.popleft() for _ in range(min(len(self._queue), _MOST_IN_BATCH if is_quick else 1)))

    def _hand_back(self, calls: list[Call]) -> None:
        if calls:
            with self._changed:
                self._queue.extendleft(reversed(calls))
                self._changed.notify_all()

    def _is_bloated(self, process: _Process) -> bool:
        if self._retire_bytes is None or process.calls < 2:
            return False
        import psutil

        return bool(psutil.Process(process.child.pid).memory_info().rss > self._retire_bytes)

    def close(self) -> None:
        with self._changed:
            for process in self._processes:
                process.child.kill()
                process.child.wait()
            self._processes.clear()
            self._changed.notify_all()


class LastingProcess(ProcessPool):
    """One process, which is never retired or replaced. Once it has ended, every call fails as if in its setup."""

    _most_calls = math.inf

    def __init__(self, setup: Callable[[], Any]) -> None:
        super().__init__(setup, 1, 0.0)

    def _grow(self) -> Call:
        if self._grown_at == -math.inf:
            return super()._grow()
        failure = ProcessFailed("has ended")
        failure.in_setup = True
        raise failure


def _serve(channel: Connection, lifeline: int, dump: int) -> None:
    platforms.die_on_hangup(lifeline)
    if select.select([lifeline], [], [], 0)[0]:
        return  # the parent had gone already
    platforms.tune_allocator()
    importlib.import_module("tasks.system.subprocesses")._own_dump.append(dump)  # this copy is `__main__`
    faulthandler.enable(dump, all_threads=False)
    faulthandler.register(_DUMP_AND_EXIT, dump, chain=True)
    while True:
        messages, start_by = pickle.loads(channel.recv_bytes())
        while messages:
            began, value, error = time.monotonic(), None, None
            try:
                function, arguments = pickle.loads(messages.pop(0))
                value = function(*arguments)
            except Exception as raised:
                error = ascii(raised)[:200], str(raised)
            channel.send_bytes(pickle.dumps((value, error, time.monotonic() - began), pickle.HIGHEST_PROTOCOL))
            arguments = value = None  # they may be large
            # Checked after the answer is sent, since the parent takes the rest back if it has none by then.
            if messages and (error or time.monotonic() > start_by):
                channel.send_bytes(_REST_SKIPPED)
                break


if __name__ == "__main__":
    with contextlib.suppress(EOFError, OSError):
        _serve(Connection(int(sys.argv[1])), int(sys.argv[2]), int(sys.argv[3]))
    os._exit(0)
