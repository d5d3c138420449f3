"""Decides which requests are duplicates, as Scrapy would, and has the frontier tell the others apart."""

import hashlib
from collections import Counter
from typing import Any

from scrapy.dupefilters import BaseDupeFilter, RFPDupeFilter
from scrapy.utils.misc import build_from_crawler, load_object
from scrapy.utils.request import RequestFingerprinter
from w3lib.url import canonicalize_url


class Origin:
    """The call that makes requests. If it is made again, it has the same `key`, and so asks for the same rows."""

    def __init__(self, key: bytes) -> None:
        self.key = key
        self.asked = Counter[bytes]()

    def token_for(self, fingerprint: bytes) -> str:
        self.asked[fingerprint] += 1
        return hashlib.sha256(b"%b %b %d" % (self.key, fingerprint, self.asked[fingerprint])).hexdigest()[:20]


class Duplicates:
    """The frontier remembers requests across a crash. This spares it most duplicates, and asks a project's filter."""

    def __init__(self, crawler: Any) -> None:
        self._fingerprinter = crawler.request_fingerprinter
        self.filter = build_from_crawler(load_object(crawler.settings["DUPEFILTER_CLASS"]), crawler)
        self._is_stock = type(self.filter) is RFPDupeFilter
        self._is_off = getattr(self.filter.request_seen, "__func__", None) is BaseDupeFilter.request_seen
        self._first_asked_by: dict[bytes, bytes] = {}

    def repeat_for(self, request: Any, href: str, origin: Origin) -> str | None:
        """The request's `SpiderRequest.repeat`, or None for a duplicate."""
        fingerprint = self._fingerprinter.fingerprint(request)
        if request.dont_filter or self._is_off:
            return origin.token_for(fingerprint)
        first = self._first_asked_by.get(fingerprint)
        # What a call asked for may never have been committed, so it may ask again.
        is_asked_again = first == origin.key and not origin.asked[b"filtered" + fingerprint]
        if not is_asked_again:
            if first is not None if self._is_stock else self.filter.request_seen(request):
                return None
            if first is not None:
                return origin.token_for(fingerprint)
        self._first_asked_by[fingerprint], origin.asked[b"filtered" + fingerprint] = origin.key, 1
        is_usual = type(self._fingerprinter) is RequestFingerprinter and not request.meta.get("verbatim_url")
        if is_usual and (href == request.url or canonicalize_url(href) == canonicalize_url(request.url)):
            return ""
        return str(fingerprint.hex())
