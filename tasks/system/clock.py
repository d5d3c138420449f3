"""The clock that leases and pacing run on inside one process."""

import time

# CLOCK_MONOTONIC stands still while a laptop sleeps, and a lease does not.
_CLOCK = getattr(time, "CLOCK_BOOTTIME", time.CLOCK_MONOTONIC)


def now() -> float:
    return time.clock_gettime(_CLOCK)
