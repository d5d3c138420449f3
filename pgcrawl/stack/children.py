"""Child processes that are restarted when they die or freeze, and that never outlive their supervisor."""

import contextlib
import os
import select
import signal
import sys
import time
import traceback
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import NoReturn

from models.errors import PgcrawlError
from tasks.telemetry.outlet import flush_output

_RESTART_PAUSE = 0.5
_EARLY_EXIT_SECONDS = 5.0
_MOST_EARLY_EXITS = 5
_STARTUP_GRACE = 30.0
_LARGEST_LOG = 10 * 10**6


def _tell(message: str) -> None:
    """Unless that means waiting for a reader. A process that forks cannot leave the waiting to a thread."""
    with contextlib.suppress(OSError):
        if select.select([], [2], [], 0)[1]:
            os.write(2, f"{message}\n".encode())


class Child:
    """`run` is called in a forked process with the supervisor's id, and must tie itself to it with die_with_parent."""

    def __init__(
        self,
        name: str,
        run: Callable[[int], object],
        *,
        log: Path | None = None,
        stop_signal: int = signal.SIGTERM,
        heartbeat: Path | None = None,
        patience: float = 0,
    ) -> None:
        self.name, self.log = name, log
        self.pid: int | None = None
        self.status = 0
        self._run, self._stop_signal, self._heartbeat, self._patience = run, stop_signal, heartbeat, patience
        self._started_at = self._ended_at = self._alive_until = 0.0
        self._last_beat: int | None = None
        self._early_exits = 0

    def start(self) -> None:
        if self.log and self.log.exists() and self.log.stat().st_size > _LARGEST_LOG:
            self.log.replace(self.log.with_suffix(".old.log"))
        self._started_at = time.monotonic()
        self._last_beat, self._alive_until = self._beat(), self._started_at + max(_STARTUP_GRACE, self._patience)
        parent = os.getpid()
        sys.stdout.flush()
        self.pid = os.fork() or self._become(parent)

    def _become(self, parent: int) -> NoReturn:
        status = 1
        try:
            os.setpgid(0, 0)
            for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
                signal.signal(number, signal.SIG_DFL)
            if self.log:
                log = os.open(self.log, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600)
                os.dup2(log, 1)
                os.dup2(log, 2)
            self._run(parent)
            status = 0
        except SystemExit as stop:
            status = stop.code if isinstance(stop.code, int) else int(stop.code is not None)
        except PgcrawlError as error:
            print(error, file=sys.__stderr__)
        except BaseException:
            traceback.print_exc(file=sys.__stderr__)
        finally:
            with contextlib.suppress(Exception):
                sys.stdout.flush()
                sys.stderr.flush()
                flush_output()
            os._exit(status)

    def is_running(self) -> bool:
        if self.pid is not None:
            ended, status = os.waitpid(self.pid, os.WNOHANG)
            if ended:
                self.pid, self.status, self._ended_at = None, os.waitstatus_to_exitcode(status), time.monotonic()
                early = self.status > 0 and self._ended_at - self._started_at < _EARLY_EXIT_SECONDS
                self._early_exits = self._early_exits + 1 if early else 0
        return self.pid is not None

    def finish(self) -> None:
        """Waits for a child that runs once."""
        while self.is_running():
            time.sleep(0.01)
        if self.status:
            raise self.failure()

    def failure(self) -> PgcrawlError:
        if self.log is None:
            return PgcrawlError(f"{self.name} keeps failing to start")
        lines = self.log.read_text(errors="replace").strip().splitlines()[-20:] if self.log.exists() else []
        telling = [line for line in lines if any(word in line for word in ("FATAL", "PANIC", "error:"))] or lines
        return PgcrawlError(f"{self.name} failed ({telling[-1].strip() if telling else 'no message'}): see {self.log}")

    def _beat(self) -> int | None:
        with contextlib.suppress(OSError):
            return self._heartbeat.stat().st_mtime_ns if self._heartbeat else None
        return None

    def supervise(self) -> None:
        now = time.monotonic()
        if not self.is_running():
            if self._early_exits >= _MOST_EARLY_EXITS:
                raise self.failure()
            if now - self._ended_at > _RESTART_PAUSE:
                _tell(f"{self.name} ended with status {self.status}, so it is started again")
                self.start()
        elif (beat := self._beat()) != self._last_beat:
            self._last_beat, self._alive_until = beat, now + self._patience
        elif self._heartbeat and now > self._alive_until:
            _tell(f"{self.name} is frozen, so it is killed")
            self._alive_until = now + self._patience
            self.send(signal.SIGKILL)

    def send(self, signal_number: int) -> None:
        if self.is_running() and self.pid is not None:
            os.kill(self.pid, signal_number)

    def ask_to_stop(self) -> None:
        self.send(self._stop_signal)
        self.send(signal.SIGCONT)


def stop_all(children: Iterable[Child], seconds: float) -> None:
    children = list(children)
    for child in children:
        child.ask_to_stop()
    deadline = time.monotonic() + seconds
    while running := [child for child in children if child.is_running()]:
        if time.monotonic() > deadline:
            for child in running:
                child.send(signal.SIGKILL)
        time.sleep(0.01)
