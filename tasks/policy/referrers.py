"""What a request's Referer may tell of the page that led to it (W3C Referrer Policy)."""

from collections.abc import Mapping

from tasks.policy.urls import Url, split

DEFAULT_POLICY = "strict-origin-when-cross-origin"
_MAX_LENGTH = 4096
_NOTHING, _ORIGIN, _URL = range(3)
# What goes to the same origin, to another, and from https to http.
_POLICIES = {
    "no-referrer": (_NOTHING, _NOTHING, _NOTHING),
    "same-origin": (_URL, _NOTHING, _NOTHING),
    "strict-origin": (_ORIGIN, _ORIGIN, _NOTHING),
    "origin": (_ORIGIN, _ORIGIN, _ORIGIN),
    DEFAULT_POLICY: (_URL, _ORIGIN, _NOTHING),
    "origin-when-cross-origin": (_URL, _ORIGIN, _ORIGIN),
    "no-referrer-when-downgrade": (_URL, _URL, _NOTHING),
    "unsafe-url": (_URL, _URL, _URL),
}
_OLD_NAMES = {
    "never": "no-referrer",
    "default": DEFAULT_POLICY,
    "always": "unsafe-url",
    "origin-when-crossorigin": "origin-when-cross-origin",
}


def page_policy(header: str, meta: str = "") -> str:
    """The last one that is known, in the Referrer-Policy header and then the meta tags. Both are lists with commas."""
    if not (header or meta):
        return DEFAULT_POLICY
    names = [name.strip() for name in header.lower().split(",")]
    names += [_OLD_NAMES.get(name, name) for name in map(str.strip, meta.lower().split(","))]
    return next((name for name in reversed(names) if name in _POLICIES), DEFAULT_POLICY)


def referrer(page: Url, target: Url, policy: str = DEFAULT_POLICY) -> str:
    """Empty if none may be sent."""
    is_downgrade = page.scheme == "https" and target.scheme == "http"
    told = _POLICIES[policy][0 if page.origin == target.origin else 2 if is_downgrade else 1]
    if told == _URL and len(href := page.without_route.href) <= _MAX_LENGTH:
        return href
    return "" if told == _NOTHING else page.origin + "/"


def after_redirect(value: str, source: Url, target: Url) -> str:
    """It is cut down when a redirect leaves the page's origin, or https."""
    page = split(value)
    if page and (page.origin == source.origin != target.origin or (source.scheme, target.scheme) == ("https", "http")):
        return referrer(page, target)
    return value


def has_referrer(headers: Mapping[str, str] | None) -> bool:
    return headers is not None and "referer" in map(str.lower, headers)
