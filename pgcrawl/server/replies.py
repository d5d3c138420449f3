"""What the dashboard's routes answer, for /openapi.json."""

from datetime import datetime
from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, Field

from pgcrawl.server.firecrawl import Refused

Next = Annotated[str | None, Field(description="Give it as `after` for what follows. It is null at the end.")]
REFUSALS: dict[int | str, dict[str, Any]] = {
    "4XX": {"model": Refused, "description": "The request is wrong, or lacks the key"},
    503: {"model": Refused, "description": "The database does not answer, or the server is busy"},
}


class _Reply(BaseModel):
    model_config = ConfigDict(extra="allow")  # what `status` reports is never dropped on the way


class Done(_Reply):
    message: str


class Started(Done):
    name: str


class Problem(_Reply):
    code: str
    explanation: str


class Bottleneck(Problem):
    another_worker_helps: bool


class Objective(_Reply):
    name: str
    goal: str
    target: float
    actual: float | None
    budget_left: float | None = Field(description="1 is all of it. Below 0, the objective is missed.")
    detail: str | None


class DomainState(_Reply):
    name: str
    rate_limit: str
    rate_source: str
    concurrency: int
    concurrency_source: str
    breaker: str
    queue: str | None
    activity: str
    full_address: str | None


class BusyDomain(DomainState):
    crawl: str
    backlog: int
    backlog_is_more: bool
    paused: bool
    own_rate_limit: str | None
    own_concurrency: int | None


class SavedDomain(_Reply):
    name: str
    rate_limit: str | None
    concurrency: int | None
    paused: bool


class SavedDomains(_Reply):
    domains: list[SavedDomain]
    next: Next


class Crawl(_Reply):
    name: str
    state: str
    detail: str | None
    run: int
    spider: str | None
    started_at: datetime
    finished_at: datetime | None
    urls: dict[str, int] = Field(description="How many are in each state.")
    reasons: dict[str, dict[str, int]] = Field(description="For each state, how many have each reason.")
    bottleneck: Bottleneck | None
    domains: list[DomainState]
    urls_per_second: float
    seconds_left: float | None
    max_pages: int | None
    got_no_page: bool = Field(description="It has finished, and no request gave a page.")


class Crawls(_Reply):
    crawls: list[Crawl]
    next: Next


class CrawlSettings(_Reply):
    scope: str
    include: list[str]
    exclude: list[str]
    max_pages: int | None
    max_depth: int | None
    rate_limit: str
    concurrency: int
    render: str
    sitemaps: bool


class CrawlDetails(Crawl):
    settings: CrawlSettings
    explanations: dict[str, str] = Field(description="What each of its reasons means.")


class Choices(_Reply):
    defaults: CrawlSettings
    formats: dict[str, bool] = Field(description="Each export format, and whether its library is installed.")
    fields: list[str]
    default_fields: list[str]


class Worker(_Reply):
    name: str
    version: str
    queues: list[str] | None
    slots: int
    max_slots: int
    turns: int
    pressure: str | None
    cpu: float | None
    memory: float | None
    outages: dict[str, Any] | None
    spiders: list[str]


class Browser(_Reply):
    name: str
    kind: str
    open_tabs: int
    tabs: int
    pages: int
    ready: bool
    loopback_only: bool


class Overview(_Reply):
    problems: list[Problem]
    objectives: list[Objective]
    crawls: list[Crawl]
    more_crawls: int
    domains: list[BusyDomain]
    workers: list[Worker]
    browsers: list[Browser]
    beat: bool


class Charts(_Reply):
    times: list[int] = Field(description="The Unix time at which each step begins.")
    rate: dict[str, list[float]]
    latency: dict[str, list[float | None]]
    errors: dict[str, list[float]]


class ListedUrl(_Reply):
    url: str
    key: str = Field(description="It tells a spider's requests for one URL apart.")
    method: str
    state: str
    reason: str | None
    detail: str | None
    depth: int
    status: int | None
    title: str | None
    location: str | None


class Urls(_Reply):
    urls: list[ListedUrl] = Field(description="In a large crawl, it can be short or empty although more follow.")
    next: Next


class Fetch(_Reply):
    id: int
    run: int
    fetched_at: str
    seconds: float
    worker: str
    status: int | None
    error: str | None
    location: str | None
    rendered: bool


class Story(_Reply):
    headline: str
    facts: list[str]
    fetches: list[Fetch]
    crawl: str
    url: str
    state: str
    parent: str | None


class History(_Reply):
    stories: list[Story]
    message: str | None = Field(description="Why there is none.")


class Hit(_Reply):
    crawl: str
    url: str
    title: str | None
    score: float
    snippet: str
    snippet_parts: list[str] = Field(description="The text around the matches, and the matches, by turns.")


class Hits(_Reply):
    hits: list[Hit]
    not_indexed: int
    next: Next


class StoredText(_Reply):
    text: str
    is_cut: bool = Field(description="It goes on beyond this. An export has all of it.")


class StoredPage(_Reply):
    url: str = Field(description="After redirects.")
    fetched_at: datetime
    size: int | None
    status: int
    content_type: str | None
    rendered: bool
    metadata: dict[str, Any]
    warning: str | None
    markdown: StoredText
    html: StoredText
    has_screenshot: bool


class Links(_Reply):
    links: list[str]
    total: int
    next: Next


class Items(_Reply):
    items: list[StoredText] = Field(description="Each as JSON.")
    next: Next


class DownloadLink(_Reply):
    url: str = Field(description="Relative to the dashboard. It needs no key, and works for a minute.")
    file_name: str
