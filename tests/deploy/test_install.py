import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.processes import CHECKOUT, PROGRAMS, UNPRIVILEGED, open_folder

PACKAGED = ("pgcrawl", "tasks", "models", "migrations", "pyproject.toml", "README.md", "LICENSE")


def run(*command, cwd):
    subprocess.run(command, cwd=cwd, check=True)


def python_for_anyone():
    own = Path(sys.executable).resolve()
    is_reachable = not UNPRIVILEGED or all(step.stat().st_mode & 0o001 for step in own.parents)
    return own if is_reachable else "/usr/bin/python3"


@pytest.fixture(scope="module")
def elsewhere():
    """A copy of the source, and an empty environment beside it."""
    with open_folder(on_disk=True) as folder:  # where uv can link to its cache
        (folder / "source").mkdir()
        for name in PACKAGED:
            (shutil.copytree if (CHECKOUT / name).is_dir() else shutil.copy)(CHECKOUT / name, folder / "source" / name)
        run(PROGRAMS / "uv", "venv", "--python", python_for_anyone(), "venv", cwd=folder)
        yield folder


def install(elsewhere, requirement):
    flags = ["--python", "venv", "--compile-bytecode", "--reinstall-package", "pgcrawl"]
    run(PROGRAMS / "uv", "pip", "install", *flags, requirement, cwd=elsewhere)
    return elsewhere / "venv" / "bin"


def test_a_built_wheel_crawls_as_an_ordinary_user(elsewhere, laptop):
    run(sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", elsewhere, cwd=elsewhere / "source")
    laptop.programs = install(elsewhere, next(elsewhere.glob("*.whl")))
    assert not list(elsewhere.glob("venv/lib/*/site-packages/migrations"))
    if UNPRIVILEGED:
        os.chown(laptop.folder, UNPRIVILEGED["user"], UNPRIVILEGED["group"])
        laptop.options, laptop.environment["HOME"] = UNPRIVILEGED, str(laptop.folder)
    laptop.pgcrawl("demo", "-o", "pages.jsonl")
    assert len(laptop.records("pages.jsonl")) == 22


def test_an_install_from_a_git_url_crawls(elsewhere, laptop):
    identity = ["-c", "user.name=pgcrawl", "-c", "user.email=", "-c", "commit.gpgsign=false"]
    for command in (["init", "-q"], ["add", "."], [*identity, "commit", "-qm", "Source"]):
        run("git", *command, cwd=elsewhere / "source")
    laptop.programs = install(elsewhere, f"pgcrawl @ git+file://{elsewhere}/source")
    laptop.pgcrawl("demo", "-o", "pages.jsonl")
    assert len(laptop.records("pages.jsonl")) == 22
