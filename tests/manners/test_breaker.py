from collections import Counter

import pytest

from tests.support.sites import in_turn, page, robots, site, tree
from tests.support.waiting import until
from tests.support.web import Reply, Web


@pytest.mark.parametrize("status", [500, 502])
def test_an_outage_costs_no_retries_and_gets_one_probe_at_a_time(fleet, serve, status):
    refused = []

    def down_for_a_while(request):
        if len(web.pages) > 10 and (not refused or request.start < refused[0].start + 4):
            refused.append(request)
            return Reply(status=status)
        return tree(40)(request)

    web = serve(down_for_a_while)
    assert fleet.crawl(web.url(), retries=1, concurrency=4).finish().count("done") == 40
    assert len(refused) <= 3 + 4 + 4


def test_a_site_that_breaks_on_head_is_found_to_be_back(fleet, serve):
    def flaky(request):
        return (
            Reply(wire=[])
            if request.method == "HEAD"
            else Reply(status=502)
            if 5 <= len(web.pages) < 8
            else tree(20)(request)
        )

    web = serve(flaky)
    assert fleet.crawl(web.url(), concurrency=1).finish().count("done") == 20


def test_what_worked_on_another_port_says_nothing_of_this_one(fleet, serve):
    old = serve(tree(1))
    fleet.crawl(old.url()).finish()
    old.go_down()
    new = Web(tree(5))
    new.hosts = old.hosts
    with new:
        new.go_down()
        crawl = fleet.crawl(new.url(), retries=5)
        until(lambda: crawl.rows()[new.url()].attempts >= 3)
        new.come_up()
        assert crawl.finish().count("done") == 5


def test_a_robots_txt_that_fails_holds_the_site_without_using_up_retries(fleet, serve):
    web = serve(site({"/robots.txt": in_turn(*[Reply(status=429)] * 3, robots(""))}, lambda _: page()))
    assert fleet.crawl(*(web.url(f"/{n}") for n in range(100)), retries=1).finish().count("done") == 100


def test_a_host_that_stays_dead_is_given_up_and_retry_brings_its_urls_back(fleet, serve):
    web = serve(tree(60))
    crawl = fleet.crawl(web.url(), rate_limit="20/s")
    without_robots = fleet.crawl(serve(lambda _: Reply(status=503)).url())
    until(lambda: len(web.pages) > 12)
    web.go_down()
    until(lambda: [domain["breaker"] for domain in crawl.status()["domains"]] == ["open"])
    assert set(crawl.finish().outcomes().values()) == {"done", "host_down"}
    assert list(without_robots.finish().outcomes().values()) == ["robots_unreachable"]
    web.come_up()
    fleet.pgcrawl("retry", crawl.name)
    assert Counter(crawl.finish().outcomes().values()) == {"done": 60}


def test_pages_that_always_fail_are_not_taken_for_an_outage(fleet, serve):
    broken = {f"/broken{n}": Reply(status=502) for n in range(4)}
    web = serve(site({"/": page(*broken, "/fine")} | broken, lambda _: page()))
    outcomes = fleet.crawl(web.url(), retries=0, concurrency=1).finish().outcomes()
    assert Counter(outcomes.values()) == {"done": 2, "http_error": 4}


def test_a_host_whose_every_page_fails_is_given_up_although_its_robots_txt_works(fleet, serve):
    web = serve(site({"/robots.txt": robots("")}, lambda _: Reply(status=503)), 2)
    crawls = [fleet.crawl(*(web.url(f"/{n}", host) for n in range(200)), ignore_robots=bool(host)) for host in (0, 1)]
    for crawl in crawls:
        assert Counter(crawl.finish(40).outcomes().values())["host_down"] > 150
