"""Replacing a file or a folder only with a complete one, and clearing up after a process that was killed at it.

The new one is written in a work folder beside it, whose owner holds a lock there. The kernel lets that go when the
owner dies, so the next process can tell what is abandoned.
"""

import contextlib
import fcntl
import os
import shutil
import stat
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

_NAME, _DIGITS = ".pgcrawl-{}.part", 16
_LOCK, _NEW, _OLD = "lock", "new", "old"


@contextlib.contextmanager
def work_folder(parent: Path) -> Iterator[Path]:
    """A private folder for as long as the block lasts. Those that killed processes left in `parent` go first."""
    for other in parent.glob(_NAME.format("[0-9a-f]" * _DIGITS)):
        with contextlib.suppress(OSError):
            _clear_if_abandoned(other)
    while True:
        (work := parent / _NAME.format(uuid.uuid4().hex[:_DIGITS])).mkdir(0o700)
        # Until it is locked, another process may take it for abandoned.
        with contextlib.suppress(FileNotFoundError):
            lock = (work / _LOCK).open("ab")
            with contextlib.suppress(OSError):  # without locks, nobody else can get it either
                fcntl.flock(lock, fcntl.LOCK_EX)
            if (work / _LOCK).exists() and os.fstat(lock.fileno()).st_nlink:
                break
            lock.close()
    with lock:
        try:
            yield work
        finally:
            _clear(work, lock)


def _clear_if_abandoned(work: Path) -> None:
    found = work.lstat()
    if stat.S_ISDIR(found.st_mode) and found.st_uid == os.geteuid():
        with (work / _LOCK).open("ab") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            _clear(work, lock)


def _clear(work: Path, lock: BinaryIO) -> None:
    """A folder that was moved aside goes back if nothing has its place. Otherwise its hidden entries do."""
    for old in list(work.glob(f"{_OLD}/*")):
        if not os.path.lexists(place := work.parent / old.name):
            old.rename(place)
            continue
        for hidden in list(old.glob(".*")):
            if not os.path.lexists(place / hidden.name):
                hidden.rename(place / hidden.name)
        if any(old.glob(".*")):
            return  # they are the user's, and others have taken their names
    shutil.rmtree(work, ignore_errors=True)
    lock.close()
    with contextlib.suppress(OSError):
        work.rmdir()  # NFS keeps an open file under another name


@contextlib.contextmanager
def replacing(path: Path, *, private: bool = False) -> Iterator[BinaryIO]:
    """A private file is so from its first byte. Any other keeps the permissions of the one that it replaces."""
    mode = 0o600 if private else 0o666
    with work_folder(path.parent) as work:
        with open(new := work / _NEW, "x+b", opener=lambda name, flags: os.open(name, flags, mode)) as file:
            if path.exists() and not private:
                new.chmod(path.stat().st_mode & 0o777)
            yield file
            file.flush()
            os.fsync(file.fileno())
        new.replace(path)
    with contextlib.suppress(OSError), contextlib.ExitStack() as cleanup:  # some file systems cannot sync a folder
        cleanup.callback(os.close, folder := os.open(path.parent, os.O_RDONLY))
        os.fsync(folder)


@contextlib.contextmanager
def replacing_folder(path: Path) -> Iterator[Path]:
    """The new folder gets the permissions and the hidden entries of the one that it replaces."""
    with work_folder(path.parent) as work:
        (new := work / _NEW).mkdir()
        yield new
        if path.exists():
            shutil.copymode(path, new)
            (work / _OLD).mkdir()
            path.rename(work / _OLD / path.name)
        new.rename(path)
