"""Judges which blocks of a page are its main content, from that page alone. `python -m training` makes the model."""

import functools
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple, Self

import orjson

from tasks.extract.blocks import Block, Layout
from tasks.extract.features import Features, Head, Lexicon
from tasks.extract.nodes import HEADINGS
from tasks.extract.trees import Ensemble, Tree

MODEL_FILE = Path(__file__).with_name("classifier.json")
_RECALL_WEIGHT = 1.2  # a lost word costs a little more than a stray one
_WHOLES, _ENTRIES = ("table", "ul", "ol", "dl"), ("td", "th", "li", "dt", "dd")
_MOST_IN_ENTRY = 8  # blocks
_LONGEST_LEAD = 4  # blocks after the headline


class Model(NamedTuple):
    lexicon: Lexicon
    ensemble: Ensemble

    @classmethod
    def from_json(cls, data: bytes) -> Self:
        model = orjson.loads(data)
        trees = [
            Tree(tuple(map(tuple, splits)), bytes.fromhex(leaves).ljust(256, b"\0"))
            for splits, leaves in model["trees"]
        ]
        return cls(Lexicon(model["names"], model["words"]), Ensemble(trees, model["scale"], model["bias"]))


@functools.cache
def shipped_model() -> Model:
    return Model.from_json(MODEL_FILE.read_bytes())


def estimate(layout: Layout, head: Head) -> tuple[list[float], int]:
    """For each block, the chance that it is content; and the headline's place. There must be at least one block."""
    lexicon, ensemble = shipped_model()
    features = Features(layout, head, lexicon)
    return ensemble.probabilities(features.columns), features.headline


def decide(layout: Layout, chances: Sequence[float], headline: int) -> list[bool]:
    least = _best_threshold(layout.blocks, chances)
    kept = [chance >= least for chance in chances]
    _fill_holes(layout, kept)
    _keep_headings(layout.blocks, kept, headline)
    return kept


def _best_threshold(blocks: Sequence[Block], chances: Sequence[float]) -> float:
    """The one with the best expected F-score. It is low on a page where nothing is certain, like a list of products."""
    ranked = sorted(zip(chances, (block.size for block in blocks), strict=True), reverse=True)
    content = _RECALL_WEIGHT * sum(chance * size for chance, size in ranked)
    best, right, taken = (0.0, 0.0), 0.0, 0
    for chance, size in ranked:
        right, taken = right + chance * size, taken + size
        best = max(best, (right / (taken + content), chance))
    return best[1]


def _is_plain(blocks: Sequence[Block]) -> bool:
    """Whether the cells or items hold text, and are not the layout of a page or of a forum's posts."""
    boxes = (block.box if block.box.tag in _ENTRIES else block.box.parent for block in blocks)
    entries = [box for box in boxes if box and box.tag in _ENTRIES and box.end - box.start <= _MOST_IN_ENTRY]
    return 4 * len(entries) > 3 * len(blocks)


def _fill_holes(layout: Layout, kept: list[bool]) -> None:
    """A table or a list that lacks some entries would mislead, and so would a text without its code or warnings."""
    for box in layout.boxes:
        start, end = box.start, box.end
        if box.tag in _WHOLES and any(own := kept[start:end]) and not all(own):
            blocks = layout.blocks[start:end]
            lead = sum(block.size if is_kept else -block.size for block, is_kept in zip(blocks, own, strict=True))
            if lead > 0 and _is_plain(blocks):
                kept[start:end] = [True] * len(own)
        elif box.tag == "pre" and any(kept[max(0, start - 2) : end + 1]):
            kept[start] = True
        elif not kept[start] and 0 < start < end < len(kept) and kept[start - 1] and kept[end]:
            kept[start:end] = [kept[n] or layout.blocks[n].is_notice for n in range(start, end)]


def _keep_headings(blocks: Sequence[Block], kept: list[bool], headline: int) -> None:
    """The labels often leave out headings and the headline, but a reader needs them."""
    for n in reversed(range(len(blocks) - 1)):
        if kept[n + 1] and blocks[n].box.tag in HEADINGS and not blocks[n].is_link:
            kept[n] = True
    if headline < 0 or (blocks[headline].is_link and not any(kept[headline : headline + _LONGEST_LEAD])):
        return
    kept[headline] = True
    following = blocks[headline + 1 : headline + 2]
    if any(block.box.tag == "p" and not block.is_link and block.text.endswith((".", "!", "?")) for block in following):
        kept[headline + 1] = True
