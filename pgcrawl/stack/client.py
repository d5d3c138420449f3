"""A command's hold on the local stack."""

import contextlib
import select
import socket
import subprocess
import sys
from pathlib import Path

from models.errors import PgcrawlError
from models.settings import Settings
from pgcrawl.stack import folders, servers
from pgcrawl.stack.protocol import Answer, Request
from tasks.telemetry.outputs import check_telemetry

_MOST_TRIES = 3


class LocalStack:
    """Asking and waiting are separate steps, so that a command can do its own imports while the stack starts."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._socket: socket.socket | None = None
        self._supervisor: subprocess.Popen[bytes] | None = None
        self._request = Request.DATABASE
        self._unanswered = False

    def connect(self) -> bool:
        """Joins a stack that is running."""
        connection = socket.socket(socket.AF_UNIX)
        if connection.connect_ex(str(folders.control_socket(self._settings))):
            connection.close()
            return False
        self._socket = connection
        return True

    def ask(self, request: Request) -> None:
        self._request = request
        if request != Request.DATABASE:
            check_telemetry(self._settings)
        if self._socket is None:
            folders.prepare(self._settings)
            if not self.connect():
                self._launch()
        self._send(request)

    def _launch(self) -> None:
        programs: list[Path] = [servers.postgres_folder(self._settings), servers.broker_program(self._settings)]
        self._socket, theirs = socket.socketpair()
        # -P keeps the current folder, which may hold another `tasks` or `models`, off the path.
        command = [sys.executable, "-P", "-m", "pgcrawl.stack.supervisor", str(theirs.fileno()), *map(str, programs)]
        with theirs, (folders.logs(self._settings) / "supervisor.log").open("a") as log:
            self._supervisor = subprocess.Popen(
                command,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                cwd=self._settings.data_dir,
                env=self._settings.environment(),
                pass_fds=[theirs.fileno()],
                start_new_session=True,
            )

    def _send(self, request: Request) -> None:
        assert self._socket is not None
        self._unanswered = True
        with contextlib.suppress(OSError):
            self._socket.sendall(f"{request}\n".encode())

    def _read(self) -> tuple[str, str]:
        """The answer and its text, both empty when the supervisor has gone."""
        assert self._socket is not None
        line = b""
        with contextlib.suppress(OSError):
            while (byte := self._socket.recv(1)) not in (b"", b"\n"):
                line += byte
        self._unanswered = False
        word, _, text = line.decode(errors="replace").partition(" ")
        return word, text

    def wait(self) -> None:
        for _ in range(_MOST_TRIES):
            word, text = self._read()
            if word == Answer.READY:
                return
            self._wait_for_exit()
            if word == Answer.ERROR:
                raise PgcrawlError(text)
            self.ask(self._request)  # that supervisor was just stopping, or lost the race to start
        raise PgcrawlError(f"the local stack does not start: see the logs in {folders.logs(self._settings)}")

    def check(self) -> None:
        """Raises if the stack has stopped under this command."""
        if self._socket is not None and select.select([self._socket], [], [], 0)[0]:
            _, text = self._read()
            self._wait_for_exit()
            raise PgcrawlError(text or "the local stack was stopped: run the same command to resume")

    def leave(self, request: Request = Request.LEAVE) -> None:
        """Returns once the stack has stopped, unless something else still needs it."""
        if self._socket is None:
            return
        if self._unanswered:
            self._read()
        self._send(request)
        if self._read()[0] == Answer.READY:
            self._socket.close()
            self._socket = None
        else:
            self._wait_for_exit()

    def _wait_for_exit(self) -> None:
        assert self._socket is not None
        with self._socket, contextlib.suppress(OSError):
            while self._socket.recv(256):
                pass
        self._socket = None
        if self._supervisor is not None:
            self._supervisor.wait()
            self._supervisor = None
