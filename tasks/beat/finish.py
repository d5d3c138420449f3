"""Moves crawls between running, paused and finished."""

import logging
import shutil

from models.database import Connection
from models.queries.frontier import requeue
from models.queries.scheduling import runs
from models.reasons import Reason
from models.settings import get_settings

logger = logging.getLogger(__name__)

DISK_FULL = "the data folder's disk is nearly full; the crawl goes on by itself once space is freed"
_SPARE_MB = 50  # so that a crawl does not pause again the moment that it goes on


def review_crawls(connection: Connection) -> None:
    for crawl in runs.crawls_needing_care(connection):
        if crawl.state == "cancelled":
            requeue.skip_pending(connection, crawl.name, Reason.CANCELLED)
        elif crawl.has_revisits:
            requeue.reopen_revisits(connection, crawl.name)
            runs.reopen(connection, crawl.name)
        elif crawl.state == "finished":
            runs.reopen(connection, crawl.name)
        elif crawl.is_full and not crawl.is_idle:
            requeue.skip_pending(connection, crawl.name, Reason.MAX_PAGES)
        elif crawl.deferred and (crawl.releasing or crawl.deferred == crawl.open_urls):
            requeue.release_deferred(connection, crawl.name)
        elif crawl.reviews_left > 1 or (crawl.reviews_left and crawl.is_idle):
            requeue.review_roots(connection, crawl.name, crawl.scope, last=crawl.is_idle)
        elif (
            crawl.is_idle
            and not requeue.remove_unreached(connection, crawl.name)
            and runs.finish(connection, crawl.name)
        ):
            logger.info("The crawl %s has finished", crawl.name)


def watch_disk(connection: Connection) -> None:
    """Postgres shuts down when it cannot write its log, so the local stack stops short of that."""
    settings = get_settings()
    if not settings.is_local:
        return
    free_mb = shutil.disk_usage(settings.data_dir).free / 10**6
    if free_mb < settings.min_free_disk_mb:
        for name in runs.pause_all(connection, DISK_FULL):
            logger.warning("The crawl %s is paused: %s", name, DISK_FULL)
    elif free_mb >= settings.min_free_disk_mb + _SPARE_MB:
        runs.resume_all(connection, DISK_FULL)
