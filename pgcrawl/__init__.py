"""A web crawler that keeps its state in Postgres and runs its work on Celery."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from models.errors import PgcrawlError, UsageError
    from pgcrawl.api import Crawl, crawl
    from pgcrawl.api import open as open
    from pgcrawl.scraping.page import Page, ScrapeError
    from pgcrawl.scraping.script import scrape
    from tasks.spider.hooks import item_hook, request_hook
    from tasks.spider.request import Request, SessionHeaders
    from tasks.spider.response import Failure, Response
    from tasks.spider.spider import Spider

# Without `open`, which `from pgcrawl import *` would put in the place of the builtin.
__all__ = [
    "Crawl",
    "Failure",
    "Page",
    "PgcrawlError",
    "Request",
    "Response",
    "ScrapeError",
    "SessionHeaders",
    "Spider",
    "UsageError",
    "crawl",
    "item_hook",
    "request_hook",
    "scrape",
]

# Imported on first use, so that a command starts the local stack before it pays for them.
_HOMES = {
    "models.errors": ("PgcrawlError", "UsageError"),
    "pgcrawl.api": ("Crawl", "crawl", "open"),
    "pgcrawl.scraping.script": ("scrape",),
    "pgcrawl.scraping.page": ("Page", "ScrapeError"),
    "tasks.spider.hooks": ("item_hook", "request_hook"),
    "tasks.spider.request": ("Request", "SessionHeaders"),
    "tasks.spider.response": ("Failure", "Response"),
    "tasks.spider.spider": ("Spider",),
}
_INSTEAD = {
    "FormRequest": "Request(url, data=...)",
    "JsonRequest": "Request(url, json=...)",
    "CrawlSpider": "Scrapy's own CrawlSpider, or Spider with response.follow_all",
    "SitemapSpider": "Scrapy's own SitemapSpider, or Spider with --sitemaps",
    "Item": "a dict, a dataclass or a pydantic model",
}


def __getattr__(name: str) -> Any:
    for module, names in _HOMES.items():
        if name in names:
            importlib.import_module("tasks.system.platforms")  # on Windows it says what to do
            return getattr(importlib.import_module(module), name)
    advice = f": use {_INSTEAD[name]}" if name in _INSTEAD else ""
    raise AttributeError(f"module 'pgcrawl' has no attribute {name!r}{advice}")


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__, "open"})
