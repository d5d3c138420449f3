import time

import psycopg
import pytest
import redis

from tests.support.processes import PROGRAMS
from tests.support.sites import most_at_once, on_host, page, site, tree
from tests.support.waiting import until
from tests.support.web import Reply


@pytest.mark.parametrize("flags", [["--autoscale=4,1"], ["--autoscale=4,0"], []], ids=str)
def test_the_plain_celery_commands_crawl(cluster, serve, flags):
    web = serve(tree(5), 3)
    cluster.start(workers=0).spawn(PROGRAMS / "celery", "-A", "tasks", "worker", *flags)
    assert cluster.crawl(*web.homes).finish().count("done") == 15


def test_the_pool_grows_to_its_bound_while_work_waits_and_shrinks_after(cluster, serve):
    def slots():
        return cluster.value("SELECT slots FROM engine.workers")

    web = serve(tree(10_000, delay=0.5), 30)
    settings = {"START": "2", "CPU_TARGET": "1", "SHRINK": "0.5"}
    environment = {f"PGCRAWL_AUTOSCALE_{name}": value for name, value in settings.items()}
    cluster.start(workers=0).start_worker("--autoscale=12,2", environment=environment)
    assert until(slots) == 2
    crawl = cluster.crawl(*web.homes, concurrency=1)
    until(lambda: slots() == 12 and len(web.pages) > 50 and most_at_once(web.requests) >= 12)
    assert most_at_once(web.requests) == 12
    bottleneck = until(lambda: (found := crawl.status()["bottleneck"])["code"] == "workers" and found)
    assert bottleneck["another_worker_helps"]
    cluster.pgcrawl("cancel", crawl.name)
    until(lambda: slots() == 2)


def test_a_worker_over_its_memory_target_shrinks_and_still_crawls(cluster, serve):
    web = serve(tree(10_000, delay=0.2), 8)
    settings = {"PGCRAWL_MEMORY_MB": "128", "PGCRAWL_AUTOSCALE_MEMORY_TARGET": "0.2", "PGCRAWL_AUTOSCALE_SHRINK": "0.5"}
    cluster.start(workers=0).start_worker("--autoscale=8,2", environment=settings)
    cluster.crawl(*web.homes)
    until(lambda: cluster.sql("SELECT slots, pressure FROM engine.workers") == [(2, "memory")])
    seen = len(web.pages)
    until(lambda: len(web.pages) > seen + 20)


def test_when_postgres_is_slow_fetching_stops_and_status_says_why(cluster, serve):
    web = serve(site({"/": page(*(f"/{n}" for n in range(2000)))}, lambda _: page(delay=0.01)))
    cluster.environment["PGCRAWL_LEASE_SECONDS"] = "60"
    crawl = cluster.start(workers=1).crawl(web.url(), concurrency=4)
    until(lambda: len(web.pages) > 50)
    with psycopg.connect(cluster.database) as blocker:
        blocker.execute("LOCK engine.bodies IN EXCLUSIVE MODE")
        until(lambda: crawl.held_back_by() == "database")
        until(lambda: (end := web.pages[-1].end) and end < time.monotonic() - 1)
        leased = crawl.count("leased")
        assert len(web.pages) <= crawl.count("done") + leased < 2000
    assert crawl.finish().count("done") == len(web.pages) == 2001


def test_commits_that_are_merely_slow_stop_no_total_rate_and_show_in_status(cluster, serve):
    cluster.sql("""
        CREATE FUNCTION dawdle() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN PERFORM pg_sleep(0.5); RETURN NULL; END';
        CREATE TRIGGER dawdle AFTER UPDATE OF next_ticket_at ON engine.controls EXECUTE FUNCTION dawdle()""")
    web = serve(tree(10_000))
    crawl = cluster.start(workers=1).crawl(web.url(), total_rate_limit="10/s")
    until(lambda: len(web.pages) > 3)
    until(lambda: crawl.held_back_by() == "database")


