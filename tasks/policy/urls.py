"""The one URL normaliser, and a request's identity."""

import codecs
import hashlib
import ipaddress
import re
from collections.abc import Iterable
from typing import NamedTuple

import ada_url

MAX_URL_LENGTH = 8192
_MAX_HOST_LENGTH = 253
_CACHED_LENGTH = 300  # longer links are rare, and would let one site fill the cache with megabytes
_CACHED_LINKS = 20_000
_NO_BASE = "about:blank"
_PARTS = re.compile(r"(https?)://(?:[^/@]*@)?(\[[^\]]*\]|[^/:]+)(?::([0-9]+))?(/[^#]*)")
_ABSOLUTE = re.compile(r"https?://[^/\\\s]")


class Url(NamedTuple):
    """A normalised http or https URL, without credentials. It has a fragment only if that was kept as its route."""

    href: str
    scheme: str
    host: str
    port: str  # empty for the scheme's default
    target: str  # path and query, as they go on the wire
    route: str = ""  # a hash route, like `#/cart`. It ends `href`, and only a browser gets to see it

    @property
    def domain(self) -> str:
        return self.host.rstrip(".")

    @property
    def origin(self) -> str:
        return self.href[: -len(self.target) - len(self.route)]

    @property
    def authority(self) -> str:
        return f"{self.host}:{self.port}" if self.port else self.host

    @property
    def port_number(self) -> int:
        return int(self.port or (443 if self.scheme == "https" else 80))

    @property
    def path(self) -> str:
        return self.target.partition("?")[0]

    @property
    def without_route(self) -> "Url":
        return self._replace(href=self.href[: -len(self.route)], route="") if self.route else self

    def with_route_of(self, reference: str) -> "Url":
        """With the hash route that the reference has, or with none."""
        url, route = self.without_route, _route_in(reference) if "#" in reference else ""
        return url._replace(href=url.href + route, route=route) if route else url


def _route_in(reference: str) -> str:
    """`#/` is what an app shows without a route, `#!` leads nowhere, and a second `#` names a place in the page."""
    fragment = reference.split("#", 2)[1]
    if not fragment.startswith(("/", "!")):
        return ""
    try:
        route = ada_url.join_url(_NO_BASE, "#" + fragment).removeprefix(_NO_BASE)
    except ValueError:
        return ""
    return "" if route in ("#/", "#!", "#!/") else route


def split(href: str) -> Url | None:
    """For text that the WHATWG parser has already serialised. Any fragment is dropped, so it is fit for the wire."""
    match = _PARTS.match(href)
    if match is None:
        return None
    scheme, host, port, target = match.groups("")
    if not 0 < len(host.rstrip(".")) <= _MAX_HOST_LENGTH or len(host) > _MAX_HOST_LENGTH + 1:
        return None
    return Url(f"{scheme}://{host}{':' if port else ''}{port}{target}", scheme, host, port, target)


def split_routed(href: str) -> Url | None:
    """For a URL that was stored, whose hash route is part of its identity."""
    url = split(href)
    return url.with_route_of(href) if url and "#" in href else url


def _join(base: str, reference: str) -> Url | None:
    try:
        return split(ada_url.join_url(base, reference))
    except ValueError:
        return None


class _Joined:
    """Resolved links, by base and then by reference. Threads share it without a lock: a race only costs an entry."""

    def __init__(self) -> None:
        self._by_base: dict[str, dict[str, Url]] = {}
        self._size = 0

    def under(self, base: str) -> dict[str, Url]:
        return self._by_base.get(base) or {}

    def keep(self, base: str, reference: str, url: Url) -> None:
        if self._size >= _CACHED_LINKS:
            self._by_base, self._size = {}, 0
        self._by_base.setdefault(base, {})[reference] = url
        self._size += 1


_joined = _Joined()


def normalise(text: str) -> Url | None:
    """None unless `text` is an absolute http or https URL."""
    return _join(_NO_BASE, text)


def _character_reference(error: UnicodeError) -> tuple[str, int]:
    assert isinstance(error, UnicodeEncodeError)
    return "".join(f"%26%23{ord(character)}%3B" for character in error.object[error.start : error.end]), error.end


