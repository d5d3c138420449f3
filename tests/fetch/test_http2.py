"""HTTP/2 against nginx. Where a site stands behind it, that site's log shows what nginx has processed."""

import collections
import contextlib
import functools
import itertools
import math
import ssl
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from jh2.errors import ErrorCodes
from jh2.hyperframe.frame import GoAwayFrame, RstStreamFrame, SettingsFrame

from models.options import CrawlOptions
from models.records import CrawlSettings, HostState
from models.settings import get_settings
from tasks.fetch.exchange import prepare
from tasks.fetch.failures import Dropped
from tasks.politeness.limiter import Limiter
from tasks.politeness.site import Site
from tests.support import fetching
from tests.support.sites import tree
from tests.support.tls_proxy import TlsProxy
from tests.support.waiting import until
from tests.support.web import Reply

OK = b"HTTP/1.1 200 OK\r\n"
CUT = OK + b"Content-Length: 100000\r\n\r\n" + bytes(50_000)


@pytest.fixture
def get(adapter, authority):
    return functools.partial(fetching.get, adapter, verify=authority.file)


@pytest.fixture
def failure(adapter, authority):
    return functools.partial(fetching.failure, adapter, verify=authority.file)


@pytest.fixture
def behind_nginx(nginx, serve):
    def start(site, directives=""):
        web = serve(site)
        passing = f"proxy_pass {web.url('')}; proxy_buffering off; proxy_buffer_size 128k; proxy_buffers 4 128k;"
        return nginx(f"{directives} client_max_body_size 0; location / {{ {passing} }}"), web

    return start


@pytest.fixture
def threads():
    with ThreadPoolExecutor(8) as pool:
        yield pool


def test_threads_share_one_connection_and_a_slow_response_holds_up_no_other(behind_nginx, get, threads):
    go = threading.Event()
    server, web = behind_nginx(
        lambda request: Reply(request.path * 9000, until=go if request.path == "/slow" else None)
    )
    slow = threads.submit(get, server.url("/slow"))
    until(lambda: web.requests)
    paths = [f"/{n}" for n in range(50)]
    assert [one.text for one in threads.map(get, map(server.url, paths))] == [path * 9000 for path in paths]
    go.set()
    assert slow.result().text == "/slow" * 9000
    assert len({line.connection for line in server.log(51)}) == 1
    assert {line.protocol for line in server.log()} == {"HTTP/2.0"}


def test_urls_and_headers_pass_as_in_http1(behind_nginx, adapter, authority):
    fields = b"Set-Cookie: a=1\r\nSet-Cookie: b=2\r\nX-Latin: caf\xe9\r\nX-Long: " + b"x" * 90_000
    server, web = behind_nginx(lambda _: Reply(wire=[OK + fields + b"\r\n\r\nhello"]))
    request = prepare(server.url("/%7E?a=%26&b=5%"), CrawlOptions(), headers={"Connection": "close", "X-Own": "é"})
    headers = adapter.send(request, verify=authority.file).headers
    assert (headers["set-cookie"], headers["x-latin"], len(headers["x-long"])) == ("a=1\nb=2", "café", 90_000)
    assert (web.paths, web.requests[0].headers["x-own"]) == (["/%7E?a=%26&b=5%"], "é")
    assert server.log(1)[0].protocol == "HTTP/2.0"


def test_head_and_not_modified_have_no_body(nginx, adapter, authority, get):
    server = nginx("gzip on;")
    (server.root / "page").write_text("hello" * 1000)
    whole = get(server.url("/page"))
    assert whole.text == "hello" * 1000
    for method, headers, status in [("HEAD", {}, 200), ("GET", {"If-None-Match": whole.headers["etag"]}, 304)]:
        response = adapter.send(prepare(server.url("/page"), CrawlOptions(), method, headers), verify=authority.file)
        assert (response.status_code, response.content) == (status, b"")
    assert len({line.connection for line in server.log(3)}) == 1


def test_bodies_larger_than_the_windows_pass_both_ways(behind_nginx, adapter, authority):
    server, _ = behind_nginx(lambda request: Reply(request.body), "client_body_buffer_size 4m;")
    body, adapter.max_bytes = bytes(range(256)) * 12_000, 10**7
    assert adapter.send(prepare(server.url(), CrawlOptions(), "POST", body=body), verify=authority.file).content == body


def test_an_upload_stops_when_the_server_answers_early(nginx, adapter, authority):
    request = prepare(nginx("client_max_body_size 1k;").url(), CrawlOptions(), "POST", body=bytes(10**7))
    assert adapter.send(request, verify=authority.file).status_code == 413


@pytest.mark.parametrize(
    ("path", "reason"),
    [("/reset", "connection_error"), ("/endless", "too_large"), ("/drip", "timeout")],
)
def test_a_stream_that_fails_is_not_sent_again_and_spares_its_neighbour(
    behind_nginx, get, failure, threads, path, reason
):
    go = threading.Event()
    replies = {
        "/": Reply(),
        "/neighbour": Reply("hello", until=go),
        "/endless": Reply(wire=itertools.chain([OK + b"\r\n"], itertools.cycle([bytes(200_000), 0.0]))),
        "/drip": Reply(wire=itertools.chain([OK + b"\r\n"], itertools.cycle([b"x", 0.05]))),
    }
    server, web = behind_nginx(lambda request: replies[request.path], "location /reset { return 444; }")
    get(server.url())
    neighbour = threads.submit(get, server.url("/neighbour"))
    until(lambda: len(web.requests) == 2)
    assert failure(server.url(path), timeout=0.3 if reason == "timeout" else 30) == reason
    assert [line.path for line in server.log(2)] == ["/", path]  # so nginx has let go of it
    go.set()
    assert neighbour.result().text == "hello"
    assert len({line.connection for line in server.log(3)}) == 1


