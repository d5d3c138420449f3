"""Processes that parse for scrapes. A page that hangs the parser or blows up its tree then costs only itself."""

import contextlib
import resource
import signal
import socket
import subprocess
import sys
import threading
from collections.abc import Callable
from multiprocessing.connection import Connection
from typing import Any, ParamSpec, TypeVar

from models import clock
from models.reasons import Reason
from pgcrawl.scraping.page import ScrapeError

P = ParamSpec("P")
T = TypeVar("T")

_RETIRE_BYTES = 120 * 10**6  # memory that was once used is not given back
_PATIENCE = 0.05  # before a call that waits gets a second process


class _Helper:
    def __init__(self, most_bytes: int) -> None:
        ours, theirs = socket.socketpair()
        with theirs:
            # -P keeps the current folder, which may hold another `tasks`, off the path.
            command = [sys.executable, "-P", "-m", __name__, str(theirs.fileno()), str(most_bytes)]
            self._process = subprocess.Popen(
                command,
                stdin=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                pass_fds=[theirs.fileno()],
                process_group=0,
            )
        self._pipe = Connection(ours.detach())

    def is_running(self) -> bool:
        return self._process.poll() is None

    def call(self, deadline: float, *call: object) -> Any:
        try:
            self._pipe.send((deadline - clock.now(), *call))
            if not self._pipe.poll(max(0, deadline - clock.now())):
                raise ScrapeError(Reason.TIMEOUT, "the parser did not finish")
            value, problem, is_bloated = self._pipe.recv()
        except (OSError, EOFError):
            problem, is_bloated = "the parser died, or ran out of memory", True
        except BaseException:
            self.close()  # or the next call would get this one's answer
            raise
        if is_bloated:
            self.close()
        if problem:
            raise ScrapeError(Reason.CRASHED, problem)
        return value

    def close(self) -> None:
        self._process.kill()
        self._process.wait()
        self._pipe.close()


class Helpers:
    """One serves most calls. A second starts while the first is held up."""

    def __init__(self, most_bytes: int) -> None:
        self._changed, self._most_bytes = threading.Condition(), most_bytes
        self._idle = [_Helper(most_bytes)]
        self._busy: dict[object, float] = {}  # since when

    def call(self, deadline: float, function: Callable[P, T], *arguments: P.args, **_: P.kwargs) -> T:
        with self._changed:
            while not self._idle and (
                len(self._busy) > 1 or any(clock.now() - at < _PATIENCE for at in self._busy.values())
            ):
                if clock.now() > deadline:
                    raise ScrapeError(Reason.TIMEOUT, "the parser had no time for it")
                self._changed.wait(_PATIENCE)
            helper = self._idle.pop() if self._idle else None
            self._busy[ticket := object()] = clock.now()
        try:
            helper = helper if helper and helper.is_running() else _Helper(self._most_bytes)
            result: T = helper.call(deadline, function, arguments)
        finally:
            with self._changed:
                del self._busy[ticket]
                self._idle += [helper] if helper else []
                self._changed.notify()
        return result

    def close(self) -> None:
        while self._idle:
            self._idle.pop().close()


def _serve(pipe: Connection, most_bytes: int) -> None:
    import html_to_markdown  # noqa: F401
    import psutil

    import pgcrawl.scraping.reading  # noqa: F401

    resource.setrlimit(resource.RLIMIT_DATA, (most_bytes, most_bytes))
    with contextlib.suppress(EOFError):
        while True:
            seconds, function, arguments = pipe.recv()
            signal.alarm(max(0, int(seconds)) + 2)  # the process that would end it may be killed first
            value = problem = None
            try:
                value = function(*arguments)
            except Exception as error:
                problem = ascii(error)[:200]
            signal.alarm(0)
            pipe.send((value, problem, problem is not None or psutil.Process().memory_info().rss > _RETIRE_BYTES))


if __name__ == "__main__":
    _serve(Connection(int(sys.argv[1])), int(sys.argv[2]))
