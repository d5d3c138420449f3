"""What differs between Linux and macOS. On Windows, importing this ends the program."""

import sys

if sys.platform == "win32":
    sys.exit("pgcrawl does not run on Windows: install it inside WSL, which `wsl --install` sets up")

import contextlib
import ctypes
import fcntl
import os
import resource
import signal
import tempfile
import threading
import time
from pathlib import Path
from typing import IO, TYPE_CHECKING

if TYPE_CHECKING:
    import psutil

_PR_SET_PDEATHSIG = 1
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_ARENA_MAX = -1, -3, -8
# It takes the child, its parent and the signal. It asks who the child's parent is, since a dead one that nobody has
# reaped still has its id. No answer from ps, as after a failed fork, kills nothing.
_GUARD = """has_left() { parent=$(ps -o ppid= -p "$1") && [ "$parent" -ne "$2" ]; }
while kill -0 "$1" && ! has_left $$ "$1"; do
    if has_left "$1" "$2"; then kill "-$3" "$1"; break; fi
    sleep 1
done"""
_MEMORY_WATCH_SECONDS = 0.05
_USERNS_SWITCH = Path("/proc/sys/kernel/apparmor_restrict_unprivileged_userns")

# Linux's CLOCK_MONOTONIC stands still while a laptop sleeps. That of macOS goes on.
CLOCK_THROUGH_SLEEP = getattr(time, "CLOCK_BOOTTIME", time.CLOCK_MONOTONIC)


def is_linux() -> bool:
    return sys.platform == "linux"


def die_with_parent(parent: int, signal_number: int) -> None:
    """Call it after any change of user, which clears it. It still holds when the process runs another program."""
    if is_linux():
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal_number)
    else:
        command = ["sh", "-c", _GUARD, "guard", *(str(int(n)) for n in (os.getpid(), parent, signal_number))]
        silence = [(os.POSIX_SPAWN_OPEN, descriptor, os.devnull, os.O_RDWR, 0) for descriptor in range(3)]
        os.posix_spawn("/bin/sh", command, {"PATH": os.defpath}, file_actions=silence)
    if os.getppid() != parent:
        os._exit(1)


def die_on_hangup(pipe: int) -> None:
    """On Linux the kernel ends the process, so that also works in a runaway regex, which lets no Python code run."""
    if not is_linux():  # elsewhere, the signal is ignored by default
        signal.signal(signal.SIGIO, lambda *_: os._exit(0))
    fcntl.fcntl(pipe, fcntl.F_SETOWN, os.getpid())
    fcntl.fcntl(pipe, fcntl.F_SETFL, os.O_ASYNC)


class MemoryLimit:
    """Of this process. Linux refuses it more. macOS has no such limit, so there a thread ends it for having more."""

    def __init__(self, most_bytes: int) -> None:
        if (allowed := resource.getrlimit(resource.RLIMIT_DATA)[1]) != resource.RLIM_INFINITY:
            most_bytes = min(most_bytes, allowed)
        self._most_bytes = most_bytes
        self.set(most_bytes)
        if not is_linux():
            threading.Thread(target=self._watch, name="memory limit", daemon=True).start()

    def set(self, wanted: int) -> None:
        """Never above the first limit."""
        self._bytes = min(wanted, self._most_bytes)
        if is_linux():
            resource.setrlimit(resource.RLIMIT_DATA, (self._bytes, self._most_bytes))

    def _watch(self) -> None:
        import psutil

        own = psutil.Process()
        while own.memory_info().rss <= self._bytes:
            time.sleep(_MEMORY_WATCH_SECONDS)
        os.kill(own.pid, signal.SIGKILL)


def memory_share(process: "psutil.Process") -> int:
    """With only a part of the pages that it has in common with others, or with none of them."""
    import psutil

    try:
        full = process.memory_full_info()
    except psutil.AccessDenied:  # it is in a sandbox
        used = process.memory_info()
        return int(used.rss - used.shared if is_linux() else used.rss)
    return int(full.pss if is_linux() else full.uss)


def most_open_files() -> int:
    """macOS calls its limit infinite, but may refuse more than its OPEN_MAX."""
    return 65536 if is_linux() else 10240


def tune_allocator() -> None:
    """glibc gives threads heaps of their own, and each would keep as much as the largest page that it ever parsed."""
    if is_linux() and (mallopt := getattr(ctypes.CDLL(None), "mallopt", None)):
        mallopt(_M_ARENA_MAX, 1)
        mallopt(_M_MMAP_THRESHOLD, 2 * 2**20)
        mallopt(_M_TRIM_THRESHOLD, 32 * 2**20)


def usable_cpus() -> set[int]:
    """Empty where a process cannot be kept to certain cores."""
    return os.sched_getaffinity(0) if is_linux() else set()


def file_in_memory(name: str) -> IO[bytes]:
    """Or else a temporary one."""
    return os.fdopen(os.memfd_create(name), "w+b") if is_linux() else tempfile.TemporaryFile()


def chromium_candidates() -> list[Path]:
    """Those that are not on PATH: Playwright's downloads, newest first, and then applications."""
    if is_linux():
        cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
        browser, applications = "chrome", []
    else:
        cache, browser = Path.home() / "Library" / "Caches", "*.app/Contents/MacOS/*"
        applications = [
            folder / f"{name}.app" / "Contents" / "MacOS" / name
            for name in ("Chromium", "Google Chrome")
            for folder in (Path.home() / "Applications", Path("/Applications"))
        ]
    downloads = Path(os.environ.get("PLAYWRIGHT_BROWSERS_PATH") or cache / "ms-playwright")
    patterns = ("chromium_headless_shell-*/*/chrome-headless-shell", f"chromium-*/*/{browser}")
    return [found for pattern in patterns for found in sorted(downloads.glob(pattern), reverse=True)] + applications


def apparmor_forbids_sandboxes() -> bool:
    """As Ubuntu's does since 24.04, for a program that has no profile."""
    with contextlib.suppress(OSError):
        return _USERNS_SWITCH.read_text().strip() == "1"
    return False
