"""Where an export goes. It is checked before a crawl starts, and a file is replaced only by a complete one."""

import os
import sys
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from models.errors import PgcrawlError, UsageError
from pgcrawl.export.fields import parse_fields
from pgcrawl.export.formats import EXTENSIONS, WRITERS, Records


class Destination:
    def __init__(self, output: str, format_name: str | None, fields: str | None) -> None:
        self.fields = parse_fields(fields)
        self.name = "standard output" if output == "-" else output
        self._path = None if output == "-" else Path(os.path.expanduser(output))  # noqa: PTH111 (that one raises)
        chosen = format_name or (EXTENSIONS.get(self._path.suffix.lower()) if self._path else "jsonl")
        if chosen not in WRITERS:
            problem = f"there is no format {format_name!r}" if format_name else f"cannot tell the format of {output}"
            raise UsageError(f"{problem}: end the file's name in .jsonl or .csv, or pass --format jsonl or csv")
        self._write = WRITERS[chosen]
        self._count = 0
        if self._path is not None:
            _check_writable(self._path)

    def write(self, records: Records) -> int:
        """Returns the number of records."""
        self._count = 0
        try:
            if self._path is None:
                # Not sys.stdout, which would try again at exit to write what has failed here.
                with open(sys.stdout.fileno(), "wb", closefd=False) as stream:
                    self._write(stream, self.fields, self._counted(records))
            elif _is_stream(self._path):
                with self._path.open("wb") as stream:
                    self._write(stream, self.fields, self._counted(records))
            else:
                self._replace(self._path.resolve(), records)
        except BrokenPipeError:
            raise
        except OSError as error:
            advice = "the results are still in the database; mend that and run `pgcrawl export`"
            raise PgcrawlError(f"cannot write {self.name} ({error.strerror}): {advice}") from None
        return self._count

    def _replace(self, path: Path, records: Records) -> None:
        unfinished = path.with_name(f".pgcrawl-{uuid.uuid4().hex[:8]}.part")
        try:
            with unfinished.open("xb") as file:
                if path.exists():
                    unfinished.chmod(path.stat().st_mode & 0o777)
                self._write(file, self.fields, self._counted(records))
                file.flush()
                os.fsync(file.fileno())
            unfinished.replace(path)
        finally:
            unfinished.unlink(missing_ok=True)

    def _counted(self, records: Records) -> Iterator[dict[str, Any]]:
        for record in records:
            self._count += 1
            yield record


def _is_stream(path: Path) -> bool:
    """A pipe or a device, like /dev/null, which must be written to and not replaced."""
    return path.exists() and not path.is_file()


def _check_writable(path: Path) -> None:
    try:
        if path.is_dir():
            raise UsageError(f"{path} is a folder: give -o the name of a file")
        folder = path.resolve().parent
        if not _is_stream(path) and not (folder.is_dir() and os.access(folder, os.W_OK)):
            raise UsageError(f"cannot write {path}: {folder} is not a folder that you can write to")
    except OSError as error:
        raise UsageError(f"cannot write {path}: {error.strerror}") from None
