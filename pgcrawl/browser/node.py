"""Keeps a browser of this machine registered, and replaces it when it is worn, hung or dead."""

import contextlib
import logging
import os
import socket
import time
from collections.abc import Callable
from typing import NamedTuple

from models.database import DATABASE_ERRORS, AnyRow, Database
from models.errors import PgcrawlError
from models.queries.scheduling import browsers
from models.settings import get_settings
from pgcrawl.browser.chromium import Chromium
from tasks.policy.urls import is_loopback
from tasks.render.machine import HOW_TO_INSTALL, find_chromium, machine_id
from tasks.system.meter import memory_within_reach, usable_cores
from tasks.system.service import touch_heartbeat
from tasks.telemetry.outage import OutageLog

logger = logging.getLogger(__name__)

MAX_AGE, MAX_PAGES = 30 * 60, 2000
_BASE_BYTES, _BYTES_PER_TAB, _TABS_PER_CORE = 400 * 10**6, 250 * 10**6, 3
_BEAT_SECONDS, _WEIGH_SECONDS = 0.5, 5.0
_LONGEST_DRAIN = 120.0  # a page that takes longer goes to the next browser
_LONGEST_DRAIN_AT_EXIT = 10.0
_RETRY_SECONDS = 60.0
_BROKEN = "it has hung or died, or a worker cannot reach it (see --advertise)"


