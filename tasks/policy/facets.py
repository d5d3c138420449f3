"""Learns which query parameters only filter or sort a list, so that their combinations need not all be fetched.

A parameter is a filter once the links of a list are seen to set it independently of several others. It is closed once
enough combinations with it have led to nothing new. Even then the plain list, and the list for each value alone, are
paged to their end. Whatever is forgotten, or not yet known, costs requests and never pages.
"""

import base64
import hashlib
import struct
import threading
from collections import Counter, OrderedDict
from collections.abc import Iterable
from typing import NamedTuple

from tasks.policy.list_views import (
    Controls,
    Pair,
    Place,
    Query,
    controls_of,
    encodes,
    entries_of,
    has_expression,
    prose_of,
    query_of,
    quoting,
)
from tasks.policy.urls import Url

BARREN_COMBINATIONS = 20
_MOST_PATIENCE = 150  # for a list whose combinations do reveal pages
_SAME_PAGES = 10
_FEW_CONTROLS, _SOME_CONTROLS, _MANY_CONTROLS = 3, 4, 5
_SELECTIONS = 4
_PROSE = 100  # characters
_FACTS_KEPT = 20_000
_SEEN_BITS = 2**20


def _hash(*parts: object) -> int:
    """48 bits, the same in every process."""
    text = repr([sorted(part) if isinstance(part, set | frozenset) else part for part in parts])
    return int.from_bytes(hashlib.blake2b(text.encode(), digest_size=6).digest())


def _mark(*parts: object) -> int:
    return _hash(*parts) % 0xFFFE + 2


class _Facts:
    """A number below 65,536 for each key. The least recently used are forgotten, and then read as 0."""

    def __init__(self, saved: bytes) -> None:
        self._numbers: OrderedDict[int, int] = OrderedDict(
            divmod(packed, 0x10000) for (packed,) in struct.iter_unpack(">Q", saved)
        )

    def __bool__(self) -> bool:
        return bool(self._numbers)

    def __bytes__(self) -> bytes:
        return b"".join((key << 16 | number).to_bytes(8) for key, number in self._numbers.items())

    def __getitem__(self, parts: tuple[object, ...]) -> int:
        if (key := _hash(*parts)) in self._numbers:
            self._numbers.move_to_end(key)
        return self._numbers.get(key, 0)

    def __setitem__(self, parts: tuple[object, ...], number: int) -> None:
        self._numbers.pop(key := _hash(*parts), None)
        if number > 0:
            self._numbers[key] = min(number, 0xFFFF)
        if len(self._numbers) > _FACTS_KEPT:
            self._numbers.popitem(last=False)


