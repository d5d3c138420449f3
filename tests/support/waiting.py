import contextlib
import contextvars
import time

_kept = contextvars.ContextVar("kept", default=None)


def kept_while_waiting():
    """Where a condition may keep what it opens, such as a session, until its wait is over. None outside a wait."""
    return _kept.get()


def until(condition, seconds=60):
    """Returns the condition's first true value."""
    deadline = time.monotonic() + seconds
    with contextlib.ExitStack() as stack:
        stack.callback(_kept.reset, _kept.set(kept := {}))
        stack.callback(lambda: [opened.close() for opened in kept.values()])
        while True:
            began = time.monotonic()
            if value := condition():
                return value
            assert time.monotonic() < deadline, f"still waiting after {seconds} s"
            time.sleep(min(max(0.05, time.monotonic() - began), 0.5))  # a costly look leaves the cores to the work
