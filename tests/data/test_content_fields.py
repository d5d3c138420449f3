"""The fields that come from a body, and what an export says about them."""

import contextlib
import csv
import json

import pyarrow.parquet
import pytest

from models.database import Database
from pgcrawl.export.destination import Destination
from pgcrawl.export.rows import read_table
from pgcrawl.export.selection import Selection
from tasks.system.bodystore import BodyStoreError
from tests.support.documents import SENTENCE, line, pdf
from tests.support.postgres import sql
from tests.support.stored import store

PAGE = """<html lang=en><meta name=author content="Ann Lee"><meta property=og:type content=article>
    <meta name=description content="Tides &#x7f;"><nav><a href=/>Menu</a></nav>
    <main><h1 id=top>Tides</h1><p>High water is at noon.</p><p class=note>A note.</p></main>"""


@pytest.fixture
def export(database, tmp_path):
    def write(name, **selection):
        """Returns the file and the notes."""
        destination = Destination(f"{tmp_path}/{name}")
        chosen = destination.fit(Selection.of(**selection), has_spider=False)
        with contextlib.closing(Database(database)) as own:
            destination.write(table := read_table(own, "default", chosen))
        return tmp_path / name, "\n".join(table.notes())

    store(database, {"http://a.test/": PAGE})
    files = {"http://a.test/get": pdf(line(SENTENCE), info="/Title (Ferries)"), "http://a.test/cut": b"%PDF-1.4\n"}
    store(database, files, "application/octet-stream")
    return write


def test_metadata_and_problems_are_in_every_format(export):
    fields = "title,headline,author,structured,problem"
    file, notes = export("a.jsonl", fields=fields)
    page, document, damaged = records = list(map(json.loads, file.read_text().splitlines()))
    assert (page["headline"], page["author"], document["title"]) == ("Tides", "Ann Lee", "Ferries")
    assert [record["problem"] for record in records] == [None, None, "damaged"] and damaged["title"] is None
    assert notes.startswith("1 page gave no text:\n  1 damaged: ") and "--fields url,problem" in notes
    with export("a.csv", fields=fields)[0].open() as table:
        assert json.loads(next(csv.DictReader(table))["structured"]) == page["structured"] != {}
    first, second = pyarrow.parquet.read_table(export("a.parquet", rows="chunks")[0]).to_pylist()
    assert (first["headings"], first["anchor"], first["position"]) == (["Tides"], "top", 0)
    assert (second["title"], second["text"].strip("# ")) == ("Ferries", SENTENCE)
    folder = export("corpus/")[0] / "a.test"
    assert sorted(file.name for file in folder.iterdir()) == ["get.md", "index.md"]
    assert 'description: "Tides \\u007f"\nauthor: "Ann Lee"\n' in (folder / "index.md").read_text()


def test_selectors_narrow_the_text_and_those_that_match_nothing_are_named(export):
    def first(**selection):
        file, notes = export("a.jsonl", fields="text,main_text", type="html", **selection)
        return (*json.loads(file.read_text()).values(), notes)

    whole, main = "Menu Tides High water is at noon.", "Tides High water is at noon."
    assert first(remove=[".note", ".ad"]) == (whole, main, "--remove .ad matched no page.")
    assert first(remove=".note", whole_page=True) == (whole, whole, "")
    assert first(select="nav, .note") == ("Menu A note.", "Menu A note.", "")
    assert first(select="#none")[2].startswith("--select '#none' matched no page.\n1 page gave no text:\n  1 empty")


@pytest.mark.parametrize(
    ("selection", "warning"),
    [
        ({"select": "p"}, "--select has no effect"),
        ({"rows": "items", "fields": "text", "remove": "p"}, "--remove has no effect"),
        ({"fields": "text", "whole_page": True}, "always holds the whole page"),
        ({"rows": "chunks", "whole_page": True, "select": "p"}, "beside --select"),
    ],
)
def test_a_flag_that_cannot_affect_the_output_gets_a_warning(selection, warning):
    [found] = Selection.of(**selection).idle_flags()
    assert warning in found and Selection.of("chunks", whole_page=True).idle_flags() == []


def test_a_list_of_pages_has_the_titles_of_files_and_does_not_fail_without_their_bodies(export, database):
    def titles():
        file, notes = export("a.jsonl")
        return [json.loads(record)["title"] for record in file.read_text().splitlines()][1:], notes

    store(database, {"http://a.test/b.pdf": "<!doctype html><title>Log in</title>"}, "application/pdf")
    assert titles() == (["Ferries", None, "Log in"], "")
    sql(database, "UPDATE engine.bodies SET data = NULL, location = '/nowhere'")
    found, notes = titles()
    assert found == [None] * 3 and notes.startswith("Documents may lack their titles: ") and "/nowhere" in notes
    with pytest.raises(BodyStoreError):
        export("a.jsonl", fields="text")
