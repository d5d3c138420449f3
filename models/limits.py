"""Which limit holds for a domain, and where it comes from."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from models.options import CrawlOptions, request_interval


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
