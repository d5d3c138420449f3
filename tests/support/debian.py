"""Files from Debian packages, fetched without root when the package is not installed."""

import contextlib
import os
import shutil
import subprocess
import tempfile
from pathlib import Path

from models.settings import Settings


def packaged(package, path, with_dependencies=False):
    if Path(path).exists():
        return Path(path)
    unpacked = Settings().cache_dir / package
    if not unpacked.exists():
        assert shutil.which("apt-get"), f"this test needs {path}, from Debian's {package}"
        unpacked.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=unpacked.parent) as work:
            Path(work, "partial").mkdir()
            apt = ["apt-get", "-qq", "-o", f"Dir::State::Lists={work}", "-o", f"Dir::Cache={work}"]
            subprocess.run([*apt, "update"], check=True)
            missing = ["install", "-y", "--download-only", "--no-install-recommends", "-o", "Debug::NoLocking=1"]
            Path(work, "archives", "partial").mkdir(parents=True)
            subprocess.run([*apt, *(missing if with_dependencies else ["download"]), package], cwd=work, check=True)
            for archive in list(Path(work).rglob("*.deb")):
                subprocess.run(["dpkg-deb", "--extract", archive, "files"], cwd=work, check=True)
            with contextlib.suppress(OSError):  # another pytest process was first
                Path(work, "files").rename(unpacked)
    return unpacked / path.lstrip("/")


def chromium(folder):
    """The program to run. One that is only unpacked needs a script that finds its libraries and fonts."""
    if installed := shutil.which("chromium"):
        return Path(installed)
    program = packaged("chromium", "/usr/lib/chromium/chromium", with_dependencies=True)
    root = program.parents[3]
    libraries = _libraries(root)
    fonts = f"<dir>/usr/share/fonts</dir><dir>{root}/usr/share/fonts</dir><cachedir>{folder}</cachedir>"
    (folder / "fonts.conf").write_text(f"<fontconfig>{fonts}</fontconfig>")
    script = folder / "chromium"
    script.write_text(
        f'#!/bin/sh\nLD_LIBRARY_PATH="{libraries}" FONTCONFIG_FILE="{folder}/fonts.conf" exec "{program}" "$@"\n'
    )
    script.chmod(0o755)
    return script


def pgbouncer():
    """The command to run. One that is only unpacked is told where its libraries are."""
    program = packaged("pgbouncer", "/usr/sbin/pgbouncer", with_dependencies=True)
    root = program.parents[2]
    if root == Path("/"):
        return [program]
    return ["env", f"LD_LIBRARY_PATH={_libraries(root)}", program]


def php():
    """The command to run, with none of the machine's settings."""
    program = packaged("php-cli", "/usr/bin/php.default", with_dependencies=True).resolve()
    root = program.parents[2]
    extensions = [f"-dextension={next(root.glob(f'usr/lib/php/*/{name}.so'))}" for name in ("ctype", "iconv")]
    libraries = [] if root == Path("/") else ["env", f"LD_LIBRARY_PATH={_libraries(root)}"]
    return [*libraries, program, "-n", *extensions]


def rabbitmq(folder):
    """The program to run, and a PATH with Erlang. Its `erl` has its place written in, so the folder gets a copy."""
    program = packaged("rabbitmq-server", "/usr/lib/rabbitmq/bin/rabbitmq-server", with_dependencies=True)
    erlang = program.parents[2] / "erlang"
    (folder / "erl").write_text((erlang / "bin" / "erl").read_text().replace("=/usr/lib/erlang", f"={erlang}"))
    (folder / "erl").chmod(0o755)
    return program, {"PATH": f"{folder}:{erlang}/bin:{os.environ['PATH']}"}


def alertmanager(folder):
    """The program to run in that folder. Its templates' path is compiled in, so an unpacked one gets a relative one."""
    program = packaged("prometheus-alertmanager", "/usr/bin/prometheus-alertmanager")
    root, copy = program.parents[2], folder / program.name
    if root == Path("/"):
        return program
    (folder / "root").symlink_to(root / "usr")
    copy.write_bytes(program.read_bytes().replace(b"/usr/share/prometheus/", b"root/share/prometheus/"))
    copy.chmod(0o755)
    return copy


def _libraries(root):
    return ":".join(sorted({str(library.parent) for library in root.glob("**/lib*.so*")}))
