"""What outlives a spider's process: its cookies, its stats, the counts of CLOSESPIDER settings and `spider.state`."""

import json
import logging
import time
from http.cookiejar import Cookie
from typing import Any

from scrapy.downloadermiddlewares.cookies import CookiesMiddleware
from scrapy.extensions.closespider import CloseSpider

from tasks.spider.scrapy.tagged import Tags, Unstorable

logger = logging.getLogger(__name__)

_COUNTS_SECONDS = 1.0  # counts change with every page, and alone are not worth a write each time
_FREE_SECONDS, _SHARE_OF_TIME = 0.002, 0.05  # a state that takes longer to write is written less often


class SavedState:
    def __init__(self, crawler: Any, tags: Tags) -> None:
        self._crawler, self._tags = crawler, tags
        self._jars = getattr(crawler.get_downloader_middleware(CookiesMiddleware), "jars", None)
        self._closing_counts = getattr(crawler.get_extension(CloseSpider), "counter", {})
        self._last: Any = None
        self._cookies: list[Any] = []
        self._unstorable: set[str] = set()
        self._not_before = self._counts_due = 0.0
        self._may_have_new_cookies = True

    def note_cookies(self) -> None:
        self._may_have_new_cookies = True

    def restore(self, text: str, settled: str | None) -> None:
        saved = json.loads(json.loads(text))
        self._crawler.stats.set_stats(self._crawler.stats.get_stats() | self._tags.read(saved["stats"]))
        self._closing_counts.update(saved["closing"])
        if settled and (own := json.loads(json.loads(settled))["spider"]) is not None:
            self._crawler.spider.state = self._tags.read(own)
        for key, cookies in saved["cookies"] if self._jars is not None else ():
            for fields in cookies:
                self._jars[self._tags.read(key)].set_cookie(Cookie(**fields))  # type: ignore[index]

    def _written(self, label: str, value: Any) -> Any:
        try:
            return self._tags.write(value)
        except (Unstorable, RecursionError) as error:
            if label not in self._unstorable:
                self._unstorable.add(label)
                logger.warning("%s would not survive a crash, since it has %s", label, error)
            return None

    def _written_cookies(self) -> list[Any]:
        return [
            [self._written("A cookiejar", key), [{k.lstrip("_"): v for k, v in vars(one).items()} for one in jar]]
            for key, jar in (self._jars or {}).items()
        ]

    def if_changed(self, *, is_last: bool = False) -> str | None:
        if (began := time.monotonic()) < self._not_before and not is_last:
            return None
        used = time.thread_time()
        if self._may_have_new_cookies:
            self._cookies, self._may_have_new_cookies = self._written_cookies(), False
        own = getattr(self._crawler.spider, "state", None)
        saved = {"cookies": self._cookies, "spider": self._written("spider.state", own) if type(own) is dict else None}
        text = None
        if saved != self._last or began > self._counts_due or is_last:
            stats = {str(key): self._written(key, value) for key, value in self._crawler.stats.get_stats().items()}
            counts = {"stats": {k: v for k, v in stats.items() if v is not None}, "closing": self._closing_counts}
            # In a string, since Postgres would reorder the keys of an object.
            text = json.dumps(json.dumps(saved | counts))
            self._last, self._counts_due = saved, began + _COUNTS_SECONDS
        if (spent := time.thread_time() - used) > _FREE_SECONDS:
            self._not_before = began + spent / _SHARE_OF_TIME
        return text
