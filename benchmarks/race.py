"""pgcrawl beside tuned Scrapy: `python -m benchmarks.race [WORKLOAD...]`."""

import os
import statistics
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path

from benchmarks.command import finish, scratch_folder, start_pgcrawl
from benchmarks.workloads import WORKLOADS, Workload
from tests.support.web import Web

ROUNDS = 3


def run_pgcrawl(folder: Path, seeds: list[str], workload: Workload, **settings: object) -> None:
    flags = ["--rate-limit", workload.rate, "--concurrency", workload.concurrency]
    finish(start_pgcrawl(folder, "crawl", *seeds, *flags, "--strict", "-o", "pages.jsonl", **settings))


def run_scrapy(folder: Path, seeds: list[str], workload: Workload) -> None:
    """One process for each core, as far as there are hosts to share out."""
    processes = min(len(os.sched_getaffinity(0)), len(seeds))
    rivals = []
    for n in range(processes):
        (folder / f"seeds{n}").write_text("\n".join(seeds[n::processes]))
        command = [sys.executable, "-m", "scrapy", "runspider", str(Path(__file__).with_name("rival.py"))]
        command += ["-a", f"seeds=seeds{n}", "-s", f"CONCURRENT_REQUESTS_PER_DOMAIN={workload.concurrency}"]
        rivals.append(subprocess.Popen([*command, "-L", "ERROR", "-o", f"pages{n}.jsonl"], cwd=folder, text=True))
    for rival in rivals:
        finish(rival)


def measure(crawler: Callable[[Path, list[str], Workload], None], workload: Workload) -> tuple[int, float]:
    """The distinct pages, and the seconds from the first one asked for to the last one sent, on the server's clock."""
    with scratch_folder() as folder, Web(workload.site(), workload.hosts) as web:
        crawler(folder, web.homes, workload)
    pages = web.pages
    return len({(page.host, page.path) for page in pages}), max(page.end or 0 for page in pages) - pages[0].start


def race(workload: Workload) -> tuple[float, float]:
    """Pages a second: pgcrawl's, and Scrapy's or those that the rate limit allows."""
    pages, seconds = measure(run_pgcrawl, workload)
    if workload.rate:
        return (pages - workload.hosts) / seconds, workload.hosts * workload.rate
    rival_pages, rival_seconds = measure(run_scrapy, workload)
    if pages != rival_pages:
        sys.exit(f"pgcrawl fetched {pages} pages and Scrapy {rival_pages}")
    return pages / seconds, pages / rival_seconds


def main(names: list[str]) -> None:
    if set(names) - set(WORKLOADS):
        sys.exit(f"choose from {', '.join(WORKLOADS)}")
    for name in names or WORKLOADS:
        rounds = [race(WORKLOADS[name]) for _ in range(ROUNDS)]
        ratios = sorted(ours / theirs for ours, theirs in rounds)
        ours, theirs = map(statistics.median, zip(*rounds, strict=True))
        print(
            f"{name}: {ours:.0f} pages/s, {'the limit' if WORKLOADS[name].rate else 'Scrapy'} {theirs:.0f}; "
            f"ratio {statistics.median(ratios):.2f} ({ratios[0]:.2f} to {ratios[-1]:.2f})",
            flush=True,
        )


if __name__ == "__main__":
    main(sys.argv[1:])
