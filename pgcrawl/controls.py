"""The changes that both the command line and the dashboard can make."""

import shlex
from typing import Any

from models.database import Connection
from models.errors import UsageError
from models.queries.admin import crawls
from models.queries.reporting import report
from tasks.policy.urls import normalise


def domain_named(host: str) -> str | None:
    url = normalise(host) or normalise(f"http://{host}/")
    return url.domain if url else None


def pause(connection: Connection, crawl: Any) -> str:
    if crawl.state == "cancelled":
        raise UsageError(f"{crawl.name} is cancelled, so there is nothing to pause")
    crawls.pause(connection, crawl.name)
    return f"Paused {crawl.name}"


def go_on(connection: Connection, crawl: Any) -> list[str]:
    """Returns what else there is to know."""
    # A command that is watching the crawl keeps it, so that its Ctrl-C still stops it.
    crawls.resume(connection, crawl.name, detach=not crawl.attended)
    if report.list_workers(connection):
        return []
    return [f"No worker is running. Go on with: pgcrawl crawl --name {shlex.quote(crawl.name)}"]


def resume(connection: Connection, crawl: Any) -> str:
    if crawl.state == "finished":
        return f"{crawl.name} has finished. Start its next run with: pgcrawl crawl --name {shlex.quote(crawl.name)}"
    return "\n".join([*go_on(connection, crawl), f"Resumed {crawl.name}"])
