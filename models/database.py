"""Connections, transactions, and what their errors mean."""

import contextlib
import functools
import os
import threading
import time
from collections.abc import Iterator
from typing import Any

import orjson
import psycopg
from psycopg.types.json import set_json_dumps, set_json_loads
from sqlalchemy import Connection as Connection  # so that other packages need not import SQLAlchemy
from sqlalchemy import Engine, NullPool, Row, create_engine, text
from sqlalchemy.exc import DBAPIError, PendingRollbackError

from models.per_process import per_process
from models.settings import get_settings

AnyRow = Row[*tuple[Any, ...]]
DATABASE_ERRORS = (DBAPIError, PendingRollbackError, psycopg.Error)
DISK_FULL = "the database's disk is full; the crawl waits, and goes on by itself once space is freed"

# Without keep-alives, a connection to a host that vanished would block for a quarter of an hour.
_CONNECTION_DEFAULTS = {
    "application_name": "pgcrawl",
    "client_encoding": "utf8",
    "connect_timeout": "10",
    "keepalives_idle": "10",
    "keepalives_interval": "5",
    "keepalives_count": "3",
    "tcp_user_timeout": "30000",
}

# A plan is cached while the tables are still tiny, so rule out those that would not survive their growth.
# The timeouts free the locks of a process that was suspended mid-transaction, before others' leases run out.
PREPARE_TRANSACTION = text("""
    SELECT set_config(name, value, :is_local) FROM (VALUES
        ('enable_seqscan', 'off'), ('enable_bitmapscan', 'off'), ('enable_hashjoin', 'off'),
        ('enable_mergejoin', 'off'), ('enable_material', 'off'), ('jit', 'off'),
        ('plan_cache_mode', 'force_generic_plan'),
        ('idle_in_transaction_session_timeout', :patience), ('lock_timeout', :lock_wait),
        ('synchronous_commit', CASE WHEN NOT :durable THEN 'off' END)
    ) settings(name, value) WHERE value IS NOT NULL
""")

WAIT_FOR_LOCKS = text("SELECT set_config('lock_timeout', :milliseconds, true)")

# A pooler takes a session back only when no transaction is open. One that has run no query holds no snapshot.
_STAY = "{ending} AND CHAIN; SET LOCAL idle_in_transaction_session_timeout = 0"
_CLEAR_SESSION = "CLOSE ALL; DISCARD TEMP; SELECT pg_advisory_unlock_all()"
_READ_ONLY = "25006"
_RESTART_SECONDS = {psycopg.pq.Ping.NO_RESPONSE: 5, psycopg.pq.Ping.REJECT: 60}


def connection_options(url: str) -> dict[str, Any]:
    """libpq reads the URL, so all that it supports works: sockets, several hosts, TLS options."""
    options: dict[str, Any] = _CONNECTION_DEFAULTS | psycopg.conninfo.conninfo_to_dict(url)
    hosts = options.get("hostaddr") or options.get("host") or os.environ.get("PGHOST", "")
    if "," in hosts and "PGTARGETSESSIONATTRS" not in os.environ:
        options.setdefault("target_session_attrs", "read-write")
    return options


def _meets_a_pooler(connection: psycopg.Connection) -> bool:
    """A pooler greets its clients with a process id of its own making."""
    answer = connection.pgconn.exec_(b"SELECT pg_backend_pid()")
    return answer.ntuples != 1 or answer.get_value(0, 0) != str(connection.info.backend_pid).encode()


def open_connection(url: str) -> psycopg.Connection:
    connection = psycopg.connect(psycopg.conninfo.make_conninfo("", **connection_options(url)), prepare_threshold=1)
    set_json_loads(orjson.loads, connection)
    set_json_dumps(orjson.dumps, connection)
    if _meets_a_pooler(connection):
        connection.prepare_threshold = None  # the next transaction may run in another session
    return connection


def await_restart(url: str) -> None:
    """Briefly for a server that does not answer, and longer for one that says that it is starting."""
    began = time.monotonic()
    with contextlib.suppress(psycopg.Error):
        address = psycopg.conninfo.make_conninfo("", **connection_options(url)).encode()
        while _RESTART_SECONDS.get(psycopg.pq.Ping(psycopg.pq.PGconn.ping(address)), 0) > time.monotonic() - began:
            time.sleep(0.1)


def patience_ms() -> str:
    return str(int(get_settings().lease_seconds * 1000 / 3))


@functools.cache
def _engine(url: str) -> Engine:
    return create_engine(
        "postgresql+psycopg://", creator=lambda: open_connection(url), poolclass=NullPool, hide_parameters=True
    )


def connect(url: str | None = None) -> Connection:
    return _engine(url or get_settings().database).connect()


def driver_connection(connection: Connection) -> psycopg.Connection:
    """For COPY, which SQLAlchemy does not offer."""
    driver: psycopg.Connection | None = connection.connection.driver_connection
    assert driver is not None
    return driver


def is_pooled(connection: Connection) -> bool:
    """Whether nothing may be left in the session from one transaction to the next."""
    return driver_connection(connection).prepare_threshold is None


