import json

import pytest

from tasks.extract.document import read_document, visible_text
from tasks.extract.walls import wall_name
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
