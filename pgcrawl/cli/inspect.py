"""`status`, `why` and `sql`. None of them starts a worker."""

import shutil
import signal
import subprocess
import sys
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from models.errors import PgcrawlError, UsageError
from pgcrawl.cli.terminal import count, say, show, show_table
from pgcrawl.session import open_session

if TYPE_CHECKING:
    from models.database import Database


def status(
    name: Annotated[str | None, Argument(metavar="[NAME]", help="Default: the active and recent crawls.")] = None,
    everything: Annotated[bool, Option("--all", help="Show every crawl, domain and worker.")] = False,
    as_json: Annotated[bool, Option("--json", help="Print it as JSON, with every crawl and worker.")] = False,
) -> None:
    """Show crawls, their domains' limits, the workers, the objectives, and what is wrong."""
    with open_session() as session, session.database.transaction() as connection:
        from pgcrawl.status import active_and_recent, snapshot

        is_brief = name is None and not (everything or as_json)
        chosen, others = active_and_recent(connection) if is_brief else (name, {})
        found = snapshot(connection, chosen, every_domain=everything)
    if as_json:
        import orjson

        print(orjson.dumps(found, option=orjson.OPT_INDENT_2).decode())
    else:
        from pgcrawl.cli.reports import show_status

        show_status(found, others, everything=everything)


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
    no_index: Annotated[
        bool, Option("--no-index", help="Do not first index the pages that `documents` lacks.")
    ] = False,
) -> int:
    """Run SQL on the crawler's database: from -c, from standard input, or in psql."""
    with open_session() as session:
        if command is None and sys.stdin.isatty():
            _mention_waiting_pages(session.database)
            return _psql()
        from models.queries.admin import console

        try:
            script = sys.stdin.buffer.read().decode("utf-8-sig") if command is None else command
        except UnicodeDecodeError:
            raise UsageError("the SQL is not UTF-8 text: save it as UTF-8") from None
        with session.database.transaction() as connection:
            needs_index = console.reads_the_index(connection, script)
        if needs_index:
            if not no_index:
                _catch_up(session.database)
            _mention_waiting_pages(session.database)
        with session.database.transaction() as connection:
            for outcome in console.run(connection, script, sys.stdin.buffer, sys.stdout.buffer):
                if outcome.columns is None or outcome.rows is None:
                    show(outcome.message)
                else:
                    show_table(outcome.columns, outcome.rows)
    return 0


def _catch_up(database: "Database") -> None:
    from models.queries.storage import index
    from pgcrawl.cli.progress import phase
    from tasks.maintain.indexer import catch_up

    with database.transaction() as connection:
        if not index.is_writable(connection):
            return
    with phase("Indexing") as advance:
        for share in catch_up(database, None):
            advance(share)


def _mention_waiting_pages(database: "Database") -> None:
    from models.queries.storage import index

    with database.transaction() as connection:
        waiting = index.count_waiting(connection, None) if index.is_readable(connection) else 0
    if waiting:
        say(f"At least {count(waiting, 'page')} not yet indexed for `documents`: `pgcrawl maintain --once` catches up.")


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
