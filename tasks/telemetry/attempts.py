"""What is noted of each attempt at a URL."""

import os
import random

from models.queries.reporting.series import CRAWL_FAMILY
from models.reasons import SPIDER_FAULTS, Reason
from models.records import Lease, Result
from models.settings import Settings
from tasks.system import clock
from tasks.telemetry.counts import Batch, recorder
from tasks.telemetry.events import EventLog
from tasks.telemetry.outputs import check_telemetry, tracer

_ERROR_KINDS = {
    **dict.fromkeys((Reason.TIMEOUT, Reason.RENDER_TIMEOUT), "timeout"),
    **dict.fromkeys((Reason.DNS_ERROR, Reason.CONNECTION_ERROR, Reason.TLS_ERROR), "network"),
    **dict.fromkeys((Reason.PROXY_ERROR, Reason.HOST_DOWN, Reason.LOCAL_OUTAGE), "network"),
    **dict.fromkeys((Reason.BAD_RESPONSE, Reason.TOO_LARGE, Reason.BLOCKED, Reason.REDIRECT_LOOP), "response"),
    **dict.fromkeys((Reason.HTTP_ERROR, Reason.ROBOTS_UNREACHABLE), "5xx"),
    **dict.fromkeys(SPIDER_FAULTS, "spider"),
    Reason.CRASHED: "parse",
    Reason.RENDER_ERROR: "render",
    Reason.STORE_REFUSED: "database",
}


def error_kind(result: Result) -> str | None:
    """A URL that waits for a browser has not been tried, and a 404 is an answer."""
    if result.reason is None or result.state in ("done", "skipped") or result.reason is Reason.NO_BROWSER:
        return None
    if result.reason is Reason.HTTP_ERROR and result.fetch and (result.fetch.status or 500) < 500:
        return "4xx"
    return _ERROR_KINDS.get(result.reason, "internal")


def attempt_kind(lease: Lease) -> str:
    if lease.attempts or lease.reason in _ERROR_KINDS:  # an attempt during a site's outage is not charged
        return "retry"
    return "recrawl" if lease.previous else "new"


def _new_trace() -> str:
    return os.urandom(24).hex()


class AttemptRecorder:
    """One worker's. Spans are made from a result's times after its commit, and only for those that are sampled."""

    def __init__(self, settings: Settings, worker: str) -> None:
        check_telemetry(settings)
        self._counts = settings.metrics
        self._log = EventLog(settings, worker) if settings.event_log else None
        self._tracer = tracer()
        self._tells = bool(self._log or self._tracer)
        self._sample = settings.sample

    def sample(self, result: Result) -> None:
        """Before the commit, which passes the trace on to the indexer."""
        if self._tells and (random.random() < self._sample or error_kind(result)):
            result.trace = _new_trace()

    def committed(self, crawl: str, domain: str, results: list[Result]) -> None:
        now = clock.now()
        if self._counts:
            with recorder() as batch:
                _count(batch, crawl, domain, results, now)
        if not self._tells:
            return
        told = [(result, error) for result in results if (error := error_kind(result)) or result.trace]
        for result, error in told:
            result.trace = result.trace or _new_trace()  # the failure came with the commit
            if self._tracer:
                self._tracer.trace_attempt(crawl, domain, result, error, now)
        if self._log and told:
            self._log.write(crawl, domain, told, now)


def _count(batch: Batch, crawl: str, domain: str, results: list[Result], now: float) -> None:
    attempts = errors = settled = 0
    seconds = 0.0
    for result in results:
        settled += result.state != "pending"
        if error := error_kind(result):
            errors += 1
            batch.add(f"errors:{error}")
            batch.add("failures")
        elif result.state != "done":
            batch.add("skipped", result.state == "skipped")
            batch.add("no_browser", result.reason is Reason.NO_BROWSER)
            continue
        attempts += 1
        batch.add(f"attempts:{attempt_kind(result.lease)}")
        if fetch := result.fetch:
            batch.observe("url_seconds", now - fetch.started)
            seconds += 0 if error else now - fetch.started
            if fetch.status:
                batch.add(f"responses:{min(max(fetch.status // 100, 2), 5)}xx")
                batch.add("bytes", fetch.size or 0)
    batch.add(f"{CRAWL_FAMILY}:{crawl}", settled)
    if attempts:
        batch.add_to_site(domain, attempts, errors, seconds)
