"""Turns a seed file of any format into numbered rows of cells."""

import csv
import itertools
import json
import re
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from models.errors import UsageError
from pgcrawl.seeds.cells import seed_or_none
from pgcrawl.textfile import UserFile

SAMPLE_ROWS = 200
_DELIMITERS = {"\t": "tab", ",": "comma", ";": "semicolon", "|": "bar"}
_COMMENT = re.compile(r"\s*(?:#|// |//$|```)")
_TRAILING_COMMENT = re.compile(r"\s+#.*")
_SECOND_URL = re.compile(r"[,;|]https?://")

Row = tuple[int, list[str]]
Lines = Iterable[tuple[int, str]]


class Table(NamedTuple):
    name: str
    rows: Iterator[Row]
    is_list: bool = False  # one value to a line, so there is no column to choose


def workbook_tables(file: UserFile, name: str) -> Iterator[Table]:
    from python_calamine import CalamineError, CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

    try:
        with CalamineWorkbook.from_filelike(file.content) as book:
            for about in book.sheets_metadata:
                if about.typ == SheetTypeEnum.WorkSheet and about.visible == SheetVisibleEnum.Visible:
                    sheet = book.get_sheet_by_name(about.name)
                    if sheet.start is not None:
                        # Empty rows at the top are given, but empty columns at the left are not.
                        cells = ([""] * sheet.start[1] + list(map(str, row)) for row in sheet.iter_rows())
                        yield Table(f"{name}, sheet {about.name}", enumerate(cells, 1))
    except CalamineError as error:
        problem = f"{name} is not text ({file.media_type}), and cannot be read as a workbook ({error})"
        raise UsageError(f"{problem}: save it as plain text, CSV or xlsx") from None


def text_table(lines: Iterator[str], name: str, has_columns: bool, warn: Callable[[str], None]) -> Table:
    """`has_columns`: the user named a column, so a line is never taken whole if it can be split."""
    numbered: Iterator[tuple[int, str]] = enumerate(lines, 1)
    read, sample = [], []
    for entry in numbered:
        read.append(entry)
        sample += [entry] if _has_content(entry[1]) else []
        if len(sample) == SAMPLE_ROWS:
            break
    numbered = itertools.chain(read, numbered)
    first = sample[0][1].strip() if sample else ""
    if re.match(r"<\?xml|<urlset|<!doctype|<html", first, re.IGNORECASE):
        raise UsageError(f"{name} is XML or HTML: list one URL on each line, or give a sitemap's own URL as a seed")
    if first.startswith("{\\rtf"):
        raise UsageError(f"{name} is rich text: save it as plain text")
    if re.match(r'\[\s*(?:["{]|$)|\{$', first) and not all(line.strip()[-1] == "]" for _, line in sample[:2]):
        raise UsageError(f"{name} is one JSON document: write it as JSON Lines, with `jq -c '.[]'` for example")
    if sum(line.lstrip().startswith(("{", '["')) for _, line in sample) > len(sample) / 2:
        return Table(name, _json_rows(numbered, sample, name))
    delimiter = _delimiter(sample, name, has_columns, warn)
    if delimiter is None:
        cells = ((number, [_TRAILING_COMMENT.sub("", line)]) for number, line in numbered if _has_content(line))
        return Table(name, cells, is_list=True)
    return Table(name, _split(numbered, delimiter, lambda number, why: warn(f"{name}, line {number}: {why}")))


def _has_content(line: str) -> bool:
    return bool(line.strip()) and not _COMMENT.match(line)


def _json_object(line: str) -> dict[str, str] | None:
    try:
        value = json.loads(line.strip().removesuffix(","))
    except (ValueError, RecursionError):
        return None
    if isinstance(value, list):
        value = {str(n): item for n, item in enumerate(value, 1)}
    return {key: item for key, item in value.items() if isinstance(item, str)} if isinstance(value, dict) else None


