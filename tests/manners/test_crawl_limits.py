import threading
from collections import Counter

from tests.support.sites import most_at_once, most_within, on_host, site, tree
from tests.support.waiting import until
from tests.support.web import Reply


def test_the_total_rate_is_spread_evenly_with_no_burst(fleet, serve):
    web = serve(tree(8), 8)
    assert fleet.crawl(*web.homes, total_rate_limit="1200/m").finish().count("done") == 64
    assert most_within(web.requests, 1) <= 24
    assert most_within(web.requests, 0.25) <= 10


def test_hanging_sites_leave_the_total_rate_to_others(fleet, serve):
    hanging, healthy = serve(lambda _: Reply(until=threading.Event()), 3), serve(tree(1))
    crawl = fleet.crawl(*hanging.homes, total_rate_limit="1/s", timeout=600)
    until(lambda: len(hanging.requests) == 3)
    fleet.sql("INSERT INTO frontier (crawl, url) VALUES (%s, %s)", crawl.name, healthy.url())
    until(lambda: healthy.pages)


def test_total_concurrency_wins_over_the_domains(fleet, serve):
    web = serve(tree(12, delay=0.1), 5)
    assert fleet.crawl(*web.homes, concurrency=8, total_concurrency=3).finish().count("done") == 60
    assert most_at_once(web.requests) == 3


def test_max_pages_is_exact_across_workers(fleet, serve):
    web = serve(tree(200, delay=0.02), 10)
    crawl = fleet.crawl(*web.homes, concurrency=4, max_pages=137).finish()
    assert len(crawl.rows("pages")) == len(web.pages) == 137
    assert set(crawl.outcomes().values()) == {"done", "max_pages"}


def test_a_url_that_fails_uses_none_of_max_pages(fleet, serve):
    web = serve(site({"/1": Reply(status=500), "/2": Reply(status=500)}, tree(50)))
    assert fleet.crawl(web.url(), max_pages=5, retries=0).finish().count("done") == 5


def test_each_domain_has_its_own_page_budget(fleet, serve):
    web = serve(tree(50, delay=0.01), 3)
    crawl = fleet.crawl(*web.homes, concurrency=4, max_pages_per_domain=7).finish()
    assert Counter(request.host for request in web.pages) == dict.fromkeys(web.hosts, 7)
    assert set(crawl.outcomes().values()) == {"done", "max_pages_per_domain"}


def test_a_domains_time_budget_ends_it(fleet, serve):
    web = serve(tree(10_000, delay=0.1))
    crawl = fleet.crawl(web.url(), max_seconds_per_domain=1).finish()
    assert set(crawl.outcomes().values()) == {"done", "max_seconds_per_domain"}
    assert len(web.pages) <= 22


def test_a_slow_domains_pauses_count_against_its_time_budget(fleet, serve):
    web = serve(tree(100))
    fleet.crawl(web.url(), rate_limit="24/m", max_seconds_per_domain=3).finish()
    assert len(web.pages) <= 2


def test_a_crawl_with_a_total_limit_gives_every_domain_its_turns(fleet, serve):
    web = serve(tree(10_000, delay=0.05), 2)
    fleet.crawl(*web.homes, total_concurrency=1)
    until(lambda: all(on_host(web.pages, host) for host in web.hosts))
    assert most_at_once(web.requests) == 1
