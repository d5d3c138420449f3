"""The wait for the first request, and the memory of the idle local stack: `python -m benchmarks.startup`."""

import contextlib
import time
from pathlib import Path

import psutil

from benchmarks.command import finish, scratch_folder, start_pgcrawl
from tests.support.sites import tree
from tests.support.web import Web

SETTLE_SECONDS = 10


def seconds_to_first_request(folder: Path) -> float:
    with Web(tree(1)) as web:
        began = time.monotonic()
        finish(start_pgcrawl(folder, "crawl", web.url()))
    return web.requests[0].start - began


def idle_megabytes(folder: Path) -> float:
    """The proportional set size, which counts memory that processes share once."""
    finish(start_pgcrawl(folder, "up"))
    time.sleep(SETTLE_SECONDS)
    total = 0
    for process in psutil.process_iter():
        with contextlib.suppress(psutil.Error):
            if process.cwd().startswith(str(folder)):
                total += process.memory_full_info().pss
    finish(start_pgcrawl(folder, "down"))
    return total / 10**6


def main() -> None:
    with scratch_folder() as folder:
        print(f"first request, with a new data folder: {seconds_to_first_request(folder):.1f} s")
        print(f"first request, later: {seconds_to_first_request(folder):.1f} s")
        print(f"idle stack: {idle_megabytes(folder):.0f} MB")


if __name__ == "__main__":
    main()
