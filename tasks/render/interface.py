"""What a browser is asked to do, and what comes of it."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import NamedTuple, Protocol

from models.action_results import ActionResults
from models.reasons import Reason
from models.records import Cookie
from tasks.fetch.allowance import Hold
from tasks.policy.rendering import RenderOptions
from tasks.policy.urls import Url


class SubRequest(NamedTuple):
    """A request that a page makes."""

    url: Url
    kind: str  # the browser's word: script, stylesheet, xhr, fetch, image, document and so on
    method: str
    headers: dict[str, str]
    body: bytes | None
    page: Url  # the document that the tab shows


class Answer(NamedTuple):
    status: int
    headers: dict[str, str]
    body: bytes


class Arrival(NamedTuple):
    """The response to a tab's request for another page."""

    answer: Answer
    onward: SubRequest | None  # if it redirects


class Unreachable(Exception):
    """A tab cannot go to this page."""

    def __init__(self, url: Url, cause: str, *, may_pass: bool = False) -> None:
        super().__init__(cause)
        self.url, self.may_pass = url, may_pass


class SubRequestLoader(Protocol):
    def load(self, sub_request: SubRequest, hold: Hold, is_wanted: Callable[[], bool]) -> Answer | None:
        """Runs on a thread of its own. None if the request is refused or fails."""

    def navigate(self, sub_request: SubRequest, hold: Hold, is_wanted: Callable[[], bool]) -> Arrival:
        """As `load`, but it follows no redirect. Raises Unreachable."""

    def is_worth_waiting_for(self, sub_request: SubRequest) -> bool: ...

    def note_missing(self, sub_request: SubRequest, cause: str) -> None: ...


@dataclass(frozen=True)
class Job:
    url: Url
    document: Answer
    render_options: RenderOptions
    session: Hashable | None  # pages of one session may share a tab; with None, the page has one to itself
    user_agent: str
    cookies: Callable[[], list[Cookie]]  # asked once a tab is free
    seconds: float  # for the browser's own work, without the waits for sub-requests
    max_bytes: int
    sub_requests: SubRequestLoader
    is_called_off: Callable[[], bool]


class Rendering(NamedTuple):
    html: str | None  # None if its actions led to a file
    is_cut_short: bool  # a script stopped the parser, as one does that sends the browser elsewhere
    screenshot: bytes
    moves_to: Url | None  # where the page tried to send the browser
    cookies: list[Cookie]  # those of the page's domain that changed
    actions: ActionResults | None
    last: Answer | None  # the response that its actions led to


class RenderFailed(Exception):
    def __init__(self, reason: Reason, detail: str, *, may_pass: bool = True) -> None:
        super().__init__(detail)
        self.reason, self.may_pass = reason, may_pass


class NoBrowser(RenderFailed):
    def __init__(self, detail: str) -> None:
        super().__init__(Reason.NO_BROWSER, detail)


class CalledOff(Exception):
    """Its message names the action that was in hand, if there was one."""


class NodeLost(Exception):
    """The browser hung or died, which is probably no fault of the page."""
