"""Reading a backup. pg_restore only turns it into SQL, and never meets the database."""

import functools
import os
import re
import stat
from collections.abc import Generator
from pathlib import Path

from models import schema
from models.errors import UsageError
from models.settings import get_settings
from pgcrawl.backup import checksum, tools
from pgcrawl.stack import servers

MAGIC = b"PGDMP"
_FIRST_READERS = {(1, 15): 16, (1, 16): 17}  # by the format's version, the first Postgres that reads it
_LONGEST_PIECE = 1 << 20
_AS_SQL = ("--file=-", "--no-owner", "--no-privileges", "--no-comments", "--no-tablespaces")


class Archive:
    """All that can be checked without the database is checked on opening."""

    def __init__(self, path: Path) -> None:
        self.path = path
        try:
            if not stat.S_ISREG(path.stat().st_mode):
                raise UsageError(f"{path} is not a file: give one that `pgcrawl backup` wrote")
            self._file = path.open("rb", buffering=0)
            self._size, header = os.fstat(self._file.fileno()).st_size, self._file.read(7)
            if len(header) < 7 or not header.startswith(MAGIC):
                raise self._foreign()
            if checksum.is_wrong(self._file):
                raise self._damaged("its checksum is wrong")
        except OSError as error:
            raise UsageError(f"cannot read {path}: {error.strerror}") from None
        readers = [major for version, major in _FIRST_READERS.items() if version <= tuple(header[5:])]
        self._program = servers.client_program(
            get_settings(), "pg_restore", max(readers, default=schema.OLDEST_POSTGRES)
        )
        self.revision = self._read_revision()

    def _foreign(self) -> UsageError:
        return UsageError(f"{self.path} is not a backup of pgcrawl, so nothing was changed")

    def _damaged(self, cause: object) -> UsageError:
        return UsageError(f"{self.path} is damaged ({cause}), so nothing was changed")

    def _read_revision(self) -> int:
        rows = b"".join(self._script("--data-only", f"--table={schema.VERSION_TABLE}"))
        if not (found := re.search(rb"FROM stdin;\n([0-9]+)\n", rows)):
            raise self._foreign()
        if (revision := int(found[1])) > schema.REVISION:
            problem = f"has schema version {revision}, and this release knows only {schema.REVISION}"
            raise UsageError(f"{self.path} {problem}: upgrade pgcrawl, and restore again")
        return revision

    def _script(self, *flags: str) -> Generator[bytes]:
        """Line by line, and a long line in pieces. If the archive breaks off, this raises instead of ending."""
        self._file.seek(0)
        try:
            with tools.running([self._program, *_AS_SQL, *flags], stdin=self._file) as process:
                assert process.stdout is not None
                yield from iter(functools.partial(process.stdout.readline, _LONGEST_PIECE), b"")
        except tools.ToolError as error:
            raise self._damaged(error) from None

    def tables(self) -> bytes:
        return b"".join(self._script("--section=pre-data"))

    def rows(self) -> Generator[bytes]:
        return self._script("--section=data")

    def indexes_and_triggers(self) -> bytes:
        return b"".join(self._script("--section=post-data"))

    def share_read(self) -> float:
        """pg_restore shares our position in the file."""
        return self._file.tell() / self._size

    def close(self) -> None:
        self._file.close()
