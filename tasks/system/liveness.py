"""Tells a turn whose threads are stuck from one whose threads wait for a good reason.

Code that may rightly take longer than a request and a parse must say so here, or its turn gives up its lease.
"""

import contextlib
import threading
from collections.abc import Callable, Iterator


class Pulse:
    """The signs of life of a group of threads."""

    def __init__(self) -> None:
        self.is_noted = False
        self.waits: list[None] = []

    def adopt_thread(self) -> None:
        _own.pulse = self

    def has_moved(self) -> bool:
        """Since the last call."""
        if self.is_noted:
            self.is_noted = False
            return True
        return bool(self.waits)


class _Own(threading.local):
    pulse = Pulse()  # nobody watches this one


_own = _Own()


def pulse() -> Pulse:
    """That of this thread's group."""
    return _own.pulse


def note() -> None:
    """This thread has begun a step, or has woken in a wait that will end."""
    _own.pulse.is_noted = True


def noting(poll: Callable[[], bool]) -> Callable[[], bool]:
    """For a function that another thread keeps calling while it works for this one."""
    own = _own.pulse

    def noted() -> bool:
        own.is_noted = True
        return poll()

    return noted


@contextlib.contextmanager
def waiting() -> Iterator[None]:
    """Around a wait that may take any time. What it waits for must have a limit of its own."""
    _own.pulse.waits.append(None)
    try:
        yield
    finally:
        _own.pulse.waits.pop()
