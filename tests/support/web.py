"""Sites on loopback that log each request, so that a crawler is judged from the servers' side."""

import asyncio
import itertools
import resource
import socket
import ssl
import threading
import time
from collections.abc import Callable, Coroutine, Iterable
from dataclasses import dataclass, field
from typing import Any, Self, cast

# Linux routes all of 127/8 to loopback. No address is used twice, because limits and breakers belong to the host.
_ADDRESSES = (f"127.{2 + n // 62500}.{n // 250 % 250}.{n % 250 + 1}" for n in itertools.count())


@dataclass
class Request:
    host: str
    method: str
    path: str
    headers: dict[str, str]
    body: bytes
    connection: int
    start: float
    end: float | None = None  # when it was answered, or the client hung up


@dataclass
class Reply:
    body: bytes | str = b""
    status: int = 200
    headers: dict[str, str] = field(default_factory=dict)
    delay: float = 0.0
    until: threading.Event | None = None  # holds the reply back
    wire: Iterable[bytes | float] | None = None  # instead of a response: bytes and pauses, and then a hang-up

    def encode(self, method: str) -> bytes:
        body = self.body.encode() if isinstance(self.body, str) else self.body
        headers = {"Content-Type": "text/html", "Content-Length": str(len(body))} | self.headers
        lines = [f"HTTP/1.1 {self.status} Status", *(f"{name}: {value}" for name, value in headers.items() if value)]
        return "\r\n".join([*lines, "", ""]).encode("latin-1") + (b"" if method == "HEAD" else body)


Site = Callable[[Request], Reply]


class Web:
    def __init__(self, site: Site, hosts: int = 1, tls: ssl.SSLContext | None = None) -> None:
        self.site = site
        self.hosts = list(itertools.islice(_ADDRESSES, hosts))
        self.port = 0
        self.requests: list[Request] = []
        self.transports: set[asyncio.Transport] = set()
        self._tls = tls
        self._servers: list[asyncio.Server] = []
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)

    def url(self, path: str = "/", host: int = 0) -> str:
        return f"{'https' if self._tls else 'http'}://{self.hosts[host]}:{self.port}{path}"

    @property
    def homes(self) -> list[str]:
        return [self.url("/", host) for host in range(len(self.hosts))]

    @property
    def pages(self) -> list[Request]:
        """The requests other than those for robots.txt and the breaker's probes."""
        return [request for request in self.requests if request.path != "/robots.txt" and request.method != "HEAD"]

    @property
    def paths(self) -> list[str]:
        return [request.path for request in self.pages]

    def __enter__(self) -> Self:
        hard = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
        resource.setrlimit(resource.RLIMIT_NOFILE, (min(hard, 65536), hard))
        self._thread.start()
        self.come_up()
        return self

    def __exit__(self, *_: object) -> None:
        self.go_down()
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    def come_up(self) -> None:
        self._run(self._listen())

    def go_down(self) -> None:
        """Breaks every connection, and refuses new ones."""
        self._run(self._close())

    def _run(self, work: Coroutine[Any, Any, None]) -> None:
        asyncio.run_coroutine_threadsafe(work, self._loop).result()

    def bind(self, host: str) -> socket.socket:
        return socket.create_server((host, self.port))

    async def _listen(self) -> None:
        for host in self.hosts:
            listener = self.bind(host)
            self.port = listener.getsockname()[1]
            server = await self._loop.create_server(lambda: _Visitor(self), sock=listener, ssl=self._tls, backlog=512)
            self._servers.append(server)

    async def _close(self) -> None:
        while self._servers:
            self._servers.pop().close()
        for transport in list(self.transports):
            transport.abort()
        slow_replies = asyncio.all_tasks() - {asyncio.current_task()}
        for task in slow_replies:
            task.cancel()
        await asyncio.gather(*slow_replies, return_exceptions=True)


class _Visitor(asyncio.Protocol):
    """One connection. It has one request open at a time."""

    numbers = itertools.count()

    def __init__(self, web: Web) -> None:
        self._web, self._number, self._received = web, next(self.numbers), b""
        self._request: Request | None = None

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)
        self._host = transport.get_extra_info("sockname")[0]
        transport.get_extra_info("socket").setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._web.transports.add(self._transport)

    def connection_lost(self, _: Exception | None) -> None:
        self._web.transports.discard(self._transport)
        self._end()

    def _end(self) -> None:
        if self._request and self._request.end is None:
            self._request.end = time.monotonic()

    def data_received(self, data: bytes) -> None:
        self._received += data
        head, complete, body = self._received.partition(b"\r\n\r\n")
        first, *lines = head.decode("latin-1").split("\r\n")
        headers = {name.lower(): value for name, _, value in (line.partition(": ") for line in lines)}
        if not complete or len(body) < int(headers.get("content-length", 0)):
            return
        self._received = b""
        method, path, _ = first.split(" ")
        self._request = request = Request(self._host, method, path, headers, body, self._number, time.monotonic())
        self._web.requests.append(request)
        reply, loop = self._web.site(request), asyncio.get_running_loop()
        if reply.until or reply.wire is not None:
            self._task = loop.create_task(self._answer_slowly(reply, method))
        else:
            loop.call_later(reply.delay, self._answer, reply.encode(method))

    def _answer(self, response: bytes) -> None:
        self._end()
        if not self._transport.is_closing():
            self._transport.write(response)

    async def _answer_slowly(self, reply: Reply, method: str) -> None:
        while reply.until and not reply.until.is_set():
            await asyncio.sleep(0.01)
        if reply.wire is None:
            self._answer(reply.encode(method))
            return
        for piece in reply.wire:
            if self._transport.is_closing():
                break
            if isinstance(piece, bytes):
                self._transport.write(piece)
                while self._transport.get_write_buffer_size() and not self._transport.is_closing():
                    await asyncio.sleep(0.002)
            else:
                await asyncio.sleep(piece)
        self._end()
        self._transport.close()
