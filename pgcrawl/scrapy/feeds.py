"""Writes a project's FEEDS from the stored items, with Scrapy's own extension.

That is done once, at the end of a run. A feed that was written along the way would lose or double items in a crash.
"""

import asyncio
import contextvars
import functools
from collections.abc import Callable, Iterable
from typing import Any

from scrapy.exceptions import NotConfigured
from scrapy.exporters import CsvItemExporter
from scrapy.extensions.feedexport import FeedExporter
from scrapy.utils.asyncio import sleep

from models.errors import PgcrawlError, UsageError
from pgcrawl.export.table import Record
from pgcrawl.scrapy.exporters import csv_columns
from pgcrawl.scrapy.settings_as_options import is_removed
from tasks.spider.loading import users_traceback
from tasks.spider.scrapy.feed_filters import REJECTED_BY
from tasks.spider.scrapy.reactor import Reactor

_TURN_SECONDS = 0.02


class _Item(dict[str, Any]):
    def __init__(self, record: Record) -> None:
        super().__init__(record)
        self.rejected_by: list[int] = self.pop(REJECTED_BY, [])


class _StoredFilter:
    """A feed's own filter judged each item when it was scraped, and still had its class."""

    def __init__(self, place: int) -> None:
        self._place = place

    def accepts(self, item: _Item) -> bool:
        return self._place not in item.rejected_by


def has_feeds(settings: Any) -> bool:
    return bool(settings["FEEDS"] or settings["FEED_URI"]) and not is_removed(settings, "EXTENSIONS", "FeedExporter")


class Feeds:
    """Making one checks the settings, and writes nothing."""

    def __init__(self, crawler: Any) -> None:
        self._crawler = crawler
        try:
            self._extension = extension = FeedExporter(crawler)
        except NotConfigured:
            raise UsageError("the setting FEEDS has a format, a storage or a name that Scrapy cannot use") from None
        except Exception as error:
            raise UsageError(f"the setting FEEDS is wrong: {error!r}") from None
        first = len(extension.feeds) - len(crawler.settings.getdict("FEEDS"))  # FEED_URI comes before them
        extension.filters = {uri: _StoredFilter(place) for place, uri in enumerate(extension.feeds, -first)}

    def write(self, records: Callable[[], Iterable[Record]]) -> int:
        """Returns the number of files."""
        if asyncio._get_running_loop():
            raise PgcrawlError("FEEDS cannot be written inside a running event loop: call export() on the crawl")
        self._find_columns(records)
        self._crawler.install_reactor()
        reactor, ended = Reactor(self._crawler.settings), list[Exception | None]()
        _task = reactor.spawn(self._export(records(), ended.append), contextvars.Context())
        while not ended:
            reactor.run_until(functools.partial(bool, ended), _TURN_SECONDS)
        stats = self._crawler.stats.get_stats()
        if ended[0] or any(name.startswith("feedexport/failed_count/") for name in stats):
            cause = f"\n{users_traceback(ended[0])}" if ended[0] else ""
            raise PgcrawlError(f"FEEDS could not be written, but `pgcrawl export` still has the items{cause}")
        return sum(number for name, number in stats.items() if name.startswith("feedexport/success_count/"))

    def _find_columns(self, records: Callable[[], Iterable[Record]]) -> None:
        extension = self._extension
        for uri, feed in extension.feeds.items():
            if not feed["fields"] and issubclass(extension.exporters[feed["format"]], CsvItemExporter):
                items = filter(extension.filters[uri].accepts, map(_Item, records()))
                found = {name: None for item in items for name in item}
                feed["fields"] = csv_columns(self._crawler.spider, found) or None

    async def _export(self, records: Iterable[Record], end: Callable[[Exception | None], None]) -> None:
        spider = self._crawler.spider
        try:
            self._extension.open_spider(spider)
            for record in records:
                self._extension.item_scraped(_Item(record), spider)
                if self._extension._pending_close_tasks:  # a full batch has its file open until it is stored
                    await sleep(0)
            await self._extension.close_spider(spider)
        except Exception as error:
            end(error)
        else:
            end(None)
