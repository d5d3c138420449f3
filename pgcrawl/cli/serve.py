"""`serve` and `mcp`."""

import contextlib
import socket
import sys
from collections.abc import Iterator
from typing import TYPE_CHECKING, Annotated

from typer import Context, Option

from models.errors import PgcrawlError, UsageError
from pgcrawl.cli import flags
from pgcrawl.cli.scrape import Render
from pgcrawl.cli.terminal import count, say
from pgcrawl.option_checks import given_options
from pgcrawl.server.policy import SERVED_BYTES, Policy
from pgcrawl.session import open_session
from pgcrawl.stack.protocol import Request

if TYPE_CHECKING:
    from tasks.system.subprocesses import ProcessPool

_PARSER_BYTES = 500 * 10**6
_SHUTDOWN_SECONDS = 30

MaxBytes = Annotated[int, Option(metavar="N", help="The largest body. Unless you give this, crawls allow 20000000.")]
Concurrency = Annotated[int | None, Option(metavar="N", help="Requests at once per domain. Default: 2.")]


def _listen(host: str, port: int, *, has_key: bool) -> socket.socket:
    from tasks.policy.urls import is_loopback

    try:
        family, *_, address = socket.getaddrinfo(host.strip("[]"), port, type=socket.SOCK_STREAM)[0]
        if not (has_key or is_loopback(str(address[0]))):
            raise UsageError(f"--host {host} is open to other machines, so set PGCRAWL_API_KEY to a long random text")
        listener = socket.create_server(address, family=family, backlog=1024)
    except (OSError, UnicodeError) as error:
        raise PgcrawlError(f"cannot listen on {host}, port {port}: {getattr(error, 'strerror', error)}") from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # or each answer's body waits 40 ms
    return listener


def _policy(context: Context) -> Policy:
    given = given_options(
        {name: value for name, value in context.params.items() if name not in ("host", "port", "slots")}
    )
    if (source := context.get_parameter_source("max_bytes")) and source.name == "DEFAULT":
        del given["max_bytes"]
    return Policy(given)


@contextlib.contextmanager
def _serving() -> Iterator["ProcessPool"]:
    """Gives the parsers. On the local stack, crawls run meanwhile."""
    with open_session(Request.SERVE) as session:
        from pgcrawl.scraping.parsing import start_parsers
        from tasks.maintain.sweep import forgetting_hosts
        from tasks.system import platforms, tuning

        session.database.close()
        tuning.raise_open_file_limit()
        platforms.tune_allocator()
        with (
            contextlib.closing(start_parsers(_PARSER_BYTES)) as parsers,
            contextlib.suppress(KeyboardInterrupt),
            forgetting_hosts(),
        ):
            yield parsers


def serve(
    context: Context,
    host: Annotated[
        str, Option(metavar="ADDRESS", help="The address to listen on. Beyond loopback, it needs PGCRAWL_API_KEY.")
    ] = "127.0.0.1",
    port: Annotated[
        int, Option(metavar="N", min=0, max=65535, help="The port to listen on. 0 takes any that is free.")
    ] = 3002,
    slots: Annotated[int, Option(metavar="N", min=1, max=1024, help="Scrapes and maps at once. More get 503.")] = 16,
    render: Render = None,
    load_media: flags.LoadMedia = False,
    max_bytes: MaxBytes = SERVED_BYTES,
    rate_limit: flags.RateLimit = None,
    concurrency: Concurrency = None,
    allow_network: flags.AllowNetwork = None,
    user_agent: flags.UserAgent = None,
    proxy: flags.Proxy = None,
) -> None:
    """Serve the dashboard, Firecrawl's API and metrics. On the local stack, also run the crawls."""
    from models.settings import get_settings

    policy, key = _policy(context), get_settings().api_key
    with _listen(host, port, has_key=key is not None) as listener, _serving() as parsers:
        import uvicorn

        from pgcrawl.server.app import create_app
        from pgcrawl.server.http_protocol import BoundedProtocol
        from tasks.system import tuning

        config = uvicorn.Config(
            create_app(policy, parsers, key, slots),
            log_level="warning",
            ws="websockets-sansio",
            ws_max_size=1024,  # a watcher sends nothing
            http=BoundedProtocol,
            loop="uvloop",
            server_header=False,
            timeout_graceful_shutdown=_SHUTDOWN_SECONDS,
        )
        address, port = listener.getsockname()[:2]
        where = f"http://{f'[{address}]' if ':' in address else address}:{port}"
        say(f"Serving {where}/v2/scrape with {count(slots, 'slot')}, and the dashboard at {where}/")
        tuning.tune_collector()
        uvicorn.Server(config).run([listener])


def mcp(
    context: Context,
    slots: Annotated[int, Option(metavar="N", min=1, max=1024, help="Scrapes and maps at once. More wait.")] = 16,
    render: Render = None,
    load_media: flags.LoadMedia = False,
    max_bytes: MaxBytes = SERVED_BYTES,
    rate_limit: flags.RateLimit = None,
    concurrency: Concurrency = None,
    allow_network: flags.AllowNetwork = None,
    user_agent: flags.UserAgent = None,
    proxy: flags.Proxy = None,
) -> None:
    """Give an AI assistant tools to scrape, crawl and search, by MCP on standard input and output."""
    policy = _policy(context)
    if sys.stdin.isatty():
        say("This command is meant to be started by an MCP client. Ctrl-D ends it.")
    with _serving() as parsers:
        from pgcrawl.mcp import stdio_server

        stdio_server.run(policy, parsers, slots)
