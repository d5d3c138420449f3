"""Parquet, one row group at a time."""

from datetime import datetime
from typing import Any, BinaryIO

import orjson

from pgcrawl.export.table import Table, with_columns

_GROUP_BYTES = 16 * 10**6
_BYTES_PER_CELL = 60


def _converted(value: Any, kind: str) -> Any:
    if value is None:
        return None
    return (
        orjson.dumps(value).decode() if kind == "json" else datetime.fromisoformat(value) if kind == "time" else value
    )


def _size(value: object) -> int:
    return _BYTES_PER_CELL + (
        len(value) if isinstance(value, str) else sum(map(_size, value)) if isinstance(value, list) else 0
    )


def write_parquet(file: BinaryIO, table: Table) -> None:
    import pyarrow as arrow
    import pyarrow.parquet

    types = {
        "bool": arrow.bool_(),
        "int": arrow.int64(),
        "float": arrow.float64(),
        "time": arrow.timestamp("ms", "UTC"),
        "texts": arrow.list_(arrow.string()),
    }
    with with_columns(table) as (columns, records):
        schema = arrow.schema([(name, types.get(kind, arrow.string())) for name, kind in columns.items()])
        with pyarrow.parquet.ParquetWriter(file, schema, compression="zstd") as writer:
            group: dict[str, list[Any]] = {name: [] for name in columns}
            size = 0
            for record in records:
                for name, kind in columns.items():
                    group[name].append(value := _converted(record.get(name), kind))
                    size += _size(value)
                if size > _GROUP_BYTES:
                    writer.write_table(arrow.table(group, schema))
                    group, size = {name: [] for name in columns}, 0
            if size:
                writer.write_table(arrow.table(group, schema))
