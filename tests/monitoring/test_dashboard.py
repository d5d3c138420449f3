"""The page in Chromium, on a cluster that crawls."""

import csv
import re
import zipfile
from pathlib import Path
from types import SimpleNamespace
from urllib.parse import quote

import pytest
import requests
from playwright.sync_api import expect, sync_playwright

from models.reasons import EXPLANATIONS
from pgcrawl.status import bottleneck
from tests.monitoring.described import undescribed
from tests.support.monitoring import KEY, WITH_KEY
from tests.support.sites import gaps, page, site, tree
from tests.support.waiting import until
from tests.support.web import Reply

expect.set_options(timeout=60_000)
PHONE = {"viewport": {"width": 360, "height": 740}, "is_mobile": True, "has_touch": True}


@pytest.fixture(scope="module")
def browser(chromium):
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium)


@pytest.fixture
def tab(browser, fleet, request):
    """Whatever the test does, no script may fail, nothing may be loaded from elsewhere, and no URL may hold the key."""
    own, faults = browser.new_page(**getattr(request, "param", {})), []
    own.set_default_timeout(60_000)
    own.on("pageerror", lambda error: faults.append(error))
    own.on("console", lambda line: "Content Security Policy" in line.text and faults.append(line.text))
    own.on(
        "request", lambda sent: (sent.url.startswith(fleet.server.url) and KEY not in sent.url) or faults.append(sent)
    )
    own.goto(fleet.server.url)
    yield own
    own.close()
    assert faults == []


def enter(tab, key=KEY):
    tab.get_by_label("PGCRAWL_API_KEY").fill(key)
    tab.keyboard.press("Enter")


def fill(tab, fields):
    for label, text in fields.items():
        tab.get_by_label(label, exact=True).fill(text)


def press(scope, name):
    scope.get_by_role("button", name=name, exact=True).click()


def follow(scope, name):
    scope.get_by_role("link", name=name, exact=True).click()


def look_up(tab, text):
    tab.get_by_label("A URL, or words to search for").fill(text)
    tab.keyboard.press("Enter")


def row(tab, section, text):
    return tab.locator(f"#{section} tr", has=tab.get_by_text(text, exact=True))


def download(tab):
    with tab.expect_download() as started:
        press(tab, "Download")
    assert KEY not in started.value.url
    return started.value


def post(fleet, path, **body):
    return requests.post(f"{fleet.server.url}/api/{path}", json=body, headers=WITH_KEY)


def test_a_crawl_is_started_understood_read_downloaded_and_deleted(fleet, serve, tab):
    article = Reply("<title>Quince</title><h1>Quince</h1><p>Pick them <b>late</b>, after <a href='/pear'>pears</a>.")
    replies = {"/": page("/quince", "/gone", "/large", "/old/1"), "/quince": article, "/pear": page(title="Pear")}
    web = serve(site(replies | {"/large": (large := Reply(headers={"Content-Length": str(10**9)}))}))
    enter(tab, "guess")
    expect(tab.get_by_text("That key is wrong")).to_be_visible()
    enter(tab)
    follow(tab, "New crawl")
    tab.get_by_text("Paths and sitemaps").click()
    fill(tab, {"URLs": f"{web.url()} {web.url('/pear')}", "Name": "fruit", "Page limit": "50", "Rate": "fast"})
    fill(tab, {"Skip paths like": "/old/*"})
    tab.get_by_label("Follow links within").select_option("subdomains")
    press(tab, "Start crawl")
    expect(tab.get_by_text("'fast' is not a rate")).to_be_visible()
    fill(tab, {"Rate": "90 per second"})
    press(tab, "Start crawl")
    expect(tab.locator("h1")).to_have_text("fruitfinished")
    stored = fleet.sql("SELECT scope, max_pages, rate_limit, render FROM crawls WHERE name = 'fruit'")
    assert stored == [("subdomains", 50, "90/s", "never")]

    urls = tab.locator("#urls tbody a")
    expect(urls).to_have_count(6)
    tab.get_by_label("Any status").select_option("4xx")
    expect(urls).to_have_text([web.url("/gone")])
    tab.locator("#reasons").get_by_text("too_large").click()
    tab.reload()
    expect(urls).to_have_text([web.url("/large")])
    urls.click()
    expect(tab.locator("#history")).to_contain_text("the body is larger than the size limit")
    expect(tab.locator("#history")).to_contain_text(f"Found on {web.url()}")
    tab.go_back()
    large.headers.clear()
    press(tab, "Retry failed")
    expect(tab.locator("#urls")).to_have_text("No URL matches")
    until(lambda: fleet.value("SELECT state FROM frontier WHERE url = %s", web.url("/large")) == "done")

    look_up(tab, web.url("/quince").removeprefix("http://"))
    follow(tab, web.url("/quince"))
    expect(tab.locator(".markdown strong")).to_have_text("late")
    follow(tab, "pears")
    expect(tab.locator("#page > h2")).to_have_text("Pear")

    follow(tab.locator(".crumbs"), "fruit")
    follow(tab, "Download")
    saved = download(tab)
    with zipfile.ZipFile(saved.path()) as archive:
        assert b"Pick them **late**" in archive.read(next(name for name in archive.namelist() if "quince" in name))
    assert saved.suggested_filename == "fruit-markdown.zip"
    tab.get_by_text("CSV", exact=True).click()
    tab.get_by_label("markdown", exact=True).check()
    table = Path(download(tab).path()).read_text()
    assert table.startswith("\N{BYTE ORDER MARK}url,")
    records = {one["url"]: one for one in csv.DictReader(table[1:].splitlines(True))}
    assert records[web.url("/gone")]["status"] == "404" and "**late**" in records[web.url("/quince")]["markdown"]

    press(tab, "Run again")
    fill(tab, {"Page limit": ""})
    press(tab, "Start run")
    until(lambda: web.paths.count("/quince") == 2)
    assert fleet.sql("SELECT run, max_pages, rate_limit FROM crawls WHERE name = 'fruit'") == [(2, None, "90/s")]
    press(tab, "Delete")
    press(tab, "Delete for good")
    expect(tab.locator("h1")).to_have_text("Crawls")
    assert fleet.value("SELECT count(*) FROM frontier WHERE crawl = 'fruit'") == 0


