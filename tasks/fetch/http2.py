"""HTTP/2 (RFC 9113) on jh2, for several threads on one connection.

No thread of its own reads the connection. One of the threads that wait for a response reads for all of them.
"""

import contextlib
import threading
from collections.abc import Callable, Iterator
from typing import Any

from jh2 import events
from jh2.config import H2Configuration
from jh2.connection import H2Connection
from jh2.errors import ErrorCodes
from jh2.exceptions import TooManyStreamsError
from jh2.settings import SettingCodes, Settings
from requests import exceptions

from tasks.fetch.connection import ClosedEarly, Connection
from tasks.fetch.failures import BadResponse
from tasks.fetch.message import MAX_HEAD_BYTES, Head, Message, add_header, content_length, decode, encode, has_no_body
from tasks.system import clock

_MAX_STREAMS = 100
_STREAM_WINDOW = 2**20  # what a server may send ahead of a response's reader
_CONNECTION_WINDOW = 2**30  # so that one slow reader holds up no other
_WRITE_SECONDS = 2.0  # a write holds the lock, and so the other streams' deadlines
_HTTP1_HEADERS = frozenset(
    {"host", "connection", "keep-alive", "proxy-connection", "te", "transfer-encoding", "upgrade"}
)
_BROKEN = (
    ErrorCodes.PROTOCOL_ERROR,
    ErrorCodes.FLOW_CONTROL_ERROR,
    ErrorCodes.FRAME_SIZE_ERROR,
    ErrorCodes.COMPRESSION_ERROR,
    ErrorCodes.INADEQUATE_SECURITY,
    ErrorCodes.HTTP_1_1_REQUIRED,
)
# Headers are read as leniently as in HTTP/1.1. Normalising ours keeps secrets out of HPACK's table.
_CONFIGURATION = H2Configuration(
    validate_outbound_headers=False, validate_inbound_headers=False, normalize_inbound_headers=False
)
_SETTINGS = {
    SettingCodes.ENABLE_PUSH: 0,
    SettingCodes.INITIAL_WINDOW_SIZE: _STREAM_WINDOW,
    SettingCodes.MAX_CONCURRENT_STREAMS: _MAX_STREAMS,
    SettingCodes.MAX_HEADER_LIST_SIZE: MAX_HEAD_BYTES,
}


class Unprocessed(ConnectionError):
    """The server did nothing with the request (RFC 9113, 8.7), so any method may be sent again."""


class NotSent(Unprocessed):
    """The connection took no more requests, so the server has not even seen it."""


class Http2Broken(BadResponse):
    """The server broke the protocol, says that we did, or wants HTTP/1.1."""


class _Protocol(H2Connection):
    MAX_CLOSED_STREAMS = 1024

    def __init__(self) -> None:
        super().__init__(_CONFIGURATION)
        self.local_settings = Settings(client=True, initial_values=_SETTINGS)
        self.decoder.max_header_list_size = MAX_HEAD_BYTES
        self.initiate_connection()
        self.increment_flow_control_window(_CONNECTION_WINDOW)

    def _receive_goaway_frame(self, frame: Any) -> tuple[list[Any], list[Any]]:
        """jh2 would refuse every later frame, though the server goes on to answer the streams that it has taken."""
        event = events.ConnectionTerminated()
        event.error_code, event.last_stream_id = frame.error_code, frame.last_stream_id
        return [], [event]


class _Stream:
    def __init__(self, number: int) -> None:
        self.number = number
        self.headers: list[tuple[bytes, bytes]] | None = None
        self.data = bytearray()
        self.has_ended = False
        self.error: OSError | None = None

    def fail(self, error: OSError) -> None:
        if not (self.has_ended or self.error):
            self.error = error


