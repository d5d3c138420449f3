import pytest

from tests.support.sites import in_turn, page, site
from tests.support.waiting import until
from tests.support.web import Reply


def test_a_later_run_starts_from_the_seeds_and_reports_what_the_items_did(fleet, serve):
    replies = {"/": page("/a", "/b", "/c", "/d", title="home"), "/d": page("/behind", title="d")}
    web = serve(site(replies, lambda request: page(title=request.path)))
    crawl = fleet.crawl(web.url(), spider="Titles", retries=0).finish()
    replies |= {
        "/": page("/a", "/b", "/d", "/new", title="home"),
        "/a": page(title="other"),
        "/b": Reply("<title>/b</title>text that no item has"),
        "/d": Reply(status=503),
    }
    web.requests.clear()
    crawl.run_again()
    assert "/c" not in web.paths
    assert crawl.records("items", changed=True) == [
        {"title": "other", "_url": web.url("/a"), "_change": "changed"},
        {"_url": web.url("/c"), "_change": "removed"},
        {"title": "/new", "_url": web.url("/new"), "_change": "added"},
    ]
    assert crawl.titles() == ["/b", "/behind", "/new", "d", "home", "other"]
    history = [(item["_run"], item["title"]) for item in crawl.records("history") if item["_url"] == web.url("/a")]
    assert history == [(1, "/a"), (2, "other")]


def test_a_new_url_that_fails_removes_nothing_that_may_lie_behind_it(fleet, serve):
    down = Reply(status=503)
    replies = {
        "/": page("/monday", "/never", title="home"),
        "/monday": page("/product", title="monday"),
        "/never": down,
        "/tuesday": down,
    }
    web = serve(site(replies, lambda request: page(title=request.path)))
    crawl = fleet.crawl(web.url(), spider="Titles", retries=0).finish()
    replies["/"] = page("/tuesday", "/never", title="home")
    for _ in range(2):
        assert (crawl.run_again().changes(), crawl.titles()) == ({}, ["/product", "home", "monday"])
    assert crawl.records("items", fresh=True) == [{"title": "home"}]
    replies["/tuesday"] = page("/product")
    assert crawl.run_again().changes() == {web.url("/monday"): "removed", web.url("/tuesday"): "added"}


@pytest.mark.parametrize("status", [403, 501])
def test_a_site_that_shuts_us_out_keeps_its_items(fleet, serve, status):
    replies = {"/": page("/a", title="home"), "/a": page(title="a")}
    web = serve(site(replies))
    crawl = fleet.crawl(web.url(), spider="Titles").finish()
    replies |= dict.fromkeys(replies, Reply(status=status))
    assert (crawl.run_again().changes(), crawl.titles()) == ({}, ["a", "home"])
    assert [(row.reason, row.detail) for row in crawl.rows().values()] == [("http_error", f"HTTP {status}")] * 2


def test_an_errbacks_items_are_a_change(fleet, serve):
    web = serve(site({"/": page("/a"), "/a": in_turn(page(title="a"), Reply(status=503))}))
    crawl = fleet.crawl(web.url(), spider="Passing", retries=0).finish().run_again()
    assert crawl.records("items", changed=True) == [{"down": True, "_url": web.url("/a"), "_change": "changed"}]


def test_a_revisited_page_passes_its_new_values_on_until_the_crawl_is_cancelled(fleet, serve):
    replies = {"/": page("/a", title="1"), "/a": page()}
    crawl = fleet.crawl(serve(site(replies)).url(), spider="Passing", recrawl_seconds=3)
    until(lambda: crawl.items() == [{"price": "1"}])
    replies["/"] = page("/a", title="2")
    until(lambda: crawl.items() == [{"price": "2"}])
    fleet.sql("UPDATE crawls SET recrawl_seconds = 3600 WHERE name = %s", crawl.name)
    until(lambda: all(row.revisit_seconds > 60 for row in crawl.rows().values()))
    fleet.pgcrawl("cancel", crawl.finish().name)
    assert crawl.state == "cancelled"
