"""Finds a page's labelled text among its blocks."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

_WORD = re.compile(r"[^\W_]+")
_SHORTEST_RUN, _MOST_PLACES = 3, 30


def words(text: str) -> list[str]:
    return _WORD.findall(text.lower())


def score(found: Counter[str], truth: Counter[str]) -> tuple[float, float, float]:
    """Precision, recall and F1."""
    if not (common := (found & truth).total()):
        return 0.0, 0.0, 0.0
    return common / found.total(), common / truth.total(), 2 * common / (found.total() + truth.total())


def _common_runs(page: list[str], truth: list[str]) -> Iterator[tuple[int, int, int]]:
    """The length of each, and where it starts in the page and in the truth."""
    places = defaultdict(list)
    for there in range(len(truth) - _SHORTEST_RUN + 1):
        places[tuple(truth[there : there + _SHORTEST_RUN])].append(there)
    for here in range(len(page)):
        for there in places.get(tuple(page[here : here + _SHORTEST_RUN]), [])[:_MOST_PLACES]:
            if not (here and there and page[here - 1] == truth[there - 1]):
                length = _SHORTEST_RUN
                while page[here + length : here + length + 1] == (truth[there + length : there + length + 1] or None):
                    length += 1
                yield length, here, there


def shares(blocks: Sequence[str], content: str) -> list[float]:
    """For each block, the share of its words that are in the content.

    The longest runs are matched first and each word only once, so a heading does not lend its label to a menu's entry.
    """
    split = [words(block) for block in blocks]
    page, truth = [word for block in split for word in block], words(content)
    is_matched, place = [False] * len(page), dict[int, int]()
    for length, here, there in sorted(_common_runs(page, truth), key=lambda run: -run[0]):
        free = [n for n in range(length) if not is_matched[here + n] and there + n not in place]
        for n in free if len(free) >= min(length, _SHORTEST_RUN + 1) else ():
            is_matched[here + n], place[there + n] = True, here + n
    starts, at = defaultdict(list), 0
    for block in split:
        starts[tuple(block)].append(at)
        at += len(block)
    # A line that is too short for a run goes to the equal block nearest to the line before it.
    there = last = 0
    for line in filter(None, map(words, content.splitlines())):
        unused = [start for start in starts.get(tuple(line), ()) if not is_matched[start]]
        if unused and not any(there + n in place for n in range(len(line))):
            last = min((abs(start - last), start) for start in unused)[1]
            is_matched[last : last + len(line)] = [True] * len(line)
        there += len(line)
        last = place.get(there - 1, last)
    matched = iter(is_matched)
    return [sum(next(matched) for _ in block) / len(block) if block else 0.0 for block in split]
