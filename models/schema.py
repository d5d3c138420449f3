"""Which migration the database is at, and bringing it up to date."""

from pathlib import Path

from sqlalchemy import Connection, text

from models.database import DATABASE_ERRORS, connect, describe, is_refusal
from models.errors import PgcrawlError
from models.settings import get_settings

PRIVATE_SCHEMA = "engine"
VERSION_TABLE = "pgcrawl_version"
REVISION = 16  # the newest migration; a constant, because loading Alembic to ask takes most of a second
OLDEST_POSTGRES = 15


def migrations_folder() -> Path:
    in_wheel = Path(__file__).parent / "_migrations"
    return in_wheel if in_wheel.is_dir() else Path(__file__).parents[1] / "migrations"


def current_revision(connection: Connection) -> int:
    if connection.scalar(text(f"SELECT to_regclass('{VERSION_TABLE}')")) is None:
        return 0
    return int(connection.scalar(text(f"SELECT version_num FROM {VERSION_TABLE}")) or 0)


def _reach(url: str | None) -> Connection:
    try:
        return connect(url)
    except DATABASE_ERRORS as error:
        if get_settings().is_local:
            advice = "start the local stack with `pgcrawl up`, or set PGCRAWL_DATABASE_URL"
        else:
            advice = "check PGCRAWL_DATABASE_URL, and that Postgres is running"
        raise PgcrawlError(f"cannot reach the database ({describe(error)}): {advice}") from None


def require_reachable() -> None:
    _reach(None).close()


def require_current(url: str | None = None) -> None:
    """A newer schema passes: the previous release's workers keep running through an upgrade."""
    with _reach(url) as connection:
        found = current_revision(connection)
    if found < REVISION:
        problem = (
            f"schema is at version {found} and this release needs {REVISION}" if found else "has no pgcrawl tables"
        )
        raise PgcrawlError(f"the database {problem}: run `pgcrawl migrate`")


def require_fit_server(connection: Connection) -> None:
    major = int(connection.scalar(text("SHOW server_version_num"))) // 10000
    encoding = connection.scalar(text("SHOW server_encoding"))
    if major < OLDEST_POSTGRES:
        raise PgcrawlError(f"the server is Postgres {major}: use {OLDEST_POSTGRES} or later")
    if encoding != "UTF8":
        raise PgcrawlError(f"the database's encoding is {encoding}: create one with ENCODING 'UTF8'")


def upgrade(url: str | None = None, connection: Connection | None = None) -> None:
    """Given a connection, it works within that one's transaction."""
    from alembic import command
    from alembic.config import Config

    config = Config(attributes={"url": url, "connection": connection})
    config.set_main_option("script_location", str(migrations_folder()).replace("%", "%%"))
    command.upgrade(config, "head")


def migrate(url: str | None = None) -> bool:
    """Returns whether there was anything to do."""
    from models.queries.admin.roles import close_to_the_web

    with _reach(url) as connection, connection.begin():
        if current_revision(connection) >= REVISION:
            close_to_the_web(connection)  # after a migration, migrations/env.py does it
            return False
        require_fit_server(connection)
    try:
        upgrade(url)
    except DATABASE_ERRORS as error:
        advice = ": use a database of pgcrawl's own, and a role that may create tables"
        advice = "" if is_refusal(error) else advice  # a migration that stops itself says what to do
        raise PgcrawlError(f"the migration failed and changed nothing ({describe(error)}){advice}") from None
    return True
