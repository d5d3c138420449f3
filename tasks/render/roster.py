"""Which browsers a process may use: registered ones first, and else one that it starts for its machine."""

import contextlib
import logging
import math
import socket
import subprocess
import sys
import threading
from collections import Counter

from models.database import DATABASE_ERRORS, AnyRow, Connection, shared_transaction
from models.queries.scheduling import browsers
from models.settings import get_settings
from tasks.render.interface import NoBrowser
from tasks.render.machine import machine_id, why_no_local_browser, why_no_playwright
from tasks.system import clock, cores

logger = logging.getLogger(__name__)

_LOCAL_PROGRAM = "pgcrawl.browser.local"
_START_SECONDS = 15.0  # until the process that is started sends heartbeats of its own
_PAUSE_AFTER_FAILED_START = 15.0
_LONGEST_SHUNNING = 60.0


def local_node() -> browsers.Node:
    name = f"{socket.gethostname()}/local-{machine_id()[:6]}"
    return browsers.Node(name, browsers.LOCAL, machine_id(), "playwright", None, 1)


class Roster:
    def __init__(self) -> None:
        self._losses: Counter[str] = Counter()  # in a row
        self._shunned_until: dict[str, float] = {}
        self._last_loss = ""
        self._failed_start = ("", -math.inf)
        self._owns_local = False

    def usable(self, connection: Connection) -> list[AnyRow]:
        """With those that are starting or recovering, which are worth a short wait."""
        if why_no_playwright():
            return []
        near = [one for one in browsers.alive(connection) if one.machine in (None, machine_id())]
        local = [one for one in near if one.kind == browsers.LOCAL]
        remote = [one for one in near if one not in local and self._shunned_until.get(one.name, 0) < clock.now()]
        return remote or (local if get_settings().local_browser else [])

    def require_local(self) -> None:
        problem, at = self._failed_start
        if problem := problem if clock.now() - at < _PAUSE_AFTER_FAILED_START else why_no_local_browser() or "":
            is_shunning = max(self._shunned_until.values(), default=0) > clock.now()
            raise NoBrowser(self._last_loss if is_shunning else problem)

    def start_local(self) -> None:
        """Unless another process on this machine is first."""
        self.require_local()
        with shared_transaction() as connection:
            if not browsers.claim(connection, local_node(), _START_SECONDS):
                return
        self._owns_local = True
        threading.Thread(target=self._run_local, name="local browser", daemon=True).start()

    @cores.unpinned()
    def _run_local(self) -> None:
        # -P keeps the current folder off the path. It stops when this process does, which closes its input.
        command = [sys.executable, "-P", "-m", _LOCAL_PROGRAM]
        environment = get_settings().environment()
        environment.pop("PGCRAWL_HEARTBEAT_FILE", None)
        pipe, last_words = subprocess.PIPE, ""
        with subprocess.Popen(
            command, stdin=pipe, stdout=subprocess.DEVNULL, stderr=pipe, env=environment, process_group=0
        ) as process:
            assert process.stderr is not None
            for line in process.stderr:
                last_words = line.decode(errors="replace").strip() or last_words
            status = process.wait()
        self._owns_local = False
        if status > 0:
            self._failed_start = (last_words[:1000], clock.now())
        if status:
            with contextlib.suppress(*DATABASE_ERRORS), shared_transaction() as connection:
                browsers.withdraw(connection, local_node().name)

    def note_loss(self, lease: browsers.TabLease, cause: str) -> None:
        """Drops the browser for everyone, until it registers again. One that fails only us is avoided for longer."""
        self._last_loss = f"the browser {lease.browser} does not work from here: {cause}"
        # The local browser ends with the process that started it. If the database stopped first, its row is left.
        level = logging.INFO if lease.browser == local_node().name and not self._owns_local else logging.WARNING
        logger.log(level, "The browser %s is dropped, and its pages go elsewhere: %s", lease.browser, cause)
        self._losses[lease.browser] += 1
        if (losses := self._losses[lease.browser]) > 1:
            self._shunned_until[lease.browser] = clock.now() + min(2.0 ** min(losses, 10), _LONGEST_SHUNNING)
        with contextlib.suppress(*DATABASE_ERRORS), shared_transaction() as connection:
            browsers.drop(connection, lease.browser, lease.endpoint)

    def note_success(self, lease: browsers.TabLease) -> None:
        self._losses.pop(lease.browser, None)
