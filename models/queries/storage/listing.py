"""Going through many rows without a long transaction, which would hold vacuum back."""

import contextlib
import uuid
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, TypeVar

from sqlalchemy import Select, text

from models.database import DATABASE_ERRORS, AnyRow, Database

_Row = TypeVar("_Row")
_BATCH = 500
GROUP_BYTES = 4 * 10**6


def batches(database: Database, query: Select[*tuple[Any, ...]], size: int = _BATCH) -> Iterator[Sequence[AnyRow]]:
    """The rows as they were at the start. The server keeps them, so the query should list only keys."""
    cursor = f"listing_{uuid.uuid4().hex}"
    with database.one_session():
        with database.transaction() as connection:
            sql = query.compile(connection, compile_kwargs={"render_postcompile": True})
            connection.exec_driver_sql(f"DECLARE {cursor} NO SCROLL CURSOR WITH HOLD FOR {sql}", sql.params)
        while True:
            with database.transaction() as connection:
                rows = connection.execute(text(f"FETCH {size} FROM {cursor}")).all()
            if not rows:
                break
            yield rows
        with contextlib.suppress(*DATABASE_ERRORS), database.transaction() as connection:
            connection.execute(text(f"CLOSE {cursor}"))


def by_size(rows: Iterable[_Row], size_of: Callable[[_Row], int | None]) -> Iterator[list[_Row]]:
    """Groups that are small enough to be read at once."""
    group: list[_Row] = []
    total = 0
    for row in rows:
        size = size_of(row) or 0
        if group and total + size > GROUP_BYTES:
            yield group
            group, total = [], 0
        group.append(row)
        total += size
    if group:
        yield group
