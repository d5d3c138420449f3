"""The command's entry point, where every expected error becomes one line."""

import gc
import io
import os
import signal
import sys
from typing import Annotated

import typer

from models.errors import PgcrawlError
from pgcrawl.cli import browser, canary, control, crawl, data, debug, inspect, keep, logs, operate, scrape, serve
from pgcrawl.cli.terminal import say

INTERRUPTED = 130

app = typer.Typer(add_completion=False, rich_markup_mode=None, pretty_exceptions_enable=False)
for command in (
    *(crawl.crawl, crawl.demo, scrape.scrape, serve.serve, serve.mcp),
    *(inspect.status, inspect.why, logs.logs, inspect.sql, canary.canary),
    *(debug.shell, debug.parse),
    *(data.export, data.reextract, data.search),
    *(control.pause, control.resume, control.cancel, control.retry, control.delete),
    *(operate.up, operate.down, operate.migrate, operate.worker, operate.maintain, browser.browser),
    *(keep.backup, keep.restore, keep.grant),
):
    app.command()(command)


@app.callback(invoke_without_command=True)
def overview(
    context: typer.Context, version: Annotated[bool, typer.Option("--version", help="Show the version.")] = False
) -> None:
    """A web crawler that keeps its state in Postgres. Try `pgcrawl demo`."""
    if version:
        from models.version import VERSION

        print(f"pgcrawl {VERSION}")
        raise typer.Exit
    if context.invoked_subcommand is None:
        print(context.get_help())


def run() -> int:
    try:
        return int(app(prog_name="pgcrawl", standalone_mode=False) or 0)
    except PgcrawlError as error:
        say(f"pgcrawl: {error}")
        return error.exit_status
    except (KeyboardInterrupt, typer.Abort):
        return INTERRUPTED
    except SystemExit as ending:
        if isinstance(ending.__context__, BrokenPipeError):  # Typer turns it into a status of 1
            raise ending.__context__ from None
        raise
    except typer.TyperException as error:
        context = getattr(error, "ctx", None)
        message = " ".join(error.format_message().split()).rstrip(".")
        say(f"pgcrawl: {message} (see `{context.command_path if context else 'pgcrawl'} --help`)")
        return 2


def main() -> None:
    gc.set_threshold(20_000)  # a short command would spend a fifth of its time searching its imports for garbage
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.default_int_handler)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # as on standard error
    try:
        if any(0xD800 <= ord(character) <= 0xDFFF for argument in sys.argv for character in argument):
            say("pgcrawl: an argument is not valid text in this terminal's encoding: use UTF-8")
            sys.exit(2)
        status = run()
        sys.stdout.flush()
    except BrokenPipeError:
        # The reader, like `head`, has all that it wants.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        status = 0
    gc.freeze()
    sys.exit(status)