def _json_rows(lines: Lines, sample: Lines, name: str) -> Iterator[Row]:
    """The keys become the heading."""
    objects = [_json_object(line) or {} for _, line in sample]
    if len(objects) == 1 and next(iter(sample))[1].lstrip().startswith("["):
        raise UsageError(f"{name} is one JSON document: write it as JSON Lines, with `jq -c '.[]'` for example")
    keys = list(dict.fromkeys(key for found in objects for key in found))
    yield 0, keys
    for number, line in lines:
        if _has_content(line):
            found = _json_object(line)
            yield number, [line] * len(keys) if found is None else [*(found.get(key, "") for key in keys), "."]


def _split(lines: Lines, delimiter: str, warn: Callable[[int, str], None] = lambda *_: None) -> Iterator[Row]:
    """A quote that is never closed spoils its own line alone."""
    source, again, record = iter(lines), deque[tuple[int, str]](), list[tuple[int, str]]()

    def take() -> tuple[int, str] | None:
        return again.popleft() if again else next(source, None)

    def rest_of_record() -> Iterator[str]:
        yield record[0][1]
        while entry := take():
            record.append(entry)
            yield entry[1]

    while entry := take():
        number, line = entry
        cells = line.split(delimiter)
        if not _has_content(line):
            if re.match(r"#[^\s#]", line) and any(map(seed_or_none, cells[1:])):
                warn(number, "it is passed over as a comment; if the # is part of a cell, put the cell in quotes")
            continue
        if '"' in line:
            record[:] = [entry]
            try:
                cells = next(csv.reader(rest_of_record(), delimiter=delimiter, skipinitialspace=True, strict=True))
            except csv.Error:
                again.extendleft(reversed(record[1:]))
            else:
                if any("\n" in cell and f"{delimiter}http" in cell for cell in cells):
                    warn(number, f"a quoted cell runs on to line {record[-1][0]} and has URLs in it: check its quotes")
        yield number, cells


def _delimiter(sample: list[tuple[int, str]], name: str, has_columns: bool, warn: Callable[[str], None]) -> str | None:
    """None for a plain list. A URL may hold commas, semicolons and bars of its own."""
    if sample and (stated := re.fullmatch(r'"?sep=(.)"?\s*', sample[0][1])):
        return stated[1]
    lines, best = dict(sample), None
    whole = sum(_is_one_url(line) for line in lines.values())
    for delimiter, called in _DELIMITERS.items():
        rows = list(_split(sample, delimiter))
        data = [(number, cells) for number, cells in rows if any(map(seed_or_none, cells))]
        split = [(number, cells) for number, cells in data if len(cells) > 1]
        if not split or len(split) < len(data) / 2 or len(data) < whole / 2:
            continue
        width, widths = len(split[0][1]), {len(cells) for _, cells in split}
        has_heading = any(
            len(cells) in widths and sum(map(bool, map(str.strip, cells))) > 1 for n, cells in rows if n < data[0][0]
        )
        has_empty_ends = all(not cells[-1].strip() for _, cells in split)
        cannot_be_whole = sum(not _is_one_url(lines[number]) for number, _ in split)
        is_even = all(len(cells) == width for _, cells in data)
        if has_columns or has_heading or has_empty_ends or cannot_be_whole > len(split) / 2:
            score = (has_heading, delimiter == "\t", len(split), is_even)
            best = max(best, (score, delimiter), key=lambda choice: choice[0]) if best else (score, delimiter)
        elif is_even and best is None:
            if name.lower().removesuffix(".gz").endswith(".csv") or any(
                _SECOND_URL.search(line) for line in lines.values()
            ):
                warn(f"{name} has no heading, and is read as columns; if a {called} is part of a URL, put it in quotes")
                return delimiter
            warn(f"each {called} in {name} is read as part of a URL; if it separates columns, pass --url-column 1")
    return best[1] if best else None


def _is_one_url(line: str) -> bool:
    line = _TRAILING_COMMENT.sub("", line).strip()
    return not re.search(r'\s|"', line.strip('"')) and seed_or_none(line) is not None
