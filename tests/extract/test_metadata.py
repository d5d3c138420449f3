import json

import orjson
import pytest

from pgcrawl.scraping.parsing import read_page
from tasks.extract.content import Choice
from tasks.extract.reading import Source, Wanted, read
from tasks.policy.urls import normalise

URL = "https://www.harbour.test/news/ferry"
PROSE = (
    "<p>" + "The ferry leaves the harbour twice a day, and it takes about an hour to reach the island. " * 3 + "</p>"
)


def about(html, url=URL, header=None):
    return read(Source(url, html.encode(), "text/html; charset=utf-8", language=header), Wanted(metadata=True)).metadata


def ld(value):
    return f'<script type="application/ld+json">{value if isinstance(value, str) else json.dumps(value)}</script>'


def article(byline="", head="", tail="", lang="en"):
    body = f"<article><h1>New ferry</h1>{byline}{PROSE * 3}</article>{tail}"
    return f"<html lang='{lang}'><title>New ferry</title>{head}{body}"


def test_a_page_that_says_nothing_gets_nothing():
    assert set(about("<p>Hello").values()) == {None}


@pytest.mark.parametrize(
    ("html", "title"),
    [
        ("<title>New ferry | The Gazette</title>", "New ferry"),
        ("<title>Harbour - New ferry</title>", "New ferry"),
        ("<meta property=og:site_name content='The Gazette'><title>The Gazette: Ferry</title>", "Ferry"),
        ("<title>Ferries - a guide | Gazette</title><h1>Gazette</h1><h1>Ferries - a guide</h1>", "Ferries - a guide"),
        ("<title>Fares - The Book</title><h1>The Book</h1><h2>Fares</h2>", "Fares"),
        ("<title>Fares</title><h1><a href=/>Gazette</a></h1>", "Fares"),
        ("<title>Cheap tickets 2024</title><h1>Our<br>fares<a class=headerlink>¶</a></h1>", "Our fares"),
        ("<title>Fares</title><h1>1. Adults</h1><h1>2. Children</h1>", "Fares"),
        ("<svg><title>Icon</title></svg><h1><span class=sr-only>Topic: </span>C#</h1>", "C#"),
        ("<title>Harbour</title>", "Harbour"),
    ],
)
def test_the_title_is_the_headline_without_the_site(html, title):
    assert about(html)["title"] == title


GRAPH = {
    "@graph": [
        {"@type": "Person", "@id": "#ann", "name": "Ann O&#39;Lee"},
        {"@type": ["NewsArticle"], "author": [{"@id": "#ann"}, "Bo Ek"], "datePublished": "2024-03-05T23:30:00-08:00"},
    ]
}
TEASERS = [{"@type": "Article", "headline": name, "author": "Cy Fox", "datePublished": "2020-01-02"} for name in "AB"]
COMMENT = (
    "<div class=comments><b class=author>Cy Fox</b> <time class=published datetime=2024-04-01>April 1</time></div>"
)


