"""Finds the seeds in a file: which column has them, and which rows are only its title."""

import itertools
import os
import re
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from models.errors import UsageError
from pgcrawl.seeds.cells import parse_seed, seed_or_none, shown, tidy
from pgcrawl.seeds.tables import SAMPLE_ROWS, Row, Table, text_table, workbook_tables
from pgcrawl.textfile import open_unpacked
from tasks.policy.seeds import Seed

_URL_HEADING = re.compile(r"(seed |start |page )?(url|uri|link|address|web ?site|home ?page|site|domain|seed)s?")
_ONE_ENCODING = "save the file in one encoding, or pass --seeds-encoding"
_TITLE_ROWS = 4
_PROGRESS_ROWS = 5000


@dataclass
class SeedReader:
    """A bad line is passed to `warn` with its number, and the rest go on."""

    warn: Callable[[str], None]
    column: str | None = None
    encoding: str | None = None
    progress: Callable[[float], None] = lambda share: None
    refuse: Callable[[str, str], None] = lambda text, why: None

    def read(self, name: str) -> Iterator[Seed]:
        found = has_warned = False
        with open_unpacked(name) as file:
            size, name = max(1, os.fstat(file.content.fileno()).st_size), "standard input" if name == "-" else name
            is_workbook, guess = file.encoding is None, None
            if is_workbook:
                tables = workbook_tables(file, name)
            else:
                lines = file._replace(encoding=self.encoding or file.encoding).lines()
                tables = iter([text_table(lines, name, self.column is not None, self.warn)])
                guess = None if self.encoding or str(file.encoding).startswith(("utf", "ascii")) else file.encoding
            problem = UsageError(f"no URL in {name}: put one on each line, like https://example.com/")
            for table in tables:
                sample = list(itertools.islice((row for row in table.rows if "".join(row[1]).strip()), SAMPLE_ROWS))
                try:
                    column, first_row = self._layout(table, sample)
                except _NoUrls as error:
                    problem = error  # another sheet may have them
                    continue
                rows = (row for row in itertools.chain(sample, table.rows) if row[0] >= first_row)
                for count, (place, text, seed) in enumerate(self._seeds(table, rows, column, is_workbook)):
                    if guess and not text.isascii():
                        as_utf8 = text.encode(guess, "replace").decode(errors="replace")
                        if not as_utf8.isascii() and "\ufffd" not in as_utf8:
                            raise UsageError(f"{place} is in UTF-8, but other text is not: {_ONE_ENCODING}")
                        if not has_warned:
                            advice = f"the file seems to be in {guess}; if that is wrong, pass --seeds-encoding"
                            self.warn(f"{place} is read as {shown(text)}, since {advice}")
                        has_warned = True
                    if count % _PROGRESS_ROWS == 0:
                        self.progress(file.content.tell() / size)
                    found = True
                    yield seed
        if not found:
            raise problem

    def _seeds(self, table: Table, rows: Iterator[Row], column: int, is_sheet: bool) -> Iterator[tuple[str, str, Seed]]:
        for number, cells in rows:
            place = f"{table.name}, {'row' if is_sheet else 'line'} {number}"
            text = tidy(cells[column]) if column < len(cells) else ""
            try:
                if table.is_list and " " in text and seed_or_none(text):
                    raise UsageError(f"{shown(text)} has a space: leave only the URL, and write a space in it as %20")
                if text:
                    yield place, text, parse_seed(text)
                elif any(map(tidy, cells)):
                    raise UsageError("its URL is missing")
            except UsageError as error:
                if not text.startswith("#") and not (is_sheet and cells[0].startswith("#")):
                    self.warn(f"skipped {place}: {error}")
                    if text:
                        self.refuse(text, f"{place}: {error}")

    def _layout(self, table: Table, sample: list[Row]) -> tuple[int, int]:
        """The column of URLs, and the number of the first row below the heading."""
        seeds = [(number, [seed_or_none(cell) for cell in cells]) for number, cells in sample]
        data = [number for number, row in seeds if any(row) and number]
        if not data:
            example = f", which begins with {shown(' '.join(sample[0][1]).strip())}" if sample else ""
            raise _NoUrls(f"no URL in {table.name}{example}: write each as text, like https://example.com/")
        if table.is_list:
            is_heading = _URL_HEADING.fullmatch(_plain(sample[0][1][0]))
            return 0, sample[0][0] + bool(is_heading)
        # A title may hold a URL too, but it fills fewer cells than the heading below it.
        filled = {number: sum(map(bool, map(tidy, cells))) for number, cells in sample}
        usual = Counter(filled[number] for number in data).most_common(1)[0][0]
        begins = next(number for number in data if filled[number] >= min(usual, 2))
        is_untitled = not any(_names_urls(cells) for number, cells in sample if number < begins)
        for number, cells in sample[:_TITLE_ROWS]:
            if number > begins and number not in data and filled[number] > 1 and _names_urls(cells) and is_untitled:
                self.warn(f"the rows above the heading of {table.name}, in line {number}, are passed over as its title")
                begins = number + 1
                break
        above = [row for row in sample if row[0] < begins and (row[0] not in data or not row[0])]
        most = max((filled[number] for number, _ in above), default=0)
        headings = [row for row in above if filled[row[0]] >= min(most, usual) and not _has_attempt(row[1])]
        named = [row for row in headings if _names_urls(row[1])]
        number, heading = (named or headings or [(-1, [])])[-1]
        if not heading:
            begins = 0
        return self._column(table, heading, [row for at, row in seeds if at >= begins]), number + 1

    def _column(self, table: Table, heading: list[str], rows: list[list[Seed | None]]) -> int:
        names = [_plain(cell) for cell in heading]
        if self.column is not None:
            if _plain(self.column) in names:
                return names.index(_plain(self.column))
            if self.column.isdecimal() and 0 < int(self.column) <= max(map(len, rows)):
                return int(self.column) - 1
            choices = ", ".join(filter(None, map(tidy, heading))) or "a number from 1"
            raise _NoUrls(f"{table.name} has no column {self.column!r}: give --url-column one of {choices}")
        full = Counter(n for row in rows for n, seed in enumerate(row) if seed and not seed.is_bare)
        every = Counter(n for row in rows for n, seed in enumerate(row) if seed)
        called_url = [n for n in every if n < len(names) and names[n] in ("url", "urls")]
        common = [n for n in sorted(every) if every[n] * 2 >= max(every.values())]
        called_so = [n for n in sorted(every) if n < len(names) and _URL_HEADING.fullmatch(names[n])]
        choices_left = called_url or called_so or common
        choices_left = [n for n in choices_left if full[n] * 2 >= every[n]] or choices_left
        if len(choices_left) > 1:
            listed = " and ".join(tidy(heading[n]) if n < len(names) and names[n] else str(n + 1) for n in choices_left)
            raise UsageError(f"{table.name} has URLs in the columns {listed}: choose one with --url-column")
        return choices_left[0]


class _NoUrls(UsageError):
    pass


def _plain(heading: str) -> str:
    return " ".join(tidy(heading).lower().replace("_", " ").split())


def _names_urls(cells: list[str]) -> bool:
    return any(_URL_HEADING.fullmatch(_plain(cell)) for cell in cells)


def _has_attempt(cells: list[str]) -> bool:
    """A mistyped URL marks a bad row, which must not pass for the heading."""
    return any("://" in cell for cell in cells)
