"""Scrapy's side of `shell` and `parse`."""

import contextlib
import logging
from collections.abc import Callable
from typing import Any

from scrapy import Spider
from scrapy.spiders import CrawlSpider

from models.errors import UsageError
from pgcrawl.scrapy import settings_as_options
from tasks.spider.loading import users_traceback
from tasks.spider.messages import DEFAULT_CALLBACK, Answer, Downloaded, Source, SpiderRequest
from tasks.spider.scrapy.project import project_settings
from tasks.spider.scrapy.queued import Rows, Unsupported
from tasks.spider.scrapy.transport import response_to

_FOR_ONE_REQUEST = ("user_agent", "robots_agent", "ignore_robots", "rate_limit", "timeout", "max_bytes")
_RULE_CALLBACK, _RULE_ERRBACK = "_callback", "_errback"  # a CrawlSpider's own, which look up `meta["rule"]`


def project_options() -> dict[str, Any]:
    """Those of the project that the current folder is in."""
    try:
        settings = project_settings(Source(""), {})
    except Exception as error:
        raise UsageError(f"the project's settings cannot be read:\n{users_traceback(error)}") from None
    options = settings_as_options.options_of(settings, None)
    headers = settings.getdict("DEFAULT_REQUEST_HEADERS").items()
    lines = tuple(f"{name}: {value}" for name, value in headers if isinstance(value, str))
    return {name: options[name] for name in _FOR_ONE_REQUEST} | {"headers": lines}


def scrapy_response(row: SpiderRequest, answer: Answer) -> Any:
    """Without the `meta` of a stored request, if that needs a spider's own classes."""
    rows, row = Rows(Spider("shell"), may_hold=False), row._replace(callback=None, errback=None)
    try:
        request, _ = rows.request_of(row)
    except Unsupported:
        request, _ = rows.request_of(row._replace(meta=None))
    response = response_to(request, Downloaded(answer))
    response.request = request
    return response


def log_only_problems() -> None:
    """Less tracebacks of callbacks, which come with their output."""
    logging.getLogger("scrapy").setLevel(logging.WARNING)
    logging.getLogger("scrapy.core.scraper").addFilter(lambda record: not record.exc_info)


class ScrapyRequests:
    def __init__(self, spider: Any, say: Callable[[str], None]) -> None:
        self._spider, self._rows, self._say = spider, Rows(spider, may_hold=False), say

    def with_values(self, row: SpiderRequest, meta: dict[str, Any], cb_kwargs: dict[str, Any]) -> SpiderRequest:
        if row.callback is None and row.meta is None and (number := self._rule_for(row.url)) is not None:
            row, meta = row._replace(callback=_RULE_CALLBACK, errback=_RULE_ERRBACK), {"rule": number} | meta
            self._say(f"Using rules[{number}] of {self._spider.name}. --callback names another method.")
        try:
            request, _ = self._rows.request_of(row)
            request.meta.update(meta)
            request.cb_kwargs.update(cb_kwargs)
            request.dont_filter = True
            return self._rows.row_for(request, row.url, row.repeat)._replace(url=row.url)
        except Unsupported as error:
            raise UsageError(str(error)) from None

    def _rule_for(self, url: str) -> int | None:
        """One that only restricts where links are matches every URL, so one with a pattern comes first."""
        if not isinstance(self._spider, CrawlSpider) or url in self._spider.start_urls:
            return None
        matching = [
            (not getattr(rule.link_extractor, "allow_res", ()), not rule.callback, number)
            for number, rule in enumerate(self._spider._rules)
            if getattr(rule.link_extractor, "matches", lambda _: True)(url)
        ]
        return min(matching, key=lambda one: (one[0], one[0] and one[1]))[2] if matching else None

    def describe(self, row: SpiderRequest) -> tuple[str, dict[str, Any], dict[str, Any]]:
        name = row.callback or DEFAULT_CALLBACK
        with contextlib.suppress(Unsupported):  # it holds something that only memory can
            request, _ = self._rows.request_of(row)
            if name == _RULE_CALLBACK and isinstance(self._spider, CrawlSpider):
                number = request.meta.pop("rule")
                name = getattr(self._spider._rules[number].callback, "__name__", f"rules[{number}]")
            return name, request.meta, request.cb_kwargs
        return name, {}, {}

    def is_redirect_of(self, row: SpiderRequest, parent: SpiderRequest) -> bool:
        before, now = (self.describe(one)[1].get("redirect_urls", ()) for one in (parent, row))
        return len(now) > len(before)