@pytest.mark.parametrize(
    ("html", "author", "published"),
    [
        (article(head=ld(GRAPH)), "Ann O'Lee; Bo Ek", "2024-03-05"),
        (article(head=ld(TEASERS)), None, None),
        (
            article(head="<meta name=author content='Ann Lee'><meta name=date content=20240305>"),
            "Ann Lee",
            "2024-03-05",
        ),
        (
            article(head="<meta name=citation_author content='Lee, A'><meta name=citation_author content='Ek, B'>"),
            "Lee, A; Ek, B",
            None,
        ),
        (article(head="<meta property=article:author content=https://social.test/ann>"), None, None),
        (
            article("<p>By Ann Lee and Bo Ek | March 5th, 2024", "<meta name=author content=wp7>"),
            "Ann Lee; Bo Ek",
            "2024-03-05",
        ),
        (
            article("<p>Posted on 5 Mar 2024 by <a>Ann Lee</a>, <a>Bo Ek</a> in <a>Boats</a>"),
            "Ann Lee; Bo Ek",
            "2024-03-05",
        ),
        (article("<p><i>Reviewed</i> by <a>Cy Fox</a> <a rel=author>Ann Lee</a>"), "Ann Lee", None),
        (article("<p>Von Jörg Maß, 5. März 2024", lang="de"), "Jörg Maß", "2024-03-05"),
        (article("<p>By the way, the old one sank on 5 March 2024 in a storm off the coast."), None, None),
        (
            article(
                "<p>Updated <time datetime=2024-06-01>June 1</time> Published <time datetime=2024-03-05>then</time>"
            ),
            None,
            "2024-03-05",
        ),
        (article("<p>Changes in 3.8 (2015-01-16): by <code>ALTER</code> <code>2018-03-11</code>"), None, None),
        (article("<p>Last updated: June 1, 2024"), None, None),
        (article("<p>March 5, 2024", "<meta property=article:published_time content=2025-01-01>"), None, "2024-03-05"),
        (article("<h3><a href=/other>The old ferry is sold at last</a></h3>By Cy Fox, 2 May 2020"), None, None),
        (article(tail=COMMENT), None, None),
        (
            article(tail="<a rel=author>Ann Lee</a> <time pubdate datetime=2024-03-05></time>" + COMMENT),
            "Ann Lee",
            "2024-03-05",
        ),
        (
            "<div itemscope itemtype=https://schema.org/BlogPosting><meta itemprop=datePublished content=2024-03-05>"
            "<p itemprop=author itemscope>Our <b itemprop=name>Ann Lee</b>",
            "Ann Lee",
            "2024-03-05",
        ),
    ],
    ids=lambda value: str(value)[:10],
)
def test_author_and_date_are_the_pages_own(html, author, published):
    found = about(html)
    assert (found["author"], found["published"]) == (author, published)


@pytest.mark.parametrize(
    ("written", "lang", "date"),
    [
        ("Tue, 05 Mar 2024 10:00:00 GMT", "en", "2024-03-05"),
        ("5 de marzo de 2024", "es", "2024-03-05"),
        ("1er juillet 2024", "fr", "2024-07-01"),
        ("2024年3月5日", "ja", "2024-03-05"),
        ("05.03.2024", "", "2024-03-05"),
        ("03/05/2024", "en-US", "2024-03-05"),
        ("05/03/2024", "en-GB", "2024-03-05"),
        ("03/25/2024", "en", "2024-03-25"),
        ("05/03/2024", "en", None),
        ("2023-02-29", "en", None),
        ("0000-00-00", "en", None),
        ("1970-01-01T00:00:00Z", "en", None),
        ("March 2024", "en", None),
    ],
)
def test_a_date_is_valid_and_certain(written, lang, date):
    assert about(article(head=f"<meta name=date content='{written}'>", lang=lang))["published"] == date


def test_a_date_in_the_url_counts():
    assert about(article(), "https://harbour.test/2024/03/05/ferry")["published"] == "2024-03-05"


GERMAN = """<p>Das Schiff verlässt den Hafen zweimal am Tag und braucht ungefähr eine Stunde bis zur Insel. Wer ein Auto
mitnehmen möchte, sollte sich früh einen Platz sichern, denn im Sommer sind die meisten Fahrten schon ausgebucht. Bei
starkem Wind kann es geschehen, dass der Verkehr für mehrere Stunden eingestellt wird."""


@pytest.mark.parametrize(
    ("html", "header", "language"),
    [
        ("<html lang=EN_us>", "de", "en-US"),
        ("<html xml:lang=zh-hant-tw>", None, "zh-Hant-TW"),
        ("<html lang='{{ lang }}'><meta property=og:locale content=pt_BR>", None, "pt-BR"),
        ("<meta http-equiv=Content-Language content=iw>", None, "he"),
        (ld({"@type": "WebPage", "inLanguage": "es-419"}), None, "es-419"),
        ("<html lang=und>", "fr-CA, en", "fr-CA"),
        (GERMAN, None, "de"),
        (PROSE + GERMAN, None, None),
        ("<p>" + "ફેરી દિવસમાં બે વાર બંદર છોડે છે. " * 9, None, None),
    ],
    ids=lambda value: str(value)[:20],
)
def test_language(html, header, language):
    assert about(html, header=header)["language"] == language


