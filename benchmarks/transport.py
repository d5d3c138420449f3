"""CPU for one request, through pgcrawl's adapter and through requests' own: `python -m benchmarks.transport`."""

import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

from requests import Response, Session
from requests.adapters import HTTPAdapter

from benchmarks.workloads import article
from models.options import CrawlOptions
from tasks.fetch.adapter import CrawlAdapter
from tasks.fetch.exchange import prepare
from tasks.fetch.guard import Guard
from tests.support.web import Reply, Web

THREADS, REQUESTS_EACH = 32, 200


def cpu_per_request(get: Callable[[], Response]) -> float:
    """Counts the clients' threads alone, because the server is in this process too."""

    def client(_: int) -> float:
        began = time.thread_time()
        for _ in range(REQUESTS_EACH):
            assert get().content
        return time.thread_time() - began

    with ThreadPoolExecutor(THREADS) as pool:
        return sum(pool.map(client, range(THREADS))) / (THREADS * REQUESTS_EACH)


def main() -> None:
    with Web(lambda _: Reply(article(0))) as web, Session() as session:
        url, options = web.url(), CrawlOptions()
        ours, stock = CrawlAdapter(Guard(web.hosts), options.max_bytes), HTTPAdapter(pool_maxsize=THREADS)
        session.trust_env = False
        session.mount("http://", stock)
        costs = {
            "CrawlAdapter.send": cpu_per_request(lambda: ours.send(prepare(url, options), timeout=30)),
            "HTTPAdapter.send": cpu_per_request(lambda: stock.send(prepare(url, options), timeout=30)),
            "Session.get": cpu_per_request(lambda: session.get(url, timeout=30)),
        }
    for name, seconds in costs.items():
        print(f"{name}: {seconds * 1000:.2f} ms, ratio {seconds / costs['CrawlAdapter.send']:.1f}")


if __name__ == "__main__":
    main()
