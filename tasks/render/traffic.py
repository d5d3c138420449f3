"""The requests of one page in a tab: which are made, and which the page is still waiting for."""

import asyncio
import contextlib
import functools
import logging
import threading
from collections import Counter
from collections.abc import Callable

from playwright.async_api import Error, Page, Request, Route

from models.reasons import Reason
from tasks.fetch.allowance import ByteBudget, Hold
from tasks.policy import urls
from tasks.render.driver import quietly, run
from tasks.render.interface import Answer, Job, SubRequest, Unreachable
from tasks.render.navigation import Navigation

logger = logging.getLogger(__name__)

MARKER_PATH = "/.well-known/pgcrawl-at-rest"  # answered here, and never sent
MAX_SUBREQUESTS = 500  # and as many images, fonts and media
_ALWAYS = frozenset({"document", "script", "stylesheet", "xhr", "fetch", "other"})  # a preload is "other"
_VISIBLE = frozenset({"image", "font"})
_AT_ONCE, _MOST_RELOADS = 6, 2
_AWAITED_PER_URL, _AWAITED_PER_PATH = 2, 30  # more is a page that polls
_ANSWER_SECONDS = 30.0
# An image that failed would have the page try its fallback, perhaps without end.
_BLANK_IMAGE = Answer(
    200, {"content-type": "image/svg+xml"}, b'<svg xmlns="http://www.w3.org/2000/svg" width="1" height="1"/>'
)
# Apart from the budget for pages, which those that wait for a tab may have used up.
_memory = ByteBudget(16 * 10**6)


