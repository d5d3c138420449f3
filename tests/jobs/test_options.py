"""Firecrawl's options, judged by the documents that a job gives."""

import threading

import pytest

from tests.jobs.api import name_of, paths
from tests.support.documents import PICTURE, SENTENCE, docx
from tests.support.sites import gaps, most_at_once, page, redirect, robots, site, tree
from tests.support.waiting import until
from tests.support.web import Reply


def sitemap(*links):
    def answer(request):
        entries = "".join(f"<url><loc>http://{request.headers['host']}{link}</loc></url>" for link in links)
        return Reply(f"<urlset>{entries}</urlset>", headers={"Content-Type": "application/xml"})

    return answer


MANUAL = {
    "/": page("/docs", "/about"),
    "/about": page(),
    "/docs": page("/", "/docs-old", "/docs/a", "/docs/a/", "/docs/b?x=1", "/docs/b?x=2", "/docs/logo.png"),
    "/docs-old": page(),
    "/docs/a": page("/docs/a/deep"),
    "/docs/a/": page("/docs/a/deep"),
    "/docs/a/deep": page(),
    "/docs/b?x=1": page(),
    "/docs/b?x=2": page(),
    "/docs/listed": page("/docs/behind"),
    "/docs/behind": page(),
    "/docs/beside": page(),
    "/sitemap.xml": sitemap("/docs/listed", "/about"),
    "/docs/sitemap.xml": sitemap("/docs/beside"),
}
LINKED = ["/docs", "/docs/a", "/docs/a/deep", "/docs/b?x=1", "/docs/b?x=2"]
SKIP = {"sitemap": "skip"}
CASES = [
    ({}, [*LINKED, "/docs/behind", "/docs/beside", "/docs/listed"]),
    (SKIP, LINKED),
    ({"sitemap": "only"}, ["/docs", "/docs/beside", "/docs/listed"]),
    (SKIP | {"crawlEntireDomain": True}, [*LINKED, "/", "/about", "/docs-old"]),
    (SKIP | {"allowSubdomains": True}, LINKED),
    (SKIP | {"excludePaths": ["deep$", "^/docs/b$"]}, ["/docs", "/docs/a"]),
    (SKIP | {"includePaths": ["^/docs/a"]}, ["/docs/a", "/docs/a/deep"]),
    (SKIP | {"excludePaths": [r"^http://.*x=2", "/a"], "regexOnFullURL": True}, ["/docs", "/docs/b?x=1"]),
    (SKIP | {"maxDiscoveryDepth": 1, "ignoreQueryParameters": True}, ["/docs", "/docs/a", "/docs/b?x=1"]),
    ({"maxDiscoveryDepth": 0}, ["/docs"]),
    (SKIP | {"deduplicateSimilarURLs": False}, [*LINKED, "/docs/a"]),
    ({"ignoreSitemap": True, "maxDepth": 1}, ["/docs", "/docs/a", "/docs/b?x=1", "/docs/b?x=2"]),
]


def test_each_option_chooses_the_pages_that_it_does_in_firecrawl(api, serve):
    web = serve(site(MANUAL), hosts=len(CASES))
    jobs = [api.start(url=web.url("/docs", host), **options) for host, (options, _) in enumerate(CASES)]
    for job, (options, expected) in zip(jobs, CASES, strict=True):
        assert sorted(path.rstrip("/") or "/" for path in paths(api.finish(job))) == sorted(expected), options
    assert "/docs/logo.png" not in web.paths


def test_why_explains_what_a_pattern_skips_and_no_pattern_takes_long(api, running_cluster, serve):
    endless = "/" + "a" * 60 + "!"
    web = serve(site({"/": page("/private/1", "/other", endless, "/aaa"), "/aaa": page()}))
    assert api.crawled(web.url(), includePaths=["^/(a+)+$", "^/$"], excludePaths=["^/priv"]) == ["/", "/aaa"]
    assert "excluded" in running_cluster.pgcrawl("why", web.url("/private/1")).stdout
    assert "not_included" in running_cluster.pgcrawl("why", web.url(endless)).stdout


