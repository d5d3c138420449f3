"""The command's entry point, where every expected error becomes one line."""

import gc
import io
import os
import signal
import sys
from collections.abc import Callable
from typing import Annotated

import typer

from models.errors import PgcrawlError
from pgcrawl.cli import audit, browser, canary, control, crawl, data, debug, inspect, keep, logs, operate, scrape, serve
from pgcrawl.cli.help_layout import Command, Overview
from pgcrawl.cli.terminal import say

INTERRUPTED = 130

# Each command also has examples, in help_text.py.
_GROUPS: dict[str, list[Callable[..., object]]] = {
    "Fetch pages": [crawl.crawl, scrape.scrape, audit.audit, crawl.demo],
    "Use the results": [data.export, data.search, inspect.sql],
    "See what happened": [inspect.status, inspect.why, logs.logs],
    "Control a crawl": [control.pause, control.resume, control.cancel, control.retry, control.delete],
    "Work on a spider": [debug.shell, debug.parse, data.reextract],
    "Run a service": [serve.serve, serve.mcp, operate.up, operate.down],
    "Run a cluster": [operate.worker, browser.browser, operate.maintain, canary.canary],
    "Look after the database": [operate.migrate, keep.backup, keep.restore, keep.grant],
}

app = typer.Typer(cls=Overview, add_completion=False, rich_markup_mode=None, pretty_exceptions_enable=False)
for heading, commands in _GROUPS.items():
    for command in commands:
        app.command(cls=Command, rich_help_panel=heading)(command)


@app.callback(invoke_without_command=True)
def overview(
    context: typer.Context, version: Annotated[bool, typer.Option("--version", help="Show the version.")] = False
) -> None:
    """A web crawler that keeps its state in Postgres."""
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
