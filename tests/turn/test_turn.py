"""Whole turns on loopback sites. The test's own thread is the writer's."""

import contextlib
import errno
import functools
import itertools
import json
import os
import random
import threading
import time

import pytest

from models import database as connections
from models.database import Database
from models.queries.frontier import ending
from models.settings import Settings
from tasks.extract import document
from tasks.fetch.allowance import ByteBudget
from tasks.page import history
from tasks.politeness import site as politeness
from tasks.spider.catalogue import Catalogue
from tasks.system import disk, subprocesses
from tasks.turn import ahead
from tasks.turn.outages import outages
from tasks.turn.turn import Turn
from tests.support.processes import CHECKOUT
from tests.support.shop import Shop
from tests.support.waiting import until
from tests.support.web import Reply


def linking(*paths):
    return Reply("".join(f'<a href="{path}">link</a>' for path in paths))


def site(pages, robots=""):
    return lambda request: Reply(robots) if request.path == "/robots.txt" else pages.get(request.path, Reply("leaf"))


@pytest.fixture
def start(bench):
    turns = []

    def run(*urls, spiders=None, memory=10**8, **options):
        [message] = bench.dispatch(*urls, **options)
        own = (bench.writer, ByteBudget(memory), Catalogue(Settings(spiders=spiders)), bench.recorder)
        turns.append(turn := Turn(message.domain, message.token, message.queue, *own))
        turn.thread = threading.Thread(target=turn.run, daemon=True)
        turn.thread.start()
        return turn

    yield run
    for turn in turns:
        turn.lease.abandon()
        turn.thread.join(10)


def commit_until(bench, condition):
    until(lambda: bench.writer.commit_once() or condition())


def finish(bench, turn):
    commit_until(bench, lambda: not turn.thread.is_alive())


def test_a_turn_follows_links_until_none_is_left_and_hands_its_domain_back(bench, start, serve):
    web = serve(site({"/": linking("/a", "/no"), "/a": linking("/", "/b")}, "User-agent: *\nDisallow: /no"))
    finish(bench, turn := start(web.url()))
    assert sorted(web.paths) == ["/", "/a", "/b"]
    assert turn.lease.outcomes == {"done": 3, "skipped": 1}
    assert bench.states() == {web.url(path): "done" for path in web.paths} | {web.url("/no"): "robots_disallowed"}
    assert not bench.sql("SELECT 1 FROM engine.turns")
    assert bench.sql("SELECT pages, due_at FROM engine.backlogs") == [(3, None)]
    assert [row.content for row in bench.sql("SELECT content FROM engine.robots")] == ["User-agent: *\nDisallow: /no"]


def test_it_runs_as_many_requests_at_once_as_the_domain_allows(bench, start, serve):
    release, paths = threading.Event(), [f"/{n}" for n in range(7)]
    web = serve(site(dict.fromkeys(paths, Reply(until=release))))
    turn = start(*map(web.url, paths), concurrency=3)
    commit_until(bench, lambda: len(web.pages) >= 3)
    rounds = itertools.count()
    commit_until(bench, lambda: next(rounds) == 3)
    assert len(web.pages) == 3
    release.set()
    finish(bench, turn)
    assert sorted(web.paths) == paths


def test_it_ends_rather_than_wait_long_and_says_when_to_come_back(bench, start, serve):
    web = serve(site({}))
    finish(bench, start(web.url(), rate_limit="1/h"))
    assert [request.path for request in web.requests] == ["/robots.txt"]
    assert bench.states() == {web.url(): "pending"}
    assert bench.sql("SELECT due_at > now() + interval '30 min' FROM engine.backlogs") == [(True,)]


@pytest.mark.parametrize("abort", [False, True])
def test_a_stop_hands_back_what_is_not_begun_and_an_abort_the_rest_too(bench, start, serve, abort):
    release = threading.Event()
    web = serve(site({"/first": Reply(until=release)}))
    turn = start(web.url("/first"), web.url("/second"), concurrency=1)
    commit_until(bench, lambda: web.pages)
    turn.lease.stop(abort=abort)
    if not abort:
        release.set()
    finish(bench, turn)
    assert bench.states() == {web.url("/first"): "pending" if abort else "done", web.url("/second"): "pending"}
    assert bench.sql("SELECT DISTINCT attempts, crashes FROM frontier") == [(0, 0)]


def test_a_turn_that_loses_its_lease_hangs_up(bench, start, serve):
    web = serve(site({"/": Reply(until=threading.Event())}))
    turn = start(web.url())
    commit_until(bench, lambda: web.pages)
    bench.sql("UPDATE engine.turns SET claim = gen_random_uuid()")
    finish(bench, turn)
    until(lambda: web.pages[0].end)
    assert not turn.lease.outcomes


