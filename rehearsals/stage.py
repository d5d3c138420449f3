"""A temporary folder with a broker, beat and workers, none of which outlives the rehearsal."""

import contextlib
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from benchmarks.command import scratch_folder
from models.settings import Settings
from pgcrawl.stack import servers
from rehearsals.report import Failure, wait_for
from rehearsals.server import Server, inherited_environment

PROGRAMS = Path(sys.executable).parent
_CELERY = (PROGRAMS / "celery", "-A", "tasks")


class Stage:
    def __init__(self, folder: Path, cleanup: contextlib.ExitStack) -> None:
        self.folder, self.cleanup = folder, cleanup
        self.environment = inherited_environment()
        self.crawlers: list[subprocess.Popen[bytes]] = []

    def server(self, name: str, **variables: object) -> Server:
        """A place for a Postgres server. `variables` are for the manual's commands."""
        return self.cleanup.enter_context(contextlib.closing(Server(self.folder, name, variables)))

    def spawn(self, name: str, *command: object, **options: Any) -> subprocess.Popen[bytes]:
        with (self.folder / f"{name}.log").open("a") as log:
            process = subprocess.Popen(
                list(map(str, command)),
                env=self.environment,
                cwd=self.folder,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
                **options,
            )
        self.cleanup.callback(process.wait)
        self.cleanup.callback(process.kill)
        return process

    def pgcrawl(self, *arguments: object) -> str:
        command = [str(PROGRAMS / "pgcrawl"), *map(str, arguments)]
        done = subprocess.run(command, env=self.environment, cwd=self.folder, capture_output=True, text=True)
        if done.returncode:
            raise Failure(f"pgcrawl {arguments[0]} ended with {done.returncode}: {done.stderr.strip()}")
        return done.stdout

    def start_cluster(self, database: str) -> None:
        """Beat and two workers, with the default settings."""
        socket = self.folder / "broker.sock"
        self.environment |= {"PGCRAWL_DATABASE_URL": database, "PGCRAWL_BROKER_URL": f"redis+socket://{socket}"}
        self.spawn("broker", servers.broker_program(Settings()), "--port", 0, "--unixsocket", socket, "--save", "")
        self.pgcrawl("migrate")
        wait_for("the broker", socket.exists)
        self.crawlers.append(self.spawn("beat", *_CELERY, "beat"))
        for name in ("worker-1", "worker-2"):
            self.start_worker(name)

    def start_worker(self, name: str) -> None:
        self.crawlers.append(self.spawn(name, *_CELERY, "worker", "--autoscale=32,8", "-n", f"{name}@rehearsal"))

    def show_logs(self) -> None:
        for log in sorted([*self.folder.glob("*.log"), *self.folder.glob("*/*.log")]):
            print(f"--- {log.relative_to(self.folder)}\n{log.read_text(errors='replace')[-2000:]}", file=sys.stderr)


@contextlib.contextmanager
def open_stage() -> Iterator[Stage]:
    with scratch_folder() as folder, contextlib.ExitStack() as cleanup:
        yield Stage(folder, cleanup)
