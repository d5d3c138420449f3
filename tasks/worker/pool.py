"""A Celery pool of threads that can grow and shrink."""

import contextlib
import functools
import logging
import threading
from collections import deque
from collections.abc import Callable
from typing import Any

from celery.concurrency.base import BasePool, apply_target

from tasks.worker.runtime import current_runtime

logger = logging.getLogger(__name__)

_STOP_SECONDS = 8.0


class ThreadPool(BasePool):
    """Runs each task in a daemon thread of its own, at most `limit` at once. Shrinking never interrupts one."""

    limit: int
    body_can_be_buffer = True
    signal_safe = False

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._changed = threading.Condition()
        self._queued: deque[Callable[[], object]] = deque()
        self._running = 0
        self._hub: Any = None

    @property
    def occupied(self) -> int:
        return self._running + len(self._queued)

    def register_with_event_loop(self, hub: Any) -> None:
        self._hub = hub

    def wake_consumer(self) -> None:
        """The event loop asks for a message only when it wakes, and nothing else tells it of a free slot."""
        if self._hub is not None:
            with contextlib.suppress(OSError):  # its pipe is closed while it reconnects
                self._hub.call_soon(lambda: None)

    def on_apply(
        self,
        target: Any,
        args: Any = (),
        kwargs: Any = None,
        callback: Any = None,
        accept_callback: Any = None,
        **_: Any,
    ) -> None:
        job = functools.partial(
            apply_target, target, args, kwargs, callback, accept_callback, getpid=threading.get_native_id
        )
        self.submit(job)

    def submit(self, job: Callable[[], object]) -> None:
        with self._changed:
            self._queued.append(job)
            self._start_queued()

    def _start_queued(self) -> None:
        while self._queued and self._running < self.limit:
            try:
                threading.Thread(target=self._run, args=(self._queued[0],), name="turn", daemon=True).start()
            except RuntimeError:
                return  # the process is at its limit of threads; the next task to end makes room
            self._queued.popleft()
            self._running += 1

    def _run(self, job: Callable[[], object]) -> None:
        try:
            job()
        except BaseException:
            logger.exception("A task ended abnormally")
        finally:
            with self._changed:
                self._running -= 1
                self._start_queued()
                self._changed.notify_all()
            self.wake_consumer()

    def grow(self, n: int = 1) -> None:
        with self._changed:
            self.limit += n
            self._start_queued()
        self.wake_consumer()

    def shrink(self, n: int = 1) -> None:
        with self._changed:
            self.limit = max(0, self.limit - n)

    def terminate_job(self, pid: int, signal: int | None = None) -> None:
        current_runtime().abort_turn(thread=pid)

    def on_stop(self) -> None:
        with self._changed:
            self._changed.wait_for(lambda: self._running == 0, _STOP_SECONDS)

    def _get_info(self) -> dict[str, Any]:
        return {**super()._get_info(), "threads": self._running}
