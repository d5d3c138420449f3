"""A request, what came of it, and where its response redirects or refreshes to."""

import re
from typing import NamedTuple

from requests import PreparedRequest, Response
from requests.structures import CaseInsensitiveDict

from models.options import CrawlOptions
from models.reasons import Reason
from models.version import VERSION
from tasks.fetch.adapter import REDIRECT_STATUSES
from tasks.fetch.codings import ACCEPT_ENCODING
from tasks.policy.referrers import after_redirect, has_referrer
from tasks.policy.requests import crawl_headers, harmless
from tasks.policy.robots import PRODUCT_TOKEN
from tasks.policy.urls import Resolver, Url

PROMPT_REFRESH_SECONDS = 5
LEAST_CONTENT = 200  # characters. A page with more, like a download's, is no redirect even if its script moves on.
_REFRESH = re.compile(
    r"\s*(?=[0-9.])([0-9]*+)[0-9.]*+(?:$|(?=[\s;,])\s*+[;,]?\s*+(?:url\s*=\s*)?(.*))", re.I | re.S | re.A
)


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
        headers = {
            name: after_redirect(value, self.url, target) if name.lower() == "referer" else value
            for name, value in (headers or {}).items()
        }
        return HttpRequest(target, method, headers or None, body)


class Exchange(NamedTuple):
    started: float = 0.0
    seconds: float = 0.0
    response: Response | None = None
    reason: Reason | None = None  # why there is no usable response
    detail: str | None = None
    during_outage: bool = False  # the host's fault and not the URL's, so it costs no attempt
    is_local: bool = False  # our own fault, so it costs no attempt and says nothing of the host


def user_agent(options: CrawlOptions) -> str:
    return options.user_agent or f"{PRODUCT_TOKEN}/{VERSION}"


def with_referrer(headers: dict[str, str] | None, value: str, options: CrawlOptions) -> dict[str, str] | None:
    """The request's or the crawl's own Referer wins. An empty value stands for none."""
    if has_referrer(headers) or (options.headers and has_referrer(crawl_headers(options.headers).public)):
        return headers
    return {"Referer": value, **(headers or {})}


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
            "Accept-Language": "en-US,en;q=0.9,*;q=0.5",  # without the star, a site with no English may answer 406
        }
    )
    if options.headers:
        request.headers.update(crawl_headers(options.headers).public)
    if headers:
        request.headers.update(headers)
    for name in ("Referer", "Accept-Language") if headers or options.headers else ():
        if request.headers.get(name) == "":
            del request.headers[name]
    return request


def as_sent(header: str) -> str:
    """Browsers escape a header's own bytes, whatever encoding they are in."""
    return re.sub(r"[\x80-\xff]", lambda byte: f"%{ord(byte[0]):02X}", header)


def redirect_target(url: Url, response: Response, *, routes: bool = False) -> Url | None:
    """With `routes`, it has the hash route of the Location, or that of the URL if the Location has no fragment."""
    location = response.headers.get("location")
    if response.status_code not in REDIRECT_STATUSES or location is None:
        return None
    target = Resolver(url).resolve(location := as_sent(location))
    return target.with_route_of(location if "#" in location else url.route) if target and routes else target


def parse_refresh(content: str) -> tuple[float, str] | None:
    """The seconds and the reference, by HTML's steps for a declarative refresh."""
    if not (match := _REFRESH.match(content)):
        return None
    reference = match[2] or ""
    if reference[:1] in ("'", '"'):
        reference = reference[1:].partition(reference[0])[0]
    return float(match[1] or 0), reference


def refresh_targets(
    url: Url, resolver: Resolver, response: Response, refreshes: list[tuple[str, bool]]
) -> tuple[Url | None, list[str]]:
    """The URL that the page promptly moves on to, which counts as a redirect, and those of its other refreshes."""
    header = response.headers.get("refresh")
    stated = ([(as_sent(header), False)] if header else []) + refreshes
    onward, others = None, []
    for content, is_for_noscript in stated:
        seconds, reference = parse_refresh(content) or (0, "")
        if reference and (target := resolver.resolve(reference)) and target != url:
            if onward is None and seconds <= PROMPT_REFRESH_SECONDS and not is_for_noscript:
                onward = target
            else:
                others.append(target.href)
    return onward, others
