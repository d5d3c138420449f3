"""One socket to a server, read against a deadline."""

import contextlib
import socket
import ssl
from collections.abc import Callable
from typing import Any

from tasks.fetch.failures import BadResponse
from tasks.system import clock

_READ_SIZE = 64 * 1024
_MAX_LINE = 128 * 1024


class ClosedEarly(ConnectionError):
    """The server closed the connection where more was due."""


class Connection:
    def __init__(self) -> None:
        self._socket: socket.socket | None = None
        self._buffer, self._at = b"", 0
        self._aborted = False
        self.time_left: Callable[[], float] = float
        self.received = 0
        self.idle_since = 0.0

    @property
    def is_open(self) -> bool:
        return self._socket is not None

    @property
    def unread(self) -> int:
        return len(self._buffer) - self._at

    def connect(self, addresses: list[Any], timeout: float) -> None:
        """To the first of getaddrinfo's entries that answers."""
        for entry in addresses:
            try:
                self._socket = socket.socket(entry[0], socket.SOCK_STREAM)
                self._socket.settimeout(timeout)
                self._check_not_aborted()
                self._socket.connect(entry[4])
                self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                return
            except OSError:
                self.close()
                if entry is addresses[-1]:
                    raise

    def start_tls(self, context: ssl.SSLContext, host: str) -> None:
        assert self._socket is not None
        try:
            self._socket = tls = context.wrap_socket(self._socket, server_hostname=host, do_handshake_on_connect=False)
        except ValueError as error:
            raise ssl.SSLError(str(error)) from error
        self._buffer, self._at = b"", 0  # what came before the handshake must not pass for the server's answer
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

    def _receive(self) -> bool:
        self._buffer, self._at = self._timed_socket().recv(_READ_SIZE), 0
        self._check_not_aborted()
        self.received += len(self._buffer)
        return bool(self._buffer)

    def read(self, most: int = _READ_SIZE) -> bytes:
        """Some bytes, or none once the server has closed the connection."""
        if not self.unread:
            self._receive()
        data = self._buffer[self._at : self._at + most]
        self._at += len(data)
        return data

    def read_line(self) -> bytes:
        line = b""
        while (end := self._buffer.find(b"\n", self._at)) < 0:
            line, self._at = line + self._buffer[self._at :], len(self._buffer)
            if len(line) > _MAX_LINE:
                raise BadResponse("a header line has no end")
            if not self._receive():
                raise ClosedEarly("the server closed the connection")
        line, self._at = line + self._buffer[self._at : end], end + 1
        return line.rstrip(b"\r")

    def rest(self) -> None:
        self._buffer, self._at, self.idle_since = b"", 0, clock.now()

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
        self._socket, self._buffer, self._at = None, b"", 0
