"""How much of the CPU and memory within reach is in use, container limits included."""

import contextlib
import math
import os
import time
from pathlib import Path
from typing import NamedTuple

import psutil

from tasks.system import cores

_SMOOTHING_SECONDS, _LONGEST_LAG = 2.0, 2.0
_UNLIMITED = 2**60  # cgroup v1 writes a huge number for no limit


class Load(NamedTuple):
    cpu: float  # the fullest of the machine, the container and the worker's one core, from 0 to 1
    memory: float  # from 0 to 1
    backlog_seconds: float  # the age of the oldest result that waits for its commit
    own_cpu: float = 0.0  # of the one core that a Python process can use
    lag_seconds: float = 0.0  # how long a thread that wakes waits for a core and the interpreter
    results: int = 0  # committed so far


def _words(file: Path) -> list[str]:
    try:
        return file.read_text().split()
    except OSError:
        return []


def _stat(file: Path, name: str) -> int:
    words = _words(file)
    return int(words[words.index(name) + 1]) if name in words else 0


class Cgroup:
    """The limits on this process's control group or one above it, in either version of the interface."""

    def __init__(self, mount: Path = Path("/sys/fs/cgroup"), membership: Path = Path("/proc/self/cgroup")) -> None:
        self._folders: list[Path] = []
        with contextlib.suppress(OSError):
            for line in membership.read_text().splitlines():
                _, controllers, path = line.split(":", 2)
                if not controllers or {"cpu", "memory"} & set(controllers.split(",")):
                    own = Path(path.lstrip("/"))
                    self._folders += [mount / controllers / group for group in (own, *own.parents)]
        self.memory_limit: int | None
        self.cores: float | None
        self.memory_limit, self._memory_folder = min(
            ((limit, folder) for folder in self._folders if (limit := self._memory_limit(folder))),
            default=(None, mount),
        )
        self.cores, self._cpu_folder = min(
            ((cores, folder) for folder in self._folders if (cores := self._cores(folder))), default=(None, mount)
        )

    @staticmethod
    def _memory_limit(folder: Path) -> int | None:
        words = _words(folder / "memory.max") or _words(folder / "memory.limit_in_bytes")
        return int(words[0]) if words and words[0].isdigit() and int(words[0]) < _UNLIMITED else None

    @staticmethod
    def _cores(folder: Path) -> float | None:
        words = _words(folder / "cpu.max") or _words(folder / "cpu.cfs_quota_us") + _words(folder / "cpu.cfs_period_us")
        return int(words[0]) / int(words[1]) if len(words) == 2 and words[0].isdigit() else None

    def memory_used(self) -> int:
        """Without the file cache, which the kernel gives back when it has to."""
        stat = self._memory_folder / "memory.stat"
        return _stat(stat, "anon") or _stat(stat, "total_rss")

    def cpu_seconds(self) -> float:
        nanoseconds = _words(self._cpu_folder / "cpuacct.usage")
        return int(nanoseconds[0]) / 1e9 if nanoseconds else _stat(self._cpu_folder / "cpu.stat", "usage_usec") / 1e6


def usable_cores() -> int:
    on_machine = len(cores.available()) or os.cpu_count() or 1
    return min(on_machine, math.ceil(Cgroup().cores or on_machine))


def memory_within_reach(budget_mb: int | None) -> int:
    limits = (psutil.virtual_memory().total, Cgroup().memory_limit, budget_mb and budget_mb * 10**6)
    return min(limit for limit in limits if limit)


class LoadMeter:
    def __init__(self, budget_mb: int | None, cgroup: Cgroup | None = None) -> None:
        self._budget = budget_mb and budget_mb * 10**6
        self._cgroup = cgroup or Cgroup()
        self._process = psutil.Process()
        self._last = self._cpu_counters()
        self._cpu = self._own_cpu = self._lag = 0.0

    def _cpu_counters(self) -> tuple[float, float, float]:
        cores = self._cgroup.cores
        return time.monotonic(), time.process_time(), self._cgroup.cpu_seconds() / cores if cores else 0.0

    def sleep(self, seconds: float) -> None:
        """Notes how late the thread wakes."""
        due = time.monotonic() + seconds
        time.sleep(seconds)
        # One long stop, as of a suspended process, says little about the load.
        self._lag += (min(time.monotonic() - due, _LONGEST_LAG) - self._lag) * min(1.0, seconds / _SMOOTHING_SECONDS)

    def load(self, backlog_seconds: float, results: int) -> Load:
        before, self._last = self._last, self._cpu_counters()
        elapsed, own, contained = (new - old for new, old in zip(self._last, before, strict=True))
        if elapsed > 0:
            weight, own = min(1.0, elapsed / _SMOOTHING_SECONDS), min(1.0, own / elapsed)
            self._cpu += (min(1.0, max(own, contained / elapsed, psutil.cpu_percent() / 100)) - self._cpu) * weight
            self._own_cpu += (own - self._own_cpu) * weight
        return Load(self._cpu, self.memory(), backlog_seconds, self._own_cpu, self._lag, results)

    def memory(self) -> float:
        """The fullest of the machine, the container and this worker's own budget."""
        shares = [psutil.virtual_memory().percent / 100]
        if self._cgroup.memory_limit:
            shares.append(self._cgroup.memory_used() / self._cgroup.memory_limit)
        if self._budget:
            shares.append(self._process.memory_info().rss / self._budget)
        return max(shares)
