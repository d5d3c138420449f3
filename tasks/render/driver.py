"""A process's connections to browsers. Playwright runs on one thread, which all others hand their calls to."""

import asyncio
import contextlib
import os
import re
import threading
from collections.abc import Coroutine
from typing import Any, TypeVar

from playwright.async_api import Browser, Playwright, async_playwright

from models.per_process import per_process
from tasks.render.interface import NodeLost
from tasks.system import cores

T = TypeVar("T")

_CONNECT_SECONDS, _CLOSE_SECONDS = 20.0, 3.0
_PING_SECONDS = 1.0
_NODE_OPTIONS = "--max-semi-space-size=1"  # the driver only passes messages on, and needs no large young generation


@per_process
def _loop() -> asyncio.AbstractEventLoop:
    loop = asyncio.new_event_loop()
    loop.set_exception_handler(lambda *_: None)  # calls to a lost browser fail long after anyone waits for them
    with cores.unpinned():  # it starts the driver
        threading.Thread(target=loop.run_forever, name="playwright", daemon=True).start()
    return loop


def run(work: Coroutine[Any, Any, T]) -> T:
    return asyncio.run_coroutine_threadsafe(work, _loop()).result()


def first_line(error: BaseException) -> str:
    """Without Playwright's call log, and without the secret in an endpoint's URL."""
    lines = [line for raw in str(error).partition("Call log:")[0].splitlines() if (line := raw.strip("║╔╗╚╝═ "))]
    text = " ".join(lines[:5] if "version mismatch" in str(error) else lines[:1])
    text = re.sub(r"\b((?:ws|http)s?://)(?:[^/@\s]*@)?([^/?\s]*)\S*", r"\1\2", re.sub(r"^\w+\.\w+: ", "", text))
    return text[:300] or "no answer in time"


async def quietly(work: Coroutine[Any, Any, object], seconds: float = _CLOSE_SECONDS) -> bool:
    """For clearing up. Returns whether it worked."""
    with contextlib.suppress(Exception):
        await asyncio.wait_for(work, seconds)
        return True
    return False


class Link:
    """One connection. It asks the browser for a sign of life each second, since a suspended one hangs up on nobody."""

    def __init__(self, browser: Browser, patience: float) -> None:
        self.browser, self._patience = browser, patience
        self.lost: str | None = None
        self._session = asyncio.ensure_future(browser.new_browser_cdp_session())
        self._watch = asyncio.ensure_future(self._keep_checking())

    async def check(self) -> None:
        try:
            if self.lost is None:
                async with asyncio.timeout(self._patience):
                    await (await asyncio.shield(self._session)).send("Browser.getVersion")
        except Exception as error:
            self.lost = self.lost or first_line(error)
        if self.lost:
            raise NodeLost(self.lost)

    async def _keep_checking(self) -> None:
        with contextlib.suppress(NodeLost):
            while True:
                await asyncio.sleep(_PING_SECONDS)
                await self.check()

    async def close(self) -> None:
        """A remote browser goes on, without this connection's tabs."""
        self._watch.cancel()
        await quietly(self.browser.close())


class Links:
    """Playwright's driver process lives only as long as a link does, so one that hangs or dies is replaced too."""

    def __init__(self, patience: float) -> None:
        self._patience = patience
        self._driver: asyncio.Future[Playwright] | None = None
        self._links: dict[str, asyncio.Future[Link]] = {}
        self._closing: set[asyncio.Future[None]] = set()

    async def get(self, endpoint: str, protocol: str) -> Link:
        if (known := self._links.get(endpoint)) and not _may_work(known):
            await self.forget(endpoint)
        if endpoint not in self._links:
            self._links[endpoint] = asyncio.ensure_future(self._connect(endpoint, protocol))
        return await asyncio.shield(self._links[endpoint])

    async def _connect(self, endpoint: str, protocol: str) -> Link:
        self._driver = self._driver or asyncio.ensure_future(_start())
        try:
            async with asyncio.timeout(_CONNECT_SECONDS):
                chromium = (await asyncio.shield(self._driver)).chromium
                connect = chromium.connect_over_cdp if protocol == "cdp" else chromium.connect
                return Link(await connect(endpoint, timeout=1000 * self._patience), self._patience)
        except Exception as error:
            raise NodeLost(first_line(error)) from None

    async def forget(self, endpoint: str) -> None:
        """Returns at once, and hangs up in the background."""
        if connecting := self._links.pop(endpoint, None):
            # Links that are lost may be the driver's fault.
            driver = None if any(map(_may_work, self._links.values())) else self._driver
            self._driver = None if driver else self._driver
            self._closing.add(task := asyncio.ensure_future(self._close(connecting, driver)))
            task.add_done_callback(self._closing.discard)

    async def _close(self, connecting: asyncio.Future[Link], driver: asyncio.Future[Playwright] | None) -> None:
        with contextlib.suppress(NodeLost):
            await (await connecting).close()
        if driver:
            await quietly(_stop(driver))


def _may_work(connecting: asyncio.Future[Link]) -> bool:
    return not (connecting.done() and (connecting.exception() or connecting.result().lost))


async def _start() -> Playwright:
    """Playwright takes no flags for Node, so they go through the environment, unless the user has some there."""
    is_ours = os.environ.setdefault("NODE_OPTIONS", _NODE_OPTIONS) == _NODE_OPTIONS
    try:
        return await async_playwright().start()
    finally:
        if is_ours:
            os.environ.pop("NODE_OPTIONS", None)


async def _stop(driver: asyncio.Future[Playwright]) -> None:
    await (await driver).stop()
