"""A tab with a browser profile of its own, which renders one page at a time."""

import asyncio
import functools
from pathlib import Path

from playwright.async_api import BrowserContext, Page, Route

from models.reasons import Reason
from models.records import storable
from tasks.policy.urls import normalise
from tasks.render.acting import Actor
from tasks.render.driver import Link, first_line, quietly
from tasks.render.interface import CalledOff, Job, NodeLost, RenderFailed, Rendering
from tasks.render.open_page import HEIGHT, TICK_SECONDS, WIDTH, OpenPage
from tasks.render.tab_cookies import TabCookies
from tasks.render.traffic import Traffic
from tasks.system import clock

# Whatever the browser tries to send by itself, like a WebSocket or a prefetch, goes here and so nowhere.
_DEAD_END = "http://no-network.invalid:9"
_OPEN_SECONDS = 30.0


@functools.cache
def _page_script() -> str:
    """Its parts share one scope, which the page cannot see."""
    folder = Path(__file__).with_name("scripts")
    parts = ((folder / f"{name}.js").read_text() for name in ("rest", "lists", "scroll", "read", "act"))
    return "(() => {" + "".join(parts) + "})();"


class Tab:
    def __init__(self, link: Link, context: BrowserContext, page: Page) -> None:
        self._link, self._context, self._page = link, context, page
        self._cookies = TabCookies(context)
        self._traffic: Traffic | None = None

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
                if (await asyncio.wait([work], timeout=TICK_SECONDS))[0]:
                    return work.result()
        except Exception as error:
            link.lost = link.lost or first_line(error)
        work.cancel()
        link.lost = link.lost or "it opens no tab"
        raise NodeLost(link.lost)

    async def _route(self, route: Route) -> None:
        await (self._traffic.handle(route) if self._traffic else quietly(route.abort()))

    async def render(self, job: Job) -> Rendering:
        open_page = OpenPage(self._page, job)
        self._traffic, actor = open_page.traffic, Actor(open_page)
        work = asyncio.ensure_future(self._render(open_page, actor))
        try:
            return await self._watch(work, open_page, actor)
        except (RenderFailed, CalledOff, NodeLost):
            raise
        except Exception as error:
            await self._link.check()
            raise RenderFailed(Reason.RENDER_ERROR, storable(first_line(error))) from None
        finally:
            work.cancel()
            open_page.traffic.is_over, self._traffic = True, None

    async def _watch(self, work: asyncio.Future[Rendering], open_page: OpenPage, actor: Actor) -> Rendering:
        """The clock stands still while the page waits for the site, or for the site's limits."""
        job = open_page.job
        seconds = job.seconds + sum(step.milliseconds for step in job.render_options.steps) / 1000
        while not (await asyncio.wait([work], timeout=TICK_SECONDS))[0]:
            open_page.spent += 0 if open_page.traffic.is_waiting else TICK_SECONDS
            if self._link.lost:
                raise NodeLost(self._link.lost)
            if job.is_called_off():
                raise CalledOff(actor.progress or "")
            if open_page.spent > seconds:
                await self._link.check()
                raise actor.timed_out()
        return work.result()

    async def _render(self, open_page: OpenPage, actor: Actor) -> Rendering:
        job, traffic, navigation = open_page.job, open_page.traffic, open_page.traffic.navigation
        await self._cookies.give(job.cookies(), job.url.domain)
        await self._page.goto(job.url.href, wait_until="commit")
        results = await actor.run()
        reading = open_page.read(job.url.href), self._cookies.take(job.url.domain)
        (html, is_cut_short, leaving_for), cookies = await asyncio.gather(*reading)
        traffic.note_unanswered()
        wanted = None if navigation.is_at_file else job.render_options.screenshot
        screenshot = await open_page.screenshot(wanted == "page") if wanted else b""
        moves_to = traffic.moves_to
        if moves_to and isinstance(leaving_for, str) and normalise(leaving_for) == moves_to:
            moves_to = moves_to.with_route_of(leaving_for)
        is_cut_short = is_cut_short and not job.render_options.is_interactive
        shown = None if navigation.is_at_file else html
        return Rendering(shown, is_cut_short, screenshot, moves_to, cookies, results, navigation.answer)

    async def clear(self) -> bool:
        """Ends the page's scripts. Returns whether the tab is fit for another."""
        return self._link.lost is None and await quietly(self._page.goto("about:blank"))

    async def close(self) -> None:
        if self._link.lost is None and not await quietly(self._context.close(), _OPEN_SECONDS):
            self._link.lost = "it closes no tab"


async def _close_popup(popup: Page) -> None:
    await quietly(popup.close())
