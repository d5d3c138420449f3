"""Workers in network namespaces of their own: `python -m benchmarks.machines`.

Postgres, the broker, beat and the sites are in one more, so no packet can leave. It needs root and iproute2.
"""

import os
import subprocess
import sys
import time
from collections import Counter
from pathlib import Path
from typing import Any

from benchmarks import fleet
from models.settings import Settings
from pgcrawl.stack import servers
from tests.support.processes import PROGRAMS
from tests.support.sites import most_at_once, on_host, tree
from tests.support.waiting import until
from tests.support.web import Web

MACHINES, SLOTS, CONCURRENCY, LATENCY = 8, 8, 2, 0.5
_HUB = "10.1.0.1"
_SITES = [f"10.2.0.{n}" for n in range(1, 2 * MACHINES * SLOTS + 1)]
_SECONDS = 20
_STORED = "SELECT url FROM frontier JOIN engine.fetches x USING (crawl, domain, digest) WHERE x.status = 200"


def _ip(*commands: str, within: tuple[str, ...] = ()) -> None:
    subprocess.run([*within, "ip", "-batch", "-"], input="\n".join(commands), text=True, check=True)


def _network(process: int | str) -> str:
    return str(Path(f"/proc/{process}/ns/net").readlink())


class Machine:
    """It is gone with the process that holds it."""

    def __init__(self, cluster: Any, number: int) -> None:
        self._cluster, self._cable = cluster, f"cable{number}"
        holder = cluster.spawn("unshare", "--net", "sleep", "3600")
        until(lambda: _network(holder.pid) != _network("self"))
        self._enter = ("nsenter", f"--target={holder.pid}", "--net")
        _ip(f"link add {self._cable} master hub type veth peer name eth0 netns {holder.pid}")
        routes = (f"addr add 10.1.0.{number + 2}/24 dev eth0", "link set eth0 up", f"route add default via {_HUB}")
        _ip("link set lo up", *routes, within=self._enter)
        self.plug(True)

    def plug(self, is_in: bool) -> None:
        _ip(f"link set {self._cable} {'up' if is_in else 'down'}")

    def start_worker(self) -> None:
        flags = ("--without-mingle", "--without-gossip", f"--autoscale={SLOTS},{SLOTS}", "-n", f"{self._cable}@bench")
        self.worker = self._cluster.spawn(*self._enter, PROGRAMS / "celery", "-A", "tasks", "worker", *flags)


def _sites(pages: int) -> Web:
    web = Web(tree(pages, LATENCY))
    web.hosts = _SITES
    return web


def _scale_out(cluster: Any, machines: list[Machine]) -> None:
    speeds = []
    with _sites(100_000) as web:
        crawl = cluster.crawl(*web.homes, concurrency=CONCURRENCY)
        for joining in (machines[:1], machines[1:]):
            for machine in joining:
                machine.start_worker()
            until(lambda joining=joining: all(cluster.turns_of(machine.worker) for machine in joining))
            time.sleep(10)  # a site's first turn has only its robots.txt and home page
            speeds.append(fleet.speed_over(cluster, _SECONDS))
        cluster.pgcrawl("delete", crawl.name)
    print(f"One worker: {speeds[0]:.1f} pages/s; {MACHINES}: {speeds[1]:.1f}; ratio {speeds[1] / speeds[0]:.2f}")


def _cut_off(cluster: Any, machine: Machine) -> bool:
    pages = 120
    with _sites(pages) as web:
        crawl = cluster.crawl(*web.homes, concurrency=CONCURRENCY)
        until(lambda: crawl.count("done") > 1000 and cluster.turns_of(machine.worker))
        machine.plug(False)
        cut_at, held = time.monotonic(), cluster.turns_of(machine.worker)
        until(lambda: not cluster.turns_of(machine.worker))
        machine.plug(True)
        back_at, before = time.monotonic(), cluster.fetches_by(machine.worker)
        crawl.finish(300)
        later = cluster.fetches_by(machine.worker) - before
    stored = Counter(row.url for row in cluster.sql(_STORED))
    wanted = Counter(web.url(f"/{n or ''}", host) for host in range(len(_SITES)) for n in range(pages))
    # The server never hears the end of a request whose cable was pulled.
    answered = [request for request in web.requests if request.end]
    at_once = max(most_at_once(on_host(answered, host)) for host in _SITES)
    print(
        f"A worker with {held} turns was cut off for {back_at - cut_at:.0f} s, and stored {later:,} pages afterwards. "
        f"{stored.total():,} of {len(wanted):,} pages are stored, {len(web.pages) - len(wanted)} were asked for twice, "
        f"and a site saw at most {at_once} requests at once, of {CONCURRENCY} allowed."
    )
    return stored == wanted and at_once <= CONCURRENCY and later > 0


def main() -> int:
    _ip("link set lo up", "link add hub type bridge", f"addr add {_HUB}/24 dev hub", "link set hub up")
    _ip("route add local 10.2.0.0/24 dev lo")
    with fleet.durable_postgres("-h", _HUB) as (folder, postgres):
        (postgres.sockets / "data" / "pg_hba.conf").write_text("local all all trust\nhost all all 10.1.0.0/24 trust")
        database = postgres.create_database(name="crawls")
        with fleet.cluster_on(folder, database) as cluster:
            cluster.sql("SELECT pg_reload_conf()")
            cluster.environment["PGCRAWL_DATABASE_URL"] = f"postgresql://pgcrawl@{_HUB}/crawls"
            cluster.environment["PGCRAWL_BROKER_URL"] = f"redis://{_HUB}:6379/0"
            cluster.spawn(servers.broker_program(Settings()), "--bind", _HUB, "--protected-mode", "no", "--save", "")
            cluster.start_beat()
            machines = [Machine(cluster, number) for number in range(MACHINES)]
            _scale_out(cluster, machines)
            return 0 if _cut_off(cluster, machines[0]) else 1


if __name__ == "__main__":
    if os.environ.get("OUTER_NETWORK", network := _network("self")) != network:
        sys.exit(main())
    os.environ["OUTER_NETWORK"] = network
    os.execvp("unshare", ["unshare", "--net", sys.executable, "-m", "benchmarks.machines"])
