"""`python -m benchmarks.rivals.with_crawlberg SEEDS OUTPUT CONCURRENCY`."""

import asyncio
import json
import sys
from pathlib import Path
from typing import TextIO

import crawlberg


async def main(seeds: list[str], output: TextIO, concurrency: int) -> None:
    config = crawlberg.CrawlConfig(
        max_pages=100_000,
        max_concurrent=concurrency,
        respect_robots_txt=True,
        stay_on_domain=True,
        rate_limit_ms=0,
        danger_accept_invalid_certs=True,
        download_documents=False,
        browser=crawlberg.BrowserConfig(mode="never"),
        ssrf=crawlberg.SsrfPolicy(deny_private=False),
    )
    # Its concurrency is for one crawl, so each site is a crawl of its own.
    engine, room = crawlberg.create_engine(config), asyncio.Semaphore(256 // concurrency)

    async def crawl(seed: str) -> None:
        async with room:
            for page in (await crawlberg.crawl(engine, seed)).pages:
                print(json.dumps({"url": page.url, "title": page.metadata.title, "html": page.html}), file=output)

    await asyncio.gather(*map(crawl, seeds))


if __name__ == "__main__":
    with Path(sys.argv[2]).open("w") as file:
        asyncio.run(main(Path(sys.argv[1]).read_text().split(), file, int(sys.argv[3])))
