import contextlib

import pytest

from tasks.fetch.guard import Guard
from tests.support.fetching import failure, get
from tests.support.tls_proxy import TlsProxy
from tests.support.web import Reply


@pytest.fixture(params=[("http", False), ("http", True), ("socks5", False), ("socks5h", True)], ids=str)
def route(request, serve, serve_tls):
    """A proxy's scheme, a site, and what its certificate is verified with."""
    scheme, is_tls = request.param
    return scheme, *(serve_tls(lambda _: Reply("hello")) if is_tls else (serve(lambda _: Reply("hello")), True))


def test_a_request_goes_through_the_proxy_and_its_login_goes_no_further(adapter, proxies, route):
    scheme, web, bundle = route
    adapter.proxies = (proxies[0].url(scheme),)
    assert get(adapter, web.url("/a?b"), verify=bundle).text == "hello"
    assert (proxies[0].targets, web.paths) == (web.hosts, ["/a?b"])
    assert "proxy-authorization" not in web.requests[0].headers


def test_a_refused_login_is_the_proxys_fault(adapter, proxies, route):
    scheme, web, bundle = route
    adapter.proxies = (proxies[0].url(scheme, password="wrong"),)
    assert failure(adapter, web.url(), verify=bundle) == "proxy_error"
    assert web.requests == []


@pytest.mark.parametrize("scheme", ["http", "socks5"])
def test_a_site_that_is_down_is_not_the_proxys_fault(adapter, proxies, serve_tls, scheme):
    web, _ = serve_tls(lambda _: Reply())
    web.go_down()
    adapter.proxies = (proxies[0].url(scheme),)
    assert failure(adapter, web.url()) == "connection_error"


def test_a_dead_proxy_is_passed_over_and_the_site_is_never_asked_directly(adapter, proxies, serve):
    web = serve(lambda _: Reply("hello"))
    proxies[0].close()
    adapter.proxies = tuple(proxy.url() for proxy in proxies)
    assert [get(adapter, web.url()).text for _ in range(2)] == ["hello"] * 2
    adapter.proxies = (proxies[0].url(),)
    assert failure(adapter, web.url()) == "proxy_error"
    assert len(web.requests) == 2


def test_a_proxy_is_no_way_round_the_guard(adapter, proxies, serve):
    adapter.guard, adapter.proxies = Guard(), (proxies[0].url(),)
    assert failure(adapter, serve(lambda _: Reply()).url()) == "address_refused"
    assert proxies[0].targets == []


def test_a_proxy_that_hangs_up_is_passed_over(adapter, proxies, serve):
    web, rude = serve(lambda _: Reply("hello")), serve(lambda _: Reply(wire=[]))
    adapter.proxies = (rude.url("/"), proxies[0].url())
    assert [get(adapter, web.url()).text for _ in range(2)] == ["hello"] * 2
    assert len(rude.requests) == 1


@pytest.mark.parametrize("listen", ["", "ssl", "ssl http2"])
def test_an_https_proxy_carries_every_protocol(adapter, authority, nginx, listen):
    server, body = nginx("", listen), bytes(range(256)) * 2000
    (server.root / "page").write_bytes(body)
    with contextlib.closing(TlsProxy(authority)) as proxy:
        adapter.proxies = (proxy.url("https"),)
        assert get(adapter, server.url("/page"), verify=authority.file).content == body
        assert proxy.targets == ["127.0.0.1"]
    assert server.log(1)[0].protocol == ("HTTP/2.0" if "http2" in listen else "HTTP/1.1")


def test_an_https_proxy_with_a_wrong_certificate_is_the_proxys_fault(adapter, authority, serve):
    web = serve(lambda _: Reply())
    with contextlib.closing(TlsProxy(authority, "another.test")) as proxy:
        adapter.proxies = (proxy.url("https"),)
        assert failure(adapter, web.url(), verify=authority.file) == "proxy_error"
    assert web.requests == []


def test_the_sites_certificate_is_verified_inside_an_https_proxy(adapter, authority, serve_tls):
    web, bundle = serve_tls(lambda _: Reply(), 2)
    with contextlib.closing(TlsProxy(authority)) as proxy:
        adapter.proxies = (proxy.url("https"),)
        assert failure(adapter, web.url("/", 1), verify=bundle) == "tls_error"
