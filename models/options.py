"""A crawl's options, which are the columns of `crawls` that a user sets, and the limits that they give a domain."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field, fields
from typing import Any, NamedTuple, Self

RATE_PATTERN = r"^[0-9]{1,9}(\.[0-9]{1,12})?(/[smh])?$"
_SECONDS = {"": 1, "s": 1, "m": 60, "h": 3600}
_DURATIONS = _SECONDS | {"d": 86400, "w": 7 * 86400}
_LONGEST_INTERVAL = 365 * 86400.0  # keeps times within what Postgres can hold


@dataclass(frozen=True, slots=True)
class CrawlOptions:
    scope: str = "host"
    include: tuple[str, ...] = ()
    exclude: tuple[str, ...] = ()
    max_depth: int | None = None
    max_pages: int | None = None
    max_pages_per_domain: int | None = None
    max_seconds_per_domain: float | None = None
    rate_limit: str = "5/s"
    concurrency: int = 2
    total_rate_limit: str | None = None
    total_concurrency: int | None = None
    retries: int = 3
    timeout: float = 30
    max_bytes: int = 20_000_000
    allow_networks: tuple[str, ...] = ()
    user_agent: str | None = None
    headers: tuple[str, ...] = field(default=(), repr=False)  # each as `Name: value`
    proxies: tuple[str, ...] = field(default=(), repr=False)
    sitemaps: bool = False
    ignore_params: tuple[str, ...] = ()
    ignore_robots: bool = False
    allow_traps: bool = False
    spider: str | None = None
    arguments: dict[str, Any] = field(default_factory=dict, repr=False)
    allowed_domains: tuple[str, ...] = ()
    deferred_callbacks: tuple[str, ...] = ()
    follow_links: bool = False
    check_links: bool = False
    assets: bool = False
    recrawl_seconds: float | None = None
    render: str = "never"
    wait_for: str | None = None
    scroll: int = 0
    screenshot: bool = False
    load_media: bool = False
    address_rate_limit: str = "50/s"
    address_concurrency: int = 16
    spider_settings: dict[str, Any] = field(default_factory=dict, repr=False)
    # The command copies these two from the spider's Profile, since beat cannot load a spider.
    has_lifecycle: bool = False  # a worker asks the spider for its first requests, so the crawl needs no seeds
    one_process: bool = False
    robots_agent: str | None = None  # a User-Agent header, whose group in robots.txt applies instead of pgcrawl's
    actions: tuple[dict[str, Any], ...] = field(default=(), repr=False)  # done in the browser, on every page
    # Jobs set the next eight, to follow links as Firecrawl does.
    include_regex: tuple[str, ...] = ()  # RE2 expressions, searched for in a link's path
    exclude_regex: tuple[str, ...] = ()
    regex_on_url: bool = False  # or in its whole URL
    path_prefix: str | None = None  # holds on the seeds' own hosts, whatever the scope
    max_path_depth: int | None = None
    skip_links: bool = False  # only sitemaps' entries are followed
    external_links: bool = False  # a linked page of another site is fetched, but its own links are not followed
    pages_first: bool = False  # redirects' targets go first and sitemaps last, so that a page limit is spent on pages
    follow_unsafe: bool = False  # with credentials too, links that log out, delete, edit or otherwise act are followed
    obey_nofollow: bool = False  # a link with rel=nofollow is not followed

    @property
    def is_steered(self) -> bool:
        """Whether a spider alone chooses the URLs."""
        return self.spider is not None and not self.follow_links

    @classmethod
    def from_row(cls, row: dict[str, Any]) -> Self:
        values: list[Any] = [tuple(row[name]) if isinstance(row[name], list) else row[name] for name in OPTION_NAMES]
        return cls(*values)


OPTION_NAMES = tuple(option.name for option in fields(CrawlOptions))


def is_rate(text: str) -> bool:
    return re.fullmatch(RATE_PATTERN, text) is not None


def request_interval(rate: str | None) -> float:
    """Seconds between two requests at a rate in Celery's syntax, where 0 is no limit."""
    count, _, unit = (rate or "0").partition("/")
    return min(_SECONDS[unit] / float(count), _LONGEST_INTERVAL) if float(count) else 0.0


def duration(text: str) -> float | None:
    """The seconds in a text like 7d, 12h, 30m or 45s."""
    match = re.fullmatch(r"([0-9]{1,9}(?:\.[0-9]{1,9})?) ?([smhdw])", text.strip())
    return float(match[1]) * _DURATIONS[match[2]] if match else None


def span(seconds: float) -> str:
    unit, size = next(((u, s) for u, s in (("d", 86400), ("h", 3600), ("m", 60)) if seconds >= s), ("s", 1))
    return f"{round(seconds / size, 1):g}{unit}"


class Limits(NamedTuple):
    rate_limit: str
    rate_source: str
    concurrency: int
    concurrency_source: str


def domain_limits(rate_limit: str | None, concurrency: int | None, crawls: Sequence[Sequence[Any]] | None) -> Limits:
    """A value on the domain's row wins; otherwise the strictest of `crawls`, each (name, rate_limit, concurrency)."""
    defaults = CrawlOptions()
    offers = [(f"crawl {name}", rate, most) for name, rate, most in crawls or ()]
    offers = offers or [("default", defaults.rate_limit, defaults.concurrency)]
    rate_source, slowest, _ = max(offers, key=lambda offer: request_interval(offer[1]))
    concurrency_source, _, fewest = min(offers, key=lambda offer: offer[2])
    return Limits(
        slowest if rate_limit is None else rate_limit,
        rate_source if rate_limit is None else "domains",
        fewest if concurrency is None else concurrency,
        concurrency_source if concurrency is None else "domains",
    )
