"""Splits Markdown into chunks of a bounded size that follow its headings.

Within a section, neighbours are joined in an order that comes from their own text, and not from left to right. So an
edit moves only the boundaries near it, and the other chunks keep their text.
"""

import bisect
import html
import itertools
import re
import unicodedata
import zlib
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from tasks.extract.markdown_blocks import FENCE, Block, BlockKind, blocks_of

_LINK_OR_CODE = r"\[[^][\n]*+\]\(|`[^`\n]{1,200}+`"
_SENTENCE_END = (
    r"""(?<!\d)[.!?]["'”’»)*_]{0,4}\s++(?![a-z])"""  # noqa: RUF001
    r"|(?<=\w\d)\. ++(?=[A-Z])|[。！？।؟።][」』”）]?\s*+"  # noqa: RUF001
)
# Where prose may be cut, from the best places to the worst. Each match of the group ends at one.
_CUTS = tuple(
    re.compile(pattern)
    for pattern in (
        r"(\n)(?=(?:[-*+]|\d{1,9}[.)]) )",
        r"(\n)(?=[ >]*+(?:\n|(?:[-*+]|\d{1,9}[.)]) ))",
        rf"{_LINK_OR_CODE}|({_SENTENCE_END})",
        r"(\n)",
        rf"{_LINK_OR_CODE}|(\s++|[，、；])",  # noqa: RUF001
        r"(\s++)",
    )
)
_MARKUP = re.compile(r"\\([!-/:-@[-`{-~])|(`++)(.+?)\2|!?\[|\]\((?:[^()]|\([^()]*+\))*+\)|\*++|~~")
_NESTED_ITEM = re.compile(r"( ++)(?:[-*+]|\d{1,9}[.)]) ")
_NOT_A_WORD = re.compile(r"[\W_]+")
_LONGEST_HEADING = 300  # in a path, which every chunk below it repeats
_KEY_CHARACTERS = 64


class Chunk(NamedTuple):
    text: str
    headings: tuple[str, ...]
    anchor: str | None  # of the nearest heading in the path that has one


class _Heading(NamedTuple):
    level: int
    text: str
    anchor: str | None


def split(markdown: str, size: int, anchors: Sequence[tuple[str, str]] = ()) -> list[Chunk]:
    """`size` counts characters. `anchors` are the text and the fragment of headings, in their order."""
    chunks: list[Chunk] = []
    path: list[_Heading] = []
    sections = _sections(blocks_of(markdown))
    titles = [_plain(heading.title) for headings, _ in sections for heading in headings]
    fragments, numbers = _fragments(titles, anchors), itertools.count()
    for headings, body in sections:
        for heading in headings:
            number = next(numbers)
            path = [above for above in path if above.level < heading.level]
            path.append(_Heading(heading.level, titles[number][:_LONGEST_HEADING], fragments.get(number)))
        names = tuple(heading.text for heading in path)
        anchor = next((heading.anchor for heading in reversed(path) if heading.anchor), None)
        chunks += [Chunk(text, names, anchor) for text in _section(headings, body, size)]
    return chunks


def _sections(blocks: Iterable[Block]) -> list[tuple[list[Block], list[Block]]]:
    """Headings, and the blocks below them. A heading with no text of its own goes with the next, or else the last."""
    sections: list[tuple[list[Block], list[Block]]] = [([], [])]
    for block in blocks:
        if block.kind is BlockKind.HEADING and sections[-1][1]:
            sections.append(([], []))
        sections[-1][block.kind is not BlockKind.HEADING].append(block)
    if len(sections) > 1 and not sections[-1][1]:
        last = sections.pop()[0]
        sections[-1][1].extend(last)
    return sections


