"""The log of crawl events: one line of JSON for an attempt at a URL."""

import logging
import os
from datetime import UTC, datetime
from typing import Any

import orjson

from models.records import Result, storable
from models.settings import Settings
from tasks.telemetry.outage import OutageLog
from tasks.telemetry.outlet import Outlet, write_lines
from tasks.telemetry.outputs import open_log

logger = logging.getLogger(__name__)


class EventLog:
    def __init__(self, settings: Settings, worker: str) -> None:
        assert settings.event_log is not None
        self._file, self._sample = settings.event_log, settings.sample
        self._source = {"worker": worker, "version": settings.release}
        self._outage = OutageLog(logger, "Writing the event log")
        self._outlet = Outlet("the event log", self._append)

    def write(self, crawl: str, domain: str, attempts: list[tuple[Result, str | None]], now: float) -> None:
        """Each result comes with its kind of error. A log that cannot be written does not stop the crawl."""
        events = (self._event(crawl, domain, result, error, now) for result, error in attempts)
        self._outlet.put(b"".join(orjson.dumps(event, option=orjson.OPT_APPEND_NEWLINE) for event in events))

    def _event(self, crawl: str, domain: str, result: Result, error: str | None, now: float) -> dict[str, Any]:
        lease, fetch = result.lease, result.fetch
        return {
            "time": datetime.now(UTC),
            "level": "error" if error else "info",
            "event": "postponed" if result.state == "pending" else result.state,
            "url_id": lease.id,
            "url": lease.url,
            "crawl": crawl,
            "domain": domain,
            "status": fetch and fetch.status,
            "duration": fetch and round(now - fetch.started, 4),
            "error": error,
            "reason": result.reason,
            "detail": result.detail and storable(result.detail[-500:]),
            "trace_id": result.trace and result.trace[:32],
            "sample": 1 if error else self._sample,
            **self._source,
        }

    def _append(self, lines: bytes) -> None:
        """Opened each time, so that the file can be rotated."""
        try:
            sink = open_log(self._file)
            try:
                write_lines(sink, lines)
            finally:
                os.close(sink)
        except OSError as error:
            self._outage.failed(error)
            raise
        self._outage.succeeded()
