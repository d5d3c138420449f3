"""What is wrong on this worker's side, for each crawl that it holds back. `status` gets it with the worker's report."""

import logging
import threading
from typing import Any

from models.reasons import Reason
from models.records import Result
from tasks.system import clock

logger = logging.getLogger(__name__)

_OVER_SECONDS = 3.0  # without a fault, while other requests go out
_FORGOTTEN_SECONDS = 60.0  # without any request


class Outages:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._faults: dict[str, tuple[str, float]] = {}  # each with when it was last seen

    def note(self, crawl: str, result: Result) -> None:
        if result.reason is Reason.LOCAL_OUTAGE:
            with self._lock:
                is_new, self._faults[crawl] = crawl not in self._faults, (result.detail or "", clock.now())
            if is_new:
                logger.warning("URLs of %s wait: %s", crawl, result.detail)
        elif crawl in self._faults and result.fetch:
            with self._lock:
                if crawl in self._faults and clock.now() - self._faults[crawl][1] > _OVER_SECONDS:
                    del self._faults[crawl]

    def report(self) -> dict[str, dict[str, Any]]:
        with self._lock:
            now = clock.now()
            self._faults = {crawl: one for crawl, one in self._faults.items() if now - one[1] < _FORGOTTEN_SECONDS}
            return {crawl: {"fault": fault, "age": int(now - at)} for crawl, (fault, at) in self._faults.items()}


outages = Outages()
