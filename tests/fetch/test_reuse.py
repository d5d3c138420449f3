"""Connections and TLS sessions outlive an adapter, and serve only those who would have made the same."""

import contextlib
import math
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from models.options import CrawlOptions
from models.records import CrawlSettings, HostState
from tasks.fetch import channels
from tasks.fetch.adapter import CrawlAdapter
from tasks.fetch.exchange import prepare
from tasks.fetch.failures import Dropped
from tasks.fetch.guard import Guard
from tasks.politeness.limiter import Limiter
from tasks.politeness.site import Site
from tests.support.fetching import failure, get
from tests.support.waiting import until
from tests.support.web import Reply


def turn(networks=("127.0.0.0/8",), proxies=()):
    return contextlib.closing(CrawlAdapter(Guard(networks), 10**6, proxies))


@pytest.mark.parametrize("listen", ["", "ssl", "ssl http2"])
@pytest.mark.parametrize("proxied", [False, True])
def test_the_next_adapter_gets_the_connection_if_its_guard_allows_it(nginx, authority, proxies, listen, proxied):
    server, route = nginx("return 200;", listen), (proxies[0].url("socks5"),) * proxied
    with turn(proxies=route) as first:
        get(first, server.url(), verify=authority.file)
    with turn(networks=(), proxies=route) as strict:
        assert failure(strict, server.url(), verify=authority.file) == "address_refused"
    with turn(proxies=route) as second:
        get(second, server.url(), verify=authority.file)
        second.guard = Guard()
        assert failure(second, server.url(), verify=authority.file) == "address_refused"
    before, after = server.log(2)
    assert before.connection == after.connection


def test_neither_connection_nor_session_serves_another_route_name_or_authority(nginx, authority, proxies):
    server = nginx("return 200;")
    for route, host in [((), "127.0.0.1"), ((), "localhost"), *(((proxy.url(),), "127.0.0.1") for proxy in proxies)]:
        with turn(proxies=route) as adapter:
            get(adapter, server.url("/", host), verify=authority.file)
    with turn(proxies=(proxies[0].url(password="wrong"),)) as adapter:
        assert failure(adapter, server.url(), verify=authority.file) == "proxy_error"
    with turn() as adapter:
        assert failure(adapter, server.url()) == "tls_error"
    assert len({line.connection for line in server.log(4) if line.session != "r"}) == 4


@pytest.mark.parametrize("protocols", ["TLSv1.2", "TLSv1.3"])
@pytest.mark.parametrize("tickets", ["on", "off"])
def test_a_tls_session_is_resumed(nginx, authority, protocols, tickets):
    sessions = f"ssl_protocols {protocols}; ssl_session_tickets {tickets}; ssl_session_cache shared:own:1m;"
    server = nginx(sessions + "keepalive_requests 1; return 200;")
    for _ in range(3):
        with turn() as adapter:
            get(adapter, server.url(), verify=authority.file)
    assert [line.session for line in server.log(3)] == [".", "r", "r"]


def test_spare_connections_are_bounded_in_number_and_time(serve, monkeypatch):
    web = serve(lambda _: Reply(), 5)
    monkeypatch.setattr(channels, "_spare", channels._Spare())  # earlier tests' connections would take the places
    monkeypatch.setattr(channels, "_MAX_SPARE", 2)
    monkeypatch.setattr(channels, "_MAX_IDLE_SECONDS", 600)
    for home in web.homes:
        with turn() as adapter:
            get(adapter, home)
    until(lambda: len(web.transports) == 2)
    monkeypatch.setattr(channels, "_MAX_IDLE_SECONDS", 0)
    until(lambda: not web.transports)


def test_a_request_that_is_lost_with_a_kept_connection_is_left_to_the_caller(adapter, serve):
    web = serve(lambda request: Reply() if request.path == "/" else Reply(wire=[]))
    get(adapter, web.url())
    with pytest.raises(Dropped):
        get(adapter, web.url("/lost"))
    assert web.paths == ["/", "/lost"]


def test_a_site_sends_that_request_again_through_its_limiter(serve):
    replies = iter([Reply(), Reply(wire=[]), Reply("hello")])
    web, options = serve(lambda _: next(replies)), CrawlOptions(allow_networks=("127.0.0.0/8",))
    limiter = Limiter(web.hosts[0], HostState(), CrawlSettings("test", options, 0, 1, False, False), lambda: None)
    limiter.valid_until = math.inf
    with contextlib.closing(Site(limiter, robots=None, roots=[])) as site:
        site.send(prepare(web.url(), options))
        assert site.send(prepare(web.url(), options)).response.text == "hello"
    assert limiter.requests == len(web.requests) == 3


def test_a_post_takes_no_kept_connection(adapter, serve):
    web = serve(lambda _: Reply())
    get(adapter, web.url())
    adapter.send(prepare(web.url(), CrawlOptions(), "POST", body=b"a"))
    assert len({request.connection for request in web.requests}) == 2


@pytest.mark.parametrize("listen", ["", "ssl", "ssl http2"])
def test_close_breaks_off_the_requests_in_flight(adapter, authority, nginx, serve, listen):
    web = serve(lambda request: Reply(until=threading.Event() if request.path == "/held" else None))
    server = nginx(f"location / {{ proxy_pass {web.url('')}; }}", listen)
    get(adapter, server.url(), verify=authority.file)
    with ThreadPoolExecutor(3) as threads:
        outcomes = [threads.submit(failure, adapter, server.url("/held"), verify=authority.file) for _ in range(3)]
        until(lambda: len(web.requests) == 4)
        adapter.close()
        assert [outcome.result(5) for outcome in outcomes] == ["connection_error"] * 3
