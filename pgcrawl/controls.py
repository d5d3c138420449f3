"""The changes that both the command line and the dashboard can make."""

import dataclasses
import re
import time
from typing import Any

from models.database import Connection, Database
from models.errors import UsageError
from models.queries.admin import crawls
from models.queries.frontier import requeue
from models.queries.reporting import report
from models.queries.storage import index, retention
from models.reasons import Reason
from models.settings import get_settings
from pgcrawl.advice import command, crawl_again
from pgcrawl.status import find_crawl
from tasks.policy.urls import normalise
from tasks.spider import registry
from tasks.system import bodystore

_DELETE_PATIENCE = 10.0
_HOST = re.compile(r"[a-z0-9_.-]*[a-z0-9_-]|\[[0-9a-f:]+\]")  # a URL allows more in a host than `domains` does


def domain_named(host: str) -> str | None:
    url = normalise(host) or normalise(f"http://{host}/")
    return url.domain if url and _HOST.fullmatch(url.domain) else None


def pause(connection: Connection, crawl: Any) -> str:
    if crawl.state == "cancelled":
        raise UsageError(f"{crawl.name} is cancelled, so there is nothing to pause")
    crawls.pause(connection, crawl.name)
    return f"Paused {crawl.name}"


def _go_on(connection: Connection, crawl: Any) -> list[str]:
    """Returns what else there is to know."""
    # A command that is watching the crawl keeps it, so that its Ctrl-C still stops it.
    crawls.resume(connection, crawl.name, detach=not crawl.attended)
    if report.list_workers(connection):
        return []
    return [f"No worker is running. Go on with: {crawl_again(crawl.name)}"]


def resume(connection: Connection, crawl: Any) -> str:
    if crawl.state == "finished":
        return f"{crawl.name} has finished. Start its next run with: {crawl_again(crawl.name)}"
    return "\n".join([*_go_on(connection, crawl), f"Resumed {crawl.name}"])


def cancel(connection: Connection, crawl: Any) -> str:
    if crawl.state == "finished" and not crawl.recrawl_seconds:
        return f"{crawl.name} has already finished"
    crawls.cancel(connection, crawl.name)
    requeue.skip_pending(connection, crawl.name, Reason.CANCELLED)  # beat skips the rest
    return f"Cancelled {crawl.name}"


def retry(connection: Connection, crawl: Any) -> str:
    if crawl.state == "cancelled":
        raise UsageError(f"{crawl.name} is cancelled: run `{command('resume', crawl.name)}` first")
    retried = crawls.retry(connection, crawl.name)
    remarks = _go_on(connection, crawl) if retried and crawl.state != "paused" else []
    return "\n".join([*remarks, f"{retried:,} failed URL{'s' * (retried != 1)} of {crawl.name} will be tried again"])


def run_again(connection: Connection, crawl: Any, changes: dict[str, Any]) -> str:
    """`changes` has fields of CrawlOptions."""
    if crawl.state not in ("finished", "cancelled"):
        raise UsageError(f"{crawl.name} is {crawl.state}: let it finish, or cancel it first")
    if (options := crawls.stored_options(connection, crawl.name)) is None:
        raise UsageError(f"{crawl.name} has been deleted")
    start = crawls.start(connection, crawl.name, dataclasses.replace(options, **changes), has_seeds=False)
    crawls.release(connection, crawl.name, attended=False)
    return f"{'Resumed' if start.resumed else 'Started'} run {start.run} of {crawl.name}"


def erase(connection: Connection, name: str) -> bool:
    """Does nothing, and returns false, while some of the crawl's bodies are in a body store."""
    index.lock(connection, name)
    if retention.has_moved_bodies(connection, name):
        return False
    crawls.delete_crawl(connection, name)
    if get_settings().is_local:
        registry.forget(name)
    return True


def remove_moved_bodies(database: Database, name: str) -> None:
    """No transaction is open while the store is asked. If it cannot be reached, the rows that point at it stay."""
    for moved in retention.moved_bodies(database, name):
        bodystore.remove(body.location for body in moved)
        with database.transaction() as connection:
            retention.delete_bodies(connection, name, moved)


def erase_with_bodies(database: Database, name: str) -> None:
    while True:
        with database.transaction() as connection:
            if erase(connection, name):
                return
        remove_moved_bodies(database, name)
        time.sleep(0.1)  # a row that is locked was left for the next round


def delete(database: Database, name: str) -> str:
    with database.transaction() as connection:
        find_crawl(connection, name)
        crawls.cancel(connection, name)
    # A turn that ends in order passes the site's pacing on to other crawls.
    deadline = time.monotonic() + _DELETE_PATIENCE
    while time.monotonic() < deadline:
        with database.transaction() as connection:
            if not crawls.has_live_turn(connection, name):
                break
        time.sleep(0.1)
    erase_with_bodies(database, name)
    return f"Deleted {name}"
