"""Does a page's actions in its tab, and says why one fails."""

import asyncio
import contextlib
import dataclasses
import re
from typing import Any

import orjson
from playwright.async_api import Error, Locator
from playwright.async_api import TimeoutError as NotReady

from models.action_results import ActionResults
from models.reasons import Reason
from models.records import storable
from tasks.policy.actions import MAX_TIMES, SCRIPT, Step, names_engine, without_texts
from tasks.policy.urls import Url, normalise
from tasks.render.driver import first_line
from tasks.render.interface import RenderFailed, Unreachable
from tasks.render.open_page import REST_SECONDS, TICK_SECONDS, OpenPage, is_replaced

MAX_RETURN_BYTES, MAX_RESULT_BYTES = 10**6, 20 * 10**6
_PATIENCE_SECONDS = 3.0  # for an element that a page at rest does not have
_BRIEF_SECONDS = 1.0  # for one that the action can do without
_TYPED_BY_KEYS = 200  # characters; a longer text is pasted
_BUSY = "the page's scripts did not let go"
# What Playwright's call log says of an element that cannot be clicked.
_OBSTACLES = {
    "intercepts pointer events": "another element covers it",
    "element is not stable": "it does not stop moving",
    "outside of the viewport": "it cannot be scrolled into view",
}


class _Failed(Exception):
    pass


class _Unusable(_Failed):
    """An action's element is missing, hidden or disabled."""


