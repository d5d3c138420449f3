"""Requests from outside a turn. Their permits run on the database's clock, so these tests use the real one."""

import contextlib

import pytest

from models import database as connections
from models.options import CrawlOptions
from models.records import CrawlSettings, HostState
from tasks.fetch.exchange import HttpRequest
from tasks.policy.urls import normalise
from tasks.politeness import pacing
from tasks.politeness.limiter import Limiter
from tasks.politeness.outside import Busy, open_site
from tasks.system import clock
from tests.support.postgres import sql
from tests.support.sites import in_turn, page, robots, site
from tests.support.web import Reply


@pytest.fixture
def limiter_after(database, monkeypatch):
    """Gives the limiter for a host whose last request and block were so many seconds from now."""
    shared = contextlib.closing(connections.Database(database))
    with shared as own, contextlib.ExitStack() as sites:
        monkeypatch.setattr(connections, "shared_database", lambda: contextlib.nullcontext(own))

        def limiter(last_request, blocked_until, rate, home=None):
            times = "now() + make_interval(secs => %s), now() + make_interval(secs => %s)"
            statement = f"INSERT INTO engine.hosts (domain, last_request_at, blocked_until) VALUES ('a.test', {times})"
            sql(database, statement, last_request, blocked_until)
            opened = open_site("a.test", CrawlOptions(rate_limit=rate, timeout=10), clock.now() + 20, home=home)
            return sites.enter_context(contextlib.closing(opened)).limiter

        yield limiter


@pytest.mark.parametrize("blocked_until", [None, -2, -3600])
def test_a_block_that_is_over_neither_holds_requests_up_nor_earns_a_burst(limiter_after, blocked_until):
    limiter, began = limiter_after(-7200, blocked_until, "10/s"), clock.now()
    for _ in range(4):
        assert limiter.acquire()
        limiter.release()
    assert clock.now() - began >= 0.3


@pytest.mark.parametrize(("blocked_until", "rate"), [(3600, "10/s"), (None, "1/h")])
def test_a_request_that_would_wait_past_its_timeout_is_refused_with_the_wait(limiter_after, blocked_until, rate):
    with pytest.raises(Busy) as busy:
        limiter_after(0, blocked_until, rate).acquire()
    assert 3500 < busy.value.wait <= 3600


def test_a_request_that_waits_for_its_crawls_total_rate_holds_no_place_and_no_thread(limiter_after, database):
    sql(database, "INSERT INTO crawls (name, total_rate_limit) VALUES ('c', '1/h')")
    settings = CrawlSettings("c", CrawlOptions(total_rate_limit="1/h"), 0, 1, halted=False, contested=False)
    home = Limiter("b.test", HostState(), settings, lambda: None)
    home.valid_until = clock.now() + 60
    limiter, held = limiter_after(-60, None, "0", home), []
    assert limiter.acquire()
    assert not home.lend_thread(0)
    limiter.release()

    def is_wanted(_):
        held.extend(sql(database, "SELECT id FROM engine.passes"))
        return limiter.requests < 3

    with pytest.raises(Busy):
        limiter.acquire(wanted=is_wanted)
    assert (held, home.lend_thread(0)) == ([], True)


def test_a_good_answer_does_not_undo_a_slowdown_that_came_meanwhile(limiter_after, database):
    limiter = limiter_after(-60, None, "0")
    sql(database, "UPDATE engine.hosts SET slowdown = 0.2")
    limiter.acquire()
    sql(database, "UPDATE engine.hosts SET slowdown = 0.4")
    pacing.note_answer(limiter.host, 0.01)
    limiter.release()
    assert sql(database, "SELECT slowdown FROM engine.hosts") == [(0.4,)]


@pytest.mark.parametrize(("rate", "rules"), [("10/s", ""), ("0", "User-agent: *\nCrawl-delay: 0.1")])
@pytest.mark.usefixtures("limiter_after")
def test_a_429_halves_the_rate_for_whoever_comes_next(database, serve, rate, rules):
    web = serve(site({"/robots.txt": robots(rules)}, in_turn(Reply(status=429), page())))
    options = CrawlOptions(rate_limit=rate, allow_networks=("127.0.0.0/8",))
    for stored in (0.2, 0.14):
        with contextlib.closing(open_site(web.hosts[0], options, clock.now() + 20)) as own:
            own.fetch(HttpRequest(normalise(web.url())))
        assert sql(database, "SELECT slowdown FROM engine.hosts") == [(pytest.approx(stored),)]
    assert len(web.pages) == 2
