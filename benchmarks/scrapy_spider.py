"""An ordinary Scrapy spider, which Scrapy and pgcrawl both run as it is."""

from collections.abc import Iterator
from typing import Any, ClassVar

import scrapy


class Titles(scrapy.Spider):
    name = "titles"
    custom_settings: ClassVar[dict[str, Any]] = {
        "CONCURRENT_REQUESTS": 256,
        "REMOTE_CONTROL_ENABLED": False,
        "ROBOTSTXT_OBEY": True,
        "TELNETCONSOLE_ENABLED": False,
    }

    def __init__(self, homes: str) -> None:
        super().__init__(start_urls=homes.split())

    def parse(self, response: Any) -> Iterator[Any]:
        yield {"url": response.url, "title": response.css("title::text").get()}
        yield from response.follow_all(css="a")
