"""One attempt at a URL: what its steps share, and how its exchange becomes a result."""

import hashlib
from dataclasses import dataclass, field
from typing import NamedTuple

from requests import Response

from models.options import CrawlOptions
from models.reasons import ROBOTS_REFUSALS, Reason
from models.records import Fetch, Kind, Lease, Result
from tasks.extract import decoding
from tasks.extract.document import Document
from tasks.fetch.allowance import Hold
from tasks.fetch.exchange import Exchange, HttpRequest, with_referrer
from tasks.policy import retries
from tasks.policy.list_views import Place
from tasks.policy.referrers import DEFAULT_POLICY, referrer
from tasks.policy.rendering import RenderOptions
from tasks.policy.requests import without_cookie_values
from tasks.policy.traps import Family
from tasks.policy.urls import Url, split
from tasks.render.renderer import Rendered
from tasks.spider.messages import Prepared
from tasks.system import clock
from tasks.system.compression import compress

_AWAIT_BROWSER_SECONDS = 3.0
_AWAIT_RECOVERY_SECONDS = 2.0
_FINAL = (Reason.TOO_LARGE, Reason.BLOCKED)


class LastPage(NamedTuple):
    response: Response
    links: list[str] | None


def held_back(lease: Lease, fault: str | None, seconds: float = _AWAIT_RECOVERY_SECONDS) -> Result:
    """For a URL that a fault on our side kept from being fetched or stored."""
    return Result(lease, "pending", Reason.LOCAL_OUTAGE, fault, retry_in=seconds)


@dataclass(slots=True)
class Visit:
    lease: Lease
    url: Url
    options: CrawlOptions
    hold: Hold
    render_options: RenderOptions
    is_revisit: bool  # it has been counted in this run
    handles_http: bool = False  # the spider follows redirects and keeps cookies itself
    prepared: Prepared | None = None  # by the spider, to be sent in place of the stored request
    family: Family | None = None  # set if the URL may be part of a trap
    place: Place | None = None  # set if it may be part of a faceted list
    is_leaf: bool = False  # outside the crawl's bounds, so its links are not followed
    is_nofollow: bool = False  # by the page's own wish
    sent_headers: dict[str, str] = field(default_factory=dict)
    is_logged_in: bool = False
    response: Response | None = None
    document: Document | None = None  # if the page has been parsed already
    unchanged: LastPage | None = None  # the stored page, after a 304
    rendered: Rendered | None = None
    is_hopeless: bool = False  # another attempt would fail in the same way
    referrer_policy: str = DEFAULT_POLICY  # for the page's links

    @property
    def request(self) -> HttpRequest:
        """As it is stored, since a spider prepares each hop of a redirect anew."""
        return HttpRequest(self.url, self.lease.method, self._with_referrer(self.lease.headers), self.lease.body)

    @property
    def headers(self) -> dict[str, str] | None:
        """To send."""
        return self._with_referrer((self.prepared or self.lease).headers)

    def _with_referrer(self, headers: dict[str, str] | None) -> dict[str, str] | None:
        """A link's Referer follows from its parent. A redirect's parent is no page, so its row has the header."""
        lease = self.lease
        if lease.depth and not lease.hops and (page := split(lease.parent or "")):
            return with_referrer(headers, referrer(page, self.url), self.options)
        return headers

    @property
    def is_seed(self) -> bool:
        return self.lease.depth == 0 and self.lease.kind != Kind.SITEMAP

    @property
    def is_page(self) -> bool:
        return self.lease.kind not in (Kind.ASSET, Kind.SITEMAP)

    @property
    def may_be_sitemap(self) -> bool:
        if self.options.is_steered:
            return self.lease.kind == Kind.SITEMAP
        return (self.lease.depth == 0 or self.options.sitemaps) and not self.is_leaf

    @property
    def is_only_checked(self) -> bool:
        return self.is_leaf and self.lease.kind != Kind.ASSET

    @property
    def may_be_rendered(self) -> bool:
        return self.render_options.mode != "never" and self.is_page and not self.is_leaf

    def failure(self, exchange: Exchange) -> Result:
        lease, reason, detail = self.lease, exchange.reason, exchange.detail
        if exchange.is_local or reason is Reason.LOCAL_OUTAGE:
            return held_back(lease, detail)
        if reason is Reason.ADDRESS_REFUSED or reason in ROBOTS_REFUSALS:
            return Result(lease, "skipped", reason, detail)
        if reason is Reason.NO_BROWSER:
            return Result(lease, "pending", reason, detail, retry_in=_AWAIT_BROWSER_SECONDS)
        if exchange.during_outage:
            return Result(lease, "pending", reason, detail, retry_in=retries.back_off(1))
        if reason in _FINAL or self.is_hopeless or lease.attempts >= self.options.retries:
            return Result(lease, "failed", reason, detail, charged=True)
        return Result(lease, "pending", reason, detail, charged=True, retry_in=retries.back_off(lease.attempts + 1))

    def result(self, exchange: Exchange, handled_statuses: tuple[int, ...]) -> tuple[Result, Response | None]:
        """With the page to read, if there is one."""
        lease, response, previous = self.lease, exchange.response, self.lease.previous
        result = self.failure(exchange) if exchange.reason else Result(lease, "done")
        if result.reason in (Reason.ADDRESS_REFUSED, Reason.LOGIN_FAILED, Reason.NO_BROWSER, Reason.LOCAL_OUTAGE):
            return result, None
        fetch = Fetch(exchange.started, exchange.seconds, self.sent_headers)
        if response is None:
            result.fetch = fetch
            return result, None
        status = response.status_code
        # A site that turns us away, or whose server is at fault, has not said that the page is gone.
        is_refused = status in (401, 403) or status >= 500
        is_shut_out = previous and previous.is_present and is_refused and status not in handled_statuses
        if result.state == "done" and is_shut_out:
            result = Result(lease, "failed", Reason.HTTP_ERROR, f"HTTP {status}", charged=True)
        result.fetch, result.times.received = fetch, clock.now()
        if self.rendered:
            fetch.rendered, result.screenshot = True, self.rendered.screenshot
            result.action_results = self.rendered.actions.to_json() if self.rendered.actions else b""
            result.detail = result.detail or self.rendered.shortfall
        fetch.status, fetch.headers = status, without_cookie_values(dict(response.headers.lower_items()))
        if self.unchanged and previous:
            response, fetch.sha256, fetch.reuses = self.unchanged.response, previous.sha256, previous.content_id
        elif result.state != "pending" and result.reason is not Reason.BLOCKED and not self.is_only_checked:
            fetch.sha256, fetch.size = hashlib.sha256(response.content).hexdigest(), len(response.content)
            result.compressed_body = compress(response.content)
        fetch.content_type = decoding.content_type(response.headers.get("content-type")).essence
        return result, response
