"""Free space under the local stack. Postgres shuts down when it cannot write its log, so crawls stop short of that."""

import math
import shutil

from models.settings import get_settings
from tasks.system.meter import usable_cores

_COPIES = 2.5  # a byte goes into the log and into a table, and both have their overhead
_LARGE_BYTES = 10**6


class NoDiskRoom(Exception):
    pass


def free_mb() -> float:
    """Unlimited for a Postgres of the operator's own, whose disk we cannot see."""
    settings = get_settings()
    try:
        return shutil.disk_usage(settings.data_dir).free / 10**6 if settings.is_local else math.inf
    except OSError:
        return math.inf


def spare_bytes() -> float:
    """What all workers together may still store."""
    return max(0.0, (free_mb() - get_settings().min_free_disk_mb / 2) * 10**6 / _COPIES)


class DiskRoom:
    """The bytes that one worker may have on their way to Postgres.

    Beat pauses crawls at PGCRAWL_MIN_FREE_DISK_MB, but large pages can arrive faster than it looks. So the workers,
    one for each core, share what is free above half of that.
    """

    def __init__(self) -> None:
        self._workers = usable_cores()
        self.bytes = math.inf

    def measure(self) -> None:
        self.bytes = spare_bytes() / self._workers

    def most_backlog(self, size: int) -> float:
        """What may be on its way ahead of a result. Other workers can commit several times while that waits."""
        if size > _LARGE_BYTES:
            self.measure()
        return max(0.0, self.bytes / 4 - size)
