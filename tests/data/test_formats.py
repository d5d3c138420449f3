import csv
import json

import pyarrow.parquet
import pytest
from warcio.archiveiterator import ArchiveIterator

from models.errors import UsageError
from pgcrawl.export.destination import Destination
from pgcrawl.export.selection import Selection
from pgcrawl.export.table import Table

UNEVEN = [
    {"name": "=cmd()", "price": -1, "tags": ["a"], "mixed": 1},
    {"name": " @sum", "price": 2.5, "tags": [], "mixed": "one"},
    {"=late": {"a": 1}, "flag": True},
]


def written(path, records, fields=None):
    assert Destination(str(path)).write(Table(iter(records), fields)) == len(records)
    return path


@pytest.mark.parametrize("records", [UNEVEN, []])
def test_json_is_one_array(tmp_path, records):
    assert json.loads(written(tmp_path / "a.json", records).read_text()) == records


def test_csv_keeps_every_column_and_has_no_formula(tmp_path):
    assert list(csv.reader(written(tmp_path / "a.csv", UNEVEN).read_text().splitlines())) == [
        ["name", "price", "tags", "mixed", "'=late", "flag"],
        ["'=cmd()", "-1", '["a"]', "1", "", ""],
        ["' @sum", "2.5", "[]", "one", "", ""],
        ["", "", "", "", '{"a":1}', "true"],
    ]


def test_a_negative_decimal_stays_a_number_in_csv(tmp_path):
    assert written(tmp_path / "a.csv", [{"a": "-1.50", "b": "-1+1"}]).read_text().split() == ["a,b", "-1.50,'-1+1"]


@pytest.mark.parametrize(
    ("body", "archived"),
    [
        (b"user=me&user%5Bpassword%5D=hunter2&page=2", b"user=me&user%5Bpassword%5D=...&page=2"),
        (rb'{"apiKey": "hunter\"2", "page": "2"}', b'{"apiKey": "...", "page": "2"}'),
    ],
)
def test_an_archive_has_no_password(tmp_path, body, archived):
    record = {"url": "http://a.test/", "status": 200, "headers": {}, "fetched_at": "2030-01-31T00:00:00.000+00:00"}
    record |= {"method": "POST", "request_headers": {}, "request_body": body, "body": b""}
    assert archived in written(tmp_path / "a.warc", [record]).read_bytes()


def test_an_archive_keeps_the_bytes_of_headers_and_the_port(tmp_path):
    value = b'/caf\xc3\xa9; name="\x93\xfa\x85\xe9"'
    record = {"url": "http://[::1]:8080/", "status": 301, "fetched_at": "2030-01-31T00:00:00.000+00:00"}
    record |= {"headers": {"location": value.decode("latin-1")}, "request_headers": {"From": value.decode("latin-1")}}
    file = written(tmp_path / "a.warc", [record | {"method": "GET", "request_body": None, "body": b"moved"}])
    for line in (b"location: " + value, b"From: " + value, b"Host: [::1]:8080"):
        assert b"\r\n" + line + b"\r\n" in file.read_bytes()
    with file.open("rb") as archive:
        assert [one.content_stream().read() for one in ArchiveIterator(archive, check_digests="raise")][1] == b"moved"


def test_changes_do_not_replace_a_whole_corpus(tmp_path):
    def write(name, **selection):
        destination = Destination(f"{tmp_path}/{name}/")
        destination.fit(Selection.of(**selection), has_spider=False)
        return destination.write(Table(markdown_pages("/a")))

    assert write("whole") == write("changes", changed=True) == write("changes", changed=True) == 1
    with pytest.raises(UsageError, match="would lose its unchanged pages"):
        write("whole", changed=True)


def test_parquet_has_a_type_for_each_column_that_loses_nothing(tmp_path):
    assert pyarrow.parquet.read_table(written(tmp_path / "a.parquet", UNEVEN)).to_pydict() == {
        "name": ["=cmd()", " @sum", None],
        "price": [-1.0, 2.5, None],
        "tags": [["a"], [], None],
        "mixed": ["1", '"one"', None],
        "=late": [None, None, '{"a":1}'],
        "flag": [None, None, True],
    }
    pages = [{"status": None, "fetched_at": "2030-01-31T00:00:00.000+00:00", "html": "x" * 10**6}] * 40
    file = pyarrow.parquet.ParquetFile(written(tmp_path / "b.parquet", pages, tuple(pages[0])))
    assert list(map(str, file.schema_arrow.types)) == ["int64", "timestamp[ms, tz=UTC]", "string"]
    assert (file.metadata.num_rows, file.num_row_groups) == (40, 3)
    assert pyarrow.parquet.read_table(written(tmp_path / "c.parquet", [])).num_rows == 0


def markdown_pages(*paths):
    return [
        {"url": f"http://a.test{path}", "status": 200, "title": None, "change": "added", "markdown": path}
        for path in paths
    ]


def test_no_url_names_a_file_outside_the_folder_or_another_urls_file(tmp_path):
    paths = ["/..%2F..%2Fx", "/%2Fetc/passwd", "/a", "/a.html", "/a.md/b", "/a/", "/a?x=1", "/a?x=2", "/.git/config"]
    paths += ["/%00", "/" + "é" * 500, "/d" * 3000, "//", "/..%5C..%5Cx", "/%FF"]
    folder = tmp_path / "one" / "corpus"
    folder.parent.mkdir()
    written(f"{folder}/", markdown_pages(*paths))
    index = [json.loads(line) for line in (folder / "index.jsonl").read_text().splitlines()]
    assert [(folder / entry["file"]).read_text().split()[-1] for entry in index] == paths
    assert {file for file in tmp_path.rglob("*.md") if file.is_file()} == {folder / entry["file"] for entry in index}
    assert all((folder / entry["file"]).resolve().is_relative_to(folder) for entry in index)
    assert not list(folder.rglob(".*"))


def test_a_folder_is_replaced_whole_and_only_if_an_export_wrote_it(tmp_path):
    def breaks_off():
        yield from markdown_pages("/never")
        raise KeyboardInterrupt

    def files():
        return sorted(file.name for file in tmp_path.rglob("*") if file.is_file())

    written(folder := f"{tmp_path}/corpus/", markdown_pages("/old"))
    (tmp_path / "corpus" / ".gitignore").touch()
    with pytest.raises(KeyboardInterrupt):
        Destination(folder).write(Table(breaks_off()))
    assert files() == [".gitignore", "index.jsonl", "old.md"]
    written(folder, markdown_pages("/new"))
    assert files() == [".gitignore", "index.jsonl", "new.md"]
    (tmp_path / "corpus" / "a.test" / "notes.txt").touch()
    with pytest.raises(UsageError, match="in use for other things"):
        Destination(folder)


@pytest.mark.parametrize(
    ("output", "selection", "complaint"),
    [
        ("a.warc", {"rows": "items"}, "whole pages"),
        ("a.csv", {"rows": "items"}, "no spider"),
        ("a.csv", {"rows": "all"}, "is unknown"),
        ("a.csv", {"rows": "seeds", "changed": True}, "apply to pages, items and chunks"),
        ("a.csv", {"since": "yesterday"}, "not a time"),
        ("a.csv", {"fields": "price"}, "no field 'price'"),
        ("a.xml", {}, "cannot tell the format"),
    ],
)
def test_a_selection_that_cannot_be_written_is_refused(tmp_path, output, selection, complaint):
    with pytest.raises(UsageError, match=complaint):
        Destination(str(tmp_path / output)).fit(Selection.of(**selection), has_spider=False)
