"""Where a response redirects or refreshes to."""

import re

from requests import Response

from tasks.fetch.adapter import REDIRECT_STATUSES
from tasks.policy.urls import Resolver, Url

PROMPT_REFRESH_SECONDS = 5
LEAST_CONTENT = 200  # characters. A page with more, like a download's, is no redirect even if its script moves on.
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
