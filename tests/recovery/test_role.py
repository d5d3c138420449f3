import psycopg
import pytest

from models.database import connect
from models.queries.admin.pg_catalog import public_relations
from models.queries.admin.roles import SEED_COLUMNS
from tests.support.cluster import Cluster
from tests.support.postgres import sql
from tests.support.processes import CHECKOUT, open_folder
from tests.support.sites import tree
from tests.support.waiting import until

ROLE = 'Seed "er" 100%:a'
REFUSED = [
    *(f"SELECT {column} FROM crawls" for column in ("headers", "proxies", "arguments", "actions", "*", "crawls")),
    *(f"SELECT {column} FROM frontier" for column in ("headers", "body")),
    "SELECT name FROM crawls WHERE headers[1] LIKE 'A%'",
    "INSERT INTO frontier (url) VALUES ('x') RETURNING headers",
    *(f"TABLE engine.{table}" for table in ("cookies", "logins", "browsers", "seats", "backlogs")),
    *(f"INSERT INTO frontier (url, {column}) VALUES ('x', NULL)" for column in ("state", "admitted", "domain", "id")),
    "INSERT INTO frontier (url) VALUES ('x') ON CONFLICT (crawl, domain, digest) DO UPDATE SET priority = 1",
    *(f"INSERT INTO {table} (name) VALUES ('x')" for table in ("crawls", "domains")),
    *("UPDATE frontier SET priority = 1", "UPDATE crawls SET state = 'paused'", "UPDATE domains SET paused = true"),
    *(f"{verb} {table}" for verb in ("DELETE FROM", "TRUNCATE") for table in ("frontier", "crawls", "domains")),
    *("SELECT url FROM frontier FOR UPDATE", "BEGIN; LOCK domains", "DROP VIEW pages", "CREATE TABLE mine ()"),
    *("UPDATE pgcrawl_version SET version_num = '0'", "SELECT setval('frontier_id_seq', 1)"),
]


def ours(database):
    with connect(database) as connection:
        return set(public_relations(connection))


def as_role(url, role=ROLE):
    return psycopg.conninfo.make_conninfo(url, user=role)


@pytest.fixture(scope="module")
def granted(postgres):
    with open_folder() as path:
        cluster = Cluster(path, postgres.create_database())
        assert "The role is new" in cluster.pgcrawl("grant", ROLE).stderr
        yield cluster
        cluster.close()


@pytest.mark.slow
def test_the_role_seeds_and_reads_the_results(granted, serve):
    web, login = serve(tree(3), 2), as_role(granted.database)
    with psycopg.connect(login) as connection:
        every_column = (web.url(), "new", 1, None, "GET", '{"X": "y"}', None, None, None, "{}")
        connection.execute(f"INSERT INTO frontier ({', '.join(SEED_COLUMNS)}) VALUES (%s{', %s' * 9})", every_column)
        with connection.cursor().copy("COPY frontier (url) FROM STDIN") as copy:
            copy.write_row([web.url(host=1)])
    granted.start(workers=1)
    until(lambda: len(sql(login, "SELECT * FROM pages")) == 6)
    assert sql(login, "SELECT DISTINCT state, reason FROM frontier") == [("done", None)]
    assert sql(login, "SELECT name, rate_limit FROM crawls ORDER BY 1") == [("default", "5/s"), ("new", "5/s")]
    for relation in ours(granted.database) - {"crawls", "frontier"}:
        sql(login, f"TABLE {relation}")


@pytest.mark.parametrize("statement", REFUSED)
@pytest.mark.slow
def test_the_role_is_refused(granted, statement):
    with pytest.raises(psycopg.errors.InsufficientPrivilege):
        sql(as_role(granted.database), statement)


def test_a_role_with_more_rights_is_not_called_limited_and_rights_can_be_revoked(cluster):
    cluster.sql("CREATE ROLE all_reader LOGIN NOINHERIT IN ROLE pg_read_all_data; CREATE ROLE passing LOGIN")
    assert "more rights, like SELECT on crawls.actions" in cluster.pgcrawl("grant", "all_reader", status=2).stderr
    assert not cluster.value("SELECT has_column_privilege('all_reader', 'frontier', 'url', 'INSERT')")
    assert "cannot be limited" in cluster.pgcrawl("grant", "pgcrawl", status=2).stderr
    cluster.pgcrawl("grant", "public", status=2)
    cluster.pgcrawl("grant", "passing")
    own = {"PGCRAWL_DATABASE_URL": cluster.database.replace("pgcrawl@", "passing@")}
    assert "only the tables' owner" in cluster.pgcrawl("grant", "passing", status=1, environment=own).stderr
    cluster.pgcrawl("grant", "passing", "--revoke")
    cluster.sql("DROP ROLE passing")  # Postgres refuses that while it has any right


def test_the_lists_are_those_of_the_schema_and_the_manual(database):
    relations = "SELECT relname FROM pg_class WHERE relnamespace = 'public'::regnamespace AND relkind IN ('r', 'v')"
    assert {row.relname for row in sql(database, relations)} == ours(database)
    rows = [
        line.split("|") for line in (CHECKOUT / "docs/reference/sql.md").read_text().splitlines() if "| yes |" in line
    ]
    assert {column.strip(" `") for row in rows for column in row[1].split(",")} == set(SEED_COLUMNS)
