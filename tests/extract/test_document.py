import json
import time

import pytest

from tasks.extract.assets import css_references
from tasks.extract.changes import gist
from tasks.extract.decoding import is_html
from tasks.extract.document import read_document, visible_text
from tasks.extract.relations import Target, header_links
from tasks.extract.walls import wall_name
from tasks.extract.xhtml import as_html
from tasks.fetch.exchange import parse_refresh
from tasks.page.links import page_resolver, resolve_links
from tasks.policy.urls import Resolver, normalise
from tasks.system.subprocesses import call_once

PAGE = b"""<!-- <base href="/no/"> --><base target=_top><base href="/base/"><base href="/later/">
    <link rel="stylesheet" href="no"><link rel="Next" href="next">
    <a href="a?x=1&amp;y=2&copy=3"><a href="a?x=1&y=2&copy=3#z"><area href=b><iframe src="c"></iframe>
    <iframe srcdoc="<a href=inline>" src="no"></iframe><noscript><a href="plain"></a></noscript>
    <svg><title>No title</title><a xlink:href="drawn"></a></svg><template><a href="no"></template>
    <img src="no"><!-- <a href="no"> --><script>"<a href='no'>"</script><a href="http://[">"""


def targets(body):
    document = read_document(body, "text/html")
    return [
        link.target for link in resolve_links(page_resolver(normalise("http://a.test/"), document), document.references)
    ]


def test_links_are_all_that_a_person_can_navigate_by_once_each_and_in_order():
    assert targets(PAGE) == [
        f"/base/{name}" for name in ("next", "a?x=1&y=2&copy=3", "b", "c", "inline", "plain", "drawn")
    ]
    assert targets(b"<frameset><frame src=left><frame src=right></frameset>") == ["/left", "/right"]
    assert read_document(PAGE, None).title is None


def test_a_legacy_pages_queries_keep_its_encoding():
    assert targets('<meta charset="koi8-r"><a href="/ж?ж">'.encode("koi8-r")) == ["/%D0%B6?%D6"]


def test_a_subprocess_reads_the_same():
    isolated = call_once(read_document, PAGE, None, True, True, seconds=60)
    assert json.dumps(isolated) == json.dumps(read_document(PAGE, None, True, True))


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("0; url=/a", (0, "/a")),
        (" 3.5 , URL = '/a b' junk", (3, "/a b")),
        ('1;"/a', (1, "/a")),
        ("0 /a", (0, "/a")),
        ("0;urls", (0, "urls")),
        ("30", (30, "")),
        ("url=/a", None),
        ("1x;/a", None),
    ],
)
def test_refreshes(content, expected):
    assert parse_refresh(content) == expected


def test_visible_text_leaves_scripts_out():
    assert visible_text("<p>one<script>x</script><p>two") == "one two"


@pytest.mark.parametrize(
    ("status", "headers", "body", "wall"),
    [
        (403, {"cf-mitigated": "challenge"}, b"", "Cloudflare"),
        (202, {"x-amzn-waf-action": "challenge"}, b"", "AWS WAF"),
        (403, {}, b"<script src='https://ct.captcha-delivery.com/c.js'>", "DataDome"),
        (200, {}, b'<script id="anubis_challenge" type="application/json">', "Anubis"),
        (200, {}, b'An article on px-captcha and &lt;script id="anubis_challenge"', None),
        (403, {"server": "cloudflare"}, b"Forbidden", None),
    ],
)
def test_a_wall_is_told_from_a_page_about_one(status, headers, body, wall):
    assert wall_name(status, headers, body) == wall


def test_a_page_without_frames_keeps_its_order_too():
    assert targets(b"<link rel=next href=1><link rel=icon href=no><a href=2></a><svg><a xlink:href=3>") == [
        "/1",
        "/2",
        "/3",
    ]
    assert targets(b"<a href=1></a><link rel=next href=2><a href=3>") == ["/1", "/2", "/3"]


def test_what_one_page_has_resolved_does_not_mislead_another():
    references = ["/a", "b", "?c", "", "#d", "/\u0436?\u0436", "//b.test/e", "http://b.test/f#g"]
    for base in ("http://a.test/", "http://a.test/x", "http://a.test/y/z", "https://a.test/"):
        for encoding in ("utf-8", "koi8-r"):
            resolver = Resolver(normalise(base), encoding)
            assert resolver.resolve_all(references) == list(map(resolver.resolve, references))


def test_related_pages_are_links_and_other_forms_of_the_page_are_not():
    page = b"""<link rel=alternate hreflang=de href=de><link rel=canonical href=own><link rel=LAST href=end>
        <link rel="alternate stylesheet" hreflang=de href=no><link rel=alternate type=application/json href=no>
        <link rel=alternate type=application/rss+xml href=feed><link rel=sitemap href=map>
        <q cite=source>a</q><blockquote cite="Some Author">b</blockquote><img longdesc=long>"""
    assert targets(page) == ["/de", "/own", "/end", "/source", "/long"]
    assert read_document(page, None).sitemaps == ["feed", "map"]


def test_a_link_header_may_hold_commas_and_semicolons_anywhere():
    header = (
        '</a;b,c>; title="x, <no>; rel=next"; crossorigin; REL=Next, </no>; rel=preconnect; title="rel=next",'
        '</s.css>;rel="preload";as=style, </de>; rel="alternate"; hreflang=de'
    )
    assert list(header_links(header)) == [(Target.PAGE, "/a;b,c"), (Target.ASSET, "/s.css"), (Target.PAGE, "/de")]


