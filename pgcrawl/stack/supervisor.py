"""The process that owns the local stack. It lives while a command is connected to it, or from `up` to `down`.

A command sends one line, a `Request`, and gets one back. The kernel closes the connection of a command that is
killed, so the stack stops then too.
"""

import contextlib
import fcntl
import os
import select
import signal
import socket
import sys
import time
from pathlib import Path

from models.errors import PgcrawlError
from models.settings import get_settings
from pgcrawl.stack import folders
from pgcrawl.stack.protocol import Answer, Request
from pgcrawl.stack.services import Services


class Supervisor:
    def __init__(self, first_command: socket.socket, postgres: Path, broker: Path) -> None:
        self._settings = get_settings()
        self._commands = [first_command]
        self._listener = socket.socket(socket.AF_UNIX)
        self._services = Services(self._settings, postgres, broker, self._close_sockets)
        self._kept = self._stopping = False

    def _close_sockets(self) -> None:
        for open_socket in (self._listener, *self._commands):
            open_socket.close()

    def run(self) -> None:
        if not self._take_lock():
            return
        address = folders.control_socket(self._settings)
        address.unlink(missing_ok=True)
        self._listener.bind(str(address))
        self._listener.listen(64)
        for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
            signal.signal(number, lambda *_: setattr(self, "_stopping", True))
        try:
            while not self._stopping and (self._commands or self._kept):
                self._serve()
                self._services.supervise()
        except PgcrawlError as error:
            for command in self._commands:
                _answer(command, f"{Answer.ERROR} {error}")
        finally:
            address.unlink(missing_ok=True)
            self._listener.close()
            self._services.stop()

    def _take_lock(self) -> bool:
        """Every child inherits the lock, so it is free only once the last process of an earlier stack has gone."""
        lock = os.open(self._settings.data_dir / "stack.lock", os.O_CREAT | os.O_RDWR, 0o600)
        os.set_inheritable(lock, True)
        while True:
            with contextlib.suppress(BlockingIOError):
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                return True
            # Another supervisor may have won; the command then connects to that one.
            with socket.socket(socket.AF_UNIX) as probe:
                if probe.connect_ex(str(folders.control_socket(self._settings))) == 0:
                    return False
            hung_up = select.poll()
            hung_up.register(self._commands[0], select.POLLHUP)
            if hung_up.poll(0):
                return False
            time.sleep(0.05)

    def _serve(self) -> None:
        for ready in select.select([self._listener, *self._commands], [], [], 0.25)[0]:
            if ready is self._listener:
                self._commands.append(self._listener.accept()[0])
                continue
            try:
                requests = ready.recv(256).decode().split()
            except OSError:
                requests = []
            for request in requests:
                self._handle(ready, request)
            if not requests:
                self._commands.remove(ready)
                ready.close()

    def _handle(self, command: socket.socket, request: str) -> None:
        if request == Request.DOWN or (request == Request.LEAVE and not self._kept and len(self._commands) == 1):
            self._stopping = True
            _answer(command, Answer.STOPPING)
            return
        if request == Request.LEAVE:
            # Dropped at once, so that of two commands that leave together, the second stops the stack.
            self._commands.remove(command)
            _answer(command, Answer.READY)
            command.close()
            return
        self._services.start_database(crawlers_follow=request != Request.DATABASE)
        if request != Request.DATABASE:
            self._services.start_crawlers()
        self._kept |= request == Request.KEEP
        if request in (Request.SERVE, Request.KEEP):
            self._services.start_maintenance()
        _answer(command, Answer.READY)


def _answer(command: socket.socket, line: str) -> None:
    with contextlib.suppress(OSError):
        command.sendall(line.encode() + b"\n")


if __name__ == "__main__":
    first = socket.socket(fileno=int(sys.argv[1]))
    first.set_inheritable(False)
    Supervisor(first, Path(sys.argv[2]), Path(sys.argv[3])).run()
    os._exit(0)  # unloading the interpreter would only keep the command waiting
