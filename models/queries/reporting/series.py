"""Saving the processes' counts, adding them up over time, and reading them."""

from collections import defaultdict
from collections.abc import Sequence
from datetime import timedelta
from typing import Any, NamedTuple

from sqlalchemy import Connection, column, delete, func, or_, select, text, true, union, union_all
from sqlalchemy.dialects.postgresql import insert
from sqlalchemy.sql import ColumnElement, FromClause
from sqlalchemy.types import Double

from models.database import AnyRow
from models.queries import ago, seconds_in
from models.tables import Json
from models.tables.processes import samples, series, site_samples, workers
from models.tables.public import crawls


class Window(NamedTuple):
    seconds: int
    step: int


HOUR, DAY, MONTH = Window(3600, 10), Window(86400, 300), Window(30 * 86400, 7200)
SITES_KEPT_SECONDS = 3600
CRAWL_FAMILY = "crawl"  # its label is a crawl's name, so it is kept for an hour only

_FOLD_LOCK = 0x7067636D  # an advisory lock's key


_FOLD = text(f"""
    WITH taken AS (
        DELETE FROM engine.samples WHERE id = ANY (ARRAY(SELECT id FROM engine.samples ORDER BY id LIMIT 2000))
        RETURNING *
    )
    INSERT INTO engine.series AS s (step, at, version, name, value)
    SELECT step, CASE WHEN step = 0 THEN 'epoch' ELSE date_bin(make_interval(secs => step), at, 'epoch') END,
           version, key, sum(value::float)
    FROM taken, jsonb_each(counts), unnest(ARRAY[0, {HOUR.step}, {DAY.step}, {MONTH.step}]) AS step
    WHERE step = {HOUR.step} OR NOT starts_with(key, '{CRAWL_FAMILY}:')
    GROUP BY 1, 2, 3, 4
    ON CONFLICT (step, at, version, name) DO UPDATE SET value = s.value + excluded.value
""")


def save(connection: Connection, version: str, counts: dict[str, float], age: float = 0) -> None:
    if counts:
        connection.execute(insert(samples).values(at=ago(age), version=version, counts=counts))


def save_sites(connection: Connection, version: str, sites: dict[str, list[float]]) -> None:
    if sites:
        connection.execute(insert(site_samples).values(at=func.now(), version=version, sites=sites))


def fold(connection: Connection) -> None:
    """Two who folded at once would lock the same sums in different orders."""
    if connection.scalar(select(func.pg_try_advisory_xact_lock(_FOLD_LOCK))):
        connection.execute(_FOLD)
        outdated = ((series.c.step == w.step) & (series.c.at < ago(w.seconds + 2 * w.step)) for w in (HOUR, DAY, MONTH))
        connection.execute(delete(series).where(or_(*outdated)))
        connection.execute(delete(site_samples).where(site_samples.c.at < ago(SITES_KEPT_SECONDS)))


def _counts(window: Window | None) -> FromClause:
    """The sums with the samples that are not yet in them. One statement reads both, so a total never goes down."""
    each = func.jsonb_each(samples.c.counts).table_valued("key", "value")
    summed = select(*series.c["at", "version", "name", "value"]).filter_by(step=window.step if window else 0)
    new = select(samples.c.at, samples.c.version, each.c.key, each.c.value.cast(Double)).join_from(
        samples, each, true()
    )
    if window:
        summed, new = summed.where(series.c.at > ago(window.seconds)), new.where(samples.c.at > ago(window.seconds))
    return union_all(summed, new).subquery()


def _grouped(
    connection: Connection, counts: FromClause, key: ColumnElement[Any], condition: ColumnElement[bool]
) -> dict[Any, dict[str, float]]:
    query = select(key, counts.c.name, func.sum(counts.c.value)).where(condition).group_by(key, counts.c.name)
    nested: dict[Any, dict[str, float]] = defaultdict(dict)
    for group, name, value in connection.execute(query):
        nested[group][name] = value
    return dict(nested)


def totals(connection: Connection) -> dict[str, dict[str, float]]:
    """All that was ever counted, for each version that has run within a day."""
    counts, today = _counts(None), select(series.c.version).filter_by(step=DAY.step)
    recent = union(today, select(samples.c.version), select(workers.c.version))
    return _grouped(connection, counts, counts.c.version, counts.c.version.in_(recent))


def sums(connection: Connection, window: Window) -> dict[str, float]:
    counts = _counts(window).c
    return dict(connection.execute(select(counts.name, func.sum(counts.value)).group_by(counts.name)).all())


def over_time(connection: Connection, window: Window) -> list[tuple[int, dict[str, float]]]:
    """Each whole step in the window, by the Unix time of its start."""
    counts = _counts(window)
    start = func.floor(seconds_in(counts.c.at) / window.step) * window.step
    found = _grouped(connection, counts, start.label("start"), ~counts.c.name.startswith(f"{CRAWL_FAMILY}:"))
    on_their_way = 3  # the newest counts are still in the workers
    end = int(connection.execute(select(seconds_in(ago(on_their_way)))).scalar_one()) // window.step * window.step
    return [(at, found.get(at, {})) for at in range(end - window.seconds + 2 * window.step, end, window.step)]


def crawl_rates(connection: Connection) -> dict[str, float]:
    """The URLs a second of each crawl in the last minute, or since its first if it has just begun."""
    counts, crawl = _counts(Window(60, HOUR.step)), crawls.c
    seconds = seconds_in(func.now() - func.greatest(func.min(counts.c.at), crawl.started_at))
    query = (
        select(crawl.name, func.sum(counts.c.value) / func.greatest(1, seconds, type_=Double))
        .join(counts, counts.c.name == f"{CRAWL_FAMILY}:" + crawl.name)
        .where(counts.c.at > crawl.started_at - timedelta(seconds=HOUR.step))
    )
    return {name: float(rate) for name, rate in connection.execute(query.group_by(crawl.name))}


def sites(connection: Connection, seconds: float) -> Sequence[AnyRow]:
    version, each = (
        site_samples.c.version,
        func.jsonb_each(site_samples.c.sites).table_valued("key", column("value", Json)),
    )
    summed = (
        func.sum(each.c.value[n].as_float()).label(name) for n, name in enumerate(("attempts", "errors", "seconds"))
    )
    query = select(version, each.c.key.label("domain"), *summed).join_from(site_samples, each, true())
    return connection.execute(query.where(site_samples.c.at > ago(seconds)).group_by(version, each.c.key)).all()
