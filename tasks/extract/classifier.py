"""Judges which blocks of a page are its main content, from that page alone. `python -m training` makes the model."""

import functools
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple, Self

import orjson

from tasks.extract.blocks import Block, Box, Layout
from tasks.extract.features import Features, Lexicon
from tasks.extract.nodes import HEADINGS
from tasks.extract.trees import Ensemble, Tree

MODEL_FILE = Path(__file__).with_name("classifier.json")
_RECALL_WEIGHT = 1.25  # a lost word costs a little more than a stray one
_WHOLES = ("table", "ul", "ol", "dl")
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


def estimate(layout: Layout, title: str) -> tuple[list[float], int]:
    """For each block, the chance that it is content; and the headline's place. There must be at least one block."""
    lexicon, ensemble = shipped_model()
    features = Features(layout, title, lexicon)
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


def _is_plain(box: Box, blocks: Sequence[Block]) -> bool:
    """Whether its cells or items hold text, and are not the layout of a page or of a forum's posts."""
    depths = (box in (own.box.parent, own.box.parent and own.box.parent.parent) for own in blocks)
    return 4 * sum(
        is_near or own.box.tag in ("td", "th") for is_near, own in zip(depths, blocks, strict=True)
    ) > 3 * len(blocks)


def _fill_holes(layout: Layout, kept: list[bool]) -> None:
    """A table or a list that lacks some entries would mislead, and so would a text without its code or warnings."""
    for box in layout.boxes:
        start, end = box.start, box.end
        if box.tag in _WHOLES and any(own := kept[start:end]) and not all(own):
            blocks = layout.blocks[start:end]
            lead = sum(block.size if is_kept else -block.size for block, is_kept in zip(blocks, own, strict=True))
            if lead > 0 and _is_plain(box, blocks):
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
