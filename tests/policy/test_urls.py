import re

import ada_url
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tasks.policy.identity import TRACKING_PARAMETERS, digest_of
from tasks.policy.urls import Resolver, normalise, request_digest, resolver_for, split, split_routed


@pytest.mark.parametrize(
    ("text", "href"),
    [
        ("HTTP://Example.COM:80", "http://example.com/"),
        ("https://example.com/a/../b#top", "https://example.com/b"),
        ("https://bücher.example/ä?q=ö", "https://xn--bcher-kva.example/%C3%A4?q=%C3%B6"),
        ("http://example.com/%7E?a=%26&b=5%", "http://example.com/%7E?a=%26&b=5%"),
        ("http://user:secret@example.com/", "http://example.com/"),
        ("http://0x7f.1/", "http://127.0.0.1/"),
    ],
)
def test_spellings_are_normalised(text, href):
    assert normalise(text).href == href


@pytest.mark.parametrize("text", ["", "example.com", "/a", "ftp://example.com/", "http://", "http://a b/", "http://./"])
def test_other_text_is_no_url(text):
    assert normalise(text) is None


def test_the_digest_is_frozen():
    """Each is the start of what sha256sum prints for the method, a space, the URL, a line feed and the body."""
    assert request_digest("GET", "https://example.com/") == "1708bbc68af6eee292f547689724e973"
    assert request_digest("POST", "https://example.com/form", b"a=1") == "3b2f8fbba69fabc664056b428cf6221e"


@pytest.mark.parametrize(
    ("reference", "rest"),
    [
        ("#/b c?é", "/app?q#/b%20c?%C3%A9"),
        ("other#!b ", "/other#!b"),
        ("#!/b#part", "/app?q#!/b"),
        ("#part", "/app?q#/a"),
        ("#!", "/app?q#/a"),
        ("#/", "/app?q"),
        ("other#part", "/other"),
    ],
)
def test_only_a_hash_route_is_kept_and_only_on_request(reference, rest):
    page = split_routed("http://a.test/app?q#/a")
    routed, plain = resolver_for(page, routes=True), resolver_for(page)
    for _ in range(2):  # the two share a cache
        [url] = routed.resolve_all([reference])
        assert (url.href, url.origin) == ("http://a.test" + rest, "http://a.test")
        assert url == routed.resolve(reference) == split_routed(url.href)
        assert plain.resolve_all([reference]) == [url.without_route] == [split(url.href)]


def test_a_route_is_part_of_the_identity_without_its_ignored_parameters():
    url = split_routed("http://a.test/?gclid=1#/a?id=1&utm_source=x")
    assert digest_of(url, TRACKING_PARAMETERS) == request_digest("GET", "http://a.test/#/a?id=1")


PIECES = st.sampled_from(["/", "\\", ".", "..", "?", "#", ":", " ", "\t", "a", "http:", "https:", "b.test", "%2e", "é"])


@settings(max_examples=2000, derandomize=True, deadline=None, database=None)
@given(st.lists(PIECES, max_size=6).map("".join))
@pytest.mark.slow
def test_the_cache_changes_no_links_meaning(reference):
    base = "http://a.test/folder/page?query"
    try:
        expected = split(ada_url.join_url(base, reference))
    except ValueError:
        expected = None
    assert Resolver(normalise(base)).resolve(reference) == expected


@settings(max_examples=1000, derandomize=True, deadline=None, database=None)
@given(
    st.sampled_from(["http://", "https://a.test/", "http://a.test/?", " HTTP:/"]),
    st.lists(PIECES | st.text(max_size=3)),
)
@pytest.mark.slow
def test_a_normalised_url_is_fit_for_the_wire_and_stays_as_it_is(start, pieces):
    if url := normalise(start + "".join(pieces)):
        assert re.fullmatch(r"[!-~]+", url.href) and "#" not in url.href
        assert normalise(url.href) == split(url.href) == url


@pytest.mark.parametrize(
    ("encoding", "reference", "target"),
    [
        ("cp1252", "/é?q=é#é", "/%C3%A9?q=%E9"),
        ("cp1252", "?q=日 ", "/page?q=%26%2326085%3B"),
        ("cp932", "/?q=表", "/?q=%95\\"),
        ("utf-16-le", "/?q=é", "/?q=%C3%A9"),
    ],
)
def test_a_query_is_sent_in_its_pages_encoding(encoding, reference, target):
    assert Resolver(normalise("http://a.test/page"), encoding).resolve(reference).target == target


@pytest.mark.parametrize(
    ("spelling", "same"),
    [
        ("/a?id=1&UTM_Source=x", True),
        ("/a;jsessionid=9?gclid=2&id=1", True),
        ("/a?id=2", False),
        ("/a?id=1&utm=1", False),
    ],
)
def test_ignored_parameters_are_no_part_of_the_identity(spelling, same):
    digest = digest_of(normalise(f"http://a.test{spelling}"), TRACKING_PARAMETERS)
    assert (digest == request_digest("GET", "http://a.test/a?id=1")) == same
