"""A worker's peak memory on pages of 5 MB, beside its budget: `python -m benchmarks.memory`."""

import contextlib
import os
import sys
import time

import psutil

from benchmarks.command import finish, peak_mb, scratch_folder, start_pgcrawl
from benchmarks.workloads import article
from tests.support.sites import tree
from tests.support.web import Reply, Request, Web

BUDGET_MB, PAGE_BYTES, HOSTS, PAGES_EACH, CONCURRENCY = 512, 5 * 10**6, 50, 10, 8


def python_descendants(pid: int) -> list[psutil.Process]:
    with contextlib.suppress(psutil.Error):
        return [child for child in psutil.Process(pid).children(recursive=True) if "python" in child.name()]
    return []


def main() -> None:
    filler, links = "".join(map(article, range(200))).encode()[:PAGE_BYTES], tree(PAGES_EACH)

    def large_page(request: Request) -> Reply:
        small = links(request)
        return Reply(f"{small.body!s}{request.host}".encode() + filler) if small.status == 200 else small

    with scratch_folder() as folder, Web(large_page, HOSTS) as web:
        # With one core, the local stack has one worker, which then has the whole crawl.
        cores = os.sched_getaffinity(0)
        os.sched_setaffinity(0, {min(cores)})
        flags = ["--rate-limit", 0, "--concurrency", CONCURRENCY, "--strict", "-o", "pages.jsonl"]
        command = start_pgcrawl(folder, "crawl", *web.homes, *flags, memory_mb=BUDGET_MB)
        os.sched_setaffinity(0, cores)
        peak = 0.0
        while command.poll() is None:
            peak = max([peak, *(peak_mb(child.pid) for child in python_descendants(command.pid))])
            time.sleep(0.1)
        finish(command)
        stored = len((folder / "pages.jsonl").read_text().splitlines())
    print(f"{stored} pages of {len(filler) / 10**6:.0f} MB stored from {len(web.pages)} requests")
    print(f"peak {peak:.0f} MB, budget {BUDGET_MB} MB; ratio {peak / BUDGET_MB:.2f}")
    sys.exit(not 0 < peak <= BUDGET_MB or stored != HOSTS * PAGES_EACH)


if __name__ == "__main__":
    main()
