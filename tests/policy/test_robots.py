import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from protego import Protego

from tasks.policy.robots import MAX_ROBOTS_BYTES, Rules, forbids_following, parse_rules, robots_text
from tasks.policy.urls import normalise

URL = normalise("http://a.test/page")


@pytest.mark.parametrize(("agent", "allowed"), [("pg", True), ("pgcrawl/1.0", False)])
def test_the_agent_is_matched_exactly_although_protego_does_not(agent, allowed):
    content = f"User-agent: {agent}\nDisallow: /"
    assert Rules(content).allows(URL) == allowed
    assert Protego.parse(content).can_fetch(URL.href, "pgcrawl") != allowed


@pytest.mark.parametrize(
    ("body", "allowed"),
    [
        (b"\xef\xbb\xbfUser-agent: *\nDisallow: /", False),
        (b"User-agent: *\rDisallow: /\r", False),
        (b"User-agent: *\nDisallow: /\nUser-agent: PGCrawl\nAllow: /", True),
        (b"User-agent: *\nDisallow: /\nAllow: /page$", True),
        (b"<html>\0\xff", True),
    ],
)
def test_files_as_servers_send_them(body, allowed):
    assert Rules(robots_text(body)).allows(URL) == allowed


def test_a_rule_that_the_size_limit_cuts_is_dropped():
    start, end = b"User-agent: *\n#", b"\nDisallow: /"
    body = start.ljust(MAX_ROBOTS_BYTES - len(end), b"x") + end + b"private"
    assert Rules(robots_text(body[:MAX_ROBOTS_BYTES])).allows(URL)


@pytest.mark.parametrize(("value", "seconds"), [("1.5", 1.5), ("-1", 0), ("nan", 0), ("soon", 0)])
def test_crawl_delay(value, seconds):
    assert Rules(f"User-agent: *\nCrawl-delay: {value}").crawl_delay == seconds


@pytest.mark.parametrize(
    ("directives", "forbidden"),
    [
        ("noindex, NoFollow", True),
        ("none", True),
        ("noindex nofollow", True),
        ("noindex, follow", False),
        ("max-image-preview:none", False),
        ("max-snippet: 5, nofollow", True),
        ("otherbot: noindex, nofollow", False),
        ("otherbot: noindex\nnofollow", True),
        ("pgcrawl: nofollow", True),
        ("unavailable_after: Friday, 25-Jun-30 15:00:00 GMT, nofollow", True),
    ],
)
def test_nofollow_directives(directives, forbidden):
    assert forbids_following(directives) == forbidden


def test_a_comment_needs_no_space_before_it():
    assert not Rules("User-agent: *# everyone\nDisallow: /private").allows(normalise("http://a.test/private"))


PATHS = st.lists(st.sampled_from(["/", "a", "b", "*", "$", "?", "%61", "é", "index.html", "robots.txt"]), max_size=4)
PATHS = PATHS.map(lambda pieces: "/" + "".join(pieces))


@settings(max_examples=400, derandomize=True, database=None, deadline=None)
@given(st.lists(st.tuples(st.sampled_from(["Allow", "Disallow"]), PATHS), max_size=8), st.lists(PATHS, max_size=8))
def test_the_compact_rules_decide_as_protego_does(lines, paths):
    content = "User-agent: *\n" + "".join(f"{field}: {pattern}\n" for field, pattern in lines)
    for url in (normalise("http://a.test" + path) for path in [*paths, *(pattern for _, pattern in lines)]):
        assert Rules(content).allows(url) == Protego.parse(content).can_fetch(url.href, "pgcrawl")


def test_the_large_files_of_many_sites_are_each_parsed_once():
    files = ["User-agent: *\n" + "".join(f"Disallow: /{site}/{n}\n" for n in range(300)) for site in range(200)]
    parsed = [parse_rules(content) for content in files]
    assert all(parse_rules(content) is rules for content, rules in zip(files, parsed, strict=True))
