"""What hosted Postgres services do differently, played by a Postgres and a PgBouncer of our own."""

import contextlib

import psycopg

from tests.support.cluster import Cluster
from tests.support.pgbouncer import PgBouncer
from tests.support.postgres import sql
from tests.support.processes import free_port

AS_ON_SUPABASE = """
    CREATE ROLE anon; CREATE ROLE authenticated; CREATE ROLE analyst;
    ALTER DEFAULT PRIVILEGES IN SCHEMA public GRANT ALL ON TABLES TO anon, authenticated, analyst;
    ALTER DEFAULT PRIVILEGES IN SCHEMA public GRANT ALL ON SEQUENCES TO anon, authenticated, analyst;
    CREATE TABLE mine (id serial)"""
GRANTED = """SELECT DISTINCT relname FROM pg_class, aclexplode(relacl)
             WHERE relnamespace = 'public'::regnamespace AND grantee = %s::regrole"""


def test_supabases_web_roles_get_none_of_our_tables(postgres, folder):
    sql(url := postgres.create_database("template0"), AS_ON_SUPABASE)
    with contextlib.closing(Cluster(folder, url)) as cluster:
        for command in (["migrate"], ["backup", "all.dump"], ["restore", "all.dump", "--replace"]):
            cluster.pgcrawl(*command)
            for role in ("anon", "authenticated"):
                assert sorted(sql(url, GRANTED, role)) == [("mine",), ("mine_id_seq",)], command
            assert ("pages",) in sql(url, GRANTED, "analyst")
        sql(url, "GRANT SELECT ON crawls TO anon")
        assert "already" in cluster.pgcrawl("migrate").stderr
        assert ("crawls",) not in sql(url, GRANTED, "anon")


def test_a_backup_goes_through_neons_direct_endpoint_or_a_proxy_that_is_vouched_for(postgres, idle_cluster):
    port, name = free_port(), psycopg.conninfo.conninfo_to_dict(idle_cluster.database)["dbname"]

    def back_up(host, *flags, status):
        # With `hostaddr`, the name is never looked up.
        url = f"postgresql://pgcrawl@{host}:{port}/{name}?hostaddr=127.0.0.1"
        done = idle_cluster.pgcrawl(
            "backup", f"{host}.dump", *flags, status=status, environment={"PGCRAWL_DATABASE_URL": url}
        )
        return done.stderr

    # In session mode it is like Neon's proxy: a session for each client, and a process id that is made up.
    with contextlib.closing(PgBouncer(idle_cluster.folder, postgres, mode="session", port=port)):
        assert "Wrote" in back_up("ep-one-123.us-east-2.aws.neon.tech", status=0)
        assert "--allow-pooler" in back_up("ep-one-123-pooler.us-east-2.aws.neon.tech", status=2)
        assert "--allow-pooler" in back_up("proxy.example", status=2)
        assert "Wrote" in back_up("proxy.example", "--allow-pooler", status=0)
