"""Two workers on one site whose pages are slow to process."""

import contextlib
import threading

import pytest

from tests.support.cluster import Cluster
from tests.support.processes import CHECKOUT, kill, open_folder
from tests.support.shop import Shop
from tests.support.sites import most_at_once, most_within, page, site
from tests.support.waiting import until
from tests.support.web import Reply

pytestmark = pytest.mark.slow

SPIDERS = """
import time
import pgcrawl
from tests.support.spiders import Member

class Slow(pgcrawl.Spider):
    def parse(self, response):
        time.sleep(0.15)
        yield {"url": response.url}
        yield from response.follow_all(css="a")

class SlowMember(Member):
    def parse(self, response):
        time.sleep(0.15)
        yield {"url": response.url}
"""
PATHS = [f"/{n}" for n in range(2000)]  # more than any test waits for


@pytest.fixture(scope="module")
def pair(postgres):
    with open_folder() as path:
        (path / "slow.py").write_text(f"import sys; sys.path.append({str(CHECKOUT)!r})" + SPIDERS)
        settings = {"spiders": path / "slow.py", "lease_seconds": 4, "spider_processes": 1}
        with contextlib.closing(Cluster(path, postgres.create_database(), **settings)) as own:
            yield own.start()


@pytest.fixture
def crawl_on_both(pair):
    def start(web, spider="Slow", paths=PATHS, **options):
        crawl = pair.crawl(*map(web.url, paths), spider=spider, **{"concurrency": 3} | options)
        until(lambda: len(pages_by_worker(crawl)) == 2 and min(pages_by_worker(crawl)) >= 3)
        return crawl

    yield start
    pair.sql("UPDATE crawls SET state = 'cancelled' WHERE state <> 'finished'")
    until(lambda: not pair.value("SELECT count(*) FROM engine.turns"))


def pages_by_worker(crawl):
    rows = crawl.cluster.sql("SELECT count(*) FROM engine.fetches WHERE crawl = %s GROUP BY worker", crawl.name)
    return [row.count for row in rows]


def both_go_on(crawl, pages=5):
    before = crawl.cluster.value("SELECT max(id) FROM engine.fetches")
    statement = "SELECT 1 FROM engine.fetches WHERE id > %s GROUP BY worker HAVING count(*) >= %s"
    until(lambda: len(crawl.cluster.sql(statement, before, pages)) == 2)


def test_a_lower_rate_and_a_retry_after_hold_for_both(pair, crawl_on_both, serve):
    refuse, refused = threading.Event(), []

    def answer(request):
        if refuse.is_set() and not refused:
            refused.append(request)
            return Reply(status=429, headers={"Retry-After": "5"})
        return page(delay=0.02)

    web = serve(answer)
    crawl = crawl_on_both(web, concurrency=2, rate_limit="9/s")
    both_go_on(crawl, 10)
    assert most_within(web.requests, 2) <= 2 * 9 + 2
    assert most_at_once(web.requests) <= 2
    refuse.set()
    until(lambda: refused and web.requests[-1].start > refused[0].start + 5)
    assert not [request for request in web.requests if 3 < request.start - refused[0].start < 4.9]


def test_a_cookie_that_one_worker_gets_goes_out_with_the_others_requests(crawl_on_both, serve):
    hand_out = [threading.Event()]

    def answer(_):
        return (
            Reply(headers={"Set-Cookie": "seen=1"}) if hand_out and hand_out[0].is_set() and hand_out.pop() else page()
        )

    web = serve(answer)
    crawl = crawl_on_both(web)
    hand_out[0].set()
    until(lambda: crawl.cluster.value("SELECT count(*) FROM engine.cookies WHERE crawl = %s", crawl.name))
    both_go_on(crawl, 12)
    seen = len(web.requests)
    both_go_on(crawl, 6)
    assert {request.headers.get("cookie") for request in web.requests[seen:]} == {"seen=1"}


def test_they_share_one_login_and_only_one_renews_it(crawl_on_both, serve):
    web = serve(shop := Shop())
    arguments = f'{{"shop": "{web.url()}", "password": "sesame"}}'
    crawl = crawl_on_both(web, "SlowMember", arguments=arguments)
    assert shop.logins == 1
    shop.expire_logins()
    until(lambda: shop.logins == 2)
    both_go_on(crawl, 8)
    assert (shop.logins, shop.refusals, crawl.count("failed")) == (2, 0, 0)


@pytest.mark.parametrize("killed", ["the first", "the helper"])
def test_nothing_is_lost_when_one_of_them_is_killed(pair, crawl_on_both, serve, killed):
    web, is_extra = serve(site({}, lambda _: page(delay=0.02))), killed == "the helper"
    crawl = crawl_on_both(web, paths=PATHS[:90], rate_limit="20/s")
    name = until(lambda: pair.value("SELECT worker FROM engine.turns WHERE (strpos(domain, '#') > 0) = %s", is_extra))
    [victim] = [worker for worker in pair.workers if name.endswith(f"/{worker.pid}")]
    kill(victim)
    pair.workers[pair.workers.index(victim)] = pair.start_worker()
    crawl.finish()
    assert sorted(item["url"] for item in crawl.items()) == sorted(map(web.url, PATHS[:90]))
    assert most_at_once(web.requests) <= 3
    assert most_within(web.requests, 2) <= 2 * 20 + 2
    assert pair.value("SELECT pages FROM engine.backlogs WHERE crawl = %s", crawl.name) == 90
