"""What the classifier is told about each block. A feature is a byte, and a column holds one feature of all blocks.

The model knows features by their place, so a change here needs `python -m training`.
"""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from functools import cache, lru_cache
from itertools import accumulate, repeat
from typing import NamedTuple

from tasks.extract.blocks import Block, Box, Layout, running
from tasks.extract.nodes import HEADINGS

_NAME_PART = re.compile(r"[A-Z]?[a-z]{2,}")
_LOGS = bytes(round(24 * math.log1p(n)) for n in range(30_000))
_LEVELS, _LEVEL_WIDTH = 4, 9
_ENCLOSING = (
    "main",
    "article",
    "header",
    "footer",
    "aside",
    "form",
    "li",
    "table",
    "figure",
    "blockquote",
    "dl",
)
_BITS = {tag: 1 << place for place, tag in enumerate(_ENCLOSING)}
_ROLE_BITS = {"main": _BITS["main"], "banner": _BITS["header"], "complementary": _BITS["aside"]}
_KINDS = (HEADINGS, ("p",), ("li", "dd", "dt"), ("td", "th"), ("pre",), ("div",))
_STOPS = (".", "!", "?", "\u3002", "\uff01", "\uff1f", '"', "\u201d", ")")
_PARAGRAPH, _LEAD = 50, 150  # the sizes from which a block counts as prose, and as the start of an article


class Head(NamedTuple):
    """What a page's head says about it."""

    title: str = ""
    type: str = ""  # by OpenGraph
    is_dated: bool = False


def name_tokens(name: str) -> set[str]:
    """Of one class, id or tag: `postBody` gives itself, `post` and `body`."""
    return {name.lower(), *map(str.lower, _NAME_PART.findall(name))}


class Lexicon:
    """What a token of a name, or a word of a text, adds to the log-odds that a block is content."""

    def __init__(self, names: dict[str, float], words: dict[str, float]) -> None:
        self.names, self.words = names, words
        self._score = lru_cache(20_000)(lambda name: sum(map(names.get, name_tokens(name), repeat(0.0))))

    def score(self, names: str) -> float:
        return sum(map(self._score, names.split()))


def word_tokens(block: Block) -> set[str]:
    words = block.text[:80].lower().split()
    return {*words, "^" + words[0]} if words else set()


def _log(number: float) -> int:
    return _LOGS[int(number)] if number < len(_LOGS) else 255


def _share(part: float, whole: float) -> int:
    return int(255 * part / whole) if whole > 0 else 0


def _odds(log_odds: float) -> int:
    return 0 if log_odds < -6 else 255 if log_odds > 6 else int(128 + 21 * log_odds)


def _columns(rows: Sequence[bytes]) -> list[bytes]:
    table, width = b"".join(rows), len(rows[0])
    return [table[place::width] for place in range(width)]


def _neighbours(column: bytes, distances: Iterable[int]) -> list[bytes]:
    size = len(column)
    return [(bytes(n) + column)[:size] if n > 0 else (column + bytes(-n))[-size:] for n in distances]


def _by_path(blocks: Sequence[Block], values: Iterable[float]) -> dict[int, float]:
    totals = defaultdict[int, float](float)
    for block, value in zip(blocks, values, strict=True):
        totals[block.box.path] += value
    return totals


def _is_level(box: Box) -> bool:
    """Whether it groups blocks, and is no mere wrapper of its parent's."""
    parent = box.parent
    return parent is None or 1 < box.end - box.start < parent.end - parent.start


# The rows of the nearest groups around a box; the tags that enclose it, as bits; its number of groups; and the scores
# of its ancestors' names: their sum, the worst, the best, and the sum since the nearest group.
_Ancestry = tuple[bytes, int, int, float, float, float, float]


def _row(levels: bytes, enclosing: int, depth: int, *names: float) -> bytes:
    return levels + _flags(enclosing) + bytes((_log(depth), *map(_odds, names)))


@cache
def _flags(bits: int) -> bytes:
    return bytes(bool(bits & bit) for bit in _BITS.values())