def _section(headings: list[Block], body: list[Block], size: int) -> list[str]:
    head = "\n\n".join(heading.text for heading in headings)
    lead = len(head) + 2 if head else 0
    if not body or lead >= size:  # a list of titles, which is all text
        body, head, lead = headings + body, "", 0
    parts: list[Block] = []
    tail = "".join(block.gap + block.text for block in body if block.kind is BlockKind.HEADING)
    if tail and len(tail) <= size // 2 and body[-1].kind is BlockKind.HEADING and body[0].kind is not BlockKind.HEADING:
        body = [block for block in body if block.kind is not BlockKind.HEADING]
    else:
        tail = ""
    for number, block in enumerate(body):
        room = _Room(size, lead if number == 0 else 0, len(tail) if block is body[-1] else 0)
        for n, piece in enumerate(_pieces(block, room)):
            item = _NESTED_ITEM.match(piece) if n and block.kind is BlockKind.PROSE else None
            indent = len(item[1]) if item else block.indent
            parts.append(block._replace(text=piece, gap="\n\n" if n else block.gap, indent=indent))
    if tail and len(parts[-1].text) + len(tail) + (lead if len(parts) == 1 else 0) <= size:
        parts[-1] = parts[-1]._replace(text=parts[-1].text + tail)
    elif tail:
        parts.append(Block(BlockKind.HEADING, tail.lstrip("\n"), "\n\n"))
    if head:
        parts = _under(headings, parts, size)
    groups = _groups([part.gap + part.text for part in parts], _Room(size), [len(part.gap) for part in parts])
    return [_joined(parts[start:end]) for start, end in groups]


def _under(headings: list[Block], parts: list[Block], size: int) -> list[Block]:
    """Headings that have no room beside a code block or a row are left to the path, if it holds them."""
    levels = [heading.level for heading in headings]
    is_path = levels == sorted(set(levels)) and all(len(heading.title) <= _LONGEST_HEADING for heading in headings)
    for skipped in range(len(headings) + 1 if is_path else 1):
        text = "\n\n".join([*(heading.text for heading in headings[skipped:]), _joined(parts[:1])])
        if len(text) <= size:
            return [parts[0]._replace(text=text, indent=0), *parts[1:]]
    return [Block(BlockKind.HEADING, "\n\n".join(heading.text for heading in headings), ""), *parts]


def _joined(parts: Sequence[Block]) -> str:
    """What is cut from the list item that held it loses its indentation, or it would read as code."""
    texts, indent = [], parts[0].indent
    for part in parts:
        indent = min(indent, part.indent)
        texts += [part.gap, re.sub(rf"(?m)^ {{1,{indent}}}", "", part.text) if indent else part.text]
    return "".join(texts[1:])


class _Room(NamedTuple):
    size: int
    before: int = 0  # what the first piece should leave free for headings
    after: int = 0  # and the last

    def holds(self, length: int) -> bool:
        return self.before + length + self.after <= self.size

    def of_part(self, number: int, parts: int) -> "_Room":
        return _Room(self.size, self.before if number == 0 else 0, self.after if number == parts - 1 else 0)


def _pieces(block: Block, room: _Room) -> list[str]:
    if room.holds(len(block.text)):
        return [block.text]
    if block.kind in (BlockKind.FENCED, BlockKind.INDENTED):
        return [block.text] if len(block.text) <= room.size else _code(block, room)
    return _table(block.text, room) if block.kind is BlockKind.TABLE else _prose(block.text, room)


def _groups(parts: Sequence[str], room: _Room, free: Sequence[int] = ()) -> list[tuple[int, int]]:
    """The ranges of parts that go together. What is `free` of a part does not count if it is the first of its group."""
    edges = [0, room.before]
    for part in parts:
        edges[-1] += len(part)
        edges.append(edges[-1])
    edges[len(parts)] += room.after

    def rank(cut: int) -> tuple[bool, int]:
        """A line that ends in a colon is first joined with what it introduces."""
        return not parts[cut - 1].endswith(":"), zlib.crc32(parts[cut][:_KEY_CHARACTERS].encode(errors="replace"))

    end_of, start_of = list(range(1, len(parts) + 1)), list(range(-1, len(parts)))
    for cut in sorted(range(1, len(parts)), key=rank):
        start, end = start_of[cut], end_of[cut]
        if edges[end] - edges[start] - (free[start] if free else 0) <= room.size:
            end_of[start], start_of[end] = end, start
    groups, start = [], 0
    while start < len(parts):
        groups.append((start, start := end_of[start]))
    return groups


def _packed(parts: Sequence[str], room: _Room) -> list[str]:
    return ["".join(parts[start:end]) for start, end in _groups(parts, room)]


def _prose(text: str, room: _Room) -> list[str]:
    return [piece.rstrip() for piece in _cut(text, room) if not piece.isspace()]


