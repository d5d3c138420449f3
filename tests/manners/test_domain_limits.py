import email.utils
import threading
import time

import pytest

from tests.support.sites import gaps, in_turn, most_at_once, most_within, on_host, page, robots, site, tree
from tests.support.waiting import until
from tests.support.web import Reply


def test_rate_and_concurrency_hold_on_every_host(fleet, serve):
    web = serve(tree(25, delay=0.3), 6)
    fleet.crawl(*web.homes, rate_limit="10/s", concurrency=2).finish()
    for host in web.hosts:
        assert most_at_once(on_host(web.requests, host)) == 2
        assert most_within(on_host(web.requests, host), 1) <= 11


def test_the_strictest_of_two_crawls_holds_for_both_together(fleet, serve):
    web = serve(tree(25, delay=0.02))
    fleet.sql("INSERT INTO domains (name, paused) VALUES (%s, true)", web.hosts[0])
    strict = fleet.crawl(web.url(), rate_limit="10/s", concurrency=1, user_agent="strict")
    lax = fleet.crawl(web.url(), concurrency=8)
    until(lambda: fleet.value("SELECT count(*) FROM engine.backlogs WHERE domain = %s", web.hosts[0]) == 2)
    fleet.sql("UPDATE domains SET paused = false WHERE name = %s", web.hosts[0])
    assert strict.finish().count("done") == lax.finish().count("done") == 25
    last_strict = max(n for n, request in enumerate(web.requests) if request.headers["user-agent"] == "strict")
    assert most_within(web.requests[: last_strict + 1], 1) <= 12
    assert most_at_once(web.requests[: last_strict + 1]) == 1


def test_a_domains_row_wins_and_changes_live(fleet, serve):
    web = serve(tree(60, delay=0.1))
    fleet.sql("INSERT INTO domains (name, rate_limit, concurrency) VALUES (%s, '1/h', 1)", web.hosts[0])
    crawl = fleet.crawl(web.url(), concurrency=8)
    until(lambda: web.requests and not crawl.turns)
    [domain] = crawl.status()["domains"]
    assert (domain["rate_limit"], domain["rate_source"], len(web.requests)) == ("1/h", "domains", 1)
    fleet.sql("UPDATE domains SET rate_limit = '0' WHERE name = %s", web.hosts[0])
    until(lambda: len(web.pages) >= 5)
    assert most_at_once(web.requests) == 1
    fleet.sql("UPDATE domains SET concurrency = 4 WHERE name = %s", web.hosts[0])
    crawl.finish()
    assert most_at_once(web.requests) == 4


def test_a_slow_rate_holds_from_one_turn_to_the_next(fleet, serve):
    web, began = serve(tree(2)), time.monotonic()
    fleet.crawl(web.url(), rate_limit="24/m").finish()
    _, second, third = (request.start - began for request in web.requests)  # a late arrival would shorten a gap
    assert second > 2.4 and third > 4.9


def test_crawl_delay_only_slows(fleet, serve):
    web = serve(site({"/robots.txt": robots("User-agent: *\nCrawl-delay: 0.4")}, tree(4)), 2)
    began = time.monotonic()
    crawls = [fleet.crawl(web.url("/", 0), rate_limit="100/s"), fleet.crawl(web.url("/", 1), rate_limit="1/s")]
    for crawl, host, least in zip(crawls, web.hosts, (0.4, 1), strict=True):
        crawl.finish()
        requests = on_host(web.requests, host)
        assert requests[-1].start - began > 4 * least - 0.1
        assert requests[-1].start - requests[0].start > 3 * least - 0.1  # robots.txt may have arrived late


@pytest.mark.parametrize(
    ("status", "value", "least"),
    [(429, lambda: "3", 3), (503, lambda: email.utils.formatdate(time.time() + 4), 2.8), (429, lambda: "86400", 4)],
    ids=["seconds", "date", "capped"],
)
def test_retry_after_holds_the_whole_host_back(fleet, serve, status, value, least):
    def busy_once(request):
        return Reply(status=status, headers={"Retry-After": value()}) if len(web.pages) == 2 else tree(5)(request)

    web = serve(busy_once)
    assert fleet.crawl(web.url(), concurrency=1).finish().count("done") == 5
    assert gaps(web.pages)[1] >= least


def test_a_host_that_says_429_is_slowed_and_recovers_up_to_its_limit(fleet, serve):
    web = serve(lambda request: Reply(status=429) if 5 <= len(web.pages) < 8 else tree(60)(request))
    assert fleet.crawl(web.url(), rate_limit="20/s", concurrency=1).finish().count("done") == 60
    between = gaps(web.pages)
    assert sum(between[4:7]) > 0.55  # 0.1, 0.2 and 0.4, of which a late arrival can take only the first
    assert sorted(between[-21:])[10] < 0.15
    assert most_within(web.requests, 1) <= 23


def test_a_host_whose_answers_grow_slow_is_asked_less(fleet, serve):
    replies = {"/": page(*(f"/{n}" for n in range(15))), "/14": Reply(until=threading.Event())}  # so it never ends
    web = serve(site(replies, lambda _: page(delay=1.5 * (len(web.pages) > 3))))
    crawl = fleet.crawl(web.url(), concurrency=4, timeout=600)
    until(lambda: crawl.status()["domains"][0]["rate_source"] == "slowed by errors or latency" if web.pages else None)


def test_robots_txt_is_asked_for_once_and_again_after_a_failure(fleet, serve):
    web = serve(site({"/robots.txt": in_turn(Reply(status=500), robots(""))}, tree(30)))
    assert fleet.crawl(web.url(), concurrency=8).finish().count("done") == 30
    assert [request.path for request in web.requests].count("/robots.txt") == 2
