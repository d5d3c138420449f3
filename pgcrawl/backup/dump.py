"""Writing a backup. An older file is replaced only by a complete one."""

import contextlib
import os
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from models import schema
from models.database import Connection, Database, connection_options, driver_connection, is_pooled
from models.errors import PgcrawlError, UsageError
from models.queries.admin import console, pg_catalog
from models.queries.storage import retention
from models.settings import get_settings
from pgcrawl.atomic import replacing, work_folder
from pgcrawl.backup import checksum, tools
from pgcrawl.backup.archive import MAGIC
from pgcrawl.stack import servers


class Written(NamedTuple):
    size: int
    moved_bodies: int
    extensions: list[str]


def check_writable(path: Path) -> None:
    try:
        parent = path.resolve().parent
        if path.exists() and not path.is_file():
            raise UsageError(f"{path} is {'a folder' if path.is_dir() else 'not a file'}: give the name of a file")
        if path.exists():
            with path.open("rb") as older:
                if older.read(len(MAGIC)) not in (MAGIC, b""):
                    raise UsageError(f"{path} is not a backup, so it is not replaced: give another name")
        if not (parent.is_dir() and os.access(parent, os.W_OK)):
            raise UsageError(f"cannot write {path}: {parent} is not a folder that you can write to")
    except (OSError, RuntimeError) as error:
        raise UsageError(f"cannot write {path}: {getattr(error, 'strerror', error)}") from None


def _is_neons_direct_endpoint(connection: Connection) -> bool:
    """Its proxy greets a client as a pooler does, but gives it a session of its own."""
    own = driver_connection(connection).info
    return own.host.lower().rstrip(".").endswith(".neon.tech") and "-pooler" not in f"{own.host} {own.options}".lower()


def back_up(database: Database, path: Path, *, allow_pooler: bool = False) -> Written:
    with database.transaction() as connection:
        if is_pooled(connection) and not (allow_pooler or _is_neons_direct_endpoint(connection)):
            # It empties its session's search path, and the pooler would pass that session on to a worker.
            raise UsageError(
                "pg_dump cannot go through a pooler: set PGCRAWL_DATABASE_URL to Postgres itself. If this is a plain "
                "proxy, or a pooler in session mode, add --allow-pooler"
            )
        if not schema.current_revision(connection):
            raise PgcrawlError("the database has no pgcrawl tables to back up: check PGCRAWL_DATABASE_URL")
        if path.exists() and path.stat().st_size and not pg_catalog.some_data(connection):
            advice = "check PGCRAWL_DATABASE_URL and PGCRAWL_DATA_DIR, or give another name"
            raise PgcrawlError(f"the database is empty, so {path} is not replaced: {advice}")
        major, moved = pg_catalog.server_major(connection), retention.count_moved(connection)
        extensions = pg_catalog.extensions(connection)
        schemas = (pg_catalog.public_schema(connection), schema.PRIVATE_SCHEMA)
    program = servers.client_program(get_settings(), "pg_dump", major)
    # Bodies are compressed already, so more effort would gain little.
    flags = ["--format=custom", "--compress=1", "--no-password", *(f"--schema={name}" for name in schemas)]
    try:
        with replacing(path.resolve(), private=True) as file, _login() as (address, secrets):
            with tools.running([program, *flags, f"--dbname={address}"], stdout=file, environment=secrets):
                pass
            checksum.append(file)
            return Written(file.tell(), moved, extensions)
    except (OSError, tools.ToolError) as error:
        raise PgcrawlError(
            f"the backup failed, and {path} was not written: {getattr(error, 'strerror', error)}"
        ) from None


@contextlib.contextmanager
def _login() -> Iterator[tuple[str, dict[str, str]]]:
    """The connection string, and variables for its secrets, since others can read a program's arguments."""
    options = connection_options(get_settings().database)
    password, key_password = options.pop("password", None), options.pop("sslpassword", None)
    secrets = {"PGPASSWORD": password} if password else {}
    with contextlib.ExitStack() as cleanup:
        if key_password:  # libpq has no variable for this one
            services = cleanup.enter_context(work_folder(Path(tempfile.gettempdir()))) / "services"
            services.touch(0o600)
            services.write_text(f"[pgcrawl]\nsslpassword={key_password}\n")
            secrets |= {"PGSERVICEFILE": str(services), "PGSERVICE": "pgcrawl"}
        yield console.connection_string(options), secrets
