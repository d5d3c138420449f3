import contextlib
import os
import shutil
import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import psycopg
import pytest

from models import schema
from models.settings import Settings
from tasks.system import service
from tests.support.cluster import Cluster
from tests.support.commit_cutter import CommitCutter
from tests.support.local import LocalUser
from tests.support.postgres import Postgres
from tests.support.processes import open_folder
from tests.support.sites import on_host, page, site, tree
from tests.support.waiting import until
from tests.support.web import Reply


@pytest.mark.slow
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


@pytest.mark.slow
def test_a_process_that_starts_while_postgres_restarts_waits_for_it(folder, monkeypatch):
    with contextlib.closing(Postgres(folder)) as postgres, ThreadPoolExecutor() as threads:
        settings, refused = Settings(database_url=postgres.create_database()), threading.Event()

        def require_current():
            try:
                schema.require_current(settings.database)
            finally:
                refused.set()

        monkeypatch.setattr(service, "get_settings", lambda: settings)
        monkeypatch.setattr(service, "require_current", require_current)
        postgres.crash()
        starting = threads.submit(service.exit_unless_database_is_ready)
        assert refused.wait(30)
        postgres.start()
        assert starting.exception(30) is None


def test_commits_whose_outcome_is_unknown(cluster, postgres, begin_trial):
    cluster.environment["PGCRAWL_LEASE_SECONDS"] = "30"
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


def test_a_users_transaction_left_open_on_one_sites_urls(cluster, begin_trial, user):
    cluster.environment["PGCRAWL_LEASE_SECONDS"] = "3"
    trial = begin_trial(cluster.start(workers=1))
    trial.progress()
    locked, others = trial.web.hosts[0], trial.total * 3 // 4
    leased = "SELECT 1 FROM frontier WHERE domain = %s AND state = 'leased' FOR UPDATE SKIP LOCKED"
    until(lambda: user.execute(leased, [locked]).rowcount)
    until(lambda: cluster.value("SELECT count(*) FROM pages WHERE domain <> %s", locked) == others)
    until(lambda: cluster.sql("SELECT FROM engine.strays"))
    user.rollback()
    trial.ends_well()
    assert len(trial.web.pages) - len(on_host(trial.web.pages, locked)) == others


def test_a_full_disk_under_postgres_holds_the_crawl_and_says_so(cluster, begin_trial):
    trial = begin_trial(cluster.start())
    trial.progress()
    cluster.sql("""
        CREATE FUNCTION no_space() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RAISE disk_full; END';
        CREATE TRIGGER no_space BEFORE INSERT ON engine.bodies FOR EACH ROW EXECUTE FUNCTION no_space()""")
    until(lambda: "disk is full" in cluster.pgcrawl("status").stdout)
    cluster.sql("DROP TRIGGER no_space ON engine.bodies")
    trial.ends_well()


@pytest.fixture
def laptop():
    """On the disk, whose free space the other tests hardly change."""
    with open_folder(on_disk=True) as folder, contextlib.closing(LocalUser(folder)) as user:
        yield user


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


def hang_on_title(cluster, title):
    """A commit with such a page hangs, until the server has a new start time."""
    cluster.sql(f"""
        CREATE FUNCTION hang() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
            PERFORM pg_sleep(60) WHERE NEW.title = '{title}'
                AND pg_postmaster_start_time() = '{cluster.value("SELECT pg_postmaster_start_time()")}';
            RETURN NEW;
        END $$;
        CREATE TRIGGER hang BEFORE INSERT ON engine.fetches FOR EACH ROW EXECUTE FUNCTION hang()""")


HANGING = "SELECT FROM pg_stat_activity WHERE wait_event = 'PgSleep' AND datname = current_database()"


@pytest.mark.slow
def test_a_crash_that_loses_links_sent_ahead_costs_no_request(folder, serve):
    lazy = ["--wal_writer_delay=10s", "--wal_writer_flush_after=1GB"]
    with (
        contextlib.closing(Postgres(folder, flags=lazy)) as postgres,
        contextlib.closing(Cluster(folder, postgres.create_database())) as cluster,
    ):

        def loses_links():
            hang_on_title(cluster, "link")
            # The first page outlasts a renewal, and other commits would carry the links to the disk.
            web = serve(site({f"/{n or ''}": page(f"/{n + 1}", title="link", delay=0 if n else 1.3) for n in range(9)}))
            crawl = cluster.crawl(web.url())
            until(lambda: web.pages)
            cluster.beat.send_signal(signal.SIGSTOP)
            until(lambda: cluster.sql(HANGING))
            before = len(crawl.rows())
            cluster.workers[0].send_signal(signal.SIGSTOP)
            postgres.crash()
            postgres.start()
            lost = before - len(crawl.rows())
            for process in (cluster.beat, *cluster.workers):
                process.send_signal(signal.SIGCONT)
            assert crawl.finish(20).count("done") == len(web.paths) == len(crawl.rows("pages")) == 10
            cluster.sql("DROP FUNCTION hang CASCADE")
            return lost

        cluster.start(workers=1)
        assert any(loses_links() for _ in range(8))


def test_a_link_is_not_sent_ahead_of_the_cookie_that_it_needs(cluster, serve):
    hang_on_title(cluster, "login")
    login = Reply("<title>login</title><a href=/account>", headers={"Set-Cookie": "s=1"}, delay=0.4)
    crawl = cluster.start(workers=1).crawl(serve(site({"/": login})).url())
    until(lambda: cluster.sql(HANGING))
    # A renewal may have stored the cookie while the page was being parsed. The link may then go ahead.
    assert len(crawl.rows()) == 1 or cluster.sql("SELECT FROM engine.cookies")
