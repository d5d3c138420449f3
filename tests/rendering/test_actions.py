import contextlib
import json
from concurrent.futures import ThreadPoolExecutor

import pytest
import requests
from firecrawl import Firecrawl

from tests.support.cluster import Cluster
from tests.support.processes import open_folder
from tests.support.sites import gaps, in_turn, redirect, robots, scripted, site
from tests.support.web import Reply

MORE = scripted(
    """let n = 0;
    more.onclick = async () => { show(await (await fetch("/batch")).text() + ++n); if (n == 3) more.remove(); };""",
    "<button hidden>More</button><button id=more>More</button>",
)
VANISHING = "for (const one of document.querySelectorAll('b')) one.onclick = () => one.remove()"
ROBOTS = robots("User-agent: *\nDisallow: /private")
SEARCH = ["click input", "write moles & voles", "press Enter"]
QUERIES = ["?q=a&n=1", "?q=b&n=1"]
SPIDER = """
import pgcrawl

class Searches(pgcrawl.Spider):
    def parse(self, response):
        for word in ("a", "b", "a"):
            steps = ["click input", f"write {word}", "press Enter", "script location.search"]
            yield response.follow("/", self.found, actions=steps)

    def found(self, response):
        [returned] = response.actions.javascript_returns
        yield {"url": response.url, "next": response.urljoin("next"), "query": returned["value"]}
"""
SLOW_ENOUGH = 120  # seconds


def form(attributes):
    return Reply(f"<form {attributes}><input name=q><select name=n><option>1<option value=2>Two</select><button>Go")


def echo(request):
    said = " ".join([request.method, request.body.decode(), request.headers.get("cookie", "")])
    return Reply(f"<p>{said}</p><a href=next></a>")


@pytest.fixture(scope="module")
def running_cluster(postgres, chromium):
    with open_folder() as path:
        (spiders := path / "searches.py").write_text(SPIDER)
        shared = Cluster(path, postgres.create_database(), spiders=spiders, chromium=chromium)
        with contextlib.closing(shared):
            yield shared.start(workers=1)


@pytest.fixture(scope="module")
def server(running_cluster):
    return running_cluster.start_server("--allow-network", "127.2.0.0/15", "--rate-limit", 0, "--concurrency", 8)


def scraped(server, cases, **options):
    def scrape(case):
        wanted = {"url": case[0], "actions": case[1], "timeout": 1000 * SLOW_ENOUGH, "onlyMainContent": False}
        return requests.post(f"{server.url}/v2/scrape", json=wanted | options).json()

    with ThreadPoolExecutor(len(cases)) as threads:
        return list(threads.map(scrape, cases))


def test_the_result_is_the_page_that_the_actions_lead_to(server, serve):
    app = """go.onclick = (event) => { event.preventDefault(); history.pushState(0, "", go.href);
        fetch("/batch").then((answer) => answer.text()).then(show); };"""
    replies = {
        "/more": MORE,
        "/batch": Reply("b", delay=0.1),
        "/get": form("action=/found/"),
        "/post": form("action=/moved method=post target=_blank"),
        "/moved": redirect("/found/", 307),
        "/login": form("action=/enter method=post"),
        "/enter": Reply(status=303, headers={"Location": "/home/#/start", "Set-Cookie": "in=1"}),
        "/app": scripted(app, "<a id=go href=/app/two></a><style>a { display: block; height: 9px }</style>"),
        "/all": scripted(VANISHING, "<b>1</b> and <b>2</b>"),
        "/files": Reply("<a href=/gone.txt target=_blank download>text</a>"),
        "/gone.txt": Reply("gone", status=410, headers={"Content-Type": "text/plain"}),
    }
    web = serve(site(replies, echo))
    choose = [{"type": "write", "selector": name, "text": text} for name, text in (("input", "a"), ("select", "Two"))]
    cases = {
        "/more": (["click 9x button"], "/more", 200, "b1\n\nb2\n\nb3"),
        "/get": (SEARCH, "/found/?q=moles+%26+voles&n=1", 200, "GET"),
        "/post": ([*choose, "click text=Go"], "/found/", 200, "POST q=a&n=2"),
        "/login": (SEARCH, "/home/#/start", 200, "GET in=1"),
        "/app": (["click #go"], "/app/two", 200, "b"),
        "/all": ([{"type": "click", "selector": "b", "all": True}], "/all", 200, "and"),
        "/files": (["click a"], "/gone.txt", 410, "gone"),
    }
    pages = [one["data"] for one in scraped(server, [(web.url(path), case[0]) for path, case in cases.items()])]
    assert [(one["metadata"]["url"], one["metadata"]["statusCode"], one["markdown"]) for one in pages] == [
        (web.url(path), status, text) for _, path, status, text in cases.values()
    ]
    assert sorted(one.path for one in web.pages if one.method == "POST") == ["/enter", "/found/", "/moved"]


