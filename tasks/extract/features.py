"""What the classifier is told about each block. A feature is a byte, and a column holds one feature of all blocks.

The model knows features by their place, so a change here needs `python -m training`.
"""

import re
from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from functools import cache, lru_cache, partial
from itertools import accumulate, repeat
from operator import mul, sub
from typing import NamedTuple

from tasks.extract.blocks import Box, Layout, running
from tasks.extract.nodes import HEADINGS

_NAME_PART = re.compile(r"[A-Z]?[a-z]{2,}")
# Both turn a number into a byte, and are called so often that they must not be Python functions.
_log: Callable[[float], int] = partial(bisect_right, [1.3**step for step in range(44)])
_odds: Callable[[float], int] = partial(bisect_right, [step / 5 + 0.1 for step in range(-30, 30)])
_LEVELS, _LEVEL_WIDTH = 4, 9
_ENCLOSING = ("main", "article", "header", "footer", "aside", "form", "li", "table", "figure", "blockquote", "dl")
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


def word_tokens(text: str) -> list[str]:
    """The first words, of which the very first is marked."""
    return ("^" + text[:60].lower()).split()


def _share(part: float, whole: float) -> int:
    return int(255 * part / whole) if whole > 0 else 0


def _columns(rows: Sequence[bytes]) -> list[bytes]:
    table, width = b"".join(rows), len(rows[0])
    return [table[place::width] for place in range(width)]


def _neighbours(column: bytes, distances: Iterable[int]) -> list[bytes]:
    size = len(column)
    return [(bytes(n) + column)[:size] if n > 0 else (column + bytes(-n))[-size:] for n in distances]


def _is_level(box: Box) -> bool:
    """Whether it groups blocks, and is no mere wrapper of its parent's."""
    parent = box.parent
    return parent is None or 1 < box.end - box.start < parent.end - parent.start


# The rows of the nearest groups around a box; the tags that enclose it, as bits; its number of groups; and the scores
# of its ancestors' names: their sum, the worst, the best, and the sum since the nearest group.
_Ancestry = tuple[bytes, int, int, float, float, float, float]


@cache
def _flags(bits: int) -> bytes:
    return bytes(bool(bits & bit) for bit in _BITS.values())


class Features:
    def __init__(self, layout: Layout, head: Head, lexicon: Lexicon) -> None:
        self._blocks, self._boxes, self._lexicon = layout.blocks, layout.boxes, lexicon
        self._head, self._title = head, " ".join(head.title.lower().split())
        self._sizes, self._linked = [block.size for block in self._blocks], [block.linked for block in self._blocks]
        self._prose = [size if size >= _PARAGRAPH else 0 for size in map(sub, self._sizes, self._linked)]
        self._sizes_before, self._linked_before = running(self._sizes), running(self._linked)
        self._prose_before = running(self._prose)
        self.headline = self._find_headline()
        self.columns = self._of_text() + self._of_path() + self._of_place() + self._of_ancestors()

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
        blocks, weight, zeros = self._blocks, self._lexicon.words.get, repeat(0.0)
        texts, tags = [block.text for block in blocks], [block.box.tag for block in blocks]
        first = dict(zip(reversed(texts), reversed(range(len(texts))), strict=True))
        names = {name: _odds(self._lexicon.score(name)) for name in {block.name for block in blocks}}
        size = bytes(map(_log, self._sizes))
        linked = bytes([255 * block.linked // block.size for block in blocks])
        wording = bytes([_odds(sum(map(weight, word_tokens(text), zeros))) for text in texts])
        is_sentence = bytes([text.endswith(_STOPS) for text in texts])
        kinds = [bytes(map(kind.__contains__, tags)) for kind in _KINDS]
        headings = list(accumulate(map(mul, range(len(blocks)), kinds[0]), max))  # the last one before each block
        return [
            *(size, linked, wording, is_sentence, *kinds),
            bytes(map(_log, map(Counter(texts).__getitem__, texts))),
            bytes([first[text] < n for n, text in enumerate(texts)]),
            bytes([names[block.name] for block in blocks]),
            bytes(map(_log, map(sub, range(len(blocks)), headings))),
            bytes(map(wording.__getitem__, headings)),
            bytes(map(linked.__getitem__, headings)),
            *(shifted for column in (size, linked, wording) for shifted in _neighbours(column, (1, -1, 2, -2))),
            *(shifted for column in (is_sentence, kinds[0]) for shifted in _neighbours(column, (1, -1))),
        ]

    def _of_path(self) -> list[bytes]:
        """Of all the blocks that have the same path."""
        paths, totals = [block.box.path for block in self._blocks], dict[int, tuple[int, int, int, int]]()
        for path, size, linked, prose in zip(paths, self._sizes, self._linked, self._prose, strict=True):
            old = totals.get(path, (0, 0, 0, 0))
            totals[path] = old[0] + prose, old[1] + size, old[2] + linked, old[3] + 1
        most, whole = max(totals.values())[0], self._prose_before[-1]
        lead = next((n for n in range(max(0, self.headline), len(paths)) if self._prose[n] >= _LEAD), 0)
        rows = {
            path: bytes(
                (_share(prose, whole), _share(prose, most), _share(linked, size), _log(count), _log(size / count))
            )
            for path, (prose, size, linked, count) in totals.items()
        }
        return [
            *_columns([rows[path] for path in paths]),
            bytes(map(paths[lead].__eq__, paths)),
            bytes([_share(most, whole)]) * len(paths),
        ]

    def _of_place(self) -> list[bytes]:
        *before, prose = self._prose_before
        count, headline = len(before), self.headline
        page = (_log(prose), _share(prose, self._sizes_before[-1]), _log(count), headline >= 0)
        declared = (*(kind in self._head.type for kind in ("article", "product", "website")), self._head.is_dated)
        return [
            bytes([int(255 * value / (prose + 1)) for value in before]),
            bytes([_log(prose - value) for value in before]),
            bytes([128 + _log(n - headline) - _log(headline - n) for n in range(count)]),
            bytes([_log(abs(value - before[max(0, headline)])) for value in before]),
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
            if box.role or box.tag in _BITS:
                enclosing |= _BITS.get(box.tag, 0) | _ROLE_BITS.get(box.role, 0)
            if (score := scores.get(box.name)) is None:
                score = scores[box.name] = self._lexicon.score(box.name)
            names, nearest = names + score, nearest + score
            worst, best = score if score < worst else worst, score if score > best else best
            if box.end - box.start > 1 and _is_level(box):
                level = self._level(box, nearest, _share(direct[box], most_direct))
                levels, depth, nearest = level + levels[:-_LEVEL_WIDTH], depth + 1, 0.0
            found[box] = levels, enclosing, depth, names, worst, best, nearest
        groups, bits, depths, *named = zip(*[found[block.box] for block in self._blocks], strict=True)
        return [
            *_columns(groups),
            *_columns(list(map(_flags, bits))),
            bytes(map(_log, depths)),
            *(bytes(map(_odds, column)) for column in named),
        ]

    def _level(self, box: Box, names: float, direct: int) -> bytes:
        start, end = box.start, box.end
        size = self._sizes_before[end] - self._sizes_before[start]
        prose = self._prose_before[end] - self._prose_before[start]
        return bytes(
            (
                _log(end - start),
                _log(size / (end - start)),
                int(255 * (self._linked_before[end] - self._linked_before[start]) / size),
                int(255 * prose / size),
                int(255 * prose / (self._prose_before[-1] + 1)),
                direct,
                _odds(names),
                start <= self.headline < end,
                self._blocks[start].box.tag in HEADINGS,
            )
        )
