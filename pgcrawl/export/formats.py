"""The formats that fit in one file."""

import csv
import io
import re
from collections.abc import Callable
from typing import BinaryIO

import orjson

from pgcrawl.export.parquet import write_parquet
from pgcrawl.export.table import Table, with_columns
from pgcrawl.export.warc import write_warc, write_warc_gz

Writer = Callable[[BinaryIO, Table], None]

_FORMULA_STARTS = ("=", "+", "-", "@")
_NEGATIVE_NUMBER = re.compile(r"-[0-9]+(\.[0-9]+)?")


def write_jsonl(file: BinaryIO, table: Table) -> None:
    for record in table.records:
        file.write(orjson.dumps(record, option=orjson.OPT_APPEND_NEWLINE))


def write_json(file: BinaryIO, table: Table) -> None:
    file.write(b"[")
    for number, record in enumerate(table.records):
        file.write((b",\n" if number else b"\n") + orjson.dumps(record))
    file.write(b"\n]\n")


def _cell(value: object) -> object:
    if isinstance(value, dict | list | bool):
        return orjson.dumps(value).decode()
    if isinstance(value, str) and not _NEGATIVE_NUMBER.fullmatch(value):
        # A page's text must not run as a formula in a spreadsheet, and many CSV readers stop at NUL.
        value = value.replace("\0", "")
        return "'" + value if value.startswith(("\t", "\r")) or value.lstrip().startswith(_FORMULA_STARTS) else value
    return value


def write_csv(file: BinaryIO, table: Table) -> None:
    text = io.TextIOWrapper(file, encoding="utf-8", newline="", write_through=True)
    try:
        with with_columns(table) as (columns, records):
            writer = csv.writer(text)
            if columns:
                writer.writerow(map(_cell, columns))
            writer.writerows([_cell(record.get(name)) for name in columns] for record in records)
    finally:
        text.detach()


WRITERS: dict[str, Writer] = {
    "jsonl": write_jsonl,
    "json": write_json,
    "csv": write_csv,
    "parquet": write_parquet,
    "warc": write_warc,
    "warc.gz": write_warc_gz,
}
