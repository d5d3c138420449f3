"""The clock that leases and pacing run on inside one process."""

import time

from tasks.system.platforms import CLOCK_THROUGH_SLEEP


def now() -> float:
    """It goes on while a laptop sleeps, as a lease does."""
    return time.clock_gettime(CLOCK_THROUGH_SLEEP)