@pytest.mark.parametrize(
    ("written", "names"),
    [
        ('//<![CDATA[\n{"name": "http://a"}\n//]]>', ["http://a"]),
        ('/*<![CDATA[*/{"name": "/* a */"}/*]]>*/', ["/* a */"]),
        ('<!-- {"name": "a"} -->', ["a"]),
        ('{"name": "a\nb"};', ["a\nb"]),
        ('[{"name": "a,]", }, 7, {"name": "b"}, // the last\n]', ["a,]", "b"]),
        ('{"name": "a"} {"name": "b",}', ["a", "b"]),
        (r'{"name": "it\'s C:\data"}', [r"it's C:\data"]),
        ('{"name": ', []),
        ("[" * 5000, []),
    ],
    ids=lambda value: str(value)[:20],
)
def test_json_ld_as_sites_write_it(written, names):
    items = about(ld(written) + ld({"name": "next"}))["structured"]["json-ld"]
    assert [item["name"] for item in items] == [*names, "next"]


def test_structured_data_is_fit_for_any_store():
    odd = r'{"a\u0000": "b\u0000\ud800\ud83d\ude00", "n": [NaN, 1e999, 12345678901234567890123, -3, 1.5], "deep": %s}'
    (item,) = orjson.loads(orjson.dumps(about(ld(odd % ("[" * 300 + "]" * 300)))))["structured"]["json-ld"]
    assert (item["a"], item["n"]) == ("b😀", [None, None, "12345678901234567890123", -3, 1.5])


def test_microdata_and_opengraph():
    html = """<base href=/shop/><meta property=og:image content=a><meta property=og:image content=b>
    <meta property=og:title content=Oar><meta name=description content=' A good
    oar '><div itemscope itemtype=https://schema.org/Product itemid=oar itemref=more>
    <div><b itemprop='name alternateName'> An  oar</b></div>
    <img itemprop=image src=1.png><a itemprop=image href=2.png></a>
    <p itemprop=offers itemscope itemtype=https://schema.org/Offer><span itemprop=price content=9.50>£9½</span>
    <time itemprop=validFrom datetime=2024-03-05>now</time></p><p itemscope><i itemprop=name>Apart</i></div>
    <p id=more><data itemprop=sku value=7>seven</data><p id=more itemprop=sku>second"""
    schema, shop, found = {"@context": "https://schema.org"}, "https://www.harbour.test/shop/", about(html)
    offer = schema | {"@type": "Offer", "price": "9.50", "validFrom": "2024-03-05"}
    oar = schema | {"@type": "Product", "@id": shop + "oar", "name": "An oar", "alternateName": "An oar"}
    oar |= {"image": [shop + "1.png", shop + "2.png"], "offers": offer, "sku": "7"}
    opengraph = [{"og:image": ["a", "b"], "og:title": "Oar"}]
    assert found["structured"] == {"json-ld": [], "microdata": [oar, {"name": "Apart"}], "opengraph": opengraph}
    assert found["description"] == "A good oar"


def test_items_that_refer_to_each_other_end():
    html = (
        "<p itemscope itemref=a></p><p id=a itemprop=a itemscope itemref=b></p><p id=b itemprop=b itemscope itemref=a>"
    )
    assert about(html)["structured"]["microdata"] == [{"a": {"b": {}}}]


def test_structured_data_stays_small_however_it_multiplies():
    doubling = "".join(f"<p id=n{n} itemprop='a b c' itemscope itemref='n{n + 1} n{n + 2} t'></p>" for n in range(60))
    html = f"<p itemscope itemref=n0></p>{doubling}<p id=t itemprop=t>{'word ' * 4000}"
    assert 10**5 < len(orjson.dumps(about(html)["structured"])) < 10**6


def test_a_scrape_gets_the_tags_as_written_and_what_they_lack():
    head = "<meta name=keywords content=boats><meta property=og:type content=article><link rel=canonical href=/f>"
    page = Source(URL, article("<p>By Ann Lee, 5 March 2024", head).encode(), "text/html")
    found = read_page(normalise(URL), page, Choice(), routes=False, measures_text=False).metadata
    assert found.pop("structured") and found.pop("title")
    assert found == {
        "author": "Ann Lee",
        "published": "2024-03-05",
        "language": "en",
        "canonical": "https://www.harbour.test/f",
        "keywords": "boats",
        "og:type": "article",
    }


def test_a_scrape_guesses_the_language_only_if_it_is_asked_to():
    prose = "<p>The boats come back to the harbour in the evening, when the tide is high enough for them. " * 6
    asked = normalise(URL), Source(URL, prose.encode(), "text/html"), Choice(), False, False
    assert [read_page(*asked, guesses).metadata.get("language") for guesses in (True, False)] == ["en", None]
