"""Splits a page into blocks: runs of text, such as a paragraph, a heading, a list item or a cell."""

import re
import zlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from itertools import accumulate

from selectolax.lexbor import LexborNode

from tasks.extract.nodes import CELLS, attribute, create, drop, empty, replace, set_of

_INLINE = set_of(
    "a abbr acronym b bdi bdo big br cite code data del dfn em font i img ins kbd mark nobr picture q rb rp rt ruby s "
    "samp small source span strike strong sub sup time tt u var wbr"
)
_TABLE_PARTS = CELLS | set_of("tr thead colgroup")
_NAMING_ATTRIBUTES = ("class", "id", "role", "itemprop", "data-testid")
_LONGEST_NAME = 200
_NOTICE = re.compile(r"\b(?:warning|caution|danger|important|admonition|callout|note)\b", re.IGNORECASE)
_PICTURE = re.compile("figure|caption|photo|picture")
_NAME_END = re.compile(r"[\s\d]")


@dataclass(slots=True, eq=False)
class Box:
    """An element that is not inline. It holds the blocks from `start` up to `end`."""

    node: LexborNode
    tag: str
    parent: "Box | None"
    start: int
    end: int = 0
    name: str = ""  # its tag, and what its attributes call it
    role: str = ""
    path: int = 0  # a hash of its tag and class, and those of its ancestors


@dataclass(slots=True, eq=False)
class Block:
    box: Box
    text: str
    size: int  # about its number of letters, where an ideograph counts twice
    linked: int  # how much of that is in links
    name: str  # of its first inline element
    leaves: list[LexborNode]  # its text nodes and images

    @property
    def is_link(self) -> bool:
        return 2 * self.linked > self.size

    @property
    def is_notice(self) -> bool:
        """Like a warning in a manual."""
        parent = self.box.parent
        return _NOTICE.search(f"{self.box.name} {parent.name if parent else ''} {self.text[:10]}") is not None


@dataclass(slots=True)
class Layout:
    blocks: list[Block] = field(default_factory=list)
    boxes: list[Box] = field(default_factory=list)  # those with text, each before its children
    textless: list[Box] = field(default_factory=list)  # the outermost ones


def running(values: Iterable[float]) -> list[float]:
    """For a value of each block, the sum over a box is then `sums[box.end] - sums[box.start]`."""
    return list(accumulate(values, initial=0))


def _size(text: str) -> int:
    return len(text) if text.isascii() else (len(text) + len(text.encode(errors="replace"))) // 2


def _joined(texts: list[str]) -> str:
    """Most texts have no space to collapse, and splitting one into words is dear."""
    text = " ".join(texts).strip()
    return text if text.isprintable() and "  " not in text else " ".join(text.split())


class _Splitter:
    def __init__(self) -> None:
        self.blocks: list[Block] = []
        self.boxes: list[Box] = []
        self._texts: list[str] = []
        self._linked: list[str] = []
        self._leaves: list[LexborNode] = []
        self._first_inline: LexborNode | None = None

    def _finish(self, box: Box) -> None:
        if text := _joined(self._texts):
            size, inline = _size(text), self._first_inline
            linked = min(size, _size(_joined(self._linked))) if self._linked else 0
            name = f"{inline.tag} {inline.attrs.get('class') or ''}"[:_LONGEST_NAME] if inline else ""
            self.blocks.append(Block(box, text, size, linked, name, self._leaves))
        self._texts, self._linked, self._leaves, self._first_inline = [], [], [], None

    def add(self, node: LexborNode, box: Box, in_link: bool) -> None:
        """The element's children. It runs for every node, and so saves calls where it can."""
        for child in node.iter(include_text=True, skip_empty=True):
            if (text := child.text_content) is not None:
                self._texts.append(text)
                self._leaves.append(child)
                if in_link:
                    self._linked.append(text)
            elif (tag := child.tag) == "img":
                self._leaves.append(child)
            elif tag in _INLINE:
                if not self._texts:
                    self._first_inline = child
                self.add(child, box, in_link or (tag == "a" and "href" in child.attrs))
            elif tag and tag != "-comment":
                if self._leaves:
                    self._finish(box)
                self._first_inline = None
                self.boxes.append(inner := Box(child, tag, box, len(self.blocks)))
                if tag == "pre":
                    self._texts, self._leaves = [child.text()], [child]
                    self._finish(inner)
                else:
                    self.add(child, inner, in_link)
                inner.end = len(self.blocks)
        if self._leaves and node is box.node:
            self._finish(box)


def split(body: LexborNode) -> Layout:
    """The tree's depth must be bounded, as `markup.parse_shallow` does."""
    splitter, root = (
        _Splitter(),
        Box(body, "body", None, 0, name=" ".join(["body", attribute(body, "class")])[:_LONGEST_NAME]),
    )
    splitter.add(body, root, in_link=False)
    root.end = len(splitter.blocks)
    layout, paths = Layout(splitter.blocks, [root]), dict[tuple[int, str, str | None], int]()
    for box in splitter.boxes:
        parent, tag, label = box.parent or root, box.tag, None
        if box.start == box.end:
            if parent.start < parent.end:
                layout.textless.append(box)
            continue
        layout.boxes.append(box)
        if attributes := box.node.attributes:
            box.name = " ".join([tag, *filter(None, map(attributes.get, _NAMING_ATTRIBUTES))])[:_LONGEST_NAME]
            box.role = attributes.get("role") or ""
            label = attributes.get("class") or (attributes.get("id") if tag == "div" else None)
        else:
            box.name = tag
        if (path := paths.get(step := (parent.path, tag, label))) is None:
            path = paths[step] = _path(*step)
        box.path = path
    return layout


def _path(parents: int, tag: str, label: str | None) -> int:
    """Further classes and numbers often differ from page to page, as do the ids of other elements than `div`."""
    step = f"{tag} {_NAME_END.split(label.lstrip(), maxsplit=1)[0]}" if label else tag
    return zlib.crc32(step.encode(errors="replace"), parents)


def prune(layout: Layout, kept: Sequence[bool]) -> None:
    """Takes the other blocks out of the tree. What has no text, like a picture, stays if it is among kept blocks."""
    before = running(kept)

    def is_among_kept(box: Box) -> bool:
        assert box.parent is not None
        return all(kept[n] for n in (box.start - 1, box.end) if box.parent.start <= n < box.parent.end)

    for box in layout.boxes[1:]:
        assert box.parent is not None
        if before[box.start] == before[box.end] and before[box.parent.start] < before[box.parent.end]:
            if box.tag in CELLS:  # or the rest of the row would slip into other columns
                empty(box.node)
            elif _PICTURE.search(box.name) and is_among_kept(box) and (images := box.node.css("img")):
                replace(box.node, [create(box.node, "p", image) for image in images])
            else:
                drop(box.node)
    for box in layout.textless:
        if box.tag not in _TABLE_PARTS and not is_among_kept(box):
            drop(box.node)
    for block, is_kept in zip(layout.blocks, kept, strict=True):
        if not is_kept and before[block.box.start] < before[block.box.end]:
            for leaf in block.leaves:
                drop(leaf)
