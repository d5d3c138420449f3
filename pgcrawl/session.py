"""A command's way to the database: the local stack, or the one in PGCRAWL_DATABASE_URL."""

import contextlib
from collections.abc import Iterator
from typing import TYPE_CHECKING, NamedTuple

from models.errors import PgcrawlError
from pgcrawl.stack.protocol import Request

if TYPE_CHECKING:
    from models.database import Database
    from pgcrawl.stack.client import LocalStack


class Session(NamedTuple):
    database: "Database"
    stack: "LocalStack | None"


@contextlib.contextmanager
def open_session(request: Request = Request.DATABASE, *, any_schema: bool = False) -> Iterator[Session]:
    from models.settings import get_settings
    from pgcrawl.stack.client import LocalStack

    settings = get_settings()
    stack = LocalStack(settings) if settings.is_local else None
    with contextlib.ExitStack() as cleanup:
        if stack:
            cleanup.callback(stack.leave)
            stack.ask(request)

        from models.database import DATABASE_ERRORS, Database, describe
        from models.schema import require_current, require_reachable

        if stack:
            stack.wait()
        database = Database()
        cleanup.callback(database.close)
        try:
            (require_reachable if any_schema else require_current)()
            yield Session(database, stack)
        except DATABASE_ERRORS as error:
            raise PgcrawlError(f"the database answered: {describe(error)}") from None
