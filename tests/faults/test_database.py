import contextlib
import os
import shutil

import psycopg

from tests.support.cluster import Cluster
from tests.support.commit_cutter import CommitCutter
from tests.support.postgres import Postgres
from tests.support.sites import page, site, tree
from tests.support.waiting import until


def test_postgres_crashed_and_restarted(folder, begin_trial):
    with (
        contextlib.closing(Postgres(folder)) as postgres,
        contextlib.closing(Cluster(folder, postgres.create_database(), lease_seconds=4)) as cluster,
    ):
        trial = begin_trial(cluster.start())
        trial.progress()
        postgres.crash()
        until(lambda: "failed and will be retried" in cluster.beat.log.read_text())
        postgres.start()
        trial.ends_well()
        assert [process.poll() for process in (cluster.beat, *cluster.workers)] == [None] * 3


def test_commits_whose_outcome_is_unknown(cluster, postgres, begin_trial):
    with contextlib.closing(CommitCutter(cluster.folder, postgres.sockets, every=4)) as proxy:
        through_proxy = cluster.database.replace(str(postgres.sockets), str(cluster.folder))
        cluster.start(workers=0).start_worker(environment={"PGCRAWL_DATABASE_URL": through_proxy})
        assert begin_trial(cluster).ends_well() == 0
        assert proxy.cuts > 5


def test_a_users_transaction_left_open_on_domains(cluster, begin_trial):
    trial = begin_trial(cluster)
    cluster.sql("INSERT INTO domains (name) SELECT unnest(%s::text[])", trial.web.hosts[1:])
    with psycopg.connect(cluster.database) as user:
        user.execute("UPDATE domains SET rate_limit = '1/h'")
        user.execute("INSERT INTO domains (name, paused) VALUES (%s, true)", trial.web.hosts[:1])
        user.execute("INSERT INTO frontier (crawl, url) VALUES (%s, %s)", (trial.crawl.name, trial.web.url("/1")))
        cluster.start()
        assert trial.ends_well() == 0
        user.rollback()


def test_a_full_disk_under_postgres_holds_the_crawl_and_says_so(cluster, begin_trial):
    trial = begin_trial(cluster.start())
    trial.progress()
    cluster.sql("""
        CREATE FUNCTION no_space() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RAISE disk_full; END';
        CREATE TRIGGER no_space BEFORE INSERT ON engine.bodies FOR EACH ROW EXECUTE FUNCTION no_space()""")
    until(lambda: "disk is full" in cluster.pgcrawl("status").stdout)
    cluster.sql("DROP TRIGGER no_space ON engine.bodies")
    trial.ends_well()


def test_the_local_stack_pauses_before_its_disk_is_full(laptop, serve):
    web = serve(tree(60))
    laptop.environment["PGCRAWL_MIN_FREE_DISK_MB"] = str(shutil.disk_usage(laptop.folder).free // 10**6 - 600)
    command = laptop.start_pgcrawl("crawl", web.url(), "--rate-limit", "10/s", "-o", "pages.jsonl")
    until(lambda: web.pages)
    with (laptop.folder / "filler").open("wb") as filler:
        os.posix_fallocate(filler.fileno(), 0, 1000 * 10**6)
    until(lambda: "paused: the data folder's disk is nearly full" in command.log.read_text())
    assert len(web.pages) < 60
    (laptop.folder / "filler").unlink()
    assert command.wait(60) == 0
    assert len(laptop.records("pages.jsonl")) == len(web.pages) == 60


def test_links_that_were_sent_ahead_and_lost_in_a_crash_are_found_again(folder, serve):
    lazy = ["--wal_writer_delay=10s", "--wal_writer_flush_after=1GB"]
    with (
        contextlib.closing(Postgres(folder, flags=lazy)) as postgres,
        contextlib.closing(Cluster(folder, postgres.create_database(), lease_seconds=4)) as cluster,
    ):
        # The page's own commit hangs, until the server has a new start time.
        cluster.sql("""
            CREATE FUNCTION hang() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
                PERFORM pg_sleep(60) WHERE NEW.title = pg_postmaster_start_time()::text;
                RETURN NEW;
            END $$;
            CREATE TRIGGER hang BEFORE INSERT ON engine.fetches FOR EACH ROW EXECUTE FUNCTION hang()""")
        mark = cluster.value("SELECT pg_postmaster_start_time()::text")
        web = serve(site({f"/{n or ''}": page(f"/{n + 1}", title=mark) for n in range(10)}))
        crawl = cluster.start(workers=1).crawl(web.url())
        until(lambda: cluster.sql("SELECT FROM pg_stat_activity WHERE wait_event = 'PgSleep'"))
        postgres.crash()
        postgres.start()
        assert set(crawl.finish().outcomes().values()) == {"done"}
        assert cluster.value("SELECT count(*) FROM engine.fetches") == len(set(web.paths)) == 11
