"""What passes between a worker and a spider's process. None of it needs the spider's code to be read."""

from collections.abc import Iterable
from enum import StrEnum
from typing import Any, NamedTuple

from models.records import Items

DEFAULT_CALLBACK = "parse"


class Source(NamedTuple):
    """Where a spider's code is: in a file, a folder or a module, or in a pickle for a class that no file holds."""

    location: str
    is_pickle: bool = False
    search_path: tuple[str, ...] = ()
    folder: str | None = None  # to work in


class SpiderRequest(NamedTuple):
    """A spider's request, as the frontier stores it."""

    url: str
    method: str = "GET"
    headers: dict[str, str] | None = None
    body: bytes | None = None
    callback: str | None = None
    errback: str | None = None
    meta: str | None = None  # JSON
    priority: int = 0


class Answer(NamedTuple):
    status: int
    headers: dict[str, str]
    body: bytes
    screenshot: bytes | None = None


class Purpose(StrEnum):
    CALLBACK = "callback"
    ERRBACK = "errback"
    LOGIN = "login"
    CHECK_LOGIN = "check_login"


class Call(NamedTuple):
    purpose: Purpose
    request: SpiderRequest | None = None
    answer: Answer | None = None
    reason: str | None = None  # for an errback
    detail: str | None = None


RequestGroup = tuple[SpiderRequest, list[str]]  # requests in a row that differ only in their URLs


class Output(NamedTuple):
    items: Items = b"[]"
    request_groups: Iterable[RequestGroup] = ()
    session_headers: dict[str, str] | None = None
    is_logged_out: bool = False

    @property
    def requests(self) -> list[SpiderRequest]:
        return [request._replace(url=url) for request, urls in self.request_groups for url in urls]


class Launch(NamedTuple):
    """The spider that a process loads, and the `seconds` that each of its callbacks may take."""

    source: Source
    name: str
    arguments: dict[str, Any]
    seconds: float


class Profile(NamedTuple):
    login_domain: str | None = None
    handled_statuses: tuple[int, ...] = ()


class SpiderError(Exception):
    """A spider's code failed. The message has the traceback."""


class CallbackTimeout(SpiderError):
    pass


class SpiderUnavailable(Exception):
    """The spider cannot be loaded here, which is no fault of any URL."""
