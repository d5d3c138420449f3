"""Finds the headings, code blocks, tables and paragraphs of Markdown, also within lists and quotations."""

import enum
import re
from collections.abc import Iterator
from typing import NamedTuple

_BULLET = r"(?:[-*+:]|\d{1,9}[.)]) "
FENCE = re.compile(rf"(?P<margin>(?:[ >]|{_BULLET})*+)(?P<fence>`{{3,}}+(?!.*`)|~{{3,}}+)")
_ITEM = re.compile(rf" {{0,3}}{_BULLET}")
_HEADING = re.compile(r" {0,3}(#{1,6})[ \t]+(\S.*)")
_UNDERLINE = re.compile(r"(?:={3,}|-{3,}) *")
_TABLE_RULE = re.compile(r"(?=[^|]*+\|)(?=[^-]*+-)[ >|:-]++")


class BlockKind(enum.Enum):
    HEADING = enum.auto()
    FENCED = enum.auto()
    INDENTED = enum.auto()
    TABLE = enum.auto()
    PROSE = enum.auto()


class Block(NamedTuple):
    kind: BlockKind
    text: str
    gap: str  # the line ends before it
    indent: int = 0  # that it has from a list
    level: int = 0  # of a heading
    title: str = ""
    is_closed: bool = True  # a fence may be left open


def blocks_of(markdown: str) -> Iterator[Block]:
    lines = markdown.replace("\r\n", "\n").replace("\r", "\n").split("\n")
    start, gap, in_list = 0, "\n", False
    while start < len(lines):
        if not (line := lines[start]).strip():
            start, gap = start + 1, "\n\n"
            continue
        indent = _indent(line)
        in_list = in_list and indent > 0
        block, end = _block_at(lines, start, in_list)
        yield block._replace(text="\n".join(lines[start:end]).rstrip(), gap=gap, indent=indent if in_list else 0)
        if block.kind is not BlockKind.INDENTED and not in_list:
            in_list = any(map(_ITEM.match, lines[start : end if block.kind is BlockKind.PROSE else start + 1]))
        start, gap = end, "\n"


def _indent(line: str) -> int:
    return len(line) - len(line.lstrip(" "))


def _is_indented(line: str) -> bool:
    return line.startswith(("    ", "\t"))


def _block_at(lines: list[str], start: int, in_list: bool) -> tuple[Block, int]:
    """Without its text, and with the line after it."""
    line, rest = lines[start], range(start + 1, len(lines))
    if _is_indented(line) and not in_list and (start == 0 or not lines[start - 1].strip()):
        ends = (n for n in rest if lines[n].strip() and not _is_indented(lines[n]))
        end = next(ends, len(lines))
        while not lines[end - 1].strip():
            end -= 1
        return Block(BlockKind.INDENTED, "", ""), end
    if fence := FENCE.match(line):
        last = next((n for n in rest if _closes(lines[n], fence)), None)
        return Block(BlockKind.FENCED, "", "", is_closed=last is not None), len(lines) if last is None else last + 1
    if not in_list and (heading := _HEADING.match(line)):
        title = heading[2].rstrip()
        title = bare if (bare := title.rstrip("#")).endswith(" ") else title
        return Block(BlockKind.HEADING, "", "", level=len(heading[1]), title=title), start + 1
    if _starts_table(lines, start):
        ends = (n for n in rest if "|" not in lines[n] or _HEADING.match(lines[n]) or FENCE.match(lines[n]))
        return Block(BlockKind.TABLE, "", ""), max(next(ends, len(lines)), start + 2)
    if rest and _UNDERLINE.fullmatch(lines[start + 1]) and line[0].isalnum() and not _ITEM.match(line):
        return Block(BlockKind.HEADING, "", "", level=1 if lines[start + 1][0] == "=" else 2, title=line), start + 2
    return Block(BlockKind.PROSE, "", ""), next((n for n in rest if _ends_prose(lines, n)), len(lines))


def _closes(line: str, opening: re.Match[str]) -> bool:
    margin, fence = opening["margin"], opening["fence"]
    if fence not in line:
        return False
    before, _, after = line.partition(fence)
    is_aligned = len(before) <= len(margin) + 3 and before.count(">") == margin.count(">")
    return is_aligned and not before.strip(" >") and not after.lstrip(fence[0]).strip()


def _starts_table(lines: list[str], start: int) -> bool:
    return "|" in lines[start] and start + 1 < len(lines) and _TABLE_RULE.fullmatch(lines[start + 1]) is not None


def _ends_prose(lines: list[str], number: int) -> bool:
    line = lines[number]
    return bool(not line.strip() or _HEADING.match(line) or FENCE.match(line) or _starts_table(lines, number))
