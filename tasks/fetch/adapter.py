"""The transport adapter. Unlike requests' own, it sends a URL as written and bounds a response in time and size."""

import ssl
import threading
from collections.abc import Iterator, Mapping
from datetime import timedelta
from typing import Any

from requests import PreparedRequest, Response, exceptions
from requests.adapters import BaseAdapter
from requests.structures import CaseInsensitiveDict

from models import clock
from tasks.fetch import codings, http1
from tasks.fetch.connection import Connection
from tasks.fetch.errors import TooLarge
from tasks.fetch.guard import Guard
from tasks.fetch.memory import Hold
from tasks.policy import urls

CONNECT_SECONDS = 10.0
_MAX_IDLE_SECONDS = 4.0  # just under Apache's default keep-alive


class _Allowance:
    """The time and bytes that one response may take."""

    def __init__(self, seconds: float, max_bytes: int, truncate: bool, hold: Hold | None) -> None:
        self.max_bytes, self.truncate, self.truncated = max_bytes, truncate, False
        self._seconds, self._hold = seconds, hold
        self.restart()

    def restart(self) -> None:
        self._deadline = clock.now() + self._seconds

    def time_left(self) -> float:
        # Waiting for our own memory is not the server's slowness.
        return self._deadline + (self._hold.waited if self._hold else 0.0) - clock.now()

    def collect(self, pieces: Iterator[bytes]) -> bytes:
        kept, size = [], 0
        for piece in pieces:
            kept.append(piece)
            if (size := size + len(piece)) > self.max_bytes:
                if not self.truncate:
                    raise TooLarge(f"the body has more than {self.max_bytes} bytes")
                self.truncated = True
                break
            if self._hold:
                self._hold.take(len(piece))
        return b"".join(kept)


class CrawlAdapter(BaseAdapter):
    """Keeps its connections alive until it is closed. Several threads may send at once."""

    def __init__(self, guard: Guard, max_bytes: int) -> None:
        super().__init__()
        self.guard, self.max_bytes = guard, max_bytes
        self._lock = threading.Lock()
        self._idle: list[tuple[str, Connection]] = []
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
    ) -> Response:
        """`timeout` is the seconds for the whole response, counted from when the connection is open."""
        url = urls.split(request.url or "")
        if url is None:
            raise exceptions.InvalidURL(f"not a normalised http or https URL: {request.url!r}")
        if stream or cert or proxies or verify is False:
            raise ValueError("this adapter has no streaming, client certificates, proxies or unverified TLS")
        seconds = float(timeout or 30)
        allowance = _Allowance(seconds, truncate_at or self.max_bytes, truncate_at is not None, hold)
        connection, reusable = self._check_out(url.origin), False
        try:
            bundle = verify if isinstance(verify, str) else None
            head, latency = self._exchange(connection, request, url, allowance, min(CONNECT_SECONDS, seconds), bundle)
            length = http1.body_length(request.method or "GET", head)
            if length is not None and length > allowance.max_bytes and not allowance.truncate:
                raise TooLarge(f"the body has {length} bytes, more than {allowance.max_bytes}")
            body = allowance.collect(http1.read_body(connection, head, length))
            is_delimited = (length is not None or http1.is_chunked(head)) and not allowance.truncated
            # Some servers send a body after HEAD, which the next response would begin with.
            reusable = head.keep_alive and is_delimited and not connection.has_unread and request.method != "HEAD"
        except exceptions.RequestException:
            raise
        except TimeoutError as error:
            raise exceptions.Timeout(f"no complete answer within {seconds:g} s", request=request) from error
        except ssl.SSLError as error:
            raise exceptions.SSLError(str(error), request=request) from error
        except OSError as error:
            raise exceptions.ConnectionError(error.strerror or str(error), request=request) from error
        finally:
            self._check_in(url.origin, connection, reusable)
        body = codings.decode(body, head.headers.get("content-encoding", ""), allowance.collect)
        return _response(request, head, body, latency)

    def _exchange(
        self,
        connection: Connection,
        request: PreparedRequest,
        url: urls.Url,
        allowance: _Allowance,
        connect_seconds: float,
        bundle: str | None,
    ) -> tuple[http1.Head, float]:
        method, body = request.method or "GET", request.body or b""
        if not isinstance(body, str | bytes):
            raise ValueError("this adapter sends only bodies that are bytes or text")
        headers = {name: str(value) for name, value in request.headers.items()}
        message = http1.request_bytes(method, url, headers, body.encode() if isinstance(body, str) else body)
        connection.time_left = allowance.time_left
        if method not in ("GET", "HEAD"):
            connection.close()  # it could not be sent again if a kept connection proved dead
        while True:
            reused = connection.is_open
            if not reused:
                try:
                    connection.open(url, self.guard, connect_seconds, bundle)
                except TimeoutError as error:
                    raise exceptions.ConnectTimeout(f"no connection within {connect_seconds:g} s") from error
            allowance.restart()
            sent_at = clock.now()
            try:
                connection.write(message)
                return http1.read_head(connection), clock.now() - sent_at
            except (ConnectionError, ssl.SSLEOFError):
                # A server may close an idle connection at any time.
                if not reused or connection.received or self._closed:
                    raise
                connection.close()

    def _check_out(self, origin: str) -> Connection:
        with self._lock:
            if self._closed:
                raise exceptions.ConnectionError("the adapter is closed")
            oldest = clock.now() - _MAX_IDLE_SECONDS
            while self._idle and self._idle[0][1].idle_since < oldest:
                self._idle.pop(0)[1].close()
            index = next((n for n in reversed(range(len(self._idle))) if self._idle[n][0] == origin), None)
            connection = Connection() if index is None else self._idle.pop(index)[1]
            self._busy.add(connection)
            return connection

    def _check_in(self, origin: str, connection: Connection, reusable: bool) -> None:
        with self._lock:
            self._busy.discard(connection)
            if reusable and not self._closed:
                connection.rest()
                self._idle.append((origin, connection))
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


def _response(request: PreparedRequest, head: http1.Head, body: bytes, latency: float) -> Response:
    response = Response()
    response.status_code, response.reason = head.status, head.phrase
    response.headers = CaseInsensitiveDict(head.headers)
    response.url, response.request = request.url or "", request
    response.elapsed = timedelta(seconds=latency)
    vars(response).update(_content=body, _content_consumed=True)  # as if requests had read it
    return response
