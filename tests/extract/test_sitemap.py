import gzip
import tracemalloc

import pytest

from tasks.extract.sitemap import is_sitemap, read_sitemap

A, B = "http://a.test/a?x=1&y=é", "http://a.test/b"
ESCAPED = A.replace("&", "&amp;")
URLSET = f"<urlset><url><loc>{ESCAPED}</loc></url><url><loc>{B}</loc></url></urlset>"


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
    found = read_sitemap(body)
    assert (found.is_index, list(found.references)) == (False, [A, B])


@pytest.mark.parametrize(
    "body", [b"", b"<!doctype html><urlset>", b"<?xml?><svg>", b"http://a.test/ is nice", b"\x1f\x8bno"]
)
def test_other_content_is_no_sitemap(body):
    assert not is_sitemap(body)


def test_no_entity_is_expanded():
    entities = '<!DOCTYPE urlset [<!ENTITY a "aaaa"><!ENTITY b "&a;&a;"><!ENTITY c SYSTEM "file:///dev/null">]>'
    body = f"{entities}<urlset><loc>http://a.test/&b;&c;</loc>".encode()
    assert list(read_sitemap(body).references) == ["http://a.test/&b;&c;"]


def test_the_largest_sitemap_is_read_without_a_second_copy():
    entries = (f"<url><loc>http://a.test/{n}</loc>{'<priority>1</priority>' * 43}</url>" for n in range(50_000))
    body = f"<urlset>{''.join(entries)}</urlset>".encode()
    tracemalloc.start()
    count = sum(1 for _ in read_sitemap(body).references)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (count, len(body) // 10**6, peak < 10**6) == (50_000, 49, True)


def test_feeds_may_have_a_base_or_only_permalinks():
    atom = read_sitemap(b'<feed xml:base="http://a.test/blog/"><entry><link href="one"/></entry></feed>')
    assert (atom.base, list(atom.references)) == ("http://a.test/blog/", ["one"])
    rss = b'<rss><guid>http://a.test/1</guid><guid isPermaLink="false">http://a.test/2</guid><guid>3</guid></rss>'
    assert list(read_sitemap(rss).references) == ["http://a.test/1"]
