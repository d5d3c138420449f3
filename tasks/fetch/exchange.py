"""A request, and what came of it."""

from typing import NamedTuple

from requests import PreparedRequest, Response
from requests.structures import CaseInsensitiveDict

from models.options import CrawlOptions
from models.reasons import Reason
from models.version import VERSION
from tasks.fetch.codings import ACCEPT_ENCODING
from tasks.policy.requests import crawl_headers, harmless
from tasks.policy.robots import PRODUCT_TOKEN
from tasks.policy.urls import Url


class HttpRequest(NamedTuple):
    url: Url
    method: str = "GET"
    headers: dict[str, str] | None = None
    body: bytes | None = None

    def redirected(self, status: int, target: Url) -> "HttpRequest":
        """As the Fetch standard changes it. What may be secret stays with its origin."""
        (_, method, headers, body), origin = self, self.url.origin
        if (status == 303 and method != "HEAD") or (status in (301, 302) and method == "POST"):
            method, body = "GET", None
            headers = {
                name: value for name, value in (headers or {}).items() if not name.lower().startswith("content-")
            }
        if headers and target.origin not in (origin, origin.replace("http:", "https:", 1)):
            headers = harmless(headers)
        return HttpRequest(target, method, headers or None, body)


class Exchange(NamedTuple):
    started: float = 0.0
    seconds: float = 0.0
    response: Response | None = None
    reason: Reason | None = None  # why there is no usable response
    detail: str | None = None
    during_outage: bool = False  # the host's fault and not the URL's, so it costs no attempt


def user_agent(options: CrawlOptions) -> str:
    return options.user_agent or f"{PRODUCT_TOKEN}/{VERSION}"


def prepare(
    url: str,
    options: CrawlOptions,
    method: str = "GET",
    headers: dict[str, str] | None = None,
    body: bytes | None = None,
) -> PreparedRequest:
    """Filled in by hand, because requests' own preparation rewrites a URL's escapes."""
    request = PreparedRequest()
    request.method, request.url, request.body = method, url, body
    request.headers = CaseInsensitiveDict(
        {
            "User-Agent": user_agent(options),
            "Accept": "text/html,application/xhtml+xml,*/*;q=0.8",
            "Accept-Encoding": ACCEPT_ENCODING,
        }
    )
    if options.headers:
        request.headers.update(crawl_headers(options.headers).public)
    if headers:
        request.headers.update(headers)
    return request
