"""Whose fault a failed request is: ours, which costs its URL nothing, or the site's."""

import contextlib
import errno
import math
import os
import resource
import socket
import threading
from types import SimpleNamespace

import pytest

from models.options import CrawlOptions
from models.records import CrawlSettings, HostState
from models.turn_messages import Reply as Committed
from tasks.fetch import network, resolver
from tasks.fetch.exchange import prepare
from tasks.politeness.limiter import Limiter
from tasks.politeness.robots_cache import RobotsCache
from tasks.politeness.site import Site
from tests.support.name_server import NO_SUCH_NAME, REFUSED, SERVFAIL
from tests.support.web import Reply


def send(url, **given):
    """The reason, and whether the fault is ours."""
    options, domain = CrawlOptions(allow_networks=("127.0.0.0/8", "::1"), **given), url.split("/")[2].rsplit(":", 1)[0]
    limiter = Limiter(domain, HostState(), CrawlSettings("test", options, 0, 1, False, False), lambda: None)
    limiter.apply(Committed("test"), math.inf)
    with contextlib.closing(Site(limiter, RobotsCache(limiter, []), [])) as site:
        exchange = site.send(prepare(url, options))
    return exchange.reason, exchange.is_local


@pytest.mark.parametrize("answer", [SERVFAIL, REFUSED, None])
def test_a_resolver_that_fails_for_every_name_is_our_fault(dns, answer, monkeypatch):
    monkeypatch.setattr(resolver, "_LEAST_PROBE_SECONDS", 0.05)
    dns.otherwise = answer
    assert send("http://site.test/", timeout=0.1) == ("dns_error", True)


def test_so_is_one_that_cannot_be_reached(dns):
    dns.close()
    assert send("http://site.test/") == ("dns_error", True)


@pytest.mark.parametrize("answer", [NO_SUCH_NAME, SERVFAIL, REFUSED, None])
def test_one_broken_name_is_its_own_fault(dns, answer):
    dns.names["site.test"] = answer
    assert send("http://site.test/", timeout=0.1) == ("dns_error", False)


def test_a_slow_resolver_is_not_blamed_for_ever_for_one_silent_name(dns, monkeypatch):
    monkeypatch.setattr(resolver, "_LEAST_PROBE_SECONDS", 0.05)
    dns.names["site.test"], dns.delay = None, 0.2
    assert ("dns_error", False) in (send("http://site.test/", timeout=0.05) for _ in range(10))


def test_a_resolver_that_knows_only_its_own_names_works(dns):
    dns.names["known.test"], dns.otherwise, dns.ttl = ["127.0.0.2"], REFUSED, 60
    resolver.resolve("known.test", 80)
    assert send("http://site.test/") == ("dns_error", False)
    dns.names.clear()
    assert send("http://site.test/") == ("dns_error", True)


def test_a_request_is_not_sent_after_a_failed_lookup_since_it_would_escape_its_address_limits(dns):
    assert send("http://site.test/") == ("dns_error", False)
    assert dns.asked == ["site.test"]


def test_a_name_that_gets_no_answer_leaves_time_for_the_proxy(dns, serve):
    proxy, dns.names["site.test"] = serve(lambda _: Reply("hello")), None
    dns.names["proxy.test"] = proxy.hosts
    assert send("http://site.test/", timeout=0.6, proxies=(f"http://proxy.test:{proxy.port}",)) == (None, False)


@pytest.mark.parametrize("scheme", ["http", "socks5"])
def test_a_proxy_that_refuses_us_is_our_fault(proxies, serve, scheme):
    web = serve(lambda _: Reply())
    for url in (web.url(), web.url().replace("http", "https")):
        assert send(url, proxies=(proxies[0].url(scheme, password="wrong"),)) == ("proxy_error", True)
    proxies[0].close()
    assert send(web.url(), proxies=(proxies[0].url(scheme),)) == ("proxy_error", True)


@pytest.mark.parametrize(
    ("reply", "reason"), [(Reply(wire=[]), "proxy_error"), (Reply(until=threading.Event()), "timeout")]
)
def test_a_proxy_that_gives_no_answer_is_our_fault_only_if_it_gives_none_at_all(serve, reply, reason):
    for_all, for_sites = serve(lambda _: reply), serve(lambda request: Reply() if request.path == "*" else reply)
    assert send("http://127.0.0.2/", timeout=0.15, proxies=(for_all.url(""),)) == ("proxy_error", True)
    assert send("http://127.0.0.2/", timeout=0.15, proxies=(for_sites.url(""),)) == (reason, False)


def test_a_407_that_a_proxy_only_passes_on_is_the_sites_fault(serve):
    proxy = serve(lambda request: Reply(status=407 if "127.0.0.2" in request.path else 502))
    assert send("http://127.0.0.2/", proxies=(proxy.url(""),)) == ("proxy_error", False)


def test_a_proxy_that_forbids_one_site_works(serve):
    proxy = serve(lambda _: Reply(status=403))
    assert send("https://127.0.0.2/", proxies=(proxy.url(""),)) == ("proxy_error", False)


@contextlib.contextmanager
def open_files_limited(to):
    before = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (to, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, before)


def test_sites_leave_descriptors_for_the_rest_and_running_out_is_our_fault(serve, monkeypatch):
    web = serve(lambda _: Reply())
    with socket.socket() as one:
        in_use = one.fileno()
    with open_files_limited(3):
        assert send(web.url()) == ("connection_error", True)
    monkeypatch.setattr(network, "_keeps_reserve", True)
    with open_files_limited(in_use + 2):
        assert send(web.url()) == ("connection_error", True)
        os.close(os.open(os.devnull, os.O_RDONLY))
    assert web.requests == []
    assert send(web.url()) == (None, False)


@pytest.fixture
def refusals(monkeypatch):
    """The kernel's error for each address. Real ones would need a network namespace, and so root."""
    codes = {}

    class Socket(socket.socket):
        def connect(self, address):
            if code := codes.get(address[0]):
                raise OSError(code, os.strerror(code))
            super().connect(address)

    monkeypatch.setattr(network, "socket", SimpleNamespace(**vars(socket) | {"socket": Socket}))
    monkeypatch.setattr(network, "_reached", None)
    monkeypatch.setattr(network, "_cut_off_at", -math.inf)
    return codes


def test_a_missing_route_is_our_fault_unless_the_rest_of_the_network_is_there(serve, refusals):
    web = serve(lambda _: Reply())
    refusals |= dict.fromkeys(["127.0.0.2", "::1"], errno.ENETUNREACH)
    assert [send(url)[1] for url in ("http://127.0.0.2:1/", "http://[::1]:1/")] == [True, False]
    send(web.url())
    assert [send(url)[1] for url in ("http://127.0.0.2:1/", "http://[::1]:1/")] == [False, False]
    refusals[web.hosts[0]] = errno.ENETUNREACH
    assert [send(url)[1] for url in ("http://127.0.0.2:1/", "http://[::1]:1/")] == [True, True]
    del refusals[web.hosts[0]]  # the kernel may report a failure only when the network is back
    assert send("http://127.0.0.2:1/")[1]


@pytest.mark.parametrize("code", [errno.EADDRNOTAVAIL, errno.ENOBUFS, errno.ENFILE])
def test_running_out_of_ports_or_buffers_is_our_fault(serve, refusals, code):
    web = serve(lambda _: Reply(), 2)
    send(web.url())
    refusals[web.hosts[1]] = code
    assert send(web.url("/", 1)) == ("connection_error", True)
