import threading

import pytest

from tests.support.sites import page, redirect, site, tree
from tests.support.waiting import until
from tests.support.web import Reply


def test_every_page_is_fetched_once_and_stored_with_its_links(fleet, serve):
    web = serve(tree(120))
    crawl = fleet.crawl(web.url()).finish()
    assert sorted(web.paths) == sorted(["/", *(f"/{n}" for n in range(1, 120))])
    stored = crawl.rows("pages")[web.url("/11")]
    assert (stored.status, stored.title, stored.depth, stored.parent) == (200, "11", 2, web.url("/1"))
    targets = fleet.sql("SELECT to_url FROM links WHERE from_url = %s", web.url("/11"))
    assert [row.to_url for row in targets] == [web.url(), *(web.url(f"/{n}") for n in range(111, 120))]


def test_spellings_of_one_url_are_one_request(fleet, serve):
    web = serve(site({"/": page("/a", "a#top", "./b/../a", " /a ", "mailto:x@example.org", "javascript:go()")}))
    assert fleet.crawl(web.url(), web.url().upper()).finish().outcomes() == {web.url(): "done", web.url("/a"): "done"}
    assert web.paths == ["/", "/a"]


def test_pages_that_link_across_domains_neither_deadlock_nor_lose_a_link(fleet, serve):
    hosts, size = 8, 60

    def mesh(request):
        number = int(request.path[1:]) if request.path[1:].isdigit() else 0
        near = [(number + step) % size for step in (1, -1, 7, -7)]
        order = range(hosts) if web.hosts.index(request.host) % 2 else reversed(range(hosts))
        return page(*(web.url(f"/{n}", host) for host in order for n in near), delay=0.02)

    web = serve(mesh, hosts)
    crawl = fleet.crawl(*(web.url("/0", host) for host in range(hosts)), concurrency=4).finish()
    assert crawl.count("done") == len(web.pages) == hosts * size
    assert fleet.value("SELECT count(*) FROM links WHERE crawl = %s", crawl.name) == hosts * size * hosts * 4
    assert fleet.value("SELECT count(DISTINCT worker) FROM engine.fetches WHERE crawl = %s", crawl.name) == 2
    assert not any("deadlock" in process.log.read_text() for process in (fleet.beat, *fleet.workers))


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, ["done", "done", "done", "out_of_scope"]),
        ({"scope": "prefix"}, ["done", "done", "out_of_scope", "out_of_scope"]),
        ({"scope": "any", "allow_networks": ["127.0.0.0/8"]}, ["done", "done", "done", "done"]),
        ({"scope": "any"}, ["done", "done", "done", "address_refused"]),
        ({"exclude": ["*.pdf"]}, ["done", "excluded", "done", "out_of_scope"]),
        ({"include": ["/docs/*"]}, ["done", "done", "not_included", "out_of_scope"]),
        ({"max_depth": 0}, ["max_depth", "max_depth", "max_depth", "out_of_scope"]),
    ],
)
def test_each_link_is_fetched_or_has_its_reason(fleet, serve, options, expected):
    web = serve(site({"/docs/": lambda _: page(*links)}), 2)
    links = [web.url("/docs/a"), web.url("/docs/b.pdf"), web.url("/blog"), web.url("/", 1)]
    outcomes = fleet.crawl(web.url("/docs/"), **options).finish().outcomes()
    assert [outcomes[link] for link in links] == expected
    assert len(web.pages) == 1 + expected.count("done")


@pytest.mark.parametrize("scope", ["host", "prefix", "subdomains"])
def test_a_link_that_was_out_of_scope_is_fetched_once_a_seed_covers_it(fleet, serve, scope):
    web = serve(site({"/": lambda _: page(web.url("/docs/deep", 1), web.url("/docs-old", 1))}), 2)
    crawl = fleet.crawl(web.url(), scope=scope).finish()
    assert crawl.outcomes()[web.url("/docs/deep", 1)] == "out_of_scope"
    # The URL that is not yet due keeps the crawl from ever being idle.
    statement = "INSERT INTO frontier (crawl, url, due_at) VALUES (%s, %s, now() + '1 day'), (%s, %s, NULL)"
    fleet.sql(statement, crawl.name, web.url("/tomorrow"), crawl.name, web.url("/docs/", 1))
    until(lambda: crawl.outcomes()[web.url("/docs/deep", 1)] == "done")
    assert (crawl.outcomes()[web.url("/docs-old", 1)] == "out_of_scope") == (scope == "prefix")


