"""What this machine offers in the way of browsers."""

import contextlib
import functools
import hashlib
import shutil
import socket
from importlib.util import find_spec
from pathlib import Path

from models.settings import get_settings
from tasks.system import platforms

_PROGRAMS = ("chromium-headless-shell", "chromium", "chromium-browser", "google-chrome", "google-chrome-stable")

HOW_TO_INSTALL = "install it with `apt install chromium` or `playwright install chromium`, or set PGCRAWL_CHROMIUM"
_START_A_NODE = "run `pgcrawl browser` on a machine that has Chromium"


@functools.cache
def machine_id() -> str:
    """The same for all processes that share a loopback interface, which containers on one host do not."""
    marks = [socket.gethostname()]
    with contextlib.suppress(OSError):
        marks += [Path("/proc/sys/kernel/random/boot_id").read_text(), str(Path("/proc/self/ns/net").readlink())]
    return hashlib.sha256(" ".join(marks).encode()).hexdigest()[:12]


def find_chromium() -> Path | None:
    if given := get_settings().chromium:
        return given.absolute()
    if installed := next(filter(None, map(shutil.which, _PROGRAMS)), None):
        return Path(installed)
    return next(filter(Path.is_file, platforms.chromium_candidates()), None)


@functools.cache
def why_no_playwright() -> str | None:
    """An install that never renders may leave it out, for its size."""
    if find_spec("playwright") is None:
        return "rendering needs the package playwright, which is not installed: install pgcrawl again"
    return None


def why_no_local_browser() -> str | None:
    """For when no node is registered."""
    if problem := why_no_playwright():
        return problem
    if not get_settings().local_browser:
        return f"no browser is registered, and PGCRAWL_LOCAL_BROWSER is off: {_START_A_NODE}"
    if find_chromium() is None:
        return f"rendering needs Chromium: {HOW_TO_INSTALL}; or {_START_A_NODE}"
    return None
