"""The view `documents` and search, over pages that are put straight into Postgres."""

import contextlib
import datetime

import pytest

from models.database import Database
from models.errors import UsageError
from models.queries.admin import crawls, roles
from models.queries.storage import index
from pgcrawl.search import search
from tasks.maintain import indexer
from tasks.maintain.templates import Templates
from tests.data.test_templates import pages
from tests.support.documents import docx, line, pdf
from tests.support.postgres import sql
from tests.support.stored import store

pytestmark = pytest.mark.slow  # they start processes that read pages


@pytest.fixture
def own(database):
    with contextlib.closing(Database(database)) as opened:
        yield opened


@pytest.fixture
def add(database, own):
    def store_and_index(bodies, content_type="text/html"):
        store(database, {f"http://{name}.test/": body for name, body in bodies.items()}, content_type)
        list(indexer.catch_up(own, None))

    return store_and_index


@pytest.fixture
def find(own):
    return lambda words: {hit["url"][7:-6]: hit["snippet"] for hit in search(own, words, None, 10)}


def test_sql_catches_up_when_a_query_needs_the_index(idle_cluster):
    head = """<html lang=de><meta name=description content=Kurz><meta name=author content="Ada Byron">
        <script type=application/ld+json>
        {"@type": "Article", "datePublished": "2021-03-04", "x": "a\\u0000b"}</script>"""
    store(idle_cluster.database, {"http://a.test/": f"{head}<h1>Haus</h1><p>Ein <b>altes</b> Haus."})
    store(idle_cluster.database, {"http://a.test/logo": b"\x89PNG"}, "image/png")
    idle_cluster.pgcrawl("sql", "-c", "CREATE VIEW mine AS SELECT url FROM documents", "--no-index")
    assert idle_cluster.pgcrawl("sql", "-c", "SELECT 'documents' FROM pages -- documents").stderr == ""
    assert "2 pages not yet indexed" in idle_cluster.pgcrawl("sql", "-c", "TABLE documents", "--no-index").stderr
    assert "http://a.test/logo" in idle_cluster.pgcrawl("sql", "-c", "TABLE mine").stdout
    page, logo = idle_cluster.sql("SELECT * FROM documents ORDER BY url")
    assert (page.title, page.description, page.author, page.language) == ("Haus", "Kurz", "Ada Byron", "de")
    assert (page.published, page.problem) == (datetime.date(2021, 3, 4), None)
    assert "Ein altes Haus." in page.text and "Ein **altes** Haus." in page.markdown
    assert "Article" in str(page.structured)
    assert (logo.text, logo.content_type, logo.problem) == (None, "image/png", "not_text")


def test_a_role_that_only_seeds_reads_documents_and_does_not_index(database, own, add):
    add({"a": "words"})
    with own.transaction() as connection:
        roles.create(connection, "documents_reader")
        roles.grant(connection, "documents_reader")
    with contextlib.closing(Database(url := f"{database}&user=documents_reader")) as reader:
        assert list(indexer.catch_up(own, None)) == list(indexer.review(reader, None)) == []
        with reader.transaction() as connection:
            assert not index.is_readable(connection)
    assert sql(url, "SELECT text FROM documents") == [("words",)]


def test_each_page_is_searched_in_its_own_language(add, find):
    add({"en": "<p>The old houses die in a war"})
    with pytest.raises(UsageError):
        find("the")
    add({"de": "<html lang=de-AT><p>Die alten Häuser der Stadt „Wien“", "pl": "<html lang=pl><p>Stare houses the ŁÓDŹ"})
    expected = {
        **{"house": ["en"], "houses": ["en", "pl"], "haus": ["de"], "łódź": ["pl"], "wien": ["de"]},
        **{"die": ["en"], "the": ["pl"], "die -stare": ["en"], "houses -wars": ["pl"], "haus OR war": ["de", "en"]},
        **{'"altes haus"': ["de"], '"haus alt"': [], 'stadt -"altes haus"': [], "die -x OR stare": ["en", "pl"]},
    }
    assert {words: sorted(find(words)) for words in expected} == expected
    assert "**Häuser** der Stadt „Wien" in find("haus")["de"]


def test_a_long_page_is_searched_as_a_whole(add, find):
    words = [f"w{number}x" for number in range(18_000)]  # they are split in three
    add(
        {"long": f"first {' '.join(words)} last phrase"},
        "text/plain",
    )
    across = [
        f'"{" ".join(words[start : start + 20])}"' for start in (*range(6400, 6500, 19), *range(12_400, 12_500, 19))
    ]
    for query in ('"last phrase"', "first last", 'first -"phrase last"', "absent OR last -missing", *across):
        assert list(find(query)) == ["long"], query
    for query in ("first -last", 'first -"last phrase"', '"first last"', "first absent"):
        assert find(query) == {}, query
    assert find('"last phrase"')["long"].endswith("w17999x **last** **phrase**")


def test_a_phrase_is_found_after_its_first_word_has_come_hundreds_of_times(add, find):
    add({"a": "echo " * 600 + "delta " + "echo " * 600}, "text/plain")
    assert (list(find('"echo delta echo"')), find('"delta delta"')) == (["a"], {})


