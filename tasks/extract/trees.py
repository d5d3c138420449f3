"""Runs gradient-boosted decision trees on all the blocks of a page at once, with no numerical library.

Every feature is a byte, so a feature of all blocks is one `bytes`. The trees are oblivious: each level asks the same
question on all its branches, and the answers are the bits of the leaf's number. Python's integers and `translate` then
do the work of a tree for every block in a few calls.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

Split = tuple[int, int]  # a feature, and the value that it is to exceed
_EXCEEDS = [bytes(value > limit for value in range(256)) for limit in range(256)]


class Tree(NamedTuple):
    splits: tuple[Split, ...]  # at most eight, the one for the highest bit first
    leaves: bytes  # 256 of them


class Ensemble(NamedTuple):
    trees: list[Tree]
    scale: float  # with `bias`, turns a sum of leaves into log-odds
    bias: float

    def probabilities(self, columns: Sequence[bytes]) -> list[float]:
        count, answers, votes = len(columns[0]), dict[Split, int](), []
        for splits, leaves in self.trees:
            numbers = 0
            for split in splits:
                if (answer := answers.get(split)) is None:
                    answer = answers[split] = int.from_bytes(columns[split[0]].translate(_EXCEEDS[split[1]]))
                numbers = numbers << 1 | answer
            votes.append(numbers.to_bytes(count).translate(leaves))
        table = b"".join(votes)
        return [1 / (1 + math.exp(-self.bias - self.scale * sum(table[n::count]))) for n in range(count)]
