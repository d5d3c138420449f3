"""A million pages in one crawl, tenth by tenth: `python -m benchmarks.soak [PAGES]`."""

import ipaddress
import sys
import time
from typing import Any

import psutil

from benchmarks import fleet
from benchmarks.workloads import brief

PAGES, HOSTS = 1_000_000, 200
_CHURNING = "('frontier', 'turns', 'backlogs', 'wakeups', 'tallies', 'sightings', 'hosts', 'workers', 'samples')"
_BOOKKEEPING_MB = f"""
    SELECT sum(pg_total_relation_size(relid))::float / 1e6 FROM pg_stat_user_tables
    WHERE relname IN {_CHURNING} AND relname <> 'frontier'
"""
_FRONTIER = """
    SELECT pg_total_relation_size(relid)::float / (SELECT sum(urls) FROM engine.tallies)::float AS size,
           n_dead_tup::float / (SELECT sum(urls) FROM engine.tallies)::float AS dead
    FROM pg_stat_user_tables WHERE relname = 'frontier'
"""


def _wait_for(cluster: Any, pages: int) -> int:
    last, moved_at = 0, time.monotonic()
    while (done := fleet.pages_done(cluster)) < pages:
        last, moved_at = done, moved_at if done == last else time.monotonic()
        if time.monotonic() - moved_at > 60:
            raise RuntimeError(f"the crawl stands still at {done:,} pages")
        time.sleep(0.5)
    return done


def _cpu_seconds(crawlers: dict[str, Any], postgres: Any) -> dict[str, float]:
    """The sites do the same work for every page, so their share shows when the machine itself slows down."""
    return {
        "pgcrawl": sum(sum(psutil.Process(process.pid).cpu_times()[:2]) for process in crawlers.values()),
        "Postgres": fleet.postgres_cpu_seconds(postgres),
        "the sites": time.process_time(),
        "idle": psutil.cpu_times().idle + psutil.cpu_times().iowait,
    }


def main(pages: int) -> None:
    """The sites have a tenth more pages, so that the last tenth is no tail. Every URL but the seeds comes by a link."""
    with (
        fleet.durable_postgres() as (folder, postgres),
        fleet.WholeLoopback(brief(int(1.1 * pages / HOSTS))) as web,
        fleet.cluster_on(folder, postgres.create_database()) as cluster,
    ):
        crawlers = fleet.start_crawlers(cluster)
        cluster.crawl(*(f"http://{ipaddress.ip_address('127.100.0.1') + n}:{web.port}/" for n in range(HOSTS)))
        before, began, speeds = _wait_for(cluster, 1), time.monotonic(), []
        cpu = _cpu_seconds(crawlers, postgres)
        for tenth in range(1, 11):
            done, now = _wait_for(cluster, tenth * pages // 10), time.monotonic()
            speeds.append((done - before) / (now - began))
            earlier, cpu = cpu, _cpu_seconds(crawlers, postgres)
            costs = ", ".join(f"{name} {1e6 * (cpu[name] - earlier[name]) / (done - before):.0f}" for name in cpu)
            before, began = done, now
            memory = ", ".join(f"{name} {fleet.resident_mb(process):.0f} MB" for name, process in crawlers.items())
            frontier = cluster.sql(_FRONTIER)[0]
            print(
                f"{done:,}: {speeds[-1]:.0f} pages/s; {memory}; the frontier has {frontier.size:.0f} bytes a URL and "
                f"{frontier.dead:.0%} dead rows, and the scheduling tables {cluster.value(_BOOKKEEPING_MB):.1f} MB\n"
                f"  µs of CPU for a page: {costs}",
                flush=True,
            )
        print(f"The last tenth had {speeds[-1] / speeds[0]:.2f} of the first one's speed. {fleet.beat_ticks(cluster)}")


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else PAGES)
