"""The fleet's metrics in Prometheus's text format. No label takes a crawl, a domain or a worker's name."""

import itertools
from collections.abc import Iterable, Iterator, Mapping

from prometheus_client import generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily, Metric

from models.database import Connection
from models.queries.reporting import gauges, series
from models.settings import get_settings
from pgcrawl.health.objectives import Objective
from pgcrawl.health.vitals import Vitals, read_vitals
from pgcrawl.status import STATES
from tasks.telemetry.counts import ATTEMPT_KINDS, BOUNDS, ERROR_KINDS, STATUS_CLASSES, Counts, Histogram

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"
SCRAPE_OUTCOMES = ("ok", "refused", "failed", "busy", "abandoned")

_LABELLED_COUNTERS = {
    "attempts": ("Attempts at a URL", "kind", ATTEMPT_KINDS),
    "responses": ("Responses to those attempts", "class", STATUS_CLASSES),
    "errors": ("Failed attempts, failed transactions and lost leases", "kind", ERROR_KINDS),
    "scrapes": ("Calls of the scrape API", "outcome", SCRAPE_OUTCOMES),
}
_COUNTERS = {
    "failures": ("failed_attempts", "Attempts that failed"),
    "skipped": ("skipped_urls", "URLs that a worker left out, for robots.txt or another rule"),
    "bytes": ("body_bytes", "Bytes of the bodies that were fetched, uncompressed"),
    "dropped_lines": ("dropped_output_lines", "Lines of logs, prints and events that could not be written"),
}
_HISTOGRAMS = {
    "url_seconds": ("url_duration_seconds", "From the request for a URL to the commit of its result"),
    "search_seconds": ("search_duration_seconds", "A search, with its snippets"),
    "scrape_seconds": ("scrape_duration_seconds", "A call of the scrape API that got a slot"),
    "commit_seconds": ("commit_duration_seconds", "A worker's group commit, with its retries"),
    "tick_seconds": ("beat_tick_duration_seconds", "One round of beat's work"),
}
_PRESSURES = ("cpu", "memory", "database", "disk")
_BROKER = {
    "up": "Whether beat reaches the broker",
    "memory_bytes": "The broker's memory",
    "memory_limit_bytes": "The broker's maxmemory, where 0 is none",
    "clients": "Connections to the broker",
    "clients_limit": "The broker's maxclients",
}
_DATABASE = {
    "connections": "Connections to the server",
    "connections_limit": "The server's max_connections",
    "size_bytes": "The database on disk",
    "lock_waits": "Sessions that wait for a lock",
    "oldest_transaction_seconds": "The age of the oldest transaction, which holds vacuum back",
}


def _gauge(name: str, meaning: str, value: float) -> Metric:
    return GaugeMetricFamily(f"pgcrawl_{name}", f"{meaning}.", value)


def _gauges(name: str, meaning: str, label: str, values: Mapping[str, float | None]) -> Metric:
    family = GaugeMetricFamily(f"pgcrawl_{name}", f"{meaning}.", labels=[label])
    for key, value in values.items():
        if value is not None:
            family.add_metric([key], value)
    return family


def _counter(name: str, meaning: str, labels: list[str], values: Mapping[tuple[str, ...], float]) -> Metric:
    family = CounterMetricFamily(f"pgcrawl_{name}", f"{meaning}.", labels=labels)
    for key, value in values.items():
        family.add_metric(key, value)
    return family


def _counted(totals: Mapping[str, Counts]) -> Iterator[Metric]:
    for name, (meaning, label, keys) in _LABELLED_COUNTERS.items():
        values = {(version, key): own.get(f"{name}:{key}", 0) for version, own in totals.items() for key in keys}
        yield _counter(name, meaning, ["version", label], dict(values.items()))
    for name, (shown, meaning) in _COUNTERS.items():
        yield _counter(shown, meaning, ["version"], {(version,): own.get(name, 0) for version, own in totals.items()})
    # A new limit starts a new series. In the old one, its jump would pass for a burst of slow URLs.
    limit, labels = get_settings().objective_latency_ms, ["version", "limit_ms"]
    slow = {(v, f"{limit:g}"): Histogram(own, "url_seconds").over(limit / 1000) for v, own in totals.items()}
    yield _counter("slow_urls", "URLs that took longer than the latency objective", labels, dict(slow.items()))
    for name, (shown, meaning) in _HISTOGRAMS.items():
        family = HistogramMetricFamily(f"pgcrawl_{shown}", f"{meaning}.", labels=["version"])
        for version, own in totals.items():
            times = Histogram(own, name)
            buckets = zip([*map(str, BOUNDS), "+Inf"], itertools.accumulate(times.buckets), strict=True)
            family.add_metric([version], list(buckets), times.seconds)
        yield family


