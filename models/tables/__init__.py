"""The tables, by subject. A test holds them equal to the migrations.

Those of the private schema may change with any release, under the public views.
"""

import functools
from typing import Any

from sqlalchemy import CheckConstraint, Column, DateTime, MetaData, Table, Text, Uuid
from sqlalchemy.dialects.postgresql import JSONB
from sqlalchemy.schema import SchemaItem

from models.options import RATE_PATTERN
from models.schema import PRIVATE_SCHEMA

metadata = MetaData()

Name, Id, Time, Json = Text(collation="C"), Uuid(as_uuid=False), DateTime(timezone=True), JSONB(none_as_null=True)
NotNull = functools.partial(Column, nullable=False)


def private_table(name: str, *items: SchemaItem) -> Table:
    return Table(name, metadata, *items, schema=PRIVATE_SCHEMA)


def url_key(*, primary_key: bool = False) -> list[Column[Any]]:
    key = {"crawl": Name, "domain": Name, "digest": Id}
    return [NotNull(name, kind, primary_key=primary_key) for name, kind in key.items()]


def limit_checks() -> tuple[CheckConstraint, ...]:
    return (
        CheckConstraint(f"rate_limit ~ '{RATE_PATTERN}'", "rate_limit_is_like_5_per_s_m_or_h"),
        CheckConstraint("concurrency BETWEEN 1 AND 256", "concurrency_is_1_to_256"),
    )
