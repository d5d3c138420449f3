"""Where an export goes. It is checked before a crawl starts, and a file is replaced only by a complete one."""

import importlib.util
import os
import sys
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path
from typing import BinaryIO

from models.errors import PgcrawlError, UsageError
from pgcrawl.atomic import replacing
from pgcrawl.export import folder, warc
from pgcrawl.export.formats import WRITERS, Writer
from pgcrawl.export.selection import ITEM_ROWS, Selection
from pgcrawl.export.table import Record, Table
from pgcrawl.export.zipped import write_zip

MARKDOWN, FILES = "markdown", "files"
FORMATS = (*WRITERS, *folder.LAYOUTS)
_ROW_FORMATS = ("jsonl", "json", "csv", "parquet")
_ENDINGS = {f".{name}": name for name in WRITERS} | {".ndjson": "jsonl", ".jl": "jsonl", "/": MARKDOWN}
_EXTRAS = {"parquet": ("pyarrow", "parquet"), "warc": ("warcio", "warc"), "warc.gz": ("warcio", "warc")}


def _format_of(output: str, given: str | None, more: Collection[str], *, only_rows: bool) -> str:
    given = given if given is None or given in more else given.lower()
    known = _ENDINGS | {f".{name}": name for name in more}
    by_name = next((name for ending, name in known.items() if output.lower().endswith(ending)), None)
    chosen = (
        by_name if (given, by_name) == ("warc", "warc.gz") else given or by_name or ("jsonl" if output == "-" else "")
    )
    if only_rows and chosen not in _ROW_FORMATS:
        raise UsageError(f"rows are written as jsonl, json, csv or parquet: end {output} so, or give that as --format")
    if chosen not in (*FORMATS, *more):
        problem = f"there is no format {given!r}" if given else f"cannot tell the format of {output}"
        endings = ", ".join(f".{name}" for name in dict.fromkeys((*WRITERS, *more)))
        advice = f"end the name in {endings}, or / for Markdown files; or give --format, as in --format files"
        raise UsageError(f"{problem}: {advice}")
    if chosen not in more and not is_installed(chosen):
        raise UsageError(f"{chosen} needs {_EXTRAS[chosen][0]}: run `pip install 'pgcrawl[{_EXTRAS[chosen][1]}]'`")
    return chosen


def is_installed(format_name: str) -> bool:
    return format_name not in _EXTRAS or importlib.util.find_spec(_EXTRAS[format_name][0]) is not None


class Destination:
    def __init__(
        self,
        output: str,
        format_name: str | None = None,
        writers: Mapping[str, Writer] | None = None,
        stream: BinaryIO | None = None,
        *,
        only_rows: bool = False,
    ) -> None:
        """`writers` add formats, or take the place of ours. `only_rows` is for records that are no pages.

        A `stream` takes the place of standard output. It gets a folder as a zip archive.
        """
        self._stream, self._remedy = stream, "write them again" if only_rows else "run `pgcrawl export`"
        self._writers = WRITERS | dict(writers or {})
        place, _, suffix = output.rpartition(":")
        if place and not self._writers.keys().isdisjoint((suffix, suffix.lower())) and format_name is None:
            output, format_name = place, suffix
        self.name = "standard output" if output == "-" else output
        self._path = None if output == "-" else Path(os.path.expanduser(output))  # noqa: PTH111 (that one raises)
        self._format = _format_of(output, format_name, writers or (), only_rows=only_rows)
        self._count, self._index_name = 0, folder.INDEX
        self._layout, self._is_warc = folder.LAYOUTS.get(self._format), self._format.startswith("warc")
        if self._path is not None:
            _check_writable(self._path, is_folder=self._layout is not None)
        elif stream is None and self._format == FILES:
            raise UsageError("files go to a folder: add -o FOLDER/")
        elif stream is None and self._format == MARKDOWN:
            raise UsageError("Markdown goes to a folder: add -o FOLDER/, or ask for --fields url,markdown")

    def fit(self, selection: Selection, *, has_spider: bool) -> Selection:
        """Fills in what the format and the crawl decide."""
        if self._layout or self._is_warc:
            if selection.rows not in (None, "pages") or selection.fields:
                raise UsageError(f"{self._format} holds whole pages, so --rows and --fields do not apply")
            if self._layout and selection.is_about_changes:
                if self._path:
                    folder.check_not_whole(self._path)
                self._index_name = folder.INDEX_OF_CHANGES
            fields = self._layout.fields if self._layout else warc.FIELDS
            return selection._replace(rows="pages", fields=fields, raw=self._format != MARKDOWN)
        if selection.rows in ITEM_ROWS and not has_spider:
            raise UsageError("the crawl has no spider, and so no items: `pgcrawl reextract` runs one over its pages")
        return selection._replace(rows=selection.rows or ("items" if has_spider else "pages")).checked()

    def write(self, table: Table) -> int:
        """Returns the number of records."""
        self._count = 0
        table = table._replace(records=self._counted(table))
        try:
            if self._stream is not None and self._layout:
                write_zip(self._stream, table, self._layout, self._index_name)
            elif self._stream is not None:
                self._writers[self._format](self._stream, table)
            elif self._path is None:
                # Not sys.stdout, which would try again at exit to write what has failed here.
                with open(sys.stdout.fileno(), "wb", closefd=False) as stream:
                    self._writers[self._format](stream, table)
            elif self._layout:
                folder.replace_folder(self._path.resolve(), table, self._layout, self._index_name)
            else:
                with self._path.open("wb") if _is_stream(self._path) else replacing(self._path.resolve()) as file:
                    self._writers[self._format](file, table)
        except BrokenPipeError:
            raise
        except OSError as error:
            advice = f"the results are still in the database; mend that and {self._remedy}"
            raise PgcrawlError(f"cannot write {self.name} ({error.strerror or error}): {advice}") from None
        return self._count

    def _counted(self, table: Table) -> Iterator[Record]:
        for record in table.records:
            if self._layout.has_place(record) if self._layout else not self._is_warc or record["body"] is not None:
                self._count += 1
                yield record


def _is_stream(path: Path) -> bool:
    """A pipe or a device, like /dev/null, which must be written to and not replaced."""
    return path.exists() and not (path.is_file() or path.is_dir())


def _check_writable(path: Path, *, is_folder: bool) -> None:
    try:
        if is_folder:
            folder.check_replaceable(path)
        elif path.is_dir():
            raise UsageError(f"{path} is a folder: give -o the name of a file")
        parent = path.resolve().parent
        if not _is_stream(path) and not (parent.is_dir() and os.access(parent, os.W_OK)):
            raise UsageError(f"cannot write {path}: {parent} is not a folder that you can write to")
    except OSError as error:
        raise UsageError(f"cannot write {path}: {error.strerror}") from None