class Http2Session:
    def __init__(self, connection: Connection) -> None:
        self.max_streams = _MAX_STREAMS
        self._tcp, self._wire, self._h2 = connection.tcp, connection.stream, _Protocol()
        self._changed = threading.Condition(threading.Lock())  # guards all of the session, and its TLS
        self._streams: dict[int, _Stream] = {}
        self._has_reader = self._has_failed = self._is_retired = False
        self._complaint: Http2Broken | None = None  # from a GOAWAY, for the streams that it leaves unanswered

    def is_alive(self) -> bool:
        with self._changed:
            if not (self._has_reader or self._is_retired):
                self._receive()
            return not self._is_retired

    def retire(self) -> None:
        """It takes no more streams."""
        with self._changed:
            self._is_retired = True

    def open(self, headers: list[tuple[bytes, bytes]], *, has_body: bool) -> _Stream:
        with self._changed:
            if self._is_retired:
                raise NotSent("the server is closing the connection")
            try:
                stream = _Stream(self._h2.get_next_available_stream_id())
                self._h2.send_headers(stream.number, headers, end_stream=not has_body)
            except TooManyStreamsError:
                raise NotSent("the server takes no more streams") from None
            self._streams[stream.number] = stream
            self._flush()
            return stream

    def upload(self, stream: _Stream, body: bytes, time_left: Callable[[], float]) -> None:
        """Stops when the server answers early. A request with a body has a new connection to itself until then."""

        def room() -> int:
            return int(min(self._h2.local_flow_control_window(stream.number), self._h2.max_outbound_frame_size))

        with self._changed:
            sent = 0
            while sent < len(body):
                self._wait(stream, lambda: stream.has_ended or (not stream.error and room() > 0), time_left)
                if stream.has_ended:
                    return
                piece = body[sent : (sent := sent + room())]
                self._h2.send_data(stream.number, piece, end_stream=sent >= len(body))
                self._flush(time_left())

    def headers(self, stream: _Stream, time_left: Callable[[], float]) -> list[tuple[bytes, bytes]]:
        with self._changed:
            self._wait(stream, lambda: stream.headers is not None, time_left)
            return stream.headers or []

    def read(self, stream: _Stream, time_left: Callable[[], float]) -> bytes:
        """Some of the body, or nothing at its end."""
        with self._changed:
            self._wait(stream, lambda: bool(stream.data) or stream.has_ended, time_left)
            data, stream.data = bytes(stream.data), bytearray()
            self._acknowledge(stream.number, len(data))
            self._flush()
            return data

    def close(self, stream: _Stream | None) -> bool:
        """Cancels the stream if it is unfinished. Returns whether the session takes more."""
        with self._changed:
            if stream and not self._has_failed:
                del self._streams[stream.number]
                if (state := self._h2.streams.get(stream.number)) and state.open:
                    self._h2.reset_stream(stream.number, ErrorCodes.CANCEL)
                self._acknowledge(stream.number, len(stream.data))
                self._flush()
            return not self._is_retired

    # The rest is called with the lock held.

    def _wait(self, stream: _Stream, is_ready: Callable[[], bool], time_left: Callable[[], float]) -> None:
        while not is_ready():
            if stream.error:
                raise stream.error
            if (left := time_left()) <= 0:
                self._is_retired = True  # the connection may be dead, and new streams would keep it for ever
                raise TimeoutError
            if self._has_reader:
                self._changed.wait(left)
            else:
                self._read_for_all(left)

    def _read_for_all(self, seconds: float) -> None:
        if not self._wire.is_buffered:
            self._has_reader = True
            self._changed.release()
            try:
                with contextlib.suppress(ConnectionAbortedError):  # `_receive` fails the streams
                    self._tcp.wait(seconds)
            finally:
                self._changed.acquire()
                self._has_reader = False
        self._receive()
        self._changed.notify_all()

    def _receive(self) -> None:
        try:
            self._limit_writes(_WRITE_SECONDS)
            if (data := self._wire.receive()) is None:
                return
            if not data:
                raise ClosedEarly("the server closed the connection")
            for event in self._h2.receive_data(data):
                self._handle(event)
        except OSError as error:
            self._fail(self._complaint or error)
        except Exception as error:  # jh2 lets more than its own errors out of a malformed frame
            self._fail(Http2Broken(f"the server's HTTP/2 is broken: {error}"))
        self._flush()

    def _handle(self, event: Any) -> None:
        stream = self._streams.get(getattr(event, "stream_id", 0))
        if isinstance(event, events.DataReceived):
            kept = len(event.data) if stream else 0
            if stream:
                stream.data += event.data
            self._acknowledge(event.stream_id, event.flow_controlled_length - kept)
        elif isinstance(event, events.ResponseReceived) and stream:
            stream.headers = event.headers
        elif isinstance(event, events.StreamEnded) and stream:
            stream.has_ended = True
        elif isinstance(event, events.StreamReset) and stream:
            stream.fail(_reset_error(stream, event.error_code))
        elif isinstance(event, events.RemoteSettingsChanged):
            self.max_streams = min(self._h2.remote_settings.max_concurrent_streams, _MAX_STREAMS)
        elif isinstance(event, events.ConnectionTerminated):
            self._go_away(event.last_stream_id, event.error_code)

    def _go_away(self, last_stream: int, code: int) -> None:
        self._is_retired = True
        if code in _BROKEN:
            self._complaint = Http2Broken(f"the server ended HTTP/2 with {_name(code)}")
        for stream in self._streams.values():
            if stream.number > last_stream and stream.headers is None:
                stream.fail(self._complaint or Unprocessed("the server is closing the connection"))

    def _acknowledge(self, number: int, size: int) -> None:
        if size and not self._has_failed:
            self._h2.acknowledge_received_data(size, number)

    def _limit_writes(self, seconds: float) -> None:
        deadline = clock.now() + seconds
        self._tcp.time_left = lambda: deadline - clock.now()

    def _flush(self, seconds: float = _WRITE_SECONDS) -> None:
        if not self._has_failed and (data := self._h2.data_to_send()):
            try:
                self._limit_writes(seconds)
                self._wire.send(data)
            except ConnectionError:
                self._is_retired = True  # what the server sent before it hung up can still be read
            except OSError as error:
                self._fail(error)

    def _fail(self, error: OSError) -> None:
        self._has_failed = self._is_retired = True
        for stream in self._streams.values():
            stream.fail(error)
        self._tcp.abort()
        self._changed.notify_all()