class Actor:
    def __init__(self, open_page: OpenPage) -> None:
        self._open, self._page, self._traffic = open_page, open_page.page, open_page.traffic
        self._job, self._navigation = open_page.job, open_page.traffic.navigation
        self._results, self._size = ActionResults(""), 0
        self._followed = 0  # of `navigation.count`
        self._step: Step | None = None
        self._doing, self._has_acted = "the page did not finish loading", False

    @property
    def progress(self) -> str | None:
        """Why the action in hand has not ended, if there is one."""
        doing = "it waited for the site or its limits" if self._traffic.is_waiting else self._doing
        return f"{self._step}: {doing}" if self._step and self._step.number else None

    def timed_out(self) -> RenderFailed:
        detail = f"{self.progress or self._doing} within {self._job.seconds:g} s"
        return RenderFailed(Reason.RENDER_TIMEOUT, detail, may_pass=not self._has_acted)

    async def run(self) -> ActionResults | None:
        """Lets the page load, and takes its steps. Raises RenderFailed."""
        options = self._job.render_options
        try:
            await self._open.load()
            await self._follow()
            for self._step in options.steps:
                await self._take(self._step)
            url = self._url().href if options.is_interactive else self._job.url.href
        except (_Failed, Unreachable, Error) as error:
            if isinstance(error, Error) and not (self._step and self._step.number and self._is_alive(error)):
                raise
            label = str(self._step) if self._step and self._step.number else "before action 1"
            may_pass = isinstance(error, Unreachable) and error.may_pass
            detail = storable(f"{label}: {self._cause(error)}")
            raise RenderFailed(Reason.ACTION_FAILED, detail, may_pass=may_pass) from None
        self._step, self._doing = None, _BUSY
        has_actions = any(step.number for step in options.steps)
        return dataclasses.replace(self._results, url=url) if has_actions else None

    def _is_alive(self, error: Error) -> bool:
        """If not, the browser is at fault, and not the action."""
        return not (self._page.is_closed() or re.search("crashed|has been closed|Connection closed", first_line(error)))

    def _without_texts(self, message: str) -> str:
        return without_texts(self._job.render_options.steps, message)

    def _cause(self, error: Exception) -> str:
        if isinstance(error, Unreachable):
            return f"it led to {error.url.origin}{self._without_texts(error.url.path)[:150]} ({error})"
        return first_line(Error(self._without_texts(str(error)))) if isinstance(error, Error) else str(error)

    def _url(self) -> Url:
        if self._navigation.is_at_file:
            return self._navigation.url
        if (url := normalise(self._page.url)) is None:
            raise _Failed("it led to something that is not a web page")
        return url.with_route_of(self._page.url)

    async def _take(self, step: Step) -> None:
        self._doing = _BUSY
        if self._navigation.is_at_file and not (step.type == "wait" and not step.selector):
            raise _Failed("the browser was led to a file, and not to a web page")
        if step.is_interactive:
            self._has_acted = True
            await self._interact(step)
        elif step.type == "wait":
            await self._wait(step)
        elif step.type == "scroll":
            with contextlib.suppress(*[_Unusable] * step.optional):
                await self._scroll(step)
        elif step.type == "screenshot":
            self._count(len(picture := await self._open.screenshot(step.full_page, step.quality)))
            self._results.screenshots.append(picture)
        else:
            html, _, _ = await self._open.read(url := self._url().href)
            self._count(len(html.encode()))
            self._results.scrapes.append({"url": url, "html": html})
        await self._follow()

    def _count(self, size: int) -> None:
        self._size += size
        if self._size > MAX_RESULT_BYTES:
            raise _Failed(f"the results of the page's actions have more than {MAX_RESULT_BYTES:,} bytes")

    async def _follow(self) -> None:
        """Until the browser has stopped moving from page to page."""
        navigation = self._navigation
        while self._job.render_options.is_interactive:
            # The page knows that it is leaving before the worker has its request.
            is_leaving = await self._open.call("hasTriedToLeave")
            if navigation.problem:
                raise navigation.problem
            if not (is_leaving or navigation.is_redirecting or navigation.count != self._followed):
                self._url()
                return
            self._followed, self._doing = navigation.count, "the next page did not finish loading"
            await self._traffic.wait_until_quiet()
            await self._open.load()

    # Elements

    def _matches(self, step: Step) -> Locator:
        assert step.selector is not None
        return self._page.locator(step.selector if names_engine(step.selector) else f"css={step.selector}")

    async def _find(self, step: Step, seconds: float = _PATIENCE_SECONDS) -> Locator:
        """The first match that a person could use. The page is at rest, so one that is missing is unlikely to come."""
        matches, until = self._matches(step), self._open.spent + min(seconds, self._job.seconds / 3)
        while True:
            is_last = self._open.spent >= until
            try:
                if (place := await matches.evaluate_all("elements => __pgcrawl.firstUsable(elements)")) in range(10**6):
                    return matches.nth(place)
                if is_last:
                    raise _Unusable(
                        {"hidden": "it is hidden", "disabled": "it is disabled"}.get(place, "nothing matches it")
                    )
            except Error as error:
                if not is_replaced(error):
                    raise
            await asyncio.sleep(TICK_SECONDS)

    async def _aim_at(self, element: Locator) -> None:
        """Returns once a click would reach it."""
        until = self._open.spent + min(_PATIENCE_SECONDS, self._job.seconds / 3)
        while True:
            try:
                return await element.click(trial=True, timeout=1000 * _PATIENCE_SECONDS / 2)
            except NotReady as error:
                log = str(error).partition("Call log:")[2]
            if not await element.is_visible():
                raise _Unusable("it went away before it could be clicked")
            sign = max(_OBSTACLES, key=log.rfind)
            if sign in log and self._open.spent >= until:
                # The log quotes the element's markup, of which only the name is sure to hold nothing that was written.
                cover = re.findall(r"- <([\w-]+)(?:[^>]*? id=\"([\w-]+)\")?.*intercepts pointer events", log)
                name = f": {'#'.join(filter(None, cover[-1]))[:100]}" if cover and "intercepts" in sign else ""
                raise _Failed(_OBSTACLES[sign] + name)
            if sign not in log and self._open.spent >= until:
                until = self._job.seconds  # the browser is only slow

    # Actions

    async def _interact(self, step: Step) -> None:
        if step.all:
            return await self._click_all(step)
        for done in range(step.times):
            await self._begin()
            is_needed = not (done or step.optional)
            seconds = _PATIENCE_SECONDS if is_needed or self._open.is_restless else _BRIEF_SECONDS
            try:
                element = await self._find(step, seconds) if step.selector else None
                await self._do(step, element)
            except _Unusable:
                if is_needed:
                    raise
                return None
            await self._settle()
            if self._navigation.is_at_file:
                break
        return None

    async def _begin(self) -> None:
        """Each has the timeout and the limits on requests to itself."""
        self._open.spent, self._doing, self._followed = 0.0, _BUSY, 0
        self._traffic.start_action()
        await self._open.call("stayInTab")

    async def _settle(self) -> None:
        self._doing = _BUSY
        await self._open.come_to_rest(most=1.0 if self._open.is_restless else REST_SECONDS)
        await self._follow()

    async def _do(self, step: Step, element: Locator | None) -> None:
        if step.type == SCRIPT:
            await self._run_script(step.script)
        elif step.type == "write":
            await self._write(step.text, element)
        elif step.type == "press":
            if element:
                await element.focus()
            await self._page.keyboard.press(step.key)
        elif element:
            await self._aim_at(element)
            await element.click(force=True, no_wait_after=True)

    async def _click_all(self, step: Step) -> None:
        """Those that are there at first, as far as they can still be used when their turn comes."""
        elements = await self._matches(step).filter(visible=True).evaluate_all("all => __pgcrawl.remember(all)")
        if elements > MAX_TIMES:
            raise _Failed(f"it matches more than {MAX_TIMES} elements")
        for number in range(elements):
            await self._begin()
            matches = self._matches(step)
            place = await matches.evaluate_all("(all, number) => __pgcrawl.placeOf(all, number)", number)
            with contextlib.suppress(_Unusable):
                if place >= 0 and not self._navigation.is_at_file:
                    await self._do(step, matches.nth(place))
                    await self._settle()

    async def _write(self, text: str, element: Locator | None) -> None:
        """Into an element, it replaces what is there."""
        kind = (
            await element.evaluate("one => __pgcrawl.fieldKind(one)") if element else await self._open.call("focused")
        )
        if not kind:
            raise _Failed("it does not take text" if element else "no field has the focus: click one first")
        if element and kind == "select":
            if (place := await element.evaluate("(one, text) => __pgcrawl.optionFor(one, text)", text)) < 0:
                raise _Failed("it has no option with that label or value")
            await element.select_option(index=place, force=True)
        elif element and (kind == "whole" or len(text) > _TYPED_BY_KEYS):
            await element.fill(text, force=True)
        else:
            if element:
                await element.fill("", force=True)
            keyboard = self._page.keyboard
            await (keyboard.insert_text(text) if len(text) > _TYPED_BY_KEYS else keyboard.type(text))

    async def _run_script(self, script: str) -> None:
        self._doing = "the script did not finish"
        try:
            kind, text = await self._page.evaluate("given => __pgcrawl.run(...given)", [script, MAX_RETURN_BYTES])
        except Error as error:
            if not is_replaced(error):
                raise
            kind, text = "undefined", "null"  # it has sent the browser elsewhere, and must not run again there
        if kind == "error":
            raise _Failed(f"the script threw {' '.join(self._without_texts(str(text)).split())[:300]}")
        if not isinstance(text, str) or (size := len(text.encode(errors="replace"))) > MAX_RETURN_BYTES:
            raise _Failed(f"its result has more than {MAX_RETURN_BYTES:,} bytes as JSON")
        try:
            result: dict[str, Any] = {"type": storable(str(kind))[:20], "value": orjson.loads(text)}
            orjson.dumps([[[[[[[[result]]]]]]]])  # as deep as it will lie in a reply
        except (orjson.JSONDecodeError, orjson.JSONEncodeError):
            raise _Failed("its result is nested too deeply, or is not valid JSON") from None
        self._count(size)
        self._results.javascript_returns.append(result)

    async def _wait(self, step: Step) -> None:
        if step.selector:
            self._doing = "nothing matched it" if step.number else f"nothing matched {step.selector!r}"
            waiting = asyncio.ensure_future(self._matches(step).first.wait_for(state="attached"))
            try:
                # It will never appear on a page that has asked to be left.
                while not (self._is_left or (await asyncio.wait([waiting], timeout=TICK_SECONDS))[0]):
                    pass
                if waiting.done():
                    waiting.result()
            finally:
                waiting.cancel()
        self._doing = "the time was up"
        await asyncio.sleep(step.milliseconds / 1000)
        self._doing = _BUSY
        await self._open.come_to_rest()

    @property
    def _is_left(self) -> bool:
        return bool(self._traffic.moves_to or self._navigation.problem or self._navigation.is_at_file)

    async def _scroll(self, step: Step) -> None:
        if step.selector and not self._is_left:
            await (await self._find(step)).evaluate("one => __pgcrawl.scrollOnly(one)")
        if step.direction == "down":
            await self._open.scroll_down(step.times)
        for _ in range(step.times if step.direction == "up" else 0):
            self._open.spent = 0.0
            self._traffic.start_step()
            has_moved = await self._open.call("scrollUp")
            await self._open.come_to_rest()
            if not has_moved:
                break
        if step.selector:
            await self._open.call("scrollOnly", None)