def tabs_for(memory: int, cores: int) -> int:
    """Half of the memory, because two browsers run side by side while one replaces the other."""
    return max(1, min(_TABS_PER_CORE * cores, (memory // 2 - _BASE_BYTES) // _BYTES_PER_TAB))


class Limits(NamedTuple):
    tabs: int
    age: float
    pages: int
    memory: int

    @classmethod
    def here(
        cls, tabs: int | None = None, age: float | None = None, pages: int | None = None, memory: int | None = None
    ) -> "Limits":
        """What is not given follows from this machine."""
        within_reach = memory_within_reach(get_settings().memory_mb)
        tabs = tabs or tabs_for(within_reach, usable_cores())
        most = min(_BASE_BYTES + 2 * _BYTES_PER_TAB * tabs, max(within_reach // 2, _BASE_BYTES + _BYTES_PER_TAB * tabs))
        return cls(tabs, age or MAX_AGE, pages or MAX_PAGES, memory or most)


class Address(NamedTuple):
    host: str = "127.0.0.1"
    port: int = 0  # any that is free; otherwise browsers alternate between this one and the next
    advertised: str = "127.0.0.1"


class Registration:
    """A browser's row. Without the database, it keeps trying."""

    def __init__(self, node: browsers.Node) -> None:
        self.node = node
        self._database, self._outage = Database(), OutageLog(logger, "Reporting to the database")

    def beat(self, endpoint: str | None, *, anew: bool = False) -> AnyRow | None:
        """`anew` offers the endpoint although it was dropped, or is another than before."""
        seconds = get_settings().short_lease_seconds
        try:
            with self._database.short_transaction(durable=False) as connection:
                row = None if anew else browsers.heartbeat(connection, self.node.name, seconds)
                if row is None:
                    browsers.register(connection, self.node._replace(endpoint=endpoint), seconds)
                    row = browsers.heartbeat(connection, self.node.name, seconds)
        except DATABASE_ERRORS as error:
            self._outage.failed(error)
            return None
        self._outage.succeeded()
        touch_heartbeat()
        return row

    def withdraw(self) -> None:
        self._database.close()  # a signal may have cut a statement in two
        with contextlib.suppress(*DATABASE_ERRORS), self._database.transaction() as connection:
            browsers.withdraw(connection, self.node.name)

    def has_open_tabs(self) -> bool:
        with contextlib.suppress(*DATABASE_ERRORS), self._database.transaction() as connection:
            return browsers.has_open_tabs(connection, self.node.name)
        return False


def describe_node(kind: str, host: str, protocol: str, tabs: int) -> browsers.Node:
    """Clones of a machine may share its name and even its process ids."""
    name = f"{socket.gethostname()}/{os.getpid()}-{machine_id()[:6]}"
    return browsers.Node(name, kind, machine_id() if is_loopback(host) else None, protocol, None, tabs)


class Node:
    def __init__(self, node: browsers.Node, address: Address, limits: Limits, tell: Callable[[str], None]) -> None:
        if (program := find_chromium()) is None:
            raise PgcrawlError(f"Chromium was not found: {HOW_TO_INSTALL}")
        self._program, self._address, self._limits, self._tell = program, address, limits, tell
        self._registration = Registration(node)
        self._current: Chromium | None = None
        self._next: Chromium | None = None
        self._last: tuple[Chromium, float] | None = None  # with the time by which its pages must be done
        self._is_offered = self._is_broken = False
        self._retry_at, self._pages_weighed = 0.0, 0
        self._weighed_at = self.used_at = time.monotonic()

    def run(self, goes_on: Callable[[], bool], *, drain: bool = True) -> None:
        try:
            self._start_next()
            while goes_on():
                self._tend()
                time.sleep(0.05 if self._next else _BEAT_SECONDS)
        finally:
            try:
                self._registration.withdraw()
                deadline = time.monotonic() + drain * _LONGEST_DRAIN_AT_EXIT
                while time.monotonic() < deadline and self._registration.has_open_tabs():
                    time.sleep(0.1)
            finally:
                for browser in filter(None, (self._current, self._next, self._last and self._last[0])):
                    browser.stop()

    def _start_next(self) -> None:
        host, port, advertised = self._address
        is_taken = self._current is not None and self._current.port == port
        self._next = Chromium(self._program, host, port and port + is_taken, advertised)

    def _tend(self) -> None:
        now = time.monotonic()
        if self._next and self._is_ready(self._next):
            if self._current is None:
                where = self._next.endpoint.rpartition("/")[0]
                self._tell(f"The browser {self._registration.node.name} is at {where}, with {self._limits.tabs} tabs.")
            self._last = (self._current, now + _LONGEST_DRAIN) if self._current else None
            self._current, self._next, self._is_offered = self._next, None, False
        row = self._registration.beat(self._current.endpoint if self._current else None, anew=not self._is_offered)
        if row is None:
            return
        self._is_offered = True
        self.used_at = now if row.in_use else self.used_at
        self._is_broken = is_broken = self._current is not None and not (row.endpoint and self._current.is_running())
        if self._last and (self._last[0].endpoint not in row.in_use or now > self._last[1] or is_broken):
            self._last[0].stop()
            self._last = None
        if self._current and not (self._next or self._last) and (is_broken or now > self._retry_at):
            cause = _BROKEN if is_broken else self._wear(self._current, row.pages)
            if cause:
                self._tell(f"The browser is replaced, because {cause}.")
                self._start_next()

    def _is_ready(self, browser: Chromium) -> bool:
        """A worn browser is better than none, so it goes on if its successor cannot start."""
        try:
            return browser.is_ready()
        except PgcrawlError as error:
            if self._current is None or self._is_broken:
                raise
            self._tell(f"{error}. The old browser goes on.")
            browser.stop()
            self._next, self._retry_at = None, time.monotonic() + _RETRY_SECONDS
            return False

    def _wear(self, browser: Chromium, pages: int) -> str | None:
        if browser.age > self._limits.age:
            return f"it is {browser.age:.0f} s old"
        if pages >= self._limits.pages:
            return f"it has rendered {pages:,} pages"
        # Weighing takes CPU, and a browser grows only with its pages.
        if pages not in (0, self._pages_weighed) and time.monotonic() - self._weighed_at > _WEIGH_SECONDS:
            self._weighed_at, self._pages_weighed = time.monotonic(), pages
            if (memory := browser.memory()) > self._limits.memory:
                return f"it takes {memory // 10**6:,} MB"
        return None
