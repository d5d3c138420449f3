"""The values that pass between a turn and the statements that serve it. Times are on the worker's own clock."""

import hashlib
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any, NamedTuple

from models.options import CrawlOptions
from models.reasons import Reason

Clock = Callable[[], float]

_JSON_COPIES = 8  # that the worker and Postgres make of what is sent as JSON


class Kind(StrEnum):
    SITEMAP = "sitemap"  # named by robots.txt or an index; it is not a seed, although it has no depth
    ASSET = "asset"  # a page needs it, so it is fetched wherever it is
    BARE = "bare"  # a seed that was written without a scheme
    LIFECYCLE = "lifecycle"  # no URL: it holds the items that a spider yields as it starts, idles or closes


class Change(StrEnum):
    ADDED = "added"
    CHANGED = "changed"
    REMOVED = "removed"


class Previous(NamedTuple):
    """What a URL's current page is, before it is fetched again."""

    content_id: int
    run: int
    status: int
    sha256: str | None
    etag: str | None
    last_modified: str | None
    is_present: bool  # added, and not removed since
    items_digest: str | None
    revisit_seconds: float | None
    was_rendered: bool = False


class Lease(NamedTuple):
    """A frontier row that a turn holds."""

    digest: str
    url: str
    method: str = "GET"
    headers: dict[str, str] | None = None
    body: bytes | None = None
    callback: str | None = None
    meta: str | None = None  # JSON text, so that numbers keep their precision
    priority: int = 0
    depth: int = 0
    hops: int = 0
    attempts: int = 0
    crashes: int = 0
    seed: str | None = None
    parent: str | None = None
    kind: str | None = None
    trials: int = 0  # crashes while it was its worker's one suspect
    errback: str | None = None
    reason: str | None = None  # why it was put back, if it was
    id: int = 0
    repeat: str | None = None  # tells it from other requests with the same method, URL and body
    previous: Previous | None = None


class Root(NamedTuple):
    """A place that a seed put in scope. `trusted` marks an operator's own seed, as against its redirect."""

    domain: str
    port: str
    prefix: str
    trusted: bool
    secure: bool

    @property
    def origin(self) -> str:
        return f"{'https' if self.secure else 'http'}://{self.domain}{':' if self.port else ''}{self.port}"


class Cookie(NamedTuple):
    domain: str
    host_only: bool
    path: str
    name: str
    value: str
    secure: bool
    expires: float | None  # Unix time; None lasts as long as the crawl
    http_only: bool = False

    def __repr__(self) -> str:
        return f"<a cookie for {self.domain}>"


class Access(NamedTuple):
    cookies: list[Cookie]
    logins: dict[str, str]  # the Authorization header for each origin
    is_complete: bool = False  # it has the host's own cookies too, and not only those of its parent domains
    cookie_domains: list[str] | None = None  # those that the user has given the crawl cookies for


@dataclass(slots=True)
class Link:
    """A URL for the frontier."""

    crawl: str
    domain: str
    digest: str
    url: str
    depth: int
    seed: str | None
    parent: str | None
    reason: Reason | None = None
    needs_root: list[str] | None = None  # out of scope unless the crawl has a root on one of these domains
    hops: int = 0
    priority: int = 0
    method: str = "GET"
    headers: dict[str, str] | None = None
    body: str | None = None  # hex
    callback: str | None = None
    meta: str | None = None
    kind: str | None = None
    redirected: bool = False
    errback: str | None = None
    repeat: str | None = None
    detail: str | None = None  # of its reason


@dataclass(slots=True)
class Fetch:
    """One request and what came of it."""

    started: float
    seconds: float
    request_headers: dict[str, str]
    status: int | None = None
    headers: dict[str, str] | None = None
    content_type: str | None = None
    charset: str | None = None
    location: str | None = None
    title: str | None = None
    sha256: str | None = None
    size: int | None = None
    links: list[str] | None = None
    reuses: int | None = None
    rendered: bool = False


@dataclass(slots=True)
class Times:
    """When an attempt passed each stage that it reached, for its trace."""

    leased: float = 0.0
    taken: float | None = None
    received: float | None = None
    parsed: float | None = None
    compared: float | None = None
    reported: float | None = None


