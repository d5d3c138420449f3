import hashlib
import threading

import pytest

from tasks.system.compression import decompress
from tests.support.sites import gaps, in_turn, page, redirect, robots, site, tree
from tests.support.web import Reply


def test_retries_back_off_and_are_bounded(fleet, serve):
    web = serve(site({"/": Reply(status=500)}))
    row = fleet.crawl(web.url(), retries=2).finish().rows()[web.url()]
    assert (row.state, row.reason, row.detail, row.attempts) == ("failed", "http_error", "HTTP 500", 3)
    first, second = gaps(web.pages)
    assert first >= 1
    assert second >= 2


def test_a_retry_that_succeeds_leaves_no_reason(fleet, serve):
    web = serve(site({"/": in_turn(Reply(wire=[]), Reply(wire=[]), page())}))
    assert fleet.crawl(web.url()).finish().outcomes() == {web.url(): "done"}


@pytest.mark.parametrize(
    ("reply", "reason"),
    [
        (Reply(until=threading.Event()), "timeout"),
        (Reply(b"x" * 2000), "too_large"),
        (Reply(wire=[b"SSH-2.0\r\n"]), "bad_response"),
        (Reply(wire=[]), "connection_error"),
    ],
)
def test_a_page_that_fails_has_its_reason_and_its_neighbours_succeed(fleet, serve, reply, reason):
    web = serve(site({"/": page("/bad", "/good"), "/bad": reply, "/good": page()}))
    outcomes = fleet.crawl(web.url(), retries=0, timeout=1, max_bytes=1000).finish().outcomes()
    assert outcomes == {web.url(): "done", web.url("/bad"): reason, web.url("/good"): "done"}


def test_a_host_that_refuses_connections_fails_its_seed(fleet, serve):
    web = serve(tree(1))
    web.go_down()
    assert fleet.crawl(web.url(), retries=0).finish().outcomes() == {web.url(): "connection_error"}


@pytest.mark.parametrize(
    ("reply", "outcome"),
    [
        (robots("User-agent: pgcrawl\nDisallow: /"), "robots_disallowed"),
        (robots("User-agent: other\nDisallow: /"), "done"),
        (redirect("/rules.txt"), "robots_disallowed"),
        (redirect("/robots.txt"), "done"),
        (Reply("User-agent: *\nDisallow: /", 403), "done"),
        (Reply(status=500), "robots_unreachable"),
    ],
)
def test_robots_txt_decides_before_any_page_is_asked_for(fleet, serve, reply, outcome):
    web = serve(site({"/robots.txt": reply, "/rules.txt": robots("User-agent: *\nDisallow: /"), "/": page()}))
    assert fleet.crawl(web.url(), retries=0).finish().outcomes() == {web.url(): outcome}
    assert ("/" in web.paths) == (outcome == "done")


def test_bytes_that_postgres_refuses_as_text_are_stored_whole(fleet, serve):
    body = b"<title>a\0b\xff</title><a href='/\0\xfe'>"
    web = serve(site({"/": Reply(body, headers={"X-Odd": "\0\xff", "Content-Type": "text/html; charset=utf-8"})}))
    crawl = fleet.crawl(web.url()).finish()
    assert set(crawl.outcomes().values()) == {"done"}
    stored = fleet.value("SELECT data FROM engine.bodies WHERE sha256 = %s", hashlib.sha256(body).digest())
    assert decompress(stored) == body


def test_a_very_long_link_is_kept_with_its_reason(fleet, serve):
    web = serve(site({"/": page("/" + "a" * 5000, "/" + "b" * 9000)}))
    assert sorted(fleet.crawl(web.url()).finish().outcomes().values()) == ["done", "done", "url_too_long"]
