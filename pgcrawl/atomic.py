"""Replacing a file only with a complete one."""

import contextlib
import os
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO


@contextlib.contextmanager
def replacing(path: Path, *, private: bool = False) -> Iterator[BinaryIO]:
    """A private file is so from its first byte. Any other keeps the permissions of the one that it replaces."""
    unfinished, mode = path.with_name(f".pgcrawl-{uuid.uuid4().hex[:8]}.part"), 0o600 if private else 0o666
    try:
        with open(unfinished, "x+b", opener=lambda name, flags: os.open(name, flags, mode)) as file:
            if path.exists() and not private:
                unfinished.chmod(path.stat().st_mode & 0o777)
            yield file
            file.flush()
            os.fsync(file.fileno())
        unfinished.replace(path)
    finally:
        unfinished.unlink(missing_ok=True)
    with contextlib.suppress(OSError), contextlib.ExitStack() as cleanup:  # some file systems cannot sync a folder
        cleanup.callback(os.close, folder := os.open(path.parent, os.O_RDONLY))
        os.fsync(folder)
