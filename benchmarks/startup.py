"""The wait for the first request, and the cost of the idle local stack: `python -m benchmarks.startup`."""

import contextlib
import time
from pathlib import Path

import psutil

from benchmarks.command import finish, scratch_folder, start_pgcrawl
from tests.support.sites import tree
from tests.support.web import Web

SETTLE_SECONDS, IDLE_SECONDS = 10, 40


def seconds_to_first_request(folder: Path) -> float:
    with Web(tree(1)) as web:
        began = time.monotonic()
        finish(start_pgcrawl(folder, "crawl", web.url()))
    return web.requests[0].start - began


def idle_cost(folder: Path) -> tuple[float, float]:
    """The proportional set size in MB, which counts memory that processes share once, and the share of one core."""
    finish(start_pgcrawl(folder, "up"))
    time.sleep(SETTLE_SECONDS)
    processes, memory = [], 0
    for process in psutil.process_iter():
        with contextlib.suppress(psutil.Error):
            if process.cwd().startswith(str(folder)):
                memory += process.memory_full_info().pss
                processes.append(process)
    before = cpu_seconds(processes)
    time.sleep(IDLE_SECONDS)
    share = (cpu_seconds(processes) - before) / IDLE_SECONDS
    finish(start_pgcrawl(folder, "down"))
    return memory / 10**6, share


def cpu_seconds(processes: list[psutil.Process]) -> float:
    """With their children that have ended, such as autovacuum's."""
    return float(sum(sum(process.cpu_times()[:4]) for process in processes if process.is_running()))


def main() -> None:
    with scratch_folder() as folder:
        print(f"first request, with a new data folder: {seconds_to_first_request(folder):.1f} s")
        print(f"first request, later: {seconds_to_first_request(folder):.1f} s")
        megabytes, share = idle_cost(folder)
        print(f"idle stack: {megabytes:.0f} MB, and {share:.1%} of a core")


if __name__ == "__main__":
    main()
