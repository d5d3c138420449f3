"""A worker's side of the protocol, for a spider that has a lifecycle and one process."""

import contextlib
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
    settings = {"spiders": CHECKOUT / "tests" / "support" / "protocol_spider.py", "lease_seconds": 3}
    with open_folder() as path, contextlib.closing(Cluster(path, postgres.create_database(), **settings)) as shared:
        yield shared.start()


def gives(*items, until=None, headers=None, **script):
    return Reply(json.dumps({"items": items} | script), until=until, headers=headers or {})


def named(request):
    return gives(request.path)


def scripted(fleet, *start, idle=(), closing=None, **options):
    arguments = json.dumps({"start": start or [{}], "idle": idle, "closing": closing or {}})
    own = {"spider": "Scripted", "has_lifecycle": True, "one_process": True, "scope": "any"}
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
    fleet.sql("UPDATE engine.turns SET expires_at = now() - interval '1 hour' WHERE crawl = %s", crawl.name)
    until(lambda: not fleet.value("SELECT count(claim) FROM engine.turns WHERE crawl = %s", crawl.name))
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
