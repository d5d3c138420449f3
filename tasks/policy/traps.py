"""Tells an endless space of URLs from a large one.

A URL's form alone proves little, so most traps are known by what they yield. URLs that could be endless fall into
families: a calendar, a counter, one path's queries, or ever deeper folders. A family is closed once many of its pages
in a row have shown nothing that is new to the domain, and still lead on to more of the same. Faceted lists,
whose pages all differ, are the job of `facets`.
"""

import functools
import json
import re
import threading
import zlib
from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple
from urllib.parse import unquote, unquote_plus

from tasks.policy.facets import Facets
from tasks.policy.list_views import Place
from tasks.policy.urls import Url
from tasks.system.compression import compress, decompress

MAX_REPEATS = 5
BARREN_PAGES = 100
_FAMILIES_KEPT = 500
_SEEN_BITS = 2**18
_FACETS = "facets"  # stored among the families, where release 0.2.0 passes over it
_DEEP_PATH = 4
_FEW_PARAMETERS = 3
_MANY_FIGURES = 4
_NEAR = 10  # a pager shows the numbers around its own

_MONTH = re.compile(r"(?<=[0-9]{4}[-/])(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]{0,6}(?![^-/?&])", re.I)
_DATE = re.compile(
    r"(?<![0-9])(?:(?:1[89]|2[012])[0-9]{2}(?:(?:[-/_.]|%2F)W?[01]?[0-9]|[01][0-9](?:[0-3][0-9])?)"
    r"|[0-3]?[0-9](?:[-/.]|%2F)[0-3]?[0-9](?:[-/.]|%2F)(?:1[89]|2[012])[0-9]{2})(?![0-9])"
    r"|(?:year|month|week|day|date)(?:%5D|\])?[=/]-?[0-9]|(?:calendar|agenda|events?)/[0-9]{4}(?![0-9])"
    r"|=[12][0-9]{9}(?:000)?(?:&|$)",  # Unix time
    re.IGNORECASE,
)
_COUNTER = re.compile(r"[/?&](?:paged?|offset|start|skip)[=/-]-?[0-9]", re.IGNORECASE)
_BY_NUMBER = re.compile(r"\?\w+=[0-9]{1,9}$")
_DIGITS = re.compile(r"-?[0-9]+")
_WHOLE_NUMBER = re.compile(r"(?<![0-9])(?<![0-9][.,])[0-9]{1,18}(?![.,]?[0-9])")
_DATE_IN_TEXT = re.compile(r"\b[0-9]{1,2}\.[0-9]{1,2}\.[0-9]{4}\b")
_CLOCK = re.compile(
    r"(?:[0-9-]{10}T|\b)[0-9]{1,2}:[0-9]{2}:[0-9]{2}(?:\.[0-9]+)?|\b[0-9]+\.[0-9]+ ?(?:ms|s|secs?|seconds)\b"
)


class Family(NamedTuple):
    kind: str
    pattern: str


def repetition(url: Url) -> str | None:
    """The one kind of trap that shows in a URL by itself."""
    target = url.target + url.route
    if "%252525" in target:
        return "it holds itself, escaped again and again"
    if target.count("/") + target.count("&") > MAX_REPEATS:
        path, _, query = target.partition("?")
        parts = [part for part in path.split("/") + query.split("&") if len(part) > 1 and not part.isdigit()]
        for part, times in Counter(parts).most_common(1):
            if times > MAX_REPEATS:
                return f"it repeats {part[:50]} {times} times"
    return None


def family_of(url: Url, parent: str | None) -> Family | None:
    target = _MONTH.sub("1", url.target + url.route)
    path, _, query = target.partition("?")
    if query:
        names = sorted(pair.partition("=")[0] for pair in query.split("&"))
        shape = "&".join(names) if len(names) <= _FEW_PARAMETERS else "*"
    for kind, form in (("calendar", _DATE), ("counter", _COUNTER)):
        if form.search(target):
            return Family(kind, _DIGITS.sub("N", path) + (f"?{shape}" if query else ""))
    if parent and path.count("/") >= _DEEP_PATH:
        above = parent.partition("?")[0].rpartition("/")[0] + "/"
        if url.href.startswith(above) and "/" in (url.origin + path)[len(above) :]:
            return Family("folders", path[: path.index("/", 1) + 1])
    return Family("queries", f"{path}?{shape}") if query else None


