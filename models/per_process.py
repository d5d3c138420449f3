"""What a process has one of."""

import os
import threading
from collections.abc import Callable
from typing import TypeVar

T = TypeVar("T")


def per_process(create: Callable[[], T]) -> Callable[[], T]:
    """Made on first use. A forked child makes its own, since it has its parent's sockets but not its threads."""
    locks: dict[int, threading.Lock] = {}
    made: dict[int, T] = {}  # the parent's stays, because freeing it could close what the parent uses

    def get() -> T:
        if (pid := os.getpid()) not in made:
            with locks.setdefault(pid, threading.Lock()):
                if pid not in made:
                    made[pid] = create()
        return made[pid]

    return get
