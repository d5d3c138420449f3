"""Runs the pgcrawl that is installed beside this Python, on a local stack of its own."""

import os
import re
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path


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


def finish(command: subprocess.Popen[str]) -> str:
    output, _ = command.communicate()
    if command.returncode:
        sys.exit(f"{command.args!r} failed:\n{output}")
    return output


def peak_mb(pid: int) -> float:
    """The kernel's own high-water mark, which no sampling can miss."""
    with suppress(OSError):
        if peak := re.search(r"VmHWM:\s+(\d+)", Path(f"/proc/{pid}/status").read_text()):
            return int(peak[1]) * 1024 / 10**6
    return 0
