"""The fetcher against a server that others wrote."""

import contextlib
import json
import sys

import pytest

from models.options import CrawlOptions
from tasks.fetch.exchange import prepare
from tasks.system.compression import decompress
from tests.support.fetching import failure, get
from tests.support.processes import PROGRAMS, Processes, clean_environment, free_port, open_folder
from tests.support.waiting import until


@pytest.fixture(scope="module")
def httpbin():
    """In an environment of its own, because it pins a greenlet that Playwright cannot use."""
    with open_folder() as folder, contextlib.closing(Processes(folder, clean_environment())) as processes:
        port, uv = (
            free_port(),
            [PROGRAMS / "uv", "tool", "run", "--python", sys.executable, "--with", "httpbin==0.10.4"],
        )
        server = processes.spawn(*uv, "flask", "--app", "httpbin:app", "run", "--host", "127.0.0.1", "--port", port)
        until(lambda: "Running on" in server.log.read_text() or server.poll() is not None, 150)
        assert server.poll() is None, server.log.read_text()
        yield f"http://127.0.0.1:{port}"


@pytest.mark.parametrize(("path", "flag"), [("/gzip", "gzipped"), ("/deflate", "deflated"), ("/brotli", "brotli")])
def test_codings(adapter, httpbin, path, flag):
    assert get(adapter, httpbin + path).json()[flag] is True


@pytest.mark.parametrize("status", [200, 204, 304, 404, 418, 503])
def test_statuses(adapter, httpbin, status):
    assert get(adapter, f"{httpbin}/status/{status}").status_code == status


def test_streams_and_limits(adapter, httpbin):
    assert len(get(adapter, f"{httpbin}/stream/20").text.splitlines()) == 20
    assert len(get(adapter, f"{httpbin}/stream-bytes/50000?chunk_size=777").content) == 50_000
    assert failure(adapter, f"{httpbin}/drip?duration=5&numbytes=50&delay=0", timeout=1) == "timeout"
    assert failure(adapter, f"{httpbin}/delay/5", timeout=0.3) == "timeout"
    adapter.max_bytes = 1000
    assert failure(adapter, f"{httpbin}/bytes/1001") == "too_large"


def test_a_post_arrives_whole(adapter, httpbin):
    request = prepare(f"{httpbin}/anything?a=%26", CrawlOptions(), "POST", {"Content-Type": "text/plain"}, "é".encode())
    echo = adapter.send(request).json()
    assert (echo["method"], echo["args"], echo["data"]) == ("POST", {"a": "&"}, "é")


def test_a_crawl_with_redirects_cookies_logins_and_robots_txt(fleet, httpbin):
    login = httpbin.replace("//", "//me:p%40ss@") + "/basic-auth/me/p@ss"
    paths = ["/redirect/3", "/absolute-redirect/2", "/cookies/set?a=1", "/deny", "/links/5/0", "/encoding/utf8"]
    crawl = fleet.crawl(login, *(httpbin + path for path in paths)).finish()
    statuses = {url.removeprefix(httpbin): row.status for url, row in crawl.rows("pages").items()}
    assert [statuses[path] for path in ("/get", "/basic-auth/me/p@ss", "/links/5/4", "/cookies")] == [200] * 4
    assert crawl.outcomes()[httpbin + "/deny"] == "robots_disallowed"
    echo = fleet.value(
        "SELECT data FROM engine.bodies WHERE sha256 = %s", crawl.rows("pages")[httpbin + "/cookies"].sha256
    )
    assert json.loads(decompress(echo)) == {"cookies": {"a": "1"}}