codecs.register_error("pgcrawl.reference", _character_reference)


def _encode_query(reference: str, encoding: str) -> str:
    before, _, query = reference.partition("?")
    encoded = re.sub("[\t\n\r]", "", query).encode(encoding, "pgcrawl.reference")
    # The URL parser escapes the ASCII bytes that need it, but would take a # for the start of a fragment.
    return f"{before}?" + "".join(chr(byte) if byte < 0x80 and byte != 0x23 else f"%{byte:02X}" for byte in encoded)


class Resolver:
    """Resolves one page's links. Most repeat, so each is cached under as little of the base as it needs."""

    def __init__(self, base: Url, encoding: str = "utf-8") -> None:
        """`encoding` is Python's name for the page's, in which a browser sends a link's query."""
        self._base, self._encoding = base.without_route, "utf-8" if encoding.startswith("utf") else encoding
        origin, path = base.origin, base.path
        # The mark keeps what is under the root apart from what is relative to it as a folder.
        self._root, self._folder = origin + "/#", origin + path[: path.rindex("/") + 1]

    def resolve_all(self, references: Iterable[str]) -> list[Url | None]:
        rooted, relative, absolute = (_joined.under(base).get for base in (self._root, self._folder, _NO_BASE))
        return [rooted(one) or relative(one) or absolute(one) or self.resolve(one) for one in references]

    def resolve(self, written: str) -> Url | None:
        reference, has_fragment, _ = written.partition("#")
        needs_encoding = not reference.isascii() and "?" in reference
        if needs_encoding and self._encoding != "utf-8":
            reference = _encode_query(reference, self._encoding)
        if has_fragment and reference[-1:] <= " ":
            # Without the fragment, a space at the end would be trimmed instead of escaped.
            return _join(self._base.href, reference + "#") if reference else self._base
        first = reference[:1]
        if first == "/":
            base = self._root
        elif _ABSOLUTE.match(reference):
            base = _NO_BASE
        elif first <= " " or first == "?" or ":" in reference:
            return _join(self._base.href, reference)
        else:
            base = self._folder
        if known := _joined.under(base).get(written):
            return known
        url = _join(base, reference)
        if url and not needs_encoding and len(base) + len(written) <= _CACHED_LENGTH:
            _joined.keep(base, written, url)
        return url


class RouteResolver(Resolver):
    """For links that a browser will open, to which each hash route is a page of its own."""

    def __init__(self, base: Url, encoding: str = "utf-8") -> None:
        super().__init__(base, encoding)
        self._page = base

    def _routed(self, url: Url, written: str) -> Url:
        is_place_in_page = written[0] == "#" and not written.startswith(("#/", "#!/")) and not _route_in(written)
        return self._page if is_place_in_page else url.with_route_of(written)

    def resolve_all(self, references: Iterable[str]) -> list[Url | None]:
        written = list(references)
        found = zip(written, super().resolve_all(written), strict=True)
        return [self._routed(url, one) if url and "#" in one else url for one, url in found]

    def resolve(self, written: str) -> Url | None:
        url = super().resolve(written)
        return self._routed(url, written) if url and "#" in written else url


def resolver_for(url: Url, base: str | None = None, encoding: str = "utf-8", *, routes: bool = False) -> Resolver:
    """For a page's links. `base` is what the page states as its base, and `routes` keeps hash routes."""
    stated = Resolver(url, encoding).resolve(base) if base else None
    return (RouteResolver if routes else Resolver)(stated or url, encoding)


def request_digest(method: str, href: str, body: bytes | None = None) -> str:
    """Stored in every frontier row, so it can never change."""
    return hashlib.sha256(f"{method} {href}\n".encode() + (body or b"")).hexdigest()[:32]


def literal_address(domain: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
    if not (domain[-1:].isdigit() or ":" in domain):
        return None
    try:
        return ipaddress.ip_address(domain.strip("[]"))
    except ValueError:
        return None


def is_loopback(host: str) -> bool:
    address = literal_address(host)
    return address.is_loopback if address else host == "localhost"
