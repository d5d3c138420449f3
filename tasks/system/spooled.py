"""Values that go to another process through a file, so that it needs memory only for one at a time."""

import contextlib
import os
import pickle
import tempfile
import weakref
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Generic, TypeVar

T = TypeVar("T")


class Spooled(list[T]):
    """Its pickle can be loaded once, on the same machine, and gives an iterable."""

    def __reduce_ex__(self, _: object) -> tuple[Any, ...]:
        name = None
        try:
            descriptor, name = tempfile.mkstemp(prefix="pgcrawl-")
            with os.fdopen(descriptor, "wb") as file:
                for value in self:
                    pickle.dump(value, file, pickle.HIGHEST_PROTOCOL)
        except OSError:  # a full disk is no fault of the values
            if name:
                Path(name).unlink()
            return list, (list(self),)
        return _Spool, (name,)


class _Spool(Generic[T]):
    def __init__(self, name: str) -> None:
        self._file = Path(name).open("rb")  # noqa: SIM115
        Path(name).unlink()
        weakref.finalize(self, self._file.close)

    def __iter__(self) -> Iterator[T]:
        self._file.seek(0)
        with contextlib.suppress(EOFError):
            while True:
                yield pickle.load(self._file)
