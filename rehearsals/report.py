"""What a rehearsal measures and checks."""

import time
from collections.abc import Callable


class Failure(Exception):
    """The rehearsal cannot go on."""


class Report:
    def __init__(self) -> None:
        self.has_failed = False

    def figure(self, what: str, value: str) -> None:
        print(f"  {what}: {value}", flush=True)

    def check(self, claim: str, holds: bool) -> None:
        self.has_failed |= not holds
        print(f"  {'ok' if holds else 'FAILED'}: {claim}", flush=True)


def wait_for(what: str, condition: Callable[[], object], seconds: float = 120) -> None:
    deadline = time.monotonic() + seconds
    while not condition():
        if time.monotonic() > deadline:
            raise Failure(f"waited {seconds:g} s for {what}")
        time.sleep(0.05)
