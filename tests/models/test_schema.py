import psycopg
import pytest
from alembic.script import ScriptDirectory
from sqlalchemy import inspect

from models import schema
from models.database import connect
from models.options import CrawlOptions
from models.queries.admin import crawls, pg_catalog
from models.tables import metadata, processes, views  # noqa: F401
from tasks.system.compression import compress
from tests.support.cluster import Cluster
from tests.support.postgres import sql
from tests.support.processes import CHECKOUT, PROGRAMS
from tests.support.waiting import until

OURS = "relnamespace::regnamespace::text IN ('public', 'engine') AND relname <> 'pgcrawl_version'"
DESCRIPTIONS = {
    "columns": f"""
        SELECT relname, attname, format_type(atttypid, atttypmod), attnotnull, attidentity, attcollation,
               pg_get_expr(adbin, adrelid)
        FROM pg_class c JOIN pg_attribute ON attrelid = c.oid AND attnum > 0
        LEFT JOIN pg_attrdef ON (adrelid, adnum) = (attrelid, attnum) WHERE relkind = 'r' AND {OURS}""",
    "constraints": f"""
        SELECT relname, conname, pg_get_constraintdef(k.oid) FROM pg_class c JOIN pg_constraint k ON conrelid = c.oid
        WHERE {OURS}""",
    "indexes": f"SELECT pg_get_indexdef(indexrelid) FROM pg_class c JOIN pg_index ON indrelid = c.oid WHERE {OURS}",
}


def test_the_migrations_equal_the_models(postgres, database):
    from_models = postgres.create_database("template0")
    sql(from_models, "CREATE SCHEMA engine")
    with connect(from_models) as connection, connection.begin():
        metadata.create_all(connection)
    for description in DESCRIPTIONS.values():
        assert set(sql(database, description)) == set(sql(from_models, description)) != set()


@pytest.mark.parametrize(
    "view", [views.active_crawls, views.current_fetches, views.copies, views.page_anchors], ids=str
)
def test_the_views_have_the_columns_that_queries_use(database, view):
    with connect(database) as connection:
        real = {column["name"]: column["type"] for column in inspect(connection).get_columns(view.name, view.schema)}
    assert {column.name: column.type._type_affinity for column in view.c} == {
        column.name: real[column.name]._type_affinity for column in view.c
    }


@pytest.mark.slow
def test_the_alembic_command_finds_nothing_to_change(idle_cluster):
    check = idle_cluster.spawn(PROGRAMS / "alembic", "-c", CHECKOUT / "alembic.ini", "check")
    assert check.wait() == 0


def test_the_revision_constant_is_the_newest_migration():
    assert int(ScriptDirectory(schema.migrations_folder()).get_current_head()) == schema.REVISION


def test_the_newest_migration_leaves_all_that_the_release_before_uses(postgres, folder):
    old = Cluster(folder, postgres.create_database("template0"))
    before = f"{schema.REVISION - 1:04}"
    assert old.alembic("upgrade", before) == 0
    views = f"SELECT relname, attname, atttypid FROM pg_class c JOIN pg_attribute ON attrelid = c.oid WHERE {OURS}"
    functions = "SELECT oid::regprocedure::text AS call FROM pg_proc WHERE pronamespace = 'engine'::regnamespace"
    questions = DESCRIPTIONS | {"views": views, "functions": functions}
    had = {kind: set(old.sql(question)) for kind, question in questions.items()}
    old.pgcrawl("migrate")
    has = {kind: set(old.sql(question)) for kind, question in questions.items()}
    # This check became wider, which old code cannot notice.
    had["constraints"] = {row for row in had["constraints"] if row.conname != "proxies_are_http_or_socks5_urls"}
    assert {kind: had[kind] - has[kind] for kind in questions} == {kind: set() for kind in questions}
    # Old code gives no value for a column that it does not know.
    tables = {column.relname for column in had["columns"]}
    added = [column for column in has["columns"] - had["columns"] if column.relname in tables]
    assert [column for column in added if column.attnotnull and not (column.pg_get_expr or column.attidentity)] == []


@pytest.mark.slow
def test_pages_from_the_first_schema_are_kept_and_become_searchable(postgres, folder):
    old = Cluster(folder, postgres.create_database("template0"))
    assert old.alembic("upgrade", "0001") == 0
    old.sql(f"""
        INSERT INTO frontier (url, domain, admitted, state, fetch_id)
        VALUES ('http://a.test/', 'a.test', true, 'done', 1);
        INSERT INTO engine.fetches (crawl, domain, digest, run, fetched_at, seconds, worker, status, charset, sha256)
        SELECT crawl, domain, digest, 1, now(), 0, 'w', 200, 'utf-8', 'x' FROM frontier;
        INSERT INTO engine.bodies (crawl, domain, sha256, data)
        VALUES ('default', 'a.test', 'x', decode('{compress(b"<p>apples").hex()}', 'hex'))
    """)
    old.pgcrawl("migrate")
    assert old.sql("SELECT url, status, change FROM pages") == [("http://a.test/", 200, "added")]
    assert "**apples**" in old.pgcrawl("search", "apple").stdout


@pytest.mark.slow
def test_a_migration_gives_way_to_a_worker_that_locks_in_another_order(postgres, folder):
    old = Cluster(folder, postgres.create_database("template0"))
    assert old.alembic("upgrade", "0002") == 0
    with psycopg.connect(old.database) as worker:
        worker.execute("SELECT FROM engine.hosts")
        migration = old.start_pgcrawl("migrate")
        until(
            lambda: old.value("SELECT count(*) FROM pg_locks WHERE NOT granted AND relation = 'engine.hosts'::regclass")
        )
        worker.execute("SELECT FROM crawls")
    assert migration.wait() == 0


@pytest.mark.slow
@pytest.mark.parametrize("name", ["documents", "anchors"])
def test_a_user_s_own_table_with_a_later_view_s_name_stays_the_user_s(postgres, folder, name):
    old = Cluster(folder, postgres.create_database("template0"))
    assert old.alembic("upgrade", "0008") == 0
    old.sql(f"CREATE TABLE {name} (id integer)")
    old.pgcrawl("migrate")
    old.pgcrawl("grant", "beside_documents")
    assert old.sql(f"SELECT id FROM {name}") == old.sql(f"SELECT text FROM pgcrawl_{name}") == []
    may_read = "SELECT has_table_privilege('beside_documents', %s, 'SELECT')"
    assert [old.value(may_read, own) for own in (name, f"pgcrawl_{name}")] == [False, True]
    with connect(old.database) as connection:  # or a restore would take it for pgcrawl's, and drop it
        assert pg_catalog.some_data(connection) == f"table public.{name}"


def test_the_defaults_in_sql_are_those_of_the_command_line(database):
    with connect(database) as connection:
        assert crawls.stored_options(connection, "default") == CrawlOptions()


@pytest.mark.parametrize(
    "values", ["'a.test', 'fast'", "'a.test', '5/d'", "'a.test', '-1/s'", "'A.test', '1/s'", "'a.test:80', '1/s'"]
)
def test_a_limit_that_could_not_take_effect_is_refused(database, values):
    with pytest.raises(psycopg.errors.CheckViolation):
        sql(database, f"INSERT INTO domains (name, rate_limit) VALUES ({values})")


def test_truncating_the_frontier_counts_it_down(database):
    sql(database, "INSERT INTO frontier (url) VALUES ('a'), ('b'); TRUNCATE frontier")
    assert sql(database, "SELECT sum(urls) FROM engine.tallies") == [(0,)]
