"""Processes that a test starts, and that end with it."""

import contextlib
import os
import signal
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

PROGRAMS = Path(sys.executable).parent
CHECKOUT = Path(__file__).parents[2]
UNPRIVILEGED = {"user": 65534, "group": 65534, "extra_groups": []} if os.geteuid() == 0 else {}


def clean_environment(**settings):
    # Without cached bytecode, each of some thousand processes would compile the project again.
    dropped = ("PG", "CELERY", "FLOWER", "PYTHONDONTWRITEBYTECODE")
    inherited = {name: value for name, value in os.environ.items() if not name.startswith(dropped)}
    inherited["TLDEXTRACT_PUBLIC_SUFFIX_LIST_URLS"] = ""  # or Scrapy downloads that list when it meets a cookie
    return inherited | {f"PGCRAWL_{name.upper()}": str(value) for name, value in settings.items()}


def _scratch_space():
    """Memory if it has room and may hold programs. A local stack on a disk waits seconds to sync and delete files."""
    with contextlib.suppress(OSError):
        space = os.statvfs("/dev/shm")
        if space.f_bavail * space.f_frsize > 8 * 10**9 and not space.f_flag & (os.ST_NOEXEC | os.ST_RDONLY):
            return "/dev/shm"
    return "/tmp"


@contextlib.contextmanager
def open_folder(on_disk=False):
    """Unlike tmp_path, its name is short enough for sockets, and Postgres's user can enter it."""
    parent = "/tmp" if on_disk else _scratch_space()
    with tempfile.TemporaryDirectory(prefix="pgc-", dir=parent, ignore_cleanup_errors=True) as name:
        Path(name).chmod(0o755)
        yield Path(name)


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def is_listening(server, port):
    """Fails with its log if it has ended."""
    assert server.poll() is None, server.log.read_text()
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def kill(process):
    """With every process in its group."""
    if process.returncode is None:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
    process.wait()


class Processes:
    fork_server = None  # set under pytest only: benchmarks and rehearsals start every command in full

    def __init__(self, folder, environment):
        self.folder, self.environment = folder, environment
        self.options = {}
        self.programs = PROGRAMS
        self._started = []

    def spawn(self, *command, environment=None, may_fork=False, **options):
        command, environment = list(map(str, command)), self.environment | (environment or {})
        log = self.folder / f"{len(self._started)}-{Path(command[0]).name}.log"
        with log.open("w") as sink, Path(os.devnull).open() as nothing:
            if may_fork and not options and self._can_fork(environment):
                process = self.fork_server.start(command, environment, self.folder, [nothing, sink, sink])
            else:
                options = {"cwd": self.folder, "start_new_session": True} | self.options | options
                process = subprocess.Popen(command, env=environment, stdin=nothing, stdout=sink, stderr=sink, **options)
        process.log = log
        self._started.append(process)
        return process

    def _can_fork(self, environment):
        is_usual = self.programs == PROGRAMS and not self.options
        return is_usual and self.fork_server is not None and self.fork_server.accepts(environment)

    def start_pgcrawl(self, *arguments, **options):
        return self.spawn(self.programs / "pgcrawl", *arguments, may_fork=True, **options)

    def pgcrawl(self, *arguments, status=0, stdin="", environment=None, traceback=False):
        """`traceback`: that of a spider's own fault may be shown."""
        command = list(map(str, [self.programs / "pgcrawl", *arguments]))
        common = {"env": self.environment | (environment or {}), "cwd": self.folder, "input": stdin, "timeout": 150}
        if self._can_fork(common["env"]):
            done = self.fork_server.run(command, **common)
        else:
            done = subprocess.run(command, capture_output=True, text=True, **common, **self.options)
        assert done.returncode == status, done.stderr
        assert traceback or "Traceback" not in done.stderr, done.stderr
        return done

    def paste(self, line):
        """Runs a command as a person would who copies it into a shell."""
        environment = self.environment | {"PATH": f"{self.programs}{os.pathsep}{self.environment['PATH']}"}
        shell = ["bash", "-o", "pipefail", "-c", line]
        done = subprocess.run(shell, env=environment, cwd=self.folder, capture_output=True, text=True, timeout=150)
        assert done.returncode == 0, (line, done.stderr)
        return done.stdout

    def close(self):
        for process in reversed(self._started):
            kill(process)
            print(f"--- {' '.join(process.args)}\n{process.log.read_text(errors='replace')[-3000:]}")
