"""What HTTP/1.1 and HTTP/2 have in common (RFC 9110): a request, a response's head, and the steps between them."""

import re
from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple, Protocol

from tasks.fetch.failures import BadResponse
from tasks.policy.urls import Url

MAX_HEAD_BYTES = 512 * 1024
_FIRST_WINS = frozenset({"location", "retry-after", "date", "refresh"})
_ONE_TO_A_LINE = frozenset({"set-cookie", "x-robots-tag"})  # commas mean something else in these


class Message(NamedTuple):
    method: str
    url: Url
    headers: list[tuple[str, str]]
    body: bytes

    @classmethod
    def of(cls, method: str, url: Url, headers: Mapping[str, object], body: bytes) -> "Message":
        fields = [(name, str(value)) for name, value in headers.items() if name.lower() != "content-length"]
        if body or method in ("POST", "PUT", "PATCH"):
            fields.append(("Content-Length", str(len(body))))
        text = "".join([method, url.href, *map("".join, fields)])
        if "\r" in text or "\n" in text:
            raise ValueError("a request header holds a line break")
        return cls(method, url, fields, body)

    @property
    def is_repeatable(self) -> bool:
        return self.method in ("GET", "HEAD")


class Head(NamedTuple):
    status: int
    phrase: str
    headers: dict[str, str]  # names in lower case; values as Latin-1, which keeps their bytes


class Transfer(Protocol):
    """One request and its response, on a connection."""

    time_left: Callable[[], float]

    @property
    def has_answer(self) -> bool:
        """Whether any of the response has come."""

    def send(self, message: Message) -> None: ...

    def read_head(self) -> Head:
        """The final response's. Interim ones, like 103, are passed over."""

    def body_length(self, head: Head) -> int | None: ...

    def body_in_memory(self, length: int) -> bytes | None:
        """The body, if all of it has come already."""

    def read_body(self, head: Head, length: int | None) -> Iterator[bytes]: ...

    def finish(self) -> bool:
        """Returns whether the connection can take another request."""


def encode(text: str) -> bytes:
    """An encoding error would quote the headers, secrets and all."""
    return text.encode("latin-1", "replace")


def decode(field: bytes) -> str:
    return field.decode("latin-1").replace("\0", " ").replace("\r", " ").replace("\n", " ")


def add_header(headers: dict[str, str], name: str, value: str) -> None:
    if name not in headers:
        headers[name] = value
    elif name not in _FIRST_WINS:
        headers[name] += ("\n" if name in _ONE_TO_A_LINE else ", ") + value


def is_whole_range(head: Head) -> bool:
    span = re.fullmatch(r"bytes 0-([0-9]{1,18})/([0-9]{1,18})", head.headers.get("content-range", ""))
    return span is not None and int(span[1]) + 1 == int(span[2])


def has_no_body(method: str, head: Head) -> bool:
    return method == "HEAD" or head.status in (204, 304)


def content_length(head: Head) -> int | None:
    lengths = {value.strip() for value in head.headers.get("content-length", "").split(",")}
    if len(lengths) > 1:
        raise BadResponse("the response has several lengths")
    length = lengths.pop()
    return int(length) if length.isascii() and length.isdigit() and len(length) < 19 else None
