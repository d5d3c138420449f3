"""Alembic's entry point, for `pgcrawl migrate` and the `alembic` command alike."""

import contextlib

from alembic import context
from sqlalchemy import text

from models.database import connect
from models.queries.admin.roles import close_to_the_web
from models.schema import PRIVATE_SCHEMA, VERSION_TABLE
from models.tables import jobs, metadata, processes, public, scheduling, storage  # noqa: F401


def is_ours(name: str | None, kind: str, _parents: object) -> bool:
    return kind != "schema" or name in (None, PRIVATE_SCHEMA)


with contextlib.ExitStack() as own:
    if (connection := context.config.attributes.get("connection")) is None:
        connection = own.enter_context(connect(context.config.attributes.get("url")))
        own.enter_context(connection.begin())
    # Two commands that start at once must not both migrate.
    connection.execute(text("SELECT pg_advisory_xact_lock(hashtext('pgcrawl migrate'))"))
    context.configure(
        connection=connection,
        target_metadata=metadata,
        version_table=VERSION_TABLE,
        include_schemas=True,
        include_name=is_ours,
    )
    context.run_migrations()
    close_to_the_web(connection)
