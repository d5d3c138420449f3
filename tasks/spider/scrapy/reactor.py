"""Runs the project's Twisted reactor, or its asyncio loop, in the main thread, for as long as it is asked to."""

import asyncio
import functools
import threading
import time
from collections.abc import Callable, Coroutine
from contextvars import Context
from typing import Any

from scrapy.utils.reactor import is_asyncio_reactor_installed, is_reactor_installed, set_asyncio_event_loop
from twisted.internet.defer import Deferred


class Reactor:
    def __init__(self, settings: Any) -> None:
        self._loop: asyncio.AbstractEventLoop | None = None
        self._is_woken = False
        if not is_reactor_installed() or is_asyncio_reactor_installed():
            self._loop = set_asyncio_event_loop(settings["ASYNCIO_EVENT_LOOP"])
        if is_reactor_installed():
            from twisted.internet import reactor

            self._twisted = reactor
            threads = reactor.getThreadPool()
            threads.threadFactory = functools.partial(threading.Thread, daemon=True)  # nothing ever stops the reactor
            threads.adjustPoolsize(maxthreads=settings.getint("REACTOR_THREADPOOL_MAXSIZE"))
            if not reactor.running:
                reactor.startRunning(installSignalHandlers=False)

    def spawn(self, coroutine: Coroutine[Any, Any, None], context: Context) -> Any:
        """What it returns must be kept while the coroutine runs, and has `cancel()`."""
        if self._loop:
            return self._loop.create_task(coroutine, context=context)
        return context.run(Deferred.fromCoroutine, coroutine)

    def wake(self) -> None:
        """Has `run_until` look at its condition again, once what is ready to run has run."""
        if self._loop and self._loop.is_running() and not self._is_woken:
            self._is_woken = True
            self._loop.call_soon(self._loop.stop)

    def run_until(self, is_met: Callable[[], bool], seconds: float) -> bool:
        deadline = time.monotonic() + seconds
        while not is_met() and (left := deadline - time.monotonic()) > 0:
            if self._loop:
                self._is_woken, timer = False, self._loop.call_later(left, self._loop.stop)
                self._loop.run_forever()
                timer.cancel()
            else:
                self._twisted.runUntilCurrent()
                next_timer = 0 if is_met() else self._twisted.timeout()
                self._twisted.doIteration(min(left, 1.0 if next_timer is None else next_timer))
        return is_met()
