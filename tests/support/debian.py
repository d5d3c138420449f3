"""Files from Debian packages, fetched without root when the package is not installed."""

import shutil
import subprocess
import tempfile
from pathlib import Path

from models.settings import Settings


def packaged(package, path):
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
            subprocess.run([*apt, "download", package], cwd=work, check=True)
            subprocess.run(["dpkg-deb", "--extract", *Path(work).glob("*.deb"), "files"], cwd=work, check=True)
            Path(work, "files").rename(unpacked)
    return unpacked / path.lstrip("/")