@pytest.mark.parametrize("limit", [1, 7])
def test_the_limit_counts_neither_sitemaps_nor_redirects_nor_copies(api, serve, limit):
    replies = {"/": redirect("/home"), "/home": page("/home/"), "/home/": page()}
    replies["/sitemap.xml"] = sitemap(*(f"/old/{n}" for n in range(300)))
    web = serve(site(replies, lambda to: redirect(to.path.replace("old", "new")) if "old" in to.path else page()))
    found = api.finish(api.start(url=web.url(), limit=limit))
    assert len(set(paths(found))) == len(found["data"]) == limit
    assert ("/home" in paths(found), "/" in paths(found, "sourceURL")) == (True, True)
    assert len(web.pages) < 100


def test_a_page_that_a_missing_sitemap_redirects_to_is_not_lost(api, serve):
    home = Reply(page("/start").body, until=threading.Event())
    web = serve(site({"/": home, "/sitemap.xml": redirect("/start"), "/start": page()}))
    job = api.start(url=web.url())
    until(lambda: "/start" in web.paths)
    home.until.set()
    assert paths(api.finish(job)) == ["/", "/start"]


def test_an_external_page_is_fetched_but_not_followed(api, serve):
    other = serve(site({"/far": page("/further"), "/further": page()}))
    web = serve(site({"/": page(other.url("/far"))}))
    jobs = [api.start(url=web.url(), allowExternalLinks=allowed, sitemap="skip") for allowed in (False, True)]
    assert [paths(api.finish(job)) for job in jobs] == [["/"], ["/", "/far"]]
    assert other.paths == ["/far"]


def test_delay_and_headers_hold_for_every_request(api, serve):
    web = serve(tree(4))
    api.crawled(web.url(), delay=0.3, sitemap="skip", scrapeOptions={"headers": {"X-Token": "1"}})
    assert {request.headers["x-token"] for request in web.pages} == {"1"}
    assert most_at_once(web.pages) == 1 and sum(gaps(web.pages)) > 0.5


def test_a_batch_answers_for_each_url_and_a_bad_page_costs_no_other(api, serve):
    replies = {
        "/robots.txt": robots("User-agent: *\nDisallow: /secret"),
        "/": page("/linked"),
        "/one": redirect("/"),
        "/loop": redirect("/loop"),
        "/report": Reply(docx(), headers={"Content-Type": "application/octet-stream"}),
        "/picture": Reply(PICTURE, headers={"Content-Type": "image/png"}),
        "/torn": Reply(b"%PDF-1.4 torn", headers={"Content-Type": "application/pdf"}),
    }
    web = serve(site(replies))
    urls = [web.url(path) for path in ("", "/one", "/report", "/gone", "/loop", "/picture", "/torn", "/secret")]
    started = api.call("POST", "/v2/batch/scrape", {"urls": [*urls, "no url", api.url]}).json()
    assert started["invalidURLs"] == ["no url", api.url]
    found = api.finish(job := started["url"])
    documents = {document["metadata"]["sourceURL"]: document for document in found["data"]}
    assert {url: one["metadata"]["statusCode"] for url, one in documents.items()} == dict(
        zip(urls, [200, 200, 200, 404], strict=False)
    )
    assert SENTENCE in documents[urls[2]]["markdown"] and "/linked" not in web.paths
    errors = api.get(f"{job}/errors")
    codes = {one["url"]: one["code"] for one in errors["errors"]}
    assert codes == dict(zip(urls[4:], ["redirect_loop", "not_text", "damaged"], strict=False))
    assert errors["robotsBlocked"] == urls[-1:] and "failed: 3" in found["warning"]

    more = {"urls": [web.url("/more?"), urls[1]], "appendToId": name_of(job)}
    assert api.call("POST", "/v2/batch/scrape", more | {"formats": ["html"]}).status_code == 400
    assert api.start("/v2/batch/scrape", **more) == job
    *earlier, added = api.finish(job)["data"]
    assert (earlier, added["metadata"]["sourceURL"]) == (found["data"], web.url("/more?"))


