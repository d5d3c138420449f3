"""A worker's side of the protocol, for a spider that has a lifecycle and one process."""

import contextlib
import itertools
import json
import os
import signal
import threading

import pytest

from tests.support.cluster import Cluster
from tests.support.processes import CHECKOUT, open_folder
from tests.support.sites import in_turn, robots, site
from tests.support.waiting import until
from tests.support.web import Reply

FINISHED = "closed: finished"


@pytest.fixture(scope="module")
def running_cluster(postgres):
    settings = {"spiders": CHECKOUT / "tests" / "support" / "protocol_spider.py", "lease_seconds": 10}
    with open_folder() as path, contextlib.closing(Cluster(path, postgres.create_database(), **settings)) as shared:
        yield shared.start()


def gives(*items, until=None, headers=None, **script):
    return Reply(json.dumps({"items": items} | script), until=until, headers=headers or {})


def named(request):
    return gives(request.path)


def scripted(fleet, *start, idle=(), closing=None, one_process=True, **options):
    arguments = json.dumps({"start": start or [{}], "idle": idle, "closing": closing or {}, "one_process": one_process})
    own = {"spider": "Scripted", "has_lifecycle": True, "one_process": one_process, "scope": "any"}
    return fleet.crawl(arguments=arguments, **own, **options)


def prepared(url, **changes):
    return {"url": url, "meta": json.dumps(changes)}


def processes(web):
    return list(dict.fromkeys(int(request.headers["x-process"]) for request in web.pages))


def host_of(fleet, crawl):
    return fleet.value("SELECT worker FROM engine.spider_runs WHERE crawl = %s", crawl.name)


def replace_host(fleet, crawl, fate):
    [host] = [own for own in fleet.workers if host_of(fleet, crawl).endswith(f"/{own.pid}")]
    os.kill(host.pid, fate)
    fleet.workers[fleet.workers.index(host)] = fleet.start_worker()
    return host


def test_a_spider_starts_idles_and_closes_in_one_process_and_none_of_that_is_a_page(fleet, serve):
    web, private = serve(site({}, named), hosts=4), serve(site({}, named))
    again = [{"url": web.url("/again"), "repeat": repeat} for repeat in ("", "1", "2", "2")]
    start = [{"items": ["first"], "requests": web.homes}, {"items": ["second"], "requests": again}]
    idle = [{"requests": [web.url("/late"), private.url("/inner")]}, {"items": ["idle"], "requests": [web.url()]}]
    crawl, silent = scripted(fleet, *start, idle=idle), scripted(fleet)
    expected = ["/", "/again", "/late", "address_refused for inner", FINISHED, "first", "idle", "second"]
    assert crawl.finish().titles() == expected
    assert (sorted(web.paths), web.paths[-1]) == (["/"] * 4 + ["/again"] * 3 + ["/late"], "/late")
    assert (len(processes(web)), private.requests) == (1, [])
    assert fleet.pgcrawl("why", web.url("/again")).stdout.count(": done") == 3
    assert len(crawl.records("pages")) == 8
    assert silent.finish().titles() == [FINISHED]
    assert (silent.records("pages"), silent.records("seeds"), sum(silent.status()["urls"].values())) == ([], [], 0)


def test_a_spider_that_handles_http_says_what_is_sent_and_gets_every_outcome(fleet, serve):
    replies = {
        "/robots.txt": robots("User-agent: *\nDisallow: /secret"),
        "/": Reply(status=302, headers={"Location": "/target", "Set-Cookie": "a=1"}),
        "/refresh": gives("refresh", headers={"Refresh": "0; url=/target"}),
        "/down": Reply(status=500),
        "/slow": Reply(delay=5),
        "/partly": gives("kept", error="ValueError: half way"),
    }
    web, proxy = serve(site(replies, named)), serve(lambda request: gives("by proxy"))
    requests = [
        {"url": web.url(), "priority": 1},
        web.url("/refresh"),
        web.url("/partly"),
        {"url": web.url("/signed"), "meta": json.dumps({"url": web.url("/signed?key=1")})},
        {"url": web.url("/open"), "meta": json.dumps({"url": web.url("/secret")})},
        {"url": web.url("/moved"), "meta": json.dumps({"url": proxy.url()})},
        prepared(web.url("/down"), retries=1),
        prepared(web.url("/slow"), timeout=0.2, retries=0),
        prepared(web.url("/proxied"), proxy=proxy.url()),
        prepared(web.url("/unproxied"), proxy=f"http://{proxy.hosts[0]}:1", retries=0),
        prepared(web.url("/cached"), answer={"items": ["cached"]}),
    ]
    crawl = scripted(fleet, {"requests": requests}, concurrency=1, allow_networks=[proxy.hosts[0]]).finish()
    failures = ["proxy_error for unproxied", "refresh", "robots_disallowed for open", "timeout for slow"]
    assert crawl.titles() == [
        "/signed?key=1",
        "302 for ",
        "500 for down",
        "by proxy",
        "cached",
        FINISHED,
        "kept",
        *failures,
    ]
    assert sorted(web.paths) == ["/", "/down", "/down", "/partly", "/refresh", "/signed?key=1", "/slow"]
    assert [request.headers["x-attempts"] for request in web.pages if request.path == "/down"] == ["0", "1"]
    assert not any({"cookie", "accept-language"} & request.headers.keys() for request in web.pages)
    outcomes = [crawl.outcomes()[web.url(path)] for path in ("/cached", "/moved", "/partly")]
    assert outcomes == ["not_sent", "callback_error", "callback_error"]


