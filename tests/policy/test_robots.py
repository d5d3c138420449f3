import pytest
from protego import Protego

from tasks.policy.robots import MAX_ROBOTS_BYTES, Rules, forbids_following, robots_text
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
