"""Fits the process's own limits to hundreds of threads and sockets."""

import ctypes
import gc
import resource
import sys

_OPEN_FILES = 65536
_YOUNG_OBJECTS = 20_000
_SWITCH_SECONDS = 0.02
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_ARENA_MAX = -1, -3, -8


def raise_open_file_limit() -> None:
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = _OPEN_FILES if hard == resource.RLIM_INFINITY else min(hard, _OPEN_FILES)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, wanted), hard))


def tune_allocator() -> None:
    """glibc gives threads heaps of their own, and each would keep as much as the largest page that it ever parsed."""
    if mallopt := getattr(ctypes.CDLL(None), "mallopt", None):
        mallopt(_M_ARENA_MAX, 1)
        mallopt(_M_MMAP_THRESHOLD, 2 * 2**20)
        mallopt(_M_TRIM_THRESHOLD, 32 * 2**20)


def tune_collector() -> None:
    """A page's objects are freed by their counts at its commit, so looking for cycles among them is wasted."""
    gc.freeze()
    gc.set_threshold(_YOUNG_OBJECTS)


def tune_switching() -> None:
    """Every thread that waits for the interpreter's lock wakes once in each interval, and a busy worker has dozens."""
    sys.setswitchinterval(_SWITCH_SECONDS)
