import datetime
import decimal

import scrapy
from scrapy.linkextractors import LinkExtractor
from scrapy.spiders import CrawlSpider, CSVFeedSpider, Rule, SitemapSpider, XMLFeedSpider

from library.items import Author, Review, Tag, load_book
from library.spiders import AtHome


class Tutorial(AtHome, scrapy.Spider):
    name = "tutorial"
    paths = ("/shelf/0", "/deep/0", "/echo?b=1&a=2", "/echo?b=1&a=2")
    custom_settings = {
        "DEPTH_LIMIT": 4,
        "FEEDS": {
            "tags.xml": {"item_classes": [Tag]},
            "reviews-%(batch_id)d.json": {"item_classes": [Review], "batch_item_count": 1, "indent": 2},
        },
    }

    def parse(self, response):
        if "/echo" in response.url:
            yield response.json()
            return
        if "/deep" in response.url:
            yield {"url": response.url, "depth": response.meta["depth"]}
        number = response.css("ul::attr(id)").get()
        yield from response.follow_all(css="li a.book", callback=self.book, cb_kwargs={"shelf": number})
        yield from response.follow_all(css="a.next, a.away")

    def book(self, response, shelf):
        book = load_book(response)
        book["shelf"] = shelf
        extras = {"day": datetime.date(2030, 1, 2), "set": {1}, "raw": b"\xff", "pair": (1, 2), "by": {3: "three"}}
        meta = {"author": Author("Ann"), "extras": extras}
        yield response.follow("/author", self.author, cb_kwargs={"book": book}, meta=meta, dont_filter=True)
        if book["isbn"] == "n1":
            yield Tag("first")
            yield Review(stars=4)
            yield {"at": datetime.datetime(2030, 1, 2, 3, 4, 5), "sum": decimal.Decimal("1.10"), "set": {1}}
            yield {"_url": "its own"}
            # To Scrapy, these are one request.
            for query in ("x=1&y=2", "y=2&x=1", "x=1&y=2#part"):
                yield response.follow(f"/book/0?{query}", self.once)
            yield response.follow("/latin", self.latin)
            yield response.follow("/echo?from=book")

    def author(self, response, book):
        author = response.meta["author"]
        author.books.append(repr(response.meta["extras"]))
        book["author"] = author
        return book

    def once(self, response):
        return [{"once": response.css("h1::attr(id)").get()}]

    def latin(self, response):
        return {"text": response.css("p::text").get(), "encoding": response.encoding, "kind": type(response).__name__}


class Rules(AtHome, CrawlSpider):
    name = "rules"
    paths = ("/shelf/0",)
    rules = (
        Rule(LinkExtractor(allow="/shelf/"), process_links="first_shelves"),
        Rule(LinkExtractor(restrict_css="ul"), "book", {"via": "rule"}, process_request="mark", errback="failed"),
    )

    def parse_start_url(self, response):
        return {"start": response.url}

    def first_shelves(self, links):
        return [link for link in links if not link.url.endswith("/2")]

    def mark(self, request, response):
        request.meta["mark"] = "marked"
        return request

    def book(self, response, via):
        yield load_book(response)
        yield {"url": response.url, "via": via, "mark": response.meta["mark"], "text": response.meta["link_text"]}


class Sitemap(AtHome, SitemapSpider):
    name = "sitemap"
    sitemap_rules = (("/book/", "book"),)
    sitemap_alternate_links = True

    def __init__(self, **arguments):
        super().__init__(**arguments)
        self.sitemap_urls = [self.home + "/robots.txt"]

    @classmethod
    def update_settings(cls, settings):
        super().update_settings(settings)
        settings.set("TAX", 1, priority="spider")

    def sitemap_filter(self, entries):
        return (entry for entry in entries if entry.get("lastmod", "2030") >= "2030")

    def book(self, response):
        return load_book(response)


class XmlFeed(AtHome, XMLFeedSpider):
    name = "xml"
    paths = ("/feed.xml",)

    def parse_node(self, response, node):
        return {"title": node.xpath("title/text()").get()}


class CsvFeed(AtHome, CSVFeedSpider):
    name = "csv"
    paths = ("/feed.csv",)
    delimiter = ";"

    def parse_row(self, response, row):
        return row