class Features:
    def __init__(self, layout: Layout, head: Head, lexicon: Lexicon) -> None:
        self._blocks, self._boxes, self._lexicon = layout.blocks, layout.boxes, lexicon
        self._head, self._title = head, " ".join(head.title.lower().split())
        self._prose = [b.size - b.linked if b.size - b.linked >= _PARAGRAPH else 0 for b in self._blocks]
        self._sizes_before = running(block.size for block in self._blocks)
        self._linked_before = running(block.linked for block in self._blocks)
        self._prose_before = running(self._prose)
        self.headline = self._find_headline()
        self.columns = self._of_text() + self._of_place() + self._of_ancestors()

    def _find_headline(self) -> int:
        """Its place among the blocks, or -1."""
        headings = [(n, block) for n, block in enumerate(self._blocks) if block.box.tag in HEADINGS]
        ranks = (
            ((b.box.tag == "h1") + (min(15, len(self._title) / 2) < b.size and b.text.lower() in self._title), -n)
            for n, b in headings
        )
        rank, place = max(ranks, default=(0, 0))
        return -place if rank else -1

    def _of_text(self) -> list[bytes]:
        blocks, weights = self._blocks, self._lexicon.words
        repeats, texts = Counter(block.text for block in blocks), [block.text for block in blocks]
        first = dict(zip(reversed(texts), reversed(range(len(texts))), strict=True))
        size = bytes([_log(block.size) for block in blocks])
        linked = bytes([255 * block.linked // block.size for block in blocks])
        wording = bytes([_odds(sum(map(weights.get, word_tokens(block), repeat(0.0)))) for block in blocks])
        is_sentence = bytes([text.endswith(_STOPS) for text in texts])
        tags = [block.box.tag for block in blocks]
        kinds = [bytes(map(kind.__contains__, tags)) for kind in _KINDS]
        headings = list(accumulate((n * is_heading for n, is_heading in enumerate(kinds[0])), max))
        return [
            *(size, linked, wording, is_sentence, *kinds),
            bytes([_log(repeats[text]) for text in texts]),
            bytes([first[text] < n for n, text in enumerate(texts)]),
            bytes([_odds(self._lexicon.score(block.name)) if block.name else 128 for block in blocks]),
            bytes([_log(n - heading) for n, heading in enumerate(headings)]),
            bytes(map(wording.__getitem__, headings)),
            bytes(map(linked.__getitem__, headings)),
            *(shifted for column in (size, linked, wording) for shifted in _neighbours(column, (1, -1, 2, -2))),
            *(shifted for column in (is_sentence, kinds[0]) for shifted in _neighbours(column, (1, -1))),
        ]

    def _of_place(self) -> list[bytes]:
        blocks, before, headline = self._blocks, self._prose_before, self.headline
        count, prose, size = len(blocks), before[-1], self._sizes_before[-1]
        sizes, linked = _by_path(blocks, (b.size for b in blocks)), _by_path(blocks, (b.linked for b in blocks))
        own_prose, members = _by_path(blocks, self._prose), _by_path(blocks, [1] * count)
        most = max(own_prose.values())
        alike = {
            path: bytes(
                (
                    _share(own_prose[path], prose),
                    _share(own_prose[path], most),
                    _share(linked[path], sizes[path]),
                    _log(members[path]),
                    _log(sizes[path] / members[path]),
                )
            )
            for path in sizes
        }
        lead = next((n for n in range(max(0, headline), count) if self._prose[n] >= _LEAD), 0)
        lead_path = blocks[lead].box.path
        since_headline = [abs(before[n] - before[headline]) if headline >= 0 else 0 for n in range(count)]
        page = (_log(prose / 8), _share(prose, size), _share(most, prose), _log(count), int(headline >= 0))
        declared = (*(kind in self._head.type for kind in ("article", "product", "website")), self._head.is_dated)
        return [
            *_columns([alike[block.box.path] for block in blocks]),
            bytes([block.box.path == lead_path for block in blocks]),
            bytes([_share(value, prose) for value in before[:-1]]),
            bytes([_log((prose - value) / 4) for value in before[1:]]),
            bytes(
                [
                    128 + _log(n - headline) // 2 if n >= headline else 127 - _log(headline - n) // 2
                    for n in range(count)
                ]
            ),
            bytes([_log(value / 4) for value in since_headline]),
            *(bytes([value]) * count for value in page + declared),
        ]

    def _of_ancestors(self) -> list[bytes]:
        direct = defaultdict[Box | None, float](float)  # the prose of a group's own paragraphs
        for block, prose in zip(self._blocks, self._prose, strict=True):
            box: Box | None = block.box
            while prose and box and not _is_level(box):
                box = box.parent
            direct[box] += prose
        most_direct, scores = max(direct.values()), dict[str, float]()
        found: dict[Box | None, _Ancestry] = {None: (bytes(_LEVELS * _LEVEL_WIDTH), 0, 0, 0, 0, 0, 0)}
        for box in self._boxes:
            levels, enclosing, depth, names, worst, best, nearest = found[box.parent]
            enclosing |= _BITS.get(box.tag, 0) | _ROLE_BITS.get(box.role, 0)
            if (score := scores.get(box.name)) is None:
                score = scores[box.name] = self._lexicon.score(box.name)
            names, nearest = names + score, nearest + score
            worst, best = score if score < worst else worst, score if score > best else best
            if box.end - box.start > 1 and _is_level(box):
                level = self._level(box, nearest, _share(direct[box], most_direct))
                levels, depth, nearest = level + levels[:-_LEVEL_WIDTH], depth + 1, 0.0
            found[box] = levels, enclosing, depth, names, worst, best, nearest
        own = [found[block.box] for block in self._blocks]
        rows = {one: _row(*one) for one in set(own)}
        return _columns([rows[one] for one in own])

    def _level(self, box: Box, names: float, direct: int) -> bytes:
        start, end = box.start, box.end
        size = self._sizes_before[end] - self._sizes_before[start]
        prose = self._prose_before[end] - self._prose_before[start]
        return bytes(
            (
                _log(end - start),
                _log(size / (end - start)),
                _share(self._linked_before[end] - self._linked_before[start], size),
                _share(prose, size),
                _share(prose, self._prose_before[-1]),
                direct,
                _odds(names),
                start <= self.headline < end,
                self._blocks[start].box.tag in HEADINGS,
            )
        )
