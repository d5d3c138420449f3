"""A tab with a browser profile of its own, which renders one page at a time."""

import asyncio
import functools
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import Any, TypeVar

from playwright.async_api import BrowserContext, Error, Page, Route

from models.reasons import Reason
from models.records import storable
from tasks.policy.rendering import Step
from tasks.policy.urls import normalise
from tasks.render.driver import Link, first_line, quietly
from tasks.render.interface import CalledOff, Job, NodeLost, RenderFailed, Rendering
from tasks.render.tab_cookies import TabCookies
from tasks.render.traffic import MARKER_PATH, Traffic
from tasks.system import clock

T = TypeVar("T")

WIDTH, HEIGHT, TALLEST_SCREENSHOT = 1280, 800, 10_000
# Whatever the browser tries to send by itself, like a WebSocket or a prefetch, goes here and so nowhere.
_DEAD_END = "http://no-network.invalid:9"
_OPEN_SECONDS = 30.0
_REST_SECONDS = 3.0  # for a page that never stops changing
_TICK_SECONDS = 0.1


@functools.cache
def _page_script() -> str:
    """Its parts share one scope, which the page cannot see."""
    folder = Path(__file__).with_name("scripts")
    parts = ((folder / f"{name}.js").read_text() for name in ("rest", "lists", "scroll", "read"))
    return "(() => {" + "".join(parts) + "})();"