def test_a_snippet_has_the_page_s_own_characters(own, add):
    add({"a": "when 2**8 <b> List<Item> & \x01 Größe\0 matter"}, "text/plain")
    (hit,) = search(own, "item", None, 1)
    assert hit["snippet_parts"] == ["when 2**8 <b> List<", "Item", "> & \x01 Größe matter"]


def test_a_page_that_postgres_refuses_costs_no_other(database, add):
    sql(database, "ALTER TABLE engine.documents ADD CHECK (text <> 'poison'), ADD CHECK (structured IS NULL)")
    add({"a": "fine", "b": "poison", "c": "<meta property=og:type content=article>kept", "d": "<p>"})
    found = sql(database, "SELECT text, problem FROM documents ORDER BY url")
    assert found == [("fine", None), (None, "store_refused"), ("kept", None), ("", "empty")]


def test_what_0_2_0_indexed_is_found_and_then_filled_in(database, own, add, find):
    store(database, {"http://a.test/": "<p>Ripe apples", "http://b.test/": "<p>Ripe apples"})
    sql(
        database,
        """DELETE FROM engine.unindexed;
           INSERT INTO engine.documents (crawl, domain, digest, url, words, sketch, original_digest)
           SELECT crawl, domain, digest, url, to_tsvector('english', 'Ripe apples'), '',
                  (SELECT digest FROM frontier WHERE domain > f.domain) FROM frontier f""",
    )
    assert find("apple") == dict.fromkeys("ab", "Ripe **apples**")
    assert sql(database, "SELECT DISTINCT text, problem FROM documents") == [(None, "not_indexed")]
    add({})
    assert sql(database, "SELECT DISTINCT text, problem FROM documents") == [("Ripe apples", None)]
    assert sql(database, "SELECT url FROM duplicates") == [("http://a.test/",)]


@pytest.fixture
def templates_used(monkeypatch):
    """For each URL, the template that it was last read with. `meanwhile` runs once, after a page was read."""
    used, meanwhile, read_all = {}, [], indexer.read_all

    def watched(jobs, processes):
        jobs = list(jobs)
        used.update({source.url: wanted.template for _, source, wanted in jobs})
        for done in read_all(jobs, processes):
            while meanwhile:
                meanwhile.pop()()
            yield done

    monkeypatch.setattr(indexer, "read_all", watched)
    return used, meanwhile


def test_pages_end_up_with_the_template_that_an_export_uses(database, own, add, templates_used):
    used, _ = templates_used
    sql(database, "UPDATE crawls SET state = 'running'")
    for more in (pages(range(3)), pages(range(3, 12)), pages(range(12, 20), "new")):
        store(database, more)
        add({})
    sql(database, "UPDATE crawls SET state = 'finished'")
    add({})
    assert sql(database, "SELECT cardinality(sample) FROM engine.templates ORDER BY version DESC")[0] == (20,)
    assert set(used.values()) == {Templates(own, "default").current("a.test", "http://a.test/")}


@pytest.mark.parametrize("event", ["refetch", "new template", "deletion"])
def test_what_happens_while_a_page_is_read_is_not_lost(database, own, add, templates_used, event):
    used, meanwhile = templates_used

    def happen():
        assert (
            sql(database, "SELECT FROM pg_stat_activity WHERE datname = current_database() AND state ~ 'in tr'") == []
        )
        if event == "refetch":
            store(database, {"http://a.test/": "second"})
            sql(database, "DELETE FROM engine.unindexed WHERE id > 1")  # another indexer was quicker with it
        elif event == "new template":
            store(database, pages(range(10)))
            Templates(own, "default").current("a.test", "http://a.test/")
        else:
            with own.transaction() as connection:
                crawls.delete_crawl(connection, "default")

    meanwhile.append(happen)
    add({"a": "first"})
    texts = [row.text for row in sql(database, "SELECT text FROM engine.documents WHERE url = 'http://a.test/'")]
    assert texts == {"refetch": ["second"], "new template": ["first"], "deletion": []}[event]
    assert len(set(used.values())) == 1


def test_documents_are_found_and_one_that_cannot_be_read_holds_up_no_other(database, add, find):
    files = {
        "a": docx("a" * 8 * 10**6),
        "b": b"%PDF-1.4\nbroken",
        "c": pdf(line("Quinces ripen late in the year, and they keep well."), info="/Title (Fruit)"),
        "d": docx("A quince is hard, and it has to be cooked."),
    }
    add(files, "application/octet-stream")
    found = sql(database, "SELECT problem, title FROM documents ORDER BY url")
    assert [row.problem for row in found] == ["too_costly", "damaged", None, None]
    assert (found[2].title, sorted(find("quince"))) == ("Fruit", ["c", "d"])


def test_an_accent_is_found_whether_or_not_it_is_a_character_of_its_own(add, find):
    add({"joined": "<html lang=de><p>Alte H\xe4user", "apart": "<html lang=de><p>Neue Ha\u0308user"})
    assert set(find("H\xe4user")) == set(find("Ha\u0308user")) == {"joined", "apart"}