class Database:
    """One thread's connection, opened again after it breaks."""

    def __init__(self, url: str | None = None) -> None:
        self._url, self.failed_connects = url, 0
        self._connection: Connection | None = None
        self._session_users = 0
        self._is_chained = False  # an empty transaction is keeping a pooler's session for us

    @property
    def is_open(self) -> bool:
        return self._connection is not None

    @contextlib.contextmanager
    def transaction(self) -> Iterator[Connection]:
        if self._connection is None:
            try:
                self._connection = connect(self._url)
            except DATABASE_ERRORS:
                self.failed_connects += 1
                raise
        connection = self._connection
        try:
            with self._chained(connection) if self._session_users and is_pooled(connection) else connection.begin():
                yield connection
        except BaseException as error:
            is_broken = connection.closed or connection.invalidated or driver_connection(connection).closed
            # A server that has become read-only is no longer the primary, and a new connection finds the one that is.
            if is_broken or _sqlstate(error) == _READ_ONLY:
                self.close()
            raise

    @contextlib.contextmanager
    def one_session(self) -> Iterator[None]:
        """Cursors, temporary tables and session locks last from one transaction to the next, behind a pooler too."""
        self._session_users += 1
        try:
            yield
        finally:
            self._session_users -= 1
            self._release_session()

    @contextlib.contextmanager
    def _chained(self, connection: Connection) -> Iterator[None]:
        was_chained, self._is_chained = self._is_chained, False
        if was_chained:
            connection.exec_driver_sql("COMMIT AND CHAIN")  # so that now() is now
        try:
            yield
            connection.exec_driver_sql(_STAY.format(ending="COMMIT"))
        except BaseException:
            with contextlib.suppress(*DATABASE_ERRORS):
                connection.exec_driver_sql(_STAY.format(ending="ROLLBACK"))
            raise
        finally:
            self._is_chained = self._connection is not None
            self._release_session()

    def _release_session(self) -> None:
        """The pooler's next client must find nothing of ours."""
        if self._is_chained and not self._session_users and self._connection is not None:
            self._is_chained = False
            try:
                self._connection.exec_driver_sql(_CLEAR_SESSION)
                self._connection.commit()
            except DATABASE_ERRORS:
                self.close()

    @contextlib.contextmanager
    def short_transaction(self, *, durable: bool = True) -> Iterator[Connection]:
        """For the lease protocol: index lookups only, and a bound on how long locks are held or awaited."""
        with self.transaction() as connection:
            waits = dict.fromkeys(("patience", "lock_wait"), patience_ms())
            connection.execute(PREPARE_TRANSACTION, waits | {"durable": durable, "is_local": True})
            yield connection

    def close(self) -> None:
        if self._connection is not None:
            with contextlib.suppress(*DATABASE_ERRORS):
                if self._is_chained:
                    self._connection.invalidate()  # a rollback would hand the session on as it is
                self._connection.close()
            self._connection, self._is_chained = None, False


class Lender:
    """A few connections for the occasional statements of all a process's threads. Each is opened when first needed."""

    def __init__(self, size: int) -> None:
        self._all = [Database() for _ in range(size)]
        self._free, self._room = list(self._all), threading.Semaphore(size)

    def _failed_connects(self) -> int:
        return sum(database.failed_connects for database in self._all)

    @contextlib.contextmanager
    def lend(self) -> Iterator[Database]:
        failed_before = self._failed_connects()
        with self._room:
            if self._failed_connects() > failed_before:  # or each thread in line would wait out a timeout of its own
                raise psycopg.OperationalError("the database cannot be reached")
            database = self._free.pop()
            try:
                yield database
            except KeyboardInterrupt:
                database.close()  # it may have cut a statement in two
                raise
            finally:
                self._free.append(database)


_shared = per_process(lambda: Lender(1))


def shared_database() -> contextlib.AbstractContextManager[Database]:
    return _shared().lend()


@contextlib.contextmanager
def shared_transaction(lender: Lender | None = None) -> Iterator[Connection]:
    """For what is outdated within seconds anyway, and so need not wait for the disk."""
    with lender.lend() if lender else shared_database() as database, contextlib.ExitStack() as stack:
        failed_before = database.failed_connects
        try:
            connection = stack.enter_context(database.short_transaction(durable=False))
        except DATABASE_ERRORS:
            if database.failed_connects > failed_before:
                raise
            connection = stack.enter_context(database.short_transaction(durable=False))  # it broke while it was idle
        yield connection


def to_json(value: object) -> str:
    """Rows for json_to_recordset: far cheaper than having the driver adapt one array per column."""
    return orjson.dumps(value).decode()


def row_dict(row: AnyRow) -> dict[str, Any]:
    """Core names a column with a subclass of str, which orjson refuses as a key."""
    return dict(zip(map(str, row._fields), row, strict=True))


def _cause(error: BaseException) -> BaseException:
    return error.orig if isinstance(error, DBAPIError) and error.orig else error


def _sqlstate(error: BaseException) -> str:
    return getattr(_cause(error), "sqlstate", None) or ""


def is_refusal(error: BaseException) -> bool:
    """Whether the data is at fault, so that sending it again cannot help."""
    bad_data, broken_constraint, too_large, raised_by_trigger = "22", "23", "54", "P0"
    return _sqlstate(error)[:2] in (bad_data, broken_constraint, too_large, raised_by_trigger) or isinstance(
        _cause(error), psycopg.DataError | orjson.JSONEncodeError
    )


def is_lock_timeout(error: BaseException) -> bool:
    return _sqlstate(error) == "55P03"


def is_disk_full(error: BaseException) -> bool:
    return _sqlstate(error) == "53100"


def describe(error: BaseException) -> str:
    """The error in one line, without the statement."""
    cause = _cause(error)
    if is_disk_full(error):
        return DISK_FULL
    lines = str(cause).strip().splitlines()
    return " ".join(lines[0].split()) if lines else type(cause).__name__
