"""The Scrapy spider that pgcrawl races: `scrapy runspider rival.py -a seeds=FILE`."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any, ClassVar

import scrapy


class Rival(scrapy.Spider):
    """Obeys robots.txt and keeps each body, as pgcrawl does. All else that costs time is off."""

    name = "rival"
    custom_settings: ClassVar[dict[str, Any]] = {
        "CONCURRENT_REQUESTS": 256,
        "COOKIES_ENABLED": False,
        "DOWNLOAD_DELAY": 0,
        "REMOTE_CONTROL_ENABLED": False,
        "ROBOTSTXT_OBEY": True,
        "TELNETCONSOLE_ENABLED": False,
    }

    def __init__(self, seeds: str) -> None:
        super().__init__(start_urls=Path(seeds).read_text().split())
        # Far faster than LinkExtractor and the duplicate filter, which build a request for every link.
        self._known = set(self.start_urls)

    def parse(self, response: Any) -> Iterator[Any]:
        if not isinstance(response, scrapy.http.HtmlResponse):
            return
        yield {"url": response.url, "title": response.css("title::text").get(), "html": response.text}
        home = response.urljoin("/")
        for reference in set(response.xpath("//a/@href").getall()):
            url = response.urljoin(reference).partition("#")[0]
            if url not in self._known and url.startswith(home):
                self._known.add(url)
                yield scrapy.Request(url)
