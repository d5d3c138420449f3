"""The state of the whole system at one moment, and what in it needs attention."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from models.database import DISK_FULL, AnyRow, Connection
from models.options import span
from models.queries.reporting import browsing, gauges, report, series
from models.queries.scheduling import browsers, fleet
from models.queries.storage import index
from models.settings import get_settings
from pgcrawl.health.objectives import Objective
from tasks.telemetry.counts import ERROR_KINDS, total

# The rules in deploy/ alert at the same marks.
_LATE_SECONDS = 900
_FULL_SHARE = 0.85
_ERROR_SHARE, _FEWEST_ERRORS = 0.1, 10
_PAUSED_NAMED = 3
_RECENT, _JUST_NOW = series.Window(300, series.HOUR.step), series.Window(60, series.HOUR.step)


class Vitals(NamedTuple):
    frontier: AnyRow
    database: AnyRow
    workers: Sequence[AnyRow]
    browsers: Sequence[AnyRow]
    beat_leads: bool
    broker: dict[str, Any] | None
    index_lag: index.Lag
    recent: dict[str, float]
    awaiting_browser: int


class Problem(NamedTuple):
    code: str
    explanation: str


def read_vitals(connection: Connection) -> Vitals:
    lags = [index.lag(connection, backlog.name) for backlog in index.backlogs(connection, None)]
    frontier = gauges.frontier_load(connection)
    # The URLs of a paused domain keep their reason, but are not tried.
    is_tried = frontier.awaiting_browser and series.sums(connection, _JUST_NOW).get("no_browser")
    return Vitals(
        frontier,
        gauges.database(connection),
        report.list_workers(connection),
        browsers.alive(connection),
        fleet.any_beat_leads(connection),
        fleet.broker_load(connection),
        index.Lag(sum(lag.pages for lag in lags), max((lag.seconds for lag in lags), default=0.0)),
        series.sums(connection, _RECENT),
        frontier.awaiting_browser if is_tried else 0,
    )


def problems(vitals: Vitals, crawls: list[dict[str, Any]]) -> list[Problem]:
    """Causes come before their effects. The crawls are as `status` describes them."""
    of_the_fleet = list(_of_the_fleet(vitals))
    stuck = [] if any(problem.code == "stalled" for problem in of_the_fleet) else list(_of_the_crawls(crawls))
    return [*_of_the_database(vitals), *of_the_fleet, *stuck, *_of_the_work(vitals)]


def concerns(connection: Connection, objectives: list[Objective]) -> Iterator[Problem]:
    """What is no fault of the moment, but should not pass for all being well."""
    if paused := browsing.paused_domains(connection, None, _PAUSED_NAMED + 1):
        named = ", ".join(paused[:_PAUSED_NAMED]) + " and more" * (len(paused) > _PAUSED_NAMED)
        yield Problem("paused", f"URLs wait on paused domains: {named}")
    for objective in objectives:
        if objective.budget_left is not None and objective.budget_left < 0:
            missed = f"{objective.actual:.1%} against the goal that {objective.goal}"
            yield Problem("objective", f"the error budget for {objective.name} is spent: {missed}")


def _of_the_crawls(crawls: list[dict[str, Any]]) -> Iterator[Problem]:
    for crawl in crawls:
        if (held_by := crawl["bottleneck"]) and held_by["code"] in ("no_worker", "no_spider", "broker", "local_outage"):
            yield Problem("stalled", f"{crawl['name']}: {held_by['explanation']}")
        elif crawl["state"] == "paused" and crawl["detail"]:  # pgcrawl paused it, and says why
            yield Problem("stalled", f"{crawl['name']}: {crawl['detail']}")


def _of_the_database(vitals: Vitals) -> Iterator[Problem]:
    database, pressures = vitals.database, {worker.pressure for worker in vitals.workers}
    if "disk" in pressures:
        yield Problem("database", DISK_FULL)
    if "database" in pressures:
        yield Problem("database", "workers wait for their commits")
    if database.connections > _FULL_SHARE * database.connections_limit:
        yield Problem("database", f"{database.connections} of {database.connections_limit} connections are in use")


def _of_the_fleet(vitals: Vitals) -> Iterator[Problem]:
    if vitals.frontier.depth and not vitals.workers:
        yield Problem("stalled", "URLs wait, and no worker is running")
    if vitals.frontier.depth and not vitals.beat_leads:
        yield Problem("stalled", "URLs wait, and beat is not running")
    if vitals.broker and not vitals.broker["up"]:
        yield Problem("stalled", "beat cannot reach the broker")
    if vitals.awaiting_browser:
        yield Problem("browsers", f"URLs that wait for a browser: {vitals.awaiting_browser:,}")


def _of_the_work(vitals: Vitals) -> Iterator[Problem]:
    recent, frontier = vitals.recent, vitals.frontier
    failures, attempts = recent.get("failures", 0), total(recent, "attempts")
    if failures >= _FEWEST_ERRORS and failures > _ERROR_SHARE * attempts:
        errors = sorted(((recent.get(f"errors:{kind}", 0), kind) for kind in ERROR_KINDS), reverse=True)
        kinds = ", ".join(f"{number:,.0f} {kind}" for number, kind in errors[:3] if number)
        yield Problem("errors", f"{failures / attempts:.0%} of attempts failed in the last 5 minutes: {kinds}")
    if frontier.domains_down:
        yield Problem("errors", f"domains that do not answer: {frontier.domains_down:,}")
    if frontier.lag > _LATE_SECONDS:
        yield Problem("backlog", f"a domain has waited {span(frontier.lag)} for a worker")
    # On the local stack, pages are indexed when they are first searched.
    if vitals.index_lag.seconds > _LATE_SECONDS and not get_settings().is_local:
        yield Problem("index", f"search is {span(vitals.index_lag.seconds)} behind; is `pgcrawl maintain` running?")
