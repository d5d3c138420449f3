"""Runs pg_dump and pg_restore, so that neither outlives the command nor fails unnoticed."""

import contextlib
import os
import signal
import subprocess
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import IO

from models.errors import PgcrawlError
from tasks.system.platforms import die_with_parent, file_in_memory


class ToolError(PgcrawlError):
    pass


@contextlib.contextmanager
def running(
    command: Sequence[str | Path],
    *,
    stdin: IO[bytes] | int = subprocess.DEVNULL,
    stdout: IO[bytes] | int = subprocess.PIPE,
    environment: Mapping[str, str] | None = None,
) -> Iterator[subprocess.Popen[bytes]]:
    """Leaving the block waits for the program, and raises if it failed."""
    name, parent = Path(command[0]).name, os.getpid()
    # Not on a disk, which may be the very thing that is full.
    with file_in_memory(name) as log:
        try:
            process = subprocess.Popen(
                command,
                stdin=stdin,
                stdout=stdout,
                stderr=log,
                env={**os.environ, **(environment or {})},
                start_new_session=True,  # Ctrl-C is ours to report
                restore_signals=False,  # or a limit on file sizes would end it without a word
                preexec_fn=lambda: die_with_parent(parent, signal.SIGKILL),
            )
        except OSError as error:
            raise ToolError(f"cannot run {command[0]}: {error.strerror}") from None
        with process:
            try:
                yield process
                process.wait()
            finally:
                process.kill()
                process.wait()
        if process.returncode:
            log.seek(0)
            lines = log.read().decode(errors="replace").splitlines()
            errors = [line.partition("error: ")[2] for line in lines if "error: " in line] or lines
            raise ToolError(" ".join(errors[0].split()) if errors else f"{name} ended with {process.returncode}")
