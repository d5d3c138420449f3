"""The branches for macOS run here on Linux, with what macOS lacks taken away. That is no test on a Mac."""

import signal
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest

from pgcrawl.browser.chromium import Chromium
from tasks.system import platforms
from tests.support.processes import clean_environment
from tests.support.sites import page, site
from tests.support.waiting import until

AS_ON_MACOS = """
import os, resource, socket, time
del os.sched_getaffinity, os.sched_setaffinity, os.sched_getscheduler, os.sched_setscheduler, os.SCHED_BATCH
del os.memfd_create, socket.SOCK_NONBLOCK, socket.SOCK_CLOEXEC, time.CLOCK_BOOTTIME

def setrlimit(kind, limits, real=resource.setrlimit):
    if kind == resource.RLIMIT_DATA or kind == resource.RLIMIT_NOFILE and limits[0] > 10240:
        raise ValueError("current limit exceeds maximum limit")
    real(kind, limits)

resource.setrlimit(resource.RLIMIT_NOFILE, (256, resource.getrlimit(resource.RLIMIT_NOFILE)[1]))
resource.setrlimit = setrlimit
from tasks.system import platforms
platforms.is_linux = lambda: False
"""
BOTH = pytest.mark.parametrize("prelude", ["", AS_ON_MACOS], ids=["linux", "macos"])


def as_every_process_starts(folder, code):
    (folder / "site").mkdir()
    (folder / "site" / "sitecustomize.py").write_text(code)
    return {"PYTHONPATH": str(folder / "site")}


