"""Where a response redirects or refreshes to, and the request that follows from it."""

import re

from requests import Response

from models.records import Lease
from tasks.extract.document import visible_text
from tasks.fetch.adapter import REDIRECT_STATUSES
from tasks.policy.requests import harmless
from tasks.policy.urls import Resolver, Url

PROMPT_REFRESH_SECONDS = 5
LEAST_CONTENT = 200  # characters
_REFRESH = re.compile(
    r"\s*(?=[0-9.])([0-9]*+)[0-9.]*+(?:$|(?=[\s;,])\s*+[;,]?\s*+(?:url\s*=\s*)?(.*))", re.I | re.S | re.A
)


def _as_sent(header: str) -> str:
    """Browsers escape a header's own bytes, whatever encoding they are in."""
    return re.sub(r"[\x80-\xff]", lambda byte: f"%{ord(byte[0]):02X}", header)


def redirect_target(url: Url, response: Response) -> Url | None:
    location = response.headers.get("location")
    if response.status_code not in REDIRECT_STATUSES or location is None:
        return None
    return Resolver(url).resolve(_as_sent(location))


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
    stated = ([(_as_sent(header), False)] if header else []) + refreshes
    onward, others = None, []
    for content, is_for_noscript in stated:
        seconds, reference = parse_refresh(content) or (0, "")
        if reference and (target := resolver.resolve(reference)) and target != url:
            if onward is None and seconds <= PROMPT_REFRESH_SECONDS and not is_for_noscript:
                onward = target
            else:
                others.append(target.href)
    return onward, others


def is_only_a_stop(rendered: Response) -> bool:
    """For a page whose script moves on. One with content of its own, like a download's, is no redirect."""
    return len(visible_text(rendered.content.decode())) < LEAST_CONTENT


def next_hop(lease: Lease, url: Url, status: int, target: Url) -> Lease:
    """The same request for the target, as the Fetch standard changes it. What may be secret stays with its origin."""
    hop = lease._replace(url=target.href, hops=lease.hops + 1)
    if (status == 303 and lease.method != "HEAD") or (status in (301, 302) and lease.method == "POST"):
        kept = {name: value for name, value in (hop.headers or {}).items() if not name.lower().startswith("content-")}
        hop = hop._replace(method="GET", body=None, headers=kept or None)
    if hop.headers and target.origin not in (url.origin, url.origin.replace("http:", "https:", 1)):
        hop = hop._replace(headers=harmless(hop.headers) or None)
    return hop
