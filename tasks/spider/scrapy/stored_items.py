"""An item as the JSON that is stored."""

import json
import logging
from typing import Any

import orjson
from scrapy.exporters import BaseItemExporter
from scrapy.utils.serialize import ScrapyJSONEncoder

from tasks.spider.items import to_stored_json
from tasks.spider.scrapy.feed_filters import FeedFilters

logger = logging.getLogger(__name__)


class ItemWriter(BaseItemExporter):
    def __init__(self, settings: Any) -> None:
        super().__init__()
        self._feed_filters, self._scrapys_value = FeedFilters(settings), ScrapyJSONEncoder().default
        self._encode = json.JSONEncoder(
            ensure_ascii=False, allow_nan=False, separators=(",", ":"), default=self._json_value
        ).encode
        self._warned_of: set[type] = set()

    def _json_value(self, value: Any) -> Any:
        """Under Scrapy an item may hold anything, unless it goes to a JSON feed. Its other feeds get the text."""
        try:
            return self._scrapys_value(value)
        except TypeError:
            if (kind := type(value)) not in self._warned_of:
                self._warned_of.add(kind)
                logger.warning("Items are stored as JSON, so values of type %s are stored as text", kind.__name__)
            return value.decode(errors="backslashreplace") if isinstance(value, bytes) else str(value)

    def export_item(self, item: Any) -> bytes:
        fields = dict(self.get_serialized_fields(item)) | self._feed_filters.mark(item)
        try:
            text = self._encode(fields)
        except ValueError:  # Postgres takes no NaN
            text = self._encode(json.loads(json.dumps(fields, default=self._json_value), parse_constant=lambda _: None))
        return to_stored_json(orjson.Fragment(text.encode(errors="replace")))
