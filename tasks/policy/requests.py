"""What a user's own method and headers must look like to be sent."""

import re

_TOKEN = re.compile(r"[!#$%&'*+.^_`|~0-9A-Za-z-]+")
_VALUE = re.compile(r"[\t\x20-\x7e\xa0-\xff]*")
_FRAMING = frozenset({"host", "content-length", "transfer-encoding", "connection", "upgrade", "expect"})
_SECRET = re.compile(r"auth|cookie|token|secret|key|password|session|signature", re.IGNORECASE)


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


def without_secrets(headers: dict[str, str]) -> dict[str, str]:
    return {name: value for name, value in headers.items() if not _SECRET.search(name)}
