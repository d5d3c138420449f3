"""TLS over any stream, so that it can run inside a proxy's own TLS, and the sessions that a process may resume."""

import functools
import os
import ssl
import threading
from collections.abc import Callable, Hashable
from pathlib import Path
from typing import Protocol

from cachetools import TTLCache
from requests.utils import DEFAULT_CA_BUNDLE_PATH

from tasks.system import clock

_RECORD_BYTES = 16 * 1024
_MAX_SESSIONS, _SESSION_SECONDS = 1024, 3600

_loading_authorities = threading.Lock()  # or each of a new worker's turns would read them for itself
_sessions: TTLCache[Hashable, ssl.SSLSession] = TTLCache(_MAX_SESSIONS, _SESSION_SECONDS, clock.now)
_sessions_lock = threading.Lock()


class ByteStream(Protocol):
    @property
    def is_buffered(self) -> bool:
        """Whether `receive` may have something although the socket is silent."""

    def send(self, data: bytes) -> None: ...

    def receive(self) -> bytes | None:
        """Never waits. None if nothing has come, and empty at the end."""


def client_context(private_ca: str | None, *, http2: bool) -> ssl.SSLContext:
    with _loading_authorities:
        return _load_context(private_ca, http2)


@functools.cache
def _load_context(private_ca: str | None, http2: bool) -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    for bundle in filter(None, (os.environ.get("REQUESTS_CA_BUNDLE") or DEFAULT_CA_BUNDLE_PATH, private_ca)):
        context.load_verify_locations(*((None, bundle) if Path(bundle).is_dir() else (bundle, None)))
    context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN  # a private CA's file may hold only an intermediate
    context.set_alpn_protocols(["h2", "http/1.1"] if http2 else ["http/1.1"])
    return context


class Tls:
    def __init__(self, inner: ByteStream, context: ssl.SSLContext, host: str, session_key: Hashable) -> None:
        """A resumed session shows no certificate, so it is offered only with the context and host that verified it."""
        self._inner, self._incoming, self._outgoing = inner, ssl.MemoryBIO(), ssl.MemoryBIO()
        self._key = (context, host, session_key)
        self._is_session_wanted = self._has_ended = False
        self._error: ssl.SSLError | None = None
        with _sessions_lock:
            session = _sessions.get(self._key)
        try:
            self._tls = context.wrap_bio(self._incoming, self._outgoing, server_hostname=host, session=session)
        except ValueError as error:
            raise ssl.SSLError(str(error)) from error

    def shake_hands(self, read: Callable[[], bytes]) -> str | None:
        """Returns the protocol that ALPN chose. Our last message goes out together with the first `send`."""
        try:
            while not self._step():
                self._flush()
                if data := read():
                    self._incoming.write(data)
                else:
                    self._incoming.write_eof()
        except OSError:
            with _sessions_lock:
                _sessions.pop(self._key, None)  # some servers break on a session that they do not know
            raise
        # Only a full handshake's session is kept, or one check of a certificate could be renewed for ever.
        self._is_session_wanted = not self._tls.session_reused
        return self._tls.selected_alpn_protocol()

    def _step(self) -> bool:
        try:
            self._tls.do_handshake()
        except ssl.SSLWantReadError:
            return False
        return True

    def _flush(self) -> None:
        if self._outgoing.pending:
            self._inner.send(self._outgoing.read())

    @property
    def is_buffered(self) -> bool:
        return bool(self._incoming.pending or self._has_ended or self._error) or self._inner.is_buffered

    def send(self, data: bytes) -> None:
        rest = memoryview(data)
        while rest:
            rest = rest[self._tls.write(rest[:_RECORD_BYTES]) :]
            self._flush()

    def receive(self) -> bytes | None:
        if not (self._incoming.pending or self._has_ended or self._error):
            if not (encrypted := self._inner.receive()):
                return encrypted
            self._incoming.write(encrypted)
        if data := self._decrypt():
            if self._is_session_wanted:
                self._keep_session()
            return data
        if self._error:
            raise self._error
        self._flush()  # the server may have asked for new keys
        return b"" if self._has_ended else None

    def _decrypt(self) -> bytes:
        """An error waits until the data before it has been read."""
        records = []
        try:
            while self._incoming.pending and not (self._has_ended or self._error):
                records.append(record := self._tls.read(_RECORD_BYTES))
                self._has_ended = not record
        except ssl.SSLWantReadError:
            pass
        except ssl.SSLZeroReturnError:
            self._has_ended = True
        except ssl.SSLError as error:
            self._error = error
        return b"".join(records)

    def _keep_session(self) -> None:
        """In TLS 1.3 the ticket comes after the handshake, ahead of the first data."""
        self._is_session_wanted = False
        if (session := self._tls.session) and (session.has_ticket or self._tls.version() != "TLSv1.3"):
            with _sessions_lock:
                _sessions[self._key] = session
