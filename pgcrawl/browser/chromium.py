"""One Chromium behind Playwright's WebSocket server."""

import contextlib
import fcntl
import json
import os
import secrets
import shlex
import shutil
import signal
import subprocess
import tempfile
import time
from pathlib import Path

import psutil
from playwright._impl._driver import compute_driver_executable

from models.errors import PgcrawlError
from models.settings import get_settings
from tasks.system.platforms import apparmor_forbids_sandboxes, die_with_parent, memory_share

_START_SECONDS, _STOP_SECONDS = 60.0, 5.0
_PREFIX, _SUFFIX = "pgcrawl-", ".browser"
_PROFILE = "/etc/apparmor.d/pgcrawl-chromium"
_FEATURES_OFF = (
    # A window's own controls, and a new frame and process for each navigation, cost a third of a simple page's time.
    *("InitialWebUI", "PreloadTopChromeWebUI", "WebUIOmniboxPopup", "WebUIOmniboxAimPopup", "WebUIOmniboxFullPopup"),
    *("RenderDocument", "SpareRendererForSitePerProcess"),
    # This list replaces Playwright's, so it repeats what Playwright depends on.
    *("AvoidCorsURLLoaderRestartOnRedirect", "AvoidUnnecessaryBeforeUnloadCheckSync", "DestroyProfileOnBrowserClose"),
    *("HttpsFirstBalancedModeAutoEnable", "HttpsUpgrades", "PaintHolding", "ThirdPartyStoragePartitioning"),
    *("AimEnabled", "MediaRouter", "NetworkTimeServiceQuerying", "OptimizationHints", "PreconnectToSearch"),
)
SPEED_FLAGS = ("--disable-gpu", f"--disable-features={','.join(_FEATURES_OFF)}")
_FLAGS = (
    *SPEED_FLAGS,
    # Workers make every request, so the browser itself needs no network at all.
    "--host-resolver-rules=MAP * ~NOTFOUND",
    "--force-webrtc-ip-handling-policy=disable_non_proxied_udp",
    "--disable-quic",
    "--js-flags=--max-old-space-size=1024",  # a page that eats memory then crashes only its own tab
)
# Without a small young generation, Node grows by a hundred megabytes before it first collects.
_NODE_FLAGS = ("--max-semi-space-size=4",)


def launch_options(program: Path, host: str, port: int, secret: str) -> dict[str, object]:
    return {
        "executablePath": str(program),
        "headless": True,
        "chromiumSandbox": get_settings().browser_sandbox and os.geteuid() != 0,  # Chromium refuses one as root
        "args": _FLAGS,
        "host": host,
        "port": port,
        "wsPath": f"/{secret}",
    }


