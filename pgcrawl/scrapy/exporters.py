"""Writes stored items with Scrapy's own exporters, so that `-o` gives the file that Scrapy gives."""

import functools
import sys
from collections.abc import Collection
from typing import Any, BinaryIO

from scrapy import Item
from scrapy.exporters import CsvItemExporter
from scrapy.utils.conf import feed_complete_default_values_from_settings
from scrapy.utils.misc import build_from_crawler, load_object

from pgcrawl.export.formats import Writer
from pgcrawl.export.table import Table, with_columns
from tasks.spider.scrapy.feed_filters import REJECTED_BY


def csv_columns(spider: Any, found: Collection[str]) -> list[str]:
    """Scrapy takes them from the first item's class, which is not stored.

    So they come from the smallest item class in the spider's modules that has all the fields that were `found`.
    """
    modules = (sys.modules.get(kind.__module__) for kind in type(spider).__mro__)
    named = (value for module in filter(None, modules) for value in vars(module).values())
    kinds: list[Any] = [kind for kind in named if isinstance(kind, type) and issubclass(kind, Item)]
    declared = (list(kind.fields) for kind in kinds)
    return min((fields for fields in declared if found and set(fields) >= set(found)), key=len, default=list(found))


def _export(crawler: Any, exporter_path: Any, use_fields: bool, file: BinaryIO, table: Table) -> None:
    feed = feed_complete_default_values_from_settings({}, crawler.settings)
    table = table._replace(records=({k: v for k, v in item.items() if k != REJECTED_BY} for item in table.records))
    kind, fields = load_object(exporter_path), feed["fields"] if use_fields else None

    def write(records: Any, columns: Any) -> None:
        exporter = build_from_crawler(
            kind, crawler, file, fields_to_export=columns, encoding=feed["encoding"], indent=feed["indent"]
        )
        exporter.start_exporting()
        for record in records:
            exporter.export_item(record)
        exporter.finish_exporting()

    if fields or not issubclass(kind, CsvItemExporter):
        write(table.records, fields)
    else:
        with with_columns(table) as (columns, records):
            write(records, csv_columns(crawler.spider, list(columns)) if use_fields else list(columns))


def item_writers(crawler: Any, *, use_fields: bool) -> dict[str, Writer]:
    """By the formats' names. `use_fields`: FEED_EXPORT_FIELDS chooses what is written."""
    exporters = crawler.settings.getwithbase("FEED_EXPORTERS").items()
    return {name: functools.partial(_export, crawler, path, use_fields) for name, path in exporters if path}
