"""Opens a file that a user gives, and has chardet say what it holds."""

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

_SAMPLE_BYTES = 2**17
# With every encoding to choose from, a short list of URLs is often taken for a rare one.
_ENCODINGS = (
    *("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"),
    *("cp874", "cp932", "gb18030", "cp949", "big5", *(f"cp{page}" for page in range(1250, 1258))),
)


class UserFile(NamedTuple):
    content: IO[bytes]
    encoding: str | None  # None if it is not text
    media_type: str | None

    def lines(self) -> Iterator[str]:
        """Files that were joined have byte order marks in the middle, and DOS ends a file with Ctrl-Z."""
        with open(self.content.fileno(), encoding=self.encoding, errors="replace", closefd=False) as text:
            text.seek(0)
            yield from (line.strip("\ufeff\0\x1a") for line in text)


def _identify(file: IO[bytes]) -> UserFile:
    import chardet

    # The first accent of a long list may be far down, and the ASCII before it says nothing about the encoding.
    sample = file.read(_SAMPLE_BYTES)
    while sample.isascii() and (following := file.read(_SAMPLE_BYTES)):
        sample = sample if following.isascii() else following
    file.seek(0)
    found = chardet.detect(sample.rstrip(b"\x1a"), include_encodings=_ENCODINGS, compat_names=False)
    return UserFile(file, found["encoding"], found["mime_type"])


@contextlib.contextmanager
def open_unpacked(name: str) -> Iterator[UserFile]:
    """`-` is standard input, and gzip is undone."""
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
            while os.pread(file.fileno(), 2, 0) == b"\x1f\x8b":
                file = copy_of(gzip.GzipFile(fileobj=file, mode="rb"))
            found = _identify(file)
        except (gzip.BadGzipFile, EOFError, zlib.error):
            raise UsageError(f"{name} is a gzip file that is damaged or cut short: save it again") from None
        except OSError as error:
            raise UsageError(f"cannot read {name}: {error.strerror}") from None
        yield found
