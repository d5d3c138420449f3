import contextlib
from collections import Counter

import pytest
from sqlalchemy import func, select

from models.database import DATABASE_ERRORS, Database, is_pooled
from models.queries.storage import listing, retention
from tests.support.pgbouncer import POOL, PgBouncer
from tests.support.postgres import sql
from tests.support.processes import open_folder
from tests.support.sites import tree

LEFTOVERS = """SELECT (SELECT count(*) FROM pg_cursors), (SELECT count(*) FROM pg_prepared_statements),
    (SELECT count(*) FROM pg_class WHERE relnamespace = pg_my_temp_schema()),
    (SELECT count(*) FROM pg_locks WHERE locktype = 'advisory' AND pid = pg_backend_pid()),
    ARRAY(SELECT name FROM pg_settings WHERE source = 'session' AND setting <> reset_val AND name !~ '^appl')"""
SPIDER = """
import pgcrawl
class Titles(pgcrawl.Spider):
    def parse(self, response):
        yield {"title": response.css("title::text").get()}
        yield from response.follow_all(css="a")
"""


@pytest.fixture(scope="module")
def pooler(postgres):
    with open_folder() as path, contextlib.closing(PgBouncer(path, postgres)) as own:
        yield own


@pytest.fixture
def pooled(pooler, database):
    """Afterwards, no session of the pool may hold anything that a client left."""
    yield (url := pooler.before(database))
    assert pooler.in_each_session(url, LEFTOVERS) == [(0, 0, 0, 0, [])] * POOL


def value(database, statement):
    with database.transaction() as connection:
        return connection.exec_driver_sql(statement).scalar()


def test_a_pooler_is_noticed_and_one_session_is_kept_only_on_request(pooled, database):
    with contextlib.closing(Database(database)) as direct, direct.transaction() as connection:
        assert not is_pooled(connection)
    with contextlib.closing(Database(pooled)) as own:
        assert len({value(own, "SELECT pg_backend_pid()") for _ in range(POOL)}) == POOL
        with own.one_session():
            pid = value(own, "SELECT pg_backend_pid()")
            with pytest.raises(DATABASE_ERRORS):
                value(own, "SELECT 1 / 0")
            assert {value(own, "SELECT pg_backend_pid()") for _ in range(POOL)} == {pid}
        assert len({value(own, "SELECT pg_backend_pid()") for _ in range(POOL)}) == POOL


def test_a_listing_holds_no_snapshot_and_may_be_abandoned(pooled, database):
    numbers = select(func.generate_series(1, 1200))
    with contextlib.closing(Database(pooled)) as own:
        assert sum(map(len, listing.batches(own, numbers))) == 1200
        next(abandoned := listing.batches(own, numbers))
        waiting = (
            "SELECT backend_xmin FROM pg_stat_activity WHERE state ~ 'in transaction' AND datname = current_catalog"
        )
        assert sql(database, waiting) == [(None,)]
        with own.transaction():
            abandoned.close()
        assert sql(database, waiting) == []
        next(cut_off := listing.batches(own, numbers))
    cut_off.close()


def test_only_one_process_sweeps(pooled):
    def sweeps(database):
        with database.transaction() as connection:
            return retention.try_to_sweep(connection)

    with contextlib.closing(Database(pooled)) as first, contextlib.closing(Database(pooled)) as second:
        with first.one_session():
            assert sweeps(first)
            for _ in range(POOL):
                with second.one_session():
                    assert not sweeps(second)
        with second.one_session():
            assert sweeps(second)


def test_workers_and_commands_work_through_it(pooled, cluster, serve):
    web, direct = serve(tree(30), 2), {"PGCRAWL_DATABASE_URL": cluster.database}
    cluster.environment |= {"PGCRAWL_DATABASE_URL": pooled, "PGCRAWL_LEASE_SECONDS": "30"}
    cluster.start_broker()
    beat, worker = cluster.start_beat(environment=direct), cluster.start_worker()
    crawl = cluster.crawl(*web.homes).finish().run_again()
    assert set(Counter((request.host, request.path) for request in web.pages).values()) == {2}
    assert "will be retried" not in worker.log.read_text()
    for process in (beat, worker):
        process.kill()

    (cluster.folder / "titles.py").write_text(SPIDER)
    assert len(cluster.pgcrawl("reextract", crawl.name, "--spider", "titles.py", "-o", "-").stdout.splitlines()) == 60
    sweeping = {"KEEP_FETCHES": "0s", "MOVE_BODIES_AFTER": "0s", "BODY_STORE": str(cluster.folder / "store")}
    swept = cluster.pgcrawl("maintain", "--once", environment={f"PGCRAWL_{k}": v for k, v in sweeping.items()}).stderr
    assert "fetches deleted: 60" in swept and "bodies moved: 60" in swept

    assert "cannot go through a pooler" in cluster.pgcrawl("backup", "all.dump", status=2).stderr
    assert "body store (60)" in cluster.pgcrawl("backup", "all.dump", environment=direct).stderr
    cluster.sql("DELETE FROM frontier")
    (cluster.folder / "store").rename(cluster.folder / "elsewhere")
    assert "has to be put back too" in cluster.pgcrawl("restore", "all.dump", "--replace").stderr
    assert len(crawl.items()) == 60
