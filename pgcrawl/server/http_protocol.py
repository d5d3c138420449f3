"""uvicorn's parser in C, which spares a flooded server much of its CPU, with the limit on headers that it lacks."""

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

_MOST_UNPARSED_BYTES = 64 * 1024


class BoundedProtocol(HttpToolsProtocol):
    """It counts what arrives without a piece of a body or a request's end, which covers a body's trailers too."""

    _unparsed = 0

    def data_received(self, data: bytes) -> None:
        self._unparsed += len(data)
        super().data_received(data)
        if self._unparsed > _MOST_UNPARSED_BYTES and not self.transport.is_closing():
            self.send_400_response("The request's headers are too large.")

    def on_body(self, body: bytes) -> None:
        self._unparsed = 0
        super().on_body(body)

    def on_message_complete(self) -> None:
        self._unparsed = 0
        super().on_message_complete()
