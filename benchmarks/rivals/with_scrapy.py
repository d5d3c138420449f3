"""`python -m benchmarks.rivals.with_scrapy SEEDS OUTPUT CONCURRENCY`."""

import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import scrapy
from scrapy.crawler import CrawlerProcess

from benchmarks.rivals.links import new_links


def main(seeds: list[str], output: str, concurrency: int) -> None:
    known = set(seeds)

    class Rival(scrapy.Spider):
        name, start_urls = "rival", seeds

        def parse(self, response: Any) -> Iterator[Any]:
            if isinstance(response, scrapy.http.HtmlResponse):
                yield {"url": response.url, "title": response.css("title::text").get(), "html": response.text}
                yield from map(scrapy.Request, new_links(response.url, response.xpath("//a/@href").getall(), known))

    settings = {
        "CONCURRENT_REQUESTS": 256,
        "CONCURRENT_REQUESTS_PER_DOMAIN": concurrency,
        "COOKIES_ENABLED": False,
        "DOWNLOAD_DELAY": 0,
        "FEEDS": {output: {"format": "jsonlines"}},
        "LOG_LEVEL": "ERROR",
        "REMOTE_CONTROL_ENABLED": False,
        "ROBOTSTXT_OBEY": True,
        "TELNETCONSOLE_ENABLED": False,
    }
    process = CrawlerProcess(settings)
    process.crawl(Rival)
    process.start()


if __name__ == "__main__":
    main(Path(sys.argv[1]).read_text().split(), sys.argv[2], int(sys.argv[3]))
