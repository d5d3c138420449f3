import gzip
import threading

import pytest

from tests.support.sites import in_turn, page, redirect, robots, site, tree
from tests.support.waiting import until
from tests.support.web import Reply

NOFOLLOW = '<meta name="robots" content="nofollow">'


def urlset(*urls):
    return "<urlset>" + "".join(f"<url><loc>{url}</loc></url>" for url in urls) + "</urlset>"


@pytest.mark.parametrize(
    ("location", "path"),
    [
        ("next", "/dir/next"),
        ("?a", "/dir/?a"),
        ("/n#top", "/n"),
        ("/a b", "/a%20b"),
        ("/\xc3\xa9\xe9", "/%C3%A9%E9"),
        ("//HOST/n", "/n"),
    ],
)
def test_every_form_of_location(fleet, serve, location, path):
    web = serve(site({"/dir/": lambda request: redirect(location.replace("HOST", request.headers["host"]))}))
    fleet.crawl(web.url("/dir/")).finish()
    assert web.paths == ["/dir/", path]


def test_a_location_that_is_no_url_is_explained(fleet, serve):
    web = serve(site({"/": redirect("http://[x")}))
    [row] = fleet.crawl(web.url()).finish().rows().values()
    assert (row.state, row.detail) == ("done", "its Location cannot be followed")


def test_a_prompt_refresh_is_a_redirect_and_a_slow_one_a_link(fleet, serve):
    replies = {
        "/": Reply(headers={"Refresh": "0; url=/second"}),
        "/second": Reply(
            '<meta http-equiv=refresh content="1;URL=/third"><noscript><meta http-equiv=refresh content="0;/plain">'
        ),
        "/third": Reply('<meta http-equiv=refresh content="60; url=/later"><meta http-equiv=refresh content="0">'),
    }
    web = serve(site(replies))
    depths = {url: row.depth for url, row in fleet.crawl(web.url()).finish().rows("pages").items()}
    assert depths == {web.url(path): 0 for path in replies} | {web.url("/plain"): 1, web.url("/later"): 1}


def test_a_nofollow_link_is_fetched_only_if_another_page_has_it_too(fleet, serve):
    release = threading.Event()
    replies = {
        "/": page("/meta", "/header", "/late"),
        "/meta": Reply(NOFOLLOW + "<a href=/shunned><a href=/shared>"),
        "/header": Reply("<a href=/hidden>", headers={"X-Robots-Tag": "noindex, nofollow"}),
        "/late": Reply("<a href=/shared>", until=release),
    }
    web = serve(site(replies))
    crawl = fleet.crawl(web.url())
    until(lambda: crawl.outcomes().get(web.url("/shared")) == "nofollow")
    release.set()
    crawl.finish()
    fleet.pgcrawl("crawl", "--name", crawl.name)
    assert [crawl.outcomes()[web.url(path)] for path in ("/shunned", "/hidden", "/shared")] == [
        "nofollow",
        "nofollow",
        "done",
    ]


def test_an_owner_can_switch_robots_txt_and_nofollow_off(fleet, serve):
    rules = robots("User-agent: *\nDisallow: /\nCrawl-delay: 60")
    web = serve(site({"/robots.txt": rules, "/": Reply(NOFOLLOW + "<a href=/next>")}))
    assert fleet.crawl(web.url()).finish().outcomes() == {web.url(): "robots_disallowed"}
    assert fleet.crawl(web.url(), ignore_robots=True).finish(30).count("done") == 2
    assert [request.path for request in web.requests] == ["/robots.txt", "/", "/next"]


def test_robots_txt_is_kept_for_less_than_a_day(fleet, serve):
    replies = {"/robots.txt": robots("")}
    web = serve(site(replies, lambda _: page()))
    crawl = fleet.crawl(web.url(), started_at="2000-01-01").finish()
    replies["/robots.txt"] = robots("User-agent: *\nDisallow: /")
    for age, outcome in (("1 hour", "done"), ("23:30", "robots_disallowed")):
        fleet.sql("UPDATE engine.robots SET fetched_at = now() - %s::interval WHERE domain = %s", age, web.hosts[0])
        fleet.sql("UPDATE frontier SET state = 'pending' WHERE crawl = %s", crawl.name)
        assert crawl.finish().outcomes() == {web.url(): outcome}


def test_sitemaps_are_found_through_robots_txt_and_judged_by_content(fleet, serve):
    replies = {}
    web, elsewhere = (
        serve(site(replies, lambda _: page())),
        serve(lambda _: Reply(urlset(web.url("/far"), elsewhere.url("/no")))),
    )
    index = urlset(web.url("/index"), web.url("/packed.gz"), web.url("/moved")).replace("urlset", "sitemapindex")
    replies |= {
        "/robots.txt": robots(f"Sitemap: /index\nSitemap: {elsewhere.url('/map')}\nUser-agent: *\nDisallow: /secret"),
        "/index": Reply(index),
        "/packed.gz": Reply(gzip.compress(urlset(web.url("/a"), web.url("/secret"), web.url("/b.pdf")).encode())),
        "/moved": redirect("/list.txt"),
        "/list.txt": robots(web.url("/b")),
    }
    options = {"sitemaps": True, "exclude": ["*.pdf"], "allow_networks": ["127.0.0.0/8"], "max_depth": 1}
    outcomes = fleet.crawl(web.url(), **options).finish().outcomes()
    assert sorted(web.paths) == ["/", "/a", "/b", "/far", "/index", "/list.txt", "/moved", "/packed.gz"]
    assert (outcomes[elsewhere.url("/no")], outcomes[web.url("/secret")]) == ("out_of_scope", "robots_disallowed")


