import asyncio
import collections
import itertools
import json
from pathlib import Path

import scrapy
from scrapy import signals
from scrapy.exceptions import CloseSpider, DontCloseSpider

from library.spiders import AtHome


class Extended(AtHome, scrapy.Spider):
    name = "extended"
    custom_settings = {
        "DOWNLOADER_MIDDLEWARES": {"library.middlewares.Gate": 543},
        "SPIDER_MIDDLEWARES": {"library.middlewares.Stamp": 543},
        "ITEM_PIPELINES": {"scrapy.pipelines.files.FilesPipeline": 1, "library.pipelines.Duplicates": 2},
        "FILES_STORE": "files",
    }

    @classmethod
    def from_crawler(cls, crawler, **arguments):
        spider = super().from_crawler(crawler, **arguments)
        spider.heard, spider.later = collections.Counter(), ["/book/6", "/book/7"]
        crawler.signals.connect(spider.idle, signals.spider_idle)
        for name in ("spider_opened", "item_scraped", "item_dropped"):
            crawler.signals.connect(lambda name=name: spider.heard.update([name]), getattr(signals, name), weak=False)
        return spider

    async def start(self):
        for path in ("/canned", "/banned", "/old", "/guarded", "/book/4"):
            yield scrapy.Request(self.home + path, errback=self.failed)
        yield scrapy.Request(f"{self.home}/hangup", meta={"spare": True, "dont_retry": True})
        yield scrapy.Request(f"{self.home}/echo", self.gather)
        yield scrapy.Request(f"{self.home}/book/5", self.breaks)

    def parse(self, response):
        self.logger.info("At %s", response.url)
        self.crawler.stats.inc_value("library/pages")
        marks = [name for name in ("signed", "stamped") if name in response.meta]
        yield {"url": response.url, "title": response.css("h1::text").get(), "marks": marks}

    async def gather(self, response):
        yield response.json()
        requests = [scrapy.Request(f"{self.home}/book/{number}") for number in (8, 9)]
        answers = await asyncio.gather(*map(self.crawler.engine.download_async, requests))
        yield {"isbn": "twice", "titles": [answer.css("h1::text").get() for answer in answers]}
        yield {"isbn": "twice", "titles": [answer.css("h1::text").get() for answer in answers]}
        yield {"file_urls": [f"{self.home}/feed.csv", f"{self.home}/status/404"]}

    def breaks(self, response):
        raise KeyError("missing")

    def idle(self):
        if self.later:
            self.crawler.engine.crawl(scrapy.Request(self.home + self.later.pop()))
            raise DontCloseSpider

    def closed(self, reason):
        counts = {name: self.crawler.stats.get_value(name) for name in ("library/pages", "item_scraped_count")}
        Path("extended.ledger").write_text(json.dumps({"reason": reason, **self.heard, **counts}))


class Endless(AtHome, scrapy.Spider):
    """Its start never ends, so only CloseSpider does."""

    name = "endless"

    async def start(self):
        for number in itertools.count():
            yield scrapy.Request(f"{self.home}/book/{number}", priority=-number, cb_kwargs={"number": number})
            await asyncio.sleep(0.01)

    def parse(self, response, number):
        if number == 3:
            yield {"last": number}
            raise CloseSpider("enough")

    def closed(self, reason):
        Path("endless.ledger").write_text(json.dumps({"reason": reason}))


class Ordered(AtHome, scrapy.Spider):
    """It keeps a count on itself, and has a feed of its own."""

    name = "ordered"
    paths = ("/shelf/0",)
    custom_settings = {
        "CONCURRENT_REQUESTS": 1,
        "ROBOTSTXT_OBEY": False,
        "FEEDS": {"%(name)s.csv": {"format": "csv", "fields": ["place", "url"]}},
    }
    place = 0

    def parse(self, response):
        for path, priority in (("/book/1", 1), ("/private", 3), ("/book/2", -1), ("/book/3", 2)):
            yield response.follow(path, self.book, priority=priority)

    def book(self, response):
        self.place += 1
        yield {"url": response.url, "place": self.place}
