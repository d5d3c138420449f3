"""Hands a page that has been fetched to a browser."""

import contextlib
from collections.abc import Callable, Hashable
from typing import NamedTuple

from requests import Response

from models.action_results import ActionResults
from models.database import DATABASE_ERRORS
from models.reasons import Reason
from tasks.extract import decoding
from tasks.fetch.adapter import whole_response
from tasks.fetch.exchange import user_agent
from tasks.policy.rendering import RenderOptions
from tasks.policy.urls import Url
from tasks.politeness.limiter import TurnOver
from tasks.render import auto
from tasks.render.interface import Answer, CalledOff, Job, RenderFailed, Rendering
from tasks.render.navigation import as_document
from tasks.render.subrequests import Home, SubRequests
from tasks.system import liveness

_UTF8_HTML = "text/html; charset=utf-8"

# Takes the page's URL, and its HTML before and after. It parses both, so the caller decides where it runs.
Judge = Callable[[Url, str, str], bool]


class Rendered(NamedTuple):
    response: Response  # with the page as the browser has it
    screenshot: bytes
    moves_to: Url | None
    shortfall: str | None
    actions: ActionResults | None = None

    @property
    def size(self) -> int:
        return len(self.response.content) + len(self.screenshot) + len(self.actions.to_json() if self.actions else b"")


class Interrupted(TurnOver):
    def __init__(self, progress: str) -> None:
        super().__init__()
        self.progress = progress  # names the action that was in hand, if there was one


def require_browser() -> None:
    from tasks.render.tab_pool import get_pool  # Playwright takes time and memory to import

    with contextlib.suppress(*DATABASE_ERRORS):  # then it shows when the page is to be rendered
        get_pool().require_browser()


class Renderer:
    def __init__(self, home: Home, session: Hashable | None, stats: auto.RenderStats, judge: Judge) -> None:
        self._home, self._session, self._stats, self._judge = home, session, stats, judge

    def render(
        self, url: Url, response: Response, render_options: RenderOptions, attempts_made: int = 0
    ) -> Rendered | None:
        """None if the response is to be taken as it is. Raises RenderFailed."""
        body, header = response.content, response.headers.get("content-type")
        if not 200 <= response.status_code < 300 or not body:
            return None
        if not decoding.is_html(decoding.content_type(header).essence, body):
            return None
        kind = auto.kind_of(body) if render_options.mode == "auto" else None
        if kind and url.route:
            kind = None  # every route has the same source, so none is taken as it comes
        elif render_options.mode == "auto" and not (kind and self._stats.calls_for_browser(kind)):
            return None
        if (shown := as_document(body, headers := dict(response.headers.lower_items()))) is None:
            return None
        (document, charset), changed = shown, None
        body = document.body
        try:
            rendering, sub_requests = self._in_browser(url, document, render_options, attempts_made)
            if rendering.is_cut_short and len(body) > len(rendering.html or ""):
                rendering = rendering._replace(html=decoding.decode(body, charset))
            if kind and not self._stats.is_known_to_change(kind):
                html = rendering.html or ""
                changed = bool(rendering.moves_to) or self._judge(url, decoding.decode(body, charset), html)
                if not changed and sub_requests.may_differ_next_time:
                    changed = None  # with that sub-request, it might have
        finally:
            if kind:
                self._stats.learn(kind, changed=changed)
        if changed is False and not (render_options.screenshot or sub_requests.shortfall):
            return None
        status, headers, body = rendering.last or Answer(response.status_code, headers, b"")
        if rendering.html is not None:
            headers, body = headers | {"content-type": _UTF8_HTML}, rendering.html.encode()
        page = whole_response(status, headers, body)
        return Rendered(page, rendering.screenshot, rendering.moves_to, sub_requests.shortfall, rendering.actions)

    def _in_browser(
        self, url: Url, document: Answer, render_options: RenderOptions, attempts_made: int
    ) -> tuple[Rendering, SubRequests]:
        from tasks.render.tab_pool import get_pool

        limiter, jar = self._home.site.limiter, self._home.site.credentials.jar
        options = limiter.options
        sub_requests = SubRequests(self._home, url, render_options.steps)
        job = Job(
            url=url,
            document=document,
            render_options=render_options,
            session=self._session,
            user_agent=user_agent(options),
            cookies=jar.all,
            seconds=options.timeout,
            max_bytes=options.max_bytes,
            sub_requests=sub_requests,
            is_called_off=liveness.noting(lambda: limiter.is_shut),
        )
        try:
            rendering = get_pool().render(job)
        except CalledOff as progress:
            raise Interrupted(str(progress)) from None
        except RenderFailed as failure:
            self._wait_out_local_fault(sub_requests)
            if limiter.is_shut and failure.reason is Reason.ACTION_FAILED:
                raise Interrupted(str(failure)) from None  # what the action needed may have been refused
            detail = "; ".join(filter(None, [str(failure), sub_requests.shortfall]))
            may_pass = failure.may_pass or sub_requests.may_differ_next_time
            raise RenderFailed(failure.reason, detail, may_pass=may_pass) from None
        finally:
            sub_requests.close()
        if limiter.is_shut:
            raise TurnOver  # its last sub-requests may have been refused
        jar.keep(rendering.cookies)
        self._wait_out_local_fault(sub_requests)
        if sub_requests.calls_for_retry(attempts_made, options.retries):
            raise RenderFailed(Reason.RENDER_ERROR, sub_requests.shortfall or "")
        return rendering, sub_requests

    def _wait_out_local_fault(self, sub_requests: SubRequests) -> None:
        """A scrape has no time to wait."""
        if (fault := sub_requests.local_fault) and not self._home.site.limiter.is_outside:
            raise RenderFailed(Reason.LOCAL_OUTAGE, fault) from None
