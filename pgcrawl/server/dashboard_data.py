"""What the dashboard shows, as plain values."""

from typing import Any

from models.database import Connection, row_dict
from models.queries.reporting import report, series
from pgcrawl.health.vitals import problems, read_vitals
from pgcrawl.status import describe_browser, describe_domain, describe_progress, is_used
from tasks.telemetry.counts import ATTEMPT_KINDS, ERROR_KINDS, Counts, Histogram

WINDOWS = {"15m": series.Window(900, series.HOUR.step), "1h": series.HOUR, "1d": series.DAY, "30d": series.MONTH}
_CRAWLS_SHOWN, _DOMAINS_SHOWN = 30, 20


def overview(connection: Connection, prefix: str) -> dict[str, Any]:
    """Only the crawls and domains whose names begin with the prefix."""
    vitals, rates = read_vitals(connection), series.crawl_rates(connection)
    crawls = [crawl for crawl in reversed(report.list_crawls(connection)) if is_used(crawl)]
    open_crawls = [crawl.name for crawl in crawls if crawl.state not in ("finished", "cancelled")]
    crawls = [crawl for crawl in crawls if crawl.name.startswith(prefix)]
    crawls.sort(key=lambda crawl: (crawl.state != "running", crawl.name not in open_crawls))
    domains = report.notable_domains(connection, open_crawls, prefix.lower(), _DOMAINS_SHOWN)
    described = [describe_progress(connection, crawl, vitals.workers, rates) for crawl in crawls[:_CRAWLS_SHOWN]]
    return {
        "problems": [problem._asdict() for problem in problems(vitals, described)],
        "crawls": described,
        "more_crawls": max(0, len(crawls) - _CRAWLS_SHOWN),
        "domains": [describe_domain(row) | {"crawl": row.crawl, **_backlog(row)} for row in domains],
        "workers": [row_dict(worker) for worker in vitals.workers],
        "browsers": [describe_browser(row) for row in vitals.browsers],
        "beat": vitals.beat_leads,
    }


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
