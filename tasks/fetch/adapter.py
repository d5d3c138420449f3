"""The transport adapter. Unlike requests' own, it sends a URL as written and bounds a response in time and size."""

import itertools
import random
import ssl
import threading
from collections.abc import Mapping
from datetime import timedelta
from typing import Any

from requests import PreparedRequest, Response, exceptions
from requests.adapters import BaseAdapter

from tasks.fetch import codings, http1
from tasks.fetch.allowance import Allowance, Hold, Larger
from tasks.fetch.connection import Connection
from tasks.fetch.dial import Route, dial
from tasks.fetch.failures import BadResponse, ProxyFailed
from tasks.fetch.guard import Guard
from tasks.fetch.proxy import Proxy, parse_proxy
from tasks.policy import urls
from tasks.system import clock

CONNECT_SECONDS = 10.0
REDIRECT_STATUSES = (301, 302, 303, 307, 308)
_MAX_IDLE_SECONDS = 4.0  # just under Apache's default keep-alive
_PROXIES_TRIED = 3
_REDIRECT_BODY_SECONDS, _REDIRECT_BODY_BYTES = 1.0, 64 * 1024

_Peer = tuple[str, Proxy | None]


class CrawlAdapter(BaseAdapter):
    """Keeps its connections alive until it is closed. Several threads may send at once."""

    def __init__(self, guard: Guard, max_bytes: int, proxies: tuple[str, ...] = ()) -> None:
        """Requests go through `proxies` in rotation."""
        super().__init__()
        self.guard, self.max_bytes, self.proxies = guard, max_bytes, proxies
        self._rotation = itertools.count(random.getrandbits(16))  # a turn may be over after one request
        self._lock = threading.Lock()
        self._idle: list[tuple[_Peer, Connection]] = []
        self._busy: set[Connection] = set()
        self._closed = False

    def send(
        self,
        request: PreparedRequest,
        stream: bool = False,
        timeout: Any = None,
        verify: bool | str = True,
        cert: Any = None,
        proxies: Mapping[str, str] | None = None,
        *,
        hold: Hold | None = None,
        truncate_at: int | None = None,
        larger: Larger | None = None,
    ) -> Response:
        """`timeout` is the seconds for the whole response, counted from when the connection is open."""
        url = urls.split(request.url or "")
        if url is None:
            raise exceptions.InvalidURL(f"not a normalised http or https URL: {request.url!r}")
        if stream or cert or proxies or verify is False:
            raise ValueError(
                "this adapter has no streaming, client certificates, per-request proxies or unverified TLS"
            )
        seconds = float(timeout or 30)
        allowance = Allowance(seconds, truncate_at or self.max_bytes, hold, truncate=bool(truncate_at), larger=larger)
        route = Route(self.guard, min(CONNECT_SECONDS, seconds), verify if isinstance(verify, str) else None)
        try:
            return self._send_by_any_proxy(request, url, allowance, route)
        except exceptions.RequestException:
            raise
        except TimeoutError as error:
            raise exceptions.Timeout(f"no complete answer within {seconds:g} s", request=request) from error
        except ssl.SSLError as error:
            raise exceptions.SSLError(str(error), request=request) from error
        except OSError as error:
            raise exceptions.ConnectionError(error.strerror or str(error), request=request) from error

    def _send_by_any_proxy(
        self, request: PreparedRequest, url: urls.Url, allowance: Allowance, route: Route
    ) -> Response:
        """A proxy that fails has not reached the site, so the next one is tried at once."""
        if not (proxies := self.proxies):
            return self._send(request, url, allowance, route)
        first = next(self._rotation)
        for attempt in range(min(len(proxies), _PROXIES_TRIED)):
            try:
                proxy = parse_proxy(proxies[(first + attempt) % len(proxies)])
                return self._send(request, url, allowance, route._replace(proxy=proxy))
            except ProxyFailed as error:
                failure = error
        raise failure

    def _send(self, request: PreparedRequest, url: urls.Url, allowance: Allowance, route: Route) -> Response:
        peer = (url.origin, route.proxy)
        connection, reusable = self._check_out(peer), False
        try:
            head, latency = self._exchange(connection, request, url, allowance, route)
            if head.status == 407 and route.proxy:
                raise ProxyFailed(f"{route.proxy} answered HTTP 407")
            if head.status == 206 and "range" not in request.headers and not http1.is_whole_range(head):
                raise BadResponse("the server sent only a part of the body")
            if head.status in REDIRECT_STATUSES and "location" in head.headers:
                body, reusable = _read_redirect(connection, request, head)
            else:
                body, reusable = _read_body(connection, request, head, allowance)
        finally:
            self._check_in(peer, connection, reusable)
        return _response(request, head, body, latency)

    def _exchange(
        self, connection: Connection, request: PreparedRequest, url: urls.Url, allowance: Allowance, route: Route
    ) -> tuple[http1.Head, float]:
        method, body = request.method or "GET", request.body or b""
        if not isinstance(body, str | bytes):
            raise ValueError("this adapter sends only bodies that are bytes or text")
        headers = {name: str(value) for name, value in request.headers.items()}
        to_proxy = route.proxy is not None and route.proxy.forwards(url)
        if route.proxy and to_proxy:
            headers |= route.proxy.headers
        body = body.encode() if isinstance(body, str) else body
        message = http1.request_bytes(method, url, headers, body, to_proxy=to_proxy)
        connection.time_left = allowance.time_left
        if method not in ("GET", "HEAD"):
            connection.close()  # it could not be sent again if a kept connection proved dead
        while True:
            reused = connection.is_open
            if not reused:
                allowance.restart()
                dial(connection, url, route)
            allowance.restart()
            sent_at = clock.now()
            try:
                connection.write(message)
                return http1.read_head(connection), clock.now() - sent_at
            except (ConnectionError, ssl.SSLEOFError):
                # A server may close an idle connection at any time.
                if connection.received or self._closed:
                    raise
                if not reused:
                    if to_proxy and method in ("GET", "HEAD"):
                        raise ProxyFailed(f"{route.proxy} hung up without an answer") from None
                    raise
                connection.close()

    def _check_out(self, peer: _Peer) -> Connection:
        with self._lock:
            if self._closed:
                raise exceptions.ConnectionError("the adapter is closed")
            oldest = clock.now() - _MAX_IDLE_SECONDS
            while self._idle and self._idle[0][1].idle_since < oldest:
                self._idle.pop(0)[1].close()
            index = next((n for n in reversed(range(len(self._idle))) if self._idle[n][0] == peer), None)
            connection = Connection() if index is None else self._idle.pop(index)[1]
            self._busy.add(connection)
            return connection

    def _check_in(self, peer: _Peer, connection: Connection, reusable: bool) -> None:
        with self._lock:
            self._busy.discard(connection)
            if reusable and not self._closed:
                connection.rest()
                self._idle.append((peer, connection))
                return
        connection.close()

    def close(self) -> None:
        """Also breaks off the requests in flight."""
        with self._lock:
            self._closed = True
            idle, self._idle = self._idle, []
            for connection in self._busy:
                connection.abort()
        for _, connection in idle:
            connection.close()


