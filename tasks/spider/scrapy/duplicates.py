"""Decides which requests are duplicates, as Scrapy would, and has the frontier tell the others apart."""

import functools
from collections import Counter
from typing import Any

from scrapy.dupefilters import BaseDupeFilter, RFPDupeFilter
from scrapy.utils.misc import build_from_crawler, load_object
from scrapy.utils.request import RequestFingerprinter
from w3lib.url import canonicalize_url

from tasks.policy.identity import KNOWN_AS
from tasks.policy.urls import request_digest

_canonical = functools.lru_cache(maxsize=10_000)(canonicalize_url)  # most of a page's links were on other pages


class Origin:
    """The call that makes requests. If it is made again, it has the same `key`, and so asks for the same rows."""

    def __init__(self, key: bytes) -> None:
        self.key = key
        self.passed: set[str] = set()  # the fingerprints that the filter let through
        self._repeated = Counter[str]()

    def token_for(self, fingerprint: str) -> str:
        self._repeated[fingerprint] += 1
        return request_digest(str(self._repeated[fingerprint]), fingerprint, self.key)


class Duplicates:
    """The frontier remembers requests across a crash. This spares it most duplicates, and asks a project's filter."""

    def __init__(self, crawler: Any) -> None:
        self._fingerprinter = crawler.request_fingerprinter
        self.filter = build_from_crawler(load_object(crawler.settings["DUPEFILTER_CLASS"]), crawler)
        self._is_stock = type(self.filter) is RFPDupeFilter
        self._is_off = getattr(self.filter.request_seen, "__func__", None) is BaseDupeFilter.request_seen
        self._first_asked_by: dict[str, bytes] = {}

    def repeat_for(self, request: Any, origin: Origin) -> str | None:
        """The request's `SpiderRequest.repeat`, or None for a duplicate."""
        if type(self._fingerprinter) is RequestFingerprinter:  # what it compares, without the cost of its JSON
            name = request.url if request.meta.get("verbatim_url") else _canonical(request.url)
            fingerprint = request_digest(request.method, name, request.body)
        else:
            name = fingerprint = self._fingerprinter.fingerprint(request).hex()
        if request.dont_filter or self._is_off:
            return origin.token_for(fingerprint)
        first = self._first_asked_by.get(fingerprint)
        # What a call asked for may never have been committed, so it may ask again.
        if first != origin.key or fingerprint in origin.passed:
            if first is not None if self._is_stock else self.filter.request_seen(request):
                return None
            if first is not None:
                return origin.token_for(fingerprint)
        self._first_asked_by[fingerprint] = origin.key
        origin.passed.add(fingerprint)
        return f"{KNOWN_AS}{name}"