def test_rows_stay_under_the_pointer_and_a_refresh_leaves_the_user_alone(fleet, serve, tab):
    web = serve(tree(5000), 2)
    other, crawl = (fleet.crawl(home, rate_limit="5/s") for home in web.homes)
    enter(tab)
    own = row(tab, "crawls", crawl.name)
    expect(own).to_contain_text("left")
    own.hover()
    place, newer = own.bounding_box(), fleet.crawl(serve(site({})).url()).finish()
    with tab.expect_response(lambda answer: "/api/crawls" in answer.url and newer.name in answer.text()):
        own.get_by_role("button").dblclick(delay=100)
    expect(own).to_contain_text("paused")
    assert (own.bounding_box(), crawl.state, other.state) == (place, "paused", "running")
    tab.mouse.move(0, 0)
    expect(tab.locator("#crawls tbody tr").first).to_contain_text(re.compile(f"{newer.name}.*got no pages"))

    follow(tab, other.name)
    tab.locator("#progress span").first.select_text()
    selected, fetched = tab.evaluate("getSelection().toString()"), other.count("done")
    until(lambda: other.count("done") > fetched + 10)
    assert selected and tab.evaluate("getSelection().toString()") == selected
    press(tab, "Add URLs")
    tab.evaluate("getSelection().removeAllRanges()")
    fill(tab, {"URLs": web.url("/4999")})
    expect(tab.locator("#progress span").first).not_to_have_text(selected)
    expect(tab.get_by_label("URLs", exact=True)).to_have_value(web.url("/4999"))
    with tab.expect_response("**/api/seeds") as added:  # the notice is shown only for some seconds
        press(tab, "Add")
    assert added.value.json() == {"message": f"Added 1 seed to {other.name}"}
    press(tab, "Cancel")
    press(tab, "Cancel crawl")
    expect(tab.locator("h1")).to_contain_text("cancelled")


def test_a_domain_is_limited_and_paused_and_the_page_says_what_is_wrong(fleet, serve, tab):
    web = serve(tree(5000), 2)
    crawl = fleet.crawl(*web.homes, rate_limit="10/s")
    fleet.sql("""INSERT INTO engine.samples (at, version, counts)
                 VALUES (now() - interval '1 day', '0', '{"attempts:new": 1e6, "failures": 1e6}')""")
    post(fleet, "domains", name=web.hosts[0], concurrency=3).raise_for_status()
    enter(tab)
    follow(tab, "Domains")
    press(tab, "Set a domain's limits")
    fill(tab, {"Domain": web.homes[0], "Rate": "1/s"})
    press(tab, "Save")
    domain = row(tab, "domains", web.hosts[0])
    expect(domain.locator("td")).to_contain_text([web.hosts[0], "1/s", "3"])
    until(lambda: min(gaps([sent for sent in web.pages if sent.host == web.hosts[0]])[-1:], default=0) > 0.9)
    assert undescribed(fleet.server, "/api/overview") == undescribed(fleet.server, "/api/crawl", name=crawl.name) == []

    follow(tab, "Being crawled")
    press(domain, "Pause")
    expect(domain).to_contain_text("Paused")
    press(row(tab, "domains", web.hosts[1]), "Pause")
    follow(domain, crawl.name)
    expect(tab.locator("#remark")).to_have_text(" and ".join(sorted(web.hosts)) + " are paused")
    follow(tab, "Health")
    expect(tab.locator("#problems")).to_contain_text(f"URLs wait on paused domains: {min(web.hosts)}")
    expect(tab.locator("#problems")).to_contain_text("The error budget for availability is spent")
    expect(tab.locator("#status")).not_to_have_class("good")
    expect(tab.locator("#workers")).to_contain_text(f"/{fleet.workers[0].pid}")
    expect(tab.locator("#charts canvas")).to_have_count(3)
    tab.route("**/api/**", lambda route: route.abort())
    expect(tab.locator("#status")).to_contain_text("Out of date: the server does not answer")