def _read_body(
    connection: Connection, request: PreparedRequest, head: http1.Head, allowance: Allowance
) -> tuple[bytes, bool]:
    """The body, and whether the connection can be used again."""
    length = http1.body_length(request.method or "GET", head)
    allowance.check_length(length)
    if length is not None and length <= connection.unread:  # it came with the head
        body = allowance.accept(connection.read(length) if length else b"")
    else:
        body = allowance.download(http1.read_body(connection, head, length))
    is_delimited = (length is not None or http1.is_chunked(head)) and not allowance.truncated
    # Some servers send a body after HEAD, which the next response would begin with.
    reusable = head.keep_alive and is_delimited and not connection.unread and request.method != "HEAD"
    coding = head.headers.get("content-encoding")
    return codings.decode(body, coding, allowance.collect) if coding else body, reusable


def _read_redirect(connection: Connection, request: PreparedRequest, head: http1.Head) -> tuple[bytes, bool]:
    """A browser follows a redirect without reading its body, so one that is slow, large or broken is left out."""
    allowance = Allowance(_REDIRECT_BODY_SECONDS, _REDIRECT_BODY_BYTES)
    connection.time_left = allowance.time_left
    try:
        return _read_body(connection, request, head, allowance)
    except OSError:
        return b"", False


def whole_response(status: int, headers: Mapping[str, str], body: bytes) -> Response:
    response = Response()
    response.status_code = status
    for name, value in headers.items():
        response.headers[name] = value
    vars(response).update(_content=body, _content_consumed=True)  # as if requests had read it
    return response


def _response(request: PreparedRequest, head: http1.Head, body: bytes, latency: float) -> Response:
    response = whole_response(head.status, head.headers, body)
    response.url, response.request, response.reason = request.url or "", request, head.phrase
    response.elapsed = timedelta(seconds=latency)
    return response
