"""`backup`, `restore` and `grant`."""

import contextlib
import os
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from models.errors import PgcrawlError, UsageError
from pgcrawl.advice import crawl_again
from pgcrawl.cli.progress import phase
from pgcrawl.cli.terminal import count, say
from pgcrawl.session import open_session

if TYPE_CHECKING:
    from models.database import Connection

_BODIES_TRIED = 20
_LONGEST_ROLE = 63


def _path(file: str) -> Path:
    if file in ("", "-"):
        raise UsageError("a backup needs the name of a file, and cannot go through a pipe")
    return Path(os.path.expanduser(file))  # noqa: PTH111 (that one raises)


def backup(
    file: Annotated[str, Argument(metavar="FILE", help="It is replaced once the new one is whole.")],
    allow_pooler: Annotated[
        bool, Option("--allow-pooler", help="The connection goes through a proxy, or a pooler in session mode.")
    ] = False,
) -> None:
    """Save every crawl to a file. They may go on running."""
    from pgcrawl.backup import dump

    dump.check_writable(path := _path(file))
    with open_session(any_schema=True) as session:
        written = dump.back_up(session.database, path, allow_pooler=allow_pooler)
    say(f"Wrote {path}, of {written.size / 10**6:,.1f} MB. Keep it private: it has the crawls' credentials.")
    if written.moved_bodies:
        say(f"It lacks the bodies in the body store ({written.moved_bodies:,}), so copy the store too.")
    if written.extensions:
        say(f"It lacks the extensions, so create them in a new database first: {', '.join(written.extensions)}.")


def restore(
    file: Annotated[str, Argument(metavar="FILE", help="From `pgcrawl backup`.")],
    replace: Annotated[bool, Option("--replace", help="Discard all that the database holds.")] = False,
) -> None:
    """Bring a backup back: all of it, or nothing."""
    from models.schema import REVISION
    from pgcrawl.backup.archive import Archive
    from pgcrawl.backup.load import load, require_room

    with contextlib.closing(Archive(_path(file))) as archive, open_session(any_schema=True) as session:
        try:
            with phase("Restoring") as advance:

                def watch(share: float) -> None:
                    require_room()
                    advance(share)

                load(session.database, archive, watch, replace=replace)
        except KeyboardInterrupt:
            say("Interrupted. Nothing was changed.")
            raise
        migrated = f", and migrated it from version {archive.revision}" if archive.revision < REVISION else ""
        say(f"Restored {archive.path}{migrated}")
        with session.database.transaction() as connection:
            _show_crawls(connection)
            _check_body_store(connection)


def _show_crawls(connection: "Connection") -> None:
    from models.queries.reporting import report
    from models.settings import get_settings
    from pgcrawl.status import url_counts
    from tasks.spider import registry

    is_local = get_settings().is_local
    for crawl in report.list_crawls(connection):
        urls = url_counts(crawl)
        if crawl.name == "default" and not any(urls.values()):
            continue
        line = f"  {crawl.name}: {crawl.state}, {count(urls['done'], 'page')} stored, {urls['pending']:,} to go"
        if is_local and crawl.spider and urls["pending"] and not registry.read(registry.crawl_key(crawl.name)):
            line += f". Its spider {crawl.spider} is not in a backup: run its `pgcrawl crawl --spider` command again"
        elif crawl.state == "interrupted" or (is_local and crawl.state == "running"):
            line += f". Go on with: {crawl_again(crawl.name)}"
        say(line)


def _check_body_store(connection: "Connection") -> None:
    from models.queries.storage.retention import some_locations
    from tasks.system import bodystore

    try:
        for location in some_locations(connection, _BODIES_TRIED):
            bodystore.read_body(None, location)
    except bodystore.BodyStoreError as error:
        say(f"Some bodies are in a body store, which has to be put back too: {error}")


def grant(
    role: Annotated[str, Argument(metavar="ROLE", help="It is created if there is none.")],
    revoke: Annotated[bool, Option("--revoke", help="Take these rights away again.")] = False,
) -> None:
    """Let a database role insert seeds and read results, but see no credentials and change nothing."""
    if not 0 < len(role.encode()) <= _LONGEST_ROLE or role.lower() in ("public", "none") or role.startswith("pg_"):
        raise UsageError(f"{role!r} cannot be a role's name: choose one of your own, of up to {_LONGEST_ROLE} bytes")
    with open_session() as session, session.database.transaction() as connection:
        from models.queries.admin import roles

        if not roles.owns_tables(connection):
            raise PgcrawlError("only the tables' owner can grant rights: put that role in PGCRAWL_DATABASE_URL")
        found = roles.find(connection, role)
        if found and found.is_mighty:
            raise UsageError(f"{role} owns the tables or administers the server, so it cannot be limited")
        if revoke:
            if not found:
                raise UsageError(f"there is no role {role}")
            roles.revoke(connection, role)
        else:
            _grant(connection, role, exists=found is not None)
    say(f"{role} may no longer seed or read" if revoke else f"{role} may now seed and read")
    if not found:
        say(f"The role is new and has no password. Set one in `pgcrawl sql` with: \\password {role}")


def _grant(connection: "Connection", role: str, *, exists: bool) -> None:
    from models.database import DATABASE_ERRORS, describe
    from models.queries.admin import roles

    if not exists:
        try:
            roles.create(connection, role)
        except DATABASE_ERRORS as error:
            raise PgcrawlError(f"cannot create {role} ({describe(error)}): have an administrator create it") from None
    roles.grant(connection, role)
    if right := roles.excess(connection, role):
        raise UsageError(f"{role} already has more rights, like {right}: revoke them, or choose another role")
    if missing := roles.missing_way_in(connection, role):
        raise PgcrawlError(f"{role} cannot reach the tables: have an administrator run {missing[0]} TO {role}")
