"""Restoring a backup: all of it, or nothing."""

import contextlib
import logging
import shutil
import signal
import time
from collections.abc import Callable, Iterator

from models import schema
from models.database import DATABASE_ERRORS, Connection, Database, describe, is_disk_full
from models.errors import PgcrawlError, UsageError
from models.queries.admin import pg_catalog, restore, roles
from models.settings import get_settings
from pgcrawl.backup.archive import Archive

_LOCK_SECONDS = 20
_LOOK_SECONDS = 0.1
_NO_ROOM = "the database's disk has no room for the old data and the new together"

# It would log a second error for a COPY that the first has ended.
logging.getLogger("psycopg").addHandler(logging.NullHandler())


def load(database: Database, archive: Archive, advance: Callable[[float], None], *, replace: bool) -> None:
    is_committing = False
    try:
        with contextlib.ExitStack() as until_committed, database.transaction() as connection:
            schema.require_fit_server(connection)
            _check_target(connection, replace)  # a refusal need not hold up the workers
            restore.lock_all(connection, _LOCK_SECONDS)
            _replace_all(connection, archive, advance, is_migrated=_check_target(connection, replace))
            until_committed.enter_context(_uninterrupted())
            is_committing = True
    except DATABASE_ERRORS as error:
        cause = _NO_ROOM if is_disk_full(error) else describe(error)
        if is_committing:
            raise PgcrawlError(f"the restore's commit may have failed ({cause}): see `pgcrawl status`") from None
        raise PgcrawlError(f"the restore failed, and nothing was changed: {cause}") from None


def _check_target(connection: Connection, replace: bool) -> bool:
    """Returns whether it has pgcrawl's tables."""
    if not schema.current_revision(connection):
        if found := pg_catalog.foreign_object(connection, is_migrated=False):
            raise UsageError(f"the database is not pgcrawl's, for it has the {found}: restore into one of its own")
        return False
    if not replace and (found := pg_catalog.some_data(connection)):
        raise UsageError(f"the database is not empty ({found}): add --replace to discard all that it holds")
    return True


def _replace_all(
    connection: Connection, archive: Archive, advance: Callable[[float], None], *, is_migrated: bool
) -> None:
    grants = restore.grants(connection)
    if is_migrated:
        restore.keep_pacing(connection)
    owner = restore.owner(connection)
    if casualties := restore.drop_all(connection):
        raise PgcrawlError(f"{casualties[0]} depends on what would be replaced, so nothing was changed")
    with restore.acting_as(connection, owner):
        restore.load_definitions(connection, archive.tables())
        with contextlib.closing(archive.rows()) as rows:
            restore.load_rows(connection, _watched(rows, lambda: advance(archive.share_read())))
        # The triggers come after the rows, so the tallies count no URL twice.
        restore.load_definitions(connection, archive.indexes_and_triggers())
        if schema.current_revision(connection) != archive.revision:
            raise UsageError(f"{archive.path} has its tables in a schema that is not first in this search path")
        if archive.revision < schema.REVISION:
            schema.upgrade(connection=connection)
    restore.analyze(connection)
    restore.forget_processes(connection)
    if is_migrated:
        restore.apply_pacing(connection)
    restore.grant_again(connection, grants)
    roles.close_to_the_web(connection)


def _watched(rows: Iterator[bytes], report: Callable[[], None]) -> Iterator[bytes]:
    look_at = 0.0
    for row in rows:
        if (now := time.monotonic()) >= look_at:
            look_at = now + _LOOK_SECONDS
            report()
        yield row


def require_room() -> None:
    """Postgres shuts down when it cannot write its log, so on the local stack a restore stops short of that."""
    settings = get_settings()
    if settings.is_local and shutil.disk_usage(settings.data_dir).free < settings.min_free_disk_mb * 10**6:
        raise PgcrawlError(f"the restore failed, and nothing was changed: {_NO_ROOM}")


@contextlib.contextmanager
def _uninterrupted() -> Iterator[None]:
    """So that a command which reports an interruption has changed nothing."""
    before = {number: signal.signal(number, signal.SIG_IGN) for number in (signal.SIGINT, signal.SIGTERM)}
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
