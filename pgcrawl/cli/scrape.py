"""`scrape` and `serve`."""

import contextlib
import socket
from pathlib import Path
from typing import Annotated

from typer import Argument, Context, Option

from models.errors import PgcrawlError, UsageError
from models.options import CrawlOptions
from pgcrawl.cli import flags
from pgcrawl.cli.terminal import count, say, show_data
from pgcrawl.option_checks import given_options
from pgcrawl.session import open_session

_FORMATS = ("markdown", "html", "links", "metadata", "json")
_SERVED_BYTES, _PARSER_BYTES = 5_000_000, 500 * 10**6
_SHUTDOWN_SECONDS = 30
Render = Annotated[str | None, Option(metavar="WHEN", help="never, auto or always. Default: auto.")]


def scrape(
    context: Context,
    url: Annotated[str, Argument(metavar="URL")],
    format_name: Annotated[str, Option("--format", metavar="F", help=f"One of {', '.join(_FORMATS)}.")] = "markdown",
    whole_page: flags.WholePage = False,
    select: flags.Select = None,
    remove: flags.Remove = None,
    render: Render = None,
    wait_for: flags.WaitFor = None,
    scroll: flags.Scroll = None,
    screenshot: Annotated[Path | None, Option(metavar="FILE", dir_okay=False, help="Render, and save a PNG.")] = None,
    load_media: flags.LoadMedia = False,
    timeout: Annotated[float | None, Option(metavar="S", help="For the whole scrape. Default: 30.")] = None,
    max_bytes: Annotated[int | None, Option(metavar="N", help="The largest body. Default: 20000000.")] = None,
    rate_limit: flags.RateLimit = None,
    ignore_robots: flags.IgnoreRobots = False,
    allow_network: flags.AllowNetwork = None,
    user_agent: flags.UserAgent = None,
    header: Annotated[list[str] | None, Option(metavar="'NAME: VALUE'", help="For the URL's site.")] = None,
    auth: Annotated[str | None, Option(metavar="USER[:PASSWORD]", help="Basic auth for the URL's site.")] = None,
    proxy: flags.Proxy = None,
) -> int:
    """Print one page as Markdown, HTML, links or metadata. It is not stored."""
    from pgcrawl.scraping import script

    if format_name not in _FORMATS:
        raise UsageError(f"--format {format_name!r} is unknown: choose from {', '.join(_FORMATS)}")
    if screenshot and not screenshot.parent.is_dir():
        raise UsageError(f"--screenshot {screenshot} is in a folder that does not exist")
    options = {name: value for name, value in context.params.items() if name in script.OPTIONS}
    options |= {"screenshot": screenshot is not None, "auth": flags.with_password(auth)}
    page = script.scrape(url, whole_page=whole_page, select=select, remove=remove, **options)
    about = {name: getattr(page, name) for name in ("url", "status", "content_type", "rendered", "warning")}
    everything = about | {name: getattr(page, name) for name in ("metadata", "markdown", "links", "html")}
    show_data({**everything, "json": everything, "links": "\n".join(page.links)}[format_name])
    if page.warning:
        say(f"pgcrawl: warning: {page.warning}")
    if page.status >= 400:
        raise PgcrawlError(f"the site answered HTTP {page.status}")
    if screenshot and page.screenshot:
        _save(screenshot, page.screenshot)
    return int(bool(screenshot and not page.screenshot))


def _save(file: Path, picture: bytes) -> None:
    try:
        file.write_bytes(picture)
    except OSError as error:
        raise PgcrawlError(f"cannot write {file}: {error.strerror}") from None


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


def serve(
    context: Context,
    host: Annotated[str, Option(metavar="ADDRESS", help="Beyond loopback, it needs PGCRAWL_API_KEY.")] = "127.0.0.1",
    port: Annotated[int, Option(metavar="N", min=0, max=65535, help="0 takes any that is free.")] = 3002,
    slots: Annotated[int, Option(metavar="N", min=1, max=1024, help="Scrapes at once. More get 503.")] = 16,
    render: Render = None,
    load_media: flags.LoadMedia = False,
    max_bytes: Annotated[int, Option(metavar="N", help="The largest body.")] = _SERVED_BYTES,
    rate_limit: flags.RateLimit = None,
    concurrency: Annotated[int | None, Option(metavar="N", help="Requests at once per domain. Default: 2.")] = None,
    allow_network: flags.AllowNetwork = None,
    user_agent: flags.UserAgent = None,
    proxy: flags.Proxy = None,
) -> None:
    """Serve the dashboard, Prometheus metrics, and the scrape API in Firecrawl's protocol."""
    from models.settings import get_settings

    given = given_options(
        {name: value for name, value in context.params.items() if name not in ("host", "port", "slots")}
    )
    defaults, key = CrawlOptions(**{"render": "auto", **given}), get_settings().api_key
    with _listen(host, port, has_key=key is not None) as listener, open_session() as session:
        import uvicorn

        from pgcrawl.scraping.parsing import start_parsers
        from pgcrawl.server.app import create_app
        from tasks.maintain.sweep import forgetting_hosts
        from tasks.system import tuning

        session.database.close()
        tuning.raise_open_file_limit()
        tuning.tune_allocator()
        address, port = listener.getsockname()[:2]
        with contextlib.closing(start_parsers(_PARSER_BYTES)) as parsers, contextlib.suppress(KeyboardInterrupt):
            app = create_app(defaults, parsers, key, slots)
            # Unlike httptools, h11 limits the size of a request's headers.
            config = uvicorn.Config(
                app,
                log_level="warning",
                ws="none",
                http="h11",
                server_header=False,
                timeout_graceful_shutdown=_SHUTDOWN_SECONDS,
            )
            where = f"http://{f'[{address}]' if ':' in address else address}:{port}"
            say(f"Serving {where}/v2/scrape with {count(slots, 'slot')}, and the dashboard at {where}/")
            with forgetting_hosts():
                uvicorn.Server(config).run([listener])