class Tab:
    def __init__(self, link: Link, context: BrowserContext, page: Page) -> None:
        self._link, self._context, self._page = link, context, page
        self._cookies = TabCookies(context)
        self._traffic: Traffic | None = None
        self._spent = 0.0  # on this page, without the waits for its sub-requests
        self._doing = ""

    @classmethod
    async def open(cls, link: Link, user_agent: str) -> "Tab":
        async def create() -> "Tab":
            context = await link.browser.new_context(
                user_agent=user_agent,
                viewport={"width": WIDTH, "height": HEIGHT},
                proxy={"server": _DEAD_END},
                service_workers="block",
                accept_downloads=False,
            )
            context.set_default_timeout(0)  # `render` keeps the time
            await context.add_init_script(_page_script())
            tab = cls(link, context, await context.new_page())
            await context.route("**/*", tab._route)
            context.on("page", _close_popup)
            return tab

        work, deadline = asyncio.ensure_future(create()), clock.now() + _OPEN_SECONDS
        try:
            while not link.lost and clock.now() < deadline:
                if (await asyncio.wait([work], timeout=_TICK_SECONDS))[0]:
                    return work.result()
        except Exception as error:
            link.lost = link.lost or first_line(error)
        work.cancel()
        link.lost = link.lost or "it opens no tab"
        raise NodeLost(link.lost)

    async def _route(self, route: Route) -> None:
        await (self._traffic.handle(route) if self._traffic else quietly(route.abort()))

    async def render(self, job: Job) -> Rendering:
        self._traffic = traffic = Traffic(job, self._page)
        self._spent, self._doing = 0.0, "the page did not finish loading"
        work = asyncio.ensure_future(self._render(job, traffic))
        try:
            return await self._watch(work, job, traffic)
        except (RenderFailed, CalledOff, NodeLost):
            raise
        except Exception as error:
            await self._link.check()
            raise RenderFailed(Reason.RENDER_ERROR, storable(first_line(error))) from None
        finally:
            work.cancel()
            traffic.is_over, self._traffic = True, None

    async def _watch(self, work: asyncio.Future[Rendering], job: Job, traffic: Traffic) -> Rendering:
        """The clock stands still while the page waits for the site, or for the site's limits."""
        seconds = job.seconds + sum(step.pause for step in job.render_options.steps)
        while not (await asyncio.wait([work], timeout=_TICK_SECONDS))[0]:
            self._spent += 0 if traffic.is_waiting else _TICK_SECONDS
            if self._link.lost:
                raise NodeLost(self._link.lost)
            if job.is_called_off():
                raise CalledOff
            if self._spent > seconds:
                await self._link.check()
                raise RenderFailed(Reason.RENDER_TIMEOUT, f"{self._doing} within {job.seconds:g} s")
        return work.result()

    async def _render(self, job: Job, traffic: Traffic) -> Rendering:
        await self._cookies.give(job.cookies(), job.url.domain)
        await self._page.goto(job.url.href, wait_until="commit")
        # A document that is left open, or an image that keeps failing, never finishes loading.
        while not await self._call("loaded", 500) and self._spent < job.seconds / 3:
            pass
        await self._come_to_rest(job, traffic)
        for step in job.render_options.steps:
            await self._take_step(step, job, traffic)
        self._doing = "the page's scripts did not let go"
        reading = self._call("html", job.max_bytes, job.url.href), self._cookies.take(job.url.domain)
        (html, is_cut_short, leaving_for), cookies = await asyncio.gather(*reading)
        traffic.note_unanswered()
        if html is None or len(html) > job.max_bytes:
            raise RenderFailed(Reason.TOO_LARGE, f"the rendered page has more than {job.max_bytes} bytes")
        screenshot = (
            await self._screenshot(job.render_options.screenshot == "page") if job.render_options.screenshot else b""
        )
        moves_to = traffic.moves_to
        if moves_to and isinstance(leaving_for, str) and normalise(leaving_for) == moves_to:
            moves_to = moves_to.with_route_of(leaving_for)
        return Rendering(storable(html), bool(is_cut_short), screenshot, moves_to, cookies)

    async def _call(self, name: str, *values: object) -> Any:
        return await _despite_reloads(lambda: self._page.evaluate(f"values => __pgcrawl.{name}(...values)", [*values]))

    async def _come_to_rest(self, job: Job, traffic: Traffic, share: float = 1 / 2) -> None:
        """`share` is the most of the timeout that it may take."""
        until, seen = self._spent + min(_REST_SECONDS, job.seconds * share), -1
        while (seen != traffic.activity or traffic.is_waiting) and self._spent < until:
            await traffic.wait_until_quiet()
            seen = traffic.activity
            await self._call("rest", 1000 * (until - self._spent), job.url.origin + MARKER_PATH)

    async def _take_step(self, step: Step, job: Job, traffic: Traffic) -> None:
        if step.wait_for:
            self._doing = f"nothing matched {step.wait_for!r}"
            found = self._page.locator(f"css={step.wait_for}").first
            waiting = asyncio.ensure_future(found.wait_for(state="attached"))
            try:
                # It will never appear on a page that has asked to be left.
                while not (traffic.moves_to or (await asyncio.wait([waiting], timeout=_TICK_SECONDS))[0]):
                    pass
                if waiting.done():
                    waiting.result()
            finally:
                waiting.cancel()
        self._doing = "the page's scripts did not let go"
        await asyncio.sleep(step.pause)
        if not step.scroll:
            await self._come_to_rest(job, traffic)
        for _ in range(step.scroll):
            if not await self._call("startScroll"):
                break
            await self._scroll(job, traffic)
            if await self._call("scrollBack"):
                await self._scroll(job, traffic)

    async def _scroll(self, job: Job, traffic: Traffic) -> None:
        """To the end, or for as long as the time lasts. The next scroll goes on from there."""
        self._spent = 0.0
        traffic.start_step()
        while self._spent < job.seconds / 3:
            if (has_asked := await self._call("scrollStep", self._spent > job.seconds / 4)) is None:
                break
            if has_asked:
                await self._come_to_rest(job, traffic, share=1 / 6)
                traffic.start_step()
        await self._come_to_rest(job, traffic, share=1 / 3)

    async def _screenshot(self, whole: bool) -> bytes:
        height = min(max(int(await self._call("height")), HEIGHT), TALLEST_SCREENSHOT) if whole else HEIGHT
        clip: Any = {"x": 0, "y": 0, "width": WIDTH, "height": height}
        return await self._page.screenshot(full_page=whole, clip=clip, caret="initial")

    async def clear(self) -> bool:
        """Ends the page's scripts. Returns whether the tab is fit for another."""
        return self._link.lost is None and await quietly(self._page.goto("about:blank"))

    async def close(self) -> None:
        if self._link.lost is None and not await quietly(self._context.close(), _OPEN_SECONDS):
            self._link.lost = "it closes no tab"


async def _close_popup(popup: Page) -> None:
    await quietly(popup.close())


async def _despite_reloads(call: Callable[[], Awaitable[T]]) -> T:
    while True:
        try:
            return await call()
        except Error as error:
            if "context was destroyed" not in str(error):
                raise
