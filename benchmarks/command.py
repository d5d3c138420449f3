"""Runs the pgcrawl that is installed beside this Python, on a local stack of its own."""

import os
import re
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil


@contextmanager
def scratch_folder() -> Iterator[Path]:
    with tempfile.TemporaryDirectory(prefix="pgc-") as name:
        Path(name).chmod(0o755)  # under root, Postgres runs as another user
        yield Path(name)


def start_pgcrawl(folder: Path, *arguments: object, **settings: object) -> subprocess.Popen[str]:
    environment = {name: value for name, value in os.environ.items() if not name.startswith("PGCRAWL_")}
    settings["data_dir"] = folder / "data"
    environment |= {f"PGCRAWL_{name.upper()}": str(value) for name, value in settings.items()}
    command = [str(Path(sys.executable).with_name("pgcrawl")), *map(str, arguments)]
    return subprocess.Popen(
        command, env=environment, cwd=folder, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    )


@contextmanager
def running(folder: Path, *arguments: object) -> Iterator[tuple[subprocess.Popen[str], str]]:
    """A command that serves until it is stopped, and the line that says it is ready."""
    with start_pgcrawl(folder, *arguments) as command:
        assert command.stdout is not None
        try:
            yield command, command.stdout.readline()
        finally:
            command.terminate()


def finish(command: subprocess.Popen[str]) -> str:
    output, _ = command.communicate()
    if command.returncode:
        sys.exit(f"{command.args!r} failed:\n{output}")
    return output


def family_mb(pid: int) -> float:
    """The proportional set size of a process and all its descendants."""
    total = 0
    with suppress(psutil.Error):
        for process in [own := psutil.Process(pid), *own.children(recursive=True)]:
            with suppress(psutil.Error):
                total += process.memory_full_info().pss
    return total / 10**6


def peak_mb(pid: int) -> float:
    """The kernel's own high-water mark, which no sampling can miss."""
    with suppress(OSError):
        if peak := re.search(r"VmHWM:\s+(\d+)", Path(f"/proc/{pid}/status").read_text()):
            return int(peak[1]) * 1024 / 10**6
    return 0
