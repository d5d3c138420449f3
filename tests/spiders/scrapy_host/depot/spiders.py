import datetime
import itertools
from collections import defaultdict
from decimal import Decimal
from zoneinfo import ZoneInfo

import scrapy
from scrapy import Request, signals
from scrapy.exceptions import CloseSpider, DontCloseSpider
from scrapy.link import Link
from scrapy.loader import ItemLoader

from depot.parts import Box, Order, Part, Point, Product, Size

HOME = "http://127.0.0.1/"


class Pages(scrapy.Spider):
    """Starts at each of `paths`. A page's words are its links."""

    name = "pages"
    paths, meta = ("a",), None

    async def start(self):
        for path in self.paths:
            url = path if ":" in path else HOME + path
            yield Request(url, dont_filter=True, errback=self.failed, meta=self.meta)

    def parse(self, response):
        yield {"name": response.url.removeprefix(HOME)}
        for word in response.text.split():
            if word == "raise":
                raise ValueError("half way")
            if word == "close":
                raise CloseSpider("enough")
            path, _, page = word.lstrip("!").partition("@")
            yield response.follow(path, dont_filter=word[0] == "!", headers={"X-Page": page} if page else None)

    def failed(self, failure):
        yield {"name": failure.request.url.removeprefix(HOME), "error": failure.type.__name__}

    def closed(self, reason):
        self.crawler.stats.set_value("closed", reason)


def values():
    return {
        "z": [Product(name="n"), Box(Part("p")), Order(count=2), Size.LARGE, Point(1), Link(HOME, "text")],
        "a": {1: b"\xff", (2, 3): {Decimal("1.10")}, "$": float("inf"), "nul": "\0\ud800", "big": 2**80},
        "when": [datetime.datetime(2020, 1, 2, tzinfo=ZoneInfo("Europe/Oslo")), datetime.date(2020, 1, 2)],
        "groups": defaultdict(list, a=[1.0]),
    }


class Carrying(scrapy.Spider):
    name = "carrying"
    start = 12  # before Scrapy had the method, spiders used this name for their own ends

    def start_requests(self):
        yield scrapy.FormRequest(
            HOME, formdata={"a": "é"}, cb_kwargs=values(), cookies={"c": "文"}, priority=10**self.start
        )

    def parse(self, response, **got):
        request = response.request
        yield {"same": repr(got) == repr(values()), "request": [type(request).__name__, request.priority]}


class Inheriting(scrapy.spiders.SitemapSpider):
    name, sitemap_urls = "inheriting", (HOME + "a", HOME + "b")

    def start_requests(self):
        for request in super().start_requests():
            yield request.replace(callback=self.parse)
        raise ValueError("no more")

    def parse(self, response):
        downloader = self.crawler.engine.downloader
        yield {"name": response.url[-1], "delay": downloader.slots[downloader.get_slot_key(response.request)].delay}


class Sharing(Pages):
    name = "sharing"

    def parse(self, response):
        loader, shared = ItemLoader(Product(), response=response), []
        yield response.follow("loader", lambda _: loader.load_item())
        for path in "bc":
            yield response.follow(path, self.add, cb_kwargs={"shared": shared})
        loader.add_value("price", 1)

    def add(self, response, shared):
        shared.append(response.url[-1])
        yield {"shared": shared}


class Exporting(Pages):
    name = "exporting"

    def parse(self, response):
        yield Product(price=[Decimal("1.10"), datetime.date(2020, 1, 2), {3}, Box(Part("p"))], name="n")
        yield {"raw": b"bytes\xff", "object": Size.LARGE}
        yield "no item"
        yield {"nan": float("nan"), "nul": "a\0b", "big": 2**80}


class Endless(Pages):
    name = "endless"
    paths = map(str, itertools.count())


class Flooding(Pages):
    name = "flooding"

    def parse(self, response):
        while True:
            yield Request(HOME, body=response.body, dont_filter=True)


class Idling(Pages):
    name = "idling"

    @classmethod
    def from_crawler(cls, crawler):
        spider = super().from_crawler(crawler)
        spider.later = ["c", None, "b"]
        crawler.signals.connect(spider.idle, signals.spider_idle)
        return spider

    def idle(self):
        if self.later:
            if path := self.later.pop():
                self.crawler.engine.crawl(Request(HOME + path))
            raise DontCloseSpider


class Downloading(Pages):
    name = "downloading"

    async def parse(self, response):
        inner = await self.crawler.engine.download_async(Request(HOME + "moved"))
        yield {"inner": inner.text, "file_urls": [HOME + "shared.txt"]}


class Counting(Pages):
    name = "counting"
    custom_settings = {"JOBDIR": "never-made", "TAX": 2}  # noqa: RUF012

    def parse(self, response):
        self.state["pages"] = self.state.get("pages", 0) + 1
        counts = [self.state["pages"], self.crawler.stats.get_value("response_received_count")]
        yield {"counts": counts, "settings": [self.settings.getint(name) for name in ("TAX", "ADDED")]}
        yield from super().parse(response)
