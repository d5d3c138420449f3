"""`--format files` and `--type`."""

import json

import pytest

from models.errors import UsageError
from pgcrawl.export.destination import Destination
from pgcrawl.export.downloads import download_of
from pgcrawl.export.media_types import UNKNOWN, check_types
from pgcrawl.export.selection import Selection
from pgcrawl.export.table import Table
from tasks.extract.reading import Source
from tests.support.documents import docx, epub, zipped

PDF, PNG = b"%PDF-1.4\n", b"\x89PNG\r\n"


def saved(folder, *responses):
    """The name of each one's file."""
    records = []
    for path, body, content_type, disposition in responses:
        download = download_of(Source(url := f"http://a.test{path}", body, content_type), disposition)
        records.append({"url": url, "change": "added", "fetched_at": None, "body": body, "download": download})
    Destination(f"{folder}/out", "files").write(Table(records))
    names = [json.loads(line)["file"] for line in (folder / "out" / "index.jsonl").read_text().splitlines()]
    assert [(folder / "out" / name).read_bytes() for name in names] == [record["body"] for record in records]
    return [name.removeprefix("a.test/") for name in names]


@pytest.mark.parametrize(
    ("path", "body", "content_type", "disposition", "name"),
    [
        ("/docs/Annual%20report.PDF?v=2", PDF, "application/pdf", None, "docs/Annual_report.PDF"),
        ("/download?id=3", PDF, UNKNOWN, None, "download-#.pdf"),
        ("/get.php?id=3", PDF, "text/html", None, "get-#.pdf"),
        ("/abs/2301.00001v2", PDF, None, None, "abs/2301.00001v2.pdf"),
        ("/get?id=3", PDF, UNKNOWN, 'attachment; filename="..\\\\../Plan 2.exe"', "Plan_2.exe.pdf"),
        ("/get?id=3", PDF, UNKNOWN, "attachment; filename=a.pdf; filename*=UTF-8''%C3%A9t%C3%A9.pdf", "été.pdf"),
        ("/get", b"a,b", UNKNOWN, 'attachment; filename="été.csv"'.encode().decode("latin-1"), "été.csv"),
        ("/get", b"a,b", UNKNOWN, "attachment; filename*=nonsense'x'%FF; filename*1*=", "get.bin"),
        ("/login.pdf", b"<html>Sign in", "text/html", None, "login.pdf.html"),
        ("/", b"<p>", "text/html", None, "index.html"),
        ("/photo.jpeg", b"\xff\xd8\xff", "image/jpeg", None, "photo.jpeg"),
        ("/--help.pdf", PDF, None, None, "_-help.pdf"),
        ("/logo", PNG, UNKNOWN, None, "logo.png"),
        ("/notes.rst", b"a", "text/plain", None, "notes.rst"),
        ("/a.tar.gz", b"\x1f\x8b\x08", "application/x-gzip", None, "a.tar.gz"),
        ("/word", docx(), "application/zip", None, "word.docx"),
        ("/book", epub(), UNKNOWN, None, "book.epub"),
        ("/other", zipped({"word/list.txt": ""}), UNKNOWN, None, "other.zip"),
        ("/aux/Con.v1.pdf", PDF, None, None, "_aux/_Con.v1.pdf"),
        ("/हिन्दी.pdf", PDF, None, None, "हिन्दी.pdf"),
    ],
    ids=lambda value: "" if isinstance(value, bytes) else None,
)
def test_a_file_keeps_or_gains_the_right_extension(tmp_path, path, body, content_type, disposition, name):
    [found] = saved(tmp_path, (path, body, content_type, disposition))
    start, digest, end = name.partition("#")
    assert found == name or (digest and found.startswith(start) and found.endswith(end))


def test_no_two_files_have_names_that_any_system_takes_for_one(tmp_path):
    paths = ["/a.bin", "/A.bin", "/a.bin/b", "/c.bin/d", "/c.bin", "/Docs/e", "/docs/E", "/é", "/e%CC%81", "/a.bin"]
    paths += ["/..%2F..%2Fx", "/index.jsonl", "/" + "é" * 500, "/d" * 3000, "/x./y%20", "/%00"]
    names = saved(tmp_path, *((path, str(n).encode(), UNKNOWN, None) for n, path in enumerate(paths)))
    entries = [str(entry).lower().replace("e\u0301", "é") for entry in tmp_path.rglob("*")]
    assert len(set(entries)) == len(entries) and [entry.name for entry in tmp_path.iterdir()] == ["out"]
    assert all(len(part.encode()) < 130 and "." not in part[0] + part[-1] for name in names for part in name.split("/"))


@pytest.mark.parametrize(
    ("given", "paths"),
    [("PDF", "a"), ("pdf, image", "ab"), (["image/*", ".gpx"], "bc"), ("image/png", "b"), ("htm", "d"), ("docx", "")],
)
def test_a_type_is_an_extension_a_media_type_or_a_family(given, paths):
    bodies = {"a": PDF, "b.pdf": PNG, "c.gpx": b"<gpx/>", "d.pdf": b"<html>"}
    files = {
        name[0]: download_of(Source(f"http://a.test/{name}", body, UNKNOWN), None) for name, body in bodies.items()
    }
    assert "".join(name for name, file in files.items() if file.has_type(check_types(given))) == paths


@pytest.mark.parametrize(
    ("selection", "complaint"),
    [
        ({"type": "pfd"}, "'pfd' is unknown"),
        ({"type": "pdf", "rows": "seeds"}, "applies to pages and chunks"),
        ({"rows": "chunks", "chunk_size": 99}, "from 100"),
        ({"chunk_size": 500}, "add --rows chunks"),
        ({"rows": "pages", "fields": "anchor"}, "no field 'anchor'"),
        ({"remove": "p["}, "not a CSS selector"),
    ],
)
def test_a_wrong_flag_is_refused(selection, complaint):
    with pytest.raises(UsageError, match=complaint):
        Selection.of(**selection)
