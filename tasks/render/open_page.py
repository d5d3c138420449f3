"""One page in a tab: its clock, and how it is waited for, scrolled and read."""

from typing import Any

from playwright.async_api import Error, Page

from models.reasons import Reason
from models.records import storable
from tasks.render.interface import Job, RenderFailed
from tasks.render.traffic import MARKER_PATH, Traffic

WIDTH, HEIGHT, TALLEST_SCREENSHOT = 1280, 800, 10_000
TICK_SECONDS = 0.1
REST_SECONDS = 3.0  # for a page that never stops changing


def is_replaced(error: Error) -> bool:
    """Whether a call failed because another document has taken the page's place."""
    return "context was destroyed" in str(error)


class OpenPage:
    def __init__(self, page: Page, job: Job) -> None:
        self.page, self.job, self.traffic = page, job, Traffic(job, page)
        self.spent = 0.0  # seconds, without the waits for its sub-requests
        self.is_restless = False

    async def call(self, name: str, *values: object) -> Any:
        while True:
            try:
                return await self.page.evaluate(f"values => __pgcrawl.{name}(...values)", [*values])
            except Error as error:
                if not is_replaced(error):
                    raise

    async def load(self) -> None:
        # A document that is left open, or an image that keeps failing, never finishes loading.
        while not await self.call("loaded", 500) and self.spent < self.job.seconds / 3:
            pass
        await self.come_to_rest()

    async def come_to_rest(self, share: float = 1 / 2, most: float = REST_SECONDS) -> None:
        """`share` is the most of the timeout that it may take."""
        traffic, until, seen = self.traffic, self.spent + min(most, self.job.seconds * share), -1
        while (seen != traffic.activity or traffic.is_waiting) and self.spent < until:
            await traffic.wait_until_quiet()
            seen = traffic.activity
            self.is_restless = not await self.call("rest", 1000 * (until - self.spent), MARKER_PATH)

    async def scroll_down(self, times: int) -> None:
        for _ in range(times):
            if not await self.call("startScroll"):
                break
            await self._scroll()
            if await self.call("scrollBack"):
                await self._scroll()

    async def _scroll(self) -> None:
        """To the end, or for as long as the time lasts. The next scroll goes on from there."""
        self.spent, seconds = 0.0, self.job.seconds
        self.traffic.start_step()
        while self.spent < seconds / 3:
            if (has_asked := await self.call("scrollStep", self.spent > seconds / 4)) is None:
                break
            if has_asked:
                await self.come_to_rest(share=1 / 6)
                self.traffic.start_step()
        await self.come_to_rest(share=1 / 3)

    async def read(self, url: str) -> tuple[str, bool, object]:
        """For a reader who takes it to be at `url`: the HTML, whether it is cut short, and where it tried to go."""
        most = self.job.max_bytes
        html, is_cut_short, leaving_for = await self.call("html", most, url)
        if html is None or len(html) > most:
            raise RenderFailed(Reason.TOO_LARGE, f"the rendered page has more than {most} bytes")
        return storable(html), bool(is_cut_short), leaving_for

    async def screenshot(self, whole: bool, quality: int | None = None) -> bytes:
        """A JPEG if it has a `quality`, and else a PNG."""
        height = min(max(int(await self.call("height")), HEIGHT), TALLEST_SCREENSHOT) if whole else HEIGHT
        clip: Any = {"x": 0, "y": 0, "width": WIDTH, "height": height}
        return await self.page.screenshot(
            full_page=whole, clip=clip, caret="initial", type="jpeg" if quality else "png", quality=quality
        )
