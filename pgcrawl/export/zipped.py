"""A folder's files as a zip archive, which is written from front to back."""

import pickle
import shutil
import tempfile
import time
import zipfile
from collections.abc import Iterator
from typing import IO, Any, BinaryIO

from pgcrawl.export.folder import Layout, files_of
from pgcrawl.export.table import Table


class _Directory:
    """Stands in for zipfile's list of entries, which would take 500 MB of memory for a million files."""

    def __init__(self, spool: IO[bytes]) -> None:
        self._spool, self._count = spool, 0

    def append(self, entry: zipfile.ZipInfo) -> None:
        pickle.dump(entry, self._spool)
        self._count += 1

    def __len__(self) -> int:
        return self._count

    def __iter__(self) -> Iterator[zipfile.ZipInfo]:
        self._spool.seek(0)
        return (pickle.load(self._spool) for _ in range(self._count))


def _entry(name: str, size: int) -> zipfile.ZipInfo:
    entry = zipfile.ZipInfo(name, time.localtime()[:6])
    entry.compress_type, entry.external_attr, entry.file_size = zipfile.ZIP_DEFLATED, 0o100644 << 16, size
    return entry


def write_zip(file: BinaryIO, table: Table, layout: Layout, index_name: str) -> None:
    with tempfile.TemporaryFile() as index, tempfile.TemporaryFile() as spool, zipfile.ZipFile(file, "w") as archive:
        directory: Any = _Directory(spool)
        archive.filelist = directory
        for name, content in files_of(table, layout, index):
            archive.writestr(_entry(name, len(content)), content)
            archive.NameToInfo.clear()
        with archive.open(_entry(index_name, index.tell()), "w") as inside:
            index.seek(0)
            shutil.copyfileobj(index, inside)