@pytest.mark.parametrize("tab", [PHONE], indirect=True)
def test_what_a_site_wrote_stays_text_and_every_view_fits_a_phone(fleet, serve, tab):
    markup, long = "<img src=x onerror=alert(1)><b>bold</b>", "/" + "long" * 40
    escaped = markup.replace("<", "&lt;")
    body = f"""<html lang=en><title>{escaped}</title>
        <p>{"w" * 900} medlar 2 ** 3 &lt; 9 {escaped} <img src='/pixel' alt=dot>
        <a href='javascript:alert(1)'>run</a> <a href='{long}'>on</a></p><script>alert(1)</script><pre>{long}</pre>"""
    web = serve(site({"/": Reply(body)}))
    fleet.crawl(web.url(), name=markup, spider="Titles").finish()
    enter(tab)

    def shows(selector, text):
        expect(tab.locator(selector).first).to_contain_text(text)
        assert tab.locator("main img, main script, main iframe, main [href^=javascript]").count() == 0
        assert tab.evaluate("document.documentElement.scrollWidth") <= PHONE["viewport"]["width"]

    shows("#crawls", markup)
    look_up(tab, "medlars")
    shows("#hits", "medlar 2 ** 3 < 9 <img src=x")
    expect(tab.locator("#hits mark")).to_have_text("medlar")
    expect(tab.locator("#hits")).to_contain_text("ww\N{HORIZONTAL ELLIPSIS}ww")
    follow(tab, markup)
    shows(".markdown", f"medlar 2 ** 3 < 9 {markup} Image: dot")
    for name, text in {"Items": f'"title": "{markup}"', "Links": long, "Source": "<script>alert(1)</script>"}.items():
        follow(tab, name)
        shows("#page", text)
    follow(tab, "Look it up in all crawls")
    shows("#history", "HTTP 200")
    follow(tab, markup)
    shows("#urls", long)
    for name, text in {
        "Download": "Parquet",
        "Settings": "Titles",
        "Domains": "limits",
        "Health": "Objectives",
    }.items():
        follow(tab, name)
        shows("main", text)
    look_up(tab, web.url(f"{long}er"))
    shows("#history", "is in no crawl")
    assert "TrustedHTML" in tab.evaluate("try { document.body.innerHTML = '<b>' } catch (e) { e.message }")


def test_urls_and_explanations_are_written_for_someone_without_a_terminal(fleet, serve, tab):
    path, hidden = "/\u65e5\u672c \u8a9e", "/%E2%80%AE%FF%C3"  # a mark that reverses text, and bytes that are no UTF-8
    web = serve(site({"/": page(quote(path), hidden)}))
    crawl = fleet.crawl(web.url()).finish()
    enter(tab)
    follow(tab, crawl.name)
    expect(tab.locator("#urls")).to_contain_text(hidden)
    fill(tab, {"Filter by a part of the URL": path})
    expect(tab.locator("#urls tbody a")).to_have_text([web.url(path.replace(" ", "%20"))])

    texts = [*EXPLANATIONS.values(), bottleneck(None, SimpleNamespace(state="running"), [], []).explanation]
    texts.append(post(fleet, "crawls/resume", name=crawl.name).json()["message"])
    reworded = "texts => import('./static/words.js').then(words => texts.map(words.plain))"
    assert [text for text in tab.evaluate(reworded, texts) if re.search("--|`|PGCRAWL_|pgcrawl crawl", text)] == []
    assert tab.evaluate(reworded, ["http://a.test/--scope"]) == ["http://a.test/--scope"]


def test_every_route_with_data_needs_the_key(fleet):
    routes = requests.get(f"{fleet.server.url}/openapi.json").json()["paths"]
    statuses = {
        path: requests.request(method, fleet.server.url + path, json={}).status_code
        for path in routes
        for method in routes[path]
    }
    assert {path for path, status in statuses.items() if status != 401} == {"/healthz", "/readyz"}
    assert "/api/seeds" in statuses


def test_seeds_from_the_web_get_none_of_the_operators_trust(fleet, serve):
    web = serve(site({"/": page()}), 2)
    for url in ("http://127.0.0.1:1/", "http://localhost:1/", "http://2130706433:1/"):
        assert "is not public" in post(fleet, "seeds", crawl="unborn", urls=[web.url(), url]).json()["error"]
    assert fleet.value("SELECT count(*) FROM frontier WHERE crawl = 'unborn'") == 0
    crawl = fleet.crawl(web.url(), headers=["X-Token: secret"]).finish()
    assert "secret headers" in post(fleet, "seeds", crawl=crawl.name, urls=[web.homes[1]]).json()["error"]
    assert post(fleet, "seeds", crawl=crawl.name, urls=[web.url("/more")]).ok
