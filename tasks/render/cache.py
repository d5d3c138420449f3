"""The scripts, styles and images that a crawl's pages share, so that a site is not asked for them with every page."""

import re
import threading
from collections.abc import Hashable

from cachetools import TLRUCache

from tasks.render.interface import Answer, SubRequest
from tasks.system import clock

LONGEST_SECONDS = 600
_KINDS = frozenset({"script", "stylesheet", "image", "font"})
_BYTES_PER_ENTRY = 2000


def is_cacheable(sub_request: SubRequest) -> bool:
    return sub_request.kind in _KINDS and sub_request.method == "GET" and "range" not in sub_request.headers


def _lifetime(answer: Answer) -> float:
    control = answer.headers.get("cache-control", "").lower()
    if answer.status not in (200, 404, 410) or "no-store" in control or "set-cookie" in answer.headers:
        return 0
    if re.search(r"\*|cookie|referer|authorization", answer.headers.get("vary", ""), re.IGNORECASE):
        return 0
    stated = re.search(r"\bmax-age=([0-9]{1,12})", control)
    return 0 if "no-cache" in control else min(int(stated[1]), LONGEST_SECONDS) if stated else LONGEST_SECONDS


class ResponseCache:
    def __init__(self, max_bytes: int) -> None:
        self._entries = TLRUCache[Hashable, Answer](
            max_bytes, lambda _, one, now: now + _lifetime(one), clock.now, _size
        )
        self._lock = threading.Lock()

    def get(self, key: Hashable) -> Answer | None:
        with self._lock:
            return self._entries.get(key)

    def put(self, key: Hashable, answer: Answer) -> None:
        if _lifetime(answer) and _size(answer) <= self._entries.maxsize // 2:
            with self._lock:
                self._entries[key] = answer


def _size(answer: Answer) -> int:
    return _BYTES_PER_ENTRY + len(answer.body) + sum(map(len, answer.headers.values()))
