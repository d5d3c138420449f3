"""`pause`, `resume`, `cancel`, `retry` and `delete`."""

import contextlib
from collections.abc import Iterator
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from models.errors import UsageError
from pgcrawl.cli import flags
from pgcrawl.cli.terminal import say
from pgcrawl.session import open_session

if TYPE_CHECKING:
    from models.database import Connection

OptionalName = Annotated[str | None, Argument(metavar="[NAME]", help="The crawl, as `pgcrawl status` lists it.")]
Domain = Annotated[str | None, Option(metavar="HOST", help="A domain, in every crawl, instead of a crawl.")]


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
        from pgcrawl import controls

        outcome = controls.cancel(connection, crawl)
    say(outcome)


def retry(name: flags.CrawlName) -> None:
    """Give a crawl's failed URLs their attempts back."""
    with _crawl(name) as (connection, crawl):
        from pgcrawl import controls

        outcome = controls.retry(connection, crawl)
    say(outcome)


def delete(name: flags.CrawlName) -> None:
    """Remove a crawl and all that it stored, for good."""
    with open_session() as session:
        from pgcrawl import controls

        outcome = controls.delete(session.database, name)
    say(outcome)