def _name(code: int) -> str:
    return next((known.name for known in ErrorCodes if known == code), f"error {code}")


def _reset_error(stream: _Stream, code: int) -> OSError:
    text = f"the server reset the stream with {_name(code)}"
    if code in _BROKEN:
        return Http2Broken(text)
    if stream.headers is not None:
        return BadResponse(f"the body was cut short: {text}")
    return Unprocessed(text) if code == ErrorCodes.REFUSED_STREAM else exceptions.ConnectionError(text)


class Http2Transfer:
    def __init__(self, session: Http2Session, time_left: Callable[[], float]) -> None:
        self.time_left, self._session = time_left, session
        self._stream: _Stream | None = None
        self._method = ""

    @property
    def has_answer(self) -> bool:
        return self._stream is not None and self._stream.headers is not None

    def send(self, message: Message) -> None:
        self._method = message.method
        headers = [
            (":method", message.method),
            (":scheme", "https"),
            (":authority", message.url.authority),
            (":path", message.url.target),
            *(field for field in message.headers if field[0].lower() not in _HTTP1_HEADERS),
        ]
        encoded = [(encode(name), encode(value)) for name, value in headers]
        self._stream = self._session.open(encoded, has_body=bool(message.body))
        if message.body:
            self._session.upload(self._stream, message.body, self.time_left)

    def read_head(self) -> Head:
        assert self._stream is not None
        headers: dict[str, str] = {}
        for name, value in self._session.headers(self._stream, self.time_left):
            add_header(headers, decode(name).lower(), decode(value).strip(" \t"))
        status = headers.pop(":status", "")
        if not (len(status) == 3 and status.isascii() and status.isdigit() and status >= "200"):
            raise Http2Broken(f"the response's status is {status[:20]!r}")
        return Head(int(status), "", headers)

    def body_length(self, head: Head) -> int | None:
        return 0 if has_no_body(self._method, head) else content_length(head)

    def body_in_memory(self, length: int) -> bytes | None:
        assert self._stream is not None
        if length and not (self._stream.has_ended and len(self._stream.data) == length):
            return None
        return self._session.read(self._stream, self.time_left) if length else b""

    def read_body(self, head: Head, length: int | None) -> Iterator[bytes]:
        assert self._stream is not None
        size = 0
        try:
            while data := self._session.read(self._stream, self.time_left):
                size += len(data)
                yield data
        except ClosedEarly:
            raise BadResponse("the body was cut short") from None
        if length not in (None, size):
            raise BadResponse("the body was cut short")

    def finish(self) -> bool:
        return self._session.close(self._stream)
