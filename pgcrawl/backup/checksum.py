"""A SHA-256 after the archive's end, where pg_restore does not look. The format itself protects only the rows."""

import hashlib
import os
from typing import IO

_MARK = b"\npgcrawl sha256 "
_LENGTH = len(_MARK) + 65
_BLOCK = 1 << 20


def _trailer(file: IO[bytes], size: int) -> bytes:
    digest = hashlib.sha256()
    for start in range(0, size, _BLOCK):
        digest.update(os.pread(file.fileno(), min(_BLOCK, size - start), start))
    return _MARK + digest.hexdigest().encode() + b"\n"


def append(file: IO[bytes]) -> None:
    file.write(_trailer(file, file.seek(0, os.SEEK_END)))
    file.flush()


def is_wrong(file: IO[bytes]) -> bool:
    """A file straight from pg_dump has none. Nor has one that was cut short, but pg_restore notices that."""
    size = max(0, os.fstat(file.fileno()).st_size - _LENGTH)
    found = os.pread(file.fileno(), _LENGTH, size)
    return found.startswith(_MARK) and found != _trailer(file, size)
