"""CPU for one request, through pgcrawl's adapter, requests' own and libcurl: `python -m benchmarks.transport`."""

import contextlib
import functools
import io
import os
import socket
import statistics
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import pycurl
import trustme
from requests import Response
from requests.adapters import HTTPAdapter

from benchmarks.command import scratch_folder
from benchmarks.workloads import article
from models.options import CrawlOptions
from tasks.fetch.adapter import CrawlAdapter, whole_response
from tasks.fetch.exchange import prepare
from tasks.fetch.guard import Guard
from tests.support.nginx import running_nginx

THREADS, ROUNDS = 32, 3
_OPTIONS, _GUARD = CrawlOptions(), Guard(["127.0.0.1"])
_KEPT, _SHORT = "keepalive_requests 100000;", "keepalive_requests 2;"
_CASES = {  # nginx's directives, what it listens with, and the requests of each thread
    "plain": (_KEPT, "", 100),
    "TLS": (_KEPT, "ssl", 100),
    "HTTP/2": (_KEPT, "ssl http2", 100),
    "full handshake for two pages": (_SHORT + "ssl_session_tickets off;", "ssl", 20),
    "resumed session for two pages": (_SHORT, "ssl", 20),
}

Get = Callable[[], Response]


def ours(url: str, authority: str) -> Callable[[], Get]:
    adapter = CrawlAdapter(_GUARD, _OPTIONS.max_bytes)
    return lambda: lambda: adapter.send(prepare(url, _OPTIONS), timeout=30, verify=authority)


def stock(url: str, authority: str) -> Callable[[], Get]:
    adapter = HTTPAdapter(pool_maxsize=THREADS)
    return lambda: lambda: adapter.send(prepare(url, _OPTIONS), timeout=30, verify=authority)


def libcurl(url: str, authority: str) -> Callable[[], Get]:
    """At its cheapest: a handle for each thread, one authority to trust, and no way to break a request off."""

    def guarded_socket(_purpose: int, target: Any) -> Any:
        return socket.socket(target.family) if _GUARD.allows(target.addr[0]) else pycurl.SOCKET_BAD

    def get(handle: pycurl.Curl) -> Response:
        lines: list[bytes] = []
        request = prepare(url, _OPTIONS)
        handle.setopt(pycurl.URL, url)
        handle.setopt(pycurl.HTTPHEADER, [f"{name}: {value!s}" for name, value in request.headers.items()])
        handle.setopt(pycurl.HEADERFUNCTION, lines.append)
        body = handle.perform_rb()
        fields = (line.decode("latin-1").partition(":") for line in lines[1:-1])
        headers = {name: value.strip() for name, _, value in fields}
        return whole_response(handle.getinfo(pycurl.RESPONSE_CODE), headers, body)

    def client() -> Get:
        handle = pycurl.Curl()
        handle.setopt(pycurl.NOSIGNAL, 1)
        handle.setopt(pycurl.PROXY, "")
        handle.setopt(pycurl.TIMEOUT, 30)
        handle.setopt(pycurl.BUFFERSIZE, 2**16)
        handle.setopt(pycurl.CAINFO, authority)
        handle.unsetopt(pycurl.CAPATH)
        handle.setopt(pycurl.OPENSOCKETFUNCTION, guarded_socket)
        return functools.partial(get, handle)

    return client


def cpu_per_request(make_client: Callable[[], Get], requests_each: int) -> float:
    def client(_: int) -> float:
        # As in a supervised worker.
        os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
        os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))
        get = make_client()
        assert get().content
        began = time.thread_time()
        for _ in range(requests_each):
            assert len(get().content) > 20_000
        return time.thread_time() - began

    with ThreadPoolExecutor(THREADS) as pool:
        return sum(pool.map(client, range(THREADS))) / (THREADS * requests_each)


def main() -> None:
    authority = trustme.CA()
    with scratch_folder() as folder:
        authority.cert_pem.write_to_path(file := str(folder / "authority.pem"))
        for case, (directives, listen, requests_each) in _CASES.items():
            with contextlib.redirect_stdout(io.StringIO()), running_nginx(authority, directives, listen) as server:
                (server.root / "page").write_text(article(0))
                clients = [ours, libcurl] if "http2" in listen else [ours, libcurl, stock]
                rounds = [
                    [cpu_per_request(client(server.url("/page"), file), requests_each) for client in clients]
                    for _ in range(ROUNDS)
                ]
            costs = map(statistics.median, zip(*rounds, strict=True))
            named = (f"{client.__name__} {cost * 1000:.2f} ms" for client, cost in zip(clients, costs, strict=True))
            print(f"{case}: {', '.join(named)}", flush=True)


if __name__ == "__main__":
    main()
