"""Records with what a file format needs to know of their columns."""

import contextlib
import tempfile
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import orjson

from pgcrawl.export.fields import ITEM_KINDS, KINDS

Record = dict[str, Any]
_EXACT_IN_FLOAT = 2**53


class Table(NamedTuple):
    records: Iterable[Record]
    fields: tuple[str, ...] | None = None  # None for items, which need not be alike
    notes: Callable[[], list[str]] = list  # what a person should hear, once the records have been read


def _kind(value: object) -> str:
    if isinstance(value, bool):
        return "bool"
    if isinstance(value, int):
        return "int" if abs(value) <= _EXACT_IN_FLOAT else "long" if abs(value) < 2**63 else "json"
    if isinstance(value, list):
        return "texts" if all(isinstance(element, str) for element in value) else "json"
    return "float" if isinstance(value, float) else "text" if isinstance(value, str) else "json"


def _common(kinds: set[str]) -> str:
    """The one kind that loses nothing of these."""
    if kinds <= {"int", "long"}:
        return "int" if kinds else "text"
    return "float" if kinds == {"int", "float"} else kinds.pop() if len(kinds) == 1 else "json"


@contextlib.contextmanager
def with_columns(table: Table) -> Iterator[tuple[dict[str, str], Iterable[Record]]]:
    """Each column's kind, and the records. Items go through a temporary file, since the last may add a column."""
    if table.fields is not None:
        yield {name: KINDS.get(name, "text") for name in table.fields}, table.records
        return
    seen: dict[str, set[str]] = {}
    with tempfile.TemporaryFile() as spool:
        for record in table.records:
            for name, value in record.items():
                kinds = seen.setdefault(name, set())
                if value is not None:
                    kinds.add(_kind(value))
            spool.write(orjson.dumps(record, option=orjson.OPT_APPEND_NEWLINE))
        spool.seek(0)
        yield {name: ITEM_KINDS.get(name) or _common(kinds) for name, kinds in seen.items()}, map(orjson.loads, spool)
