import os
import signal
import threading
import time

import psycopg

from tests.support.processes import kill
from tests.support.sites import gaps, in_turn, page, site, tree
from tests.support.waiting import until
from tests.support.web import Reply


def test_a_worker_killed_mid_fetch(cluster, begin_trial):
    trial = begin_trial(cluster.start())
    trial.progress()
    kill(max(cluster.workers, key=cluster.turns_of))
    assert trial.ends_well() > 0


def test_a_slow_rate_holds_across_a_workers_death(cluster, serve):
    """The dead turn never said when it last sent a request."""
    web = serve(site({"/robots.txt": in_turn(Reply(until=threading.Event()), Reply(status=404))}))
    cluster.environment["PGCRAWL_LEASE_SECONDS"] = "2"
    cluster.start()
    cluster.sql("""
        CREATE FUNCTION forget() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RETURN NULL; END';
        CREATE TRIGGER forget BEFORE INSERT ON engine.hosts FOR EACH ROW EXECUTE FUNCTION forget()""")
    cluster.crawl(web.url(), rate_limit="12/m")
    until(lambda: web.requests)
    kill(max(cluster.workers, key=cluster.turns_of))
    cluster.sql("DROP TRIGGER forget ON engine.hosts")
    until(lambda: len(web.requests) > 1)
    assert gaps(web.requests)[0] > 5


def test_a_worker_killed_just_before_its_commit(cluster, begin_trial):
    trial = begin_trial(cluster.start(workers=1))
    trial.progress()
    with psycopg.connect(cluster.database) as blocker:
        blocker.execute("LOCK engine.fetches IN EXCLUSIVE MODE")
        until(lambda: cluster.sql("SELECT FROM pg_locks WHERE relation = 'engine.fetches'::regclass AND NOT granted"))
        kill(cluster.workers[0])
    cluster.start_worker()
    assert trial.ends_well() > 0


def test_a_worker_suspended_past_its_lease_and_resumed(cluster, begin_trial):
    trial = begin_trial(cluster.start())
    trial.progress()
    sleeper = max(cluster.workers, key=cluster.turns_of)
    sleeper.send_signal(signal.SIGSTOP)
    until(lambda: cluster.turns_of(sleeper) == 0)
    trial.progress()
    sleeper.send_signal(signal.SIGCONT)
    trial.ends_well()
    assert sleeper.poll() is None


def test_sigterm_hands_leases_back_without_waiting_for_a_slow_page(cluster, serve):
    release = threading.Event()
    web = serve(site({"/": page("/slow", *(f"/{n}" for n in range(20))), "/slow": Reply(until=release)}))
    cluster.environment["PGCRAWL_LEASE_SECONDS"] = "600"
    crawl = cluster.start(workers=1).crawl(web.url(), concurrency=1, timeout=600)
    until(lambda: "/slow" in web.paths)
    cluster.workers[0].terminate()
    assert cluster.workers[0].wait(10) == 0
    assert cluster.sql("SELECT FROM engine.turns WHERE worker IS NOT NULL") == []
    release.set()
    cluster.start_worker()
    rows = crawl.finish().rows().values()
    assert [(row.state, row.attempts, row.crashes) for row in rows] == [("done", 0, 0)] * 22


def test_a_worker_that_starts_late_does_its_share(cluster, serve):
    """The pages are few until the second worker is there, as they would be in a crawl that runs for longer."""
    web = serve(tree(40), 50)
    cluster.environment["PGCRAWL_LEASE_SECONDS"] = "30"
    crawl = cluster.start(workers=0).crawl(*web.homes, rate_limit="1/s")
    early = cluster.start_worker("--autoscale=64,8")
    until(lambda: cluster.turns_of(early) == 50)
    late = cluster.start_worker("--autoscale=64,8")
    until(lambda: cluster.value("SELECT count(*) FROM engine.workers") == 2)
    cluster.sql("UPDATE crawls SET rate_limit = '4/s'")
    assert crawl.finish().count("done") == len(web.pages) == 2000
    assert min(cluster.fetches_by(early), cluster.fetches_by(late)) >= 0.35 * 2000


def test_workers_leave_and_join_without_a_page_fetched_twice(cluster, begin_trial):
    cluster.environment["PGCRAWL_LEASE_SECONDS"] = "30"
    trial = begin_trial(cluster.start(), pages=120)  # it goes on while the first one leaves
    for leaver in cluster.workers:
        trial.progress()
        leaver.terminate()
        cluster.start_worker()
        assert leaver.wait(10) == 0
    assert trial.ends_well() == 0


def test_a_worker_that_cannot_reach_postgres_stops_asking_before_its_lease_runs_out(cluster, serve):
    web = serve(site({"/": page(*(f"/{n}" for n in range(5))), "/0": Reply(until=threading.Event())}))
    cluster.environment["PGCRAWL_LEASE_SECONDS"] = "15"  # the worker has a tenth of it to spare
    cluster.start(workers=1).crawl(web.url(), concurrency=1, timeout=600)
    until(lambda: "/0" in web.paths)
    with psycopg.connect(cluster.database) as blocker:
        blocker.execute("LOCK engine.turns")
        [left] = blocker.execute(
            "SELECT extract(epoch FROM expires_at - clock_timestamp()) FROM engine.turns"
        ).fetchone()
        expires_at = time.monotonic() + float(left)
        assert until(lambda: web.pages[-1].end) < expires_at + 0.5
        assert web.paths == ["/", "/0"]


def test_a_crawl_ends_although_nobody_reads_the_event_log(cluster, serve):
    os.mkfifo(pipe := cluster.folder / "events")
    cluster.environment |= {"PGCRAWL_EVENT_LOG": str(pipe), "PGCRAWL_SAMPLE": "1"}
    assert cluster.start(workers=1).crawl(serve(tree(20)).url()).finish().count("done") == 20
