import pytest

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
