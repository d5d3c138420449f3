import pytest

from models.options import CrawlOptions
from tasks.policy.scope import Scope, matches, root_of
from tasks.policy.urls import normalise


@pytest.mark.parametrize(
    ("scope", "seed", "link", "inside"),
    [
        ("host", "http://a.test/x/", "https://a.test/y", True),
        ("host", "http://a.test/", "http://a.test:8080/", False),
        ("host", "http://a.test/", "http://www.a.test/", False),
        ("subdomains", "http://www.a.test/", "http://blog.a.test/", True),
        ("subdomains", "http://a.test/", "http://nota.test/", False),
        ("subdomains", "http://blog.a.test/", "http://a.test/", False),
        ("prefix", "http://a.test/docs/index.html", "http://a.test/docs/x/y", True),
        ("prefix", "http://a.test/docs", "http://a.test/docs/x", True),
        ("prefix", "http://a.test/docs", "http://a.test/docs-old/", False),
    ],
)
def test_scopes(scope, seed, link, inside):
    url = normalise(link)
    roots = [root_of(normalise(seed), scope, trusted=True)]
    assert Scope(url.domain, roots).refusal(url, 1, 0, CrawlOptions(scope=scope)) == (
        None if inside else "out_of_scope"
    )


def test_no_filter_applies_to_a_seed():
    options = CrawlOptions(include=("/a",), exclude=("*",))
    assert Scope("a.test", []).refusal(normalise("http://a.test/"), 0, 0, options) is None


@pytest.mark.parametrize(
    ("glob", "matched"),
    [
        ("/docs/*", True),
        ("*?page=*", True),
        ("*.pdf", False),
        ("/docs", False),
        ("http://a.test/*", True),
        ("/d?cs/*", False),
    ],
)
def test_a_star_is_the_only_wildcard(glob, matched):
    assert matches((glob,), normalise("http://a.test/docs/a.pdf?page=2")) == matched


def test_many_stars_do_not_backtrack():
    assert not matches(("*a" * 30 + "*b",), normalise("http://a.test/" + "a" * 8000))
