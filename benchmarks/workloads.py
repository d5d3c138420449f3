"""The sites that the crawlers race on."""

import functools
import mimetypes
import random
import string
import sys
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from tests.support.sites import NOT_FOUND, page_number, robots, script, site, tree
from tests.support.web import Reply, Request, Site

MANUAL = Path("/usr/share/doc/postgresql-doc-15/html")


class Workload(NamedTuple):
    site: Callable[[], Site]
    hosts: int
    concurrency: int
    rate: int = 0
    is_secure: bool = False
    has_spider: bool = False
    is_scrapy: bool = False  # both crawlers run `scrapy_spider.py`


@functools.cache
def article(number: int) -> str:
    """About 28 kB that compress as prose does."""
    chance = random.Random(number)
    words = ["".join(chance.choices(string.ascii_lowercase, k=chance.randint(2, 9))) for _ in range(500)]
    return "".join(f"<section><p>{' '.join(chance.choices(words, k=50))} <b>end</b></p></section>" for _ in range(80))


def _generated(size: int, latency: float, targets: Callable[[int], list[int]]) -> Site:
    @functools.cache
    def html(number: int) -> str:
        links = "".join(f'<li><a href="/{target or ""}">Page {target}</a>' for target in targets(number))
        return f"<ul>{links}</ul>{article(number % 200)}"

    def answer(request: Request) -> Reply:
        number = page_number(request, size)
        if number is None:
            return NOT_FOUND
        # The title makes each body unique, so that none is stored for free.
        return Reply(f"<!doctype html><title>{request.host} {number}</title>{html(number)}", delay=latency)

    for number in range(size):
        html(number)
    return site({"/robots.txt": robots("User-agent: *\nDisallow: /admin/")}, answer)


def linked(size: int, latency: float) -> Site:
    def targets(number: int) -> list[int]:
        menu, children = range(min(size, 25)), range(10 * number + 1, min(10 * number + 11, size))
        return [*menu, *children, *random.Random(number).choices(range(size), k=30)]

    return _generated(size, latency, targets)


def brief(size: int) -> Site:
    """Pages of 3 kB, each with a menu and two children, so that the frontier grows for half of the crawl."""

    def answer(request: Request) -> Reply:
        if (number := page_number(request, size)) is None:
            return NOT_FOUND
        targets = (*range(min(size, 10)), *range(2 * number + 1, min(2 * number + 3, size)))
        links = "".join(f'<a href="/{target or ""}">Page {target}</a>' for target in targets)
        return Reply(f"<title>{request.host} {number}</title>{links}{article(number % 200)[:2600]}", delay=0.02)

    return answer


def static_with_scripts(size: int) -> Site:
    """Its scripts change nothing, which only a browser can find out."""
    pages = tree(size)

    def answer(request: Request) -> Reply:
        if (number := page_number(request, size)) is None:
            return NOT_FOUND
        scripts = '<script src="/menu.js"></script><script>var page = 1</script>'
        return Reply(f"{pages(request).body!s}{scripts}{article(number % 200)}")

    return site({"/menu.js": script("document.documentElement.className = 'js'")}, answer)


def _manual() -> Site:
    if not MANUAL.is_dir():
        sys.exit("this workload needs Debian's postgresql-doc-15")
    files = {
        f"/{file.name}": Reply(file.read_bytes(), headers={"Content-Type": mimetypes.types_map[file.suffix]})
        for file in MANUAL.iterdir()
    }
    return site(files | {"/": files["/index.html"]})


WORKLOADS = {
    "wide": Workload(lambda: linked(100, 0.05), hosts=50, concurrency=4),
    "spider": Workload(lambda: linked(100, 0.05), hosts=50, concurrency=4, has_spider=True),
    "unchanged": Workload(lambda: linked(100, 0.05), hosts=20, concurrency=4, is_scrapy=True),
    "unchanged-site": Workload(lambda: brief(2000), hosts=1, concurrency=8, is_scrapy=True),
    "tls": Workload(lambda: linked(100, 0.05), hosts=50, concurrency=4, is_secure=True),
    "manual": Workload(_manual, hosts=1, concurrency=8),
    "broad": Workload(lambda: linked(2, 0.1), hosts=2000, concurrency=1),
    "chain": Workload(lambda: _generated(200, 0, lambda number: [min(number + 1, 199)]), hosts=1, concurrency=4),
    "polite": Workload(lambda: linked(20, 0.1), hosts=300, concurrency=1, rate=1),
}
