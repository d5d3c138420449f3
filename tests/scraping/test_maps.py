import gzip
import threading

import pytest
import requests
from firecrawl import Firecrawl

from pgcrawl.scraping.map_parsing import MapOptions, Section
from pgcrawl.scraping.mapping import MOST_PAGES
from tasks.policy.urls import normalise
from tests.scraping.conftest import KEY, SLOTS
from tests.support.sites import gaps, page, redirect, robots, site, tree
from tests.support.waiting import until
from tests.support.web import Reply


def urlset(*urls, root="urlset"):
    return f"<?xml version='1.0'?><{root}>" + "".join(f"<url><loc>{url}</loc></url>" for url in urls) + f"</{root}>"


@pytest.fixture
def paths_in(ask):
    def mapped(web, path="/", **options):
        answer = ask("/v1/map", url=web.url(path), **options).json()
        return [url.removeprefix(web.url("")) for url in answer["links"]], answer.get("warning")

    return mapped


def test_firecrawls_client_gets_what_sitemaps_and_links_name(server, paths_in, serve):
    web = serve(site(replies := {}), 2)
    listed = [web.url(path) for path in ("/blog/moles?from=map", "/blog/garden-moles", "/private/a", "/blog-roll")]
    replies |= {
        "/robots.txt": robots("User-agent: *\nDisallow: /private\nSitemap: /index.xml\nSitemap: /gone.xml"),
        "/index.xml": Reply(urlset("/moved.xml", "/index.xml", web.url("/other.xml", 1), root="sitemapindex")),
        "/moved.xml": redirect("/posts.xml.gz"),
        "/posts.xml.gz": Reply(gzip.compress(urlset(*listed, web.url("/foreign", 1)).encode())),
        "/": page("/about#team", "/dead", "/private/b", "/a.pdf", web.url("/out", 1), "/blog/moles", title="Home"),
        "/about": Reply("<title>About</title><meta name=description content='Who we are'><a href=/x7>Our garden</a>"),
        "/x7": page(),
        "/blog": page("/about", "/blog/new"),
        "/blog/new": page(),
    }
    client = Firecrawl(api_key=KEY, api_url=server.url)
    links = {link.url.removeprefix(web.url("")): link for link in client.map(web.url()).links}
    in_sitemap = ["/blog/moles", "/blog/garden-moles", "/blog-roll"]
    assert set(links) == {"/", "/about", "/a.pdf", "/x7", *in_sitemap}
    assert (links["/"].title, links["/about"].description, links["/a.pdf"].title) == ("Home", "Who we are", None)
    assert {request.host for request in web.requests} == {web.hosts[0]}
    assert not {"/a.pdf", "/private/b", "/blog/moles"} & set(web.paths)

    assert client.v1.map_url(web.url(), sitemap_only=True).links == list(map(web.url, in_sitemap))
    assert "/blog-roll" not in paths_in(web, ignoreSitemap=True)[0]
    assert paths_in(web, sitemap="only", ignoreQueryParameters=False)[0][0] == "/blog/moles?from=map"
    assert paths_in(web, "/blog")[0] == ["/blog", "/blog/new", *in_sitemap[:2]]
    assert paths_in(web, "/posts.xml.gz")[0] == in_sitemap
    assert paths_in(web, search="Garden moles")[0] == ["/blog/garden-moles", "/blog/moles", "/x7"]
    assert paths_in(web, search="Garden moles", limit=1)[0] == ["/blog/garden-moles"]
    assert paths_in(web, search="127")[0] == [], "every URL has the host's name"
    assert "gone.xml could not be read" in paths_in(web)[1]


def test_a_site_without_a_sitemap_is_mapped_by_its_links_within_bounds(fleet, paths_in, serve):
    small = serve(site({"/": redirect("/0")}, tree(30)))
    paths, warning = paths_in(small)
    assert (set(paths), warning) == ({"/", *(f"/{number}" for number in range(30))}, None)

    endless = serve(tree(10**9))
    paths, warning = paths_in(endless)
    assert (len(paths), len(endless.pages) <= MOST_PAGES + 2, "cut short" in warning) == (
        10 * MOST_PAGES + 1,
        True,
        True,
    )

    fleet.sql("INSERT INTO domains (name, rate_limit) VALUES (%s, '10/s')", (paced := serve(tree(10**9))).hosts[0])
    paths, warning = paths_in(paced, limit=25, sitemap="skip")
    assert (len(paths), paced.paths, "more than these 25" in warning) == (25, ["/", "/1", "/2"], True)
    assert sum(gaps(paced.pages)) > 0.1


def test_a_map_that_runs_out_of_time_gives_what_it_has(paths_in, serve):
    web = serve(site({"/sitemap.xml": Reply(status=429, headers={"Retry-After": "500"})}, tree(100)))
    paths, warning = paths_in(web, timeout=200_000)
    assert (len(paths), "the timeout left no time" in warning) == (11, True)


def test_a_sitemap_that_inflates_without_end_costs_only_itself(paths_in, serve):
    bomb = gzip.compress(b"<urlset>") + gzip.compress(b" " * 10**6) * 60
    web = serve(site({"/robots.txt": robots("Sitemap: /bomb"), "/bomb": Reply(bomb)}, tree(3)))
    paths, warning = paths_in(web)
    assert (paths, "/bomb could not be read" in warning) == (["/", "/1", "/2"], True)


def test_a_map_is_refused_as_a_scrape_is(server, ask, serve):
    def code(url, **options):
        return ask("/v2/map", url=url, **options).json().get("code")

    closed = serve(site({"/robots.txt": robots("User-agent: *\nDisallow: /")}, tree(3)))
    assert (code(closed.url()), closed.pages) == ("robots_disallowed", [])
    assert code(server.url) == "address_refused"
    for wrong in ({"limit": 0}, {"ignoreSitemap": True, "sitemapOnly": True}, {"location": {"country": "DE"}}):
        assert code(closed.url(), **wrong) == "bad_request"
    assert requests.post(f"{server.url}/v2/map", json={"url": closed.url()}).status_code == 401

    held = serve(site({"/": Reply(until=(release := threading.Event()))}))
    maps = [threading.Thread(target=code, args=[held.url()]) for _ in range(SLOTS)]
    for one in maps:
        one.start()
    until(lambda: len(held.pages) == SLOTS)
    assert code(held.url()) == "no_slot"
    release.set()
    for one in maps:
        one.join()


@pytest.mark.parametrize(
    ("url", "with_subdomains", "without"),
    [
        ("http://www.example.com/docs", True, True),
        ("https://api.example.com/docs/a", True, False),
        ("https://badexample.com/docs/", False, False),
        ("https://example.com/docs-old", False, False),
        ("https://example.com:8443/docs/", False, False),
    ],
)
def test_a_map_keeps_to_its_host_port_and_folder(url, with_subdomains, without):
    sections = (Section("example.com", "", "/docs/"),)
    covered = [MapOptions(subdomains=own, sections=sections).covers(normalise(url)) for own in (True, False)]
    assert covered == [with_subdomains, without]
