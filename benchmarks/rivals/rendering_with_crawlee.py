"""`python rendering_with_crawlee.py URL CHROMIUM TABS [FLAG...]`."""

import asyncio
import logging
import os
import sys
from typing import Any

from crawlee import ConcurrencySettings
from crawlee.crawlers import PlaywrightCrawler
from crawlee.storage_clients import MemoryStorageClient


async def main(home: str, chromium: str, tabs: int, flags: list[str]) -> None:
    """Obeys robots.txt and keeps each page, as pgcrawl does. It stores in memory, and makes no fingerprints."""
    flags = ["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.*", *flags]
    crawler = PlaywrightCrawler(
        browser_launch_options={"executable_path": chromium, "args": flags, "chromium_sandbox": os.geteuid() != 0},
        concurrency_settings=ConcurrencySettings(min_concurrency=tabs, desired_concurrency=tabs, max_concurrency=tabs),
        storage_client=MemoryStorageClient(),
        fingerprint_generator=None,
        use_session_pool=False,
        respect_robots_txt_file=True,
        configure_logging=False,
    )

    async def handle(context: Any) -> None:
        await context.page.wait_for_selector("p", state="attached")
        html, links = await context.page.evaluate(
            "[document.documentElement.outerHTML, [...document.links].map(String)]"
        )
        await context.push_data({"url": context.request.url, "html": html})
        await context.add_requests(links)

    crawler.router.default_handler(handle)
    await crawler.run([home])


if __name__ == "__main__":
    logging.disable(logging.WARNING)
    asyncio.run(main(sys.argv[1], sys.argv[2], int(sys.argv[3]), sys.argv[4:]))
