"""Hands a page that has been fetched to a browser."""

import contextlib
from collections.abc import Callable, Hashable
from typing import NamedTuple

from requests import Response

from models.database import DATABASE_ERRORS
from models.reasons import Reason
from tasks.extract import decoding, sniffing
from tasks.extract.xhtml import as_html
from tasks.fetch.adapter import whole_response
from tasks.fetch.exchange import user_agent
from tasks.policy.referrers import page_policy
from tasks.policy.rendering import RenderOptions
from tasks.policy.urls import Url
from tasks.politeness.limiter import TurnOver
from tasks.render import auto
from tasks.render.interface import Answer, CalledOff, Job, RenderFailed, Rendering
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
        if not decoding.is_html(essence := decoding.content_type(header).essence, body):
            return None
        kind = auto.kind_of(body) if render_options.mode == "auto" else None
        if kind and url.route:
            kind = None  # every route has the same source, so none is taken as it comes
        elif render_options.mode == "auto" and not (kind and self._stats.calls_for_browser(kind)):
            return None
        if sniffing.kind_of(body, header) is not sniffing.Kind.HTML:
            return None  # a browser would store a file that is called HTML as garbled text
        charset = decoding.sniff_charset(body, header)
        if essence in decoding.XML_TYPES:
            body, charset = as_html(decoding.decode(body, charset), essence).encode(errors="replace"), "utf-8"
        policy = page_policy(response.headers.get("referrer-policy", ""))
        document = Answer(200, {"content-type": f"text/html; charset={charset}", "referrer-policy": policy}, body)
        changed = None
        try:
            rendering, sub_requests = self._in_browser(url, document, render_options, attempts_made)
            if rendering.is_cut_short and len(body) > len(rendering.html):
                rendering = rendering._replace(html=decoding.decode(body, charset))
            if kind and not self._stats.is_known_to_change(kind):
                changed = bool(rendering.moves_to) or self._judge(url, decoding.decode(body, charset), rendering.html)
                if not changed and sub_requests.may_differ_next_time:
                    changed = None  # with that sub-request, it might have
        finally:
            if kind:
                self._stats.learn(kind, changed=changed)
        if changed is False and not (render_options.screenshot or sub_requests.shortfall):
            return None
        headers = dict(response.headers.lower_items()) | {"content-type": _UTF8_HTML}
        page = whole_response(response.status_code, headers, rendering.html.encode())
        return Rendered(page, rendering.screenshot, rendering.moves_to, sub_requests.shortfall)

    def _in_browser(
        self, url: Url, document: Answer, render_options: RenderOptions, attempts_made: int
    ) -> tuple[Rendering, SubRequests]:
        from tasks.render.tab_pool import get_pool

        limiter, jar = self._home.site.limiter, self._home.site.credentials.jar
        options = limiter.options
        sub_requests = SubRequests(self._home, url, has_steps=bool(render_options.steps))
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
        except CalledOff:
            raise TurnOver from None
        except RenderFailed as failure:
            self._wait_out_local_fault(sub_requests)
            raise RenderFailed(
                failure.reason, "; ".join(filter(None, [str(failure), sub_requests.shortfall]))
            ) from None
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
