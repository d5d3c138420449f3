"""Saving the processes' counts, adding them up over time, and reading them."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from sqlalchemy import Connection, text

from models.counts import Batch
from models.database import AnyRow, to_json


class Window(NamedTuple):
    seconds: int
    step: int


HOUR, DAY, MONTH = Window(3600, 10), Window(86400, 300), Window(30 * 86400, 7200)
SITES_KEPT_SECONDS = 3600
CRAWL_FAMILY = "crawl"  # its label is a crawl's name, so it is kept for an hour only

_FOLD_LOCK = 0x7067636D  # an advisory lock's key
_STEPS = ", ".join(f"({window.step}, {window.seconds + window.step})" for window in (HOUR, DAY, MONTH))
_AGO = "now() - make_interval(secs => :seconds)"

_SAVE = text(f"INSERT INTO engine.samples (at, version, counts) VALUES ({_AGO}, :version, CAST(:counts AS jsonb))")
_SAVE_SITES = text("""
    INSERT INTO engine.site_samples (at, version, sites) VALUES (now(), :version, CAST(:sites AS jsonb))
""")

# Two who fold at once would lock the same sums in different orders.
_TRY_FOLD = text(f"SELECT pg_try_advisory_xact_lock({_FOLD_LOCK})")
_FOLD = text(f"""
    WITH taken AS (
        DELETE FROM engine.samples WHERE id = ANY (ARRAY(SELECT id FROM engine.samples ORDER BY id LIMIT 2000))
        RETURNING *
    )
    INSERT INTO engine.series AS s (step, at, version, name, value)
    SELECT step, CASE WHEN step = 0 THEN 'epoch' ELSE date_bin(make_interval(secs => step), at, 'epoch') END,
           version, key, sum(value::float)
    FROM taken, jsonb_each(counts), (VALUES (0, 0), {_STEPS}) AS steps(step, kept)
    WHERE step = {HOUR.step} OR NOT starts_with(key, '{CRAWL_FAMILY}:')
    GROUP BY 1, 2, 3, 4
    ON CONFLICT (step, at, version, name) DO UPDATE SET value = s.value + excluded.value
""")
_OUTDATED = " OR ".join(
    f"(step = {w.step} AND at < now() - interval '{w.seconds + 2 * w.step} seconds')" for w in (HOUR, DAY, MONTH)
)
_PRUNE = text(f"""
    WITH sites AS (DELETE FROM engine.site_samples WHERE at < now() - interval '{SITES_KEPT_SECONDS} seconds')
    DELETE FROM engine.series WHERE {_OUTDATED}
""")

# One statement reads the sums and the samples that are not yet in them, so a total never goes down.
_COUNTS = f"""(
    SELECT at, version, name, value FROM engine.series WHERE step = :step AND (step = 0 OR at > {_AGO})
    UNION ALL
    SELECT at, version, key, value::float FROM engine.samples, jsonb_each(counts) WHERE :step = 0 OR at > {_AGO}
) counts"""
_TOTALS = text(f"""
    SELECT version, name, sum(value) FROM {_COUNTS}
    WHERE version IN (SELECT version FROM engine.series WHERE step = {DAY.step}
                      UNION SELECT version FROM engine.samples UNION SELECT version FROM engine.workers)
    GROUP BY 1, 2
""")
_SUMS = text(f"SELECT name, sum(value) FROM {_COUNTS} GROUP BY 1")
_OVER_TIME = text(f"""
    SELECT extract(epoch FROM date_bin(make_interval(secs => :step), at, 'epoch'))::bigint, name, sum(value)
    FROM {_COUNTS} WHERE NOT starts_with(name, '{CRAWL_FAMILY}:') GROUP BY 1, 2
""")
_NOW = text("SELECT extract(epoch FROM now())::float")

# Since the crawl's first URL within the time, or one that has just begun would seem slow.
_CRAWL_RATES = text(f"""
    SELECT substr(name, length('{CRAWL_FAMILY}:') + 1),
           sum(value) / greatest(1, extract(epoch FROM now() - greatest(min(at), min(c.started_at)))::float)
    FROM {_COUNTS} CROSS JOIN LATERAL (
        SELECT started_at FROM crawls WHERE crawls.name = substr(counts.name, length('{CRAWL_FAMILY}:') + 1)) c
    WHERE starts_with(name, '{CRAWL_FAMILY}:') AND at > c.started_at - interval '{HOUR.step} seconds' GROUP BY 1
""")

_SITES = text(f"""
    SELECT version, key AS domain, sum((value->0)::float) AS attempts, sum((value->1)::float) AS errors,
           sum((value->2)::float) AS seconds
    FROM engine.site_samples, jsonb_each(sites) WHERE at > {_AGO} GROUP BY 1, 2
""")


def save(connection: Connection, version: str, batch: Batch, age: float = 0) -> None:
    if batch.counts:
        connection.execute(_SAVE, {"version": version, "counts": to_json(batch.counts), "seconds": age})
    if batch.sites:
        connection.execute(_SAVE_SITES, {"version": version, "sites": to_json(batch.sites)})


def fold(connection: Connection) -> None:
    if connection.scalar(_TRY_FOLD):
        connection.execute(_FOLD)
        connection.execute(_PRUNE)


def _nested(rows: Sequence[AnyRow]) -> dict[object, dict[str, float]]:
    nested: dict[object, dict[str, float]] = defaultdict(dict)
    for key, name, value in rows:
        nested[key][name] = value
    return nested


def totals(connection: Connection) -> dict[str, dict[str, float]]:
    """All that was ever counted, for each version that has run within a day."""
    rows = connection.execute(_TOTALS, {"step": 0, "seconds": 0}).all()
    return {str(version): counts for version, counts in _nested(rows).items()}


def sums(connection: Connection, window: Window) -> dict[str, float]:
    return dict(connection.execute(_SUMS, window._asdict()).all())


def over_time(connection: Connection, window: Window) -> list[tuple[int, dict[str, float]]]:
    """Each whole step in the window, by the Unix time of its start."""
    found = _nested(connection.execute(_OVER_TIME, window._asdict()).all())
    on_their_way = 3  # the newest counts are still in the workers
    end = int(connection.execute(_NOW).scalar_one() - on_their_way) // window.step * window.step
    return [(at, found.get(at, {})) for at in range(end - window.seconds + 2 * window.step, end, window.step)]


def crawl_rates(connection: Connection) -> dict[str, float]:
    """The URLs a second that each crawl has got through in the last minute."""
    return dict(connection.execute(_CRAWL_RATES, {"step": HOUR.step, "seconds": 60}).all())


def sites(connection: Connection, seconds: float) -> Sequence[AnyRow]:
    return connection.execute(_SITES, {"seconds": seconds}).all()
