"""Gathers a spider's log, so that a busy spider costs a few transactions each second, and a silent one none."""

import contextlib
import threading
from collections.abc import Callable

from tasks.spider.capture import log_line
from tasks.spider.messages import Call

_GATHER_SECONDS = 0.25
_MOST_WAITING = 4 * 10**6  # bytes

Store = Callable[[list[str]], None]


class LogWriter:
    def __init__(self, store: Store | None = None) -> None:
        self._store, self._size = store, 0
        self._waiting: list[str] = []
        self._adding, self._writing = threading.Lock(), threading.Lock()

    def add_failure(self, log: str, call: Call | None, report: str) -> None:
        self.add(log + log_line("ERROR", call.request.url if call and call.request else None, report))

    def add(self, log: str) -> None:
        if not (log and self._store):
            return
        with self._adding:
            self._waiting.append(log)
            self._size += len(log)
            is_first, is_full = len(self._waiting) == 1, self._size > _MOST_WAITING
        if is_full:
            self.flush()
        elif is_first:
            timer = threading.Timer(_GATHER_SECONDS, self.flush)
            timer.daemon = True
            with contextlib.suppress(RuntimeError):  # at the limit of threads, they wait for the turn's end
                timer.start()

    def flush(self) -> None:
        with self._writing:
            with self._adding:
                logs, self._waiting, self._size = self._waiting, [], 0
            if logs and self._store:
                self._store("".join(logs).splitlines())