@pytest.mark.parametrize(
    ("css", "expected"),
    [
        ("""a{b:image-set("1" 1x type("image/avif"), url(2) 2x, '3' 3x); content:"no"}""", "1 2 3"),
        ("""a{b:-webkit-IMAGE-SET(url("1") 1x, linear-gradient(red,blue) 2x, "2" 3x)}""", "1 2"),
        ("""@import "1" screen; @import url('2'); /* url(no) */ a::after{content:"url(no)"}""", "1 2"),
        ("""@namespace s url(no); @font-face{src:local("no"), url( 1 ) format("no"), url(data:,x), url(#x)}""", "1"),
        (r"""a{b:url(a\(1\)); c:url("\62 'c"); d:url(d\"); content:"\"url(no)"}""", "a(1) b'c d\""),
        (r""".bg-\[url\(\'no\'\)\]{b:url(1)}.a\"{b:url("2")}.c{b:url('3')}""", "1 2 3"),
        ("""a{b:url(data:image/svg+xml,%3Csvg xmlns='http://no.test/' width='9'%3E); c:url(1)}""", "1"),
    ],
)
def test_the_urls_in_a_style_sheet(css, expected):
    assert css_references(css) == expected.split()


def test_assets_are_found_wherever_html_and_svg_name_them():
    page = b"""<link rel=preload imagesrcset="1 1x, 2 2x"><link rel=mask-icon href=3><meta property=og:image content=4>
        <body background=5><table><tr><td background=6></table><video data-poster=7><source data-src=8></video>
        <svg><use href="9#icon"/><use xlink:href=10 /><use href="#own"/><filter><feImage href=11 /></filter></svg>
        <iframe srcdoc="<img src=12>"></iframe><input src=no><input type=IMAGE src=13><div background=no>"""
    found = read_document(page, None, with_assets=True).assets
    assert sorted(int(name.removesuffix("#icon")) for name in found) == list(range(1, 14))


XHTML = "application/xhtml+xml"
OPENING = '<?xml version="1.0" encoding="iso-8859-1"?><html xmlns="http://www.w3.org/1999/xhtml">'


@pytest.mark.parametrize(
    "page",
    [
        f'{OPENING}<head><title/><script src="a"/></head><body><textarea/><iframe/><a href="n">café</a></body></html>',
        f'{OPENING}<body><script><![CDATA[ "</script>no" ]]></script><a href="n">caf&eacute;</a></body></html>',
        f'{OPENING}<body><a href="n"><![CDATA[café]]></a><?no a > b?></body></html>',
        '<h:html xmlns:h="http://www.w3.org/1999/xhtml"><h:body><h:a href="n">caf&#233;</h:a></h:body></h:html>',
        '<!DOCTYPE html [<!ENTITY c "caf&#233;">]><html><body><a href="n">&c;</a></body></html>',
        f'{OPENING}<script src="a"/><body>café<br><a href=n>',
    ],
    ids=["empty elements", "script", "cdata", "prefix", "entity", "not well-formed"],
)
def test_xhtml_is_read_as_xml(page):
    assert read_document(page.encode("latin-1"), XHTML).references == ["n"]
    assert visible_text(as_html(page, XHTML)) == "café"
    assert "café" in gist(page.encode("latin-1"), XHTML)[0]


def test_spaces_around_a_reference_in_xhtml_are_no_part_of_it():
    page = f'{OPENING}<a href=" n\n  "/><img src="i "/></html>'
    found = read_document(page.encode(), XHTML, with_assets=True)
    assert (found.references, found.assets) == (["n"], ["i"])


@pytest.mark.parametrize("essence", ["application/xml", "text/xml"])
@pytest.mark.parametrize("charset", ["utf-8", "utf-16"])
def test_xhtml_that_is_served_as_plain_xml_is_a_page(essence, charset):
    root = '<html lang="en" xmlns="http://www.w3.org/1999/xhtml"><script/><a href="n"/></html>'
    page = f'<?xml version="1.0"?><!-- <a> --><!DOCTYPE html [<!ENTITY a "b">]>\n{root}'.encode(charset)
    assert is_html(essence, page)
    assert read_document(page, essence).references == ["n"]
    assert not any(is_html(essence, other.encode(charset)) for other in (f"<feed>{root}</feed>", "<html a='b'/>"))


def test_a_srcset_of_many_spaces_is_read_at_once():
    started = time.process_time()
    assert read_document(b'<img srcset="a 1x,%b">' % (b" ," * 50_000), None, with_assets=True).assets == ["a"]
    assert time.process_time() - started < 1


def test_xhtml_reads_no_file_and_does_not_blow_up(tmp_path):
    (secret := tmp_path / "secret").write_text("hidden")
    assert "hidden" not in as_html(f'<!DOCTYPE p [<!ENTITY s SYSTEM "{secret.as_uri()}">]><p>&s;</p>', XHTML)
    entities = "".join(f'<!ENTITY e{n + 1} "{f"&e{n};" * 10}">' for n in range(9))
    assert len(as_html(f'<!DOCTYPE p [<!ENTITY e0 "ha">{entities}]><p>&e9;</p>', XHTML)) < 10_000
