import json
import threading

import psycopg
import pytest

from tests.support.cluster import Crawl
from tests.support.sites import page, redirect, site, tree
from tests.support.waiting import until
from tests.support.web import Reply


def test_a_row_with_only_a_url_joins_the_default_crawl(fleet, serve):
    web = serve(tree(3))
    fleet.sql("INSERT INTO frontier (url) VALUES (%s), (%s), ('no url')", web.url(), web.url("/#again"))
    expected = {web.url(): "done", web.url("/1"): "done", web.url("/2"): "done", "no url": "invalid_url"}
    assert Crawl(fleet, "default").finish().outcomes() == expected


def test_copy_adds_seeds_to_a_running_crawl(fleet, serve):
    release = threading.Event()
    web = serve(site({"/": Reply(until=release)}, lambda _: page()))
    crawl = fleet.crawl(web.url())
    until(lambda: web.pages)
    with (
        psycopg.connect(fleet.database) as connection,
        connection.cursor().copy("COPY frontier (crawl, url) FROM STDIN") as copy,
    ):
        for number in range(3000):
            copy.write_row((crawl.name, web.url(f"/{number % 2500}")))
    release.set()
    assert crawl.finish().count("done") == len(web.pages) == 2501


def test_a_seed_for_a_busy_domain_does_not_wait_for_a_slow_page(fleet, serve):
    web = serve(site({"/": Reply(until=threading.Event())}))
    crawl = fleet.crawl(web.url(), timeout=120)
    until(lambda: web.pages)
    fleet.sql("INSERT INTO frontier (crawl, url) VALUES (%s, %s)", crawl.name, web.url("/late"))
    until(lambda: "/late" in web.paths, 20)


def test_a_seed_names_a_new_crawl_into_being_and_reopens_it_later(fleet, serve):
    web = serve(lambda _: page())
    for number, path in enumerate(("/a", "/b"), 1):
        fleet.sql("INSERT INTO frontier (crawl, url) VALUES ('new', %s), ('new', %s)", web.url("/a"), web.url(path))
        assert Crawl(fleet, "new").finish().count("done") == number
    assert web.paths == ["/a", "/b"]


def test_higher_priorities_go_first(fleet, serve):
    web = serve(lambda _: page())
    crawl = fleet.crawl(concurrency=1)
    seeds = "SELECT %s, %s || n, n FROM unnest(ARRAY[3, 9, -1, 5, 0]) AS n"
    fleet.sql(f"INSERT INTO frontier (crawl, url, priority) {seeds}", crawl.name, web.url())
    crawl.finish()
    assert web.paths == ["/9", "/5", "/3", "/0", "/-1"]


def test_a_seed_waits_for_its_due_time(fleet, serve):
    web = serve(tree(1))
    crawl = fleet.crawl()
    statement = "INSERT INTO frontier (crawl, url, due_at) VALUES (%s, %s, now() + '1.5 s') RETURNING due_at"
    due_at = fleet.value(statement, crawl.name, web.url())
    assert crawl.finish().rows("pages")[web.url()].fetched_at >= due_at


def test_a_post_keeps_its_body_and_meta_and_its_secrets_are_not_stored(fleet, serve):
    web = serve(site({"/form": redirect("/thanks", 303)}))
    crawl = fleet.crawl()
    fleet.sql(
        "INSERT INTO frontier (crawl, url, method, body, headers, meta) VALUES (%s, %s, 'post', 'a=1', %s, %s)",
        *(crawl.name, web.url("/form"), json.dumps({"Authorization": "secret", "Accept-Language": "de"}), '{"row": 1}'),
    )
    sent = crawl.finish().rows("pages")[web.url("/form")].request_headers
    assert [(request.method, request.body) for request in web.pages] == [("POST", b"a=1"), ("GET", b"")]
    assert web.pages[0].headers["authorization"] == "secret"
    assert sent["Accept-Language"] == "de"
    assert "Authorization" not in sent
    assert "HTTP 303" in fleet.pgcrawl("why", web.url("/form")).stdout
    assert crawl.rows()[web.url("/thanks")].meta == {"row": 1}


@pytest.mark.parametrize(("method", "headers"), [("GET /", "{}"), ("GET", '{"A": "1\\r\\nB: 2"}'), ("GET", "[]")])
def test_a_request_that_cannot_be_sent_is_kept_as_skipped(fleet, serve, method, headers):
    web = serve(tree(1))
    crawl = fleet.crawl()
    statement = "INSERT INTO frontier (crawl, url, method, headers) VALUES (%s, %s, %s, %s)"
    fleet.sql(statement, crawl.name, web.url(), method, headers)
    assert crawl.finish().outcomes() == {web.url(): "invalid_request"}


def test_a_url_that_sql_sets_to_pending_is_fetched_again_and_a_failure_keeps_the_good_page(fleet, serve):
    replies = {"/": page(title="First")}
    web = serve(site(replies))
    crawl = fleet.crawl(web.url(), retries=0).finish()
    for reply, state in ((page(title="Second"), "done"), (Reply(status=500), "failed")):
        replies["/"] = reply
        fleet.sql("UPDATE frontier SET state = 'pending' WHERE crawl = %s", crawl.name)
        assert crawl.finish().count(state) == 1
        assert crawl.rows("pages")[web.url()].title == "Second"
    assert crawl.rows()[web.url()].attempts == 1
    assert fleet.value("SELECT count(*) FROM engine.fetches WHERE crawl = %s", crawl.name) == 3
