"""HTTP/1.1 (RFC 9112), read as leniently as a browser reads it."""

import contextlib
import re
from collections.abc import Callable, Iterator

from tasks.fetch.connection import ClosedEarly, Connection
from tasks.fetch.failures import BadResponse
from tasks.fetch.message import MAX_HEAD_BYTES, Head, Message, add_header, content_length, decode, encode, has_no_body

_STATUS_LINE = re.compile(rb"\s*HTTP/(\d(?:\.\d)?)\s+([1-9]\d\d)(?!\d)\s*(.*)", re.IGNORECASE | re.DOTALL)
_CHUNK_SIZE = re.compile(rb"\s*([0-9a-fA-F]{1,15})\s*(?:;.*)?", re.DOTALL)


class Http1Transfer:
    def __init__(self, connection: Connection, time_left: Callable[[], float], *, to_proxy: bool = False) -> None:
        self._connection, self._to_proxy = connection, to_proxy
        self._method = ""
        self._keep_alive = self._is_whole = False
        self.time_left = time_left

    @property
    def time_left(self) -> Callable[[], float]:
        return self._connection.tcp.time_left

    @time_left.setter
    def time_left(self, time_left: Callable[[], float]) -> None:
        self._connection.tcp.time_left = time_left

    @property
    def has_answer(self) -> bool:
        return self._connection.received > 0

    def send(self, message: Message) -> None:
        self._method, target = message.method, message.url.href if self._to_proxy else message.url.target
        lines = [f"{message.method} {target} HTTP/1.1", f"Host: {message.url.authority}"]
        lines += map(": ".join, message.headers)
        self._connection.write(encode("\r\n".join([*lines, "", ""])) + message.body)

    def read_head(self) -> Head:
        head, self._keep_alive = read_head(self._connection)
        return head

    def body_length(self, head: Head) -> int | None:
        """None when the body runs to its last chunk, or to the end of the connection."""
        if has_no_body(self._method, head):
            return 0
        return None if _is_chunked(head) else content_length(head)

    def body_in_memory(self, length: int) -> bytes | None:
        if length > self._connection.unread:
            return None
        self._is_whole = True
        return self._connection.read(length) if length else b""

    def read_body(self, head: Head, length: int | None) -> Iterator[bytes]:
        try:
            if length is not None:
                yield from read_exactly(self._connection, length)
            elif _is_chunked(head):
                yield from _read_chunks(self._connection)
            else:
                self._keep_alive = False
                yield from iter(self._connection.read, b"")
        except ClosedEarly:
            raise BadResponse("the body was cut short") from None
        self._is_whole = True

    def finish(self) -> bool:
        # Some servers send a body after HEAD, which the next response would begin with.
        is_clean = self._is_whole and not self._connection.unread and self._method != "HEAD"
        self._connection.forget_unread()
        return self._keep_alive and is_clean


def read_head(connection: Connection) -> tuple[Head, bool]:
    """The final response's head, and whether the server keeps the connection alive."""
    while True:
        line = connection.read_line()
        if connection.received > MAX_HEAD_BYTES:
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
            return Head(status, match[3].decode("latin-1"), headers), keep_alive


def _read_headers(connection: Connection) -> dict[str, str]:
    headers: dict[str, str] = {}
    name, size = "", 0
    while line := decode(connection.read_line()):
        if (size := size + len(line)) > MAX_HEAD_BYTES:
            raise BadResponse("the headers are too large")
        if line[0] in " \t":
            if name in headers:
                headers[name] += " " + line.strip(" \t")
            continue
        name, colon, value = line.partition(":")
        name = name.strip().lower()
        if colon:
            add_header(headers, name, value.strip(" \t"))
    return headers


def _is_chunked(head: Head) -> bool:
    return "chunked" in head.headers.get("transfer-encoding", "").lower()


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