def _pieces(url: Url, family: Family, texts: list[str]) -> list[str]:
    """A page's text, without what changes merely because its URL or the time does."""
    target = url.target + url.route
    text, query = _CLOCK.sub("", "\0".join(texts)), target.partition("?")[2]
    for echo in (target, url.route, url.route[1:], url.path, query if "&" in query else ""):
        for spelling in {echo, unquote(echo), unquote_plus(echo)} if len(echo) > 1 else ():
            text = text.replace(spelling, "")
    if family.kind in ("calendar", "counter"):
        own = [int(number) for number in re.findall(r"[0-9]{1,18}", target)[:8]]
        is_calendar = family.kind == "calendar"

        def is_echo(number: int) -> bool:
            is_date = is_calendar and (number <= 53 or 1800 <= number < 2300)
            return is_date or any(abs(number - other) <= _NEAR for other in own)

        text = _DATE_IN_TEXT.sub("", text) if is_calendar else text
        figures = _small_figures(text, own) if is_calendar else ""
        text = _WHOLE_NUMBER.sub(lambda number: "" if is_echo(int(number[0])) else number[0], text) + "\0" + figures
    return text.split("\0")


def _small_figures(text: str, own: list[int]) -> str:
    """Scores or temperatures look like days and weeks, but they are many and form no run."""
    small = dict.fromkeys(number for number in map(int, _WHOLE_NUMBER.findall(text)) if number <= 53)
    apart = [number for number in small if number not in own and number - 1 not in small and number + 1 not in small]
    return str(apart) if len(apart) >= _MANY_FIGURES else ""


def _is_entry(url: Url, family: Family, link: Url, other: Family | None) -> bool:
    """Whether a link is content, and not one more way round the same page."""
    if other is None:
        return True
    is_listed = family.kind in ("calendar", "counter") and other.kind == "queries" and link.path != url.path
    return is_listed and _BY_NUMBER.search(link.target) is not None


class _State(NamedTuple):
    seen: bytearray  # a bit for each piece of content
    families: dict[str, list[int]]  # each one's barren pages in a row, and its URLs since
    facets: Facets


class Traps:
    """One crawl's knowledge of one domain, which each turn passes to the next."""

    def __init__(self, saved: bytes | None = None) -> None:
        self._saved, self._changed = saved, False
        self._lock = threading.Lock()

    @functools.cached_property
    def _state(self) -> _State:
        """Read under the lock, or two threads might each make their own."""
        if self._saved is None:
            return _State(bytearray(_SEEN_BITS // 8), {}, Facets())
        data = decompress(self._saved)
        families = json.loads(data[_SEEN_BITS // 8 :])
        return _State(bytearray(data[: _SEEN_BITS // 8]), families, Facets(families.pop(_FACETS, None)))

    @property
    def facets(self) -> Facets:
        with self._lock:
            self._changed = True
            return self._state.facets

    def to_save(self) -> bytes | None:
        with self._lock:
            if not self._changed:
                return None
            seen, families, facets = self._state
            return compress(bytes(seen) + json.dumps(families | {_FACETS: facets.to_save()}).encode())

    def _counts(self, family: Family) -> list[int]:
        families, key = self._state.families, f"{zlib.crc32(family.pattern.encode()):x}"
        families[key] = counts = families.pop(key, [0, 0])
        if len(families) > _FAMILIES_KEPT:
            del families[next(iter(families))]
        self._changed = True
        return counts

    def refusal(self, family: Family, place: Place | None = None) -> str | None:
        """A closed family's 2nd, 4th, 8th URL and so on are still tried, and one with news opens it again."""
        if place and (detail := self.facets.refusal(place)):
            return detail
        with self._lock:
            counts = self._counts(family)
            if counts[0] < BARREN_PAGES:
                return None
            counts[1] += 1
            if counts[1] > 1 and counts[1].bit_count() == 1:
                return None
        return f"{BARREN_PAGES} pages in a row of the {family.kind} {family.pattern[:200]} had nothing new"

    def observe(
        self,
        url: Url,
        family: Family,
        texts: list[str],
        images: list[str],
        links: list[Url],
        place: Place | None = None,
    ) -> None:
        kin = [(link, family_of(link, url.href)) for link in links if link.host == url.host and link != url]
        pieces = _pieces(url, family, texts) + images
        pieces += [link.href for link, other in kin if _is_entry(url, family, link, other)]
        if place and family.kind != "calendar" and place.is_next_page:
            # A list goes on while it shows what it has not shown itself, even if a filter or a sitemap has.
            own = str(sorted(place.query.choices))
            pieces += [f"{url.path}{own}{piece}" for piece in pieces]
        with self._lock:
            counts = self._counts(family)
            if self._has_news(pieces):
                counts[:] = 0, 0
            elif any(other and other.kind == family.kind for _, other in kin):
                counts[0] += 1

    def _has_news(self, pieces: Iterable[str]) -> bool:
        seen, news = self._state.seen, False
        for piece in pieces:
            index, bit = divmod(zlib.crc32(piece.encode(errors="replace")) % _SEEN_BITS, 8)
            if not seen[index] >> bit & 1:
                seen[index] |= 1 << bit
                news = True
        # As it fills, new content would pass for old.
        if news and seen.count(0) < len(seen) // 20:
            seen[:] = bytes(len(seen))
        return news
