"""Starts, watches and stops the local stack's processes."""

import os
import signal
import time
from collections.abc import Callable
from pathlib import Path

from models.settings import Settings
from pgcrawl.stack import celery_processes, folders
from pgcrawl.stack.children import Child, stop_all
from pgcrawl.stack.postgres import Postgres
from tasks.system.platforms import die_with_parent

_SERVER_STOP_SECONDS = 120.0  # a last checkpoint can be slow


class Services:
    def __init__(self, settings: Settings, postgres: Path, broker: Path, in_child: Callable[[], None]) -> None:
        self._settings, self._broker_program, self._in_child = settings, broker, in_child
        self._postgres = Postgres(settings, postgres)
        self._logs = folders.logs(settings)
        self._servers: list[Child] = []
        self._crawlers: list[Child] = []
        self._maintainer: Child | None = None

    def start_database(self, *, crawlers_follow: bool) -> None:
        if self._servers:
            return
        creation = self._postgres.create()
        if creation is not None and crawlers_follow:
            celery_processes.preload()  # meanwhile
        server = self._postgres.start(creation)
        self._servers.append(server)
        if crawlers_follow:
            celery_processes.preload()
        self._postgres.wait_until_ready(server)
        migration = Child("the migration", _migrate, log=self._logs / "supervisor.log")
        migration.start()
        migration.finish()

    def start_crawlers(self) -> None:
        if self._crawlers:
            return
        self._start_broker()
        celery_processes.preload()
        from tasks.system.meter import usable_cores

        heartbeats, flags = self._settings.broker_socket.parent, [f"--autoscale={celery_processes.DEFAULT_AUTOSCALE}"]
        self._crawlers = celery_processes.workers(usable_cores(), flags, heartbeats, self._logs, self._in_child)
        self._crawlers.append(celery_processes.beat(heartbeats, self._logs, self._in_child))
        for child in self._crawlers:
            child.start()

    def start_maintenance(self) -> None:
        """Only for a stack that stays up. A single command's pages are indexed when they are first searched."""
        if self._maintainer:
            return

        def run(parent: int) -> None:
            from tasks.maintain.loop import Maintainer

            die_with_parent(parent, signal.SIGKILL)
            self._in_child()
            Maintainer().run()

        self._maintainer = Child("maintenance", run, log=self._logs / "maintenance.log")
        self._maintainer.start()
        self._crawlers.append(self._maintainer)

    def _start_broker(self) -> None:
        socket = self._settings.broker_socket

        def run(parent: int) -> None:
            die_with_parent(parent, signal.SIGKILL)
            # Messages are only hints, so nothing is saved.
            flags = ["--port", "0", "--unixsocket", str(socket), "--save", "", "--dir", str(socket.parent)]
            os.execv(self._broker_program, [str(self._broker_program), *flags])

        socket.unlink(missing_ok=True)
        broker = Child("the broker", run, log=self._logs / "broker.log", stop_signal=signal.SIGKILL)
        broker.start()
        self._servers.append(broker)
        while not socket.exists():
            if not broker.is_running():
                raise broker.failure()
            time.sleep(0.005)

    def supervise(self) -> None:
        for child in self._servers + self._crawlers:
            child.supervise()

    def stop(self) -> None:
        """Workers first, so that they can hand their leases back."""
        stop_all(self._crawlers, celery_processes.STOP_SECONDS)
        stop_all(self._servers, _SERVER_STOP_SECONDS)


def _migrate(parent: int) -> None:
    die_with_parent(parent, signal.SIGKILL)
    from models.schema import migrate

    migrate()