def test_a_stream_that_is_reset_in_its_body_is_no_page(behind_nginx, failure):
    server, web = behind_nginx(lambda _: Reply(wire=[CUT]))
    assert failure(server.url()) == "bad_response"
    assert len(web.requests) == 1


def as_a_site_does(get, url):
    """A request may go out before the server's GOAWAY has been read, and is then sent once more."""
    with contextlib.suppress(Dropped):
        return get(url)
    return get(url, fresh=True)


def test_streams_that_goaway_spares_are_read_to_their_end(behind_nginx, get, threads):
    go = threading.Event()
    server, web = behind_nginx(lambda request: Reply("hello", until=go), "keepalive_requests 3;")
    answers = []
    for n in range(1, 5):
        answers.append(threads.submit(as_a_site_does, get, server.url(f"/{n}")))
        until(lambda n=n: len(web.requests) == n)
    go.set()
    assert [answer.result().text for answer in answers] == ["hello"] * 4
    assert sorted(collections.Counter(line.connection for line in server.log(4)).values()) == [1, 3]


@pytest.mark.parametrize("limit", ["keepalive_requests 5;", "http2_max_concurrent_streams 2;"])
def test_requests_that_the_server_turns_away_are_each_processed_once(behind_nginx, get, threads, limit):
    server, web = behind_nginx(lambda request: Reply(request.path), limit)
    paths = [f"/{n}" for n in range(100)]

    assert [one.text for one in threads.map(lambda path: as_a_site_does(get, server.url(path)), paths)] == paths
    assert sorted(web.paths) == sorted(paths)


@pytest.fixture
def odd_server(serve, authority):
    """Offers HTTP/2, answers it with the given bytes and pauses, and hangs up. Its HTTP/1.1 works."""

    def start(wire):
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.set_alpn_protocols(["h2", "http/1.1"])
        web = serve(lambda request: Reply(wire=wire) if request.method == "PRI" else Reply("hello"), tls=context)
        authority.issue_cert(web.hosts[0]).configure_cert(context)
        return web

    return start


SETTINGS = SettingsFrame().serialize()


@pytest.mark.parametrize(
    "wire",
    [
        [SETTINGS + RstStreamFrame(1, ErrorCodes.HTTP_1_1_REQUIRED).serialize(), 600.0],
        [SETTINGS + GoAwayFrame(0, 1, ErrorCodes.PROTOCOL_ERROR).serialize()],
        [SETTINGS + b"\0\0\1\1\4\0\0\0\1\xff", 600.0],
        [b"HTTP/1.1 400 Bad Request\r\n\r\n"],
    ],
    ids=["it asks for HTTP/1.1", "it complains", "bad HPACK", "not HTTP/2"],
)
def test_a_server_whose_http2_is_broken_gets_http1_next(odd_server, get, wire):
    web = odd_server(wire)
    with pytest.raises(Dropped):
        get(web.url())
    assert get(web.url()).text == "hello"


def test_a_server_that_never_answers_http2_gets_http1_next(odd_server, get, failure):
    web = odd_server([SETTINGS, 600.0])
    assert failure(web.url(), timeout=0.5) == "timeout"
    assert get(web.url()).text == "hello"


@pytest.mark.parametrize("method", ["GET", "POST"])
@pytest.mark.parametrize(
    "refusal", [RstStreamFrame(1, ErrorCodes.REFUSED_STREAM), GoAwayFrame(0, 0)], ids=["REFUSED_STREAM", "GOAWAY"]
)
def test_a_request_that_the_server_refused_unread_waits_for_the_limiter_again(
    odd_server, authority, monkeypatch, method, refusal
):
    monkeypatch.setattr(get_settings(), "ca_bundle", authority.file)
    web, options = odd_server([SETTINGS + refusal.serialize(), 600.0]), CrawlOptions(allow_networks=("127.0.0.0/8",))
    limiter = Limiter(web.hosts[0], HostState(), CrawlSettings("test", options, 0, 1, False, False), lambda: None)
    limiter.valid_until = math.inf
    with contextlib.closing(Site(limiter, robots=None, roots=[])) as site:
        assert site.send(prepare(web.url(), options, method)).response.text == "hello"
    assert limiter.requests == 2


@pytest.mark.parametrize("proxied", [False, True])
def test_a_crawl_loses_no_page_to_resets_goaways_and_a_reload(fleet, behind_nginx, authority, proxied):
    pages, asked = tree(60), collections.Counter()

    def site(request):
        asked[request.path] += 1
        if len(asked) == 30 and asked[request.path] == 1:
            server.reload()
        if request.path in ("/5", "/20") and asked[request.path] == 1:
            return Reply(wire=[CUT])
        return pages(request)

    server, web = behind_nginx(site, "keepalive_requests 12;")
    with contextlib.closing(TlsProxy(authority)) as proxy:
        crawl = fleet.crawl(server.url(), concurrency=8, proxies=[proxy.url("https")] * proxied)
        assert crawl.finish().count("done") == 60
    assert bool(proxy.targets) == proxied
    assert {path for path in web.paths if asked[path] > 1} == {"/5", "/20"}
    assert {line.protocol for line in server.log(62)} == {"HTTP/2.0"}
