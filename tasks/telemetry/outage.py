"""Logs a lasting failure once, and once more when it is over."""

import logging

from models.database import DATABASE_ERRORS, describe
from tasks.system import clock
from tasks.telemetry.counts import recorder

_REPEAT_SECONDS = 60.0


class OutageLog:
    def __init__(self, logger: logging.Logger, activity: str) -> None:
        self._logger, self._activity = logger, activity
        self._logged_at: float | None = None

    def failed(self, error: BaseException, *, unexpected: bool = False) -> None:
        if isinstance(error, DATABASE_ERRORS):
            with recorder() as batch:
                batch.add_own_error("database")
        if self._logged_at is None or clock.now() - self._logged_at > _REPEAT_SECONDS:
            self._logged_at = clock.now()
            trace = error if unexpected else None
            self._logger.warning("%s failed and will be retried: %s", self._activity, describe(error), exc_info=trace)

    def succeeded(self) -> None:
        if self._logged_at is not None:
            self._logged_at = None
            self._logger.warning("%s works again", self._activity)
