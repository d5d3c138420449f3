"""`scrape`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Context, Option

from models.errors import PgcrawlError, UsageError
from pgcrawl.cli import flags
from pgcrawl.cli.terminal import say, show_data

_FORMATS = ("markdown", "html", "links", "metadata", "actions", "json")
Render = Annotated[
    str | None,
    Option(metavar="WHEN", help="When to run a page's scripts in Chromium: never, auto or always. Default: auto."),
]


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
    actions: flags.Actions = None,
    load_media: flags.LoadMedia = False,
    timeout: Annotated[float | None, Option(metavar="S", help="Seconds for the whole scrape. Default: 30.")] = None,
    max_bytes: Annotated[
        int | None, Option(metavar="N", help="The largest body, before and after decompression. Default: 20000000.")
    ] = None,
    rate_limit: flags.RateLimit = None,
    ignore_robots: flags.IgnoreRobots = False,
    allow_network: flags.AllowNetwork = None,
    user_agent: flags.UserAgent = None,
    header: Annotated[
        list[str] | None,
        Option(metavar="'NAME: VALUE'", help="A request header. One that may be secret goes only to the URL's site."),
    ] = None,
    auth: Annotated[str | None, Option(metavar="USER[:PASSWORD]", help="Basic auth for the URL's site.")] = None,
    proxy: flags.Proxy = None,
) -> int:
    """Print one page as Markdown, HTML, links or metadata. It is not stored."""
    from pgcrawl.scraping import script

    if format_name not in _FORMATS:
        raise UsageError(f"--format {format_name!r} is unknown: choose from {', '.join(_FORMATS)}")
    if screenshot and not screenshot.parent.is_dir():
        raise UsageError(f"--screenshot {screenshot} is in a folder that does not exist")
    if format_name == "actions" and not actions:
        raise UsageError(
            "--format actions prints what actions give: add --action, like --action 'script document.title'"
        )
    options = {name: value for name, value in context.params.items() if name in script.OPTIONS}
    options |= {"screenshot": screenshot is not None, "auth": flags.with_password(auth)}
    page = script.scrape(url, whole_page=whole_page, select=select, remove=remove, **options)
    about = {name: getattr(page, name) for name in ("url", "status", "content_type", "rendered", "warning")}
    everything = about | {name: getattr(page, name) for name in ("metadata", "markdown", "links", "html")}
    if page.actions or format_name == "actions":
        everything["actions"] = page.actions.as_firecrawl() if page.actions else {}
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
