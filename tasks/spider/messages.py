"""What passes between a worker and a spider's process. None of it needs the spider's code to be read."""

from collections.abc import Iterable
from enum import StrEnum
from typing import Any, NamedTuple

from models.action_results import ActionResults
from models.records import Items

DEFAULT_CALLBACK = "parse"
LONGER_WITHOUT_PAGE = 20  # times `Launch.seconds`: as it closes, a spider may write out all that it has gathered


class Source(NamedTuple):
    """Where a spider's code is: in a file, a folder or a module, or in a pickle for a class that no file holds."""

    location: str  # or the name of a Scrapy spider, whose project `folder` is in
    is_pickle: bool = False
    search_path: tuple[str, ...] = ()
    folder: str | None = None  # to work in
    environment: tuple[tuple[str, str | None], ...] = ()  # variables to set, or with None to unset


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
    repeat: str = ""  # part of its identity, so requests that differ only in this are each fetched


class Prepared(NamedTuple):
    """What to send. The URL must be on the host of the request that it was prepared from."""

    method: str
    url: str
    headers: dict[str, str]
    body: bytes | None = None
    proxy: str | None = None  # None leaves this and the next two to the crawl's options
    timeout: float | None = None
    retries: int | None = None
    meta: str | None = None  # the worker only hands it back, in `Call.prepared`
    is_seed: bool = False  # of a download that the spider chose as it started: like a seed's, its host may be private


class Answer(NamedTuple):
    """Header names are in lower case, and the body is decoded.

    For a spider that `handles_http`, Content-Encoding is left out. Set-Cookie has one line for each value, and
    commas join the values of other repeated headers.
    """

    status: int
    headers: dict[str, str]
    body: bytes
    screenshot: bytes | None = None
    actions: ActionResults | None = None


class Downloaded(NamedTuple):
    """The response to one of `Output.downloads`, whatever its status, or the reason why there is none."""

    answer: Answer | None
    reason: str | None = None
    detail: str | None = None


class Purpose(StrEnum):
    CALLBACK = "callback"
    ERRBACK = "errback"
    LOGIN = "login"
    CHECK_LOGIN = "check_login"
    PREPARE = "prepare"  # before each attempt. An Output without `prepared` is the URL's result, and nothing is sent
    START = "start"  # repeated while `has_more`. A new process gets it again, from position 0, before any other call
    IDLE = "idle"  # no URL is left. Repeated for as long as it gives new requests or `has_more`
    CLOSE = (
        "close"  # the last call. With the reason "shutdown" the run goes on in another process, and no Output counts
    )
    RESUME = "resume"  # goes on with the call that gave `downloads`. Other calls may come in between


class Call(NamedTuple):
    purpose: Purpose
    request: SpiderRequest | None = None
    answer: Answer | None = None
    reason: str | None = None  # a `Reason` for ERRBACK. For CLOSE: finished, cancelled, max_pages, or as given
    detail: str | None = None
    prepared: Prepared | None = None  # what was sent for `request`. None if it was refused before PREPARE
    attempts: int = 0  # at `request` that failed before this one
    seconds: float = 0.0  # that the response took
    position: int = 0  # of START and IDLE: how many such calls came before it in the run
    token: str | None = None  # of RESUME: the `Output.token`
    downloaded: tuple[Downloaded, ...] = ()  # of RESUME: in the order of `Output.downloads`


RequestGroup = tuple[SpiderRequest, list[str]]  # requests in a row that differ only in their URLs


class Output(NamedTuple):
    items: Items = b"[]"
    request_groups: Iterable[RequestGroup] = ()
    session_headers: dict[str, str] | None = None
    is_logged_out: bool = False
    prepared: Prepared | None = None
    has_more: bool = False
    # Only with `one_process`. Redirects are not followed. Of an Output that has any, only `token` and `log` count.
    downloads: tuple[Prepared, ...] = ()
    token: str | None = None  # the call is not over, and gets RESUME. Without `downloads`, it only lets others pass
    close_reason: str | None = None  # ends the run early
    state: str | None = None  # JSON, if it has changed. It is saved with the page, and only with `one_process`
    log: str = ""  # what the call printed or logged
    error: str | None = None  # the traceback of what failed. As under Scrapy, what was yielded until then counts

    @property
    def requests(self) -> list[SpiderRequest]:
        return [request._replace(url=url) for request, urls in self.request_groups for url in urls]


class Launch(NamedTuple):
    """The spider that a process loads, and the `seconds` that each of its callbacks may take."""

    source: Source
    name: str
    arguments: dict[str, Any]
    seconds: float
    settings: dict[str, Any] | None = None  # the option `spider_settings`
    state: str | None = None  # the last `Output.state` that was saved in this run
    # The last that knows only of pages which are committed. `state` may also know of some that will come again.
    settled_state: str | None = None


class Profile(NamedTuple):
    login_domain: str | None = None
    handled_statuses: tuple[int, ...] = ()
    one_process: bool = False  # all of a run's calls go to one process. The crawl's option of this name must agree
    prepares: bool = False  # it gets PREPARE
    has_lifecycle: bool = False  # it gets START, IDLE and CLOSE. The crawl's option of this name must agree
    # It gets CALLBACK for every final response, whatever its status, and ERRBACK for every other failure, with or
    # without an errback. pgcrawl then follows no redirect or refresh, and sends and keeps no cookies, itself.
    handles_http: bool = False


class SpiderError(Exception):
    """A spider's code failed. The message has the traceback."""

    log = ""  # as in `Output`


class CallbackTimeout(SpiderError):
    pass


class SpiderUnavailable(Exception):
    """The spider cannot be loaded here, which is no fault of any URL."""
