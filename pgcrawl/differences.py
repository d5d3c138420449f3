"""How the items that a spider gives now differ from the stored ones."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import zip_longest
from typing import Any

import orjson

from models.records import ItemPiece, Items, ManyItems

_EXAMPLES = 3
_MOST_FIELDS = 50
_LONGEST_VALUE = 100

Item = dict[str, Any]


def parsed_items(items: Items) -> Iterator[Item]:
    for piece in items.pieces if isinstance(items, ManyItems) else [ItemPiece(0, items)]:
        yield from orjson.loads(piece.items)


def _shown(value: object) -> str:
    text = orjson.dumps(value).decode()
    return text if len(text) <= _LONGEST_VALUE else text[:_LONGEST_VALUE] + "..."


def _identity(value: object) -> bytes:
    """Python takes 1, 1.0 and true for the same, but an export does not."""
    return orjson.dumps(value, option=orjson.OPT_SORT_KEYS)


def _without(items: list[Item], others: list[Item]) -> Iterator[Item]:
    left = Counter(map(_identity, others))
    for item in items:
        left[key := _identity(item)] -= 1
        if left[key] < 0:
            yield item


@dataclass
class Sample:
    count: int = 0
    examples: list[str] = field(default_factory=list)

    def add(self, url: str, example: str) -> None:
        self.count += 1
        if self.count <= _EXAMPLES:
            self.examples.append(f"{example}  on {url}")


class Differences:
    def __init__(self) -> None:
        self.same = self.changed = 0
        self.added, self.removed = Sample(), Sample()
        self.fields: dict[str, Sample] = {}

    def compare(self, url: str, stored: list[Item], new: list[Item]) -> None:
        """Items have no key. So those of a page that have no equal on the other side are paired in their order."""
        gone = list(_without(stored, new))
        self.same += len(stored) - len(gone)
        for before, after in zip_longest(gone, _without(new, stored)):
            if before is None:
                self.added.add(url, _shown(after))
            elif after is None:
                self.removed.add(url, _shown(before))
            else:
                self.changed += 1
                self._compare_fields(url, before, after)

    def _compare_fields(self, url: str, before: Item, after: Item) -> None:
        for name in before | after:
            is_same = name in before and name in after and _identity(before[name]) == _identity(after[name])
            if not is_same and (name in self.fields or len(self.fields) < _MOST_FIELDS):
                sides = (_shown(item[name]) if name in item else "(no such field)" for item in (before, after))
                self.fields.setdefault(name, Sample()).add(url, " -> ".join(sides))

    def lines(self) -> Iterator[str]:
        yield (
            f"Items: {self.same:,} the same, {self.changed:,} changed, "
            f"{self.added.count:,} added, {self.removed.count:,} removed"
        )
        by_count = sorted(self.fields.items(), key=lambda pair: -pair[1].count)
        samples = [(f"Field {name!r} changed in", sample) for name, sample in by_count]
        for heading, sample in (*samples, ("Added", self.added), ("Removed", self.removed)):
            if sample.count:
                yield f"{heading} {sample.count:,}:"
                yield from (f"  {example}" for example in sample.examples)
