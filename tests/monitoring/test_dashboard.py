import pytest
import requests
from playwright.sync_api import expect, sync_playwright

from tests.support.monitoring import KEY, WITH_KEY
from tests.support.sites import gaps, page, site, tree
from tests.support.waiting import until
from tests.support.web import Reply

expect.set_options(timeout=60_000)


@pytest.fixture(scope="module")
def browser(chromium):
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium)


@pytest.fixture
def tab(browser, fleet):
    """Whatever the test does, no script may fail, and nothing may be loaded from elsewhere."""
    own, faults = browser.new_page(), []
    own.on("pageerror", lambda error: faults.append(error))
    own.on("request", lambda request: request.url.startswith(fleet.server.url) or faults.append(request.url))
    own.goto(fleet.server.url)
    yield own
    own.close()
    assert faults == []


def enter(tab, key=KEY):
    tab.get_by_label("PGCRAWL_API_KEY").fill(key)
    tab.keyboard.press("Enter")


def row(tab, section, text):
    return tab.locator(f"#{section} tr", has=tab.get_by_text(text, exact=True))


def post(fleet, path, **body):
    return requests.post(f"{fleet.server.url}/api/{path}", json=body, headers=WITH_KEY)


def test_a_crawl_is_watched_and_steered(fleet, serve, tab):
    web = serve(tree(5000), 2)
    crawl = fleet.crawl(web.url(), rate_limit="20/s")
    enter(tab, "guess")
    expect(tab.get_by_text("That key is wrong")).to_be_visible()
    assert crawl.name not in tab.content()
    enter(tab)
    own, domain = row(tab, "crawls", crawl.name), row(tab, "domains", web.hosts[0])
    expect(own.locator("td").nth(5)).not_to_be_empty()
    expect(own).to_contain_text("another worker")
    expect(domain).to_contain_text("closed")
    expect(tab.locator("#workers")).to_contain_text(f"/{fleet.workers[0].pid}")
    expect(tab.locator("#objectives")).to_contain_text("of the error budget left")

    domain.get_by_text("Limit").click()
    tab.get_by_label("Rate", exact=True).fill("fast")
    tab.get_by_text("Save").click()
    expect(tab.get_by_text("'fast' is not a rate")).to_be_visible()
    tab.get_by_label("Rate", exact=True).fill("1/s")
    tab.get_by_text("Save").click()
    expect(domain).to_contain_text("1/s domains")
    until(lambda: min(gaps(web.pages)[-2:]) > 0.9)

    own.get_by_text("Pause").click()
    expect(own).to_contain_text("paused")
    assert crawl.state == "paused"
    own.get_by_text("Seeds").click()
    tab.get_by_label("URLs, one on each line").fill(f"{web.url('/4999', 1)}\n\n")
    tab.get_by_text("Add", exact=True).click()
    expect(tab.locator("#notice")).to_have_text(f"Added 1 seed to {crawl.name}")
    own.get_by_text("Resume").click()
    until(lambda: crawl.outcomes().get(web.url("/4999", 1)) == "done")

    domain.get_by_text("Pause").click()
    expect(domain).to_contain_text("paused")
    assert fleet.sql("SELECT rate_limit, paused FROM domains WHERE name = %s", web.hosts[0]) == [("1/s", True)]
    domain.get_by_text("Resume").click()
    web.go_down()
    expect(domain).to_contain_text("not answering")
    expect(tab.locator("#problems")).to_contain_text("domains that do not answer")
    expect(tab.locator("#charts")).to_contain_text("network")
    expect(tab.locator("#charts .legend").first).to_contain_text("retry")
    tab.get_by_label("Filter crawls and domains").fill(web.hosts[0])
    expect(tab.locator("#crawls")).to_have_text("No crawls")
    expect(domain).to_be_visible()


def test_what_a_site_wrote_is_shown_only_as_text(fleet, serve, tab):
    markup = "<img src=x onerror=alert(1)><b>bold</b>"
    escaped = markup.replace("<", "&lt;")
    web = serve(site({"/": Reply(f"<title>{escaped}</title><p>quince {escaped}</p><a href='/gone'></a>")}))
    fleet.crawl(web.url(), name=markup).finish()
    fleet.pgcrawl("maintain", "--once")
    enter(tab)
    expect(tab.locator("#crawls")).to_contain_text(markup)
    tab.get_by_label("A URL, or words to search for").fill("quinces")
    tab.keyboard.press("Enter")
    expect(tab.locator("#found h3")).to_have_text(markup)
    expect(tab.locator("#found mark")).to_have_text("quince")
    tab.get_by_role("link", name=web.url()).click()
    expect(tab.locator("#found")).to_contain_text(f"{web.url()} in {markup}: done")
    expect(tab.locator("#found table")).to_contain_text("HTTP 200")
    assert tab.locator("main img, main b").count() == 0
    assert "TrustedHTML" in tab.evaluate("try { document.body.innerHTML = '<b>' } catch (e) { e.message }")

    tab.get_by_label("A URL, or words to search for").fill(web.url("/unknown"))
    tab.keyboard.press("Enter")
    expect(tab.locator("#found")).to_contain_text("is in no crawl")
    tab.route("**/api/**", lambda route: route.abort())
    expect(tab.locator("#offline")).to_have_text("Out of date: the server does not answer")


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


@pytest.mark.parametrize(
    ("path", "body"),
    [
        ("crawls/pause", {"name": "unknown"}),
        ("crawls/pause", {"name": "a\0b"}),
        ("crawls/resume", {"name": "\ud800"}),
        ("seeds", {"urls": []}),
        ("seeds", {"urls": ["ftp://a.test/"]}),
        ("seeds", {"urls": ["http://127.2.0.1:1/\0a"]}),
        ("seeds", {"crawl": "", "urls": ["http://127.2.0.1:1/"]}),
        ("domains", {"name": "not a host"}),
        ("domains", {"name": "a.test", "concurrency": 0}),
        ("domains", {"name": "a.test", "queue": "mine"}),
    ],
)
def test_a_wrong_order_is_refused(fleet, path, body):
    assert post(fleet, path, **body).status_code == 400
