import threading
import time
from dataclasses import replace

from tests.support.sites import on_host, tree
from tests.support.waiting import until


def under_way(fleet, web, **options):
    crawl = fleet.crawl(*web.homes, rate_limit="20/s", **options)
    until(lambda: len(web.pages) > 5)
    return crawl


def let_beat_work(fleet, serve):
    """By the time that another crawl has run, beat has had its chance to dispatch."""
    fleet.crawl(serve(tree(2)).url()).finish()


def test_pause_stops_requests_and_resume_loses_nothing(fleet, serve):
    paused, pages = threading.Event(), tree(100)
    web = serve(lambda request: replace(pages(request), until=paused if len(web.pages) > 20 else None))
    crawl = under_way(fleet, web)
    fleet.pgcrawl("pause", crawl.name)
    paused.set()
    until(lambda: not crawl.turns, 20)
    seen = len(web.pages)
    let_beat_work(fleet, serve)
    assert len(web.pages) == seen < 100
    fleet.pgcrawl("resume", crawl.name)
    assert crawl.finish().count("done") == len(web.pages) == 100


def test_a_paused_domain_leaves_the_others_running(fleet, serve):
    web = serve(tree(10_000), 2)
    crawl = under_way(fleet, web)
    fleet.pgcrawl("pause", "--domain", web.hosts[0])
    until(lambda: not fleet.sql("SELECT FROM engine.turns WHERE domain = %s", web.hosts[0]), 20)
    paused_at = time.monotonic()

    def since(host):
        return [request for request in on_host(web.pages, web.hosts[host]) if request.start > paused_at]

    until(lambda: len(since(1)) > 20)
    assert since(0) == []
    assert crawl.state == "running"
    fleet.pgcrawl("resume", "--domain", web.hosts[0])
    until(lambda: since(0), 20)


def test_cancel_keeps_the_results_and_explains_the_rest(fleet, serve):
    web = serve(tree(10_000))
    crawl = under_way(fleet, web)
    fleet.pgcrawl("cancel", crawl.name)
    until(lambda: set(crawl.outcomes().values()) == {"done", "cancelled"}, 20)
    assert len(crawl.rows("pages")) == len(web.pages)


def test_delete_removes_a_running_crawl_and_nothing_else(fleet, serve):
    kept = fleet.crawl(serve(tree(3)).url()).finish()
    crawl = under_way(fleet, serve(tree(10_000)))
    fleet.pgcrawl("delete", crawl.name)
    tables = fleet.sql("""
        SELECT table_schema || '.' || table_name AS name FROM information_schema.columns WHERE column_name = 'crawl'""")
    assert len(tables) > 10
    until(lambda: not any(fleet.sql(f"SELECT FROM {table.name} WHERE crawl = %s", crawl.name) for table in tables), 20)
    assert (crawl.state, len(kept.rows("pages"))) == (None, 3)
