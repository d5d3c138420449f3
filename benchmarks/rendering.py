"""What rendering costs: `python -m benchmarks.rendering [speed] [memory] [auto]`."""

import contextlib
import json
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path

from benchmarks.command import family_mb, finish, running, scratch_folder, start_pgcrawl
from benchmarks.workloads import static_with_scripts
from pgcrawl.browser.chromium import SPEED_FLAGS
from tasks.render.machine import find_chromium
from tests.support.sites import app
from tests.support.web import Web

ROUNDS, TABS = 3, 4
RACED_PAGES, WATCHED_PAGES = 200, 1000
STATIC_SITES = {
    "at the default limit": (200, "5/s", False),
    "with no limit": (30_000, "0", False),
    "with no limit and a node running": (30_000, "0", True),
}


def _crawl(folder: Path, home: str, mode: str, rate: str = "0", *more: object) -> subprocess.Popen[str]:
    return start_pgcrawl(
        folder, "crawl", home, "--render", mode, "--rate-limit", rate, "--concurrency", 2 * TABS, "--strict", *more
    )


def _ours(folder: Path, home: str) -> None:
    finish(_crawl(folder, home, "always", "0", "--fields", "text", "-o", "pages.jsonl"))
    texts = {json.loads(line)["text"] for line in (folder / "pages.jsonl").read_text().splitlines()}
    if texts != {f"Page {number}" for number in range(RACED_PAGES)}:
        sys.exit("pgcrawl did not render every page")


def _crawlee(folder: Path, home: str) -> None:
    program = Path(__file__).with_name("rivals") / "rendering_with_crawlee.py"
    finish(
        subprocess.Popen(
            [sys.executable, "-P", str(program), home, str(find_chromium()), str(TABS), *SPEED_FLAGS],
            cwd=folder,
            text=True,
        )
    )


def _rendered_per_second(crawler: Callable[[Path, str], None]) -> float:
    """By the requests that the pages' scripts make, so that neither browser's start counts."""
    with scratch_folder() as folder, Web(app(RACED_PAGES, delay=0.02)) as web:
        crawler(folder, web.url())
    data = [request for request in web.pages if request.path.startswith("/data")]
    if len({request.path for request in data}) != RACED_PAGES:
        sys.exit(f"{crawler.__name__} rendered {len(data)} pages")
    return (RACED_PAGES - 1) / (data[-1].start - data[0].start)


def _ratios(rounds: list[tuple[float, float]]) -> str:
    ratios = sorted(one / other for one, other in rounds)
    return f"ratio {statistics.median(ratios):.2f} ({ratios[0]:.2f} to {ratios[-1]:.2f})"


def speed() -> None:
    rounds = [(_rendered_per_second(_ours), _rendered_per_second(_crawlee)) for _ in range(ROUNDS)]
    ours, theirs = map(statistics.median, zip(*rounds, strict=True))
    print(f"speed: {ours:.1f} pages/s, Crawlee {theirs:.1f}; {_ratios(rounds)}")


def memory() -> None:
    """Of the whole local stack, with its workers and its browser."""
    samples = []
    with scratch_folder() as folder, Web(app(WATCHED_PAGES)) as web:
        command = _crawl(folder, web.url(), "always")
        while command.poll() is None:
            samples.append(
                (sum(path.startswith("/data") for path in web.paths) / WATCHED_PAGES, family_mb(command.pid))
            )
            time.sleep(1)
        finish(command)
    # By halves, since it rises while tabs are used and falls when they are replaced, every 400 pages.
    first, second = (max(mb for share, mb in samples if (share > 0.5) == is_late) for is_late in (False, True))
    print(f"memory: peak {first:.0f} MB in the first half, {second:.0f} MB in the second; ratio {second / first:.2f}")


def _static_seconds(mode: str, pages: int, rate: str, with_node: bool) -> float:
    with (
        scratch_folder() as folder,
        Web(static_with_scripts(pages)) as web,
        running(folder, "browser") if with_node else contextlib.nullcontext(),
    ):
        finish(_crawl(folder, web.url(), mode, rate))
    if len({path for path in web.paths if not path.endswith(".js")}) != pages:
        sys.exit(f"--render {mode} missed pages")
    return web.pages[-1].start - web.pages[0].start


def auto() -> None:
    """Without a node, the start of the local browser counts."""
    for name, site in STATIC_SITES.items():
        rounds = [(_static_seconds("auto", *site), _static_seconds("never", *site)) for _ in range(ROUNDS)]
        learning, plain = map(statistics.median, zip(*rounds, strict=True))
        print(f"auto, {site[0]:,} pages {name}: {learning:.1f} s, plain {plain:.1f} s; {_ratios(rounds)}", flush=True)


if __name__ == "__main__":
    known = {measure.__name__: measure for measure in (speed, memory, auto)}
    if set(sys.argv[1:]) - set(known):
        sys.exit(f"choose from {', '.join(known)}")
    for chosen in sys.argv[1:] or known:
        known[chosen]()
