"""What the dashboard shows, as plain values."""

import base64
from collections.abc import Sequence
from datetime import datetime
from typing import Annotated, Any, TypeVar

from fastapi import Query
from pydantic import Field, TypeAdapter
from pydantic_core import to_json

from models.database import AnyRow, Connection, row_dict
from models.errors import UsageError
from models.options import CrawlOptions
from models.queries.admin import crawls
from models.queries.reporting import browsing, report, series
from models.reasons import EXPLANATIONS
from pgcrawl.health.objectives import Objective
from pgcrawl.health.vitals import concerns, problems, read_vitals
from pgcrawl.server.replies import CrawlSettings
from pgcrawl.status import describe_browser, describe_domain, describe_progress, url_counts
from tasks.system import clock
from tasks.telemetry.counts import ATTEMPT_KINDS, ERROR_KINDS, Counts, Histogram

T = TypeVar("T")

WINDOWS = {"15m": series.Window(900, series.HOUR.step), "1h": series.HOUR, "1d": series.DAY, "30d": series.MONTH}
_CRAWLS_SHOWN, _DOMAINS_SHOWN = 30, 20
_WINDOW = 20_000  # a larger crawl's URLs are listed in the order of the primary key, so many at a time
_SCAN_SECONDS, _MOST_IN_ONE_PASS = 0.4, 4_000_000

Text = Annotated[str, Query(max_length=8192, pattern=r"^[^\x00]*$")]
_Position = Annotated[int, Field(ge=0, lt=2**63)]
_Digest = Annotated[str, Field(pattern=r"^[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}$")]
URL_KEY: TypeAdapter[tuple[str, str]] = TypeAdapter(tuple[str, _Digest])
_URL_PLACE: TypeAdapter[int | tuple[str, str]] = TypeAdapter(_Position | tuple[str, _Digest])
_CRAWL_PLACE = TypeAdapter(tuple[datetime, str])


def packed(key: object) -> str:
    return base64.urlsafe_b64encode(to_json(key)).decode().rstrip("=")


def unpacked(text: str, shape: TypeAdapter[T]) -> T | None:
    try:
        return shape.validate_json(base64.urlsafe_b64decode(text + "==")) if text else None
    except ValueError:
        raise UsageError(f"{text!r:.100} is not a place in this list: start from its first page") from None


def crawl_named(connection: Connection, name: str) -> AnyRow:
    if not (found := report.list_crawls(connection, name)):
        raise UsageError(f"there is no crawl named {name!r}")
    return found[0]


def _in_order(connection: Connection, keys: Sequence[AnyRow]) -> list[AnyRow]:
    found = {crawl.name: crawl for crawl in report.list_crawls(connection, [key.name for key in keys])}
    return [found[key.name] for key in keys if key.name in found]


def _got_no_page(connection: Connection, crawl: AnyRow) -> bool:
    """A spider may want error pages, or make its items without any request."""
    urls = url_counts(crawl)
    if crawl.state != "finished" or urls["pending"] or urls["leased"]:
        return False
    if not urls["done"]:
        return bool(urls["failed"] or not crawl.spider)
    return not crawl.spider and browsing.got_no_page(connection, crawl.name)


def _described(connection: Connection, rows: Sequence[AnyRow], workers: Sequence[AnyRow]) -> list[dict[str, Any]]:
    rates = series.crawl_rates(connection)
    return [
        describe_progress(connection, crawl, workers, rates) | {"got_no_page": _got_no_page(connection, crawl)}
        for crawl in rows
    ]


def overview(connection: Connection, prefix: str, objectives: list[Objective]) -> dict[str, Any]:
    """Only the crawls and domains whose names begin with the prefix."""
    vitals, foremost = read_vitals(connection), browsing.foremost_crawls(connection, prefix, _CRAWLS_SHOWN)
    domains = report.notable_domains(connection, browsing.open_crawls(connection), prefix.lower(), _DOMAINS_SHOWN)
    described = _described(connection, _in_order(connection, foremost), vitals.workers)
    return {
        "problems": [one._asdict() for one in (*problems(vitals, described), *concerns(connection, objectives))],
        "objectives": [one._asdict() for one in objectives],
        "crawls": described,
        "more_crawls": foremost[0].total - len(foremost) if foremost else 0,
        "domains": [describe_domain(row) | {"crawl": row.crawl, **_backlog(row)} for row in domains],
        "workers": [row_dict(worker) for worker in vitals.workers],
        "browsers": [describe_browser(row) for row in vitals.browsers],
        "beat": vitals.beat_leads,
    }