def test_a_call_waits_for_downloads_that_keep_to_robots_txt_and_the_guard(fleet, serve):
    files = {"/robots.txt": robots("User-agent: *\nDisallow: /secret"), "/own": Reply("own"), "/far": Reply("far")}
    web, private = serve(site(files, lambda _: Reply("{}")), hosts=2), serve(site(files))
    wanted = [web.url("/own"), web.url("/far", 1), web.url("/secret", 1), private.url("/far"), "file:///etc/passwd"]
    files["/page"] = gives(downloads=wanted)
    start = [{"requests": [web.url("/page"), web.url("/", 1)]}, {"downloads": [web.url("/other")]}]
    crawl = scripted(fleet, *start).finish()
    assert crawl.titles() == ["address_refused", FINISHED, "far", "invalid_request", "own", "robots_disallowed", "{}"]
    assert ("/secret" in web.paths, private.requests, len(crawl.records("pages"))) == (False, [], 2)


def test_a_download_in_start_may_be_private_like_a_seed_unless_a_response_could_have_chosen_it(fleet, serve):
    first, second = serve(lambda _: Reply("first")), serve(lambda _: Reply("second"))
    crawl = scripted(fleet, {"downloads": [first.url()], "then": {"downloads": [second.url(), first.url("/more")]}})
    assert (crawl.finish().titles(), second.requests) == (["address_refused", FINISHED, "first"], [])


def test_downloads_outside_a_turn_keep_to_the_total_limits_together_with_pages(fleet, serve):
    wanted = threading.Event()

    def reply(request):
        if request.path.startswith("/file"):
            wanted.set()
        # The turn goes on, and keeps the crawl's one thread, until a download has had its go.
        more = [] if wanted.is_set() or request.path.startswith("/file") else [web.url(f"/{len(web.requests)}")]
        return Reply(json.dumps({"requests": more}), delay=0.05)

    web = serve(reply, hosts=4)
    files = {"downloads": [web.url(f"/file{host}", host) for host in (1, 2, 3)]}
    start = [{"requests": [web.url()]}, {"sleep": 0.3}, files]
    options = {"allow_networks": web.hosts, "ignore_robots": True}
    scripted(fleet, *start, closing=files, total_concurrency=1, **options).finish()
    assert sum(path.startswith("/file") for path in web.paths) == 6
    assert all(earlier.end <= later.start for earlier, later in itertools.pairwise(web.requests))
    paced = scripted(fleet, files, total_rate_limit="100/s", **options).finish()
    assert fleet.value("SELECT next_ticket_at FROM engine.controls WHERE crawl = %s", paced.name)  # they booked slots
    assert not fleet.sql("SELECT FROM engine.passes WHERE starts_with(domain, '#')")


def test_a_request_that_has_to_wait_for_a_later_turn_is_prepared_once(fleet, serve):
    web = serve(named)
    crawl = scripted(fleet, {"requests": [web.url("/a"), web.url("/b")]}, rate_limit="0.4/s", ignore_robots=True)
    assert crawl.finish().titles() == ["/a", "/b", FINISHED]
    assert [request.headers["x-prepared"] for request in web.pages] == ["1", "1"]


def test_requests_go_by_their_priority_and_then_in_the_order_in_which_they_were_made(fleet, serve):
    web = serve(named)
    priorities = {"/low": -1, "/first": 0, "/high": 5, "/second": 0, "/highest": 9}
    requests = [{"url": web.url(path), "priority": priority} for path, priority in priorities.items()]
    scripted(fleet, {"requests": requests}, concurrency=1).finish()
    assert web.paths == ["/highest", "/high", "/first", "/second", "/low"]


