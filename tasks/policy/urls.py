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
    def authority(self) -> str:
        return f"{self.host}:{self.port}" if self.port else self.host

    @property
    def port_number(self) -> int:
        return int(self.port or (443 if self.scheme == "https" else 80))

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
        self._base, self._encoding = base, "utf-8" if encoding.startswith("utf") else encoding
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
