import os
import signal
from pathlib import Path

import pytest

from pgcrawl import atomic
from pgcrawl.export.destination import Destination
from pgcrawl.export.table import Table


def test_an_export_that_breaks_off_leaves_the_old_file(tmp_path):
    def records():
        yield {"url": "new"}
        raise KeyboardInterrupt

    file = tmp_path / "pages.jsonl"
    file.write_text("old")
    with pytest.raises(KeyboardInterrupt):
        Destination(str(file), None).write(Table(records(), ("url",)))
    assert [(path, path.read_text()) for path in tmp_path.iterdir()] == [(file, "old")]


def test_a_link_is_written_through_and_the_file_keeps_its_mode(tmp_path):
    file, link = tmp_path / "real", tmp_path / "pages.csv"
    file.touch(0o600)
    link.symlink_to(file)
    assert Destination(str(link), None).write(Table([{"url": "new"}], ("url",))) == 1
    assert (link.is_symlink(), file.read_bytes(), file.stat().st_mode & 0o777) == (True, b"url\r\nnew\r\n", 0o600)


PAGE = {"url": "http://a.test/", "status": 200, "title": "", "change": None, "markdown": "text"}


def export(output, records=(PAGE,)):
    return Destination(output).write(Table(records, tuple(PAGE)))


def killed_in(action):
    """Runs it in another process, and gives it a way to be killed."""
    if not (child := os.fork()):
        try:
            action(lambda: os.kill(os.getpid(), signal.SIGKILL))
        finally:
            os._exit(0)
    assert os.waitpid(child, 0)[1] == signal.SIGKILL


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.parametrize("name", ["pages.jsonl", "pages/"])
def test_what_a_killed_export_left_is_removed_but_not_a_running_ones_files_or_the_users(tmp_path, name):
    killed_in(lambda kill: export(f"{tmp_path}/{name}", iter(kill, "never")))
    assert len(list(tmp_path.iterdir())) == 1
    (tmp_path / ".pgcrawl-notes.part").mkdir()
    (tmp_path / f".pgcrawl-{'0' * 16}.part").symlink_to(".pgcrawl-notes.part")

    def records():
        yield PAGE
        export(f"{tmp_path}/meanwhile.csv")

    assert export(f"{tmp_path}/{name}", records()) == 1
    left = {name.strip("/"), "meanwhile.csv", ".pgcrawl-notes.part", f".pgcrawl-{'0' * 16}.part"}
    assert {entry.name for entry in tmp_path.iterdir()} == left


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.parametrize(("renames", "kept"), [(1, "old"), (2, "new")])
def test_a_folder_whose_replacement_was_killed_halfway_gets_its_hidden_entries_back(tmp_path, renames, kept):
    (folder := tmp_path / "pages").mkdir()
    (folder / ".git").touch(), (folder / "old").touch()

    def replace(kill):
        rename, done = Path.rename, []
        Path.rename = lambda *paths: (done.append(rename(*paths)), len(done) == renames and kill())
        with atomic.replacing_folder(folder) as new:
            (new / "new").touch()

    killed_in(replace)
    export(f"{tmp_path}/other.csv")
    assert {entry.name for entry in tmp_path.rglob("*")} == {"pages", ".git", kept, "other.csv"}
