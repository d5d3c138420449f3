"""TLS over any stream, so that it can run inside a proxy's own TLS, and the sessions that a process may resume."""

import functools
import ssl
import threading
from collections.abc import Callable, Hashable
from typing import Any, Protocol

from cachetools import TTLCache

from tasks.fetch.trust import load_authorities
from tasks.system import clock

_RECORD_BYTES = 16 * 1024
_MAX_SESSIONS, _SESSION_SECONDS = 1024, 3600
# For TLS 1.2: Chromium's in its order, and then other CBC suites with forward secrecy. Like browsers, we offer no
# finite-field DHE, since old servers prefer it and then use groups that are too small.
_CIPHERS = """
    @SECLEVEL=2 ECDHE-ECDSA-AES128-GCM-SHA256 ECDHE-RSA-AES128-GCM-SHA256 ECDHE-ECDSA-AES256-GCM-SHA384
    ECDHE-RSA-AES256-GCM-SHA384 ECDHE-ECDSA-CHACHA20-POLY1305 ECDHE-RSA-CHACHA20-POLY1305 ECDHE-RSA-AES128-SHA
    ECDHE-RSA-AES256-SHA AES128-GCM-SHA256 AES256-GCM-SHA384 AES128-SHA AES256-SHA ECDHE+AES+SHA256 ECDHE+AES+SHA384
    ECDHE-ECDSA-AES128-SHA ECDHE-ECDSA-AES256-SHA
"""
_OP_LEGACY_SERVER_CONNECT = 0x4  # named in `ssl` from Python 3.12
_NO_ISSUER_CODES = (2, 19, 20, 21)  # OpenSSL's, for a chain that ends before it reaches a trusted root

Chain = tuple[bytes, ...]  # certificates in DER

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


class UnknownIssuer(ssl.SSLError):
    def __init__(self, message: str, chain: Chain) -> None:
        super().__init__(ssl.SSL_ERROR_SSL, message)
        self.chain = chain  # as the server sent it


class _Context(ssl.SSLContext):
    intermediates: Chain = ()


def client_context(private_ca: str | None, *, http2: bool, intermediates: Chain = ()) -> ssl.SSLContext:
    """`intermediates` may link a server's chain to a trusted root, but are not trusted themselves."""
    if intermediates:
        return _completing_context(private_ca, http2, intermediates)
    with _loading_authorities:
        return _usual_context(private_ca, http2)


@functools.cache
def unverified_context(http2: bool) -> ssl.SSLContext:
    context = _new_context(http2)
    context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    return context


@functools.cache
def _usual_context(private_ca: str | None, http2: bool) -> _Context:
    load_authorities(context := _new_context(http2), private_ca)
    context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN  # a private CA's file may hold only an intermediate
    return context


@functools.lru_cache(maxsize=16)  # each has its own copy of the authorities
def _completing_context(private_ca: str | None, http2: bool, intermediates: Chain) -> _Context:
    """`ssl` takes certificates only into the trust store, so here a chain must go on to a self-signed root."""
    load_authorities(context := _new_context(http2), private_ca)
    context.verify_flags &= ~ssl.VERIFY_X509_PARTIAL_CHAIN
    context.load_verify_locations(cadata=b"".join(intermediates))
    context.intermediates = intermediates
    return context


def _new_context(http2: bool) -> _Context:
    context = _Context(ssl.PROTOCOL_TLS_CLIENT)
    context.minimum_version = ssl.TLSVersion.TLSv1_2
    context.set_ciphers(":".join(_CIPHERS.split()))
    context.options |= _OP_LEGACY_SERVER_CONNECT  # like Chromium, accept a server without RFC 5746
    context.set_alpn_protocols(["h2", "http/1.1"] if http2 else ["http/1.1"])
    return context


class Tls:
    def __init__(self, inner: ByteStream, context: ssl.SSLContext, host: str, session_key: Hashable) -> None:
        """A resumed session shows no certificate, so it is offered only with the context and host that verified it."""
        self._inner, self._incoming, self._outgoing = inner, ssl.MemoryBIO(), ssl.MemoryBIO()
        self._key = (context, host, session_key)
        self._is_session_wanted = self._has_ended = False
        self._error: ssl.SSLError | None = None
        self._intermediates = context.intermediates if isinstance(context, _Context) else ()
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
        except OSError as error:
            with _sessions_lock:
                _sessions.pop(self._key, None)  # some servers break on a session that they do not know
            if isinstance(error, ssl.SSLCertVerificationError) and error.verify_code in _NO_ISSUER_CODES:
                raise UnknownIssuer(str(error), self._chain("unverified")) from None
            raise
        if self._intermediates:
            self._check_root()
        # Only a full handshake's session is kept, or one check of a certificate could be renewed for ever.
        self._is_session_wanted = not (self._tls.session_reused or self._intermediates)
        return self._tls.selected_alpn_protocol()

    def _chain(self, kind: str) -> Chain:
        inner: Any = vars(self._tls)["_sslobj"]  # its methods are public only from Python 3.13
        certificates = getattr(inner, f"get_{kind}_chain")() or ()
        return tuple(ssl.PEM_cert_to_DER_cert(certificate.public_bytes()) for certificate in certificates)

    def _check_root(self) -> None:
        """OpenSSL trusts whatever in its store it takes for self-signed, and it compares names more loosely than we."""
        chain = self._chain("verified")
        if not chain or chain[-1] in self._intermediates:
            raise UnknownIssuer("certificate verify failed: its root is not trusted", self._chain("unverified"))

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
