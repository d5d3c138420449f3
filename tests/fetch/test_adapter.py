import gzip
import itertools
import socket
import zlib

import brotli
import pytest
import requests

from tasks.fetch import codings
from tasks.fetch.adapter import CrawlAdapter
from tasks.fetch.failures import BadResponse
from tasks.fetch.guard import Guard
from tasks.policy.urls import normalise
from tasks.system.compression import compress
from tests.support.fetching import failure, get
from tests.support.waiting import until
from tests.support.web import Reply

BODY = b"some words " * 20_000
OK = b"HTTP/1.1 200 OK\r\n"


@pytest.fixture
def stock():
    with requests.Session() as session:
        session.trust_env = False
        yield session


def test_it_serves_a_requests_session(adapter, stock, serve):
    web = serve(lambda request: Reply(request.body))
    stock.mount("http://", adapter)
    assert stock.post(web.url(), json={"a": 1}).json() == {"a": 1}


def test_a_url_is_sent_as_written_where_requests_rewrites_it(adapter, stock, serve):
    web, path = serve(lambda _: Reply()), "/%7E?a=%26&b=5%"
    get(adapter, web.url(path))
    stock.get(web.url(path))
    assert web.paths[0] == path != web.paths[1]


def test_half_a_gzip_stream_is_an_error_where_requests_returns_a_part(adapter, stock, serve):
    web = serve(lambda _: Reply(gzip.compress(BODY)[:300], headers={"Content-Encoding": "gzip"}))
    assert failure(adapter, web.url()) == "bad_response"
    assert len(stock.get(web.url()).content) < len(BODY)


@pytest.mark.parametrize(
    "wire",
    [
        b"HTTP/1.1 103 Early Hints\r\nLink: </a>\r\n\r\n" + OK + b"X-Last: 1\r\nContent-Length: 5\r\n\r\nhello",
        OK + b"Odd Name: 1\r\nno colon\r\nX-Last: 1\r\n\r\nhello",
        b"HTTP/1.0 200\nX-Last: 1\n\nhello",
        OK + b"X-Last: 1\r\nTransfer-Encoding: chunked\r\n\r\n2;x=y\r\nhe\r\n3\r\nllo\r\n0\r\nTrailer: 1\r\n\r\n",
    ],
)
@pytest.mark.parametrize("size", [7, 1000])
def test_odd_responses_are_read_as_browsers_read_them(adapter, serve, wire, size):
    pieces = [piece for start in range(0, len(wire), size) for piece in (wire[start : start + size], 0.001)]
    response = get(adapter, serve(lambda _: Reply(wire=pieces)).url())
    assert (response.status_code, response.headers["x-last"], response.content) == (200, "1", b"hello")


CODINGS = {
    "gzip": gzip.compress,
    "deflate": zlib.compress,
    "DEFLATE": lambda body: zlib.compress(body, wbits=-15),
    "br": lambda body: brotli.compress(body, quality=1),
    "zstd": compress,
    "x-gzip": lambda body: gzip.compress(body[:10]) + gzip.compress(body[10:]),
    "gzip, br": lambda body: brotli.compress(gzip.compress(body), quality=1),
}


@pytest.mark.parametrize("coding", CODINGS)
def test_content_codings_are_undone_within_the_size_limit(adapter, serve, coding):
    packed = CODINGS[coding](BODY)
    bodies = {"/whole": packed, "/cut": packed[:-9], "/bomb": CODINGS[coding](bytes(10**7))}
    web = serve(lambda request: Reply(bodies[request.path], headers={"Content-Encoding": coding}))
    assert get(adapter, web.url("/whole")).content == BODY
    assert failure(adapter, web.url("/cut")) == "bad_response"
    assert failure(adapter, web.url("/bomb")) == "too_large"


def with_every_header_field(body):
    header = b"\x1f\x8b\x08\x1e" + bytes(6) + b"\2\0\0\0" + b"name\0" + b"comment\0"
    return header + zlib.crc32(header).to_bytes(4, "little")[:2] + gzip.compress(body)[10:]


@pytest.mark.parametrize(
    ("coding", "pack", "trailer"),
    [("gzip", gzip.compress, 8), ("gzip", with_every_header_field, 8), ("deflate", zlib.compress, 4)],
)
def test_a_body_may_lack_its_trailer_but_nothing_more(coding, pack, trailer):
    packed = pack(BODY)
    for size in range(1, len(packed)):
        if size >= len(packed) - trailer:
            assert codings.decode(packed[:size], coding, b"".join) == BODY
        else:
            with pytest.raises(BadResponse):
                codings.decode(packed[:size], coding, b"".join)


