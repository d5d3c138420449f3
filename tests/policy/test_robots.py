import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tasks.policy.robots import MAX_ROBOTS_BYTES, Rules, forbids_following, parse_rules, robots_text
from tasks.policy.urls import normalise

URL = normalise("http://a.test/page")


@pytest.mark.parametrize(
    ("agent", "allowed"), [("pg", True), ("pgcrawler", True), ("*bot", True), ("pgcrawl/1.0", False), ("* x", False)]
)
def test_the_agent_is_matched_by_its_whole_token(agent, allowed):
    assert Rules(f"User-agent: {agent}\nDisallow: /").allows(URL) == allowed


@pytest.mark.parametrize(
    ("rules", "allowed", "refused"),
    [
        (b"Disallow: /\nAllow: /a/index.html", ["/a/index.html", "/robots.txt"], ["/a/", "/robots.txt?a"]),
        (b"Disallow: /a$", ["/a$", "/a$b", "/ab"], ["/a"]),
        (b"Disallow: /a$b\nDisallow: /c%24\nDisallow: /d%2A", ["/a", "/c", "/dd"], ["/a$b", "/c$", "/d*", "/d%2a"]),
        (b"Disallow: /%62az\nDisallow: /~me\nDisallow: /5%", ["/BAZ"], ["/baz", "/b%61z", "/%7eme", "/5%25"]),
        (b"Disallow: /a/b\nDisallow: /c%2fd", ["/a%2Fb", "/c/d"], ["/c%2Fd"]),
        (b"Disallow: /*?", ["/why%3F"], ["/why?", "/?a"]),
        (b"Disallow: /?to=https://a\nDisallow: /*%2Fb", ["/?c=/b"], ["/?to=https%3A%2F%2Fa", "/?c=%2Fb"]),
        ("Disallow: /ツ\nDisallow: /a b".encode(), ["/"], ["/%e3%83%84", "/a%20b"]),
        (b"Disallow: /%E9\nDisallow: /caf\xe9", ["/%E8", "/caf%E8"], ["/%e9", "/caf%E9"]),
        (b"Allow: /a?\nDisallow: /*b=1", ["/a?b=2"], ["/a?b=1"]),
        (b"Allow: /%61\nDisallow: /ab\nAllow: /c*\nDisallow: /cd", ["/a", "/cd"], ["/ab"]),
        (b"Disallow: page\nDisallow: http://a.test/\nDisallow:", ["/page", "/http://a.test/"], []),
        ("# a comment\u2028Disallow: /\nDisallow: /a\u00a0".encode(), ["/a"], ["/a%C2%A0"]),
        (b"Disallow /a\nDissallow: /b", ["/"], ["/a", "/b"]),
    ],
)
def test_paths_are_matched_as_rfc_9309_says(rules, allowed, refused):
    parsed = Rules(robots_text(b"User-agent: *\n" + rules))
    assert [path for path in allowed + refused if parsed.allows(normalise("http://a.test" + path))] == allowed


@pytest.mark.parametrize(
    ("lines", "allowed", "delay"),
    [
        ("User-agent: pgcrawl|Unknown: 1|Sitemap: /s|User-agent: other|Disallow: /", False, 0),
        ("User-agent: *|Crawl-delay: 1|User-agent: other|Crawl-delay: 9|Disallow: /", False, 1),
        ("User-agent: other|Crawl-delay: 9|User-agent: *|Disallow: /", False, 0),
        ("User-agent: *|User-agent: other|Disallow: /a|Crawl-delay: 2", True, 2),
        ("User-agent: *|Disallow:|User-agent: other|Disallow: /", True, 0),
        ("User-agent: pgcrawl|Allow: /|User-agent: *|Allow: /page|User-agent: pgcrawl|Disallow: /p", False, 0),
        ("User-agent: *|Disallow: /|Crawl-delay: 9|User-agent: pgcrawl", True, 0),
        ("Disallow: /|User-agent: *", True, 0),
    ],
)
def test_only_a_rule_ends_a_groups_agents_and_groups_are_merged(lines, allowed, delay):
    rules = Rules(lines.replace("|", "\n"))
    assert (rules.allows(URL), rules.crawl_delay) == (allowed, delay)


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


PATHS = st.lists(st.sampled_from("/ab*$?"), max_size=4).map(lambda pieces: "/" + "".join(pieces))


@settings(max_examples=200, derandomize=True, database=None, deadline=None)
@given(st.lists(st.tuples(st.sampled_from(["Allow", "Disallow"]), PATHS), max_size=8), st.lists(PATHS, max_size=8))
def test_the_compact_rules_decide_as_regular_expressions_do(lines, paths):
    lines = [(field, re.sub(r"\$(?!$)", "a", rule)) for field, rule in lines]
    rules = Rules("User-agent: *\n" + "".join(f"{field}: {rule}\n" for field, rule in lines))
    for path in [*paths, *(rule for _, rule in lines)]:
        matching = [
            (len(rule), field == "Allow")
            for field, rule in lines
            if re.match(rule.replace("?", r"\?").replace("*", ".*"), path)
        ]
        assert rules.allows(normalise("http://a.test" + path)) == max(matching, default=(0, True))[1]


def test_the_large_files_of_many_sites_are_each_parsed_once():
    files = ["User-agent: *\n" + "".join(f"Disallow: /{site}/{n}\n" for n in range(300)) for site in range(200)]
    parsed = [parse_rules(content) for content in files]
    assert all(parse_rules(content) is rules for content, rules in zip(files, parsed, strict=True))


@pytest.mark.parametrize(
    ("agent", "refused"),
    [
        ("Mozilla/5.0 (compatible; Shop2Bot/1.0)", "/shop"),
        ("shop2bot-images", "/images"),
        ("workshop2bot", "/all"),
        (None, "/own"),
    ],
)
def test_a_crawl_with_an_agent_of_its_own_obeys_the_longest_name_in_it(agent, refused):
    groups = {"*": "/all", "pgcrawl": "/own", "shop2bot/1.0": "/shop", "shop2bot-images": "/images"}
    rules = parse_rules("".join(f"User-agent: {name}\nDisallow: {path}\n" for name, path in groups.items()), agent)
    assert [path for path in groups.values() if not rules.allows(normalise(f"http://a.test{path}"))] == [refused]
