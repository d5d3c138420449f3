"""What the benchmarks of scale share: a durable Postgres, a cluster on it, and sites by the million."""

import collections
import contextlib
import io
import socket
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import psutil

from benchmarks.command import scratch_folder
from models.database import connect
from models.queries.reporting import series
from tasks.telemetry.counts import Histogram
from tests.support.cluster import Cluster
from tests.support.postgres import Postgres
from tests.support.web import Site, Web

# As on the local stack, and otherwise Postgres's defaults.
DURABLE = ("--fsync=on", "--autovacuum_naptime=10s")


class WholeLoopback(Web):
    """Answers on every address of 127/8, and on no other interface. It keeps no log."""

    def __init__(self, site: Site) -> None:
        super().__init__(site, 1)
        self.requests = collections.deque(maxlen=0)  # type: ignore[assignment]

    def bind(self, host: str) -> socket.socket:
        listener = socket.socket()
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_BINDTODEVICE, b"lo")
        listener.bind(("", 0))
        return listener


@contextlib.contextmanager
def quietly(thing: Any) -> Iterator[Any]:
    """Closes it in the end, and shows its processes' logs only after a failure."""
    logs = io.StringIO()
    try:
        try:
            yield thing
        finally:
            with contextlib.redirect_stdout(logs):
                thing.close()
    except Exception:
        print(logs.getvalue(), file=sys.stderr)
        raise


@contextlib.contextmanager
def durable_postgres(*flags: str) -> Iterator[tuple[Path, Any]]:
    with scratch_folder() as folder, quietly(Postgres(folder, flags=(*DURABLE, *flags))) as postgres:
        yield folder, postgres


def cluster_on(folder: Path, database: str, **settings: object) -> contextlib.AbstractContextManager[Any]:
    return quietly(Cluster(folder, database, **settings))


def start_crawlers(cluster: Any) -> dict[str, subprocess.Popen[bytes]]:
    """Beat and two plain Celery workers, which are not pinned."""
    cluster.start_broker()
    workers = {f"worker {n}": cluster.start_worker("--without-gossip", "--autoscale=256,8") for n in (1, 2)}
    return {"beat": cluster.start_beat(), **workers}


def resident_mb(process: subprocess.Popen[bytes]) -> float:
    return psutil.Process(process.pid).memory_info().rss / 10**6


def postgres_cpu_seconds(postgres: Any) -> float:
    """With the processes that have ended, like autovacuum's."""
    postmaster = psutil.Process(int((postgres.sockets / "data" / "postmaster.pid").read_text().split()[0]))
    seconds = 0.0
    for process in (postmaster, *postmaster.children()):
        with contextlib.suppress(psutil.NoSuchProcess):
            seconds += sum(process.cpu_times()[:4])
    return seconds


def pages_done(cluster: Any) -> int:
    return int(cluster.value("SELECT coalesce(sum(urls), 0) FROM engine.tallies WHERE state = 'done'"))


def speed_over(cluster: Any, seconds: float) -> float:
    """Pages committed a second."""
    before, began = pages_done(cluster), time.monotonic()
    time.sleep(seconds)
    return (pages_done(cluster) - before) / (time.monotonic() - began)


class Ticks(NamedTuple):
    number: float
    mean_ms: float
    over_100_ms: float

    def __str__(self) -> str:
        return (
            f"{self.number:,.0f} beat ticks took {self.mean_ms:.0f} ms on average, and {self.over_100_ms:.0f} over 100"
        )


def beat_ticks(cluster: Any) -> Ticks:
    with connect(cluster.database) as connection:
        times = Histogram(series.sums(connection, series.DAY), "tick_seconds")
    return Ticks(times.count, 1000 * times.seconds / times.count, times.over(0.1))
