"""What the database holds, as Postgres's own catalogue tells it."""

from sqlalchemy import Connection, text

from models.schema import PRIVATE_SCHEMA, VERSION_TABLE

_FIXED_NAMES = (
    *("crawls", "domains", "frontier", VERSION_TABLE),
    *("pages", "screenshots", "links", "items", "item_history", "duplicates"),
)
# A user's own table may be called `documents` or `anchors`, so each view is known by a private column that it reads.
_LATER_VIEWS = text(f"""
    SELECT DISTINCT c.relname::text FROM pg_class c JOIN pg_rewrite r ON r.ev_class = c.oid
    JOIN pg_depend d ON (d.classid, d.objid) = (r.tableoid, r.oid)
    JOIN pg_attribute a ON (a.attrelid, a.attnum) = (d.refobjid, d.refobjsubid)
    JOIN pg_class source ON source.oid = a.attrelid AND source.relnamespace = to_regnamespace('{PRIVATE_SCHEMA}')
    WHERE c.relname IN ('documents', 'pgcrawl_documents') AND a.attname = 'stemmer'
       OR c.relname IN ('anchors', 'pgcrawl_anchors') AND a.attname = 'to_url'
""")

SCHEMAS = f"(SELECT oid FROM pg_namespace WHERE nspname IN (current_schema(), '{PRIVATE_SCHEMA}'))"

# What belongs to an extension or to another object goes with that.
OBJECTS = f"""
    SELECT o.type, o.schema, o.name, o.identity
    FROM pg_depend d, pg_identify_object(d.classid, d.objid, 0) o
    WHERE d.refclassid = 'pg_namespace'::regclass AND d.refobjid IN {SCHEMAS} AND d.deptype = 'n'
      AND o.type NOT IN ('extension', 'statistics object')
      AND NOT EXISTS (SELECT FROM pg_depend p WHERE (p.classid, p.objid) = (d.classid, d.objid)
                                                AND p.objsubid = 0 AND p.deptype IN ('e', 'i'))
"""
_FOREIGN = text(f"""
    SELECT type || ' ' || identity FROM ({OBJECTS}) o
    WHERE NOT :is_migrated OR (schema <> '{PRIVATE_SCHEMA}' AND (name = ANY (:ours)) IS NOT TRUE)
    ORDER BY type <> 'table', identity LIMIT 1
""")

# The engine's tables hold nothing of worth without these: only caches, leases and measurements.
# The migrations make the crawl `default`, which counts once it differs from the columns' defaults.
_DATA = text("""
    SELECT coalesce(
        (SELECT 'the crawl ' || min(name) FROM crawls WHERE name <> 'default'),
        (SELECT 'URLs of the crawl ' || crawl FROM frontier LIMIT 1),
        (SELECT 'settings for the domain ' || name FROM domains LIMIT 1))
""")
_OPTION_DEFAULTS = text("""
    SELECT format('%I IS DISTINCT FROM %s', attname, coalesce(pg_get_expr(adbin, adrelid), 'NULL'))
    FROM pg_attribute LEFT JOIN pg_attrdef ON (adrelid, adnum) = (attrelid, attnum)
    WHERE attrelid = 'crawls'::regclass AND attnum > 0 AND NOT attisdropped
      AND attname NOT IN ('name', 'state', 'detail', 'run', 'started_at', 'finished_at')
""")
_EXTENSIONS = text("SELECT extname FROM pg_extension WHERE extname <> 'plpgsql' ORDER BY 1")


def run_script(connection: Connection, script: str) -> None:
    """As it is: neither a colon nor a percent sign stands for a value."""
    connection.exec_driver_sql(script, execution_options={"no_parameters": True})


def server_major(connection: Connection) -> int:
    return int(connection.scalar(text("SHOW server_version_num"))) // 10000


def public_schema(connection: Connection) -> str:
    """Quoted, if it has to be."""
    return str(connection.scalar(text("SELECT quote_ident(current_schema())")))


def public_relations(connection: Connection) -> list[str]:
    """A test holds these equal to what the migrations make. Any other table or view beside them is a user's own."""
    return [*_FIXED_NAMES, *connection.scalars(_LATER_VIEWS)]


def foreign_object(connection: Connection, *, is_migrated: bool) -> str | None:
    """One thing in pgcrawl's schemas that no migration made."""
    found: str | None = connection.scalar(_FOREIGN, {"is_migrated": is_migrated, "ours": public_relations(connection)})
    return found


def some_data(connection: Connection) -> str | None:
    """Names one thing that a freshly migrated database lacks, for a schema of any version."""
    if found := connection.scalar(_DATA):
        return str(found)
    differs = " OR ".join(connection.scalars(_OPTION_DEFAULTS)).replace(":", r"\:")
    if connection.scalar(text(f"SELECT EXISTS (SELECT FROM crawls WHERE {differs})")):
        return "options for the crawl default"
    return foreign_object(connection, is_migrated=True)


def extensions(connection: Connection) -> list[str]:
    return list(connection.scalars(_EXTENSIONS))
