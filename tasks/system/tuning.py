"""Fits the process's own limits to hundreds of threads and sockets."""

import gc
import resource
import sys

from tasks.system import platforms

_YOUNG_OBJECTS = 20_000
_SWITCH_SECONDS = 0.02


def raise_open_file_limit() -> None:
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    most = platforms.most_open_files()
    wanted = most if hard == resource.RLIM_INFINITY else min(hard, most)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, wanted), hard))


def tune_collector() -> None:
    """A page's objects are freed by their counts at its commit, so looking for cycles among them is wasted."""
    gc.freeze()
    gc.set_threshold(_YOUNG_OBJECTS)


def tune_switching() -> None:
    """Every thread that waits for the interpreter's lock wakes once in each interval, and a busy worker has dozens."""
    sys.setswitchinterval(_SWITCH_SECONDS)