def _of_the_workers(vitals: Vitals) -> Iterator[Metric]:
    groups = {w.version: [peer for peer in vitals.workers if peer.version == w.version] for w in vitals.workers}
    yield _gauges("workers", "Workers that are running", "version", {v: len(own) for v, own in groups.items()})
    for name, column, meaning in (
        ("pool_turns", "turns", "Turns that are running"),
        ("pool_slots", "slots", "The pools' size"),
        ("pool_slots_limit", "max_slots", "The size to which the pools may grow"),
    ):
        yield _gauges(name, meaning, "version", {v: sum(getattr(w, column) for w in own) for v, own in groups.items()})
    for load in ("cpu", "memory"):
        fullest = {v: max(getattr(w, load) or 0 for w in own) for v, own in groups.items()}
        yield _gauges(
            f"worker_{load}_ratio", f"The share of its {load} that the fullest worker uses", "version", fullest
        )
    short = {name: sum(worker.pressure == name for worker in vitals.workers) for name in _PRESSURES}
    yield _gauges("workers_strained", "Workers that cannot take on more", "cause", short)


def _of_the_rest(vitals: Vitals) -> Iterator[Metric]:
    frontier, ready = vitals.frontier, [node for node in vitals.browsers if node.endpoint]
    yield _gauge("frontier_depth", "URLs still to do in the crawls that are running", frontier.depth)
    yield _gauge("frontier_lag_seconds", "The longest that a due domain has waited for a worker", frontier.lag)
    yield _gauge("domains_down", "Domains that have URLs waiting and an open breaker", frontier.domains_down)
    yield _gauge("beat_up", "Whether a beat leads", vitals.beat_leads)
    yield _gauge("browsers", "Browsers that are ready", len(ready))
    yield _gauge("browser_tabs_open", "Tabs in use", sum(node.open_tabs for node in ready))
    yield _gauge("browser_tabs_limit", "Tabs that the browsers offer", sum(node.tabs for node in ready))
    yield _gauge("urls_awaiting_browser", "URLs that were put back for want of a browser", vitals.awaiting_browser)
    yield _gauge("index_lag_pages", "Pages not yet indexed, up to 100,000 for each crawl", vitals.index_lag.pages)
    yield _gauge("index_lag_seconds", "The age of the oldest page not yet indexed", vitals.index_lag.seconds)
    yield _gauge("broker_queued_turns", "Turns that were sent and have not started", frontier.queued_turns)
    for name, value in (vitals.broker or {}).items():
        if name in _BROKER:
            yield _gauge(f"broker_{name}", _BROKER[name], value)
    for name, meaning in _DATABASE.items():
        yield _gauge(f"database_{name}", meaning, getattr(vitals.database, name))


def _of_the_objectives(objectives: list[Objective]) -> Iterator[Metric]:
    for name, field, meaning in (
        ("objective_target_ratio", "target", "The share that is to be good"),
        ("objective_actual_ratio", "actual", "The share that is good"),
        ("objective_budget_left_ratio", "budget_left", "What is left of the error budget"),
    ):
        yield _gauges(name, meaning, "objective", {one.name: getattr(one, field) for one in objectives})


def read_metrics(connection: Connection, objectives: list[Objective]) -> list[Metric]:
    vitals, urls = read_vitals(connection), gauges.urls_by_state(connection)
    # A counter must be seen at zero before it can be seen to rise.
    versions = {get_settings().release, *(worker.version for worker in vitals.workers)}
    return [
        *_counted({version: {} for version in versions} | series.totals(connection)),
        _gauges("urls", "URLs in all crawls", "state", {state: urls.get(state, 0) for state in STATES}),
        *_of_the_workers(vitals),
        *_of_the_rest(vitals),
        *_of_the_objectives(objectives),
    ]


class _Found(list[Metric]):
    def collect(self) -> Iterable[Metric]:
        return self


def exposition(metrics: list[Metric] | None) -> bytes:
    """With None, the database could not be read."""
    up = _gauge("database_up", "Whether the server can read the database", metrics is not None)
    return generate_latest(_Found([up, *(metrics or [])]))