def crawl_list(connection: Connection, contains: str, state: str | None, after: str, limit: int) -> dict[str, Any]:
    keys = browsing.crawl_keys(connection, contains, state, unpacked(after, _CRAWL_PLACE), limit + 1)
    return {
        "crawls": _described(connection, _in_order(connection, keys[:limit]), report.list_workers(connection)),
        "next": packed(tuple(keys[limit - 1])) if len(keys) > limit else None,
    }


def settings_of(options: CrawlOptions) -> dict[str, Any]:
    """Only those that the dashboard can set, since others hold secrets."""
    return {name: getattr(options, name) for name in CrawlSettings.model_fields}


def crawl_details(connection: Connection, name: str) -> dict[str, Any]:
    [crawl] = _described(connection, [crawl_named(connection, name)], report.list_workers(connection))
    reasons = {reason for own in crawl["reasons"].values() for reason in own}
    return crawl | {
        "settings": settings_of(crawls.stored_options(connection, name) or CrawlOptions()),
        "explanations": {reason.value: meaning for reason, meaning in EXPLANATIONS.items() if reason in reasons},
    }


def url_list(connection: Connection, wanted: browsing.UrlFilter, after: str, limit: int) -> dict[str, Any]:
    """A list keeps the order that it began in, even if the crawl outgrows it."""
    crawl, place = crawl_named(connection, wanted.crawl), unpacked(after, _URL_PLACE)
    if not any(wanted.state in (None, state) and wanted.reason in (None, why) for state, why, _ in crawl.tallies):
        return _listed([], None)
    if isinstance(place, int) or (place is None and sum(url_counts(crawl).values()) <= _WINDOW):
        return _as_found(connection, wanted, place or 0, limit)
    rows, deadline = list[AnyRow](), clock.now() + _SCAN_SECONDS
    while True:
        found, place = browsing.urls_by_key(connection, wanted, place, limit + 1 - len(rows), _WINDOW)
        rows += found
        if len(rows) > limit:
            return _listed(rows[:limit], (rows[limit - 1].domain, rows[limit - 1].digest))
        # Matches are rare. Reading a table from front to back is many times quicker than by its key.
        if place and not after and browsing.rows_in_all(connection) <= _MOST_IN_ONE_PASS:
            return _as_found(connection, wanted, 0, limit)
        if place is None or clock.now() > deadline:
            return _listed(rows, place)


def _as_found(connection: Connection, wanted: browsing.UrlFilter, after: int, limit: int) -> dict[str, Any]:
    rows = browsing.urls_as_found(connection, wanted, after, limit + 1)
    return _listed(rows[:limit], rows[limit - 1].id if len(rows) > limit else None)


def _listed(rows: Sequence[AnyRow], onward: object) -> dict[str, Any]:
    urls = [
        {name: value for name, value in row_dict(row).items() if name not in ("id", "domain", "digest")}
        | {"key": packed((row.domain, row.digest))}
        for row in rows
    ]
    return {"urls": urls, "next": None if onward is None else packed(onward)}


def _backlog(row: Any) -> dict[str, Any]:
    return {
        "backlog": min(row.backlog, report.MOST_BACKLOG),
        "backlog_is_more": row.backlog >= report.MOST_BACKLOG,
        "paused": row.paused,
        "own_rate_limit": row.rate_limit,
        "own_concurrency": row.concurrency,
    }


def charts(connection: Connection, window: series.Window) -> dict[str, Any]:
    """Rates are per second, and latencies in seconds."""
    steps = series.over_time(connection, window)
    counts: list[Counts] = [own for _, own in steps]
    times = [Histogram(own, "url_seconds") for own in counts]

    def rates(family: str, kinds: tuple[str, ...]) -> dict[str, list[float]]:
        return {kind: [own.get(f"{family}:{kind}", 0) / window.step for own in counts] for kind in kinds}

    return {
        "times": [at for at, _ in steps],
        "rate": rates("attempts", ATTEMPT_KINDS),
        "latency": {f"p{share}": [own.quantile(share / 100) for own in times] for share in (50, 95, 99)},
        "errors": {kind: values for kind, values in rates("errors", ERROR_KINDS).items() if any(values)},
    }