def is_gone(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def test_as_on_macos_a_crawl_works_and_no_server_outlives_the_supervisor(laptop, serve):
    laptop.environment |= as_every_process_starts(laptop.folder, AS_ON_MACOS)
    web = serve(site({"/": page("/a"), "/a": page()}))
    laptop.pgcrawl("up")
    laptop.pgcrawl("crawl", web.url(), "--fields", "url,markdown", "-o", "pages.jsonl")
    assert [record["url"] for record in laptop.records("pages.jsonl")] == [web.url(), web.url("/a")]
    assert "links" in laptop.pgcrawl("scrape", web.url(), "--render", "never", "--format", "json").stdout
    laptop.pgcrawl("backup", "all.dump")

    worker = psutil.Process(int(laptop.sql("SELECT name FROM engine.workers")[0].name.rpartition("/")[2]))
    guard = {"ppid": worker.pid, "name": "sh"}
    assert guard in [process.info for process in psutil.process_iter(list(guard))]
    worker.parent().kill()
    until(lambda: not laptop.stack_processes())


@BOTH
def test_a_program_dies_with_its_parent(prelude):
    code = f"""{prelude}
import os, subprocess, time
from tasks.system.platforms import die_with_parent
parent = os.getpid()
print(subprocess.Popen(["sleep", "600"], preexec_fn=lambda: die_with_parent(parent, 15)).pid, flush=True)
time.sleep(600)"""
    with subprocess.Popen([sys.executable, "-c", code], stdout=subprocess.PIPE) as parent:
        child = psutil.Process(int(parent.stdout.readline()))
        assert not is_gone(child)
        parent.kill()  # and not reaped yet
        until(lambda: is_gone(child))


@pytest.mark.parametrize(("prelude", "status"), [("", 1), (AS_ON_MACOS, -signal.SIGKILL)], ids=["linux", "macos"])
def test_memory_is_limited(prelude, status):
    code = f"""{prelude}
import time
from tasks.system.platforms import MemoryLimit
limit = MemoryLimit(400 * 10**6)
limit.set(10**10)
kept = [b"x" * 150 * 10**6]
print("within", flush=True)
limit.set(200 * 10**6)
kept.append(b"x" * 150 * 10**6)
time.sleep(60)"""
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert (done.stdout, done.returncode) == ("within\n", status)


def test_memory_is_counted_with_the_fields_that_each_system_has(monkeypatch):
    def refuse():
        raise psutil.AccessDenied

    own = psutil.Process()
    assert 0 < platforms.memory_share(own) <= own.memory_info().rss
    monkeypatch.setattr(platforms, "is_linux", lambda: False)
    assert platforms.memory_share(SimpleNamespace(memory_full_info=lambda: SimpleNamespace(uss=5))) == 5
    sandboxed = SimpleNamespace(memory_full_info=refuse, memory_info=lambda: SimpleNamespace(rss=7))
    assert platforms.memory_share(sandboxed) == 7


@pytest.mark.parametrize(
    ("is_linux", "program"),
    [
        (True, ".cache/ms-playwright/chromium-1200/chrome-linux64/chrome"),
        (False, "Library/Caches/ms-playwright/chromium_headless_shell-1200/mac-arm64/chrome-headless-shell"),
        (False, "Library/Caches/ms-playwright/chromium-1200/chrome-mac-arm64/For Testing.app/Contents/MacOS/Testing"),
        (False, "Applications/Google Chrome.app/Contents/MacOS/Google Chrome"),
    ],
)
def test_chromium_is_found_where_each_system_keeps_it(monkeypatch, tmp_path, is_linux, program):
    monkeypatch.setattr(platforms, "is_linux", lambda: is_linux)
    monkeypatch.setenv("HOME", str(tmp_path))
    for name in ("XDG_CACHE_HOME", "PLAYWRIGHT_BROWSERS_PATH"):
        monkeypatch.delenv(name, raising=False)
    (tmp_path / program).parent.mkdir(parents=True)
    (tmp_path / program).touch()
    assert [*filter(Path.is_file, platforms.chromium_candidates())] == [tmp_path / program]


@pytest.mark.parametrize("module", ["pgcrawl.cli.main", "tasks.celery", "pgcrawl; pgcrawl.crawl"])
def test_windows_gets_one_line_that_points_to_wsl(module):
    code = f"import sys; sys.platform = 'win32'; sys.modules.update(fcntl=None, resource=None); import {module}"
    done = subprocess.run([sys.executable, "-c", code], env=clean_environment(), capture_output=True, text=True)
    assert (done.returncode, len(done.stderr.splitlines())) == (1, 1)
    assert "WSL" in done.stderr


@pytest.mark.slow
@pytest.mark.parametrize(("switch", "remedy"), [("1\n", "apparmor_parser -r"), ("0\n", "chromium-sandbox")])
def test_a_browser_without_a_sandbox_gets_the_remedy_for_its_system(monkeypatch, folder, switch, remedy):
    (folder / "switch").write_text(switch)
    monkeypatch.setattr(platforms, "_USERNS_SWITCH", folder / "switch")
    (program := folder / "chromium").write_text("#!/bin/sh\necho 'FATAL: No usable sandbox!' >&2; exit 1\n")
    program.chmod(0o755)
    browser = Chromium(program, "127.0.0.1", 0, "127.0.0.1")
    with pytest.raises(Exception, match=f"{remedy}.*PGCRAWL_BROWSER_SANDBOX=false"):
        until(browser.is_ready)
    browser.stop()


def test_a_crawl_needs_neither_of_the_two_largest_packages(laptop, serve):
    laptop.pgcrawl("up"), laptop.pgcrawl("down")  # so that any server has been fetched
    without = "import sys; sys.modules.update(playwright=None, rattler=None)"
    laptop.environment |= as_every_process_starts(laptop.folder, without)
    web = serve(site({"/": page()}))
    laptop.pgcrawl("crawl", web.url(), "-o", "corpus/")
    assert len(list(laptop.folder.glob("corpus/*/*.md"))) == 1
    for command in (["crawl", web.url(), "--render", "always"], ["browser"]):
        assert "needs the package playwright" in laptop.pgcrawl(*command, status=1).stderr