def test_a_spider_without_one_process_has_its_pages_handled_apart_from_its_lifecycle(fleet, serve):
    # One process would drop the closing item, as a duplicate of the page's.
    web = serve(
        site({}, lambda request: gives(request.host, FINISHED if request.host == web.hosts[0] else "")), hosts=4
    )
    crawl = scripted(fleet, {"items": ["start"], "requests": web.homes}, one_process=False).finish()
    assert [title for title in crawl.titles() if title] == sorted([*web.hosts, FINISHED, FINISHED, "start"])


def test_items_without_a_page_are_marked_as_added_changed_and_removed(fleet, serve):
    replies = {"/missing": Reply(status=404), "/down": Reply(status=500)}
    web = serve(site(replies))

    def home(answer, *paths):
        return gives(requests=[prepared(web.url("/cached"), answer={"items": [answer]}), *map(web.url, paths)])

    def changes():
        return {(one["_url"].rpartition("/")[2], one["_change"]) for one in crawl.records("items", changed=True)}

    replies["/"] = home("old", "/missing", "/down")
    crawl = scripted(fleet, {"requests": [web.url()]}, closing={"items": []}, retries=0).finish()
    assert changes() == {("cached", "added"), ("missing", "added"), ("down", "added")}
    assert crawl.changes() == {web.url(): "added"}
    replies["/"] = home("new", "/missing")
    crawl.run_again()
    assert changes() == {("cached", "changed"), ("down", "removed")}
    assert crawl.titles() == ["404 for missing", "new"]


def test_a_command_fails_if_start_does_and_not_because_no_item_came_from_a_page(fleet, serve):
    web = serve(named)
    answered, broken = (
        prepared(web.url(f"/{n}"), answer=own) for n, own in enumerate([{"items": [1]}, {"error": "x"}])
    )
    sound = scripted(fleet, {"requests": [answered, broken]}, closing={"items": []}, state="paused")
    fleet.pgcrawl("crawl", "--name", sound.name)
    faulty = scripted(fleet, {"requests": [web.url()]}, {"error": "KeyError: 'next'"}, state="paused")
    said = fleet.pgcrawl("crawl", "--name", faulty.name, status=1).stderr
    assert "KeyError: 'next'" in said
    assert "pgcrawl: the spider failed in its start call, so items may be missing" in said


def test_status_says_that_the_one_process_does_not_serve_a_pinned_domain(fleet, serve):
    web = serve(named)
    fleet.sql("INSERT INTO domains (name, queue) VALUES (%s, 'abroad')", web.hosts[0])
    fleet.sql(
        "INSERT INTO engine.workers (name, version, queues, slots, max_slots, seen_at, spiders)"
        " VALUES ('abroad', '0', '{abroad}', 1, 1, now() + interval '1 hour', '{}')"
    )
    try:
        crawl = scripted(fleet, {"requests": [web.url()]})
        until(lambda: crawl.count("pending"))
        until(lambda: "with -Q abroad, but the spider's one process runs on another" in str(crawl.status()))
    finally:
        fleet.sql("DELETE FROM engine.workers WHERE name = 'abroad'")


def test_a_cancel_closes_a_spider_whose_start_waits_for_a_download(fleet, serve, folder):
    web, closed = serve(named), folder / "closed"
    fleet.sql("INSERT INTO domains (name, paused) VALUES (%s, true)", web.hosts[0])
    crawl = scripted(fleet, {"downloads": [web.url()]}, closing={"note": str(closed)})
    until(lambda: fleet.sql("SELECT FROM engine.hosts WHERE domain = %s", web.hosts[0]))
    fleet.sql("UPDATE crawls SET state = 'cancelled' WHERE name = %s", crawl.name)
    until(closed.exists)


