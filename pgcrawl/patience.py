"""How long a command or a script waits for a fault on our own side to clear."""

import time
from collections.abc import Sequence
from typing import Any

from models.database import DISK_FULL, Connection
from models.errors import PgcrawlError
from models.options import CrawlOptions
from models.queries.reporting import report
from models.queries.storage import spider_logs
from models.reasons import Reason
from models.settings import get_settings
from pgcrawl import status
from pgcrawl.advice import command

# Before anything has worked, a wrong setting is likelier than an outage, and most of all a wrong proxy.
_FIRST_SECONDS, _FIRST_SECONDS_WITH_PROXY = 30.0, 10.0
# A worker may be just starting, and on the local stack it has yet to notice the command's spider.
_SPIDER_SECONDS, _LOCAL_SPIDER_SECONDS = 2.0, 8.0


class LastingOutage(PgcrawlError):
    pass


def no_spider(crawl: str, spider: str) -> str:
    failed = f"`{command('logs', crawl)}` shows why a worker could not load it"
    if get_settings().is_local:
        return f"no worker has the spider {spider}: {failed}"
    return (
        f"no worker has the spider {spider}, and a cluster's workers take no code from a command or a notebook: "
        f"put it in a file, and start a worker with `pgcrawl worker --spider FILE`. If one has that file, {failed}"
    )


class OutageWatch:
    """Its methods raise LastingOutage once an outage has let no URL finish for too long."""

    def __init__(self, options: CrawlOptions) -> None:
        self._first_seconds = _FIRST_SECONDS_WITH_PROXY if options.proxies else _FIRST_SECONDS
        self._finished: int | None = None
        self._has_worked = False
        self._since: float | None = None
        self._without_spider_since: float | None = None
        self._older_log: int | None = None  # the id of the last line from before this watch

    def require_spider(self, connection: Connection, crawl: Any, workers: Sequence[Any]) -> None:
        """Once the crawl has worked, its workers may only be restarting, so it waits as in any outage."""
        settings, now = get_settings(), time.monotonic()
        if self._older_log is None:
            self._older_log = spider_logs.last_id(connection, crawl.name) if crawl.spider else 0
        if not (crawl.spider and crawl.state == "running" and workers) or report.any_worker_has_spider(
            connection, crawl.name
        ):
            self._without_spider_since = None
            return
        if not self._has_worked and (fault := spider_logs.last_fault(connection, crawl.name, self._older_log)):
            raise LastingOutage(f"a worker could not start the spider {crawl.spider}:\n{fault}")
        self._without_spider_since = self._without_spider_since or now
        first = _LOCAL_SPIDER_SECONDS if settings.is_local else _SPIDER_SECONDS
        if now - self._without_spider_since > (settings.outage_seconds if self._has_worked else first):
            raise LastingOutage(f"{no_spider(crawl.name, crawl.spider)}. Then start the crawl again to resume")

    def look(self, crawl: Any, workers: Sequence[Any]) -> str | None:
        """What is wrong, if anything."""
        urls, patience = status.url_counts(crawl), get_settings().outage_seconds
        if (finished := urls["done"] + urls["failed"]) != self._finished:
            self._has_worked, self._finished, self._since = self._finished is not None, finished, None
        if crawl.state == "paused" and crawl.detail:  # pgcrawl paused it
            return self._wait(crawl.detail, patience)
        if crawl.state != "paused" and any(worker.pressure == "disk" for worker in workers):
            return self._wait(DISK_FULL, patience)
        if crawl.state == "paused" or not status.has_reason(crawl, Reason.LOCAL_OUTAGE):
            self._since = None
        elif outage := status.local_outage(crawl, workers):
            seconds = patience if self._has_worked else min(patience, self._first_seconds)
            return self._wait(outage.fault, seconds, outage.age)
        return None

    def without_database(self, fault: str) -> None:
        self._wait(f"the database fails: {fault}", get_settings().outage_seconds)

    def _wait(self, fault: str, patience: float, age: float = 0) -> str:
        """`age`: seconds since the fault was seen. An old report cannot show that it lasts."""
        now = time.monotonic()
        self._since = now if self._since is None else self._since
        if now - age - self._since > patience:
            cause = fault.partition("; the crawl")[0]  # which no longer goes on by itself
            raise LastingOutage(
                f"stopped after waiting {now - self._since:.0f} s: {cause}. "
                "No URL has failed for it: put it right, and start the crawl again to resume"
            )
        return fault