def test_a_page_that_an_index_names_does_not_escape_the_scope(fleet, serve):
    index = lambda _: Reply(urlset(web.url("/admin/")).replace("urlset", "sitemapindex"))  # noqa: E731
    web = serve(site({"/sitemap.xml": index}, lambda _: page()))
    crawl = fleet.crawl(web.url("/docs/"), sitemaps=True, scope="prefix").finish()
    assert crawl.outcomes()[web.url("/admin/")] == "out_of_scope"
    assert web.url("/admin/") not in crawl.rows("pages")


def test_a_walls_script_on_an_error_page_is_no_challenge(fleet, serve):
    busy = Reply('<script src="/_Incapsula_Resource?SWJIYLWA=1"></script>Back soon', 503)
    web = serve(site({"/": in_turn(busy, page())}))
    assert fleet.crawl(web.url()).finish().outcomes() == {web.url(): "done"}


def test_without_a_sitemap_line_the_usual_place_is_tried_but_only_when_asked(fleet, serve):
    web = serve(site({"/sitemap.xml": lambda _: Reply(urlset(web.url("/a")))}, lambda _: page()))
    assert fleet.crawl(web.url()).finish().count("done") == 1
    assert fleet.crawl(web.url(), sitemaps=True).finish().outcomes()[web.url("/a")] == "done"


def test_a_seed_may_be_the_largest_sitemap_whatever_max_bytes_says(fleet, serve):
    replies = {}
    web = serve(site(replies))
    padded = urlset(*(web.url(f"/{n}") for n in range(50_000))).replace("</url>", " " * 940 + "</url>")
    replies |= {
        "/map": Reply(padded),
        "/bomb": Reply(gzip.compress(b"<urlset>" + bytes(60 * 2**20), 1)),
        "/big": Reply(b"x" * 2 * 10**6),
    }
    crawl = fleet.crawl(*map(web.url, replies), max_depth=0, max_bytes=10**6).finish()
    assert len(padded) > 49 * 10**6
    assert crawl.count("skipped") == 50_000
    assert [crawl.outcomes()[web.url(path)] for path in replies] == ["done", "too_large", "too_large"]


def test_a_trap_ends_with_a_reason_across_turns_unless_traps_are_allowed(fleet, serve):
    def endless(request):
        number = int(request.path.partition("=")[2] or 0)
        if number == 60 and len(web.pages) < 100:
            fleet.sql("UPDATE crawls SET state = 'paused' WHERE state = 'running'")
            return Reply(f"<p>Page {number}<a href='?page=61'>next</a>", until=paused)
        return Reply(f"<p>Page {number}<a href='?page={number + 1}'>next</a>")

    paused, web = threading.Event(), serve(endless)
    crawl = fleet.crawl(web.url())
    until(lambda: crawl.state == "paused")
    paused.set()
    until(lambda: not crawl.turns)
    fleet.sql("UPDATE crawls SET state = 'running' WHERE name = %s", crawl.name)
    [trap] = [row for row in crawl.finish().rows().values() if row.state == "skipped"]
    assert (trap.reason, trap.url) == ("trap", web.url("/?page=103"))
    assert "had nothing new" in trap.detail
    assert fleet.crawl(web.url(), allow_traps=True, max_pages=150).finish().count("done") == 150


def test_ignored_parameters_merge_urls_and_why_knows_it(fleet, serve):
    replies = {"/": page("/a?utm_source=x", "/a?utm_source=y", "/a", "/b"), "/b": redirect("/b?sid=1")}
    web = serve(site(replies, lambda _: page(title="Content")))
    fleet.pgcrawl("crawl", web.url(), "--rate-limit", 0, "--ignore-tracking", "--ignore-param", "sid")
    assert sorted(web.paths) == ["/", "/a?utm_source=x", "/b", "/b?sid=1"]
    assert "HTTP 200" in fleet.pgcrawl("why", web.url("/a?gclid=1")).stdout


def test_a_bare_domain_is_tried_over_https_and_then_over_http(fleet, serve, serve_tls):
    secure, plain = serve_tls(tree(3))[0], serve(tree(3))
    crawl = fleet.crawl(*(f"{web.hosts[0]}:{web.port}" for web in (secure, plain)), timeout=2).finish()
    expected = {web.url(path): "done" for web in (secure, plain) for path in ("/", "/1", "/2")}
    assert crawl.outcomes() == expected | {plain.url().replace("http", "https"): "no_https"}


def test_a_challenge_page_is_reported_and_neither_stored_nor_retried(fleet, serve):
    wall = Reply("<title>Just a moment</title><a href=/solve>", 503, {"cf-mitigated": "challenge"})
    web = serve(site({"/": wall}))
    crawl = fleet.crawl(web.url()).finish()
    assert (crawl.outcomes(), crawl.rows("pages"), web.paths) == ({web.url(): "blocked"}, {}, ["/"])
    assert fleet.sql("SELECT FROM engine.bodies WHERE crawl = %s", crawl.name) == []