def test_links_that_all_threads_wait_for_go_ahead_of_their_page(bench, start, serve):
    release = threading.Event()
    web = serve(site({"/": Reply('<a href="/next">link</a>', until=release), "/next": Reply(until=threading.Event())}))
    turn = start(web.url())
    commit_until(bench, lambda: web.pages)
    asked = threading.Event()
    ask, bench.writer.ask = bench.writer.ask, lambda lease, urgent: (ask(lease, urgent=urgent), asked.set())
    release.set()
    assert asked.wait(30)
    bench.writer.commit_once()
    assert not bench.commits.durable[-1]
    assert bench.states() == {web.url(): "leased", web.url("/next"): "leased"}

    # As if Postgres had crashed before that commit reached the disk.
    bench.sql("DELETE FROM frontier WHERE url = %s", web.url("/next"))
    bench.writer.commit_once()
    assert bench.commits.durable[-1]
    assert bench.states() == {web.url(): "done", web.url("/next"): "leased"}
    assert turn.lease.buffer.held == 1


def test_a_page_with_very_many_links_is_done_only_when_all_are_stored(bench, start, serve):
    web = serve(site({"/": linking(*(f"/{n}" for n in range(4500)))}))
    turn = start(web.url(), max_depth=0)
    commit_until(bench, lambda: turn.lease.outcomes)
    assert len(bench.states()) == 4501
    assert len(bench.sql("SELECT DISTINCT xmin::text FROM frontier")) == 3


def test_a_turn_without_its_spider_leaves_the_urls_alone(bench, start, serve):
    web = serve(site({}))
    turn = start(web.url())
    bench.sql("UPDATE crawls SET spider = 'unknown'")
    finish(bench, turn)
    assert (web.requests, bench.states()) == ([], {web.url(): "pending"})


def test_a_domain_that_allows_less_than_a_request_a_day_gives_more_than_robots_txt(bench, start, serve):
    web = serve(site({}))
    finish(bench, start(web.url(), rate_limit="0.02/h"))
    bench.sql("""
        UPDATE crawls SET started_at = started_at - interval '50 h';
        UPDATE engine.robots SET fetched_at = fetched_at - interval '50 h';
        UPDATE engine.hosts SET last_request_at = last_request_at - interval '50 h';
        UPDATE engine.backlogs SET due_at = now(), not_before = now()""")
    finish(bench, start())
    assert [request.path for request in web.requests] == ["/robots.txt", "/"]


@pytest.fixture
def readers(bench, monkeypatch):
    monkeypatch.setattr(connections, "Database", functools.partial(connections.Database, bench.url))
    lender = connections.Lender(history.READERS)
    monkeypatch.setattr(history, "_readers", lambda: lender)
    yield lender
    for own in lender._all:
        own.close()


def test_a_304_whose_body_is_lost_is_followed_up_in_the_same_turn_however_slow(bench, start, serve, readers):
    web = serve(lambda request: Reply("page", 304 if "if-none-match" in request.headers else 200, {"ETag": '"1"'}))
    finish(bench, start(web.url(), ignore_robots=True))
    bench.sql("""
        UPDATE frontier SET state = 'pending'; UPDATE crawls SET rate_limit = '6/m';
        DELETE FROM engine.bodies; DELETE FROM engine.hosts""")
    with readers.lend():  # another page's body is slow to read
        finish(bench, start())
    assert ["if-none-match" in request.headers for request in web.requests] == [False, True, False]
    assert bench.states() == {web.url(): "done"} and bench.sql("SELECT FROM engine.bodies")


def crashes_after_reaping(bench):
    bench.sql("UPDATE engine.turns SET expires_at = now()")
    with contextlib.closing(Database(bench.url)) as database, database.short_transaction() as connection:
        ending.reap(connection)
    return {row.url: (row.state, row.crashes) for row in bench.sql("SELECT url, state, crashes FROM frontier")}


@pytest.fixture
def hang(monkeypatch):
    """Makes a function wait until the test is over, when one of its arguments is a body that starts with `hang`."""
    entered, over = threading.Event(), threading.Event()

    def patch(module, name):
        function = getattr(module, name)

        def hanging(*arguments):
            if any(isinstance(one, bytes) and one.startswith(b"hang") for one in arguments):
                entered.set()
                over.wait()
            return function(*arguments)

        monkeypatch.setattr(module, name, hanging)
        return entered

    yield patch
    over.set()


