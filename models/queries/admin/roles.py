"""A role that may seed and read. The triggers that a seed fires run with their owner's rights."""

from sqlalchemy import Connection, text

from models.database import AnyRow
from models.queries.admin.pg_catalog import SCHEMAS, public_relations, run_script
from models.schema import PRIVATE_SCHEMA, VERSION_TABLE

SEED_COLUMNS = ("url", "crawl", "priority", "due_at", "method", "headers", "body", "callback", "errback", "meta")
# A request's body may be a login form, and an action may type a password.
_SECRETS = (
    *("crawls.headers", "crawls.proxies", "crawls.arguments", "crawls.actions"),
    *("frontier.headers", "frontier.body"),
)

_ROLE = text(f"""
    SELECT rolsuper OR rolcreaterole OR rolreplication OR pg_has_role(r.oid, c.relowner, 'MEMBER') AS is_mighty
    FROM pg_roles r, pg_class c WHERE rolname = :role AND c.oid = '{VERSION_TABLE}'::regclass
""")
_OWNS_TABLES = text(f"SELECT pg_has_role(relowner, 'USAGE') FROM pg_class WHERE oid = '{VERSION_TABLE}'::regclass")

_IS_PUBLIC = f"relnamespace <> '{PRIVATE_SCHEMA}'::regnamespace AND relname = ANY (:public)"
_IS_SECRET = "relname || '.' || attname = ANY (:secrets)"
_READABLE = text(f"""
    SELECT relname, CASE WHEN bool_or({_IS_SECRET}) THEN
               '(' || string_agg(quote_ident(attname), ', ') FILTER (WHERE NOT {_IS_SECRET}) || ')' ELSE '' END
    FROM pg_class c JOIN pg_attribute ON attrelid = c.oid AND attnum > 0 AND NOT attisdropped
    WHERE relnamespace IN {SCHEMAS} AND {_IS_PUBLIC} GROUP BY relname
""")

# Rights also come through PUBLIC and through any role that it may become, like pg_read_all_data.
_EXCESS = text(f"""
    WITH selves AS (SELECT oid FROM pg_roles WHERE pg_has_role(CAST(:role AS name), oid, 'MEMBER')),
    ours AS (
        SELECT *, {_IS_PUBLIC} AS is_public FROM pg_class WHERE relnamespace IN {SCHEMAS} AND relkind IN ('r', 'p', 'v')
          AND (relnamespace = '{PRIVATE_SCHEMA}'::regnamespace OR relname = ANY (:public))
    )
    SELECT format('%s on %s', privilege, c.oid::regclass)
    FROM selves s, ours c, unnest(ARRAY['DELETE', 'TRUNCATE', 'TRIGGER']) AS privilege
    WHERE has_table_privilege(s.oid, c.oid, privilege)
    UNION
    SELECT format('%s on %s.%I', privilege, c.oid::regclass, attname)
    FROM selves s, ours c JOIN pg_attribute ON attrelid = c.oid AND attnum > 0 AND NOT attisdropped,
         unnest(ARRAY['SELECT', 'INSERT', 'UPDATE']) AS privilege
    WHERE has_column_privilege(s.oid, c.oid, attnum, privilege)
      AND NOT (is_public AND CASE privilege WHEN 'SELECT' THEN NOT {_IS_SECRET}
                                            WHEN 'INSERT' THEN relname = 'frontier' AND attname = ANY (:seeds)
                                            ELSE false END)
    ORDER BY 1 LIMIT 1
""")

# Usually everyone has these two, and only the owners of the database and the schema can give them.
_WAY_IN = text("""
    SELECT format('GRANT CONNECT ON DATABASE %I', current_database())
    WHERE NOT has_database_privilege(CAST(:role AS name), current_database(), 'CONNECT')
    UNION ALL SELECT format('GRANT USAGE ON SCHEMA %I', current_schema())
    WHERE NOT has_schema_privilege(CAST(:role AS name), current_schema(), 'USAGE')
""")

# Supabase gives these two roles every new table in `public`, and its REST API lets anyone act as the first.
_OPEN_TO_THE_WEB = text(f"""
    SELECT DISTINCT format('REVOKE ALL ON %s FROM %I', c.oid::regclass, rolname)
    FROM pg_class c, aclexplode(relacl) acl JOIN pg_roles r ON r.oid = acl.grantee
    WHERE rolname IN ('anon', 'authenticated') AND relnamespace IN {SCHEMAS} AND (
        relnamespace = to_regnamespace('{PRIVATE_SCHEMA}') OR relname = ANY (:public) OR relkind = 'S' AND EXISTS (
            SELECT FROM pg_depend JOIN pg_class owner ON owner.oid = refobjid
            WHERE (classid, objid) = (c.tableoid, c.oid) AND owner.relname = ANY (:public)))
""")


def _lists(connection: Connection) -> dict[str, list[str]]:
    return {"public": public_relations(connection), "secrets": list(_SECRETS), "seeds": list(SEED_COLUMNS)}


def _quoted(role: str) -> str:
    return '"' + role.replace('"', '""') + '"'


def owns_tables(connection: Connection) -> bool:
    return bool(connection.scalar(_OWNS_TABLES))


def reads_private_tables(connection: Connection) -> bool:
    return bool(connection.scalar(text(f"SELECT has_schema_privilege('{PRIVATE_SCHEMA}', 'USAGE')")))


def find(connection: Connection, role: str) -> AnyRow | None:
    return connection.execute(_ROLE, {"role": role}).first()


def create(connection: Connection, role: str) -> None:
    run_script(connection, f"CREATE ROLE {_quoted(role)} LOGIN")


def grant(connection: Connection, role: str) -> None:
    readable = connection.execute(_READABLE, _lists(connection))
    grants = [f"GRANT SELECT {columns} ON {name}" for name, columns in readable]
    grants += [f"GRANT INSERT ({', '.join(SEED_COLUMNS)}) ON frontier", *missing_way_in(connection, role)]
    run_script(connection, ";".join(f"{statement} TO {_quoted(role)}" for statement in grants))


def missing_way_in(connection: Connection, role: str) -> list[str]:
    return list(connection.scalars(_WAY_IN, {"role": role}))


def excess(connection: Connection, role: str) -> str | None:
    """One right on pgcrawl's tables that goes beyond seeding and reading."""
    found: str | None = connection.scalar(_EXCESS, _lists(connection) | {"role": role})
    return found


def revoke(connection: Connection, role: str) -> None:
    run_script(connection, f"REVOKE ALL ON {', '.join(public_relations(connection))} FROM {_quoted(role)}")


def close_to_the_web(connection: Connection) -> None:
    """In the transaction that creates the tables, so that they are never open."""
    for statement in connection.scalars(_OPEN_TO_THE_WEB, {"public": public_relations(connection)}).all():
        run_script(connection, statement)