def test_what_cannot_be_honoured_is_named(api, serve):
    web = serve(tree(1))
    wrong = [
        ({"prompt": "only the blog"}, "prompt"),
        ({"ignoreRobotsTxt": True}, "ignoreRobotsTxt"),
        ({"zeroDataRetention": True}, "zeroDataRetention"),
        ({"includePaths": ["ok", "(?=x)"]}, "includePaths.1"),
        ({"excludePaths": ["((a{999}){999}){999}"]}, "excludePaths.0"),
        ({"limit": 50_001}, "50000"),
        ({"delay": 61}, "delay"),
        ({"scrapeOptions": {"formats": ["json"]}}, "scrapeOptions.formats"),
        ({"scrapeOptions": {"headers": {"X.Y": "1"}}}, "'X.Y'"),
        ({"scrapeOptions": {"headers": {"X-Name": "Zoë"}}}, "'X-Name'"),
        ({"scrapeOptions": {"parsers": [{"type": "pdf", "mode": "ocr"}]}}, "ocr"),
        ({"webhook": api.url}, "not public"),
        ({"webhook": {"url": web.url(), "headers": {"A": "b\r\nC: d"}}}, "webhook.headers"),
        ({"webhook": {"url": web.url(), "metadata": {"n": 2**70}}}, "64 bits"),
        ({"url": api.url}, "not public"),
        ({"url": web.url("/\0")}, "control character"),
        ({"includePaths": ["\0"]}, "refused"),
    ]
    for options, named in wrong:
        answer = api.call("POST", "/v2/crawl", {"url": web.url()} | options)
        assert (answer.status_code, named in answer.json()["error"]) == (400, True), answer.text
    for path, urls in [("/v1", [web.url(), "no url"]), ("/v2", ["no url"]), ("/v2", [web.url()] * 50_001)]:
        assert api.call("POST", f"{path}/batch/scrape", {"urls": urls}).status_code == 400
    with_picture = {"urls": [web.url()], "formats": ["screenshot"]}
    assert api.call("POST", "/v2/batch/scrape", with_picture).json()["code"] == "no_browser"
    assert [api.call("GET", f"/v2/crawl/{job}").status_code for job in ("default", "%00")] == [404, 404]
    assert web.requests == []


def test_a_job_that_is_not_to_be_cached_answers_no_scrape(api, serve):
    web, uncached = serve(site({"/": Reply("<p>Text")}), hosts=3), {"storeInCache": False}
    jobs = [
        api.start("/v2/batch/scrape", urls=web.homes[:1]),
        api.start("/v2/batch/scrape", urls=web.homes[1:2], **uncached),
        api.start(url=web.homes[2], sitemap="skip", scrapeOptions=uncached),
    ]
    for job in jobs:
        api.finish(job)
    scraped = [api.call("POST", "/v2/scrape", {"url": url, "maxAge": 10**7}).json() for url in web.homes]
    assert [one["data"]["metadata"]["cacheState"] for one in scraped] == ["hit", "miss", "miss"]


def test_only_who_knows_a_batchs_headers_may_send_them_to_another_site(api, serve):
    web, secret = serve(site({"/": page()}), hosts=2), {"headers": {"X-Token": "1"}}
    job = api.start("/v2/batch/scrape", urls=web.homes[:1], **secret)
    more = {"urls": web.homes[1:], "appendToId": name_of(job)}
    assert api.call("POST", "/v2/batch/scrape", more).status_code == 400
    api.start("/v2/batch/scrape", **more, **secret)
    assert len(api.finish(job)["data"]) == 2
    assert [request.headers["x-token"] for request in web.pages] == ["1", "1"]


def test_each_way_to_name_a_parser_is_accepted(api, serve):
    web = serve(site({"/": page()}))
    for options in (
        {"parsers": []},
        {"parsers": [{"type": "pdf", "mode": "fast", "maxPages": 2}]},
        {"parsePDF": False},
    ):
        assert api.call("POST", "/v2/scrape", {"url": web.url()} | options).ok, options
