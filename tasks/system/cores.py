"""Keeping a process on one core. Its threads then pass the interpreter's lock on without waking another core."""

import contextlib
import os
from collections.abc import Iterator

from tasks.system import platforms

_all_cores: set[int] = set()  # those from before, once the process is pinned


def available() -> list[int]:
    """Empty where the system does not say."""
    return sorted(_all_cores or platforms.usable_cpus())


def _run_on(cores: set[int], policy: int) -> None:
    """It applies to this thread, and to the threads and programs that it starts."""
    with contextlib.suppress(OSError):  # a sandbox may forbid it
        os.sched_setaffinity(0, cores)
        if os.sched_getscheduler(0) in (os.SCHED_OTHER, os.SCHED_BATCH):
            os.sched_setscheduler(0, policy, os.sched_param(0))


def pin(core: int) -> None:
    """Before any thread is started. Under the batch policy, one that wakes does not cut in on one that runs."""
    _all_cores.update(available())
    _run_on({core}, os.SCHED_BATCH)


@contextlib.contextmanager
def unpinned() -> Iterator[None]:
    """For starting a program, which is not to compete for our core."""
    if not _all_cores:
        yield
        return
    own, policy = os.sched_getaffinity(0), os.sched_getscheduler(0)
    _run_on(_all_cores, os.SCHED_OTHER)
    try:
        yield
    finally:
        _run_on(own, policy)
