"""`pause`, `resume`, `cancel`, `retry` and `delete`."""

import contextlib
import shlex
import time
from collections.abc import Iterator
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from models.errors import UsageError
from pgcrawl.cli import flags
from pgcrawl.cli.terminal import count, say
from pgcrawl.session import open_session

if TYPE_CHECKING:
    from models.database import Connection

OptionalName = Annotated[str | None, Argument(metavar="[NAME]", help="The crawl, as `pgcrawl status` lists it.")]
Domain = Annotated[str | None, Option(metavar="HOST", help="A domain, in every crawl, instead of a crawl.")]
_DELETE_PATIENCE = 10.0


@contextlib.contextmanager
def _crawl(name: str) -> Iterator[tuple["Connection", Any]]:
    with open_session() as session, session.database.transaction() as connection:
        from pgcrawl.status import find_crawl

        yield connection, find_crawl(connection, name)


def _set_paused(name: str | None, host: str | None, *, paused: bool) -> None:
    if (name is None) == (host is None):
        raise UsageError("give either a crawl's name or --domain HOST")
    from models.queries.admin import crawls
    from pgcrawl import controls

    if name is not None:
        with _crawl(name) as (connection, crawl):
            outcome = (controls.pause if paused else controls.resume)(connection, crawl)
    elif domain := controls.domain_named(f"{host}"):
        with open_session() as session, session.database.transaction() as connection:
            crawls.change_domain(connection, domain, {"paused": paused})
        outcome = f"{'Paused' if paused else 'Resumed'} the domain {domain}"
    else:
        raise UsageError(f"--domain {host!r} is not a host name: write it like example.com")
    say(outcome)


def pause(name: OptionalName = None, domain: Domain = None) -> None:
    """Stop sending requests for a crawl, or to a domain, until `resume`."""
    _set_paused(name, domain, paused=True)


def resume(name: OptionalName = None, domain: Domain = None) -> None:
    """Let a paused, interrupted or cancelled crawl, or a paused domain, go on."""
    _set_paused(name, domain, paused=False)


def cancel(name: flags.CrawlName) -> None:
    """End a crawl's run. Its results stay, and the URLs that are left are skipped."""
    with _crawl(name) as (connection, crawl):
        from models.queries.admin import crawls
        from models.queries.frontier import requeue
        from models.reasons import Reason

        if crawl.state == "finished" and not crawl.recrawl_seconds:
            say(f"{name} has already finished")
            return
        crawls.cancel(connection, name)
        requeue.skip_pending(connection, name, Reason.CANCELLED)  # beat skips the rest
    say(f"Cancelled {name}")


def retry(name: flags.CrawlName) -> None:
    """Give a crawl's failed URLs their attempts back."""
    with _crawl(name) as (connection, crawl):
        from models.queries.admin import crawls
        from pgcrawl.controls import go_on

        if crawl.state == "cancelled":
            raise UsageError(f"{name} is cancelled: run `pgcrawl resume {shlex.quote(name)}` first")
        retried = crawls.retry(connection, name)
        if retried and crawl.state != "paused":
            for remark in go_on(connection, crawl):
                say(remark)
    say(f"{count(retried, 'failed URL')} of {name} will be tried again")


def erase(connection: "Connection", name: str) -> None:
    """Objects go first, so that a store which cannot be reached leaves the rows that point at them."""
    from models.queries.admin import crawls
    from models.queries.storage import index, retention
    from models.settings import get_settings
    from tasks.spider import registry
    from tasks.system import bodystore

    index.lock(connection, name)
    for location in retention.locations(connection, name):
        bodystore.remove(location)
    crawls.delete_crawl(connection, name)
    if get_settings().is_local:
        registry.forget(name)


def delete(name: flags.CrawlName) -> None:
    """Remove a crawl and all that it stored, for good."""
    with open_session() as session:
        from models.queries.admin import crawls
        from pgcrawl.status import find_crawl

        with session.database.transaction() as connection:
            find_crawl(connection, name)
            crawls.cancel(connection, name)
        # A turn that ends in order passes the site's pacing on to other crawls.
        deadline = time.monotonic() + _DELETE_PATIENCE
        while True:
            with session.database.transaction() as connection:
                if not crawls.has_live_turn(connection, name) or time.monotonic() > deadline:
                    erase(connection, name)
                    break
            time.sleep(0.1)
    say(f"Deleted {name}")
