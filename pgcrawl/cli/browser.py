"""`browser`."""

import contextlib
import socket
from typing import Annotated

from typer import Option

from models.errors import PgcrawlError, UsageError
from models.options import duration
from pgcrawl.cli.terminal import say
from pgcrawl.session import open_session
from tasks.policy.urls import is_loopback

_OUTSIDE_TABS = 4


def _advertised(host: str) -> str:
    """For `0.0.0.0`, the address that the database sees: a clone of this machine then needs no setting of its own."""
    from models.database import shared_database
    from models.queries.scheduling import browsers

    if host not in ("0.0.0.0", "::"):
        return host
    with shared_database() as database, database.transaction() as connection:
        own = browsers.own_address(connection)
    return own if own and not is_loopback(own) and (host == "::" or ":" not in own) else socket.gethostname()


def browser(
    host: Annotated[str | None, Option(metavar="ADDRESS", help="The address to listen on. Default: 127.0.0.1.")] = None,
    port: Annotated[
        int | None,
        Option(
            metavar="N",
            min=1,
            max=65534,
            help="The port to listen on. It uses the next one too. Default: any that is free.",
        ),
    ] = None,
    advertise: Annotated[
        str | None, Option(metavar="HOST", help="Where workers reach it. Default: the address that Postgres sees.")
    ] = None,
    tabs: Annotated[
        int | None, Option(metavar="N", min=1, max=1000, help="Pages to render at once. Default: by memory and cores.")
    ] = None,
    max_age: Annotated[str | None, Option(metavar="AGE", help="Replace the browser at this age. Default: 30m.")] = None,
    max_pages: Annotated[
        int | None, Option(metavar="N", min=1, help="Replace the browser after this many pages. Default: 2000.")
    ] = None,
    max_memory: Annotated[
        int | None,
        Option(metavar="MB", min=1, help="Replace the browser when it uses this much. Default: by its tabs."),
    ] = None,
    endpoint: Annotated[
        str | None,
        Option(
            metavar="URL", envvar="PGCRAWL_BROWSER_ENDPOINT", help="Register this CDP or Playwright server instead."
        ),
    ] = None,
) -> None:
    """Run a browser that workers render pages in."""
    from tasks.render.machine import why_no_playwright

    if problem := why_no_playwright():
        raise PgcrawlError(problem)
    from pgcrawl.browser import node, remote

    if endpoint is not None:
        remote.host_of(endpoint)
        if any(flag is not None for flag in (host, port, advertise, max_age, max_pages, max_memory)):
            raise UsageError("--endpoint names a browser that runs already, so only --tabs goes with it")
    if (age := duration(max_age) if max_age else None) in (None, 0) and max_age is not None:
        raise UsageError(f"--max-age {max_age!r} is wrong: write it like 30m or 2h")
    host = (host or "127.0.0.1").strip("[]")
    with open_session() as session, contextlib.suppress(KeyboardInterrupt):
        session.database.close()

        def goes_on() -> bool:
            if session.stack:
                session.stack.check()
            return True

        if endpoint is not None:
            remote.keep_registered(endpoint, tabs or _OUTSIDE_TABS, goes_on, say)
            return
        reached_at = (advertise or _advertised(host)).strip("[]")
        limits = node.Limits.here(tabs, age, max_pages, max_memory and max_memory * 10**6)
        address = node.Address(host, port or 0, f"[{reached_at}]" if ":" in reached_at else reached_at)
        if is_loopback(reached_at) and not session.stack:
            say("Only workers on this machine can reach it. For others, add --host 0.0.0.0.")
        node.Node(node.describe_node("node", reached_at, "playwright", limits.tabs), address, limits, say).run(goes_on)
