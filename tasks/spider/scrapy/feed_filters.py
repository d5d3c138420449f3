"""Asks the filters of a project's FEEDS about an item while it still has its class. The command writes the feeds."""

from typing import Any

from scrapy.extensions.feedexport import ItemFilter
from scrapy.utils.misc import load_object

REJECTED_BY = "_not_in_feeds"  # a key of a stored item: the places in FEEDS of those that do not take it


class FeedFilters:
    def __init__(self, settings: Any) -> None:
        feeds = settings.getdict("FEEDS").values()
        self._filters = [load_object(feed.get("item_filter", ItemFilter))(feed) for feed in feeds]

    def mark(self, item: Any) -> dict[str, list[int]]:
        """What to add to its fields."""
        places = [place for place, own in enumerate(self._filters) if not own.accepts(item)]
        return {REJECTED_BY: places} if places else {}