def test_only_the_last_member_of_a_gzip_file_decides_whether_it_is_whole():
    packed = gzip.compress(b"first") + gzip.compress(BODY)
    assert codings.decode(packed[:-8], "gzip", b"".join) == b"first" + BODY
    with pytest.raises(BadResponse):
        codings.decode(packed[:-9], "gzip", b"".join)


@pytest.mark.parametrize(
    ("start", "again", "reason"),
    [
        (OK + b"\r\n", [b"x", 0.05], "timeout"),
        (OK, [b"A: b\r\n", 0.05], "timeout"),
        (OK + b"\r\n", [bytes(200_000), 0.0], "too_large"),
        (OK, [b"A: " + b"b" * 50_000 + b"\r\n", 0.0], "bad_response"),
        (OK + b"Content-Length: 10\r\n\r\nshort", [], "bad_response"),
        (OK + b"Transfer-Encoding: chunked\r\n\r\n2\r\nno\r\n", [], "bad_response"),
    ],
    ids=["dripping body", "dripping headers", "endless body", "endless headers", "short body", "no last chunk"],
)
def test_a_response_is_bounded_in_time_and_size(adapter, serve, start, again, reason):
    web = serve(lambda _: Reply(wire=itertools.chain([start], itertools.cycle(again))))
    assert failure(adapter, web.url(), timeout=0.5 if reason == "timeout" else 30) == reason


def test_a_dripping_body_is_refused_long_before_the_timeout(adapter, serve):
    web = serve(lambda _: Reply(wire=itertools.chain([OK + b"\r\n"], itertools.cycle([b"x", 0.05]))))
    with pytest.raises(requests.Timeout, match="drips"):
        get(adapter, web.url(), timeout=3)


def test_a_part_that_nobody_asked_for_is_not_taken_for_the_whole(adapter, serve):
    web = serve(lambda request: Reply("hello", 206, {"Content-Range": f"bytes 0-4{request.path}"}))
    assert failure(adapter, web.url("/10")) == "bad_response"
    assert get(adapter, web.url("/5")).text == "hello"


def test_a_redirect_stands_whatever_its_body_does(adapter, serve):
    start = b"HTTP/1.1 302 Found\r\nLocation: /first\r\nLocation: /second\r\n\r\n"
    web = serve(lambda _: Reply(wire=itertools.chain([start], itertools.cycle([bytes(50_000), 0.0]))))
    response = get(adapter, web.url())
    assert (response.headers["location"], response.content) == ("/first", b"")


def test_numerous_repeated_and_folded_headers(adapter, serve):
    many = b"".join(b"X-%d: v\r\n" % n for n in range(1000))
    odd = b"Vary: a\r\nvary: b\r\nX-Folded: a\r\n\tb\r\nContent-Length: 2\r\nContent-Length: 2\r\n"
    response = get(adapter, serve(lambda _: Reply(wire=[OK + many + odd + b"\r\nok"])).url())
    assert [response.headers[name] for name in ("x-999", "vary", "x-folded")] == ["v", "a, b", "a b"]
    assert response.text == "ok"


def test_a_connection_is_kept_and_replaced_once_the_server_has_closed_it(adapter, serve):
    web = serve(lambda _: Reply("hello"))
    get(adapter, web.url())
    get(adapter, web.url())
    web.go_down()
    until(lambda: not web.transports)
    web.come_up()
    assert get(adapter, web.url()).text == "hello"
    first, second, third = (request.connection for request in web.requests)
    assert first == second != third


def test_tls_is_verified_and_a_private_authority_can_be_trusted(adapter, serve_tls):
    web, bundle = serve_tls(lambda _: Reply("hello"), 2)
    assert failure(adapter, web.url()) == "tls_error"
    assert failure(adapter, web.url("/", 1), verify=bundle) == "tls_error"
    assert get(adapter, web.url(), verify=bundle).text == "hello"


def test_the_guard_refuses_before_a_connection_is_made(serve):
    web = serve(lambda _: Reply())
    assert failure(CrawlAdapter(Guard(), 1000), web.url()) == "address_refused"
    assert web.requests == []


def test_the_guard_judges_the_address_and_not_the_name():
    for family, address in ((socket.AF_INET, "127.0.0.1"), (socket.AF_INET6, "::1")):
        with socket.create_server((address, 0), family=family) as listener:
            listener.setblocking(False)
            hosts = ["localhost", "2130706433", "[::ffff:127.0.0.1]"] if family == socket.AF_INET else ["[::1]"]
            for host in hosts:
                url = normalise(f"http://{host}:{listener.getsockname()[1]}/")
                assert failure(CrawlAdapter(Guard(), 1000), url.href) == "address_refused"
            with pytest.raises(BlockingIOError):
                listener.accept()
