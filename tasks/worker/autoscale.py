"""Applies the controller to the pool, within --autoscale=MAX,MIN."""

import logging
from typing import Any

from celery.worker.autoscale import Autoscaler

from models.settings import get_settings
from tasks.system import clock
from tasks.worker.runtime import current_runtime

logger = logging.getLogger(__name__)


class FeedbackAutoscaler(Autoscaler):
    """Celery's own sees only the messages that this worker has taken, so never the work that waits."""

    def __init__(self, pool: Any, max_concurrency: int, min_concurrency: int = 0, **kwargs: Any) -> None:
        settings = get_settings()
        super().__init__(pool, max_concurrency, min_concurrency, **kwargs | {"keepalive": settings.autoscale_interval})
        if min_concurrency > max_concurrency:
            logger.warning("--autoscale takes MAX,MIN, with the larger first. The pool stays at %d", min_concurrency)
        self._resize(settings.autoscale_start)

    def update(self, max: int | None = None, min: int | None = None) -> Any:
        """Flower's form and `celery control autoscale` end here, and show the error."""
        highest = self.max_concurrency if max is None else max
        lowest = self.min_concurrency if min is None else min
        if not 0 <= lowest <= highest:
            raise ValueError(f"the minimum ({lowest}) must be between 0 and the maximum ({highest})")
        return super().update(max, min)

    def maybe_scale(self, req: Any = None) -> None:
        if req is not None:
            return  # Celery calls this for every message as well as on the timer
        runtime = current_runtime()
        work_waits, size, running = runtime.demand.waiting > 0, self.processes, self.pool.occupied
        self._resize(runtime.controller.next_size(clock.now(), size, running, work_waits, runtime.load))

    def _resize(self, wanted: int) -> None:
        change = max(self.min_concurrency, min(self.max_concurrency, wanted)) - self.processes
        if change > 0:
            self.pool.grow(change)
        elif change < 0:
            self.pool.shrink(-change)
