"""The local stack's Postgres: on a Unix socket only, and under an unprivileged user."""

import contextlib
import locale
import os
import pwd
import shutil
import signal
import time
from pathlib import Path

from models.errors import PgcrawlError
from models.settings import LOCAL_USER, Settings
from pgcrawl.stack.children import Child
from tasks.system.platforms import die_with_parent

_SETTINGS = {
    "listen_addresses": "",
    "port": "5432",
    "max_connections": str(100 + 8 * (os.cpu_count() or 1)),
    "max_wal_size": "1GB",
    "autovacuum_naptime": "10s",
    "log_checkpoints": "off",
    # A failed statement's parameters hold whole pages.
    "log_min_error_statement": "fatal",
}


def _owner() -> pwd.struct_passwd | None:
    """Postgres refuses to run as root."""
    if os.geteuid() != 0:
        return None
    with contextlib.suppress(KeyError):
        return pwd.getpwnam("postgres")
    return pwd.getpwnam("nobody")


def _has_utf8_locale() -> bool:
    try:
        locale.setlocale(locale.LC_CTYPE, "C.UTF-8")
    except locale.Error:
        return False
    return True


class Postgres:
    def __init__(self, settings: Settings, programs: Path) -> None:
        self._programs = programs
        self._data = settings.data_dir / "postgres"
        self._sockets = settings.postgres_socket_dir
        self._log = settings.data_dir / "logs" / "postgres.log"
        # The folder keeps its first owner, also when a `postgres` user appears later.
        is_root_with_data = os.geteuid() == 0 and self._data.exists() and self._data.stat().st_uid != 0
        self._owner = pwd.getpwuid(self._data.stat().st_uid) if is_root_with_data else _owner()

    def _own(self, folder: Path) -> None:
        folder.mkdir(mode=0o700, exist_ok=True)
        if self._owner is None:
            return
        os.chown(folder, self._owner.pw_uid, self._owner.pw_gid)
        for step in folder.parents:
            if not step.stat().st_mode & 0o001 and step.stat().st_uid != self._owner.pw_uid:
                raise PgcrawlError(
                    f"under root, Postgres runs as {self._owner.pw_name}, who cannot enter {step}: "
                    "set PGCRAWL_DATA_DIR to a folder that others can reach, like /var/lib/pgcrawl"
                )

    def _become(self, parent: int, *command: str | Path) -> None:
        if self._owner is not None:
            os.setgroups([])
            os.setgid(self._owner.pw_gid)
            os.setuid(self._owner.pw_uid)
        die_with_parent(parent, signal.SIGINT)
        os.chdir("/")
        os.execve(command[0], command, {name: value for name, value in os.environ.items() if not name.startswith("PG")})

    def create(self) -> Child | None:
        """Starts initdb, unless the cluster exists. It works aside, so an interruption leaves no half of one."""
        if self._data.exists():
            return None
        unfinished = self._data.with_suffix(".new")
        shutil.rmtree(unfinished, ignore_errors=True)
        self._own(unfinished)
        flags = ["-U", LOCAL_USER, "-A", "trust", "-E", "UTF8", "--locale=C", "--no-instructions"]
        flags += ["--lc-ctype=C.UTF-8"] if _has_utf8_locale() else []
        initdb = self._programs / "initdb"
        child = Child("initdb", lambda parent: self._become(parent, initdb, "-D", unfinished, *flags), log=self._log)
        child.start()
        return child

    def start(self, creation: Child | None) -> Child:
        if creation is not None:
            creation.finish()
            self._data.with_suffix(".new").rename(self._data)
        self._own(self._sockets)
        # Every earlier server held the stack's lock, so these are stale, even if their process id is in use again.
        for stale in (self._data / "postmaster.pid", *self._sockets.iterdir()):
            stale.unlink(missing_ok=True)
        flags = [f"--{name}={value}" for name, value in _SETTINGS.items()]
        command: list[str | Path] = [self._programs / "postgres", "-D", self._data, "-k", self._sockets, *flags]
        server = Child(
            "Postgres", lambda parent: self._become(parent, *command), log=self._log, stop_signal=signal.SIGINT
        )
        server.start()
        return server

    def wait_until_ready(self, server: Child) -> None:
        while True:
            if not server.is_running():
                raise server.failure()
            with contextlib.suppress(OSError):
                if (self._data / "postmaster.pid").read_text().split()[-1:] == ["ready"]:
                    return
            time.sleep(0.01)
