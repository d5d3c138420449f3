"""What a user's own method and headers must look like to be sent."""

import functools
import re
from typing import NamedTuple

_TOKEN = re.compile(r"[!#$%&'*+.^_`|~0-9A-Za-z-]+")
_VALUE = re.compile(r"[\t\x20-\x7e\x80-\xff]*")  # as RFC 9110 allows, so the bytes of UTF-8 pass
_FRAMING = frozenset({"host", "content-length", "transfer-encoding", "connection", "upgrade", "expect"})
_OF_THE_PROTOCOL = re.compile(r"if-.*|range|origin|content-length|x-requested-with", re.IGNORECASE)
_SECRET_NAME = rb"(?:pass(?:word|wd)?|pwd|secret|api[_-]?key|(?:access|refresh|auth)[_-]?token)"
_SECRET_FIELD = re.compile(
    rb'(%b(?:%%5D)?=)[^&]*|(%b"\s*:\s*")(?:[^"\\]|\\.)*+' % (_SECRET_NAME, _SECRET_NAME), re.IGNORECASE
)
_CREDENTIAL = re.compile(r"auth|cookie|token|key|session|secret|pass|jwt|login|user", re.IGNORECASE)
_HARMLESS = re.compile(r"accept(-.*)?|user-agent|from|referer|dnt|cache-control|pragma|content-type|sec-.*", re.I)


class CrawlHeaders(NamedTuple):
    public: dict[str, str]
    private: dict[str, str]  # any header that is not known to be harmless may be a credential
    has_credentials: bool  # one of those is named like one


def complaint(method: str, headers: object) -> str | None:
    if not _TOKEN.fullmatch(method) or method.upper() == "CONNECT":
        return "method must be an HTTP method, like GET or POST"
    if headers is None:
        return None
    if not isinstance(headers, dict):
        return "headers must be a JSON object"
    for name, value in headers.items():
        if not _TOKEN.fullmatch(name) or name.lower() in _FRAMING:
            return f"the header {name[:100]!r} cannot be set"
        if not isinstance(value, str) or not _VALUE.fullmatch(value):
            return f"the header {name[:100]!r} must have one line of Latin-1 text as its value"
    return None


def harmless(headers: dict[str, str]) -> dict[str, str]:
    return {name: value for name, value in headers.items() if _HARMLESS.fullmatch(name)}


@functools.lru_cache(maxsize=64)
def crawl_headers(lines: tuple[str, ...]) -> CrawlHeaders:
    pairs = (line.partition(":") for line in lines)
    headers = {name: value.strip() for name, _, value in pairs if not complaint("GET", {name: value})}
    public = harmless(headers)
    private = {name: value for name, value in headers.items() if name not in public}
    return CrawlHeaders(public, private, any(map(_CREDENTIAL.search, private)))


def without_cookie_values(headers: dict[str, str]) -> dict[str, str]:
    """A response's headers, fit to be stored and exported."""
    if "set-cookie" not in headers:
        return headers
    return headers | {"set-cookie": re.sub(r"(?m)^([^;=\n]*=)?[^;\n]*", r"\1...", headers["set-cookie"])}


def without_secrets(headers: dict[str, str]) -> dict[str, str]:
    return {name: value for name, value in headers.items() if _is_no_secret(name)}


@functools.lru_cache(maxsize=256)
def _is_no_secret(name: str) -> bool:
    return bool(_HARMLESS.fullmatch(name) or _OF_THE_PROTOCOL.fullmatch(name))


def without_passwords(body: bytes) -> bytes:
    """A form or a JSON body, with `...` in the fields that are named like a credential."""
    return _SECRET_FIELD.sub(rb"\1\2...", body)
