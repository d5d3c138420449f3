"""`status`, `why` and `sql`. None of them starts a worker."""

import shutil
import signal
import subprocess
import sys
from typing import Annotated

from typer import Argument, Option

from models.errors import PgcrawlError, UsageError
from pgcrawl.cli.terminal import show, show_table
from pgcrawl.session import open_session


def status(
    name: Annotated[str | None, Argument(metavar="[NAME]", help="Default: every crawl.")] = None,
    as_json: Annotated[bool, Option("--json", help="Print it as JSON.")] = False,
) -> None:
    """Show crawls, their domains' limits, the workers, the objectives, and what is wrong."""
    with open_session() as session, session.database.transaction() as connection:
        from pgcrawl.status import snapshot

        found = snapshot(connection, name)
    if as_json:
        import orjson

        print(orjson.dumps(found, option=orjson.OPT_INDENT_2).decode())
    else:
        from pgcrawl.cli.reports import show_status

        show_status(found)


def why(url: Annotated[str, Argument(metavar="URL", help="In any spelling.")]) -> int:
    """Say whether a URL was fetched and, if not, why."""
    with open_session() as session, session.database.transaction() as connection:
        from pgcrawl.cli.reports import show_story
        from pgcrawl.why import in_no_crawl, stories

        found = stories(connection, url)
    if not found:
        show(in_no_crawl(url))
    for story in found:
        show_story(story)
    return 0 if found else 1


def sql(
    command: Annotated[str | None, Option("--command", "-c", metavar="STATEMENT", help="Run this and exit.")] = None,
) -> int:
    """Run SQL on the crawler's database: from -c, from standard input, or in psql."""
    with open_session() as session:
        if command is None and sys.stdin.isatty():
            return _psql()
        from models.queries.admin import console

        try:
            script = sys.stdin.buffer.read().decode("utf-8-sig") if command is None else command
        except UnicodeDecodeError:
            raise UsageError("the SQL is not UTF-8 text: save it as UTF-8") from None
        with session.database.transaction() as connection:
            for outcome in console.run(connection, script, sys.stdin.buffer, sys.stdout.buffer):
                if outcome.columns is None or outcome.rows is None:
                    show(outcome.message)
                else:
                    show_table(outcome.columns, outcome.rows)
    return 0


def _psql() -> int:
    from models.queries.admin.console import without_password
    from models.settings import get_settings
    from pgcrawl.stack.servers import postgres_folder

    settings = get_settings()
    program = shutil.which("psql", path=postgres_folder(settings)) if settings.is_local else None
    if not (program := program or shutil.which("psql")):
        raise PgcrawlError("psql is not installed: install it, or pass a statement with -c")
    address, password = without_password(settings.database)
    environment = settings.environment() | ({"PGPASSWORD": password} if password else {})
    signal.signal(signal.SIGINT, lambda *_: None)  # Ctrl-C is for psql's query
    return subprocess.call([program, address], env=environment)
