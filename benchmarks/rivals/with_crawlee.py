"""`python -m benchmarks.rivals.with_crawlee SEEDS OUTPUT CONCURRENCY`."""

import asyncio
import json
import logging
import sys
from pathlib import Path
from typing import Any, TextIO

from crawlee import ConcurrencySettings
from crawlee.crawlers import HttpCrawler
from crawlee.http_clients import ImpitHttpClient
from crawlee.storage_clients import MemoryStorageClient
from parsel import Selector

from benchmarks.rivals.links import new_links


async def main(seeds: list[str], output: TextIO, concurrency: int) -> None:
    """It has no limit for each domain, so it gets their sum, from the start. Its queue is in memory."""
    known, total = set(seeds), min(concurrency * len(seeds), 256)
    crawler = HttpCrawler(
        http_client=ImpitHttpClient(browser=None, verify=False, persist_cookies_per_session=False),
        concurrency_settings=ConcurrencySettings(total, total, desired_concurrency=total),
        storage_client=MemoryStorageClient(),
        use_session_pool=False,
        respect_robots_txt_file=True,
        ignore_http_error_status_codes=[404],
        configure_logging=False,
    )

    async def handle(context: Any) -> None:
        if "html" in context.http_response.headers.get("content-type", ""):
            url, html = context.request.url, (await context.http_response.read()).decode(errors="replace")
            page = Selector(html, type="html")
            print(json.dumps({"url": url, "title": page.css("title::text").get(), "html": html}), file=output)
            if links := list(new_links(url, page.xpath("//a/@href").getall(), known)):
                await context.add_requests(links)

    crawler.router.default_handler(handle)
    await crawler.run(seeds)


if __name__ == "__main__":
    logging.disable(logging.WARNING)
    with Path(sys.argv[2]).open("w") as file:
        asyncio.run(main(Path(sys.argv[1]).read_text().split(), file, int(sys.argv[3])))
