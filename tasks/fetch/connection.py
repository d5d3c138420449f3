"""One connection to a server, with its layers of TLS, read against a deadline."""

import ssl
from collections.abc import Hashable

from tasks.fetch.failures import BadResponse
from tasks.fetch.tcp import READ_SIZE, Tcp
from tasks.fetch.tls import ByteStream, Tls

_MAX_LINE = 128 * 1024


class ClosedEarly(ConnectionError):
    """The server closed the connection where more was due."""


class Connection:
    def __init__(self) -> None:
        self.tcp = Tcp()
        self.stream: ByteStream = self.tcp
        self.received = 0  # since the last write
        self._buffer, self._at = b"", 0

    @property
    def unread(self) -> int:
        return len(self._buffer) - self._at

    def start_tls(self, context: ssl.SSLContext, host: str, session_key: Hashable) -> str | None:
        """Returns the protocol that ALPN chose."""
        self.forget_unread()  # what came before the handshake must not pass for the server's answer
        tls = Tls(self.stream, context, host, session_key)
        protocol = tls.shake_hands(self._next_bytes)
        self.stream = tls
        return protocol

    def reset(self) -> None:
        """Hangs up, so that it can be dialled again."""
        self.tcp.close()
        self.stream = self.tcp
        self.forget_unread()

    def is_quiet(self) -> bool:
        """False if the server has closed an idle connection, or has sent what nobody asked for."""
        try:
            return self.stream.receive() is None
        except OSError:
            return False

    def write(self, data: bytes) -> None:
        self.received = 0
        self.stream.send(data)

    def _next_bytes(self) -> bytes:
        while True:
            if not self.stream.is_buffered:
                self.tcp.wait(self.tcp.time_left())
            if (data := self.stream.receive()) is not None:
                return data

    def _receive(self) -> bool:
        self._buffer, self._at = self._next_bytes(), 0
        self.received += len(self._buffer)
        return bool(self._buffer)

    def read(self, most: int = READ_SIZE) -> bytes:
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

    def forget_unread(self) -> None:
        self._buffer, self._at = b"", 0
