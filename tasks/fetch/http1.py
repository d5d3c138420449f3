"""HTTP/1.1 messages (RFC 9112), read as leniently as a browser reads them."""

import contextlib
import re
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from tasks.fetch.connection import ClosedEarly, Connection
from tasks.fetch.failures import BadResponse
from tasks.policy.urls import Url

_STATUS_LINE = re.compile(rb"\s*HTTP/(\d(?:\.\d)?)\s+([1-9]\d\d)(?!\d)\s*(.*)", re.IGNORECASE | re.DOTALL)
_CHUNK_SIZE = re.compile(rb"\s*([0-9a-fA-F]{1,15})\s*(?:;.*)?", re.DOTALL)
_MAX_HEAD_BYTES = 512 * 1024
_FIRST_WINS = frozenset({"location", "retry-after", "date", "refresh"})
_ONE_TO_A_LINE = frozenset({"set-cookie", "x-robots-tag"})  # commas mean something else in these


class Head(NamedTuple):
    status: int
    phrase: str
    headers: dict[str, str]  # names in lower case; values as Latin-1, which keeps their bytes
    keep_alive: bool


def request_bytes(method: str, url: Url, headers: Mapping[str, str], body: bytes, *, to_proxy: bool) -> bytes:
    lines = [f"{method} {url.href if to_proxy else url.target} HTTP/1.1", f"Host: {url.origin.partition('://')[2]}"]
    lines += [f"{name}: {value}" for name, value in headers.items() if name.lower() != "content-length"]
    if body or method in ("POST", "PUT", "PATCH"):
        lines.append(f"Content-Length: {len(body)}")
    if any("\r" in line or "\n" in line for line in lines):
        raise ValueError("a request header holds a line break")
    # An encoding error would quote the headers, secrets and all.
    return "\r\n".join([*lines, "", ""]).encode("latin-1", "replace") + body


def read_head(connection: Connection) -> Head:
    """The final response's head; interim ones, like 103, are passed over."""
    while True:
        line = connection.read_line()
        if connection.received > _MAX_HEAD_BYTES:
            raise BadResponse("the response never began")
        if not line:
            continue
        match = _STATUS_LINE.fullmatch(line)
        if match is None:
            raise BadResponse(f"not an HTTP response: {line[:60]!r}")
        status, headers = int(match[2]), _read_headers(connection)
        if status >= 200:
            wish = headers.get("connection", "").lower()
            keep_alive = "close" not in wish and (match[1] == b"1.1" or "keep-alive" in wish)
            return Head(status, match[3].decode("latin-1"), headers, keep_alive)


def _read_headers(connection: Connection) -> dict[str, str]:
    headers: dict[str, str] = {}
    name, size = "", 0
    while line := connection.read_line().decode("latin-1").replace("\0", " ").replace("\r", " "):
        if (size := size + len(line)) > _MAX_HEAD_BYTES:
            raise BadResponse("the headers are too large")
        if line[0] in " \t":
            if name in headers:
                headers[name] += " " + line.strip(" \t")
            continue
        name, colon, value = line.partition(":")
        name, value = name.strip().lower(), value.strip(" \t")
        if not colon:
            continue
        if name not in headers:
            headers[name] = value
        elif name not in _FIRST_WINS:
            headers[name] += ("\n" if name in _ONE_TO_A_LINE else ", ") + value
    return headers


def is_chunked(head: Head) -> bool:
    return "chunked" in head.headers.get("transfer-encoding", "").lower()


def is_whole_range(head: Head) -> bool:
    span = re.fullmatch(r"bytes 0-([0-9]{1,18})/([0-9]{1,18})", head.headers.get("content-range", ""))
    return span is not None and int(span[1]) + 1 == int(span[2])


def body_length(method: str, head: Head) -> int | None:
    """None when the body runs to its last chunk, or to the end of the connection."""
    if method == "HEAD" or head.status in (204, 304):
        return 0
    if is_chunked(head):
        return None
    lengths = {value.strip() for value in head.headers.get("content-length", "").split(",")}
    if len(lengths) > 1:
        raise BadResponse("the response has several lengths")
    length = lengths.pop()
    return int(length) if length.isascii() and length.isdigit() and len(length) < 19 else None


def read_body(connection: Connection, head: Head, length: int | None) -> Iterator[bytes]:
    try:
        if length is not None:
            yield from read_exactly(connection, length)
        elif is_chunked(head):
            yield from _read_chunks(connection)
        else:
            yield from iter(connection.read, b"")
    except ClosedEarly:
        raise BadResponse("the body was cut short") from None


def read_exactly(connection: Connection, length: int) -> Iterator[bytes]:
    while length:
        data = connection.read(length)
        if not data:
            raise ClosedEarly
        length -= len(data)
        yield data


def _read_chunks(connection: Connection) -> Iterator[bytes]:
    while True:
        match = _CHUNK_SIZE.fullmatch(connection.read_line())
        if match is None:
            raise BadResponse("a chunk has no size")
        if not (size := int(match[1], 16)):
            with contextlib.suppress(ClosedEarly):  # the body is whole, whatever follows
                _read_headers(connection)
            return
        yield from read_exactly(connection, size)
        if connection.read_line():
            raise BadResponse("a chunk is longer than its size")
