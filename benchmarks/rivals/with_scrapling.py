"""`python -m benchmarks.rivals.with_scrapling SEEDS OUTPUT CONCURRENCY`."""

import functools
import json
import logging
import sys
from collections.abc import AsyncIterator
from pathlib import Path
from typing import Any, TextIO

from scrapling.engines import static
from scrapling.fetchers import FetcherSession
from scrapling.spiders import Request, Spider

from benchmarks.rivals.links import new_links

_AT_ONCE = 256


def main(seeds: list[str], output: TextIO, concurrency: int) -> None:
    known = set(seeds)
    # It has no setting for curl's limit, which would hold it to ten requests at once.
    static.AsyncCurlSession = functools.partial(static.AsyncCurlSession, max_clients=_AT_ONCE)

    class Rival(Spider):
        name, start_urls, robots_txt_obey, logging_level = "rival", seeds, True, logging.ERROR
        concurrent_requests, concurrent_requests_per_domain = _AT_ONCE, concurrency

        def configure_sessions(self, manager: Any) -> None:
            manager.add("plain", FetcherSession(impersonate=None, stealthy_headers=False, verify=False))

        async def parse(self, response: Any) -> AsyncIterator[Any]:
            if "html" in response.headers.get("content-type", ""):
                title, html = response.css("title::text").get(), response.body.decode(errors="replace")
                print(json.dumps({"url": response.url, "title": title, "html": html}), file=output)
                for url in new_links(response.url, response.xpath("//a/@href").getall(), known):
                    yield Request(url, sid="plain")

    Rival().start()


if __name__ == "__main__":
    logging.disable(logging.WARNING)
    with Path(sys.argv[2]).open("w") as file:
        main(Path(sys.argv[1]).read_text().split(), file, int(sys.argv[3]))