def test_a_turn_that_is_stuck_anywhere_lets_go_and_only_that_url_is_blamed(bench, start, serve, hang):
    entered = hang(politeness, "wall_name")
    web = serve(site({"/first": Reply("hang")}))
    turn = start(web.url("/first"), web.url("/second"), concurrency=1, timeout=100)
    commit_until(bench, entered.is_set)
    assert not any(turn.let_go_if_stuck(100) for _ in range(4)) and not turn.lease.buffer.is_closed
    commit_until(bench, lambda: turn.let_go_if_stuck(100))
    assert crashes_after_reaping(bench) == {web.url("/first"): ("pending", 1), web.url("/second"): ("pending", 0)}


def test_the_pages_beside_one_that_hangs_the_parser_are_finished_first(bench, start, serve, hang, now):
    entered, release = hang(document, "read_document"), threading.Event()
    web = serve(site({"/bad": Reply("hang"), "/slow": Reply(until=release)}))
    turn = start(web.url("/bad"), web.url("/slow"), web.url("/waiting"), concurrency=2)
    commit_until(bench, lambda: entered.is_set() and len(web.pages) == 2)
    now.time += 61
    assert not turn.let_go_if_stuck(0)
    release.set()
    commit_until(bench, lambda: turn.let_go_if_stuck(0))
    assert crashes_after_reaping(bench) == {
        web.url("/bad"): ("pending", 1),
        web.url("/slow"): ("done", 0),
        web.url("/waiting"): ("pending", 0),
    }


def test_a_wait_for_the_memory_of_a_stuck_thread_does_not_keep_their_turn_alive(bench, start, serve, hang):
    entered, padding = hang(politeness, "wall_name"), " " * 200_000
    web = serve(site({"/bad": Reply("hang" + padding), "/next": Reply(padding, until=entered)}))
    turn = start(web.url("/bad"), web.url("/next"), concurrency=2, memory=1)
    commit_until(bench, lambda: turn._memory.changed._waiters)
    rounds = itertools.count()
    commit_until(bench, lambda: turn.let_go_if_stuck(10**6) or next(rounds) > 5)
    assert turn.lease.is_over


def test_robots_txt_does_not_set_the_usual_time_of_an_answer(bench, start, serve, now):
    web = serve(lambda _: setattr(now, "time", now.time + 0.5) or Reply())
    finish(bench, start(web.url(), rate_limit="1/h"))
    assert bench.sql("SELECT usual_latency FROM engine.hosts") == [(0,)]


def test_a_site_whose_crawl_delay_is_too_long_to_obey_is_skipped(bench, start, serve):
    web = serve(site({}, "User-agent: *\nCrawl-delay: 61"))
    finish(bench, start(web.url()))
    assert (web.pages, bench.states()) == ([], {web.url(): "crawl_delay_too_long"})


def test_an_outage_of_ours_costs_neither_attempts_nor_the_domains_time_nor_a_seeds_https(bench, start, serve, proxies):
    proxies[0].close()
    finish(bench, start(f"{serve(site({})).hosts[0]}:1", retries=0, proxies=[proxies[0].url()]))
    assert bench.sql("SELECT state, reason, attempts FROM frontier") == [("pending", "local_outage", 0)]
    assert bench.sql("SELECT not_before IS NOT NULL AS rests, seconds < 2 AS free FROM engine.backlogs") == [
        (True, True)
    ]
    assert bench.sql("SELECT failures, slowdown FROM engine.hosts") == [(0, 0)]
    assert "refused" in outages.report()["test"]["fault"]


def test_a_page_that_the_disk_has_no_room_for_waits(bench, start, serve, monkeypatch):
    monkeypatch.setattr(disk, "free_mb", lambda: 101)
    web = serve(site({"/": linking("/large"), "/large": Reply(random.randbytes(10**6))}))
    finish(bench, start(web.url(), retries=0))
    assert bench.states() == {web.url(): "done", web.url("/large"): "local_outage"}


@pytest.mark.slow
def test_a_turn_stays_to_see_whether_its_login_has_expired_however_slow(bench, start, serve):
    web = serve(shop := Shop())
    turn = start(
        web.url("/0"), spiders=str(CHECKOUT / "tests/support/spiders.py"), rate_limit="1/h", ignore_robots=True
    )
    session = {"is_open": True, "strikes": 3, "tried_at": time.time(), "witness": web.url("/once-open")}
    bench.sql("UPDATE engine.backlogs SET session = %s", json.dumps(session))
    arguments = json.dumps({"shop": web.url(), "password": "sesame"})
    bench.sql("UPDATE crawls SET spider = 'Member', arguments = %s", arguments)
    finish(bench, turn)
    assert (web.paths[:2], shop.logins, bench.states()) == (["/0", "/once-open"], 1, {web.url("/0"): "done"})


