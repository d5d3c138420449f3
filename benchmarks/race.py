"""pgcrawl beside tuned Scrapy, Crawlee, Scrapling and crawlberg: `python -m benchmarks.race [WORKLOAD|RIVAL...]`."""

import functools
import os
import ssl
import statistics
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path

import trustme

from benchmarks.command import finish, scratch_folder, start_pgcrawl
from benchmarks.workloads import WORKLOADS, Workload
from tests.support.web import Web

ROUNDS = 3
RIVALS = ("scrapy", "crawlee", "scrapling", "crawlberg")
_AUTHORITY = "authority.pem"


def run_pgcrawl(folder: Path, seeds: list[str], workload: Workload, **settings: object) -> None:
    flags = ["--rate-limit", workload.rate, "--concurrency", workload.concurrency]
    flags += ["--spider", Path(__file__).with_name("spider.py")] if workload.has_spider else []
    settings |= {"ca_bundle": folder / _AUTHORITY} if workload.is_secure else {}
    finish(start_pgcrawl(folder, "crawl", *seeds, *flags, "--strict", "-o", "pages.jsonl", **settings))


def run_unchanged(program: str, folder: Path, seeds: list[str], workload: Workload) -> None:
    """The same file with the same flags, under `scrapy runspider` or under pgcrawl."""
    file = str(Path(__file__).with_name("scrapy_spider.py"))
    flags = ["-a", f"homes={' '.join(seeds)}", "-s", f"CONCURRENT_REQUESTS_PER_DOMAIN={workload.concurrency}"]
    flags += ["-s", "LOG_LEVEL=ERROR", "-o", "items.jsonl"]
    if program == "pgcrawl":
        finish(start_pgcrawl(folder, "crawl", "--spider", file, *flags, "--strict"))
    else:
        finish(subprocess.Popen([sys.executable, "-m", "scrapy", "runspider", file, *flags], cwd=folder, text=True))


def run_rival(name: str, folder: Path, seeds: list[str], workload: Workload) -> None:
    """One process for each core, as far as there are hosts to share out."""
    processes = min(len(os.sched_getaffinity(0)), len(seeds))
    environment, rivals = os.environ | {"PYTHONPATH": str(Path(__file__).parents[1])}, []
    for n in range(processes):
        (folder / f"seeds{n}").write_text("\n".join(seeds[n::processes]))
        command = [sys.executable, "-m", f"benchmarks.rivals.with_{name}", f"seeds{n}", f"pages{n}.jsonl"]
        rivals.append(subprocess.Popen([*command, str(workload.concurrency)], cwd=folder, env=environment, text=True))
    for rival in rivals:
        finish(rival)


def measure(crawler: Callable[[Path, list[str], Workload], None], workload: Workload) -> tuple[int, float]:
    """The distinct pages, and the seconds from the first one asked for to the last one sent, on the server's clock."""
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER) if workload.is_secure else None
    web = Web(workload.site(), workload.hosts, tls)
    with scratch_folder() as folder:
        if tls:
            authority = trustme.CA()
            authority.issue_cert(*web.hosts).configure_cert(tls)
            authority.cert_pem.write_to_path(str(folder / _AUTHORITY))
        with web:
            crawler(folder, web.homes, workload)
    pages = web.pages
    return len({(page.host, page.path) for page in pages}), max(page.end or 0 for page in pages) - pages[0].start


def race(workload: Workload, rivals: list[str]) -> dict[str, float]:
    """Pages a second: pgcrawl's, and then the rivals' or those that the rate limit allows."""
    ours = functools.partial(run_unchanged, "pgcrawl") if workload.is_scrapy else run_pgcrawl
    pages, seconds = measure(ours, workload)
    if workload.rate:
        return {"pgcrawl": (pages - workload.hosts) / seconds, "the limit": workload.hosts * workload.rate}
    speeds = {"pgcrawl": pages / seconds}
    for name in ["scrapy"] if workload.is_scrapy else rivals:
        theirs = functools.partial(run_unchanged if workload.is_scrapy else run_rival, name)
        rival_pages, rival_seconds = measure(theirs, workload)
        if pages != rival_pages:
            sys.exit(f"pgcrawl fetched {pages} pages and {name} {rival_pages}")
        speeds[name] = pages / rival_seconds
    return speeds


def main(names: list[str]) -> None:
    if set(names) - {*WORKLOADS, *RIVALS}:
        sys.exit(f"choose from {', '.join([*WORKLOADS, *RIVALS])}")
    rivals = [name for name in names if name in RIVALS] or list(RIVALS)
    for name in [name for name in names if name in WORKLOADS] or WORKLOADS:
        rounds = [race(WORKLOADS[name], rivals) for _ in range(ROUNDS)]
        print(f"{name}: {statistics.median(speeds['pgcrawl'] for speeds in rounds):.0f} pages/s", flush=True)
        for other in list(rounds[0])[1:]:
            ratios = sorted(speeds["pgcrawl"] / speeds[other] for speeds in rounds)
            print(
                f"  {other}: {statistics.median(speeds[other] for speeds in rounds):.0f}; "
                f"ratio {statistics.median(ratios):.2f} ({ratios[0]:.2f} to {ratios[-1]:.2f})",
                flush=True,
            )


if __name__ == "__main__":
    main(sys.argv[1:])
