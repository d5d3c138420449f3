"""Moves crawls between running, paused and finished."""

import functools
import logging
from collections.abc import Callable
from typing import Any

from models.database import AnyRow, Connection
from models.queries.frontier import requeue, rescheduling
from models.queries.scheduling import runs
from models.reasons import Reason
from models.settings import get_settings
from tasks.system import clock, disk

logger = logging.getLogger(__name__)

DISK_FULL = "the data folder's disk is nearly full; the crawl goes on by itself once space is freed"
_SPARE_MB = 50  # so that a crawl does not pause again the moment that it goes on
_LONGEST_REVIEW = 0.2  # beat dispatches nothing meanwhile

Step = Callable[[str, Callable[[Connection], Any]], Any]  # runs an activity in a transaction, and survives its failure


def review_crawls(step: Step, after: str = "") -> str:
    """Each has a transaction of its own, so that none undoes the others. Returns the name to go on after."""
    until = clock.now() + _LONGEST_REVIEW
    for crawl in step("Finishing runs", lambda connection: runs.crawls_needing_care(connection, after)) or ():
        step(f"Reviewing the crawl {crawl.name}", functools.partial(_review, crawl))
        if clock.now() > until:
            return str(crawl.name)
    return ""


def _review(crawl: AnyRow, connection: Connection) -> None:
    if crawl.state == "cancelled":
        requeue.skip_pending(connection, crawl.name, Reason.CANCELLED)
        return
    if crawl.has_revisits:
        requeue.reopen_revisits(connection, crawl.name)
    if crawl.is_rescheduling:
        rescheduling.go_on(connection, crawl.name, crawl.recrawl_seconds, crawl.place)
    is_idle = crawl.is_idle and not crawl.has_revisits
    if crawl.state == "finished":
        if crawl.has_revisits or crawl.open_urls or crawl.reviews_left:
            runs.reopen(connection, crawl.name)
    elif crawl.is_closed and not (crawl.is_idle or crawl.has_revisits):
        requeue.skip_pending(connection, crawl.name, Reason.SPIDER_CLOSED)
    elif crawl.is_full and not (crawl.is_idle or crawl.has_revisits):
        requeue.skip_pending(connection, crawl.name, Reason.MAX_PAGES)
    elif crawl.deferred and (crawl.releasing or crawl.deferred == crawl.open_urls):
        requeue.release_deferred(connection, crawl.name)
    elif crawl.reviews_left > 1 or (crawl.reviews_left and is_idle):
        requeue.review_roots(connection, crawl.name, crawl.scope, last=is_idle)
    elif is_idle and crawl.may_finish:
        _finish(connection, crawl.name)


def _finish(connection: Connection, crawl: str) -> None:
    if not requeue.remove_unreached(connection, crawl) and runs.finish(connection, crawl):
        logger.info("The crawl %s has finished", crawl)


def watch_disk(connection: Connection) -> None:
    settings = get_settings()
    if not settings.is_local:
        return
    if (free_mb := disk.free_mb()) < settings.min_free_disk_mb:
        for name in runs.pause_all(connection, DISK_FULL):
            logger.warning("The crawl %s is paused: %s", name, DISK_FULL)
    elif free_mb >= settings.min_free_disk_mb + _SPARE_MB:
        runs.resume_all(connection, DISK_FULL)
