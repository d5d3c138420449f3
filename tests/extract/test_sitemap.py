import gzip
import tracemalloc

import pytest

from tasks.extract.relations import Target
from tasks.extract.sitemap import is_sitemap, read_sitemap
from tasks.policy.urls import normalise

A, B = "http://a.test/a?x=1&y=é", "http://a.test/b"
ESCAPED = A.replace("&", "&amp;")
URLSET = f"<urlset><url><loc>{ESCAPED}</loc></url><url><loc>{B}</loc></url></urlset>"
HOME = normalise("http://a.test/feeds/all.xml")


def named(body, target=Target.PAGE):
    return [entry.reference for entry in read_sitemap(body, HOME) if entry.target is target]


@pytest.mark.parametrize(
    "body",
    [
        f"\n<?xml version='1.0'?><?xml-stylesheet href='a'?><!-- <html> -->{URLSET}".encode(),
        URLSET.encode("utf-16"),
        f"<?xml version='1.0' encoding='iso-8859-1'?>{URLSET}".encode("latin-1"),
        f"<urlset><loc>\n <![CDATA[{A}]]>\n</loc><!-- <loc>no</loc> --><i:loc>no</i:loc><loc>{B}</loc>".encode(),
        f"<s:urlset xmlns:s='x'><s:loc>{A}</s:loc><loc>no</loc><s:loc>{B.replace('b', '&#x62;')}</s:loc>".encode(),
        f"<rss><atom:link href='no'/><link>{ESCAPED}</link><![CDATA[<link>no</link>]]><link>{B}</link>".encode(),
        f"<feed><link rel='self' href='no'/><link href='{ESCAPED}'/><link rel=\"alternate\" href=\"{B}\"/>".encode(),
        f"<rdf:RDF xmlns:rdf='x'><item><link>{A}</link></item><item><link>{B}</link></item>".encode(),
        f"\ufeff{A}\r\n\r\nnot a URL\r\n {B} ".encode(),
    ],
    ids=["xml", "utf-16", "latin-1", "cdata", "prefix", "rss", "atom", "rdf", "text"],
)
def test_every_form_gives_the_same_urls(body):
    assert is_sitemap(body)
    assert is_sitemap(gzip.compress(gzip.compress(body)))
    assert (named(body), named(body, Target.SITEMAP)) == ([A, B], [])


@pytest.mark.parametrize(
    "body", [b"", b"<!doctype html><urlset>", b"<?xml?><svg>", b"http://a.test/ is nice", b"\x1f\x8bno"]
)
def test_other_content_is_no_sitemap(body):
    assert not is_sitemap(body)


def test_no_entity_is_expanded():
    entities = '<!DOCTYPE urlset [<!ENTITY a "aaaa"><!ENTITY b "&a;&a;"><!ENTITY c SYSTEM "file:///dev/null">]>'
    body = f"{entities}<urlset><loc>http://a.test/&b;&c;</loc>".encode()
    assert named(body) == ["http://a.test/&b;&c;"]


@pytest.mark.slow
def test_the_largest_sitemap_is_read_without_a_second_copy():
    entries = (f"<url><loc>http://a.test/{n}</loc>{'<priority>1</priority>' * 43}</url>" for n in range(50_000))
    body = f"<urlset>{''.join(entries)}</urlset>".encode()
    tracemalloc.start()
    count = sum(1 for _ in read_sitemap(body, HOME))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (count, len(body) // 10**6, peak < 10**6) == (50_000, 49, True)


def test_a_feed_may_have_only_permalinks():
    rss = b'<rss><guid>http://a.test/1</guid><guid isPermaLink="false">http://a.test/2</guid><guid>3</guid></rss>'
    assert named(rss) == ["http://a.test/1"]


def test_an_attribute_may_hold_a_closing_bracket():
    assert named(b"""<feed><link title="a > b" href="1"/><link title='">' href='2'/>""") == ["1", "2"]


def test_each_xml_base_holds_within_its_own_element():
    feed = b"""<feed xml:base="../blog/"><link href="0"/>
        <entry xml:base="2020/"><link href="1"/><link xml:base="../old/" href="2"/><link href="3"></link></entry>
        <entry><link xml:base="/own/" href="4"></link><source xml:base="//b.test/"><link href="5"/></source>
            <link href="6"/></entry>
        <group xml:base="g/"><group><link href="7"/></group><link href="8"/></group><link href="9"/></feed>"""
    paths = "blog/0 blog/2020/1 blog/old/2 blog/2020/3 own/4 http://b.test/5 blog/6 blog/g/7 blog/g/8 blog/9"
    assert [reference.removeprefix("http://a.test/") for reference in named(feed)] == paths.split()


@pytest.mark.parametrize(
    ("body", "pages", "sitemaps", "assets"),
    [
        (b"<sitemapindex><sitemap><loc>s</loc></sitemap>", [], ["s"], []),
        (
            b"""<urlset><url><loc>en</loc><xhtml:link rel="alternate" hreflang="de" href="de"/>
            <image:image><image:loc>i</image:loc></image:image><video:thumbnail_loc>t</video:thumbnail_loc>
            <video:content_loc>v</video:content_loc></url>""",
            ["en", "de"],
            [],
            ["i", "t", "v"],
        ),
        (
            b"""<rss><atom:link rel="next" href="more"/><item><link>p</link><enclosure url="e"/>
            <media:content url="m"/><itunes:image href="i"/><content:encoded>no</content:encoded></item>""",
            ["p"],
            ["more"],
            ["e", "m", "i"],
        ),
        (b'<feed><link rel="enclosure" href="e"/><content type="html">no</content><logo>l</logo>', [], [], ["e", "l"]),
    ],
)
def test_translations_further_pages_and_files_are_told_apart(body, pages, sitemaps, assets):
    assert [named(body, target) for target in Target] == [pages, sitemaps, assets]
