"""Running a user's own SQL."""

import re
from collections.abc import Iterator
from typing import Any, BinaryIO, NamedTuple

import psycopg
from psycopg.conninfo import conninfo_to_dict, make_conninfo
from sqlalchemy import Connection, text

from models.database import driver_connection
from models.errors import UsageError

_COPY = re.compile(r"(?:\s|--[^\n]*\n|/\*.*?\*/)*+COPY\b.*\b(STDIN|STDOUT)\b", re.IGNORECASE | re.DOTALL)
# The views that the indexer fills, and a user's own views of them.
_INDEXED_VIEWS = text("""
    WITH RECURSIVE indexed(oid) AS (
        SELECT c.oid FROM pg_class c WHERE relname = 'documents' AND relnamespace = 'engine'::regnamespace
        UNION
        SELECT r.ev_class FROM indexed i
        JOIN pg_depend d ON (d.refclassid, d.refobjid) = ('pg_class'::regclass, i.oid)
        JOIN pg_rewrite r ON (r.tableoid, r.oid) = (d.classid, d.objid)
    )
    SELECT relname::text FROM indexed JOIN pg_class USING (oid) WHERE relnamespace <> 'engine'::regnamespace
""")
_COMMENT_OR_STRING = re.compile(r"""("[^"]*")|--[^\n]*|/\*.*?\*/|'[^']*'""", re.DOTALL)


class Outcome(NamedTuple):
    """Values are in Postgres's own text form."""

    message: str
    columns: list[str] | None = None
    rows: list[list[str]] | None = None


def reads_the_index(connection: Connection, script: str) -> bool:
    """Judged by the names in it, so a column that is called like such a view counts too."""
    names = "|".join(map(re.escape, connection.scalars(_INDEXED_VIEWS)))
    return bool(re.search(rf"(?<!\w)(?:{names})(?!\w)", _COMMENT_OR_STRING.sub(r" \1 ", script), re.IGNORECASE))


def run(connection: Connection, script: str, stdin: BinaryIO, stdout: BinaryIO) -> Iterator[Outcome]:
    driver = driver_connection(connection)
    driver.autocommit = True
    cursor = driver.cursor()
    if direction := _COPY.match(script):
        with cursor.copy(script.encode()) as copy:
            if direction[1].upper() == "STDIN":
                while data := stdin.read(1 << 16):
                    copy.write(data)
            else:
                stdout.writelines(copy)
                return
        yield Outcome(f"COPY {cursor.rowcount}")
        return
    try:
        cursor.execute(script.encode())
    except psycopg.ProgrammingError:
        if driver.info.transaction_status != psycopg.pq.TransactionStatus.ACTIVE:
            raise
        connection.invalidate()  # it is in the middle of the COPY
        raise UsageError("COPY with STDIN or STDOUT must be the only statement") from None
    for _ in cursor.results():
        result = cursor.pgresult
        if cursor.description is None or result is None:
            yield Outcome(cursor.statusmessage or "")
        else:
            width = range(result.nfields)
            rows = [[(result.get_value(row, n) or b"").decode() for n in width] for row in range(result.ntuples)]
            yield Outcome(cursor.statusmessage or "", [column.name for column in cursor.description], rows)


def connection_string(options: dict[str, Any]) -> str:
    return make_conninfo("", **options)


def without_password(url: str) -> tuple[str, str]:
    """The connection string and its password apart, since others can read a program's arguments."""
    options = conninfo_to_dict(url)
    password = options.pop("password", "")
    return make_conninfo("", **options), str(password)