def typed(body, kind, link=""):
    return Reply(body, headers={"Content-Type": kind} | ({"Link": link} if link else {}))


@pytest.mark.parametrize("is_asked", [False, True])
def test_headers_feeds_and_drawings_lead_on(bench, start, serve, is_asked):
    home = '<base href="/no/"><link rel=alternate type=application/atom+xml href=/feed><img src=/drawing>'
    pages = {
        "/": typed(home, "text/html", "<api>; rel=next, </font>; rel=preload"),
        "/api": typed("[]", "application/json", '</shy>; rel="next"'),
        "/shy": typed("<meta name=robots content=nofollow>", "text/html", "</no>; rel=next"),
        "/feed": typed('<feed><link rel="next" href="/older"/>', "text/xml"),
        "/older": typed('<feed><link href="/post"/><link rel="enclosure" href="/sound"/>', "text/xml"),
        "/drawing": typed('<svg xmlns="http://www.w3.org/2000/svg"><image href="/photo"/></svg>', "image/svg+xml"),
    }
    web = serve(site(pages))
    finish(bench, start(web.url(), assets=is_asked, sitemaps=is_asked))
    more = {"/font", "/feed", "/older", "/post", "/sound", "/drawing", "/photo"} if is_asked else set()
    assert set(web.paths) - {"/sitemap.xml"} == {"/", "/api", "/shy"} | more
    assert bench.states()[web.url("/no")] == "nofollow"


def test_an_api_that_names_a_next_page_for_ever_is_a_trap(bench, start, serve, monkeypatch):
    def api(request):
        number = int(request.path.partition("=")[2] or 0)
        return typed(f'{{"page": {number}, "rows": []}}', "application/json", f"</?page={number + 1}>; rel=next")

    monkeypatch.setattr("tasks.policy.traps.BARREN_PAGES", 3)
    finish(bench, start(serve(api).url(), max_depth=20))
    assert "trap" in bench.states().values()


def test_a_turn_that_waits_for_its_commit_is_not_stuck(bench, start, serve):
    release = threading.Event()
    web = serve(site({"/": Reply(until=release)}))
    turn = start(web.url())
    commit_until(bench, lambda: web.pages)
    release.set()
    until(lambda: turn.lease.buffer.has_results)
    assert not any(turn.let_go_if_stuck(10**6) for _ in range(3)) and not turn.lease.buffer.is_closed


@pytest.mark.parametrize("code", [errno.EMFILE, errno.EAGAIN])
def test_a_page_waits_when_there_is_no_room_for_a_subprocess(bench, start, serve, monkeypatch, code):
    def refuse(*_, **__):
        raise OSError(code, os.strerror(code))

    web = serve(site({}))
    turn = start(web.url())
    bench.sql("UPDATE frontier SET crashes = 2")  # so that it is parsed in one
    monkeypatch.setattr(subprocesses.subprocess, "Popen", refuse)
    finish(bench, turn)
    assert bench.sql("SELECT state, reason, attempts FROM frontier") == [("pending", "local_outage", 0)]


def test_a_page_waits_when_postgres_has_no_room_for_its_many_items(bench, start, serve, readers, monkeypatch):
    monkeypatch.setattr(ahead, "_lender", lambda: readers)
    bench.sql("""
        CREATE FUNCTION no_space() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RAISE disk_full; END';
        CREATE TRIGGER no_space BEFORE INSERT ON engine.items FOR EACH ROW EXECUTE FUNCTION no_space()""")
    web = serve(site({"/": Reply("10001")}))
    turn = start(web.url(), spiders=str(CHECKOUT / "tests/support/spiders.py"))
    bench.sql("UPDATE crawls SET spider = 'Rows'")
    finish(bench, turn)
    waiting = bench.sql("SELECT state, reason, due_at > now() AS rests FROM frontier")
    assert waiting == [("pending", "local_outage", True)]


def test_a_page_that_worked_stays_the_probe_when_robots_txt_is_read_again(bench, start, serve):
    """Or a broken section would pass for a host whose every page fails."""
    web = serve(site({"/broken": Reply(status=500)}))
    finish(bench, start(web.url(), retries=0))
    bench.sql("DELETE FROM engine.robots")
    finish(bench, start(web.url("/broken")))
    assert [request.path for request in web.requests].count("/robots.txt") == 2
    assert bench.sql("SELECT probe_url FROM engine.hosts") == [(web.url(),)]
