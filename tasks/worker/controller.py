"""The feedback rule that sizes a pool."""

import math

from models.settings import Settings
from tasks.system.meter import Load

_DEAD_BAND = 0.9  # between this share of a target and the target, the size is left alone
_SHRINK_EVERY = 1.0  # a smaller pool takes effect only as turns end
_CAUTION_SECONDS = 30.0
_CAUTIOUS_GROWTH = 1.05
_IDLE_SECONDS = 10.0


class Controller:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._shrunk_at = self._grown_at = -math.inf
        self._needed_at: float | None = None

    def pressures(self, load: Load) -> dict[str, float]:
        """Each signal as a share of its target."""
        settings = self._settings
        return {
            "memory": load.memory / settings.autoscale_memory_target,
            "database": load.backlog_seconds / settings.autoscale_backlog_target,
            "cpu": load.cpu / settings.autoscale_cpu_target,
        }

    def pressure(self, load: Load) -> str | None:
        """The first signal that leaves no room to grow."""
        return next((name for name, share in self.pressures(load).items() if share > _DEAD_BAND), None)

    def next_size(self, now: float, size: int, running: int, work_waits: bool, load: Load) -> int:
        """The size before the bounds of --autoscale are applied."""
        if self._needed_at is None or work_waits or running * 2 > size:
            self._needed_at = now
        worst = max(self.pressures(load).values())
        if worst > 1 and running:
            # Until the last cut has taken effect, the load says nothing about it.
            if running > size or now - self._shrunk_at < _SHRINK_EVERY:
                return size
            self._shrunk_at = now
            return max(1, math.floor(min(size, running) * self._settings.autoscale_shrink))
        if work_waits and running >= size and (worst <= _DEAD_BAND or size == 0):
            # Doubling again right after a cut would overshoot again.
            cautious = now - self._shrunk_at < _CAUTION_SECONDS
            if cautious and now - self._grown_at < _SHRINK_EVERY:
                return size
            self._grown_at = now
            if cautious:
                return max(size + 1, math.ceil(size * min(_CAUTIOUS_GROWTH, self._settings.autoscale_grow)))
            return max(self._settings.autoscale_start, math.ceil(size * self._settings.autoscale_grow))
        if now - self._needed_at > _IDLE_SECONDS:
            return max(2 * running, math.floor(size * self._settings.autoscale_shrink))
        return size
