"""A Postgres server on a socket of its own, and a shell beside it as its administrator has one."""

import contextlib
import os
import pwd
import signal
import subprocess
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import psutil
import psycopg

from models.settings import Settings
from pgcrawl.stack import servers
from rehearsals import manual
from rehearsals.report import Failure, wait_for

_CREATE = """
initdb --username=postgres --auth=trust --encoding=UTF8 --no-locale --no-sync
echo "listen_addresses = ''" >> "$PGDATA/postgresql.conf"
echo "unix_socket_directories = '..'" >> "$PGDATA/postgresql.conf"
pg_ctl start
createuser pgcrawl
createdb --owner=pgcrawl pgcrawl
"""


def inherited_environment() -> dict[str, str]:
    """Without anything that could lead to a real database or broker."""
    return {name: value for name, value in os.environ.items() if not name.startswith(("PG", "CELERY"))}


def database_url(*hosts: "Server") -> str:
    return f"postgresql://pgcrawl@/pgcrawl?host={','.join(str(server.home) for server in hosts)}"


class Server:
    """Its socket is beside its data folder, so a replica, which copies its settings, gets a socket of its own."""

    def __init__(self, folder: Path, name: str, variables: Mapping[str, object]) -> None:
        self.home = folder / name
        self.data = self.home / "data"
        self.home.mkdir(mode=0o700)
        self._user: dict[str, Any] = {}
        if os.geteuid() == 0:  # Postgres refuses to run as root
            nobody = pwd.getpwnam("nobody")
            os.chown(self.home, nobody.pw_uid, nobody.pw_gid)
            self._user = {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}
        path = f"{servers.postgres_folder(Settings(data_dir=folder))}:{os.environ['PATH']}"
        own = {"PATH": path, "HOME": self.home, "PGDATA": self.data, "PGHOST": self.home, "PGUSER": "postgres"}
        self.variables: dict[str, object] = {**own, **variables}

    def shell(self, script: str) -> None:
        environment = inherited_environment() | {name: str(value) for name, value in self.variables.items()}
        with (self.home / "shell.log").open("a") as log:
            status = subprocess.call(
                ["bash", "-euxo", "pipefail", "-c", script],
                env=environment,
                cwd=self.home,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                **self._user,
            )
        if status:
            raise Failure(f"a command on the {self.home.name} ended with {status}")

    def follow(self, heading: str) -> None:
        """Runs the manual's commands."""
        self.shell(manual.commands(heading))

    def create(self) -> None:
        self.shell(_CREATE)

    def value(self, statement: str, *values: object) -> Any:
        address = f"postgresql://postgres@/pgcrawl?host={self.home}"
        with psycopg.connect(address, autocommit=True) as connection:
            row = connection.execute(statement.encode(), values or None).fetchone()
        return row[0] if row else None

    def takes_writes(self) -> bool:
        with contextlib.suppress(psycopg.OperationalError):
            return not self.value("SELECT pg_is_in_recovery()")
        return False

    def kill(self) -> None:
        """As when its machine dies: no process gets to send anything more."""
        with contextlib.suppress(FileNotFoundError, psutil.NoSuchProcess):
            postmaster = psutil.Process(int((self.data / "postmaster.pid").read_text().split()[0]))
            if Path(postmaster.cwd()) != self.data.resolve():
                return
            postmaster.send_signal(signal.SIGSTOP)  # or it would start others meanwhile
            family = [*postmaster.children(recursive=True), postmaster]
            for process in family:
                with contextlib.suppress(psutil.NoSuchProcess):
                    process.kill()
            wait_for("the server to end", lambda: not any(map(_is_alive, family)))

    def close(self) -> None:
        with contextlib.suppress(Failure):
            self.shell("pg_ctl stop --mode=immediate")
        self.kill()


def _is_alive(process: psutil.Process) -> bool:
    with contextlib.suppress(psutil.NoSuchProcess):
        return process.status() != psutil.STATUS_ZOMBIE
    return False
