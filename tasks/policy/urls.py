"""The one URL normaliser, and a request's identity."""

import functools
import hashlib
import ipaddress
import re
from typing import NamedTuple

import ada_url

MAX_URL_LENGTH = 8192
_MAX_HOST_LENGTH = 253
_CACHED_LENGTH = 300  # longer links are rare, and would let one site fill the cache with megabytes
_PARTS = re.compile(r"(https?)://(?:[^/@]*@)?(\[[^\]]*\]|[^/:]+)(?::([0-9]+))?(/[^#]*)")
_ABSOLUTE = re.compile(r"https?://[^/\\\s]")


class Url(NamedTuple):
    """A normalised http or https URL, without credentials or fragment."""

    href: str
    scheme: str
    host: str
    port: str  # empty for the scheme's default
    target: str  # path and query, as they go on the wire

    @property
    def domain(self) -> str:
        return self.host.rstrip(".")

    @property
    def origin(self) -> str:
        return self.href[: -len(self.target)]

    @property
    def path(self) -> str:
        return self.target.partition("?")[0]


def split(href: str) -> Url | None:
    """For text that the WHATWG parser has already serialised."""
    match = _PARTS.match(href)
    if match is None:
        return None
    scheme, host, port, target = match.groups("")
    if not 0 < len(host.rstrip(".")) <= _MAX_HOST_LENGTH or len(host) > _MAX_HOST_LENGTH + 1:
        return None
    return Url(f"{scheme}://{host}{':' if port else ''}{port}{target}", scheme, host, port, target)


def _join(base: str, reference: str) -> Url | None:
    try:
        return split(ada_url.join_url(base, reference))
    except ValueError:
        return None


_join_cached = functools.lru_cache(maxsize=20_000)(_join)


def normalise(text: str) -> Url | None:
    """None unless `text` is an absolute http or https URL."""
    return _join("about:blank", text)


class Resolver:
    """Resolves one page's links. Most repeat, so each is cached under as little of the base as it needs."""

    def __init__(self, base: Url) -> None:
        self._base = base
        self._root = base.origin + "/"
        self._folder = base.origin + base.path[: base.path.rindex("/") + 1]

    def resolve(self, reference: str) -> Url | None:
        reference, has_fragment, _ = reference.partition("#")
        if has_fragment and reference[-1:] <= " ":
            # Without the fragment, a space at the end would be trimmed instead of escaped.
            return _join(self._base.href, reference + "#") if reference else self._base
        first = reference[:1]
        if first == "/":
            base = self._root
        elif _ABSOLUTE.match(reference):
            base = "about:blank"
        elif first <= " " or first == "?" or ":" in reference:
            base = self._base.href
        else:
            base = self._folder
        return (_join_cached if len(base) + len(reference) <= _CACHED_LENGTH else _join)(base, reference)


def request_digest(method: str, href: str, body: bytes | None = None) -> str:
    """Stored in every frontier row, so it can never change."""
    return hashlib.sha256(f"{method} {href}\n".encode() + (body or b"")).hexdigest()[:32]


def literal_address(domain: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
    try:
        return ipaddress.ip_address(domain.strip("[]"))
    except ValueError:
        return None
