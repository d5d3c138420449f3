"""The writer's connection. Statements go out together, and Postgres is waited for only when rows are needed.

Through SQLAlchemy and a cursor, a statement costs the worker more CPU than it costs Postgres, and a round trip.
"""

import contextlib
import functools
import select
from collections import namedtuple
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Protocol

import psycopg
from psycopg.adapt import PyFormat, Transformer
from psycopg.errors import error_from_result
from psycopg.pq import ExecStatus
from psycopg.pq.abc import PGresult
from sqlalchemy import TextClause, text
from sqlalchemy.dialects import postgresql

from models.database import PREPARE_TRANSACTION, open_connection, patience_ms
from models.settings import get_settings

_DIALECT = postgresql.dialect(paramstyle="numeric_dollar")  # type: ignore[no-untyped-call]
_BEGIN, _COMMIT = text("BEGIN"), text("COMMIT")
_NOT_DURABLE = text("SET LOCAL synchronous_commit = off")
_LOCK_WAIT_MS = "250"  # all of a worker's turns wait with its writer


class Rows(Protocol):
    def all(self) -> Sequence[Any]: ...


class Executor(Protocol):
    """All that the statements of a group commit need. A pipeline has it, and so has a SQLAlchemy connection."""

    def execute(self, statement: TextClause, values: Mapping[str, Any] | None = None, /) -> Rows: ...


@functools.cache
def _compiled(statement: TextClause) -> tuple[bytes, list[str]]:
    compiled = statement.compile(dialect=_DIALECT)
    return compiled.string.encode(), compiled.positiontup or []


@functools.cache
def _row_type(columns: tuple[bytes | None, ...]) -> Any:
    return namedtuple("Row", [(column or b"").decode() for column in columns], rename=True)


class _Answer:
    def __init__(self, pipeline: "_Pipeline") -> None:
        self._pipeline = pipeline
        self.result: PGresult | None = None

    def all(self) -> list[Any]:
        if self.result is None:
            self._pipeline.wait()
        assert self.result is not None
        return self._pipeline.rows(self.result)


class _Pipeline:
    """After any error it is of no more use."""

    def __init__(self, url: str) -> None:
        self.connection = open_connection(url)
        self.is_pooled = self.connection.prepare_threshold is None
        self._wire, self._values = self.connection.pgconn, Transformer(self.connection)
        self._prepared: dict[tuple[bytes, tuple[int, ...] | None], bytes] = {}
        self._awaited: list[_Answer | None] = []  # None for a statement's preparation
        self._wire.enter_pipeline_mode()

    def execute(self, statement: TextClause, values: Mapping[str, Any] | None = None) -> _Answer:
        sql, names = _compiled(statement)
        given = [values[name] for name in names] if values else []
        dumped = self._values.dump_sequence(given, [PyFormat.AUTO] * len(given))
        types, formats = self._values.types, self._values.formats
        if self.is_pooled or not names:
            self._wire.send_query_params(sql, dumped, types, formats)
        else:
            if (name := self._prepared.get((sql, types))) is None:
                name = self._prepared[sql, types] = b"pipeline%d" % len(self._prepared)
                self._wire.send_prepare(name, sql, types)
                self._awaited.append(None)
            self._wire.send_query_prepared(name, dumped, formats)
        # Only after a sync does Postgres time an idle transaction, and so free the locks of a suspended worker.
        self._wire.pipeline_sync()
        self._awaited.append(answer := _Answer(self))
        return answer

    def wait(self) -> None:
        """Raises the first statement's error, if any failed."""
        while self._wire.flush():
            self._await_socket(select.POLLIN | select.POLLOUT)
        awaited, self._awaited = self._awaited, []
        for answer in awaited:
            result = self._expect(ExecStatus.COMMAND_OK, ExecStatus.TUPLES_OK)
            self._next_result()  # the end of that statement's results
            if answer:
                answer.result = result
                self._expect(ExecStatus.PIPELINE_SYNC)

    def _expect(self, *statuses: ExecStatus) -> PGresult:
        if (result := self._next_result()) is None:
            raise psycopg.OperationalError("the connection was lost")
        if result.status not in statuses:
            raise error_from_result(result)
        return result

    def _await_socket(self, events: int) -> None:
        poll = select.poll()
        poll.register(self._wire.socket, events)
        poll.poll()
        self._wire.consume_input()

    def _next_result(self) -> PGresult | None:
        while self._wire.is_busy():
            self._await_socket(select.POLLIN)
        return self._wire.get_result()

    def rows(self, result: PGresult) -> list[Any]:
        self._values.set_pgresult(result)
        row_type = _row_type(tuple(map(result.fname, range(result.nfields))))
        return self._values.load_rows(0, result.ntuples, row_type._make)


class PipelinedDatabase:
    """One thread's connection, opened again after any error. Closing it is the rollback."""

    def __init__(self, url: str | None = None) -> None:
        self._url = url
        self._pipeline: _Pipeline | None = None

    @contextlib.contextmanager
    def short_transaction(self, *, durable: bool = True) -> Iterator[Executor]:
        """As `Database.short_transaction`, but an error may come from an earlier statement than the one that raises."""
        is_new = self._pipeline is None
        self._pipeline = pipeline = self._pipeline or _Pipeline(self._url or get_settings().database)
        try:
            pipeline.execute(_BEGIN)
            if is_new or pipeline.is_pooled:
                settings = {"patience": patience_ms(), "durable": True, "is_local": pipeline.is_pooled}
                pipeline.execute(PREPARE_TRANSACTION, settings | {"lock_wait": _LOCK_WAIT_MS})
            if not durable:
                pipeline.execute(_NOT_DURABLE)
            yield pipeline
            pipeline.execute(_COMMIT)
            pipeline.wait()
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        if self._pipeline is not None:
            self._pipeline.connection.close()
            self._pipeline = None
