"""Beat and workers as supervised children. They are forked from one process, and so share its imports."""

import gc
import importlib
import os
import signal
import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path

from models.settings import get_settings
from pgcrawl.stack.children import Child
from tasks.system import cores
from tasks.system.platforms import die_with_parent

DEFAULT_AUTOSCALE = "256,8"
STOP_SECONDS = 15.0
_PRELOADED = (
    "tasks.celery",
    "tasks.beat.scheduler",
    "celery.bin.celery",
    "celery.apps.worker",
    "celery.apps.beat",
    "celery.worker.consumer",
    "kombu.transport.redis",
    "sqlalchemy.dialects.postgresql.psycopg",
)


def preload() -> None:
    for module in _PRELOADED:
        importlib.import_module(module)
    gc.freeze()  # collections would otherwise copy the shared pages into each child


def _celery(name: str, arguments: list[str], heartbeats: Path, logs: Path | None, prepare: Callable[[], None]) -> Child:
    heartbeat = heartbeats / f"{name}.heartbeat"

    def run(parent: int) -> None:
        from celery.exceptions import SecurityWarning

        from tasks.celery import app

        die_with_parent(parent, signal.SIGKILL)
        prepare()
        os.environ["PGCRAWL_HEARTBEAT_FILE"] = str(heartbeat)
        warnings.simplefilter("ignore", SecurityWarning)  # about root and pickle, which is not accepted here
        get_settings.cache_clear()
        app.start(["--quiet", *arguments])

    log = logs / f"{name}.log" if logs else None
    return Child(name, run, log=log, heartbeat=heartbeat, patience=get_settings().lease_seconds * 1.5)


def beat(heartbeats: Path, logs: Path | None, prepare: Callable[[], None]) -> Child:
    return _celery("beat", ["beat"], heartbeats, logs, prepare)


def workers(
    count: int, flags: list[str], heartbeats: Path, logs: Path | None, prepare: Callable[[], None] = lambda: None
) -> list[Child]:
    """Mingle and gossip only delay the start: workers learn of each other through Postgres."""
    common = ["worker", "--without-mingle", "--without-gossip", *flags]
    # With fewer workers than cores, other copies of this command might choose the same ones.
    is_pinned = get_settings().pin_workers and count == len(cores.available())

    def settle(n: int) -> None:
        prepare()
        if is_pinned:
            cores.pin(cores.available()[n - 1])

    return [
        _celery(
            f"worker-{n}", [*common, f"--hostname=worker-{n}.{os.getpid()}@%h"], heartbeats, logs, partial(settle, n)
        )
        for n in range(1, count + 1)
    ]
