"""The steps of a restore. All run in one transaction, so the old data stays until the new is whole."""

import contextlib
import re
from collections.abc import Iterable, Iterator

from sqlalchemy import Connection, func, select, text, update

from models.database import driver_connection
from models.queries.admin.pg_catalog import OBJECTS, SCHEMAS, public_schema, run_script
from models.queries.frontier import ending
from models.schema import PRIVATE_SCHEMA, VERSION_TABLE
from models.tables.scheduling import controls, spider_runs, turns

_COPIED_AT_ONCE = 1 << 18
_END_OF_ROWS = b"\\.\n"

# Workers lock the tables in other orders. So take them all at once, and give way before a deadlock is declared.
_LOCK_ALL = f"""
    SELECT pg_advisory_xact_lock(hashtext('pgcrawl migrate'));
    SET LOCAL statement_timeout = 0;
    SET LOCAL lock_timeout = '200ms';
    DO $$ DECLARE
        names text := (SELECT string_agg(oid::regclass::text, ', ' ORDER BY relname <> 'turns', oid) FROM pg_class
                       WHERE relnamespace IN {SCHEMAS} AND relkind IN ('r', 'p')
                         AND pg_has_role(relowner, 'USAGE'));
        deadline timestamptz := clock_timestamp() + interval '{{seconds}} seconds';
    BEGIN
        WHILE names IS NOT NULL LOOP
            BEGIN
                EXECUTE 'LOCK ' || names;
                RETURN;
            EXCEPTION WHEN lock_not_available OR deadlock_detected THEN
                IF clock_timestamp() > deadline THEN
                    RAISE 'a long transaction, like a backup, holds the tables: end it, and restore again';
                END IF;
                PERFORM pg_sleep(random() / 10);
            END;
        END LOOP;
    END $$;
    SET LOCAL lock_timeout = '{{seconds}}s'
"""

# When an administrator restores, the tables must still belong to the role that the workers use.
_OWNER = text(f"""
    SELECT coalesce(
        (SELECT pg_get_userbyid(relowner) FROM pg_class WHERE oid = to_regclass('{VERSION_TABLE}')),
        (SELECT pg_get_userbyid(datdba) FROM pg_database WHERE datname = current_database()
           AND pg_has_role(datdba, 'USAGE') AND has_schema_privilege(datdba, current_schema(), 'CREATE')),
        current_user)
""")
_SET_ROLE = text("SELECT set_config('role', :role, true)")

_GRANTEE = "CASE a.grantee WHEN 0 THEN 'PUBLIC' ELSE a.grantee::regrole::text END"
_OPTION = "CASE WHEN a.is_grantable THEN ' WITH GRANT OPTION' END"
_GRANTS = text(f"""
    SELECT format('GRANT %s ON %s TO %s%s', a.privilege_type, c.oid::regclass, {_GRANTEE}, {_OPTION})
    FROM pg_class c, aclexplode(relacl) a WHERE relnamespace IN {SCHEMAS} AND a.grantee <> relowner
    UNION ALL
    SELECT format('GRANT %s (%I) ON %s TO %s%s', a.privilege_type, attname, c.oid::regclass, {_GRANTEE}, {_OPTION})
    FROM pg_class c JOIN pg_attribute ON attrelid = c.oid AND NOT attisdropped, aclexplode(attacl) a
    WHERE relnamespace IN {SCHEMAS}
    UNION ALL
    SELECT format('GRANT %s ON SCHEMA %I TO %s%s', a.privilege_type, nspname, {_GRANTEE}, {_OPTION})
    FROM pg_namespace, aclexplode(nspacl) a WHERE nspname = '{PRIVATE_SCHEMA}' AND a.grantee <> nspowner
""")
_GRANT_AGAIN = """
    DO $$ DECLARE statement text; BEGIN
        FOR statement IN SELECT json_array_elements_text(current_setting('pgcrawl.grants')::json) LOOP
            BEGIN
                EXECUTE statement;
            EXCEPTION WHEN undefined_table OR undefined_column THEN NULL;
            END;
        END LOOP;
    END $$
"""

# A site has seen the requests that were sent since the backup. A running turn sends none after its lease.
_KEEP_PACING = """
    CREATE TEMPORARY TABLE pacing ON COMMIT DROP AS
    SELECT domain, max(last_request_at) AS last_request_at, max(blocked_until) AS blocked_until FROM (
        SELECT domain, last_request_at, blocked_until FROM engine.hosts
        UNION ALL SELECT split_part(domain, '#', 1), expires_at, NULL FROM engine.turns WHERE claim IS NOT NULL
    ) known GROUP BY domain
"""
_APPLY_PACING = """
    INSERT INTO engine.hosts AS h (domain, last_request_at, blocked_until) TABLE pg_temp.pacing
    ON CONFLICT (domain) DO UPDATE SET last_request_at = greatest(h.last_request_at, excluded.last_request_at),
                                       blocked_until = greatest(h.blocked_until, excluded.blocked_until)
"""