def test_firecrawls_clients_get_the_results_of_actions(server, serve):
    panel = "<b>1</b><b>2</b><div id=box style='height: 200px; overflow: auto'><p style='height: 500px; margin: 0'>"
    web, client = serve(site({"/": scripted(VANISHING, panel)})), Firecrawl(api_key="none", api_url=server.url)

    def script(code):
        return {"type": "executeJavascript", "script": code}

    actions = [
        {"type": "scrape"},
        {"type": "click", "selector": "b"},
        {"type": "scroll", "direction": "down", "selector": "#box"},
        script("const top = await box.scrollTop; return {top, left: document.querySelectorAll('b').length}"),
        {"type": "scroll", "direction": "up"},
        script("box.scrollTop + '\\0'"),
        {"type": "screenshot", "quality": 50},
    ]
    found = client.scrape(web.url(), actions=actions, timeout=1000 * SLOW_ENOUGH).actions
    assert found["javascriptReturns"] == [
        {"type": "object", "value": {"top": 300, "left": 1}},
        {"type": "string", "value": "0\0"},
    ]
    assert [(one["url"], "<b>1</b>" in one["html"]) for one in found["scrapes"]] == [(web.url(), True)]
    assert [one[:26] for one in found["screenshots"]] == ["data:image/jpeg;base64,/9j"]
    older = client.v1.scrape_url(web.url(), actions=[{"type": "screenshot"}], timeout=1000 * SLOW_ENOUGH).actions
    assert [one[:26] for one in older.screenshots] == ["data:image/png;base64,iVBO"]


def test_a_failed_action_names_its_step_and_cause_but_no_text(server, serve):
    veiled = Reply("<button>Go</button><div id=consent style='position: fixed; inset: 0'></div>")
    web = serve(site({"/robots.txt": ROBOTS, "/veiled": veiled}, lambda _: form("action=/private/hunter2")))
    secret = ["click input", "write hunter2"]
    cases = [
        ("/", ["scrape", "click #none"], "action 2 (click '#none'): nothing matches it"),
        ("/veiled", ["click button"], "action 1 (click 'button'): another element covers it: div#consent"),
        ("/", ["write hunter2"], "action 1 (write): no field has the focus"),
        ("/", [*secret, "press Enter"], f"action 3 (press): it led to {web.url('/private/***')} (robots_disallowed)"),
        ("/", [*secret, "script throw document.forms[0].q.value"], "(executeJavascript): the script threw ***"),
        ("/", ["script 'é'.repeat(6e5)"], "its result has more than 1,000,000 bytes"),
    ]
    answers = scraped(server, [(web.url(path), actions) for path, actions, _ in cases])
    for answer, (_, _, said) in zip(answers, cases, strict=True):
        assert (answer["code"], said in answer["error"], "hunter2" in answer["error"]) == ("action_failed", True, False)
    assert set(web.paths) == {"/", "/veiled"}


def test_limits_and_credentials_hold_wherever_a_click_leads(fleet, serve):
    other = serve(lambda _: scripted(f"fetch('{web.url('/secret')}').catch(() => show('refused'))"))
    replies = {"/": Reply("<a href=/1>on</a>"), "/1": redirect("/2"), "/2": Reply(f"<a href={other.url()}>on</a>")}
    web = serve(site(replies))
    flags = ["--header", "Authorization: own", "--allow-network", other.hosts[0], "--timeout", SLOW_ENOUGH]
    done = fleet.pgcrawl("scrape", web.url(), "--action", "click 2x a", "--rate-limit", "2/s", "--format=json", *flags)
    assert [json.loads(done.stdout)[name] for name in ("url", "markdown")] == [other.url(), "refused"]
    assert (web.paths, sum(gaps(web.pages)) > 0.7) == (["/", "/1", "/2"], True)
    assert ["authorization" in one.headers for one in (*web.pages, *other.pages)] == [True, True, True, False]


def test_a_crawl_does_its_actions_on_each_page_and_retries_only_what_may_pass(fleet, serve):
    forbidden = serve(site({}))
    replies = {
        "/": Reply("<a href=/new/>on</a>"),
        "/new/": in_turn(
            Reply(status=503), Reply("<meta http-equiv=refresh content='600; url=late'><a href=next>on</a>")
        ),
        "/inside": Reply(f"<a href={forbidden.url()}>on</a>"),
    }
    web = serve(site(replies))
    crawl = fleet.crawl(
        web.url(), web.url("/inside"), render="auto", actions='["click a"]', max_depth=0, timeout=SLOW_ENOUGH
    ).finish()
    rows = crawl.rows()
    assert set(rows) == set(map(web.url, ["/", "/inside", "/new/next", "/new/late"]))
    assert (web.paths.count("/"), web.paths.count("/inside"), forbidden.requests) == (2, 1, [])
    said = fleet.pgcrawl("why", web.url("/inside")).stdout
    assert "action_failed" in said
    assert f"action 1 (click 'a'): it led to {forbidden.url()} (address_refused)" in said


def test_a_spiders_requests_differ_by_their_actions_whose_results_are_stored(fleet, serve):
    web = serve(site({"/": form("action=/found/")}, echo))
    crawl = fleet.crawl(web.url(), spider="Searches", timeout=SLOW_ENOUGH).finish()
    expected = [{"url": web.url(f"/found/{one}"), "next": web.url("/found/next"), "query": one} for one in QUERIES]
    assert sorted(crawl.items(), key=str) == expected
    assert web.paths.count("/") == 3
    fleet.pgcrawl("reextract", crawl.name, "--spider", fleet.folder / "searches.py")
    assert sorted(crawl.items(), key=str) == expected