def test_a_shorter_path_found_late_brings_pages_back_within_max_depth(fleet, serve):
    release = threading.Event()
    slow = Reply('<a href="/c">', until=release)
    chain = {"/a": page("/b"), "/b": page("/c"), "/c": page("/d"), "/d": page("/e")}
    web = serve(site({"/": page("/slow", "/a"), "/slow": slow} | chain))
    crawl = fleet.crawl(web.url(), max_depth=3)
    until(lambda: crawl.outcomes().get(web.url("/d")) == "max_depth")
    release.set()
    outcomes = crawl.finish().outcomes()
    assert (outcomes[web.url("/d")], outcomes[web.url("/e")]) == ("done", "max_depth")
    assert web.paths.count("/c") == 1


def test_a_redirect_is_stored_and_its_target_keeps_the_depth(fleet, serve):
    web = serve(site({"/": page("/old"), "/old": redirect("/new", 301), "/new": page(title="New")}))
    pages = fleet.crawl(web.url(), max_depth=1).finish().rows("pages")
    assert (pages[web.url("/old")].status, pages[web.url("/old")].location) == (301, web.url("/new"))
    assert (pages[web.url("/new")].title, pages[web.url("/new")].depth) == ("New", 1)


def test_only_a_seeds_redirect_extends_the_scope(fleet, serve):
    replies = {}
    web = serve(site(replies), 3)
    replies |= {"/": redirect(web.url("/home", 1)), "/home": page("/a"), "/a": redirect(web.url("/b", 2))}
    outcomes = fleet.crawl(web.url(), allow_networks=["127.0.0.0/8"]).finish().outcomes()
    assert (outcomes[web.url("/a", 1)], outcomes[web.url("/b", 2)]) == ("done", "out_of_scope")


def test_a_redirect_cannot_lead_to_a_private_address(fleet, serve):
    private = serve(tree(1))
    web = serve(site({"/": redirect(private.url())}))
    assert fleet.crawl(web.url()).finish().outcomes()[private.url()] == "address_refused"
    assert private.requests == []


def test_redirects_end_whether_they_loop_or_go_on_for_ever(fleet, serve):
    web = serve(site({"/a": redirect("/b"), "/b": redirect("/a")}, lambda request: redirect(request.path + "x")))
    outcomes = fleet.crawl(web.url("/a"), web.url("/x")).finish().outcomes()
    unusual = {url: outcome for url, outcome in outcomes.items() if outcome != "done"}
    assert unusual == {web.url("/a"): "redirect_loop", web.url("/" + "x" * 22): "too_many_redirects"}
    assert web.paths.count("/a") == 1


def test_a_seeds_redirects_extend_the_scope_although_another_site_found_them_first(fleet, serve):
    release, replies = threading.Event(), {}
    web = serve(site(replies, lambda _: page()), 3)
    replies["/start"], replies["/en"] = page(web.url("/en", 1)), redirect(web.url("/home", 2))
    replies["/late"], replies["/home"] = Reply(status=302, headers={"Location": "/en"}, until=release), page("/inside")
    crawl = fleet.crawl(web.url("/start"), web.url("/late", 1), allow_networks=["127.0.0.0/8"])
    until(lambda: crawl.outcomes().get(web.url("/home", 2)) == "out_of_scope")
    release.set()
    assert crawl.finish().outcomes()[web.url("/inside", 2)] == "done"


def test_a_page_with_more_links_than_one_commit_takes_loses_none(fleet, serve):
    web = serve(site({"/": page(*(f"/{n}" for n in range(7000)))}))
    assert len(fleet.crawl(web.url(), max_depth=0).finish().rows()) == 7001


def test_an_error_page_is_stored_but_its_links_are_not_followed(fleet, serve):
    web = serve(lambda _: Reply('<a href="deeper/">', 404))
    assert [row.status for row in fleet.crawl(web.url()).finish().rows("pages").values()] == [404]