_DROPS = text(f"SELECT format('DROP %s IF EXISTS %s CASCADE', type, identity) FROM ({OBJECTS}) o")
_OUTSIDE = text(f"""
    WITH relations AS (
        SELECT oid FROM pg_class WHERE relkind IN ('r', 'p', 'f', 'v', 'm', 'i') AND relpersistence <> 't'
          AND relnamespace NOT IN {SCHEMAS} AND relnamespace <> 'pg_toast'::regnamespace
    )
    SELECT oid::regclass::text FROM relations
    UNION ALL SELECT attrelid::regclass || '.' || attname FROM pg_attribute
    WHERE attrelid IN (TABLE relations) AND attnum > 0 AND NOT attisdropped
    UNION ALL SELECT conname || ' on ' || conrelid::regclass FROM pg_constraint WHERE conrelid IN (TABLE relations)
    UNION ALL SELECT tgname || ' on ' || tgrelid::regclass FROM pg_trigger
    WHERE tgrelid IN (TABLE relations) AND NOT tgisinternal
    UNION ALL SELECT oid::regprocedure::text FROM pg_proc WHERE pronamespace NOT IN {SCHEMAS}
""")

# A row that runs out, or that says when its process was last seen, is about processes of another time.
_FORGET_PROCESSES = text(f"""
    SELECT DISTINCT format('DELETE FROM %s', c.oid::regclass) FROM pg_class c JOIN pg_attribute ON attrelid = c.oid
    WHERE relnamespace = '{PRIVATE_SCHEMA}'::regnamespace AND relkind = 'r' AND attname IN ('expires_at', 'seen_at')
""")
_ANALYZE = text(f"""
    SELECT format('ANALYZE %s', oid::regclass) FROM pg_class WHERE relnamespace IN {SCHEMAS} AND relkind = 'r'
""")


def _run_each(connection: Connection, statements: Iterable[str]) -> None:
    if script := ";".join(statements):
        run_script(connection, script)


def lock_all(connection: Connection, seconds: int) -> None:
    run_script(connection, _LOCK_ALL.format(seconds=seconds))


def owner(connection: Connection) -> str:
    return str(connection.scalar(_OWNER))


@contextlib.contextmanager
def acting_as(connection: Connection, role: str) -> Iterator[None]:
    before = connection.scalar(text("SHOW role"))
    connection.execute(_SET_ROLE, {"role": role})
    yield
    connection.execute(_SET_ROLE, {"role": before})


def grants(connection: Connection) -> list[str]:
    return list(connection.scalars(_GRANTS))


def grant_again(connection: Connection, statements: list[str]) -> None:
    """Leaves out those whose table or column is no longer there."""
    as_json = "CAST(to_json(CAST(:statements AS text[])) AS text)"
    connection.execute(text(f"SELECT set_config('pgcrawl.grants', {as_json}, true)"), {"statements": statements})
    run_script(connection, _GRANT_AGAIN)


def keep_pacing(connection: Connection) -> None:
    run_script(connection, _KEEP_PACING)


def apply_pacing(connection: Connection) -> None:
    run_script(connection, _APPLY_PACING)


def drop_all(connection: Connection) -> list[str]:
    """Returns what went with it in other schemas."""
    outside = set(connection.scalars(_OUTSIDE))
    _run_each(connection, [*connection.scalars(_DROPS), f"DROP SCHEMA IF EXISTS {PRIVATE_SCHEMA}"])
    return sorted(outside - set(connection.scalars(_OUTSIDE)))


def load_definitions(connection: Connection, script: bytes) -> None:
    """Takes pg_restore's output, without what only psql or a newer server understands."""
    unwanted = (
        rf"\\(un)?restrict \w+|SET transaction_timeout = 0;|CREATE SCHEMA {re.escape(public_schema(connection))};"
    )
    run_script(connection, re.sub(rf"(?m)^({unwanted})$", "", script.decode()))
    _reset_settings(connection)


def load_rows(connection: Connection, lines: Iterator[bytes]) -> None:
    """Takes pg_restore's output, in which a long line may come in pieces."""
    cursor = driver_connection(connection).cursor()
    for line in lines:
        if line.startswith(b"COPY "):
            with cursor.copy(line) as copy:
                for rows in _rows(lines):
                    copy.write(rows)
        elif line.startswith((b"SET ", b"SELECT ")) and not line.startswith(b"SET transaction_timeout"):
            cursor.execute(line, prepare=False)
    _reset_settings(connection)


def _rows(lines: Iterator[bytes]) -> Iterator[bytes]:
    batch, is_line_start = bytearray(), True
    for piece in lines:
        if is_line_start and piece == _END_OF_ROWS:
            break
        batch += piece
        is_line_start = piece.endswith(b"\n")
        if len(batch) >= _COPIED_AT_ONCE:
            yield bytes(batch)
            batch.clear()
    yield bytes(batch)


def _reset_settings(connection: Connection) -> None:
    """The script's settings include an empty search path, which would otherwise stay in a pooler's session."""
    run_script(connection, "RESET ALL; SET LOCAL statement_timeout = 0")


def forget_processes(connection: Connection) -> None:
    """URLs in flight go back at no cost, since no page is to blame for it."""
    ending.end(connection, list(connection.scalars(select(turns.c.domain))))
    _run_each(connection, connection.scalars(_FORGET_PROCESSES))
    connection.execute(update(spider_runs).values(worker=None, token=None, expires_at=None))
    connection.execute(update(controls).where(controls.c.attended_until > func.now()).values(attended_until=func.now()))


def analyze(connection: Connection) -> None:
    _run_each(connection, connection.scalars(_ANALYZE))
