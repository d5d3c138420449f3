"""The three objectives, and what is left of their error budgets."""

from typing import NamedTuple

from models.database import Connection
from models.options import span
from models.queries.reporting import gauges, series
from models.settings import get_settings
from tasks.telemetry.counts import Histogram, total

LATENCY_SHARE = 0.95


class Objective(NamedTuple):
    name: str
    goal: str
    target: float
    actual: float | None  # None: nothing to judge yet
    budget_left: float | None  # 1 is all of it, and below 0 the objective is missed
    detail: str | None = None


def _judge(name: str, goal: str, target: float, actual: float | None, detail: str | None = None) -> Objective:
    budget_left = None if actual is None else round(1 - (1 - actual) / (1 - target), 9)
    return Objective(name, f"{100 * target:g}% of {goal}", target, actual, budget_left, detail)


def objectives(connection: Connection) -> list[Objective]:
    settings, month = get_settings(), series.sums(connection, series.MONTH)
    attempts, times = total(month, "attempts"), Histogram(month, "url_seconds")
    limit, p95 = settings.objective_latency_ms, times.quantile(LATENCY_SHARE)
    return [
        _judge(
            "availability",
            "attempts succeed, over 30 days",
            settings.objective_availability,
            1 - month.get("failures", 0) / attempts if attempts else None,
        ),
        _judge(
            "latency",
            f"URLs take at most {limit:g} ms, over 30 days",
            LATENCY_SHARE,
            1 - times.over(limit / 1000) / times.count if times.count else None,
            None if p95 is None else f"p95 is {1000 * p95:,.0f} ms",
        ),
        _judge(
            "freshness",
            f"pages are fresher than {span(settings.objective_fresh_age)}",
            settings.objective_fresh_share,
            gauges.fresh_share(connection, settings.objective_fresh_age),
        ),
    ]