class ItemPiece(NamedTuple):
    before: int  # the number of items in earlier pieces
    items: bytes  # a JSON array
    is_single: bool = False


class ManyItems(NamedTuple):
    """Too many for one commit."""

    pieces: Iterable[ItemPiece]
    digest: str  # as if they were one array
    fetch_id: int | None = None  # once they are stored


Items = bytes | ManyItems  # the bytes are a JSON array


@dataclass(slots=True)
class Result:
    """What becomes of a lease."""

    lease: Lease
    state: str
    reason: Reason | None = None
    detail: str | None = None
    charged: bool = False  # whether it counts as a failed attempt
    retry_in: float | None = None
    fetch: Fetch | None = None
    compressed_body: bytes = b""
    screenshot: bytes = b""
    action_results: bytes = b""  # JSON
    links: list[Link] = field(default_factory=list)
    root: Root | None = None
    items: Items | None = None  # if extraction succeeded
    change: Change | None = None
    is_revisit: bool = False  # it has been counted in this run
    times: Times = field(default_factory=Times)
    trace: str | None = None  # if it is sampled

    @property
    def size(self) -> int:
        items = len(self.items) if isinstance(self.items, bytes) else 0
        return len(self.compressed_body) + len(self.screenshot) + len(self.action_results) + _JSON_COPIES * items


@dataclass(slots=True)
class HostState:
    """Pacing and breaker, which one turn passes to the next."""

    last_request_at: float | None = None
    blocked_until: float | None = None
    down_since: float | None = None
    failures: int = 0
    crawl_delay: float = 0.0
    slowdown: float = 0.0
    usual_latency: float = 0.0
    recent_latency: float = 0.0
    probe_url: str | None = None
    failing_since: float | None = None  # no page has worked since, although robots.txt may have


class SpiderNews(NamedTuple):
    """What a spider's process has said about its whole run."""

    state: str | None = None
    state_version: int = 0  # rises with each state of the run
    settled_state: str | None = None  # the newest that no uncommitted call has had a part in
    close_reason: str | None = None


class StoredBody(NamedTuple):
    """Compressed in `data`, or moved to `location`."""

    data: bytes | None
    location: str | None


class RobotsFile(NamedTuple):
    origin: str
    status: int
    content: str


class CrawlSettings(NamedTuple):
    """What a turn may do. They are read again every second, so that changes by SQL take effect live."""

    crawl: str
    options: CrawlOptions
    interval: float
    concurrency: int
    halted: bool  # the crawl or the domain is paused
    contested: bool  # another crawl waits for the domain, or other domains may wait for the crawl's totals
    run: int = 1
    began: float = 0.0  # tells this run from one of a deleted crawl that had the same name
    is_shared: bool = False  # requests from outside the turn want the domain, or lately did


class DomainState(NamedTuple):
    """What earlier turns left behind."""

    host: HostState
    robots: list[RobotsFile]
    roots: list[Root]
    pages: int
    seconds: float
    traps: bytes | None
    session: dict[str, Any] | None = None
    render_stats: dict[str, Any] | None = None


def link_weight(link: Link) -> int:
    """Most links are small, but all are slow to store."""
    if not (link.body or link.meta or link.headers):
        return 2000
    return 2000 + _JSON_COPIES * (len(link.body or "") + len(link.meta or "") + headers_size(link.headers))


def headers_size(headers: dict[str, str] | None) -> int:
    return sum(len(name) + len(value) for name, value in headers.items()) if headers else 0


def weight(links: list[Link], size: int = 0) -> int:
    """What something that awaits its commit costs, in bytes."""
    return size + sum(map(link_weight, links))


def as_dict(record: Any) -> dict[str, Any]:
    """A shallow copy; dataclasses.asdict is deep, and slow."""
    return {name: getattr(record, name) for name in record.__slots__}


def storable(text: str) -> str:
    """Postgres takes neither NUL nor half a surrogate pair."""
    return text.replace("\0", "").encode(errors="replace").decode()


def items_digest(items: Items | None) -> str | None:
    if isinstance(items, ManyItems):
        return items.digest
    return None if items is None else hashlib.sha256(items).hexdigest()[:32]
