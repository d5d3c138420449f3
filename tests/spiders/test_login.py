import contextlib
import itertools
import json

import pytest

from tests.support.cluster import Cluster
from tests.support.processes import CHECKOUT, open_folder
from tests.support.shop import Shop
from tests.support.sites import robots, site
from tests.support.web import Reply


@pytest.fixture(scope="module")
def running_cluster(postgres):
    spiders = ",".join(str(CHECKOUT / "tests" / "support" / name) for name in ("spiders.py", "signing_spider.py"))
    with open_folder() as path, contextlib.closing(Cluster(path, postgres.create_database(), spiders=spiders)) as own:
        yield own.start()


def member(fleet, web, password, pages, concurrency=4):
    arguments = json.dumps({"shop": web.url(), "password": password})
    return fleet.crawl(
        *(web.url(f"/{n}") for n in range(pages)),
        spider="Member",
        arguments=arguments,
        concurrency=concurrency,
        retries=0,
    )


def test_an_expired_login_is_renewed_and_no_request_is_lost(fleet, serve):
    web = serve(shop := Shop(requests_per_login=7))
    crawl = member(fleet, web, "sesame", 40).finish()
    assert sorted(item["page"] for item in crawl.items()) == sorted(f"/{n}" for n in range(40))
    assert 6 <= shop.logins <= 8
    assert web.url("/login") not in crawl.rows()
    assert {request.headers.get("referer") for request in web.pages if request.method == "POST"} == {web.url("/login")}


def test_a_wrong_password_is_tried_three_times_and_a_retry_follows_its_repair(fleet, serve):
    web = serve(shop := Shop())
    crawl = member(fleet, web, "wrong", 20).finish()
    assert (set(crawl.outcomes().values()), shop.refusals) == ({"login_failed"}, 3)
    assert "wrong" not in "".join(row.detail for row in crawl.rows().values())
    fleet.sql("""UPDATE crawls SET arguments = arguments || '{"password": "sesame"}' WHERE name = %s""", crawl.name)
    fleet.pgcrawl("retry", crawl.name)
    assert len(crawl.finish().items()) == 20


def test_a_bearer_token_is_renewed_and_never_stored_with_a_page(fleet, serve):
    tokens, current = itertools.count(), []

    def token(_):
        current[:] = [f"Bearer secret{next(tokens)}"] * 3
        return Reply(current[0].split()[1])

    def data(request):
        return Reply(current.pop() and "ok") if request.headers.get("authorization") in current else Reply(status=401)

    web = serve(site({"/token": token, "/robots.txt": robots("")}, data))
    seeds, arguments = [web.url(f"/{n}") for n in range(7)], json.dumps({"api": web.url()})
    crawl = fleet.crawl(*seeds, spider="Bearer", arguments=arguments, concurrency=1).finish()
    assert crawl.items() == [{"page": "ok"}] * 7
    assert "secret" not in str(crawl.rows("pages"))


def test_pages_that_no_login_opens_do_not_keep_an_expired_one_from_being_renewed(fleet, serve):
    shop, closed = Shop(requests_per_login=4), ["/1", "/3", "/5"]
    web = serve(site(dict.fromkeys(closed, Reply(status=401)), shop))
    crawl = member(fleet, web, "sesame", 16, concurrency=1).finish()
    assert {url for url, outcome in crawl.outcomes().items() if outcome != "done"} == set(map(web.url, closed))


def test_request_hooks_see_each_request_of_a_login_once(fleet, serve):
    shop = Shop()

    def signed_only(request):
        request.path, _, query = request.path.partition("?")
        return shop(request) if query == "signed" or request.path == "/robots.txt" else Reply(status=400)

    web = serve(signed_only)
    arguments = json.dumps({"shop": web.url(), "password": "sesame"})
    crawl = fleet.crawl(web.url("/1"), spider="SigningMember", arguments=arguments).finish()
    assert (crawl.items(), web.paths) == ([{"page": "/1"}], ["/login", "/login", "/account", "/1"])
