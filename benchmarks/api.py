"""The scrape API at ten times its capacity, with a browser node: `python -m benchmarks.api`."""

import asyncio
import json
import re
import statistics
import sys
import threading
import time
from collections import Counter
from collections.abc import Awaitable, Callable

from benchmarks.command import family_mb, running, scratch_folder
from benchmarks.workloads import article
from tests.support.sites import NOT_FOUND, app, site
from tests.support.web import Reply, Web

SLOTS, LATENCY, HOSTS, OVERLOAD, SECONDS = 8, 0.2, 8, 10, 30
MOST_MB, MOST_ADDED_MS = 300, 50

Outcome = tuple[int, float]  # the status, or 0 for no answer, and the seconds


async def _call(url: str, order: dict[str, object] | None = None, expected: bytes = b"") -> Outcome:
    address, _, path = url.removeprefix("http://").partition("/")
    body = json.dumps(order) if order else ""
    head = f"{'POST' if order else 'GET'} /{path} HTTP/1.1\r\nHost: {address}\r\nContent-Type: application/json\r\n"
    began = time.perf_counter()
    try:
        reader, writer = await asyncio.open_connection(*address.split(":"))
        writer.write(f"{head}Content-Length: {len(body)}\r\n\r\n{body}".encode())
        answer = (await reader.readuntil(b"\r\n\r\n")).lower()
        content = await reader.readexactly(int(re.findall(rb"content-length: (\d+)", answer)[0]))
        writer.close()
    except (OSError, EOFError):
        return 0, 0.0
    status = int(answer.split()[1])
    is_right = expected in content if status == 200 else b"retry-after:" in answer
    return status if is_right else -status, time.perf_counter() - began


async def _load(call: Callable[[int], Awaitable[Outcome]], per_second: float, seconds: float) -> list[Outcome]:
    """Calls arrive on schedule, whether or not earlier ones have been answered."""
    began, calls = time.perf_counter(), []
    for number in range(int(per_second * seconds)):
        await asyncio.sleep(began + number / per_second - time.perf_counter())
        calls.append(asyncio.ensure_future(call(number)))
    return await asyncio.gather(*calls)


def _p95(outcomes: list[Outcome], status: int = 200) -> float:
    return 1000 * statistics.quantiles([seconds for own, seconds in outcomes if own == status], n=20)[-1]


def main() -> None:
    static = Reply(f"<title>Static</title>{article(0)}", delay=LATENCY)
    flags = [
        "--port",
        0,
        "--slots",
        SLOTS,
        "--rate-limit",
        0,
        "--concurrency",
        SLOTS,
        "--allow-network",
        "127.2.0.0/16",
    ]
    with (
        scratch_folder() as folder,
        Web(site({"/static": static, "/robots.txt": NOT_FOUND}, app(1, LATENCY)), HOSTS) as web,
        running(folder, "browser"),  # it starts the local stack, which is then no part of the server's memory
        running(folder, "serve", *flags) as (server, line),
    ):
        api, capacity, peak, done = line.split()[1], SLOTS / LATENCY, [0.0], threading.Event()

        def watch() -> None:
            while not done.wait(0.5):
                peak[0] = max(peak[0], family_mb(server.pid))

        def direct(number: int) -> Awaitable[Outcome]:
            return _call(web.url("/static", number % HOSTS))

        def plain(number: int) -> Awaitable[Outcome]:
            return _call(api, {"url": web.url("/static", number % HOSTS)}, b"**end**")

        def rendered(number: int) -> Awaitable[Outcome]:
            return _call(api, {"url": web.url("/", number % HOSTS)}, b"Page 0")

        threading.Thread(target=watch, daemon=True).start()
        asyncio.run(_load(plain, 4, 4))  # robots.txt
        baseline = _p95(asyncio.run(_load(direct, capacity, 5)))
        calm = asyncio.run(_load(plain, capacity / 2, 10))
        floods = {call.__name__: asyncio.run(_load(call, OVERLOAD * capacity, SECONDS)) for call in (plain, rendered)}
        done.set()
    added = _p95(floods["plain"]) - baseline
    for name, outcomes in floods.items():
        statuses = dict(sorted(Counter(status for status, _ in outcomes).items()))
        print(f"{name} pages, {OVERLOAD * capacity:.0f} calls/s: {statuses}; 503 in {_p95(outcomes, 503):.0f} ms")
    print(f"p95: plain fetch {baseline:.0f} ms; the API adds {_p95(calm) - baseline:.0f}, and {added:.0f} in the flood")
    print(f"peak {peak[0]:.0f} MB")
    is_answered = all(status in (200, 503) for outcomes in floods.values() for status, _ in outcomes)
    sys.exit(not (is_answered and peak[0] < MOST_MB and added < MOST_ADDED_MS))


if __name__ == "__main__":
    main()
