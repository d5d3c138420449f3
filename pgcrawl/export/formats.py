"""The file formats."""

import csv
import io
from collections.abc import Callable, Iterable
from typing import Any, BinaryIO

import orjson

Records = Iterable[dict[str, Any]]
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


def write_jsonl(file: BinaryIO, fields: tuple[str, ...], records: Records) -> None:
    for record in records:
        file.write(orjson.dumps(record, option=orjson.OPT_APPEND_NEWLINE))


def _cell(value: object) -> object:
    if isinstance(value, dict | list):
        return orjson.dumps(value).decode()
    if isinstance(value, str):
        # A page's title must not run as a formula in a spreadsheet, and many CSV readers stop at NUL.
        value = value.replace("\0", "")
        return "'" + value if value.startswith(_FORMULA_STARTS) else value
    return value


def write_csv(file: BinaryIO, fields: tuple[str, ...], records: Records) -> None:
    text = io.TextIOWrapper(file, encoding="utf-8", newline="", write_through=True)
    try:
        writer = csv.writer(text)
        writer.writerow(fields)
        writer.writerows(map(_cell, record.values()) for record in records)
    finally:
        text.detach()


WRITERS: dict[str, Callable[[BinaryIO, tuple[str, ...], Records], None]] = {"jsonl": write_jsonl, "csv": write_csv}
EXTENSIONS = {".jsonl": "jsonl", ".ndjson": "jsonl", ".csv": "csv"}
