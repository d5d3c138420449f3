"""Every SQL statement, and the Core expressions that several of them share.

The statements of the lease protocol are SQL text, because their plans and their locks are pinned. So are those that
read Postgres's own catalogue. What reports, exports and commands ask is written with Core, against `models.tables`.
"""

from collections.abc import Sequence
from datetime import timedelta
from typing import Any

from sqlalchemy import ColumnElement, FromClause, Select, and_, func, literal, literal_column
from sqlalchemy.types import ARRAY, BigInteger, Double, TypeEngine


def domain_of(turn: str) -> str:
    """SQL for a turn's domain, without the number of an extra turn."""
    return f"split_part({turn}.domain, '#', 1)"


def crawls_in(table: str, condition: str, second: str) -> str:
    """SQL for the crawls in a partial index on (crawl, `second`). It reads only one entry of each."""
    first = f"SELECT crawl FROM {table} WHERE {condition} {{}} ORDER BY crawl, {second} LIMIT 1"
    return f"""(WITH RECURSIVE found(crawl) AS (
        ({first.format("")}) UNION ALL
        SELECT ({first.format("AND crawl > found.crawl")}) FROM found WHERE found.crawl IS NOT NULL
    ) SELECT crawl FROM found WHERE crawl IS NOT NULL)"""


def constant(word: str) -> ColumnElement[str]:
    """One of our own, like a state. As a bound value it would keep a cached plan from using a partial index."""
    return literal_column(f"'{word}'")


def ago(seconds: float) -> ColumnElement[Any]:
    return func.now() - timedelta(seconds=seconds)


def seconds_in(interval: ColumnElement[Any]) -> ColumnElement[float]:
    return func.extract("epoch", interval).cast(Double)


def total(values: ColumnElement[Any], *conditions: ColumnElement[bool]) -> ColumnElement[int]:
    return func.coalesce(func.sum(values).filter(*conditions), 0).cast(BigInteger)


def same_key(one: FromClause, other: FromClause, names: str = "crawl domain digest") -> ColumnElement[bool]:
    return and_(*(one.c[name] == other.c[name] for name in names.split()))


def looked_up(query: Select[*tuple[Any, ...]]) -> FromClause:
    """A lookup for each row before it. The offset keeps the planner from merging it into a join of whole tables."""
    return query.offset(0).lateral()


def given_rows(rows: Sequence[Sequence[Any]], **columns: TypeEngine[Any]) -> FromClause:
    """The first values of each row as a table with these columns, and with its number as `place`."""
    arrays = (literal([row[n] for row in rows], ARRAY(kind)) for n, kind in enumerate(columns.values()))
    return func.unnest(*arrays).table_valued(*columns, with_ordinality="place").render_derived()
