"""The same crawl on a small frontier and on huge ones: `python -m benchmarks.frontier`."""

import statistics
import time
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import psycopg

from benchmarks import fleet
from benchmarks.workloads import linked
from tests.support.postgres import sql
from tests.support.waiting import until

ROUNDS, WARM_UP_SECONDS, SECONDS = 3, 5, 15
_PER_DOMAIN, _FEW_DOMAINS = 10, 5_000
_HEAP = "127.250.0.1"

# The rows are written as beat admits seeds, which would take it ten minutes.
_FILL = """
    WITH hosts AS (
        SELECT coalesce(%(host)s, host('127.100.0.0'::inet + n)) AS domain FROM generate_series(%(first)s, %(last)s) n
    ), roots AS (
        INSERT INTO engine.roots (crawl, domain, digest, port, prefix, trusted, secure, reviews_left)
        SELECT 'default', domain, md5('')::uuid, %(port)s::text, '/', true, false, 0 FROM hosts
    )
    INSERT INTO frontier (url, domain, digest, admitted)
    SELECT url, domain, encode(substr(sha256(convert_to('GET ' || url || chr(10), 'UTF8')), 1, 16), 'hex')::uuid, true
    FROM hosts, generate_series(0, %(each)s - 1) page,
         concat('http://', domain, ':', %(port)s, '/', nullif(page, 0)) url
"""
_FOLD = """
    WITH taken AS (DELETE FROM engine.wakeups RETURNING *)
    INSERT INTO engine.backlogs (domain, crawl, due_at)
    SELECT domain, crawl, min(due_at) FROM taken WHERE due_at IS NOT NULL GROUP BY 1, 2 ON CONFLICT DO NOTHING
"""


@dataclass
class Case:
    database: str
    domains: int
    heap: str | None = None  # how the domain with five million URLs is held back
    filled: int = 0
    figures: dict[str, list[float]] = field(default_factory=dict)

    def note(self, name: str, value: float) -> None:
        self.figures.setdefault(name, []).append(value)


def _fill(database: str, port: int, first: int, number: int, each: int, host: str | None = None) -> None:
    with psycopg.connect(database, autocommit=True, cursor_factory=psycopg.ClientCursor) as connection:
        for start in range(first, first + number, 50_000):
            last = min(start + 50_000, first + number) - 1
            connection.execute(_FILL, {"host": host, "first": start, "last": last, "port": port, "each": each})
        connection.execute(_FOLD)


def _prepare(case: Case, port: int) -> None:
    """A small frontier is topped up, so that it never runs dry."""
    left = sql(case.database, "SELECT count(*) FROM engine.backlogs WHERE due_at IS NOT NULL")[0][0]
    if left < _FEW_DOMAINS:
        _fill(case.database, port, case.filled, case.domains - left, _PER_DOMAIN)
        case.filled += case.domains - left
    for statement in filter(None, (case.heap, "UPDATE crawls SET rate_limit = '0', state = 'running'", "CHECKPOINT")):
        sql(case.database, statement)


def _timed(cluster: Any, *command: str) -> float:
    began = time.monotonic()
    cluster.pgcrawl(*command)
    return time.monotonic() - began


def _run(case: Case, folder: Path, port: int) -> fleet.Ticks:
    with fleet.cluster_on(folder, case.database) as cluster:
        before, crawlers = fleet.pages_done(cluster), fleet.start_crawlers(cluster)
        until(lambda: fleet.pages_done(cluster) > before)
        time.sleep(WARM_UP_SECONDS)
        case.note("pages/s", fleet.speed_over(cluster, SECONDS))
        case.note("MB in beat", fleet.resident_mb(crawlers.pop("beat")))
        case.note("MB in a worker", max(map(fleet.resident_mb, crawlers.values())))
        for worker in crawlers.values():
            worker.terminate()
        for worker in crawlers.values():
            worker.wait()
        case.note("s for status", _timed(cluster, "status"))
        url = f"http://{_HEAP}:{port}/4000000" if case.heap else f"http://127.100.19.1:{port}/7"
        case.note("s for why", _timed(cluster, "why", url))
        return fleet.beat_ticks(cluster)


def main() -> None:
    with fleet.durable_postgres() as (folder, postgres), fleet.WholeLoopback(linked(_PER_DOMAIN, 0.05)) as web:
        small, large, paused = (postgres.create_database() for _ in range(3))
        _fill(large, web.port, 0, 10**6, _PER_DOMAIN)
        _fill(paused, web.port, 0, 1, 5 * 10**6, _HEAP)
        for database in (large, paused):
            sql(database, "VACUUM ANALYZE")
        slow = postgres.create_database(paused.partition("@/")[2].partition("?")[0])
        hold = f"INSERT INTO domains (name, paused, rate_limit) VALUES ('{_HEAP}', %s, '1/s') ON CONFLICT DO NOTHING"
        cases = {
            "50,000 URLs on 5,000 domains": Case(small, _FEW_DOMAINS),
            "10 million on a million": Case(large, 10**6),
            "and 5 million on a paused one": Case(paused, _FEW_DOMAINS, hold % "true"),
            "and 5 million on a slow one": Case(slow, _FEW_DOMAINS, hold % "false"),
        }
        ticks = {}
        for _ in range(ROUNDS):
            for name, case in cases.items():
                _prepare(case, web.port)
                ticks[name] = _run(case, folder, web.port)
    usual = next(iter(cases.values())).figures["pages/s"]
    for name, case in cases.items():
        ratios = sorted(own / other for own, other in zip(case.figures["pages/s"], usual, strict=True))
        figures = ", ".join(f"{statistics.median(values):.3g} {what}" for what, values in case.figures.items())
        print(f"{name}: speed ratio {statistics.median(ratios):.2f} ({ratios[0]:.2f} to {ratios[-1]:.2f})")
        print(f"  {figures}\n  {ticks[name]}")


if __name__ == "__main__":
    main()
