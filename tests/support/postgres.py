"""A real Postgres server, found or fetched as the local stack does it."""

import contextlib
import itertools
import signal

import psycopg
from psycopg.rows import namedtuple_row

from models import schema
from models.settings import Settings
from pgcrawl.stack import servers
from tests.support.processes import UNPRIVILEGED, Processes, clean_environment
from tests.support.waiting import kept_while_waiting, until


def sql(url, statement, *values):
    """A wait keeps its session, since a new one for each look would cost Postgres more than most crawls do."""
    if (kept := kept_while_waiting()) is None:
        with _connect(url) as connection:
            return _rows(connection, statement, values)
    if url in kept:
        with contextlib.suppress(psycopg.OperationalError):  # the server may have restarted since
            return _rows(kept[url], statement, values)
        kept.pop(url).close()
    kept[url] = _connect(url)
    return _rows(kept[url], statement, values)


def _connect(url):
    return psycopg.connect(url, autocommit=True, row_factory=namedtuple_row, prepare_threshold=None)


def _rows(connection, statement, values):
    cursor = connection.execute(statement, values or None)
    return cursor.fetchall() if cursor.description is not None else None


class Postgres:
    def __init__(self, folder, replica_of=None, flags=()):
        self._flags = flags
        self.sockets = folder / "postgres"
        self.sockets.mkdir()
        self.sockets.chmod(0o777)
        self._programs = servers.postgres_folder(Settings(data_dir=folder))
        self._processes = Processes(folder, clean_environment())
        self._numbers = itertools.count()
        if replica_of:
            flags = ["-h", replica_of.sockets, "-U", "pgcrawl", "-R", "-c", "fast", "-N", "-D", self.sockets / "data"]
            assert self._processes.spawn(self._programs / "pg_basebackup", *flags, **UNPRIVILEGED).wait() == 0
            self.start()
            return
        flags = ["-U", "pgcrawl", "-A", "trust", "-E", "UTF8", "--no-locale", "--no-sync", "-D", self.sockets / "data"]
        assert self._processes.spawn(self._programs / "initdb", *flags, **UNPRIVILEGED).wait() == 0
        self.start()
        schema.migrate(self.create_database("template0", "migrated"))

    def url(self, database):
        return f"postgresql://pgcrawl@/{database}?host={self.sockets}&port=5432"

    def start(self):
        # The tests crash the server and not the machine, so what reached the kernel is safe.
        flags = ["-D", self.sockets / "data", "-k", self.sockets, "-h", "", "--fsync=off", *self._flags]
        self._server = self._processes.spawn(self._programs / "postgres", *flags, **UNPRIVILEGED)
        until(self._answers)

    def _answers(self):
        try:
            return sql(self.url("postgres"), "SELECT 1")
        except psycopg.OperationalError:
            return False

    def crash(self):
        """Without a checkpoint, so the next start has to recover."""
        self._server.send_signal(signal.SIGQUIT)
        self._server.wait()

    def create_database(self, template="migrated", name=None):
        name = name or f"test{next(self._numbers)}"
        sql(self.url("postgres"), f"CREATE DATABASE {name} TEMPLATE {template}")
        return self.url(name)

    def drop_database(self, url):
        name = psycopg.conninfo.conninfo_to_dict(url)["dbname"]
        sql(self.url("postgres"), f"DROP DATABASE IF EXISTS {name} WITH (FORCE)")

    def close(self):
        self.crash()
        self._processes.close()