class _Seen:
    """A Bloom filter, since a catalogue has more entries than could be kept."""

    def __init__(self, saved: bytes) -> None:
        self.bits = bytearray(saved)

    def add(self, pieces: Iterable[str]) -> list[str]:
        """Returns those that are new."""
        bits, new = self.bits or bytearray(_SEEN_BITS // 8), []
        for piece in pieces:
            places = [divmod(part % _SEEN_BITS, 8) for part in divmod(_hash(piece), _SEEN_BITS)]
            if not all(bits[index] >> bit & 1 for index, bit in places):
                new.append(piece)
            for index, bit in places:
                bits[index] |= 1 << bit
        # As it fills, new entries would pass for old.
        self.bits = bytearray() if new and bits[:4096].count(0) < 4096 // 10 else bits
        return new


class _Reading(NamedTuple):
    """A URL as a page with filters laid over it."""

    base: int  # what is left without them
    filters: frozenset[Pair]
    owner: str  # the path whose filters they are, or nothing if they were only carried here
    rank: int  # lower for fewer filters, and then for fewer links from the seed
    pager: frozenset[Pair]  # its own, unless it is a list
    is_combined: bool  # it has several filters, or a link has carried a page number along with one


class Facets:
    """One crawl's knowledge of one domain's lists."""

    def __init__(self, saved: list[str] | None = None) -> None:
        facts, seen = map(base64.b64decode, saved or ["", ""])
        self._facts, self._seen, self._lock = _Facts(facts), _Seen(seen), threading.Lock()

    def to_save(self) -> list[str] | None:
        with self._lock:
            parts = (bytes(self._facts), bytes(self._seen.bits))
        return [base64.b64encode(part).decode() for part in parts] if any(parts) else None

    def _read(self, place: Place) -> _Reading:
        query, parent, facts = place.query, place.parent, self._facts
        filters, owner = frozenset(pair for pair in query.choices if facts["filter", query.path, pair[0]]), query.path
        pager, is_combined = frozenset[Pair](), False
        if not filters:
            carried = frozenset(pair for pair in parent.choices if facts["filter", "", pair[0]])
            filters, owner = carried & query.choices | quoting(query, parent._replace(choices=carried)), ""
            pager, is_combined = query.pager - parent.pager, bool(query.pager & parent.pager)
        base, rank = _hash(query.path, query.choices - filters), len(filters) * 256 + min(place.depth, 255)
        return _Reading(base, filters, owner, rank, pager, is_combined or len(filters) > 1)

    def _describes(self, view: Query, link: Query) -> bool:
        """Whether it is the one link by which each view of a list shows itself in another way."""
        return self._facts["links", view.path, link.path] == 1 and has_expression(link)

    def _is_of_filtered_view(self, place: Place) -> bool:
        """An export or a description of it. Those of a view that had something new are not counted."""
        view, link, facts = place.parent, place.query, self._facts
        is_export = link.path.startswith(view.path + ".") and link.choices >= view.choices
        if not (is_export or self._describes(view, link)) or facts["fruitful", view.path, view.choices]:
            return False
        return any(facts["filter", view.path, name] for name, _ in view.choices)

    def refusal(self, place: Place) -> str | None:
        with self._lock:
            return self._refusal(place) if self._facts and not place.is_redirected else None

    def _refusal(self, place: Place) -> str | None:
        query, parent, facts = place.query, place.parent, self._facts
        if self._is_of_filtered_view(place) and facts["descriptions", query.path] >= _SAME_PAGES:
            return f"it shows a filtered list in another way, and the last {_SAME_PAGES} such pages led to no new URL"
        base, filters, owner, rank, pager, is_combined = self._read(place)
        if not filters or (parent.path != query.path and owner and not parent.choices & query.choices):
            return None  # a menu or a sitemap has picked it
        names = sorted({name for name, _ in filters})
        if spelling := facts["fetched", *_unordered(place.url)]:
            is_twin = spelling != _mark(place.url.href)
            return f"it was fetched with {_listed(names)} in another order" if is_twin else None
        if facts["same", base, query.pager] == 1 and all(facts["ignored", name] >= _SAME_PAGES for name in names):
            return f"it was fetched before, and {_listed(names)} made no difference to such pages"
        if owner and facts["fruitful", query.path, parent.choices if place.is_next_page else query.choices]:
            return None
        patience = min(BARREN_COMBINATIONS * (1 + facts["finds", owner]), _MOST_PATIENCE)
        closed = [name for name, _ in filters if facts["barren", owner, name] >= patience]
        if not is_combined or len(closed) < min(len(filters), 2):
            return None
        if not all(0 < facts["tried", base, pager, pair] <= rank for pair in filters):
            return None
        return f"it combines {_listed(sorted(set(closed)))}, whose last {patience} combinations led to no new URL"

    def observe(self, place: Place, texts: list[str], targets: list[Url]) -> dict[str, int]:
        """Learns from a page. Returns priorities for its links, by which the plainer views of a list come first."""
        url, query = place.url, place.query
        own_path = query.path + "?"
        views = {link.href: query_of(link) for link in targets if link.href.startswith(own_path)}
        controls = controls_of(query, views.values())
        has_controls = controls.number >= _FEW_CONTROLS
        if not (has_controls or self._has_filters(place)):
            return {}
        links = [
            views.get(link.href) or query_of(link)
            for link in targets
            if link.host == url.host and not encodes(link, url)
        ]
        prose = prose_of(url, texts)
        with self._lock:
            if has_controls:
                self._count_links(query, links)
            names = {name for view in views.values() for name, _ in view.choices}
            known = {name for name in names if self._facts["optional", query.path, name]}
            others = [link for link in links if not self._describes(query, link)]
            entries = entries_of(query, others, known | controls.optional | controls.switched)
            if has_controls:
                self._learn_filters(query, controls, entries)
            reading = self._read(place)
            has_news = self._judge(query.path, reading, entries, prose)
            if has_news and reading.owner:
                self._facts["fruitful", query.path, query.choices] = 1
            if self._is_of_filtered_view(place):
                self._facts["descriptions", query.path] = 0 if has_news else self._facts["descriptions", query.path] + 1
            if reading.filters:
                self._note_fetched(place, reading)
                if not has_controls:
                    self._compare(reading, query, _mark(texts))
        return {href: 1 - len(view.choices) for href, view in views.items() if has_controls and len(view.choices) > 1}

    def observe_redirect(self, place: Place, target: Url) -> None:
        """One that only sorts the parameters says nothing of the page, which is still to come."""
        if _unordered(target) != _unordered(place.url):
            self.observe(place, [target.href], [target])

    def _has_filters(self, place: Place) -> bool:
        with self._lock:
            return bool(self._facts and (self._read(place).filters or self._is_of_filtered_view(place)))

    def _count_links(self, view: Query, links: list[Query]) -> None:
        """The most that a view has had to each other path where expressions occur."""
        counts = Counter(link.path for link in set(links) if link.choices and link.path != view.path)
        for path in {link.path for link in links if has_expression(link)} & counts.keys():
            self._facts["links", view.path, path] = max(self._facts["links", view.path, path], counts[path])

    def _learn_filters(self, page: Query, controls: Controls, entries: list[str]) -> None:
        """An article may have a few controls too, like a language and a print view. But those reorder no links."""
        facts, path = self._facts, page.path
        for name in controls.optional:
            facts["optional", path, name] = 1
        if facts["selections", path] < _SELECTIONS and not facts["selection", path, entries]:
            facts["selection", path, entries] = 1
            facts["selections", path] += 1
        is_list = facts["selections", path] >= _SELECTIONS
        for name, _ in page.choices if is_list or controls.number >= _MANY_CONTROLS else ():
            is_menu = is_list and controls.number >= _SOME_CONTROLS and name in controls.switched
            if is_menu or facts["optional", path, name]:
                facts["filter", path, name] = facts["filter", "", name] = 1

    def _judge(self, path: str, reading: _Reading, entries: list[str], prose: set[str]) -> bool:
        """Whether the page had news. A combination is credited with an entry until a simpler page shows it too."""
        facts, owner = self._facts, reading.owner
        found, has_prose = self._seen.add(entries), sum(map(len, self._seen.add(prose))) >= _PROSE
        if reading.is_combined:
            for name in {name for name, _ in reading.filters}:
                facts["barren", owner, name] = 0 if found or has_prose else facts["barren", owner, name] + 1
            for entry in found if owner else ():
                facts["find", path, entry] = 1
                facts["finds", path] += 1
        elif facts["finds", path]:
            for entry in entries:
                if facts["find", path, entry]:
                    facts["find", path, entry] = 0
                    facts["finds", path] -= 1
        return bool(found) or has_prose

    def _note_fetched(self, place: Place, reading: _Reading) -> None:
        facts = self._facts
        facts["fetched", *_unordered(place.url)] = _mark(place.url.href)
        for pair in reading.filters:
            key = ("tried", reading.base, reading.pager, pair)
            facts[key] = min(facts[key] or reading.rank, reading.rank)

    def _compare(self, reading: _Reading, query: Query, text: int) -> None:
        """Whether filters that a link has carried along make any difference to the page."""
        facts, key = self._facts, (reading.base, query.pager)
        if not (first := facts["text", *key]):
            facts["text", *key] = text
            return
        facts["same", *key] = max(facts["same", *key], 1 if text == first else 2)
        for name in {name for name, _ in reading.filters}:
            facts["ignored", name] = facts["ignored", name] + 1 if text == first else 0


def _unordered(url: Url) -> tuple[str, list[str]]:
    path, _, query = url.href.partition("?")
    return path, sorted(query.split("&"))


def _listed(names: list[str]) -> str:
    *others, last = [ascii(name[:40]) for name in names[:8]]
    return f"the parameters {', '.join(others)} and {last}" if others else f"the parameter {last}"
