"""The view `anchors`, over pages that are put straight into Postgres."""

import contextlib

import pytest

from models.database import Database
from tasks.extract.reading import Source, Wanted, read
from tasks.maintain import indexer
from tests.support.postgres import sql
from tests.support.stored import store


def anchors(html, charset="utf-8", **wanted):
    source = Source("http://a.test/docs/", html.encode(charset), "text/html", charset)
    return read(source, Wanted(hyperlinks=True, markdown=True, **wanted)).hyperlinks.anchors


@pytest.mark.parametrize(
    ("link", "text"),
    [
        ("<a href=x>\n Tide\n tables </a>", "Tide tables"),
        ("<a href=x><b>Ti</b>de<p>tables</p></a>", "Tide tables"),
        ("<nav><a href=x><img src=i alt=Tides></a></nav>", "Tides"),
        ("<a href=x aria-label=Tides><i class=icon></i></a>", "Tides"),
        ("<a href=x><svg><title>Tides</title></svg></a>", "Tides"),
        ("<map><area href=x alt=Tides></map>", "Tides"),
        ("<a href=x></a>", ""),
        (f"<a href=x>{'ab' * 1000}</a>", "ab" * 150),
    ],
    ids=lambda value: value[:30],
)
def test_a_link_is_known_by_its_text_or_else_its_label(link, text):
    assert anchors(link) == [("http://a.test/docs/x", text, None)]


def test_links_are_resolved_as_the_crawler_resolves_them():
    page = """<base href=/b/><a href='?q=é#top' rel='NoFollow  ugc'>1</a><a href=mailto:a@a.test>2</a><a name=n>3</a>
              <a href='/#/cart'>4</a><a href='/#/cart'>4</a>"""
    assert anchors(page, "windows-1252") == [
        ("http://a.test/b/?q=%E9", "1", "nofollow ugc"),
        ("http://a.test/", "4", None),
    ]
    assert anchors(page, routes=True)[1].url == "http://a.test/#/cart"


@pytest.mark.slow  # it starts processes that read pages
def test_the_view_follows_the_stored_pages(idle_cluster):
    database = idle_cluster.database
    store(database, {"http://a.test/": '<a href=/x rel=next>say "{a,b}"\\</a><a href=/y>NULL</a>'})
    assert "http://a.test/x" in idle_cluster.pgcrawl("sql", "-c", "SELECT to_url FROM anchors").stdout
    assert sql(database, "TABLE anchors") == [
        ("default", "http://a.test/", "http://a.test/x", 'say "{a,b}"\\', "next", 1, "a.test"),
        ("default", "http://a.test/", "http://a.test/y", "NULL", None, 2, "a.test"),
    ]
    with contextlib.closing(Database(database)) as own:
        store(database, {"http://a.test/": "<a href=/z>New</a>"})
        list(indexer.catch_up(own, None))
        assert sql(database, "SELECT text FROM anchors") == [("New",)]
        # As an earlier release leaves it.
        sql(database, "UPDATE engine.documents SET anchor_urls = NULL, anchor_texts = NULL, anchor_rels = NULL")
        list(indexer.catch_up(own, None))
        assert sql(database, "SELECT text FROM anchors") == [("New",)]
    idle_cluster.pgcrawl("grant", "reads_anchors")
    assert idle_cluster.value("SELECT has_table_privilege('reads_anchors', 'anchors', 'SELECT')")
    idle_cluster.pgcrawl("delete", "default")
    assert sql(database, "TABLE anchors") == []