class Chromium:
    """Starts at once. `endpoint` is set by the `is_ready` that first returns true."""

    def __init__(self, program: Path, host: str, port: int, address: str) -> None:
        self.port, self.endpoint, self.started_at = port, "", time.monotonic()
        self._program, self._address, self._secret = program, address, secrets.token_urlsafe(32)
        self._folder, self._lock = _claim_folder()
        self._family: list[psutil.Process] = []
        # In a private file, since anyone can read a command line.
        (options := self._folder / "options.json").write_text(
            json.dumps(launch_options(program, host, port, self._secret))
        )
        node, script = compute_driver_executable()
        # A page that escaped the renderer must not find the database's password.
        environment = {name: value for name, value in os.environ.items() if not name.startswith(("PG", "AWS_"))}
        environment |= dict.fromkeys(("TMPDIR", "XDG_CONFIG_HOME", "XDG_CACHE_HOME"), str(self._folder))
        parent = os.getpid()
        with (self._folder / "log").open("w") as log:
            self._server = subprocess.Popen(
                [node, *_NODE_FLAGS, script, "launch-server", "--browser", "chromium", "--config", options],
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                env=environment,
                process_group=0,
                preexec_fn=lambda: die_with_parent(parent, signal.SIGKILL),
            )

    @property
    def age(self) -> float:
        return time.monotonic() - self.started_at

    def is_ready(self) -> bool:
        """Raises if it will never be."""
        has_ended, output = self._server.poll() is not None, (self._folder / "log").read_text(errors="replace")
        if listening := next((line for line in output.splitlines() if line.endswith(self._secret)), None):
            port = listening.rpartition("/")[0].rpartition(":")[2]
            self.endpoint = f"ws://{self._address}:{port}/{self._secret}"
            self._family = self._processes()
            return True
        if has_ended or self.age > _START_SECONDS:
            raise PgcrawlError(f"Chromium does not start: {_complaint(output, self._program)}")
        return False

    def is_running(self) -> bool:
        return self._server.poll() is None

    def _processes(self) -> list[psutil.Process]:
        with contextlib.suppress(psutil.Error):
            if self.is_running():
                server = psutil.Process(self._server.pid)
                return [server, *server.children(recursive=True)]
        return []

    def memory(self) -> int:
        """Each process's share, since they have most of their pages in common."""
        total = 0
        for process in self._processes():
            with contextlib.suppress(psutil.Error):
                total += memory_share(process)
        return total

    def stop(self) -> None:
        """It holds nothing worth saving, and may be hung."""
        for process in (family := [*self._processes(), *self._family]):
            with contextlib.suppress(psutil.Error):
                process.kill()
        self._server.wait()
        deadline = time.monotonic() + _STOP_SECONDS
        while any(map(_is_working, family)) and time.monotonic() < deadline:
            time.sleep(0.01)
        shutil.rmtree(self._folder, ignore_errors=True)
        self._lock.close()


def _lock_folder(folder: Path) -> contextlib.ExitStack:
    """Raises if another process holds it. Closing the result lets it go."""
    with contextlib.ExitStack() as stack:
        stack.callback(os.close, descriptor := os.open(folder, os.O_DIRECTORY | os.O_NOFOLLOW))
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        return stack.pop_all()


def _claim_folder() -> tuple[Path, contextlib.ExitStack]:
    """Also removes those of killed nodes. The lock is on the folder itself, so a half-removed one is found too."""
    for other in Path(tempfile.gettempdir()).glob(f"{_PREFIX}*{_SUFFIX}"):
        with contextlib.suppress(OSError):
            if other.lstat().st_uid == os.geteuid():
                with _lock_folder(other):
                    shutil.rmtree(other)
    folder = Path(tempfile.mkdtemp(prefix=_PREFIX))
    lock = _lock_folder(folder)
    return folder.rename(f"{folder}{_SUFFIX}"), lock  # only now can another node find it


def _is_working(process: psutil.Process) -> bool:
    with contextlib.suppress(psutil.Error):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


def _why_no_sandbox(program: Path) -> str:
    last_resort = "PGCRAWL_BROWSER_SANDBOX=false goes without, which is safe only for sites that you trust"
    if not apparmor_forbids_sandboxes():
        return f"it has no sandbox: install Debian's chromium-sandbox, or allow user namespaces. {last_resort}"
    profile = f'abi <abi/4.0>, profile pgcrawl-chromium "{program.resolve()}" flags=(unconfined) {{ userns, }}'
    return (
        "AppArmor forbids the user namespaces that its sandbox needs, as on Ubuntu 24.04 and later. To allow them, run "
        f"`echo {shlex.quote(profile)} | sudo tee {_PROFILE} && sudo apparmor_parser -r {_PROFILE}`. {last_resort}"
    )


def _complaint(output: str, program: Path) -> str:
    if "sandboxing failed" in output or "No usable sandbox" in output:
        return _why_no_sandbox(program)
    lines = [line.strip() for line in output.splitlines() if line.strip()]
    telling = [line for line in lines if "[err]" in line and "unexpected operator" not in line][-1:]
    return (telling or [line for line in lines if "Error" in line] or lines or ["no answer in time"])[0][:300]
