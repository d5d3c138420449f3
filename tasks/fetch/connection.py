"""One socket to a server: guarded when it is opened, and read against a deadline."""

import contextlib
import functools
import os
import socket
import ssl
from collections.abc import Callable
from pathlib import Path

from requests.utils import DEFAULT_CA_BUNDLE_PATH

from models import clock
from tasks.fetch.errors import AddressRefused, BadResponse, NameNotResolved
from tasks.fetch.guard import Guard
from tasks.policy.urls import Url

_READ_SIZE = 64 * 1024
_MAX_LINE = 128 * 1024
_ADDRESSES_TRIED = 3


class ClosedEarly(ConnectionError):
    """The server closed the connection where more was due."""


@functools.cache
def _tls_context(bundle: str) -> ssl.SSLContext:
    is_folder = Path(bundle).is_dir()
    context = ssl.create_default_context(cafile=None if is_folder else bundle, capath=bundle if is_folder else None)
    context.set_alpn_protocols(["http/1.1"])
    return context


class Connection:
    def __init__(self) -> None:
        self._socket: socket.socket | None = None
        self._buffer = b""
        self._aborted = False
        self.time_left: Callable[[], float] = float
        self.received = 0
        self.idle_since = 0.0

    @property
    def is_open(self) -> bool:
        return self._socket is not None

    @property
    def has_unread(self) -> bool:
        return bool(self._buffer)

    def open(self, url: Url, guard: Guard, timeout: float, bundle: str | None) -> None:
        """Connects to the very addresses that the guard saw, so a second DNS answer cannot slip past it."""
        host, port = url.host.strip("[]"), int(url.port or (443 if url.scheme == "https" else 80))
        try:
            found = socket.getaddrinfo(host.encode(), port, type=socket.SOCK_STREAM)
        except OSError as error:
            raise NameNotResolved(f"{host}: {error.strerror}") from error
        allowed = [entry for entry in found if guard.allows(str(entry[4][0]))][:_ADDRESSES_TRIED]
        if not allowed:
            raise AddressRefused(f"{found[0][4][0]} is not a public address")
        for entry in allowed:
            try:
                self._socket = socket.socket(entry[0], socket.SOCK_STREAM)
                self._socket.settimeout(timeout)
                self._check_not_aborted()
                self._socket.connect(entry[4])
                break
            except OSError:
                self.close()
                if entry is allowed[-1]:
                    raise
        assert self._socket is not None
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        if url.scheme == "https":
            context = _tls_context(bundle or os.environ.get("REQUESTS_CA_BUNDLE") or DEFAULT_CA_BUNDLE_PATH)
            try:
                tls = context.wrap_socket(self._socket, server_hostname=host.rstrip("."), do_handshake_on_connect=False)
            except ValueError as error:
                raise ssl.SSLError(str(error)) from error
            self._socket = tls
            tls.do_handshake()

    def _check_not_aborted(self) -> None:
        if self._aborted:
            raise ConnectionAbortedError("the request was called off")

    def _timed_socket(self) -> socket.socket:
        assert self._socket is not None
        self._check_not_aborted()
        left = self.time_left()
        if left <= 0:
            raise TimeoutError
        # Setting a timeout is a system call, and a tenth of a second either way does not matter.
        if abs(left - (self._socket.gettimeout() or 0)) > 0.1:
            self._socket.settimeout(left)
        return self._socket

    def write(self, data: bytes) -> None:
        self.received = 0
        self._timed_socket().sendall(data)

    def read(self, most: int = _READ_SIZE) -> bytes:
        """Some bytes, or none once the server has closed the connection."""
        if not self._buffer:
            self._buffer = self._timed_socket().recv(_READ_SIZE)
            self._check_not_aborted()
            self.received += len(self._buffer)
        data, self._buffer = self._buffer[:most], self._buffer[most:]
        return data

    def read_line(self) -> bytes:
        line = b""
        while (end := self._buffer.find(b"\n")) < 0:
            line, self._buffer = line + self._buffer, b""
            if len(line) > _MAX_LINE:
                raise BadResponse("a header line has no end")
            self._buffer = self.read()
            if not self._buffer:
                raise ClosedEarly("the server closed the connection")
        line, self._buffer = line + self._buffer[:end], self._buffer[end + 1 :]
        return line.rstrip(b"\r")

    def rest(self) -> None:
        self.idle_since = clock.now()

    def abort(self) -> None:
        """Makes the thread that is using the connection fail at once."""
        self._aborted = True
        if (current := self._socket) is not None:
            with contextlib.suppress(OSError):
                # SSLSocket.shutdown would drop the TLS state from under the reading thread.
                socket.socket.shutdown(current, socket.SHUT_RDWR)

    def close(self) -> None:
        if self._socket is not None:
            self._socket.close()
        self._socket, self._buffer = None, b""
