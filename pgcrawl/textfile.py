"""Opens a user's file whatever it is packed in, and reads its text whatever it is encoded in."""

import codecs
import contextlib
import gzip
import io
import os
import shutil
import sys
import tempfile
import zlib
from collections.abc import Iterator
from typing import IO, NamedTuple

from models.errors import UsageError

_PIECE = 2**20
_GUESS_BYTES = 16 * 1024
_BOMS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
    (codecs.BOM_UTF8, "utf-8-sig"),
)
_BINARY = {b"%PDF-": "a PDF", b"BZh9": "bzip2", b"\xfd7zXZ": "xz", b"\x28\xb5\x2f\xfd": "zstd", b"{\\rtf": "rich text"}


class Encoding(NamedTuple):
    name: str
    is_guess: bool = False


@contextlib.contextmanager
def open_unpacked(name: str) -> Iterator[IO[bytes]]:
    """A file that can be read twice. `-` is standard input, and gzip is undone."""
    with contextlib.ExitStack() as stack:

        def copy_of(source: io.BufferedIOBase | IO[bytes]) -> IO[bytes]:
            spool = stack.enter_context(tempfile.TemporaryFile())
            shutil.copyfileobj(source, spool)
            spool.seek(0)
            return spool

        try:
            # Unlike pathlib's, this expanduser leaves an unknown user's name alone.
            file = sys.stdin.buffer if name == "-" else stack.enter_context(open(os.path.expanduser(name), "rb"))  # noqa: PTH111, PTH123
            file = copy_of(file) if name == "-" or not file.seekable() else file
            while first_bytes(file, 2) == b"\x1f\x8b":
                file = copy_of(gzip.GzipFile(fileobj=file, mode="rb"))
        except (gzip.BadGzipFile, EOFError, zlib.error):
            raise UsageError(f"{name} is a gzip file that is damaged or cut short: save it again") from None
        except OSError as error:
            raise UsageError(f"cannot read {name}: {error.strerror}") from None
        yield file


def first_bytes(file: IO[bytes], size: int) -> bytes:
    file.seek(0)
    start = file.read(size)
    file.seek(0)
    return start


def detect_encoding(file: IO[bytes], name: str) -> Encoding:
    start = first_bytes(file, 4096)
    for bom, encoding in _BOMS:
        if start.startswith(bom):
            return Encoding(encoding)
    for magic, kind in _BINARY.items():
        if start.startswith(magic):
            raise UsageError(f"{name} is {kind}: save it as plain text")
    # A crash can leave NULs at the end of an ordinary file.
    if b"\0" in (start := start.rstrip(b"\0")):
        even, odd = start[::2].count(0), start[1::2].count(0)
        if max(even, odd) > len(start) / 4 and min(even, odd) < len(start) / 20:
            return Encoding("utf-16-be" if even > odd else "utf-16-le")
        if even + odd > 1:
            raise UsageError(f"{name} is not text: save it as plain text")
    return _utf8_or_guess(file)


def _utf8_or_guess(file: IO[bytes]) -> Encoding:
    from tasks.extract import decoding

    sample = b""
    while len(sample) < _GUESS_BYTES and (piece := file.read(_PIECE) + file.readline(_PIECE)):
        if not _is_utf8(piece):
            sample += b"\n".join(line for line in piece.splitlines() if not _is_utf8(line)) + b"\n"
    file.seek(0)
    return Encoding(decoding.codec(decoding.guess_charset(sample)).name, True) if sample else Encoding("utf-8")


def _is_utf8(data: bytes) -> bool:
    try:
        data.decode()
    except UnicodeDecodeError:
        return False
    return True


def read_lines(file: IO[bytes], encoding: Encoding) -> Iterator[str]:
    """With any line ends. Under a guess, a line of valid UTF-8 is still read as that: files get pasted together."""
    file.seek(0)
    text = io.TextIOWrapper(file, "latin-1" if encoding.is_guess else encoding.name, "replace")
    try:
        for line in text:
            if encoding.is_guess and not line.isascii():
                raw = line.encode("latin-1")
                line = raw.decode("utf-8" if _is_utf8(raw) else encoding.name, "replace")
            yield line.strip("\ufeff\0\x1a")
    finally:
        if not file.closed:
            text.detach()
