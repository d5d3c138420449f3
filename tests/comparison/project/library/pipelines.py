import asyncio
import json
from pathlib import Path

from itemadapter import ItemAdapter
from scrapy.exceptions import DropItem


class Tax:
    def __init__(self, rate):
        self.rate = rate

    @classmethod
    def from_crawler(cls, crawler):
        return cls(crawler.settings.getfloat("TAX"))

    async def process_item(self, item):
        await asyncio.sleep(0)
        if (fields := ItemAdapter(item)).get("price"):
            fields["price"] *= 1 + self.rate
        return item


class Duplicates:
    """With the older signatures, which take the spider."""

    def open_spider(self, spider):
        self.seen = set()

    def process_item(self, item, spider):
        if (isbn := ItemAdapter(item).get("isbn")) in self.seen:
            raise DropItem(isbn)
        if isbn:
            self.seen.add(isbn)
        return item


class Ledger:
    """Writes what it has counted when the spider closes."""

    @classmethod
    def from_crawler(cls, crawler):
        ledger = cls()
        ledger.crawler = crawler
        return ledger

    def open_spider(self):
        self.count = 0

    def process_item(self, item):
        self.count += 1
        return item

    def close_spider(self):
        Path(f"{self.crawler.spider.name}.ledger").write_text(json.dumps({"items": self.count}))


class Offline:
    def open_spider(self):
        raise ConnectionError("no database")
