"""Judges which blocks of a page are its main content, from that page alone. `python -m training` makes the model."""

import functools
import re
from collections import Counter
from collections.abc import Sequence
from itertools import compress
from pathlib import Path
from typing import NamedTuple, Self

import orjson

from tasks.extract.blocks import Block, Box, Layout
from tasks.extract.features import Features, Head, Lexicon
from tasks.extract.nodes import HEADINGS, set_of
from tasks.extract.trees import Ensemble, Tree

MODEL_FILE = Path(__file__).with_name("classifier.json")
_RECALL_WEIGHT = 1.2  # a lost word costs a little more than a stray one
_WHOLES, _ENTRIES = ("table", "ul", "ol", "dl"), ("td", "th", "li", "dt", "dd")
_MOST_IN_ENTRY = 8  # blocks
_LONGEST_LEAD = 4  # blocks after the headline
_UNITS = HEADINGS | set_of("p blockquote details")
_STRUCTURES = set_of("ul ol dl table blockquote details pre math")
_STRUCTURE_NAME = re.compile(
    r"(?<![a-z])(?:tabs?|faqs?|math|specs?|note|tip)(?![a-z])|tab(?:pan|content|bed|list)|accordion|collaps|spoiler"
    r"|equation|katex|callout|admonition|warning|highlight"
)
_ASIDE_NAME = re.compile(
    r"share|social|related|comment|(?<![a-z])(?:tags?|nav|toc|ads?)(?![a-z])|menu|crumb|meta|pagina"
)
_SUBTITLE_NAME = re.compile(r"sub-?(?:title|head)|standfirst|tagline|(?<![a-z])(?:lead|lede|dek|intro)(?![a-z])")
_PARAGRAPH, _LEAST_TEXT = 80, 300  # sizes
_LONGEST_INSERT = 600  # the size of what is taken in at one place; the model is a good judge of longer texts
_LEAST_CHANCE = 0.1  # of a plain line before or after the text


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
    _complete_text(layout, chances, kept)
    _fill_holes(layout, kept)
    _keep_headings(layout.blocks, kept, headline)
    return kept


def _best_threshold(blocks: Sequence[Block], chances: Sequence[float]) -> float:
    """The one with the best expected F-score. It is low on a page where nothing is certain, like a list of products."""
    ranked = sorted(zip(chances, (block.size for block in blocks), strict=True), reverse=True)
    content = _RECALL_WEIGHT * sum(chance * size for chance, size in ranked)
    least, right, taken = 0.0, 0.0, 0
    for chance, size in ranked:
        if chance * (taken + content) < right:  # from here on, each block would lower the score
            break
        least, right, taken = chance, right + chance * size, taken + size
    return least


def _is_plain(blocks: Sequence[Block]) -> bool:
    """Whether the cells or items hold text, and are not the layout of a page or of a forum's posts."""
    boxes = (block.box if block.box.tag in _ENTRIES else block.box.parent for block in blocks)
    entries = [box for box in boxes if box and box.tag in _ENTRIES and box.end - box.start <= _MOST_IN_ENTRY]
    return 4 * len(entries) > 3 * len(blocks)


def _text_boxes(blocks: Sequence[Block], kept: Sequence[bool]) -> list[Box]:
    """Those that have paragraphs of content as their children, or several such boxes."""
    sizes = Counter[Box]()
    for block in compress(blocks, kept):
        if block.size - block.linked >= _PARAGRAPH:
            box = block.box
            while box.parent and box.end - box.start == 1:
                box = box.parent
            sizes[box] += block.size
    texts = [box for box, size in sizes.items() if size >= _LEAST_TEXT]
    return texts + [box for box, count in Counter(box.parent for box in texts).items() if box and count > 1]


def _is_written(part: Box, blocks: Sequence[Block], chances: Sequence[float], *, is_between: bool) -> bool:
    """Whether it looks like an author's, and not like something that a site puts into each text."""
    own, name = blocks[part.start : part.end], part.name.lower()
    if _ASIDE_NAME.search(name):
        return False
    is_linked = 2 * sum(block.linked for block in own) > sum(block.size for block in own)
    if part.tag in _STRUCTURES:
        return not is_linked or part.tag == "table" or name == part.tag
    if is_linked:
        return False
    if _STRUCTURE_NAME.search(name) or ("-" in part.tag and len(own) > 1) or own[0].box.tag in ("table", "th", "math"):
        return True
    is_plain = part.tag == "p" or part.tag in HEADINGS or name in ("div", "section")
    return is_plain and (is_between or max(chances[part.start : part.end]) >= _LEAST_CHANCE)


def _complete_text(layout: Layout, chances: Sequence[float], kept: list[bool]) -> None:
    """The model doubts whatever is short. But a table, a tab or a line among an article's paragraphs belongs to it."""
    blocks, parts = layout.blocks, {box: list[Box]() for box in _text_boxes(layout.blocks, kept)}
    for box in layout.boxes:
        if box.parent in parts:
            parts[box.parent].append(box)
    for text, children in parts.items():
        first = kept.index(True, text.start)
        last = next(n for n in reversed(range(first, text.end)) if kept[n])
        for ordered in (children, children[::-1]):
            room = 0
            for part in ordered:
                missing = sum(blocks[n].size for n in range(part.start, part.end) if not kept[n])
                is_between = first < part.start and part.end <= last
                if not missing:
                    room = _LONGEST_INSERT
                elif missing <= room and _is_written(part, blocks, chances, is_between=is_between):
                    kept[part.start : part.end] = [True] * (part.end - part.start)
                    room -= missing
                elif not is_between:
                    room = 0


def _fill_holes(layout: Layout, kept: list[bool]) -> None:
    """A table or a list that lacks some entries would mislead, and so would a text without its code or warnings."""
    for box in layout.boxes:
        start, end = box.start, box.end
        if box.tag in _WHOLES and any(own := kept[start:end]) and not all(own):
            blocks = layout.blocks[start:end]
            lead = sum(block.size if is_kept else -block.size for block, is_kept in zip(blocks, own, strict=True))
            if lead > 0 and _is_plain(blocks):
                kept[start:end] = [True] * len(own)
        elif box.tag in _UNITS and 1 < end - start <= _MOST_IN_ENTRY and any(kept[start:end]):
            kept[start:end] = [True] * (end - start)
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
    if headline + 1 < len(blocks) and _is_subtitle(blocks[headline + 1]):
        kept[headline + 1] = True


def _is_subtitle(block: Block) -> bool:
    is_sentence = block.box.tag == "p" and block.text.endswith((".", "!", "?"))
    return not block.is_link and (is_sentence or _SUBTITLE_NAME.search(block.box.name.lower()) is not None)
