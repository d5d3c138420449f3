from collections import Counter

from tests.support.sites import most_at_once, page, site, tree
from tests.support.waiting import until
from tests.support.web import Reply


def test_an_outage_costs_no_retries_and_gets_one_probe_at_a_time(fleet, serve):
    def probes():
        return [request for request in web.requests if request.method == "HEAD"]

    def down_for_three_probes(request):
        return Reply(status=502) if len(web.pages) > 10 and len(probes()) <= 3 else tree(40)(request)

    web = serve(down_for_three_probes)
    crawl = fleet.crawl(web.url(), retries=1, concurrency=4)
    assert crawl.finish().count("done") == 40
    first, *_, last = probes()
    while_open = [request for request in web.requests if first.start <= request.start <= last.start]
    assert while_open == probes()
    assert most_at_once(while_open) == 1


def test_a_host_that_stays_dead_is_given_up_and_retry_brings_its_urls_back(fleet, serve):
    web = serve(tree(60))
    crawl = fleet.crawl(web.url(), rate_limit="20/s")
    until(lambda: len(web.pages) > 12)
    web.go_down()
    until(lambda: [domain["breaker"] for domain in crawl.status()["domains"]] == ["open"])
    assert set(crawl.finish().outcomes().values()) == {"done", "host_down"}
    web.come_up()
    fleet.pgcrawl("retry", crawl.name)
    assert Counter(crawl.finish().outcomes().values()) == {"done": 60}


def test_pages_that_always_fail_are_not_taken_for_an_outage(fleet, serve):
    broken = {f"/broken{n}": Reply(status=502) for n in range(4)}
    web = serve(site({"/": page(*broken, "/fine")} | broken, lambda _: page()))
    outcomes = fleet.crawl(web.url(), retries=0, concurrency=1).finish().outcomes()
    assert Counter(outcomes.values()) == {"done": 2, "http_error": 4}