def test_a_download_that_stalls_holds_no_other_sites_large_pages_back(cluster, serve):
    stalled = serve(
        site({"/robots.txt": page()}, lambda _: Reply(wire=[b"HTTP/1.1 200 OK\r\n\r\n", bytes(17 * 10**6), 600.0]))
    )
    cluster.start(workers=0).start_worker(environment={"PGCRAWL_MEMORY_MB": "256"})
    cluster.crawl(stalled.url("/a"), stalled.url("/b"), timeout=600)
    until(lambda: len(stalled.pages) == 2)
    other = serve(lambda request: Reply(tree(30)(request).body + " " * 300_000))
    assert cluster.crawl(other.url()).finish().count("done") == 30


def test_a_pinned_domain_is_served_only_by_its_queues_workers(cluster, serve):
    web = serve(tree(5), 2)
    cluster.sql("INSERT INTO domains (name, queue) VALUES (%s, 'special')", web.hosts[0])
    crawl = cluster.start(workers=1).crawl(*web.homes)
    until(lambda: crawl.count("done") == 5)
    assert on_host(web.requests, web.hosts[0]) == []
    assert "-Q special" in crawl.status()["bottleneck"]["explanation"]
    special = cluster.start_worker("-Q", "special")
    crawl.finish()
    assert cluster.fetches_by(special) == cluster.fetches_by(cluster.workers[0]) == 5


def queues_of_300_domains(cluster, serve, pages_so_far):
    web = serve(tree(1), 300)
    cluster.sql(
        "INSERT INTO engine.backlogs (domain, crawl, pages) SELECT unnest(%s::text[]), 'many', %s",
        web.hosts,
        pages_so_far,
    )
    cluster.sql("""
        CREATE TABLE used (queue text);
        CREATE FUNCTION note() RETURNS trigger LANGUAGE plpgsql
            AS 'BEGIN INSERT INTO used VALUES (NEW.queue); RETURN NULL; END';
        CREATE TRIGGER note AFTER INSERT ON engine.turns FOR EACH ROW EXECUTE FUNCTION note()""")
    assert cluster.start().crawl(*web.homes, name="many").finish().count("done") == 300
    return dict(cluster.sql("SELECT split_part(queue, '.', 1) AS kind, count(DISTINCT queue) FROM used GROUP BY 1"))


def test_more_domains_than_queues_share_some(cluster, serve):
    kinds = queues_of_300_domains(cluster, serve, pages_so_far=100)
    assert kinds["shared"] == 4
    assert 100 <= kinds["domain"] < 300


def test_many_small_sites_share_queues_and_messages(cluster, serve):
    kinds = queues_of_300_domains(cluster, serve, pages_so_far=0)
    with redis.Redis(unix_socket_path=str(cluster.broker_socket)) as broker:
        messages = broker.info("commandstats")["cmdstat_lpush"]["calls"]
    assert kinds["shared"] == 4 and kinds.get("domain", 0) < 64
    assert messages < 200


def test_an_idle_worker_is_woken_for_a_new_seed(cluster, serve):
    """An idle one announces itself every two seconds, and a busy one every second."""

    def gap():
        seen = cluster.value("SELECT seen_at FROM engine.workers")
        return (
            until(lambda: cluster.value("SELECT seen_at FROM engine.workers WHERE seen_at > %s", seen)) - seen
        ).seconds

    cluster.start(workers=1)
    until(lambda: gap() >= 2)
    with redis.Redis(unix_socket_path=str(cluster.broker_socket)) as broker, broker.pubsub() as listener:
        listener.psubscribe("*pidbox*")
        assert cluster.crawl(serve(tree(3)).url()).finish().count("done") == 3
        until(lambda: (listener.get_message() or {}).get("type") == "pmessage", 10)
    assert "pidbox command error" not in cluster.workers[0].log.read_text()


def test_a_file_named_models_in_the_current_folder_is_named_as_the_problem(cluster):
    (cluster.folder / "models.py").touch()
    worker = cluster.start_worker()
    assert worker.wait() != 0
    assert worker.log.read_text().strip().endswith("run celery from another folder")
