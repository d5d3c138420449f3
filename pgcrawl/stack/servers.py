"""Finds the Postgres and broker programs on this machine, or fetches conda-forge's builds once."""

import asyncio
import fcntl
import os
import re
import shutil
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

from models.errors import PgcrawlError
from models.settings import Settings

_OLDEST_POSTGRES = 15
_DOWNLOADED_POSTGRES = 17
_PACKAGE_FOLDERS = ("usr/lib/postgresql/*/bin", "usr/pgsql-*/bin", "opt/homebrew/opt/postgresql@*/bin")


def _installed_postgres() -> Iterator[Path]:
    for program in ("initdb", "postgres"):
        if found := shutil.which(program):
            yield Path(found).resolve().parent
    for pattern in _PACKAGE_FOLDERS:
        yield from sorted(Path("/").glob(pattern), reverse=True)


def _major(folder: Path) -> int | None:
    if not ((folder / "postgres").is_file() and (folder / "initdb").is_file()):
        return None
    # Under root the server runs as another user, who cannot reach programs in a private folder.
    if os.geteuid() == 0 and not all(step.stat().st_mode & 0o001 for step in (folder, *folder.parents)):
        return None
    return _major_of(folder / "postgres")


def _major_of(program: Path) -> int | None:
    try:
        answer = subprocess.run([program, "--version"], capture_output=True, text=True).stdout
    except OSError:
        return None
    version = re.search(r"\) (\d+)", answer)
    return int(version[1]) if version else None


def data_major(settings: Settings) -> int | None:
    """The major version that the data folder was made with. No other can open it."""
    record = settings.data_dir / "postgres" / "PG_VERSION"
    return int(record.read_text()) if record.exists() else None


def postgres_folder(settings: Settings) -> Path:
    needed = data_major(settings)
    for folder in () if settings.download_servers else _installed_postgres():
        major = _major(folder)
        if major is not None and (major == needed if needed else major >= _OLDEST_POSTGRES):
            return folder
    major = needed or _DOWNLOADED_POSTGRES
    return downloaded(settings, f"postgresql-{major}", f"postgresql {major}.*") / "bin"


def client_program(settings: Settings, name: str, oldest: int) -> Path:
    """The one nearest to that major version, since older servers and tools may not read what a newer one writes."""
    folders = [marker.parent / "bin" for marker in settings.cache_dir.glob("postgresql-*/.complete")]
    if not settings.download_servers:
        on_path = shutil.which(name)
        folders += [*_installed_postgres(), *([Path(on_path).parent] if on_path else [])]
    majors = {folder / name: _major_of(folder / name) or 0 for folder in dict.fromkeys(folders)}
    if fitting := [program for program, major in majors.items() if major >= oldest]:
        return min(fitting, key=majors.__getitem__)
    major = max(oldest, data_major(settings) or _DOWNLOADED_POSTGRES)  # the local stack would fetch that one anyway
    return downloaded(settings, f"postgresql-{major}", f"postgresql {major}.*") / "bin" / name


def broker_program(settings: Settings) -> Path:
    installed = None if settings.download_servers else shutil.which("valkey-server") or shutil.which("redis-server")
    return Path(installed) if installed else downloaded(settings, "valkey", "valkey-server") / "bin" / "valkey-server"


def downloaded(settings: Settings, name: str, spec: str) -> Path:
    """The prefix in which a conda-forge package is installed."""
    prefix = settings.cache_dir / name
    marker = prefix / ".complete"  # written last, because a failed install leaves half of one
    if marker.exists():
        return prefix
    previous_umask = os.umask(0o022)
    try:
        settings.cache_dir.mkdir(parents=True, exist_ok=True)
        with (settings.cache_dir / "download.lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not marker.exists():
                print(f"Fetching {name} from conda-forge into {settings.cache_dir}, once ...", file=sys.stderr)
                shutil.rmtree(prefix, ignore_errors=True)
                asyncio.run(_install(spec, prefix, settings.cache_dir / "packages"))
                marker.touch()
    except Exception as error:
        cause = str(error).strip().partition("\n")[0]
        advice = "install Postgres and Redis with your package manager, or check the network and PGCRAWL_CACHE_DIR"
        raise PgcrawlError(f"cannot fetch {name} from conda-forge ({cause}): {advice}") from None
    finally:
        os.umask(previous_umask)
    return prefix


async def _install(spec: str, prefix: Path, cache: Path) -> None:
    import rattler

    gateway = rattler.Gateway(cache_dir=cache / "index")
    records = await rattler.solve(["conda-forge"], [spec], gateway, virtual_packages=rattler.VirtualPackage.detect())
    await rattler.install(records, prefix, cache_dir=cache, show_progress=False)
