import time

from tests.support.sites import page, redirect, site
from tests.support.waiting import until
from tests.support.web import Reply


def test_a_later_run_asks_conditionally_and_a_304_keeps_the_page_and_its_links(fleet, serve):
    def validated(header, condition, value):
        def answer(request):
            is_known = request.headers.get(condition) == value
            return Reply(status=304) if is_known else Reply(page("/dated", title="kept").body, headers={header: value})

        return answer

    dated = validated("Last-Modified", "if-modified-since", "Mon, 01 Jan 2024 00:00:00 GMT")
    web = serve(site({"/": validated("ETag", "if-none-match", '"v1"'), "/dated": dated}))
    crawl = fleet.crawl(web.url()).finish()
    assert set(crawl.changes().values()) == {"added"}
    crawl.run_again().run_again()
    assert fleet.value("SELECT count(*) FROM engine.fetches WHERE crawl = %s AND status = 304", crawl.name) == 4
    assert crawl.changes() == {}
    record = {"run": 3, "status": 200, "title": "kept", "links": [web.url("/dated")], "text": "link"}
    assert crawl.records("pages", list(record)) == [record] * 2


def test_a_change_is_judged_by_content_and_a_failure_is_no_removal(fleet, serve):
    def stamped(_):
        now = time.time_ns()
        text = f"<p>The same words. Last updated 2030-01-31 10:00:{len(web.pages):02}</p>"
        return Reply(f"<!-- {now} --><script>n={now}</script><input type=hidden value={now}>{text}")

    paths = ["/edited", "/gone", "/moved", "/down"]
    replies = {"/": page("/stamped", "/back", *paths), "/stamped": stamped} | dict.fromkeys(paths, Reply("one"))
    web = serve(site(replies))
    crawl = fleet.crawl(web.url(), retries=0).finish()
    replies |= {
        "/edited": Reply("two"),
        "/gone": Reply(status=410),
        "/moved": redirect("/edited", 301),
        "/down": Reply(status=503),
        "/back": Reply("here"),
    }
    assert crawl.run_again().changes() == {
        web.url("/back"): "added",
        web.url("/edited"): "changed",
        web.url("/gone"): "removed",
        web.url("/moved"): "removed",
    }
    assert crawl.rows("pages")[web.url("/down")].status == 200
    replies["/down"] = Reply("one")
    assert crawl.run_again().changes() == {}
    assert len(crawl.records("pages", since="1h")) == 7
    assert crawl.records("pages", since="2999-01-01") == []


def test_a_recrawl_goes_on_for_good_and_favours_the_pages_that_change(fleet, serve):
    web = serve(site({"/": page("/news"), "/news": lambda _: Reply(f"story {len(web.pages)}")}))
    crawl = fleet.crawl(web.url(), recrawl_seconds=3, max_pages_per_domain=2)
    until(lambda: 3 <= web.paths.count("/") < web.paths.count("/news") - 2)
    until(lambda: crawl.status()["freshness"]["share"] > 0)
    fleet.sql("UPDATE crawls SET state = 'paused' WHERE name = %s", crawl.name)
    until(lambda: crawl.status()["freshness"] == {"target_seconds": 3, "share": 0})
    assert "0.0% of its pages are fresher than 3s" in fleet.pgcrawl("status", crawl.name).stdout
