"""A file's ending means the same in upper case, as Windows and some editors write it."""

import gzip
import json

import pytest

from pgcrawl.export.destination import Destination
from pgcrawl.export.table import Table
from tests.support.sites import tree

SPIDER = """
import pgcrawl

class Shop(pgcrawl.Spider):
    def parse(self, response):
        yield {"%s": response.css("title::text").get()}
"""


def test_commands_take_and_write_files_with_upper_case_endings(laptop, serve):
    web, folder = serve(tree(3)), laptop.folder
    (folder / "SPIDER.PY").write_text(SPIDER % "title")
    (folder / "Mended.Py").write_text(SPIDER % "name")
    (folder / "SEEDS.CSV.GZ").write_bytes(gzip.compress(f"{web.url('/1')},one\n{web.url('/2')},two\n".encode()))
    laptop.pgcrawl("up")
    laptop.pgcrawl("crawl", "--spider", "SPIDER.PY", "--seeds", "SEEDS.CSV.GZ", "--name", "shop", "-o", "ITEMS.CSV")
    assert (folder / "ITEMS.CSV").read_text().split() == ["title", "1", "2"]
    laptop.pgcrawl("reextract", "shop", "--spider", "Mended.Py:Shop", "-o", "ITEMS.JSON")
    assert json.loads((folder / "ITEMS.JSON").read_text()) == [{"name": "1"}, {"name": "2"}]
    assert '{"title": "1"}' in laptop.pgcrawl("parse", web.url("/1"), "--spider", "SPIDER.PY", "--crawl", "shop").stdout
    laptop.pgcrawl("export", "shop", "-o", "PAGES.WARC.GZ")
    assert gzip.decompress((folder / "PAGES.WARC.GZ").read_bytes()).startswith(b"WARC/")
    assert "there is no file" in laptop.pgcrawl("crawl", "--spider", "OTHER.PY", status=2).stderr


@pytest.mark.parametrize(("output", "format_name"), [("out:CSV", None), ("out", "CSV")])
def test_a_format_may_be_named_in_upper_case(tmp_path, output, format_name):
    Destination(str(tmp_path / output), format_name).write(Table([{"url": "a"}], ("url",)))
    assert (tmp_path / "out").read_bytes() == b"url\r\na\r\n"