def _cut(text: str, room: _Room, level: int = 0) -> list[str]:
    """Pieces that give the text again when they are joined."""
    if room.holds(len(text)):
        return [text]
    if level == len(_CUTS):
        return [text] if len(text) <= room.size // 2 and room.after else list(_slices(text, room))
    ends = [found.end() for found in _CUTS[level].finditer(text) if found[1] and found.end() < len(text)]
    parts = [text[start:end] for start, end in zip([0, *ends], [*ends, len(text)], strict=True)]
    pieces = [piece for n, part in enumerate(parts) for piece in _cut(part, room.of_part(n, len(parts)), level + 1)]
    return _packed(pieces, room)


def _slices(text: str, room: _Room) -> Iterator[str]:
    """A letter keeps its accents. A word that fits is not cut only to fit beside a heading."""
    start, end = 0, room.size - (room.before if len(text) > room.size // 2 and room.before < room.size else 0)
    while end < len(text):
        steps = range(end, max(start, end - 8), -1)
        end = next((at for at in steps if not unicodedata.category(text[at]).startswith("M")), end)
        yield text[start:end]
        start, end = end, end + room.size
    if len(text) - start + room.after > room.size and len(text) - start > 1:
        yield text[start : (start := (start + len(text)) // 2)]
    yield text[start:]


def _code(block: Block, room: _Room) -> list[str]:
    lines, opening, closing = block.text.split("\n"), "", ""
    if block.kind is BlockKind.FENCED and (fence := FENCE.match(lines[0])):
        margin = re.sub(r"[^>]", " ", fence["margin"])
        opening, closing = lines[0] + "\n", margin + fence["fence"]
        if len(opening) + len(closing) > room.size // 2:
            return _prose(block.text, room)
        lines = lines[1 : -1 if block.is_closed else None]
    inner = room._replace(size=room.size - len(opening) - len(closing))
    parts = []
    for line in lines:
        is_long = len(line) >= inner.size
        parts += [piece + "\n" for piece in (_cut(line, _Room(inner.size - 1), len(_CUTS) - 1) if is_long else [line])]
    pieces = [piece for piece in _packed(parts, inner) if opening or not piece.isspace()]
    again = opening and margin + opening[len(margin) :]  # without the bullet of its list item
    return [((again if n else opening) + piece + closing).rstrip("\n") for n, piece in enumerate(pieces)]


def _table(text: str, room: _Room) -> list[str]:
    """A row that fits only without the header goes without it."""
    names, rule, *rows = text.split("\n")
    header = f"{names}\n{rule}"
    if len(header) >= room.size or not rows:
        parts = [piece for row in text.split("\n") for piece in (_prose(row, _Room(room.size)))]
        return [piece[1:] for piece in _packed(["\n" + part for part in parts], room)]
    inner = room._replace(size=room.size - len(header))
    parts = []
    for row in rows:
        width = inner.size - 1 if inner.size > room.size // 2 else room.size
        parts += ["\n" + piece for piece in ([row] if len(row) <= room.size else _prose(row, _Room(width)))]
    pieces = [header + piece if len(piece) <= inner.size else piece[1:] for piece in _packed(parts, inner)]
    return pieces if any(piece.startswith(header) for piece in pieces) else [header, *pieces]


def _plain(title: str) -> str:
    text = _MARKUP.sub(lambda found: found[1] or found[3] or "", title[: 10 * _LONGEST_HEADING])
    return " ".join(html.unescape(text).split())


def _fragments(titles: Sequence[str], anchors: Sequence[tuple[str, str]]) -> dict[int, str]:
    """By the heading's number. They are matched by their words, in order, since not every heading has one."""
    numbers: dict[str, list[int]] = {}
    for number, title in enumerate(titles):
        numbers.setdefault(_NOT_A_WORD.sub("", title), []).append(number)
    candidates = [(own, fragment) for text, fragment in anchors if (own := numbers.get(_NOT_A_WORD.sub("", text)))]
    found, last = {}, -1
    for (own, fragment), (following, _) in itertools.pairwise([*candidates, ([len(titles)], "")]):
        # A heading within a list or a table is not among the titles, and must not take the place of a later one.
        if own[-1] > last and not last < following[-1] < own[bisect.bisect_right(own, last)]:
            found[last := own[bisect.bisect_right(own, last)]] = fragment
    return found
