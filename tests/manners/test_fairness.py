import threading

from tests.support.sites import tree
from tests.support.waiting import until
from tests.support.web import Reply


def test_huge_slow_and_dead_sites_do_not_hold_a_small_one_back(cluster, serve):
    huge, hanging, dead = serve(tree(10**6, 0.05), 6), serve(lambda _: Reply(until=threading.Event())), serve(tree(1))
    small = serve(tree(10))
    dead.go_down()
    cluster.start(workers=0).start_worker("--concurrency=4")
    crawl = cluster.crawl(*huge.homes, hanging.url(), dead.url(), timeout=150)
    until(lambda: len(huge.pages) > 50)
    cluster.sql("INSERT INTO frontier (crawl, url) VALUES (%s, %s)", crawl.name, small.url())
    until(lambda: len(small.pages) == 10, 40)
    until(lambda: {request.host for request in huge.pages} == set(huge.hosts), 40)


def test_a_small_crawl_does_not_queue_behind_a_huge_ones_domains(cluster, serve):
    huge, small = serve(tree(10**6, 0.05), 200), serve(tree(10))
    cluster.start(workers=0).start_worker("--concurrency=4")
    cluster.crawl(*huge.homes)
    until(lambda: len(huge.pages) > 50)
    assert cluster.crawl(small.url()).finish().count("done") == 10
    assert len({request.host for request in huge.pages}) < 50
