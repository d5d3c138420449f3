"""Content codings, undone piece by piece so that a small body cannot inflate without bound."""

import zlib
from collections.abc import Callable, Iterator

import brotli

from tasks.fetch.failures import BadResponse
from tasks.system.compression import zstd

ACCEPT_ENCODING = "gzip, deflate, br, zstd"
_PIECE = 64 * 1024
_MAX_CODINGS = 5
_HEADER_CRC, _EXTRA, _NAME, _COMMENT = 2, 4, 8, 16  # gzip's flags
_CUT_SHORT = "the compressed body was cut short"


def _inflate(data: bytes, window: int) -> Iterator[bytes]:
    stream = zlib.decompressobj(window)
    start = offset = 0
    while not stream.eof:
        feed = stream.unconsumed_tail or data[offset : (offset := offset + _PIECE)]
        piece = stream.decompress(feed, _PIECE)
        if not piece and not feed:
            if window > 0 and _is_whole(data[start:], is_gzip=window > zlib.MAX_WBITS):
                return  # only the checksum is missing, and browsers do without it
            raise BadResponse(_CUT_SHORT)
        yield piece
        # Members of a gzip file follow one another. Anything else after the end is ignored, as browsers do.
        if stream.eof and window > zlib.MAX_WBITS:
            offset = min(offset, len(data)) - len(stream.unused_data)
            if data.startswith(b"\x1f\x8b", offset):
                stream, start = zlib.decompressobj(window), offset


def _is_whole(member: bytes, *, is_gzip: bool) -> bool:
    """Whether the deflate stream within has its end. zlib does not say, so it is inflated again without its header."""
    try:
        for _ in _inflate(member[_gzip_header_size(member) if is_gzip else 2 :], -zlib.MAX_WBITS):
            pass
    except (BadResponse, IndexError, ValueError):
        return False
    return True


def _gzip_header_size(member: bytes) -> int:
    """RFC 1952, 2.3."""
    flags, size = member[3], 10
    if flags & _EXTRA:
        size += 2 + int.from_bytes(member[size : size + 2], "little")
    for text in (_NAME, _COMMENT):
        if flags & text:
            size = member.index(0, size) + 1
    return size + 2 if flags & _HEADER_CRC else size


def _gzip(data: bytes) -> Iterator[bytes]:
    return _inflate(data, 16 + zlib.MAX_WBITS)


def _deflate(data: bytes) -> Iterator[bytes]:
    has_zlib_header = data[0] & 0x0F == 8 and int.from_bytes(data[:2]) % 31 == 0
    return _inflate(data, zlib.MAX_WBITS if has_zlib_header else -zlib.MAX_WBITS)


def _brotli(data: bytes) -> Iterator[bytes]:
    stream = brotli.Decompressor()
    yield stream.process(data, output_buffer_limit=_PIECE)
    while not stream.is_finished():
        piece = stream.process(b"", output_buffer_limit=_PIECE)
        if not piece and not stream.is_finished():
            raise BadResponse(_CUT_SHORT)
        yield piece


def _zstd(data: bytes) -> Iterator[bytes]:
    while data:
        # RFC 9659 limits the window, and with it the decoder's memory, to 8 MB.
        stream = zstd.ZstdDecompressor(options={zstd.DecompressionParameter.window_log_max: 23})
        yield stream.decompress(data, _PIECE)
        while not stream.eof:
            if stream.needs_input:
                raise BadResponse(_CUT_SHORT)
            yield stream.decompress(b"", _PIECE)
        data = stream.unused_data


_DECODERS = {"gzip": _gzip, "x-gzip": _gzip, "deflate": _deflate, "br": _brotli, "zstd": _zstd}


def decode(body: bytes, content_encoding: str, collect: Callable[[Iterator[bytes]], bytes]) -> bytes:
    """`collect` joins one coding's output, and raises once it is too large. Unknown codings are left as they are."""
    names = [name for part in content_encoding.lower().split(",") if (name := part.strip()) in _DECODERS]
    if len(names) > _MAX_CODINGS:
        raise BadResponse("the body has too many content codings")
    for name in reversed(names):
        try:
            body = collect(_DECODERS[name](body)) if body else body
        except (zlib.error, brotli.error, zstd.ZstdError) as error:
            raise BadResponse(f"the body is not valid {name}: {error}") from None
    return body