class Traffic:
    def __init__(self, job: Job, page: Page) -> None:
        self.moves_to: urls.Url | None = None
        self.navigation = Navigation(job.url)
        self.activity = 0  # grows whenever an awaited request starts or ends
        self.is_over = False
        self._job, self._page = job, page
        self._kinds = _ALWAYS | (_VISIBLE if job.render_options.takes_pictures else frozenset())
        self._kinds |= _VISIBLE | {"media"} if job.render_options.load_media else frozenset()
        self._loads = self._awaited = 0
        self._latest: Route | None = None  # of the requests for another page
        self._counts: Counter[bool] = Counter()  # by whether they are of a kind that is always loaded
        self._asked: dict[object, SubRequest] = {}
        self._answered: set[object] = set()
        self._paths_answered: set[str] = set()  # since each was last asked for
        self._repeats: Counter[object] = Counter()
        self._lanes = asyncio.Semaphore(_AT_ONCE)
        self._is_quiet = asyncio.Event()
        self._is_quiet.set()

    @property
    def is_waiting(self) -> bool:
        return self._awaited > 0

    async def wait_until_quiet(self) -> None:
        await self._is_quiet.wait()

    def start_step(self) -> None:
        """After a scroll, the page may well ask the same API again."""
        self._repeats.clear()

    def start_action(self) -> None:
        self.start_step()
        self._counts.clear()
        self.navigation.count = 0

    async def handle(self, route: Route) -> None:
        request, job = route.request, self._job
        url, is_navigation = urls.normalise(request.url), request.is_navigation_request()
        is_top = is_navigation and self._is_of_own_top_frame(request)
        if is_top and not self._loads:
            self._loads = 1
            await _answer(route, job.document)
        elif url is None or url.path == MARKER_PATH:
            await _refuse(route, quiet=True)
        elif is_top and job.render_options.is_interactive:
            await self._navigate(route, self._sub_request(request, url))
        elif is_top and url != job.url.without_route:
            self.moves_to = self.moves_to or (url if request.method == "GET" else None)
            await _refuse(route, quiet=True)
        elif not self._permits(request, url, is_top):
            await (
                _answer(route, _BLANK_IMAGE)
                if request.resource_type == "image"
                else _refuse(route, quiet=is_navigation)
            )
        else:
            await self._load(route, self._sub_request(request, url), is_top)

    def _sub_request(self, request: Request, url: urls.Url) -> SubRequest:
        sent = (request.method, request.headers, request.post_data_buffer)
        return SubRequest(url, request.resource_type, *sent, self.navigation.url)

    def _is_of_own_top_frame(self, request: Request) -> bool:
        with contextlib.suppress(Error):  # a pop-up's first request has no frame yet
            return request.frame == self._page.main_frame
        return False

    def _permits(self, request: Request, url: urls.Url, is_reload: bool) -> bool:
        kind = request.resource_type
        if kind not in self._kinds or "sec-purpose" in request.headers or (kind == "other" and request.method != "GET"):
            return False
        if is_reload:
            self._loads += 1
            return request.method == "GET" and self._loads <= 1 + _MOST_RELOADS
        try:
            is_own = request.frame.page == self._page
        except Error:
            return False
        # What a frame from elsewhere shows is no part of the page.
        return is_own and (request.resource_type != "document" or url.domain == self.navigation.url.domain)

    async def _load(self, route: Route, sub_request: SubRequest, is_top: bool) -> None:
        self._counts[sub_request.kind in _ALWAYS] += 1
        if self._counts[sub_request.kind in _ALWAYS] > MAX_SUBREQUESTS:
            self._job.sub_requests.note_missing(sub_request, f"the page makes over {MAX_SUBREQUESTS} requests")
            return await _refuse(route, quiet=is_top)
        exact, path = (sub_request.url.href, sub_request.body), sub_request.url.origin + sub_request.url.path
        # Many requests at once are no poll, so a path counts only when it is asked again after an answer.
        self._repeats.update([exact, *[path] * (path in self._paths_answered)])
        self._paths_answered.discard(path)
        self._asked[exact] = sub_request
        is_poll = self._repeats[exact] > _AWAITED_PER_URL or self._repeats[path] > _AWAITED_PER_PATH
        awaited = int(not is_poll and self._job.sub_requests.is_worth_waiting_for(sub_request))
        self._count(awaited)
        try:
            async with self._lanes:
                await self._on_own_thread(lambda: self._fetch(route, sub_request, is_top))
        finally:
            self._answered.add(exact)
            self._paths_answered.add(path)
            self._count(-awaited)
        return None

    async def _on_own_thread(self, work: Callable[[], None]) -> None:
        done, loop = asyncio.Event(), asyncio.get_running_loop()

        def run_and_tell() -> None:
            try:
                work()
            finally:
                loop.call_soon_threadsafe(done.set)

        if not self.is_over:
            threading.Thread(target=run_and_tell, name="sub-request", daemon=True).start()
            await done.wait()

    async def _navigate(self, route: Route, asked: SubRequest) -> None:
        """As in a browser, the latest wins."""
        self._latest = route

        def is_wanted() -> bool:
            return self._latest is route and not self.is_over

        def fetch(sub_request: SubRequest) -> None:
            hold, answer = Hold(_memory), None
            try:
                arrival = self._job.sub_requests.navigate(sub_request, hold, is_wanted)
                answer = self.navigation.arrive(sub_request.url, arrival) if is_wanted() else None
            except Unreachable as problem:
                self.navigation.problem = problem if is_wanted() else self.navigation.problem
            except Exception:
                logger.exception("Leaving %s for another page failed", self._job.url.href)
                self.navigation.problem = Unreachable(sub_request.url, Reason.INTERNAL_ERROR)
            finally:
                run(_answer(route, answer) if answer else _refuse(route, quiet=True))
                hold.release()

        self._count(1)
        try:
            await self._on_own_thread(functools.partial(fetch, self.navigation.begin(asked)))
        except Unreachable as problem:
            self.navigation.problem = problem
            await _refuse(route, quiet=True)
        finally:
            self._count(-1)

    def note_unanswered(self) -> None:
        for key in self._asked.keys() - self._answered:
            self._job.sub_requests.note_missing(self._asked[key], "it was not waited for")

    def _count(self, change: int) -> None:
        self._awaited += change
        self.activity += abs(change)
        (self._is_quiet.clear if self._awaited else self._is_quiet.set)()

    def _fetch(self, route: Route, sub_request: SubRequest, is_top: bool) -> None:
        hold, answer = Hold(_memory), None
        try:
            answer = self._job.sub_requests.load(sub_request, hold, lambda: not self.is_over)
        except Exception:
            logger.exception("Loading %s for %s failed", sub_request.url.href, self._job.url.href)
        finally:
            is_usable = answer is not None and not (is_top and answer.status != 200)
            run(_answer(route, answer) if answer and is_usable else _refuse(route, quiet=is_top))
            hold.release()


async def _answer(route: Route, answer: Answer) -> None:
    sending = route.fulfill(status=answer.status, headers=answer.headers, body=answer.body)
    if not await quietly(sending, _ANSWER_SECONDS):
        await _refuse(route, quiet=False)


async def _refuse(route: Route, *, quiet: bool) -> None:
    """A navigation that fails replaces the page with an error, but one that gets 204 leaves it as it is."""
    await quietly(route.fulfill(status=204) if quiet else route.abort("blockedbyclient"))