def test_each_run_starts_afresh_and_one_that_the_spider_closes_removes_nothing(fleet, serve):
    replies = {"/a": gives("a", headers={"ETag": '"1"'})}
    web = serve(site(replies, named))
    replies["/"] = gives(requests=[web.url(path) for path in ("/a", "/b", "/c")])
    crawl = scripted(fleet, {"requests": [web.url()]}).finish()
    replies["/"] = gives(requests=[web.url("/a")], close="enough")
    assert crawl.run_again().titles() == ["/b", "/c", "a", "closed: enough"]
    assert (crawl.outcomes()[web.url("/a")], crawl.status()["detail"]) == (
        "spider_closed",
        "the spider was closed early: enough",
    )
    replies |= {"/": gives(requests=[web.url("/a"), web.url("/b")]), "/b": gives("new")}
    changes = {(item.get("title"), item["_change"]) for item in crawl.run_again().records("items", changed=True)}
    assert changes == {("new", "changed"), (None, "removed"), (FINISHED, "changed")}
    assert (len(processes(web)), [request for request in web.pages if "if-none-match" in request.headers]) == (3, [])


def test_a_page_limit_ends_a_start_that_goes_on_and_a_close_that_kills_its_process_ends_the_run(fleet, serve):
    web = serve(site({}, named))
    start = [{"requests": [web.url(f"/{n}")], "sleep": 0.05} for n in range(2000)]
    limited, dying = scripted(fleet, *start, max_pages=2), scripted(fleet, closing={"exit": True})
    assert limited.finish().titles() == ["/0", "/1", "closed: max_pages"]
    assert "failed in its close call" in dying.finish().status()["detail"]


def test_a_page_that_comes_again_loses_no_item_to_a_spider_that_drops_duplicates(fleet, serve, folder):
    gate, idling = folder / "callback", folder / "idle"
    web = serve(site({"/": in_turn(gives("once", gate=str(gate)), gives("once"))}))
    crawl = scripted(
        fleet, {"requests": [web.url()]}, idle=[{"gate": str(idling)}], closing={"note": str(folder / "closed")}
    )
    until(gate.exists)
    claim = fleet.value("SELECT claim FROM engine.turns WHERE crawl = %s AND claim IS NOT NULL", crawl.name)
    expire = "UPDATE engine.turns SET expires_at = now() - interval '1 hour' WHERE claim = %s RETURNING claim"
    until(lambda: not fleet.sql(expire, claim))
    gate.unlink()
    until(idling.exists)
    assert (crawl.titles(), web.paths, len(processes(web))) == (["once"], ["/", "/"], 1)
    # As after a failover that loses a commit of which the worker has heard.
    fleet.sql("UPDATE frontier SET state = 'pending', extracted_id = NULL WHERE crawl = %s", crawl.name)
    idling.unlink()
    assert (crawl.finish().titles(), len(processes(web))) == ([FINISHED, "once"], 2)
    assert (folder / "closed").read_text().split() == ["shutdown", "finished"]


def test_a_command_says_at_once_that_no_worker_has_its_spider(fleet, serve):
    spider = CHECKOUT / "tests" / "support" / "spiders.py"
    done = fleet.pgcrawl("crawl", serve(named).url(), "--spider", f"{spider}:Titles", status=1)
    assert "no worker has the spider Titles" in done.stderr


def test_another_worker_takes_over_from_one_that_is_killed_while_the_spider_starts(fleet, serve):
    web, waiting = serve(site({"/": gives("/", remember='"state"')}, named)), threading.Event()
    held = serve(site({"/": in_turn(Reply("held", until=waiting), Reply("held"))}))
    start = [{"items": ["first"], "requests": [web.url()]}, {"downloads": [held.url()], "requests": [web.url("/b")]}]
    crawl = scripted(fleet, *start, allow_networks=held.hosts)
    until(lambda: held.pages and crawl.count("done"))
    state = fleet.value("SELECT state FROM engine.spider_runs WHERE crawl = %s", crawl.name)
    replace_host(fleet, crawl, signal.SIGKILL)
    assert (crawl.finish().titles(), state) == (["/", "/b", FINISHED, "first", "held"], '"state"')
    assert (web.paths, len(processes(web))) == (["/", "/b"], 2)
    waiting.set()


def test_a_spider_is_closed_when_its_worker_stops_and_when_its_crawl_is_cancelled(fleet, serve, folder):
    web, closed = serve(site({}, named)), folder / "closed"
    fleet.sql("INSERT INTO domains (name, paused) VALUES (%s, true)", web.hosts[0])
    crawl = scripted(fleet, {"requests": [web.url()]}, closing={"note": str(closed)})
    until(lambda: crawl.count("pending"))
    replace_host(fleet, crawl, signal.SIGTERM).wait(30)
    assert closed.read_text() == "shutdown\n"
    until(lambda: host_of(fleet, crawl))
    fleet.sql("UPDATE crawls SET state = 'cancelled' WHERE name = %s", crawl.name)
    until(lambda: crawl.titles() == ["closed: cancelled"])
