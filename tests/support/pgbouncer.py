"""A real PgBouncer in transaction mode, which gives a client another session for each transaction."""

import contextlib

import psycopg

from tests.support import debian
from tests.support.postgres import sql
from tests.support.processes import UNPRIVILEGED, Processes, clean_environment
from tests.support.waiting import until

POOL = 4


class PgBouncer(Processes):
    def __init__(self, folder, postgres, mode="transaction", port=None):
        """With a port, it listens on loopback too."""
        super().__init__(folder / "pgbouncer", clean_environment())
        self.folder.mkdir()
        self.folder.chmod(0o777)
        self._upstream, self._port = str(postgres.sockets), port or 5432
        (self.folder / "users.txt").write_text('"pgcrawl" ""\n')
        (self.folder / "pgbouncer.ini").write_text(
            f"[databases]\n* = host={self._upstream} port=5432\n"
            f"[pgbouncer]\nunix_socket_dir = {self.folder}\nlisten_port = {self._port}\n"
            f"listen_addr = {'127.0.0.1' if port else ''}\n"
            "auth_type = trust\nauth_file = users.txt\nlog_connections = 0\nlog_disconnections = 0\n"
            f"pool_mode = {mode}\ndefault_pool_size = {POOL}\nserver_round_robin = 1\n"
        )
        self.spawn(*debian.pgbouncer(), "pgbouncer.ini", **UNPRIVILEGED)
        until(lambda: self._answers(self._url(postgres.url("postgres"))))

    def _url(self, database):
        return database.replace(self._upstream, str(self.folder)).replace("port=5432", f"port={self._port}")

    def _answers(self, url):
        with contextlib.suppress(psycopg.OperationalError):
            return sql(url, "SELECT 1")

    def before(self, database):
        """The URL through the pooler. Its pool is full, since a pool of one session would hide every fault."""
        self.in_each_session(url := self._url(database), "SELECT 1")
        return url

    def in_each_session(self, url, statement):
        with contextlib.ExitStack() as stack:
            return [stack.enter_context(psycopg.connect(url)).execute(statement).fetchone() for _ in range(POOL)]
