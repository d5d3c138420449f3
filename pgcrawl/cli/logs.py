"""`logs`, and the same lines during `crawl --verbose`."""

import sys
import time
from collections.abc import Iterator
from typing import TYPE_CHECKING, Annotated

from typer import Option

from models.errors import PgcrawlError
from pgcrawl.cli import flags
from pgcrawl.cli.terminal import say, show
from pgcrawl.session import open_session

if TYPE_CHECKING:
    from models.database import Database

_POLL_SECONDS = 0.25


class LogReader:
    def __init__(self, database: "Database", crawl: str, *, from_now: bool = False) -> None:
        from models.queries.storage import spider_logs

        self._database, self._crawl, self.last_id = database, crawl, 0
        if from_now:
            with database.transaction() as connection:
                self.last_id = spider_logs.last_id(connection, crawl)

    def new_lines(self) -> Iterator[str]:
        """Up to those that there are now. An entry's later lines are indented, so none can pass for another entry."""
        from models.queries.storage import spider_logs

        with self._database.transaction() as connection:
            end = spider_logs.last_id(connection, self._crawl)
        while self.last_id < end:
            with self._database.transaction() as connection:
                rows = spider_logs.read(connection, self._crawl, self.last_id)
            self.last_id = rows[-1].id if rows else end
            for row in rows:
                when, text = row.logged_at.astimezone(), row.message.replace("\n", "\n    ")
                yield f"{when:%Y-%m-%d %H:%M:%S} {row.level:<7} {row.url or '-'}  {text}"


def logs(
    name: flags.CrawlName,
    follow: Annotated[bool, Option("--follow", "-f", help="Go on with new lines until the run is over.")] = False,
) -> None:
    """Show what a crawl's spider printed or logged, and its tracebacks."""
    with open_session() as session:
        from models.queries.admin import roles
        from pgcrawl import status

        with session.database.transaction() as connection:
            if not roles.reads_private_tables(connection):
                raise PgcrawlError("a log may hold secrets, so this role may not read it: connect as the tables' owner")
        reader = LogReader(session.database, name)
        while True:
            with session.database.transaction() as connection:
                crawl = status.find_crawl(connection, name)
            for line in reader.new_lines():
                show(line)
            sys.stdout.flush()
            if not follow or status.is_over(crawl) or crawl.state == "interrupted":
                break
            time.sleep(_POLL_SECONDS)
    if not reader.last_id:
        say(f"The spider of {name} has printed nothing." if crawl.spider else f"{name} has no spider, and so no log.")
